// From planes of any size to full-size maps, and to tables of superpixels: numpy/planes.py.
#include "common.cuh"
#include "color.cuh"
#include "cells.cuh"

#define THREADS 256

// The cells along one axis that a pixel takes in. Places count in steps of 1 / (2 * pixels) of a
// cell, so that they are exact: a plane of the image's own size comes through unchanged.
struct Tent {
  i64 center, reach;
  int step, first, end;
  DEVICE Tent(int pixel, int pixels, int cells)
      : center((2ll * pixel + 1) * cells - pixels), reach(2 * max(pixels, cells)),
        step(2 * pixels) {
    // One cell too many at each end costs less than a 64-bit division, and weighs 0.
    first = max((int)((float)(center - reach) / step), 0);
    end = min((int)((float)(center + reach) / step) + 1, cells);
  }
  DEVICE float weight(int cell) const {
    const i64 offset = (i64)cell * step - center;
    return (float)max(reach - max(offset, -offset), 0ll) / (float)reach;
  }
};

// A thread for each pixel. Neighbouring threads read the same few cells, through the cache.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
resize(const float* __restrict__ planes, const Layout* plane_layouts, const Layout* layouts,
       const Share* shares, float* __restrict__ maps) {
  const Share share = shares[blockIdx.x];
  const Layout plane = plane_layouts[share.image], layout = layouts[share.image];
  const i64 count = layout.width * layout.height, end = share.end(count);
  for (i64 i = share.begin(count) + threadIdx.x; i < end; i += THREADS) {
    const u32 y = (u32)i / (u32)layout.width, x = (u32)i - y * (u32)layout.width;
    const Tent across(x, layout.width, plane.width), down(y, layout.height, plane.height);
    float sum = 0, total = 0;
    for (int row = down.first; row < down.end; ++row)
      for (int column = across.first; column < across.end; ++column) {
        const float weight = down.weight(row) * across.weight(column);
        sum += weight * planes[plane.first + row * plane.width + column], total += weight;
      }
    maps[layout.first + i] = sum / total;
  }
}

// The cells on either side of a pixel's centre, and the second one's weight.
struct TwoNearest {
  int before, after;
  float beyond;
  DEVICE TwoNearest(int pixel, int pixels, int cells) {
    const float place = min(max((pixel + 0.5f) * cells / pixels - 0.5f, 0.0f), cells - 1.0f);
    before = (int)place, after = min(before + 1, cells - 1), beyond = place - before;
  }
  DEVICE float blend(float first, float second) const { return first + beyond * (second - first); }
};

// A thread for each layer of each superpixel; blockIdx.y is the image. It walks the nine cells that
// the superpixel can reach, in a fixed order, so that no sum depends on the threads' timing.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
pool(const float* __restrict__ planes, const Layout* plane_layouts,
     const short* __restrict__ labels, const Grid* grids, int pixels, int nodes, int depth,
     float* __restrict__ means) {
  const i64 image = blockIdx.y;
  const u32 item = blockIdx.x * THREADS + threadIdx.x;
  const int node = item / depth, layer = item % depth;
  if (node >= nodes) return;
  const Grid grid = grids[image];
  const Layout plane = plane_layouts[image];
  const int column = node % grid.columns, row = node / grid.columns;
  const int left = boundary(grid.width, grid.columns, max(column - 1, 0));
  const int right = boundary(grid.width, grid.columns, min(column + 2, grid.columns));
  const int bottom =
      row < grid.rows ? boundary(grid.height, grid.rows, min(row + 2, grid.rows)) : 0;
  planes += plane.first * depth + layer, labels += image * pixels;

  float sum = 0, area = 0;
  for (int y = boundary(grid.height, grid.rows, max(row - 1, 0)); y < bottom; ++y) {
    const TwoNearest down(y, grid.height, plane.height);
    const float* upper = planes + down.before * plane.width * depth;
    const float* lower = planes + down.after * plane.width * depth;
    for (int x = left; x < right; ++x) {
      if (labels[y * grid.width + x] != node) continue;
      const TwoNearest across(x, grid.width, plane.width);
      const i64 before = (i64)across.before * depth, after = (i64)across.after * depth;
      sum += down.blend(across.blend(upper[before], upper[after]),
                        across.blend(lower[before], lower[after]));
      area += 1;
    }
  }
  means[(image * depth + layer) * nodes + node] = sum / max(area, 1.0f);
}
