// What a network is shown, and the graph of all pairs of patches: numpy/resampling.py, patches.py.
#include "common.cuh"

#define THREADS 256
#define WEIGHT_BITS 22

// The pixels along one axis that an output takes in, by a tent filter. The weights are rounded as
// Pillow rounds them, because a network turns one level of difference into a visible one.
struct Taps {
  int center, reach, step, first, end;  // places count in steps of 1 / (2 * side) of a pixel
  double scale;
  DEVICE Taps(int output, int side, int pixels)
      : center((2 * output + 1) * pixels - side), reach(2 * max(pixels, side)), step(2 * side) {
    first = max((center - reach + step) / step, 0);
    end = min((center + reach + step - 1) / step, pixels);
    i64 total = 0;
    for (int pixel = first; pixel < end; ++pixel) total += height(pixel);
    scale = (double)(1 << WEIGHT_BITS) / total;
  }
  DEVICE int height(int pixel) const { return reach - abs(pixel * step - center); }
  DEVICE int weight(int pixel) const { return (int)(height(pixel) * scale + 0.5); }
};

DEVICE int level(int weighted_sum) {
  return min((weighted_sum + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS, 255);
}

// A thread for each output pixel; blockIdx.y is the image. Neighbours share rows through the cache.
extern "C" __global__ void __launch_bounds__(THREADS)
squares(const u8* __restrict__ pixels, const Layout* layouts, const Window* windows, int side,
        u8* __restrict__ resized) {
  const int output = blockIdx.x * THREADS + threadIdx.x;
  if (output >= side * side) return;
  const Layout layout = layouts[blockIdx.y];
  const Window window = windows[blockIdx.y];
  const Taps across(output % side, side, window.width), down(output / side, side, window.height);
  int sums[3] = {};
  for (int y = down.first; y < down.end; ++y) {
    const u8* line = pixels + 3 * (layout.first + (window.top + y) * layout.width + window.left);
    int in_line[3] = {};
    for (int x = across.first; x < across.end; ++x) {
      const int weight = across.weight(x);
#pragma unroll
      for (int c = 0; c < 3; ++c) in_line[c] += weight * line[3 * x + c];
    }
    const int weight = down.weight(y);
#pragma unroll
    for (int c = 0; c < 3; ++c) sums[c] += weight * level(in_line[c]);
  }
#pragma unroll
  for (int c = 0; c < 3; ++c)
    resized[((i64)blockIdx.y * side * side + output) * 3 + c] = level(sums[c]);
}

// A warp for each node; blockIdx.y is the image.
extern "C" __global__ void __launch_bounds__(THREADS)
join_all(const float* __restrict__ weights, int nodes, int* __restrict__ starts,
         short* __restrict__ neighbors, float* __restrict__ degrees) {
  const int image = blockIdx.y, node = blockIdx.x * (THREADS / 32) + warp_index();
  if (node >= nodes) return;
  const int first = (image * nodes + node) * nodes;
  float degree = 0;
  for (int other = lane_index(); other < nodes; other += 32)
    degree += weights[first + other], neighbors[first + other] = other;
  degree = warp_reduce(degree, Sum());
  if (lane_index() > 0) return;
  degrees[image * nodes + node] = degree;
  starts += image * (nodes + 1);
  if (node == 0) starts[0] = first;
  starts[node + 1] = first + nodes;
}
