// The Lab histogram with its spatial moments, in two passes. A thread takes 16 pixels at a time.
#include "common.cuh"
#include "color.cuh"

#define THREADS 256
// Extremes are kept as maxima of BIAS - value and BIAS + value, so that they can start as zeros.
#define BIAS (2 << CURVE_BITS)
// Counted from the corner of a tile this large, its `Sums` fit 32 bits.
#define TILE_GROUPS 8
#define TILE_ROWS 256

// Pass 1 reads 3 bytes a pixel.
extern "C" __global__ void __launch_bounds__(THREADS)
lab_range(const u8* __restrict__ pixels, const Layout* layouts, const Share* shares,
          const u16* __restrict__ lab_tables, int* extremes) {
  const SharedTables tables = share_tables<THREADS>(lab_tables);
  const Share share = shares[blockIdx.x];
  const Layout layout = layouts[share.image];
  const i64 count = layout.width * layout.height;
  const i64 begin = layout.first + share.begin(count), end = layout.first + share.end(count);
  __syncthreads();  // the tables are whole

  int low[3] = {BIAS, BIAS, BIAS}, high[3] = {-BIAS, -BIAS, -BIAS};
  const auto widen = [&](const Color& color) {
#pragma unroll
    for (int c = 0; c < 3; ++c)
      low[c] = min(low[c], color.channel[c]), high[c] = max(high[c], color.channel[c]);
  };
  const i64 aligned_begin = min((begin + 15) & ~15, end);
  const int groups = (end - aligned_begin) / 16;
#pragma unroll 1
  for (int index = threadIdx.x; index < groups; index += THREADS) {
    const PixelGroup group((const uint4*)(pixels + 3 * aligned_begin) + 3 * index);
#pragma unroll
    for (int k = 0; k < 16; ++k) widen(group.opponents_at(tables, k));
  }
  if (warp_index() == 0) {  // The ragged ends have fewer than 16 pixels each.
    const i64 single = lane_index() < 16 ? begin + lane_index() : end + lane_index() - 32;
    const u8* rgb = pixels + 3 * single;
    if (single >= begin && single < end) widen(tables.opponents_of(rgb[0], rgb[1], rgb[2]));
  }
  int extreme = 0;  // lane i ends up with extreme i, so that a warp makes one atomic request
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    const int lowest = warp_reduce(low[c], Least()), highest = warp_reduce(high[c], Greatest());
    if (lane_index() == c) extreme = BIAS - lowest;
    if (lane_index() == 3 + c) extreme = BIAS + highest;
  }
  if (lane_index() < 6) atomicMax(extremes + 6 * share.image + lane_index(), extreme);
}

// A bin is (l * steps + a) * steps + b, where each channel's digit is the top byte of a product.
// One dot product forms it. steps^2 may be 256, which no byte holds, so l appears twice.
static_assert(BIN_SHIFT == 24, "a digit must fill the top byte");
DEVICE u32 digit_weights(u32 steps) {
  return steps * steps / 2 | (steps * steps + 1) / 2 << 8 | steps << 16 | 1 << 24;
}

DEVICE u32 bin_of(const Color& color, const u32 (&scale)[3], const u32 (&offset)[3], u32 weights) {
  const auto product = [&](int c) { return color.channel[c] * scale[c] + offset[c]; };
  const u32 digits = __byte_perm(__byte_perm(product(0), product(1), 0x733), product(2), 0x7210);
  return __dp4a(digits, weights, 0u);
}

// The bins of a group's 16 pixels, two to a word.
struct GroupBins {
  u32 pairs[8];

  // Registers cannot be indexed, so this selects by the bits of k.
  DEVICE u32 at(u32 k) const {
    const u32 selector = 0x10 + 0x22 * (k & 3);
    const auto among_four = [&](int i) { return __byte_perm(pairs[i], pairs[i + 1], selector); };
    const u32 early = k & 4 ? among_four(2) : among_four(0);
    const u32 late = k & 4 ? among_four(6) : among_four(4);
    return (k >= 8 ? late : early) & 0xffff;
  }

  DEVICE void store(u32 mine, u16* __restrict__ pixel_bins, i64 first) const {
    if (mine == 0xffff) {
      uint4* vectors = (uint4*)pixel_bins + (u64)first / 8;
      vectors[0] = make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
      vectors[1] = make_uint4(pairs[4], pairs[5], pairs[6], pairs[7]);
    } else {
      for_each_bit(mine, 0, [&](int k) { pixel_bins[first + k] = at(k); });
    }
  }
};

// A place between two pixels of a row, with its square and its cube.
struct Edge {
  u32 x, square, cube;
  DEVICE Edge(u32 x) : x(x), square(x * x), cube(x * x * x) {}
};

// A bin's sums over part of a tile. A run of pixels from x = a up to b adds b - a, b^2 - a^2 and
// b^3 - a^3, which cost less than its sums of x and x^2 and give them in `flush_tile`. The last two
// sums are of y and y^2.
struct Sums {
  u32 at[5];

  static DEVICE Sums of_run(const Edge a, const Edge b, u32 y) {
    const u32 length = b.x - a.x;
    return {{length, b.square - a.square, b.cube - a.cube, length * y, length * (y * y)}};
  }

  DEVICE void add_to(u32* tile, u32 bin) const {
#pragma unroll
    for (int i = 0; i < 5; ++i) atomicAdd(tile + 5 * bin + i, at[i]);
  }
};

// A thread's sums for the bin that last began a group. On a flat region, where the atomic adds of a
// whole warp would collide, they never leave its registers.
struct HeldBin {
  u32 bin = 0;
  Sums sums = {};

