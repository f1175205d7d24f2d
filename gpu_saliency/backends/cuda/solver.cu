// Jacobi-preconditioned conjugate gradients: numpy/solver.py.
// A block for each right-hand side of each image, which iterates until its own residual is small.
// The vectors live in shared memory; the matrix, about 100 KB, is read through the caches.
#include "common.cuh"

#define THREADS 512
#define TEAM 8  // lanes that share one row of the matrix
#define TEAMS (THREADS / TEAM)

// Writes (diag(d) - coupling W) direction, and returns this thread's part of its product with it.
DEVICE float multiply(const int* __restrict__ starts, const short* __restrict__ neighbors,
                      const float* __restrict__ weights, const float* __restrict__ diagonal,
                      float coupling, int nodes, const float* direction, float* product) {
  const int member = threadIdx.x % TEAM;
  float curvature = 0;
  // Pointers that step: the compiler would work out each 64-bit address afresh.
  starts += threadIdx.x / TEAM, diagonal += threadIdx.x / TEAM;
  for (int first = 0; first < nodes; first += TEAMS, starts += TEAMS, diagonal += TEAMS) {
    const int node = first + threadIdx.x / TEAM;
    float sum = 0;
    if (node < nodes) {
      const u32 begin = starts[0] + member;
      const float* weight = weights + begin;
      const u16* other = (const u16*)neighbors + begin;
      int left = starts[1] - begin;
#pragma unroll 1
      for (; left > 3 * TEAM; left -= 4 * TEAM, weight += 4 * TEAM, other += 4 * TEAM)
#pragma unroll
        for (int i = 0; i < 4 * TEAM; i += TEAM) sum += weight[i] * direction[other[i]];
#pragma unroll
      for (int i = 0; i < 3 * TEAM; i += TEAM)
        if (i < left) sum += weight[i] * direction[other[i]];
    }
    sum = team_reduce<TEAM>(sum, Sum());
    if (node < nodes && member == 0) {
      const float own = direction[node], result = *diagonal * own - coupling * sum;
      product[node] = result, curvature += own * result;
    }
  }
  return curvature;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
solve(const int* __restrict__ starts, const short* __restrict__ neighbors,
      const float* __restrict__ weights, const float* __restrict__ diagonals,
      const float* __restrict__ targets, int nodes, int rows, int diagonal_rows,
      float coupling, int iterations, float* __restrict__ solutions, int* status) {
  const i64 system = blockIdx.x, image = system / rows;
  const float* diagonal = diagonals + (diagonal_rows == 1 ? image : system) * nodes;
  starts += image * (nodes + 1);
  float* direction = (float*)workspace(nullptr, 0);  // first, so that an edge needs no offset
  float *x = direction + nodes, *residual = x + nodes, *product = x + 2 * nodes,
        *inverse = x + 3 * nodes;

  float error = 0;
  for (int node = threadIdx.x; node < nodes; node += THREADS) {
    inverse[node] = diagonal[node] > 0 ? 1 / diagonal[node] : 0;
    x[node] = 0, residual[node] = targets[system * nodes + node];
    direction[node] = inverse[node] * residual[node];
    error += residual[node] * direction[node];
  }
  error = block_reduce<THREADS>(error, Sum());  // and the direction is whole
  const float goal = error * (SOLVER_TOLERANCE * SOLVER_TOLERANCE);

  // Reductions give every thread the same bits, so all leave together. NaN leaves at once.
  for (int iteration = 0; iteration < iterations && error > goal; ++iteration) {
    const float part =
        multiply(starts, neighbors, weights, diagonal, coupling, nodes, direction, product);
    const float curvature = block_reduce<THREADS>(part, Sum());  // and the product is whole
    if (!(curvature > 0)) break;
    const float step = error / curvature, previous = error;
    error = 0;
    for (int node = threadIdx.x; node < nodes; node += THREADS) {
      x[node] += step * direction[node];
      residual[node] -= step * product[node];
      error += residual[node] * (inverse[node] * residual[node]);
    }
    error = block_reduce<THREADS>(error, Sum());
    for (int node = threadIdx.x; node < nodes; node += THREADS)
      direction[node] = inverse[node] * residual[node] + error / previous * direction[node];
    __syncthreads();  // the direction is whole
  }

  const bool converged = error <= goal && goal < LARGEST_FLOAT;
  if (!converged && threadIdx.x == 0) atomicOr(status + image, STATUS_NOT_CONVERGED);
  for (int node = threadIdx.x; node < nodes; node += THREADS)
    solutions[system * nodes + node] = converged ? x[node] : 0;
}
