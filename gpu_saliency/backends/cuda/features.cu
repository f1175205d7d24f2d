// Texture, and the similarity of superpixels by any table of features: numpy/features.py.
#include "common.cuh"

#define THREADS 256
#define TEAM 8  // lanes that share one node's partners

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

DEVICE float similarity(const float* __restrict__ features, int dimensions, int nodes, int one,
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
          similarity(features, dimensions, nodes, node, neighbors[edge]) + least_weight;
      weights[edge] = weight, degree += weight;
    }
  }
  degree = team_reduce<TEAM>(degree, Sum());
  if (node < nodes && member == 0) degrees[image * nodes + node] = degree;
}

#define TILE 8  // partners whose distances a thread works out together
#define MEANS_THREADS 160  // two blocks then cover the usual 300 nodes

struct Tile { float at[TILE]; };

// Every lane reads the same address, which shared memory serves in one pass.
DEVICE Tile load_tile(const float* aligned) {
  const float4 low = ((const float4*)aligned)[0], high = ((const float4*)aligned)[1];
  return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

// A thread for each node. A block takes up to `rows_at_once` rows of values, from the row
// `first_row`, for some nodes of one image.
template <int rows_at_once>
DEVICE void similar_means(const float* __restrict__ features, const float* __restrict__ values,
                          const float* __restrict__ members, int dimensions, int rows, int nodes,
                          int first_row, float* __restrict__ means, int* spill) {
  const int blocks = (nodes + MEANS_THREADS - 1) / MEANS_THREADS;
  const i64 image = blockIdx.x / blocks, first = (image * rows + first_row) * nodes;
  const int node = blockIdx.x % blocks * MEANS_THREADS + threadIdx.x;
  features += image * dimensions * nodes, members += image * nodes, values += first, means += first;
  rows -= first_row;

  // For each tile of nodes, the table has their weights, their weighted values and their features.
  // The features are scaled so that exp2f gives the similarity.
  const int tiles = (nodes + TILE - 1) / TILE, tile_words = (1 + rows_at_once + dimensions) * TILE;
  constexpr int first_feature = (1 + rows_at_once) * TILE;
  float* table = (float*)workspace(spill, tiles * tile_words);
  const auto entry_of = [&](int node) { return table + node / TILE * tile_words + node % TILE; };
  for (int other = threadIdx.x; other < tiles * TILE; other += MEANS_THREADS) {
    const int source = min(other, nodes - 1);
    float* entry = entry_of(other);
    const float weight = entry[0] = other < nodes ? members[other] : 0;
#pragma unroll
    for (int row = 0; row < rows_at_once; ++row)
      entry[(1 + row) * TILE] = row < rows ? weight * values[row * nodes + source] : 0;
    for (int d = 0; d < dimensions; ++d)
      entry[first_feature + d * TILE] = LOG2_E * features[d * nodes + source];
  }
  __syncthreads();  // the table is whole
  if (node >= nodes) return;

  const float* own = entry_of(node) + first_feature;
  float sums[1 + rows_at_once] = {};
  for (const float* tile = table; tile < table + tiles * tile_words; tile += tile_words) {
    float squares[TILE];
#pragma unroll
    for (int i = 0; i < TILE; ++i) squares[i] = 1e-30f;  // This keeps the reciprocal root finite.
#pragma unroll 2
    for (int offset = 0; offset < dimensions * TILE; offset += TILE) {
      const Tile others = load_tile(tile + first_feature + offset);
#pragma unroll
      for (int i = 0; i < TILE; ++i) squares[i] += squared(others.at[i] - own[offset]);
    }
    float similarity[TILE];
#pragma unroll
    for (int i = 0; i < TILE; ++i)  // The min keeps an infinite distance from giving NaN.
      similarity[i] = exp2f(-squares[i] * rsqrtf(min(squares[i], LARGEST_FLOAT)));
#pragma unroll
    for (int row = 0; row <= rows_at_once; ++row) {
      const Tile weighted = load_tile(tile + row * TILE);
#pragma unroll
      for (int i = 0; i < TILE; ++i) sums[row] += similarity[i] * weighted.at[i];
    }
  }
#pragma unroll
  for (int row = 0; row < rows_at_once; ++row)
    if (row < rows) means[row * nodes + node] = members[node] > 0 ? sums[1 + row] / sums[0] : 0;
}

extern "C" __global__ void __launch_bounds__(MEANS_THREADS, 4)
similar_means_1(const float* features, const float* values, const float* members, int dimensions,
                int rows, int nodes, int first_row, float* means, int* spill) {
  similar_means<1>(features, values, members, dimensions, rows, nodes, first_row, means, spill);
}

extern "C" __global__ void __launch_bounds__(MEANS_THREADS, 4)
similar_means_4(const float* features, const float* values, const float* members, int dimensions,
                int rows, int nodes, int first_row, float* means, int* spill) {
  similar_means<4>(features, values, members, dimensions, rows, nodes, first_row, means, spill);
}
