// From a value for each colour or superpixel to full-size maps, as uint8 or float32.
#include "common.cuh"
#include "color.cuh"
#include "cells.cuh"

#define THREADS 256
#define BIN_THREADS 128
#define ROWS_AHEAD 4
#define STRIP_ROWS 32  // the most that a thread paints of one column at a time
#define VARIED -1.0f

DEVICE uint4 paint_vector(const u16* bins, const u8* palette) {
  const auto paint_pair = [&](u32 pair) {
    return __byte_perm(palette[pair & 0xffff], palette[pair >> 16], 0x40);
  };
  u32 words[4];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const uint4 loaded = ((const uint4*)bins)[half];
    const u32 pairs[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int i = 0; i < 2; ++i)
      words[2 * half + i] =
          __byte_perm(paint_pair(pairs[2 * i]), paint_pair(pairs[2 * i + 1]), 0x5410);
  }
  return make_uint4(words[0], words[1], words[2], words[3]);
}

DEVICE float4 paint_vector(const u16* bins, const float* palette) {
  const uint2 pairs = *(const uint2*)bins;
  return make_float4(palette[pairs.x & 0xffff], palette[pairs.x >> 16], palette[pairs.y & 0xffff],
                     palette[pairs.y >> 16]);
}

// Reads 2 bytes a pixel. A thread stores 16 aligned bytes at a time; the ragged ends go singly.
template <class Pixel, class Vector>
DEVICE void paint_bins(const u16* __restrict__ pixel_bins, const Layout* layouts,
                       const Share* shares, const float* values, int capacity,
                       Pixel* __restrict__ maps) {
  constexpr int vector = 16 / sizeof(Pixel);
  const Share share = shares[blockIdx.x];
  const Layout layout = layouts[share.image];
  Pixel* palette = (Pixel*)workspace(nullptr, capacity);
  for (int bin = threadIdx.x; bin < capacity; bin += BIN_THREADS)
    palette[bin] = shade<Pixel>(values[(i64)share.image * capacity + bin]);
  __syncthreads();  // the palette is whole

  const i64 count = layout.width * layout.height;
  const i64 begin = layout.first + share.begin(count), end = layout.first + share.end(count);
  const i64 aligned_begin = min((begin + vector - 1) & -vector, end);
  const i64 aligned_end = max(end & -vector, aligned_begin);
#pragma unroll 4
  for (int i = threadIdx.x; i < (int)(aligned_end - aligned_begin) / vector; i += BIN_THREADS)
    ((Vector*)(maps + aligned_begin))[i] =
        paint_vector(pixel_bins + aligned_begin + vector * i, palette);
  const i64 head = begin + threadIdx.x, tail = aligned_end + threadIdx.x;
  if (head < aligned_begin) maps[head] = palette[pixel_bins[head]];
  if (tail < end) maps[tail] = palette[pixel_bins[tail]];
}

extern "C" __global__ void __launch_bounds__(BIN_THREADS)
paint_bins_uint8(const u16* __restrict__ pixel_bins, const Layout* layouts, const Share* shares,
                 const float* values, int capacity, u8* __restrict__ maps) {
  paint_bins<u8, uint4>(pixel_bins, layouts, shares, values, capacity, maps);
}

extern "C" __global__ void __launch_bounds__(BIN_THREADS)
paint_bins_float32(const u16* __restrict__ pixel_bins, const Layout* layouts, const Share* shares,
                   const float* values, int capacity, float* __restrict__ maps) {
  paint_bins<float, float4>(pixel_bins, layouts, shares, values, capacity, maps);
}

template <class Pixel>
DEVICE void clear_outside(Pixel* map, int width, int first_row, int end_row, const Window window) {
  for (int y = first_row + warp_index(); y < end_row; y += THREADS / 32) {
    const bool inside = y >= window.top && y < window.top + window.height;
    const int skipped = inside ? window.width : 0;
    for (int x = lane_index(); x < width - skipped; x += 32)
      map[(i64)y * width + (x < window.left ? x : x + skipped)] = 0;
  }
}

// A thread for each cell. It prepares the cell's centre, and finds the value that all nine
// candidates share, or else VARIED. blockIdx.y is the image.
extern "C" __global__ void __launch_bounds__(THREADS)
prepare_cells(const Grid* grids, const int* means, const float* areas, const float* values,
              int capacity, int cell_units, Center* centers, float* shared_values) {
  const Grid grid = grids[blockIdx.y];
  const int cell = blockIdx.x * THREADS + threadIdx.x;
  if (cell >= grid.columns * grid.rows) return;
  const i64 table = (i64)blockIdx.y * capacity;
  int mean[5];
#pragma unroll
  for (int d = 0; d < 5; ++d) mean[d] = means[5 * table + d * capacity + cell];
  centers[table + cell] = center_of(cell, mean, areas[table + cell] == 0, grid.columns, cell_units);

  const float own = values[table + cell];
  bool is_shared = true;
  for_each_candidate(cell % grid.columns, cell / grid.columns, grid.columns, grid.rows,
                     [&](int, int id, int) { is_shared &= values[table + id] == own; });
  shared_values[table + cell] = is_shared ? own : VARIED;
}

