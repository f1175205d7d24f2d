// Connected components by union-find over runs, and the removal of specks and pinholes: `_cleaned`
// of numpy/objects.py. Each step is a launch, because it needs all blocks to have done the last.
#include "common.cuh"
#include "objects.cuh"
#include "runs.cuh"

#define TEAM 8  // lanes that share one row of bits

// Calls `visit(word, bits, starts)` for some words of a row. `bits` has the pixels that meet at a
// corner joined, and `starts` has a bit for each pixel at which a run starts.
template <class Visit>
DEVICE void for_each_word(const Mask& mask, int y, int from, int to, Visit visit) {
  if (from >= to) return;
  const int words = mask.words();
  const u32 *row = mask.bits + y * words, *below = y + 1 < mask.height ? row + words : row;
  const auto above_a_gap = [&](int word) { return word < words ? row[word] & ~below[word] : 0; };
  u32 left = from > 0 ? above_a_gap(from - 1) : 0, here = above_a_gap(from);
  // Bit 31 is the pixel before this word. The first pixel of a row always starts a run.
  u32 before = from > 0 ? row[from - 1] | (below[from - 1] & (left << 1 | here << 31)) : 0;
#pragma unroll 1
  for (int word = from; word < to; ++word) {
    const u32 right = above_a_gap(word + 1);
    const u32 beside = __funnelshift_l(left, here, 1) | __funnelshift_r(here, right, 1);
    const u32 bits = row[word] | (below[word] & beside);
    const u32 starts = (bits ^ __funnelshift_l(before, bits, 1)) | (word == 0);
    visit(word, bits, starts & ALL_LANES >> max(32 * word + 32 - mask.width, 0));
    left = here, here = right, before = bits;
  }
}

// A team for each row. It counts the row's runs, claims numbers for them, and writes them.
extern "C" __global__ void __launch_bounds__(THREADS)
list_runs(const Layout* layouts, Totals* totals, u64* tables, i64 table_words) {
  const Mask mask(layouts, totals, tables, table_words);
  const int y = (blockIdx.x * THREADS + threadIdx.x) / TEAM, member = threadIdx.x % TEAM;
  const int words = y < mask.height ? mask.words() : 0;
  const int from = words * member / TEAM, to = words * (member + 1) / TEAM;
  u32 own = 0;
  for_each_word(mask, y, from, to, [&](int, u32, u32 starts) { own += __popc(starts); });

  // One claim serves the rows of a whole warp.
  const u32 so_far = warp_scan(own);
  u32 claimed = 0;
  if (lane_index() == 31 && so_far) claimed = atomicAdd(&mask.totals->runs, so_far);
  u32 number = __shfl_sync(ALL_LANES, claimed, 31) + so_far - own;
  const u32 first = __shfl_sync(ALL_LANES, number, 0, TEAM);

  for_each_word(mask, y, from, to, [&](int word, u32 bits, u32 starts) {
    for_each_bit(starts, 0, [&](int bit) {
      Run& run = mask.runs[number];
      run.y = y, run.start = 32 * word + bit, run.marked = bits >> bit & 1;
      if (number > first) mask.runs[number - 1].stop = 32 * word + bit;
      mask.parents[number] = number, ++number;
    });
  });
  if (member == TEAM - 1 && y < mask.height)
    mask.runs[number - 1].stop = mask.width, mask.rows[y] = {first, number - first};
}

// The run that holds a pixel, by bisection.
DEVICE u32 run_at(const Mask& mask, int x, int y) {
  Row row = mask.rows[y];
  while (row.count > 1) {
    const u32 half = row.count / 2;
    if (mask.runs[row.first + half].start <= x) row.first += half;
    row.count -= half;
  }
  return row.first;
}

// A thread for each run. Where runs of two rows touch, one of them touches the other at its own
// first pixel, so that is the only place to look. Within a row, runs of one kind touch only
// after a flip.
extern "C" __global__ void __launch_bounds__(THREADS)
unite_runs(const Layout* layouts, Totals* totals, u64* tables, i64 table_words, int marked) {
  const Mask mask(layouts, totals, tables, table_words);
  mask.for_each_run(marked, [&](u32 number, const Run run) {
    if (number == Mask::NO_RUN) return;
    mask.areas[number] = 0;
#pragma unroll 1
    for (int step = -1; step <= 1; ++step) {
      if (step ? (u32)(run.y + step) >= mask.height : run.start == 0) continue;
      const u32 other = step ? run_at(mask, run.start, run.y + step) : number - 1;
      if (mask.runs[other].marked == marked) mask.unite(number, other);
    }
  });
}

// A thread for each run.
extern "C" __global__ void __launch_bounds__(THREADS)
add_areas(const Layout* layouts, Totals* totals, u64* tables, i64 table_words, int marked) {
  const Mask mask(layouts, totals, tables, table_words);
  mask.for_each_run(marked, [&](u32 number, const Run run) {
    const bool exists = number != Mask::NO_RUN;
    for_each_key(exists, exists ? mask.flatten(number) : 0, [&](u32 root, bool is_member) {
      const u32 area = warp_reduce(is_member ? (u32)(run.stop - run.start) : 0, Sum());
      if (lane_index() == 0) atomicAdd(mask.areas + root, area);
    });
  });
}

// A thread for each run, of which only the roots count.
extern "C" __global__ void __launch_bounds__(THREADS)
take_census(const Layout* layouts, Totals* totals, u64* tables, i64 table_words, int marked) {
  const Mask mask(layouts, totals, tables, table_words);
  int tiny_surplus = 0;
  u32 octaves = 0, largest = 0;
  mask.for_each_run(marked, [&](u32 number, Run) {
    if (number == Mask::NO_RUN || mask.parents[number] != number) return;
    const u32 area = mask.areas[number];
    tiny_surplus += area <= TINY_AREA ? 1 : -1;
    octaves |= 1u << (32 - __clz((area - 1) / TINY_AREA));
    largest = max(largest, area);
  });
  tiny_surplus = warp_reduce(tiny_surplus, Sum());
  octaves = warp_reduce(octaves, Union()), largest = warp_reduce(largest, Greatest());
  if (lane_index() != 0 || octaves == 0) return;
  atomicAdd(&mask.totals->census[marked].tiny_surplus, tiny_surplus);
  atomicOr(&mask.totals->census[marked].octaves, octaves);
  if (marked) atomicMax(&mask.totals->largest, largest);
}

// A thread for each run. This drops specks if `marked`, and otherwise fills pinholes.
extern "C" __global__ void __launch_bounds__(THREADS)
flip_specks(const Layout* layouts, Totals* totals, u64* tables, i64 table_words, int marked) {
  const Mask mask(layouts, totals, tables, table_words);
  const Census census = mask.totals->census[marked];
  // Adding 1 carries into the lowest clear bit, which is the first empty octave's.
  const i64 gap = (i64)TINY_AREA * ((census.octaves + 1) & ~census.octaves) / 2;
  const i64 speck_area =
      min(min((i64)census.tiny_surplus + 1, gap), (i64)(mask.totals->largest / SPECK_RATIO));
  if (speck_area <= 0) return;
  mask.for_each_run(marked, [&](u32 number, Run) {
    if (number != Mask::NO_RUN && mask.areas[mask.parents[number]] <= speck_area)
      mask.runs[number].marked = !marked;
  });
}
