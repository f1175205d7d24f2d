// Jacobi-preconditioned conjugate gradients: numpy/solver.py.
// A block for each right-hand side of each image, which iterates until its own residual is small.
// A thread owns a few rows of each vector, and only the search direction is in shared memory.
#include "common.cuh"

#define THREADS 512
#define WARPS (THREADS / 32)
#define TEAM 8  // lanes that share one row of a matrix that is read from global memory

// One image's edge weights, in compressed sparse rows.
struct Weights {
  const int* starts;
  const u16* neighbors;
  const float* values;
  int nodes;

  // Writes each row's product with a vector. This is for a matrix too large for the registers.
  DEVICE void multiply(const float* vector, float* products) const {
    const int member = threadIdx.x % TEAM;
#pragma unroll 1
    for (int first = 0; first < nodes; first += THREADS / TEAM) {
      const int node = first + threadIdx.x / TEAM;
      float sum = 0;
      if (node < nodes) {
        const u32 begin = starts[node] + member;
        const float* weight = values + begin;
        const u16* other = neighbors + begin;
        int left = starts[node + 1] - begin;
#pragma unroll 1
        for (; left > 3 * TEAM; left -= 4 * TEAM, weight += 4 * TEAM, other += 4 * TEAM)
#pragma unroll
          for (int i = 0; i < 4 * TEAM; i += TEAM) sum += weight[i] * vector[other[i]];
#pragma unroll
        for (int i = 0; i < 3 * TEAM; i += TEAM)
          if (i < left) sum += weight[i] * vector[other[i]];
      }
      sum = team_reduce<TEAM>(sum, Sum());
      if (node < nodes && member == 0) products[node] = sum;
    }
  }
};

// A matrix in the block's registers. Its rows are cut into segments of at most `edges` edges, which
// evens out the work, and thread t holds the segments t, t + THREADS and so on.
template <int edges, int slots>
struct Segments {
  static constexpr int capacity = slots * THREADS;
  float weights[slots][edges];
  u32 offsets[slots][edges / 2];  // of two neighbours in a vector, in bytes
  int count;

  static DEVICE int needed_for(int degree) { return (u32)(degree + edges - 1) / edges; }

  // `rows` has each segment's row, and `firsts` each row's first segment. A row's edges are dealt
  // out in turn, so that the lanes of a warp read neighbours that lie in different banks.
  DEVICE void load(const Weights& matrix, const int* rows, const int* firsts) {
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
      const int segment = slot * THREADS + threadIdx.x;
      if (segment >= count) break;
      const int row = rows[segment], begin = matrix.starts[row], end = matrix.starts[row + 1];
      const int stride = needed_for(end - begin);
#pragma unroll
      for (int i = 0, edge = begin + segment - firsts[row]; i < edges; ++i, edge += stride) {
        weights[slot][i] = edge < end ? matrix.values[edge] : 0;
        const u32 offset = edge < end ? 4 * matrix.neighbors[edge] : 0;
        offsets[slot][i / 2] = i % 2 ? offsets[slot][i / 2] | offset << 16 : offset;
      }
    }
  }

  // Writes each segment's product with a vector.
  DEVICE void multiply(const float* vector, float* products) const {
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
      const int segment = slot * THREADS + threadIdx.x;
      if (segment >= count) break;
      float sum = 0;
#pragma unroll
      for (int i = 0; i < edges; ++i) {
        const u32 pair = offsets[slot][i / 2], offset = i % 2 ? pair >> 16 : pair & 0xffff;
        sum += weights[slot][i] * *(const float*)((const char*)vector + offset);
      }
      products[segment] = sum;
    }
  }
};

// Stands in for `Segments` where the matrix is known to be too large, which frees the registers.
struct NoSegments {
  static constexpr int capacity = 4 * THREADS;
  int count;

  static DEVICE int needed_for(int) { return capacity; }
  DEVICE void load(const Weights&, const int*, const int*) {}
  DEVICE void multiply(const float*, float*) const {}
};

// Gives every thread the same bits of the block's sum, and is a barrier. It has no second barrier,
// so two calls in a row need a buffer each. Warps that own no rows leave their zeros in place.
DEVICE float sum_over_block(float value, bool warp_has_rows, float* by_warp) {
  if (warp_has_rows) {
    value = warp_reduce(value, Sum());
    if (lane_index() == 0) by_warp[warp_index()] = value;
  }
  __syncthreads();  // every warp has written
  return team_reduce<WARPS>(by_warp[lane_index() % WARPS], Sum());
}

