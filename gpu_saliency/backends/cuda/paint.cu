// From a value for each colour or superpixel to full-size maps, as uint8 or float32.
#include "common.cuh"
#include "color.cuh"
#include "cells.cuh"

#define THREADS 256
#define ROWS_AHEAD 4

DEVICE uint4 paint_vector(const u16* bins, const u8* palette) {
  u32 words[4];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const uint4 loaded = ((const uint4*)bins)[half];
    const u32 pairs[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int i = 0; i < 2; ++i)
      words[2 * half + i] = (u32)palette[pairs[2 * i] & 0xffff] |
                            (u32)palette[pairs[2 * i] >> 16] << 8 |
                            (u32)palette[pairs[2 * i + 1] & 0xffff] << 16 |
                            (u32)palette[pairs[2 * i + 1] >> 16] << 24;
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
  for (int bin = threadIdx.x; bin < capacity; bin += THREADS)
    palette[bin] = shade<Pixel>(values[(i64)share.image * capacity + bin]);
  __syncthreads();  // the palette is whole

  const i64 count = layout.width * layout.height;
  const i64 begin = layout.first + share.begin(count), end = layout.first + share.end(count);
  const i64 aligned_begin = min((begin + vector - 1) & -vector, end);
  const i64 aligned_end = max(end & -vector, aligned_begin);
#pragma unroll 4
  for (i64 i = aligned_begin + vector * threadIdx.x; i < aligned_end; i += vector * THREADS)
    *(Vector*)(maps + i) = paint_vector(pixel_bins + i, palette);
  const i64 head = begin + threadIdx.x, tail = aligned_end + threadIdx.x;
  if (head < aligned_begin) maps[head] = palette[pixel_bins[head]];
  if (tail < end) maps[tail] = palette[pixel_bins[tail]];
}

extern "C" __global__ void __launch_bounds__(THREADS)
paint_bins_uint8(const u16* __restrict__ pixel_bins, const Layout* layouts, const Share* shares,
                 const float* values, int capacity, u8* __restrict__ maps) {
  paint_bins<u8, uint4>(pixel_bins, layouts, shares, values, capacity, maps);
}

extern "C" __global__ void __launch_bounds__(THREADS)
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

// A block takes a run of rows. A thread walks down one column of one cell, so that its nine centres
// stay in registers and a warp's accesses are side by side. Arithmetic limits this, not memory.
template <class Pixel>
DEVICE void paint_superpixels(const u8* __restrict__ pixels, const Layout* layouts,
                              const Share* shares, const u16* __restrict__ lab_tables,
                              const Grid* grids, const int* __restrict__ centers,
                              const float* __restrict__ areas, const float* __restrict__ values,
                              int capacity, int cell_units, Pixel* __restrict__ maps) {
  const LabTables* tables = share_tables(lab_tables);
  const Share share = shares[blockIdx.x];
  const Layout layout = layouts[share.image];
  const Grid grid = grids[share.image];
  const Window window = grid.window;
  const int width = layout.width;
  const int first_row = share.begin(layout.height), end_row = share.end(layout.height);
  clear_outside(maps + layout.first, width, first_row, end_row, window);
  __syncthreads();  // the tables are whole

  const int top = max(first_row - window.top, 0), bottom = min(end_row - window.top, window.height);
  if (top >= bottom) return;
  const i64 origin = layout.first + (i64)window.top * width + window.left;
  const i64 table = (i64)share.image * capacity;
  const Axis across(window.width, grid.columns, cell_units),
      down(window.height, grid.rows, cell_units);
  const int first_band = part_of(window.height, grid.rows, top);
  const int bands = part_of(window.height, grid.rows, bottom - 1) + 1 - first_band;
  for (int item = threadIdx.x; item < bands * window.width; item += THREADS) {
    const int row = first_band + item / window.width, x = item % window.width;
    const Candidates candidates(centers + 5 * table, areas + table, capacity, grid,
                                part_of(window.width, grid.columns, x), row, cell_units);
    const int position = across.at(x);
    const int end = min(boundary(window.height, grid.rows, row + 1), bottom);
    for (int y = max(boundary(window.height, grid.rows, row), top); y < end; y += ROWS_AHEAD) {
      const i64 first = origin + (i64)y * width + x;
      u32 rgb[ROWS_AHEAD][3];  // loaded together, so that their waits overlap
#pragma unroll
      for (int i = 0; i < ROWS_AHEAD; ++i)
#pragma unroll
        for (int c = 0; c < 3; ++c)
          rgb[i][c] = y + i < end ? pixels[3 * (first + i * width) + c] : 0;
#pragma unroll
      for (int i = 0; i < ROWS_AHEAD; ++i) {
        if (y + i >= end) break;
        const Color lab = fixed_lab(tables, rgb[i][0], rgb[i][1], rgb[i][2]);
        const int id = candidates.nearest(lab, position, down.at(y + i));
        maps[first + i * width] = shade<Pixel>(values[table + id]);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
paint_superpixels_uint8(const u8* __restrict__ pixels, const Layout* layouts, const Share* shares,
                        const u16* __restrict__ lab_tables, const Grid* grids,
                        const int* __restrict__ centers, const float* __restrict__ areas,
                        const float* __restrict__ values, int capacity, int cell_units,
                        u8* __restrict__ maps) {
  paint_superpixels(pixels, layouts, shares, lab_tables, grids, centers, areas, values, capacity,
                    cell_units, maps);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
paint_superpixels_float32(const u8* __restrict__ pixels, const Layout* layouts, const Share* shares,
                          const u16* __restrict__ lab_tables, const Grid* grids,
                          const int* __restrict__ centers, const float* __restrict__ areas,
                          const float* __restrict__ values, int capacity, int cell_units,
                          float* __restrict__ maps) {
  paint_superpixels(pixels, layouts, shares, lab_tables, grids, centers, areas, values, capacity,
                    cell_units, maps);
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
