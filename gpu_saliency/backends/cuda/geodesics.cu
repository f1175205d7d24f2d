// Sums weighted by geodesic distance. A warp for each source searches outwards until the weight
// vanishes, which on a photo is after a small part of the graph. blockIdx.y is the image.
#include "common.cuh"

#define THREADS 64
#define TEAM 8  // lanes that share one node's edges
#define TEAMS (32 / TEAM)

// A path is held as twice the bits of its length, which order as the lengths do. The lowest bit is
// clear while the node is in the queue, so one atomicMin both shortens a path and tells whether the
// node must be queued. The search ends at the same lengths in whatever order it runs.
#define NOT_QUEUED 1u
DEVICE u32 as_path(float length) { return __float_as_uint(length) << 1; }
DEVICE float length_of(u32 path) { return __uint_as_float(path >> 1); }

// `ring` is a power of two with room for every node.
extern "C" __global__ void __launch_bounds__(THREADS)
geodesic_sums(const int* __restrict__ starts, const short* __restrict__ neighbors,
              const float* __restrict__ lengths, const float* __restrict__ values,
              const float* sigmas, const float* shortenings, int nodes, int ring, int rows,
              float* __restrict__ sums) {
  const i64 image = blockIdx.y;
  const int source = blockIdx.x * (THREADS / 32) + warp_index();
  if (source >= nodes) return;
  u32* paths = (u32*)workspace(nullptr, 0) + warp_index() * (nodes + ring);
  u32* queue = paths + nodes;
  const u32 first_start = blockIdx.y * (nodes + 1);
  const float sigma = sigmas[image], shortening = shortenings[image];
  const u32 reach = as_path(GEODESIC_REACH * sigma), team = lane_index() / TEAM;
  const u32 lanes_before = (1u << lane_index()) - 1;

  for (int node = lane_index(); node < nodes; node += 32) paths[node] = reach | NOT_QUEUED;
  if (lane_index() == source % 32) paths[source] = 0, queue[0] = source;
  __syncwarp();  // the search can start
  for (u32 head = 0, tail = 1; head < tail;) {
    const bool has_node = head + team < tail;
    const u32 node = queue[min(head + team, tail - 1) & (ring - 1)];
    head = min(head + TEAMS, tail);
    const u32 path = paths[node];
    __syncwarp();  // every lane has read its node
    ((volatile u32*)paths)[node] = path | NOT_QUEUED;
    __syncwarp();  // the nodes have left the queue

    const int* row = starts + (first_start + node);
    const u32 begin = row[0], end = has_node ? row[1] : 0;
    u32 edge = begin + lane_index() % TEAM;
    do {
      u32 other = 0, is_new = 0;
      if (edge < end) {
        other = ((const u16*)neighbors)[edge];
        const u32 longer = as_path(length_of(path) + max(lengths[edge] - shortening, 0.0f));
        if (longer < min(reach, ((volatile u32*)paths)[other] & ~NOT_QUEUED))
          is_new = atomicMin(paths + other, longer) & NOT_QUEUED;
      }
      const u32 queued = __ballot_sync(ALL_LANES, is_new);
      if (is_new) queue[(tail + __popc(queued & lanes_before)) & (ring - 1)] = other;
      tail += __popc(queued), edge += TEAM;
    } while (__any_sync(ALL_LANES, edge < end));
    __syncwarp();  // the paths and the queue are up to date
  }

  const float falloff = -0.5f * LOG2_E / squared(sigma);
  // Methods pass two rows, which share a pass over the weights.
  for (int row = 0; row < rows; row += 2) {
    const i64 first = (image * rows + row) * nodes;
    const int to_second = row + 1 < rows ? nodes : 0;
    float one = 0, other = 0;
#pragma unroll 1
    for (int node = lane_index(); node < nodes; node += 32) {
      if (paths[node] >= reach) continue;
      const float weight = exp2f(falloff * squared(length_of(paths[node])));
      one += weight * values[first + node], other += weight * values[first + to_second + node];
    }
    one = warp_reduce(one, Sum()), other = warp_reduce(other, Sum());
    if (lane_index() == 0) sums[first + source] = one, sums[first + to_second + source] = other;
  }
}