// Thread t owns the rows t, t + THREADS and so on, `owned` in all.
template <int owned, class Matrix>
DEVICE void solve(const int* __restrict__ starts, const short* __restrict__ neighbors,
                  const float* __restrict__ weights, const float* __restrict__ diagonals,
                  const float* __restrict__ targets, int nodes, int rows, int diagonal_rows,
                  float coupling, int iterations, float* __restrict__ solutions, int* status) {
  static_assert(Matrix::capacity >= owned * THREADS, "`products` must hold a sum for each row");
  __shared__ float directions[owned * THREADS];
  __shared__ float products[Matrix::capacity];
  __shared__ float by_warp[2][WARPS];
  const i64 system = blockIdx.x, image = blockIdx.x / rows;
  const Weights stored = {starts + image * (nodes + 1), (const u16*)neighbors, weights, nodes};
  const bool warp_has_rows = 32 * warp_index() < nodes;
  if (threadIdx.x < WARPS) by_warp[0][threadIdx.x] = by_warp[1][threadIdx.x] = 0;

  // Row i's product is the sum of `products` from first[i] up to end[i].
  Matrix held;
  int first[owned], end[owned];
  held.count = 0;
#pragma unroll
  for (int i = 0; i < owned; ++i) {
    const int node = i * THREADS + threadIdx.x;
    const int degree = node < nodes ? stored.starts[node + 1] - stored.starts[node] : 0;
    const int needed = Matrix::needed_for(degree);
    end[i] = held.count + block_scan<THREADS>(needed), first[i] = end[i] - needed;
    held.count += block_reduce<THREADS>(needed, Sum());
  }
  const bool fits = held.count <= Matrix::capacity;
#pragma unroll
  for (int i = 0; i < owned; ++i) {
    const int node = i * THREADS + threadIdx.x;
    if (!fits) first[i] = node, end[i] = node + (node < nodes);
    ((int*)directions)[node] = first[i];
    for (int segment = first[i]; segment < end[i]; ++segment) ((int*)products)[segment] = node;
  }
  __syncthreads();  // the two vectors hold the layout of the segments
  if (fits) held.load(stored, (const int*)products, (const int*)directions);
  __syncthreads();  // and are free again

  diagonals += (diagonal_rows == 1 ? image : system) * nodes;
  float diagonal[owned], inverse[owned], x[owned], residual[owned], direction[owned], error = 0;
#pragma unroll
  for (int i = 0; i < owned; ++i) {
    const int node = i * THREADS + threadIdx.x;
    diagonal[i] = node < nodes ? diagonals[node] : 0;
    inverse[i] = diagonal[i] > 0 ? 1 / diagonal[i] : 0;
    x[i] = 0, residual[i] = node < nodes ? targets[system * nodes + node] : 0;
    directions[node] = direction[i] = inverse[i] * residual[i];
    error += residual[i] * direction[i];
  }
  error = sum_over_block(error, warp_has_rows, by_warp[0]);  // and the direction is whole
  const float goal = error * (SOLVER_TOLERANCE * SOLVER_TOLERANCE);

  // Every thread has the same sums, so all leave together. NaN leaves at once.
  for (int iteration = 0; iteration < iterations && error > goal; ++iteration) {
    if (fits) held.multiply(directions, products);
    else stored.multiply(directions, products);
    __syncthreads();  // the products are whole
    float product[owned], curvature = 0;
#pragma unroll
    for (int i = 0; i < owned; ++i) {
      float sum = 0;
#pragma unroll 1
      for (const float* part = products + first[i]; part < products + end[i]; ++part) sum += *part;
      product[i] = diagonal[i] * direction[i] - coupling * sum;
      curvature += direction[i] * product[i];
    }
    curvature = sum_over_block(curvature, warp_has_rows, by_warp[1]);
    if (!(curvature > 0)) break;
    const float step = error / curvature, previous = error;
    error = 0;
#pragma unroll
    for (int i = 0; i < owned; ++i) {
      x[i] += step * direction[i], residual[i] -= step * product[i];
      error += residual[i] * (inverse[i] * residual[i]);
    }
    error = sum_over_block(error, warp_has_rows, by_warp[0]);
#pragma unroll
    for (int i = 0; i < owned; ++i) {
      direction[i] = inverse[i] * residual[i] + error / previous * direction[i];
      directions[i * THREADS + threadIdx.x] = direction[i];
    }
    __syncthreads();  // the direction is whole
  }

  const bool converged = error <= goal && goal < LARGEST_FLOAT;
  if (!converged && threadIdx.x == 0) atomicOr(status + image, STATUS_NOT_CONVERGED);
#pragma unroll
  for (int i = 0; i < owned; ++i)
    if (const int node = i * THREADS + threadIdx.x; node < nodes)
      solutions[system * nodes + node] = converged ? x[i] : 0;
}

// Up to 512 nodes that are joined only where they touch.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
solve_near(const int* starts, const short* neighbors, const float* weights, const float* diagonals,
           const float* targets, int nodes, int rows, int diagonal_rows, float coupling,
           int iterations, float* solutions, int* status) {
  solve<1, Segments<10, 1>>(starts, neighbors, weights, diagonals, targets, nodes, rows,
                           diagonal_rows, coupling, iterations, solutions, status);
}

// A few hundred nodes that are also joined along the border or over two hops.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
solve_far(const int* starts, const short* neighbors, const float* weights, const float* diagonals,
          const float* targets, int nodes, int rows, int diagonal_rows, float coupling,
          int iterations, float* solutions, int* status) {
  solve<1, Segments<12, 4>>(starts, neighbors, weights, diagonals, targets, nodes, rows,
                            diagonal_rows, coupling, iterations, solutions, status);
}

// Up to 2,048 nodes that are joined only where they touch.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
solve_large(const int* starts, const short* neighbors, const float* weights, const float* diagonals,
            const float* targets, int nodes, int rows, int diagonal_rows, float coupling,
            int iterations, float* solutions, int* status) {
  solve<4, Segments<8, 4>>(starts, neighbors, weights, diagonals, targets, nodes, rows,
                           diagonal_rows, coupling, iterations, solutions, status);
}

// Up to 2,048 nodes with more edges than the registers hold.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
solve_dense(const int* starts, const short* neighbors, const float* weights, const float* diagonals,
            const float* targets, int nodes, int rows, int diagonal_rows, float coupling,
            int iterations, float* solutions, int* status) {
  solve<4, NoSegments>(starts, neighbors, weights, diagonals, targets, nodes, rows, diagonal_rows,
                       coupling, iterations, solutions, status);
}
