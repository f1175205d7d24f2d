// Graphs of superpixels: numpy/graph.py. Here all images' edges share one flat table, in whatever
// order their blocks claimed room, and `starts` counts from the beginning of that table.
#include "common.cuh"

#define THREADS 256
#define TEAM 8  // lanes that share one node's edges

DEVICE float color_distance(const float* __restrict__ colors, int depth, u32 nodes, u32 one,
                            u32 other) {
  float sum = 0;
#pragma unroll 3
  for (int c = 0; c < depth; ++c)
    sum += squared(colors[c * nodes + one] - colors[c * nodes + other]);
  return sqrtf(sum);
}

// A block for each image, and a thread for each row of its matrix of bits. An image that finds no
// room gets no edges, and leaves `claimed` above `room` for the host to see.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
connect(const u32* __restrict__ touching, const int* __restrict__ sides, int nodes, int room,
        int join_border, int two_hops, u64* claimed, int* starts, short* neighbors, int* spill) {
  __shared__ u64 claim;
  const i64 image = blockIdx.x;
  const int words = (nodes + 31) / 32;
  // The nodes that are joined along the border, and those nodes together with their neighbours.
  u32* border = (u32*)workspace(spill, (nodes + 2) * words);
  u32 *near_border = border + words, *rows = near_border + words;
  touching += image * nodes * words, starts += image * (nodes + 1);
  const auto on_border = [&](int node) { return border[node / 32] >> node % 32 & 1; };

  for (int node = threadIdx.x; node < 32 * words; node += THREADS) {
    const u32 votes =
        __ballot_sync(ALL_LANES, join_border && node < nodes && sides[image * nodes + node]);
    if (lane_index() == 0) border[node / 32] = near_border[node / 32] = votes;
  }
  __syncthreads();  // the border is whole
  for (int node = threadIdx.x; node < nodes && two_hops; node += THREADS)
    for (int i = 0; i < words && on_border(node); ++i)
      if (const u32 bits = touching[node * words + i]) atomicOr(near_border + i, bits);
  __syncthreads();  // and so is what touches it

  int edges = 0;
  for (int node = threadIdx.x; node < nodes; node += THREADS) {
    const u32* own = touching + node * words;
    const bool is_on_border = on_border(node);
    const bool reaches_border = two_hops && near_border[node / 32] >> node % 32 & 1;
    u32* row = rows + node * words;
    for (int i = 0; i < words; ++i)
      row[i] = own[i] | (is_on_border ? near_border[i] : reaches_border ? border[i] : 0);
    for (int word = 0; word < words && two_hops; ++word)
      for_each_bit(own[word], 32 * word, [&](int via) {
        for (int i = 0; i < words; ++i) row[i] |= touching[via * words + i];
      });
    row[node / 32] &= ~(1u << node % 32);
    for (int i = 0; i < words; ++i) edges += __popc(row[i]);
  }
  edges = block_reduce<THREADS>(edges, Sum());
  if (threadIdx.x == 0) claim = atomicAdd(claimed, (u64)edges);
  __syncthreads();  // the claim is made
  const bool fits = claim + edges <= room;

  int taken = fits ? claim : 0;
  for (int first = 0; first < nodes; first += THREADS) {
    const int node = first + threadIdx.x, used_words = fits && node < nodes ? words : 0;
    int degree = 0;
    for (int i = 0; i < used_words; ++i) degree += __popc(rows[node * words + i]);
    int edge = taken + block_scan<THREADS>(degree) - degree;
    taken += block_reduce<THREADS>(degree, Sum());
    if (node < nodes) starts[node] = edge;
    for (int i = 0; i < used_words; ++i)
      for_each_bit(rows[node * words + i], 32 * i, [&](int other) { neighbors[edge++] = other; });
  }
  if (threadIdx.x == 0) starts[nodes] = taken;
}

