// Graphs of superpixels: numpy/graph.py.
#include "common.cuh"

#define THREADS 256
#define TEAM 8  // lanes that share one node's edges

DEVICE float color_distance(const float* __restrict__ colors, int nodes, int one, int other) {
  float sum = 0;
#pragma unroll
  for (int c = 0; c < 3; ++c) sum += squared(colors[c * nodes + one] - colors[c * nodes + other]);
  return sqrtf(sum);
}

template <class Visit>
DEVICE void for_each_bit(u32 bits, int first, Visit visit) {
  for (; bits; bits &= bits - 1) visit(first + __ffs(bits) - 1);
}

// Touching superpixels as a matrix of bits, with those on the border joined if `border` has any.
struct Joined {
  const u32 *touching, *border;
  int words;
  DEVICE u32 word(int node, int index) const {
    const bool on_border = border[node / 32] >> node % 32 & 1;
    return touching[node * words + index] | (on_border ? border[index] : 0);
  }
};

// Turns each node's degree into where its edges start. One warp's work.
DEVICE void find_starts(const u32* rows, int nodes, int words, int* starts) {
  int total = 0;
  for (int first = 0; first < nodes; first += 32) {
    const int node = first + lane_index();
    int end = 0;
    for (int index = 0; node < nodes && index < words; ++index)
      end += __popc(rows[node * words + index]);
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const int earlier = __shfl_up_sync(ALL_LANES, end, distance);
      if (lane_index() >= distance) end += earlier;
    }
    if (node < nodes) starts[node + 1] = total + end;
    total += __shfl_sync(ALL_LANES, end, 31);
  }
  if (lane_index() == 0) starts[0] = 0;
}

// Graph.statistics, whose rows are gridDim.x apart.
DEVICE void describe_edges(const int* starts, const float* lengths, int nodes, float* statistics) {
  const int edges = starts[nodes];
  float shortest = edges ? LARGEST_FLOAT : 0, longest = 0;
  float sum = 0, variance = 0, nearest = 0, linked = 0;
  for (int edge = threadIdx.x; edge < edges; edge += THREADS) {
    shortest = min(shortest, lengths[edge]), longest = max(longest, lengths[edge]);
    sum += lengths[edge];
  }
  const float mean = block_reduce<THREADS>(sum, Sum()) / max(edges, 1);
  for (int edge = threadIdx.x; edge < edges; edge += THREADS)
    variance += squared(lengths[edge] - mean);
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

// A block for each image, and a thread for each word of its matrix of bits.
extern "C" __global__ void __launch_bounds__(THREADS)
connect(const u32* __restrict__ touching, const int* __restrict__ sides,
        const float* __restrict__ colors, int nodes, int capacity, int join_border, int two_hops,
        int* starts, short* neighbors, float* lengths, float* statistics, int* spill) {
  const i64 image = blockIdx.x;
  const int words = (nodes + 31) / 32;
  u32* border = (u32*)workspace(spill, (nodes + 1) * words);
  u32* rows = border + words;
  const Joined joined = {touching + image * nodes * words, border, words};
  starts += image * (nodes + 1), neighbors += image * capacity, lengths += image * capacity;

  for (int node = threadIdx.x; node < 32 * words; node += THREADS) {
    const u32 votes =
        __ballot_sync(ALL_LANES, join_border && node < nodes && sides[image * nodes + node]);
    if (lane_index() == 0) border[node / 32] = votes;
  }
  __syncthreads();  // the border is whole
  for (int item = threadIdx.x; item < nodes * words; item += THREADS) {
    const int node = item / words, index = item % words;
    u32 bits = joined.word(node, index);
    for (int i = 0; two_hops && i < words; ++i)
      for_each_bit(joined.word(node, i), 32 * i, [&](int via) { bits |= joined.word(via, index); });
    rows[item] = index == node / 32 ? bits & ~(1u << node % 32) : bits;
  }
  __syncthreads();  // the rows are whole
  if (warp_index() == 0) find_starts(rows, nodes, words, starts);
  __syncthreads();  // the starts are whole
  for (int item = threadIdx.x; item < nodes * words; item += THREADS) {
    const int node = item / words, index = item % words;
    int edge = starts[node];
    for (int i = 0; i < index; ++i) edge += __popc(rows[node * words + i]);
    for_each_bit(rows[item], 32 * index, [&](int other) {
      neighbors[edge] = other;
      lengths[edge++] = color_distance(colors + image * 3 * nodes, nodes, node, other);
    });
  }
  __syncthreads();  // the lengths are whole
  describe_edges(starts, lengths, nodes, statistics + image);
}

// A team for each node. blockIdx.y is the image.
extern "C" __global__ void __launch_bounds__(THREADS)
weigh(const int* __restrict__ starts, const float* __restrict__ lengths, const float* shifts,
      const float* scales, int nodes, int capacity, int power, float least_weight,
      float* __restrict__ weights, float* __restrict__ degrees) {
  const i64 image = blockIdx.y;
  const int node = (blockIdx.x * THREADS + threadIdx.x) / TEAM, member = threadIdx.x % TEAM;
  const float shift = shifts[image], scale = scales[image];
  starts += image * (nodes + 1), lengths += image * capacity, weights += image * capacity;
  float degree = 0;
  if (node < nodes) {
    for (int edge = starts[node] + member; edge < starts[node + 1]; edge += TEAM) {
      const float scaled = (lengths[edge] - shift) * scale;
      const float weight = expf(power == 2 ? -squared(scaled) : -scaled) + least_weight;
      weights[edge] = weight, degree += weight;
    }
  }
  degree = warp_reduce<TEAM>(degree, Sum());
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
      sum += color_distance(colors + image * 3 * nodes, nodes, node, other) * nearness *
             weights[row * nodes + other];
    }
  }
  sum = warp_reduce<TEAM>(sum, Sum());
  if (node < nodes && member == 0) sums[row * nodes + node] = sum;
}
