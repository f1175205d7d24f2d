// Ranks, measures and draws the components that labels.cu has found: numpy/objects.py.
#include "common.cuh"
#include "objects.cuh"
#include "runs.cuh"

#define SHORT_RUN 4

// Returns the sum of `visit(pixel)` over each lane's run. The whole warp takes the long runs in
// turn, so that their accesses are coalesced.
template <class Visit>
DEVICE u32 sum_over_run(const Mask& mask, bool exists, const Run run, Visit visit) {
  const u32 first = (u32)run.y * mask.width + run.start, length = exists ? run.stop - run.start : 0;
  u32 own = 0;
#pragma unroll
  for (u32 i = 0; i < SHORT_RUN; ++i)
    if (i < length) own += visit(first + i);
  for_each_bit(__ballot_sync(ALL_LANES, length > SHORT_RUN), 0, [&](int lane) {
    const u32 end = __shfl_sync(ALL_LANES, first + length, lane);
    u32 sum = 0;
#pragma unroll 2
    for (u32 i = __shfl_sync(ALL_LANES, first + SHORT_RUN, lane) + lane_index(); i < end; i += 32)
      sum += visit(i);
    sum = warp_reduce(sum, Sum());
    if (lane_index() == lane) own += sum;
  });
  return own;
}

// A thread for each run. Each root gets an entry of `components`.
extern "C" __global__ void __launch_bounds__(THREADS)
number_components(const Layout* layouts, Totals* totals, u64* tables, i64 table_words) {
  const Mask mask(layouts, totals, tables, table_words);
  mask.for_each_run(true, [&](u32 number, Run) {
    if (number == Mask::NO_RUN || mask.flatten(number) != number) return;
    const u32 index = mask.areas[number] = atomicAdd(&mask.totals->components, 1u);
    mask.components[index] = {0, ~0u, -1};
  });
}

DEVICE u32 component_of(const Mask& mask, u32 number) { return mask.areas[mask.parents[number]]; }

// A thread for each run.
template <class Pixel>
DEVICE void add_masses(const Pixel* __restrict__ map, const Mask mask) {
  mask.for_each_run(true, [&](u32 number, const Run run) {
    const bool exists = number != Mask::NO_RUN;
    const u32 own = sum_over_run(mask, exists, run, [&](u32 i) { return level_of(map[i]); });
    for_each_key(exists, exists ? component_of(mask, number) : 0, [&](u32 index, bool is_member) {
      const u32 mass = warp_reduce(is_member ? own : 0, Sum());
      const u32 position = warp_reduce(is_member ? (u32)run.y << 16 | run.start : ~0u, Least());
      if (lane_index() != 0) return;
      atomicAdd(&mask.components[index].mass, (u64)mass);
      atomicMin(&mask.components[index].position, position);
    });
  });
}

extern "C" __global__ void __launch_bounds__(THREADS)
add_masses_uint8(const Layout* layouts, Totals* totals, u64* tables, i64 table_words,
                 const u8* __restrict__ maps) {
  add_masses(maps + layouts[blockIdx.y].first, {layouts, totals, tables, table_words});
}

extern "C" __global__ void __launch_bounds__(THREADS)
add_masses_float32(const Layout* layouts, Totals* totals, u64* tables, i64 table_words,
                   const float* __restrict__ maps) {
  add_masses(maps + layouts[blockIdx.y].first, {layouts, totals, tables, table_words});
}

// Exact sums over a component's pixels, along x and along y. All start as zeros, so the lowest
// coordinate is kept as the greatest of its complement.
struct Moments { u64 area, mass, sums[2], squares[2]; u32 low_complement[2], high[2]; };

// A block for each image. Each round gives the next rank to the heaviest component without one.
extern "C" __global__ void __launch_bounds__(THREADS)
rank_components(const Layout* layouts, Totals* totals, u64* tables, i64 table_words,
                Moments* moments) {
  const Mask mask(layouts, totals, tables, table_words);
  const u32 count = mask.totals->components;
  for (int rank = 0; rank < min(count, (u32)MOST_COMPONENTS); ++rank) {
    Component best = {0, ~0u, -1};
    u32 best_index = 0;
    // A thread always has the same entries, so it reads no rank that another has written.
    for (u32 index = threadIdx.x; index < count; index += THREADS) {
      const Component other = mask.components[index];
      const bool wins = other.mass == best.mass ? other.position < best.position
                                                : other.mass > best.mass;
      if (other.rank < 0 && wins) best = other, best_index = index;
    }
    const u64 mass = block_reduce<THREADS>(best.mass, Greatest());
    if (best.position == block_reduce<THREADS>(best.mass == mass ? best.position : ~0u, Least())) {
      mask.components[best_index].rank = rank;
      moments[blockIdx.y * MOST_COMPONENTS + rank].mass = mass;
    }
  }
}