// A thread walks down a strip of one column of one cell, so that its nine centres stay in registers
// and a warp's accesses are side by side. Arithmetic limits this, not memory.
template <class Pixel>
DEVICE void paint_superpixels(const u8* __restrict__ pixels, const Layout* layouts,
                              const Share* shares, const u16* __restrict__ lab_tables,
                              const Grid* grids, const Center* centers,
                              const float* shared_values, const float* values, int capacity,
                              int cell_units, Pixel* __restrict__ maps) {
  __shared__ Pixel palettes[11][THREADS];  // each thread's values, by the candidate's place
  const SharedTables tables = share_tables<THREADS>(lab_tables);
  const Share share = shares[blockIdx.x];
  const Layout layout = layouts[share.image];
  const Grid grid = grids[share.image];
  const Window window = grid.window;
  const u32 width = layout.width;
  if (window.width < width || window.height < layout.height)
    clear_outside(maps + layout.first, width, share.begin(layout.height), share.end(layout.height),
                  window);
  __syncthreads();  // the tables are whole

  const i64 origin = layout.first + (i64)window.top * width + window.left;
  const i64 table = (i64)share.image * capacity;
  const Axis across(window.width, grid.columns, cell_units),
      down(window.height, grid.rows, cell_units);
  pixels += 3 * origin, maps += origin;
  centers += table, values += table, shared_values += table;
  const u32 strips_per_cell = (window.height - 1) / (grid.rows * STRIP_ROWS) + 1;
  // Shares end at whole warps, which leaves no lane idle but in the last.
  const u32 items = grid.rows * strips_per_cell * window.width, warps = (items + 31) / 32;
  const u32 end = min(32 * (u32)share.end(warps), items);
#pragma unroll 1
  for (u32 item = 32 * share.begin(warps) + threadIdx.x; item < end; item += THREADS) {
    const u32 strip = item / window.width, x = item - strip * window.width;
    const u32 row = strip / strips_per_cell, part = strip - row * strips_per_cell;
    const u32 column = part_of(window.width, grid.columns, x);
    const u32 cell_top = boundary(window.height, grid.rows, row);
    const u32 cell_height = boundary(window.height, grid.rows, row + 1) - cell_top;
    const u32 top = cell_top + cell_height * part / strips_per_cell;
    int left = cell_top + cell_height * (part + 1) / strips_per_cell - top;
    Pixel* to = maps + (top * width + x);
    if (const float value = shared_values[row * grid.columns + column]; value != VARIED) {
      for (; left > 0; --left, to += width) *to = shade<Pixel>(value);
      continue;
    }

    const Candidates candidates(centers, column, row, grid.columns, grid.rows, across.at(x),
                                down.at(top));
    for_each_candidate(column, row, grid.columns, grid.rows, [&](int place, int id, int) {
      palettes[place][threadIdx.x] = shade<Pixel>(values[id]);
    });
    const u8* from = pixels + 3 * (u64)(top * width + x);
    u64 below = (u32)down.fine_at(top);
#pragma unroll 1
    for (; left > 0; left -= ROWS_AHEAD) {
      u32 rgb[ROWS_AHEAD][3];  // These are loaded together, so that their waits overlap.
#pragma unroll
      for (int i = 0; i < ROWS_AHEAD; ++i) {
#pragma unroll
        for (int c = 0; c < 3; ++c) rgb[i][c] = from[c];
        if (i + 1 < left) from += 3 * width;
      }
#pragma unroll
      for (int i = 0; i < ROWS_AHEAD; ++i, to += width, below += 2 * down.step) {
        if (i >= left) break;
        const Color lab = tables.fixed_lab(rgb[i][0], rgb[i][1], rgb[i][2]);
        *to = palettes[candidates.nearest(lab, (int)(below >> 32))][threadIdx.x];
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
paint_superpixels_uint8(const u8* pixels, const Layout* layouts, const Share* shares,
                        const u16* lab_tables, const Grid* grids, const Center* centers,
                        const float* shared_values, const float* values,
                        int capacity, int cell_units, u8* maps) {
  paint_superpixels(pixels, layouts, shares, lab_tables, grids, centers, shared_values, values,
                    capacity, cell_units, maps);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
paint_superpixels_float32(const u8* pixels, const Layout* layouts, const Share* shares,
                          const u16* lab_tables, const Grid* grids, const Center* centers,
                          const float* shared_values, const float* values,
                          int capacity, int cell_units, float* maps) {
  paint_superpixels(pixels, layouts, shares, lab_tables, grids, centers, shared_values, values,
                    capacity, cell_units, maps);
}

// A thread for each pixel. Opaque pixels, which are most, touch only the alpha plane.
extern "C" __global__ void __launch_bounds__(THREADS)
apply_alpha_uint8(const u8* __restrict__ alpha, i64 pixel_count, u8* __restrict__ maps) {
  const i64 i = (i64)blockIdx.x * THREADS + threadIdx.x;
  if (i < pixel_count && alpha[i] < 255) maps[i] = ((u32)maps[i] * alpha[i] + 127) / 255;
}

extern "C" __global__ void __launch_bounds__(THREADS)
apply_alpha_float32(const u8* __restrict__ alpha, i64 pixel_count, float* __restrict__ maps) {
  const i64 i = (i64)blockIdx.x * THREADS + threadIdx.x;
  if (i < pixel_count && alpha[i] < 255) maps[i] *= alpha[i] / 255.0f;
}
