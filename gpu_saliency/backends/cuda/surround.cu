// Boolean-map surroundedness by reconstruction: numpy/surround.py.
// A block for each channel of each image, which holds the whole plane.
#include "common.cuh"

#define THREADS 256
#define LINES_PER_WARP 30  // The first and the last lane only read the lines beside these.

// A 16-bit cell holds three 5-bit levels, so that one access serves both polarities: the pixel's
// own, and the nearest that the border has reached from below and from above.
static_assert(SURROUND_LEVELS == 32, "a level must fit 5 bits");
DEVICE u32 pack(u32 level, u32 below, u32 above) { return (level * 32 + above) * 32 + below; }
DEVICE u32 level_of(u32 cell) { return cell >> 10; }
DEVICE u32 above_of(u32 cell) { return cell >> 5 & 31; }
DEVICE u32 below_of(u32 cell) { return cell & 31; }

// Carries the border's reach along every inner line of a plane, a lane for each line, from the cell
// `first` onwards. At each step it also spreads to the two lines beside, so that one sweep follows
// slanting paths too. Returns whether any cell changed, and is a barrier.
DEVICE bool sweep(u16* first, int lines, int line_stride, int length, int step) {
  u32 changes = 0;
  for (int base = warp_index() * LINES_PER_WARP; base < lines - 2;
       base += THREADS / 32 * LINES_PER_WARP) {
    const int line = base + lane_index();
    const bool is_own = lane_index() > 0 && lane_index() < 31 && line < lines - 1;
    // Another warp may be changing an outer lane's line. Its old and new values are both safe.
    volatile u16* cell = first + min(line, lines - 1) * line_stride;
    u32 below = below_of(*cell), above = above_of(*cell), next = cell[step], own_changes = 0;
    const auto advance = [&] {
      const u32 here = next, level = level_of(here);
      cell += step, next = cell[step];  // ahead of the store, which the load could not pass
      below = max(below_of(here), min(below, level));
      above = min(above_of(here), max(above, level));
      const u32 highest =
          max(__shfl_up_sync(ALL_LANES, below, 1), __shfl_down_sync(ALL_LANES, below, 1));
      const u32 lowest =
          min(__shfl_up_sync(ALL_LANES, above, 1), __shfl_down_sync(ALL_LANES, above, 1));
      below = max(below, min(highest, level)), above = min(above, max(lowest, level));
      const u32 reached = pack(level, below, above);
      if (is_own) *cell = reached;
      own_changes |= reached ^ here;
    };
    int left = length - 2;
    // The compiler does not unroll a loop that has shuffles by itself.
    for (; left >= 4; left -= 4) advance(), advance(), advance(), advance();
    for (; left > 0; --left) advance();
    if (is_own) changes |= own_changes;
  }
  return __syncthreads_or(changes);
}

DEVICE int middle(int a, int b, int c) { return max(min(a, b), min(max(a, b), c)); }

// Three neighbours in a row, in order.
struct Sorted { int low, middle, high; };

// Writes the 3x3 median of the cells' low bytes to their high bytes, with edges repeated. A thread
// walks down a column, so that it sorts each row's three values once.
DEVICE void filter_by_median(u8* bytes, int pitch, int width, int height) {
  for (int x = threadIdx.x; x < width; x += THREADS) {
    const int left = x > 0 ? -2 : 0, right = x < width - 1 ? 2 : 0;
    const auto sorted = [&](const u8* at) {
      const int a = at[left], b = at[0], c = at[right];
      return Sorted{min(min(a, b), c), middle(a, b, c), max(max(a, b), c)};
    };
    u8* at = bytes + 2 * x;
    Sorted before = sorted(at), here = before;
    for (int y = 0; y < height; ++y, at += 2 * pitch) {
      const Sorted after = y < height - 1 ? sorted(at + 2 * pitch) : here;
      at[1] = middle(max(max(before.low, here.low), after.low),
                     middle(before.middle, here.middle, after.middle),
                     min(min(before.high, here.high), after.high));
      before = here, here = after;
    }
  }
}

template <class Visit>
DEVICE void for_each_pixel(int width, int height, Visit visit) {
  for (int x = threadIdx.x; x < width; x += THREADS)
#pragma unroll 4
    for (int y = 0; y < height; ++y) visit(x, y);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
surroundedness(const u16* __restrict__ lab, const Grid* grids, int pixels, int words,
               u8* __restrict__ surrounded, int* spill) {
  u16* cells = (u16*)workspace(spill, words);
  u8* bytes = (u8*)cells;
  const int width = grids[blockIdx.x / 3].width, height = grids[blockIdx.x / 3].height;
  lab += (i64)blockIdx.x * pixels, surrounded += (i64)blockIdx.x * pixels;
  // With an odd number of words to a row, threads that sweep rows use different banks.
  const int padded = (width + 1) / 4 * 4 + 2;
  const int pitch = padded * height <= 2 * words ? padded : width;

  int low = LARGEST_INT, high = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < width * height; i += THREADS)
    low = min(low, (int)lab[i]), high = max(high, (int)lab[i]);
  low = block_reduce<THREADS>(low, Least());
  const u32 span = max(block_reduce<THREADS>(high, Greatest()) - low + 1, SURROUND_LEAST_RANGE);

  for_each_pixel(width, height, [&](int x, int y) {
    bytes[2 * (y * pitch + x)] = (u32)(lab[y * width + x] - low) * SURROUND_LEVELS / span;
  });
  __syncthreads();  // the levels are whole
  filter_by_median(bytes, pitch, width, height);
  __syncthreads();  // no one needs the low bytes any more
  for (int x = threadIdx.x; x < width; x += THREADS) {
    const auto start = [&](int y, bool on_border) {
      const u32 level = bytes[2 * (y * pitch + x) + 1];
      cells[y * pitch + x] =
          on_border ? pack(level, level, level) : pack(level, 0, SURROUND_LEVELS - 1);
    };
    start(0, true);
    if (height > 1) start(height - 1, true);
#pragma unroll 4
    for (int y = 1; y < height - 1; ++y) start(y, x == 0 || x == width - 1);
  }
  __syncthreads();  // the cells are whole

  // Rightwards, downwards, leftwards and upwards in turn. A sweep checks each cell against three of
  // its four neighbours, so all is settled once two in a row have changed nothing.
  for (int turn = 0, quiet = min(width, height) > 2 ? 0 : 2; quiet < 2; ++turn) {
    const bool is_vertical = turn & 1, is_backwards = turn & 2;
    const int length = is_vertical ? height : width, step = is_vertical ? pitch : 1;
    const bool changed = sweep(cells + is_backwards * (length - 1) * step,
                               is_vertical ? width : height, is_vertical ? 1 : pitch, length,
                               is_backwards ? -step : step);
    quiet = changed ? 0 : quiet + 1;
  }

  for_each_pixel(width, height, [&](int x, int y) {
    surrounded[y * width + x] = above_of(cells[y * pitch + x]) - below_of(cells[y * pitch + x]);
  });
  for (int i = width * height + threadIdx.x; i < pixels; i += THREADS) surrounded[i] = 0;
}