// A thread for each run.
extern "C" __global__ void __launch_bounds__(THREADS)
add_moments(const Layout* layouts, Totals* totals, u64* tables, i64 table_words, Moments* moments) {
  const Mask mask(layouts, totals, tables, table_words);
  mask.for_each_run(true, [&](u32 number, const Run run) {
    const int rank = number == Mask::NO_RUN ? -1 : mask.components[component_of(mask, number)].rank;
    for_each_key(rank >= 0, rank, [&](u32 current, bool is_member) {
      Moments& total = moments[blockIdx.y * MOST_COMPONENTS + current];
      const u32 length = is_member ? run.stop - run.start : 0, area = warp_reduce(length, Sum());
      if (lane_index() == 0) atomicAdd(&total.area, (u64)area);
#pragma unroll
      for (int axis = 0; axis < 2; ++axis) {
        const u32 start = axis ? run.y : run.start, stop = axis ? run.y + 1 : run.stop;
        const u64 ends = start + stop - 1, span = stop - start;
        const u64 sum = warp_reduce(length * ends / 2, Sum());
        const u64 squares = warp_reduce(length * (3 * ends * ends + span * span - 1) / 12, Sum());
        const u32 low_complement = warp_reduce(is_member ? ~start : 0, Greatest());
        const u32 high = warp_reduce(is_member ? stop : 0, Greatest());
        if (lane_index() != 0) continue;
        atomicAdd(total.sums + axis, sum), atomicAdd(total.squares + axis, squares);
        atomicMax(total.low_complement + axis, low_complement), atomicMax(total.high + axis, high);
      }
    });
  });
}

// A block for each image, and a thread for each rank. The variance is taken about a whole number
// near the mean while the sums are still integers, so that nothing cancels in floating point.
extern "C" __global__ void __launch_bounds__(MOST_COMPONENTS)
write_records(const Moments* moments, Record* records) {
  const Moments total = moments[blockIdx.x * MOST_COMPONENTS + threadIdx.x];
  Record record = {(u32)total.area, {}, (float)total.mass / 255.0f, {}, {}};
#pragma unroll
  for (int axis = 0; axis < 2; ++axis) {
    if (total.area == 0) break;
    const u64 sum = total.sums[axis], whole = sum / total.area, rest = sum - whole * total.area;
    const float area = (float)total.area, fraction = (float)rest / area;
    const float about_whole = (float)(total.squares[axis] - whole * (sum + rest)) / area;
    record.box[axis] = ~total.low_complement[axis], record.box[2 + axis] = total.high[axis];
    record.center[axis] = (float)whole + (fraction + 0.5f);
    record.spread[axis] = sqrtf(about_whole - squared(fraction) + 1.0f / 12);
  }
  records[blockIdx.x * MOST_COMPONENTS + threadIdx.x] = record;
}

// A thread for each run. It draws on zeros: every marked run, or with `ranks` of 0 or more, those
// of the components whose ranks are its set bits.
extern "C" __global__ void __launch_bounds__(THREADS)
draw_runs(const Layout* layouts, Totals* totals, u64* tables, i64 table_words, int ranks,
          u8* __restrict__ masks) {
  const Mask mask(layouts, totals, tables, table_words);
  masks += layouts[blockIdx.y].first;
  mask.for_each_run(true, [&](u32 number, const Run run) {
    bool is_drawn = number != Mask::NO_RUN;
    if (is_drawn && ranks >= 0) {
      const int rank = mask.components[component_of(mask, number)].rank;
      is_drawn = rank >= 0 && ranks >> rank & 1;
    }
    sum_over_run(mask, is_drawn, run, [&](u32 pixel) {
      masks[pixel] = 1;
      return 0;  // Only the visits are wanted.
    });
  });
}