  // Adds the pixels that are `mine` of a group at (x, y), a run of equal bins at a time. `changes`
  // has a bit for each pixel whose bin differs from that of the pixel before.
  DEVICE void add_group(const GroupBins& bins, u32 changes, u32 mine, u32 x, u32 y, u32* tile) {
    Edge stop(x + 32 - __clz(mine));
#pragma unroll 1
    for (changes &= mine & mine << 1; changes;) {
      const u32 k = 31 - __clz(changes);
      const Edge start(x + k);
      Sums::of_run(start, stop, y).add_to(tile, bins.at(k));
      stop = start, changes ^= 1u << k;
    }
    const u32 first = __ffs(mine) - 1;
    const u32 first_bin = first ? bins.at(first) : bins.pairs[0] & 0xffff;
    if (first_bin != bin && sums.at[0]) sums.add_to(tile, bin), sums = {};
    bin = first_bin;
    const Sums run = Sums::of_run(x + first, stop, y);
#pragma unroll
    for (int i = 0; i < 5; ++i) sums.at[i] += run.at[i];
  }
};

// Moves a tile's sums to the image's origin, adds them to the image's, and clears them.
DEVICE void flush_tile(u32* tile, int capacity, i64 left, i64 top, i64* image_sums) {
  for (int bin = threadIdx.x; bin < capacity; bin += THREADS) {
    u32* sums = tile + 5 * bin;
    if (sums[0] == 0) continue;
    const i64 n = sums[0], x = (sums[1] - sums[0]) / 2, y = sums[3];
    const i64 x_squared = (sums[2] - sums[0]) / 3 - x;
    const i64 moved[5] = {n, x + n * left, y + n * top, x_squared + (2 * x + n * left) * left,
                          sums[4] + (2 * y + n * top) * top};
#pragma unroll
    for (int i = 0; i < 5; ++i) {
      atomicAdd((u64*)image_sums + i * capacity + bin, (u64)moved[i]);
      sums[i] = 0;
    }
  }
}

// sm_120 has shared memory for only two blocks of the usual size, and spills if asked for more.
#define RESIDENT_BLOCKS (__CUDA_ARCH__ >= 1200 ? 2 : SPILL ? 3 : 4)

// Pass 2 reads 3 bytes a pixel and writes 2. The image is cut into upright strips of at most
// TILE_GROUPS groups; a block takes a run of their rows, tile by tile, into its own histogram.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
count_colors(const u8* __restrict__ pixels, const Layout* layouts, const Share* shares,
             const u16* __restrict__ lab_tables, const int* extremes, i64 pixel_count,
             int steps, int* ranges, i64* sums, u16* __restrict__ pixel_bins, int* spill) {
  const SharedTables tables = share_tables<THREADS>(lab_tables);
  const int capacity = steps * steps * steps;
  u32* tile = (u32*)workspace(spill, 5 * capacity);
  for (int i = threadIdx.x; i < 5 * capacity; i += THREADS) tile[i] = 0;

  const Share share = shares[blockIdx.x];
  const Layout layout = layouts[share.image];
  const int width = layout.width, height = layout.height;
  u32 scale[3], offset[3];
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    const int low = BIAS - extremes[6 * share.image + c];
    const int high = extremes[6 * share.image + 3 + c] - BIAS;
    scale[c] = (steps << BIN_SHIFT) / (high - low + 1), offset[c] = -low * scale[c];
    if (share.index == 0 && threadIdx.x == 0)
      ranges[6 * share.image + c] = low, ranges[6 * share.image + 3 + c] = high;
  }

  // A row that starts inside a group may reach into one more.
  const int row_groups = (layout.first | width) % 16 == 0 ? width / 16 : (width + 30) / 16;
  const int strips = (row_groups + TILE_GROUPS - 1) / TILE_GROUPS;
  const int end = share.end(strips * height);
  for (int line = share.begin(strips * height); line < end;) {
    const int strip = line / height, top = line % height;
    const int rows = min(min(end - line, height - top), TILE_ROWS);
    const int first_group = row_groups * strip / strips;
    const int groups = row_groups * (strip + 1) / strips - first_group;
    const int left = 16 * first_group - 15;
    __syncthreads();  // the tables are whole, and the tile is clear

    // A thread walks down a band of one column of groups, where the bin that it holds often lasts.
    const Share band = {0, (int)threadIdx.x / groups, THREADS / groups};
    const int column = first_group + threadIdx.x % groups;
    const u32 bottom = band.index < band.count ? band.end(rows) : 0;
    HeldBin held;
    for (u32 y = band.begin(rows); y < bottom; ++y) {
      const i64 row_first = layout.first + (top + y) * (u32)width;
      // The group's first pixel, counted from the row's. It is negative if the row starts inside.
      const int x = 16 * column - ((int)row_first & 15);
      if (x >= width) continue;
      const PixelGroup group(pixels, row_first + x, pixel_count);
      const u32 mine = (1u << min(width - x, 16)) - (1u << max(-x, 0));
      GroupBins bins;
      u32 changes = 0, previous = 0;
#pragma unroll
      for (int k = 0; k < 16; ++k) {
        const Color color = group.opponents_at(tables, k);
        const u32 bin = bin_of(color, scale, offset, digit_weights(steps));
        // The pixels of another image may lie outside this one's range, and give any number.
        bins.pairs[k / 2] = k % 2 ? __byte_perm(previous, bin, 0x5410) : 0;
        changes += min(bin ^ previous, 1u) << k;
        previous = bin;
      }
      bins.store(mine, pixel_bins, row_first + x);
      held.add_group(bins, changes, mine, x - left, y, tile);
    }
    if (held.sums.at[0]) held.sums.add_to(tile, held.bin);
    __syncthreads();  // the tile is whole
    flush_tile(tile, capacity, left, top, sums + (i64)share.image * 5 * capacity);
    line += rows;
  }
}
