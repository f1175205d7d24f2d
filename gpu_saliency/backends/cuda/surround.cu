// Boolean-map surroundedness by reconstruction: numpy/surround.py.
// A block for each channel of each image, which holds the whole plane.
#include "common.cuh"

#define THREADS 256

// A 16-bit cell holds three 5-bit levels, so that one access serves both polarities: the pixel's
// own, and the nearest that the border has reached from below and from above.
static_assert(SURROUND_LEVELS == 32, "a level must fit 5 bits");
DEVICE u32 pack(u32 level, u32 below, u32 above) { return level << 10 | above << 5 | below; }
DEVICE u32 level_of(u32 cell) { return cell >> 10; }
DEVICE u32 above_of(u32 cell) { return cell >> 5 & 31; }
DEVICE u32 below_of(u32 cell) { return cell & 31; }

// Carries the border's reach along a line, as far as the last inner pixel.
DEVICE bool sweep(u16* line, int stride, int length) {
  u32 below = below_of(*line), above = above_of(*line), changed = 0;
  u32 next = line[stride];
#pragma unroll 4
  for (int i = 1; i < length - 1; ++i) {
    const u32 cell = next;
    next = line[(i + 1) * stride];  // ahead of the store, which the load could not pass
    below = max(below_of(cell), min(below, level_of(cell)));
    above = min(above_of(cell), max(above, level_of(cell)));
    const u32 reached = pack(level_of(cell), below, above);
    line[i * stride] = reached;
    changed |= reached ^ cell;
  }
  return changed != 0;
}

DEVICE bool sweep_both_ways(u16* line, int stride, int length) {
  const bool forwards = sweep(line, stride, length);
  return sweep(line + (length - 1) * stride, -stride, length) || forwards;
}

DEVICE int middle(int a, int b, int c) { return max(min(a, b), min(max(a, b), c)); }

// The 3x3 median of the cells' low bytes, with edges repeated.
DEVICE int median_at(const u8* bytes, int pitch, int width, int height, int x, int y) {
  int greatest_low = 0, least_high = SURROUND_LEVELS, middles[3];
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const u8* row = bytes + 2 * pitch * min(max(y + i - 1, 0), height - 1);
    const int a = row[2 * max(x - 1, 0)], b = row[2 * x], c = row[2 * min(x + 1, width - 1)];
    greatest_low = max(greatest_low, min(min(a, b), c));
    least_high = min(least_high, max(max(a, b), c));
    middles[i] = middle(a, b, c);
  }
  return middle(greatest_low, middle(middles[0], middles[1], middles[2]), least_high);
}

template <class Visit>
DEVICE void for_each_pixel(int width, int height, Visit visit) {
  for (int y = warp_index(); y < height; y += THREADS / 32)
    for (int x = lane_index(); x < width; x += 32) visit(x, y);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
surroundedness(const u16* __restrict__ lab, const Grid* grids, int pixels, int words,
               u8* __restrict__ surrounded, int* spill) {
  u16* cells = (u16*)workspace(spill, words);
  u8* bytes = (u8*)cells;
  const int width = grids[blockIdx.x / 3].width, height = grids[blockIdx.x / 3].height;
  lab += (i64)blockIdx.x * pixels, surrounded += (i64)blockIdx.x * pixels;
  // With an odd number of words to a row, threads that sweep rows use different banks.
  const int padded = (width + 1) / 4 * 4 + 2, pitch = padded * height <= 2 * words ? padded : width;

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
  for_each_pixel(width, height, [&](int x, int y) {
    bytes[2 * (y * pitch + x) + 1] = median_at(bytes, pitch, width, height, x, y);
  });
  __syncthreads();  // no one needs the low bytes any more
  for_each_pixel(width, height, [&](int x, int y) {
    const u32 level = bytes[2 * (y * pitch + x) + 1];
    const bool on_border = x == 0 || y == 0 || x == width - 1 || y == height - 1;
    cells[y * pitch + x] =
        on_border ? pack(level, level, level) : pack(level, 0, SURROUND_LEVELS - 1);
  });
  __syncthreads();  // the cells are whole

  // Sweeping both ways settles a line, so once the columns change nothing, all is settled.
  for (bool unsettled = min(width, height) > 2; unsettled;) {
    for (int y = 1 + threadIdx.x; y < height - 1; y += THREADS)
      sweep_both_ways(cells + y * pitch, 1, width);
    __syncthreads();  // the rows are done
    bool changed = false;
    for (int x = 1 + threadIdx.x; x < width - 1; x += THREADS)
      changed |= sweep_both_ways(cells + x, pitch, height);
    unsettled = __syncthreads_or(changed);
  }

  for_each_pixel(width, height, [&](int x, int y) {
    surrounded[y * width + x] = above_of(cells[y * pitch + x]) - below_of(cells[y * pitch + x]);
  });
  for (int i = width * height + threadIdx.x; i < pixels; i += THREADS) surrounded[i] = 0;
}