// Graph.statistics, whose rows are gridDim.x apart.
DEVICE void describe_edges(const int* starts, const float* lengths, int nodes, float* statistics) {
  const int edges = starts[nodes] - starts[0];
  const float* own = lengths + starts[0];
  float shortest = edges ? LARGEST_FLOAT : 0, longest = 0;
  float sum = 0, variance = 0, nearest = 0, linked = 0;
  for (int edge = threadIdx.x; edge < edges; edge += THREADS) {
    shortest = min(shortest, own[edge]), longest = max(longest, own[edge]);
    sum += own[edge];
  }
  const float mean = block_reduce<THREADS>(sum, Sum()) / max(edges, 1);
  for (int edge = threadIdx.x; edge < edges; edge += THREADS) variance += squared(own[edge] - mean);
  for (int node = threadIdx.x; node < nodes; node += THREADS) {
    float least = LARGEST_FLOAT;
    for (int edge = starts[node]; edge < starts[node + 1]; ++edge)
      least = min(least, lengths[edge]);
    if (least < LARGEST_FLOAT) nearest += least, linked += 1;
  }
  shortest = block_reduce<THREADS>(shortest, Least());
  longest = block_reduce<THREADS>(longest, Greatest());
  variance = block_reduce<THREADS>(variance, Sum()) / max(edges, 1);
  nearest = block_reduce<THREADS>(nearest, Sum()), linked = block_reduce<THREADS>(linked, Sum());
  if (threadIdx.x != 0) return;
  statistics[0] = shortest, statistics[gridDim.x] = longest;
  statistics[2 * gridDim.x] = sqrtf(variance);
  statistics[3 * gridDim.x] = nearest / max(linked, 1.0f);
}

// A block for each image, and a team for each node.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
measure(const int* __restrict__ starts, const short* __restrict__ neighbors,
        const float* __restrict__ colors, int depth, int nodes, float* lengths,
        float* statistics) {
  const i64 image = blockIdx.x;
  starts += image * (nodes + 1), colors += image * depth * nodes;
  for (int node = threadIdx.x / TEAM; node < nodes; node += THREADS / TEAM)
    for (int edge = starts[node] + threadIdx.x % TEAM; edge < starts[node + 1]; edge += TEAM)
      // Lab is by far the commonest, and a constant depth lets the compiler hold the node's colour.
      lengths[edge] = depth == 3 ? color_distance(colors, 3, nodes, node, neighbors[edge])
                                 : color_distance(colors, depth, nodes, node, neighbors[edge]);
  __syncthreads();  // the lengths are whole
  describe_edges(starts, lengths, nodes, statistics + image);
}

// A team for each node. blockIdx.y is the image.
extern "C" __global__ void __launch_bounds__(THREADS)
weigh(const int* __restrict__ starts, const float* __restrict__ lengths, const float* shifts,
      const float* scales, int nodes, int power, float least_weight,
      float* __restrict__ weights, float* __restrict__ degrees) {
  const i64 image = blockIdx.y;
  const int node = (blockIdx.x * THREADS + threadIdx.x) / TEAM, member = threadIdx.x % TEAM;
  const float shift = shifts[image], scale = scales[image];
  starts += image * (nodes + 1);
  float degree = 0;
  if (node < nodes) {
    for (int edge = starts[node] + member; edge < starts[node + 1]; edge += TEAM) {
      const float scaled = (lengths[edge] - shift) * scale;
      const float weight = expf(power == 2 ? -squared(scaled) : -scaled) + least_weight;
      weights[edge] = weight, degree += weight;
    }
  }
  degree = team_reduce<TEAM>(degree, Sum());
  if (node < nodes && member == 0) degrees[image * nodes + node] = degree;
}

// A team for each node. blockIdx.y is the image and blockIdx.z the row of weights.
extern "C" __global__ void __launch_bounds__(THREADS)
contrast(const float* __restrict__ colors, const float* __restrict__ positions,
         const float* __restrict__ weights, int nodes, float falloff, float* __restrict__ sums) {
  const i64 image = blockIdx.y, row = image * gridDim.z + blockIdx.z;
  const int node = (blockIdx.x * THREADS + threadIdx.x) / TEAM, member = threadIdx.x % TEAM;
  const float *x = positions + image * 2 * nodes, *y = x + nodes;
  float sum = 0;
  if (node < nodes) {
    for (int other = member; other < nodes; other += TEAM) {
      const float nearness =
          expf(falloff * (squared(x[node] - x[other]) + squared(y[node] - y[other])));
      sum += color_distance(colors + image * 3 * nodes, 3, nodes, node, other) * nearness *
             weights[row * nodes + other];
    }
  }
  sum = team_reduce<TEAM>(sum, Sum());
  if (node < nodes && member == 0) sums[row * nodes + node] = sum;
}
