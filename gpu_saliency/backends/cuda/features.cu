// Texture, and the likeness of superpixels by any table of features: numpy/features.py.
#include "common.cuh"

#define THREADS 256
#define TEAM 8  // lanes that share one node's partners
#define ROWS 4  // rows of values that share one pass over the pairs

DEVICE u8 overshoot(const u16* __restrict__ middle, int step) {
  const int before = middle[-step], value = middle[0], after = middle[step];
  const int beyond = max(value - max(before, after), min(before, after) - value);
  return (u8)min(max(beyond, 0), 255);
}

// A thread for each working pixel. blockIdx.y is the image.
extern "C" __global__ void __launch_bounds__(THREADS)
roughness(const u16* __restrict__ lab, const Grid* grids, int pixels, u8* __restrict__ planes) {
  const i64 image = blockIdx.y;
  const int pixel = blockIdx.x * THREADS + threadIdx.x;
  if (pixel >= pixels) return;
  const int width = grids[image].width, height = grids[image].height;
  const int x = pixel % width, y = pixel / width;
  const u16* lightness = lab + image * 3 * pixels + pixel;
  planes += image * 2 * pixels + pixel;
  planes[0] = y < height && x > 0 && x < width - 1 ? overshoot(lightness, 1) : 0;
  planes[pixels] = y > 0 && y < height - 1 ? overshoot(lightness, width) : 0;
}

DEVICE float likeness(const float* __restrict__ features, int dimensions, int nodes, int one,
                      int other) {
  float sum = 0;
  for (int d = 0; d < dimensions; ++d)
    sum += squared(features[d * nodes + one] - features[d * nodes + other]);
  return expf(-sqrtf(sum));
}

// A team for each node. blockIdx.y is the image.
extern "C" __global__ void __launch_bounds__(THREADS)
weigh_features(const int* __restrict__ starts, const short* __restrict__ neighbors,
               const float* __restrict__ features, int dimensions, int nodes, float least_weight,
               float* __restrict__ weights, float* __restrict__ degrees) {
  const i64 image = blockIdx.y;
  const int node = (blockIdx.x * THREADS + threadIdx.x) / TEAM, member = threadIdx.x % TEAM;
  starts += image * (nodes + 1), features += image * dimensions * nodes;
  float degree = 0;
  if (node < nodes) {
    for (int edge = starts[node] + member; edge < starts[node + 1]; edge += TEAM) {
      const float weight =
          likeness(features, dimensions, nodes, node, neighbors[edge]) + least_weight;
      weights[edge] = weight, degree += weight;
    }
  }
  degree = team_reduce<TEAM>(degree, Sum());
  if (node < nodes && member == 0) degrees[image * nodes + node] = degree;
}

// A team for each node. blockIdx.y is the image and blockIdx.z a group of ROWS rows.
extern "C" __global__ void __launch_bounds__(THREADS)
similar_means(const float* __restrict__ features, const float* __restrict__ values,
              const float* __restrict__ members, int dimensions, int rows, int nodes,
              float* __restrict__ means) {
  const i64 image = blockIdx.y, first = (image * rows + blockIdx.z * ROWS) * nodes;
  const int node = (blockIdx.x * THREADS + threadIdx.x) / TEAM, member = threadIdx.x % TEAM;
  const int rows_left = rows - (int)blockIdx.z * ROWS;
  features += image * dimensions * nodes, members += image * nodes, values += first, means += first;
  float total = 0, sums[ROWS] = {};
  if (node < nodes && members[node] > 0) {
    for (int other = member; other < nodes; other += TEAM) {
      const float weight = likeness(features, dimensions, nodes, node, other) * members[other];
      total += weight;
#pragma unroll
      for (int row = 0; row < ROWS; ++row)
        if (row < rows_left) sums[row] += weight * values[row * nodes + other];
    }
  }
  total = team_reduce<TEAM>(total, Sum());
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const float sum = team_reduce<TEAM>(sums[row], Sum());
    if (node < nodes && member == 0 && row < rows_left)
      means[row * nodes + node] = total > 0 ? sum / total : 0;
  }
}
