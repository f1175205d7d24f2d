// Small kernels for the simulator's own tests. Between them they use what real kernels do.
constexpr unsigned FULL = 0xffffffffu;
constexpr int THREADS = 128;
constexpr int BINS = 256;

extern "C" __global__ void __launch_bounds__(THREADS, 2)
scale(const float* __restrict__ x, float* y, int count, float factor) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = factor * x[i];
}

extern "C" __global__ void __launch_bounds__(THREADS)
histogram(const unsigned char* bytes, int count, unsigned* totals) {
  __shared__ unsigned bins[BINS];
  for (int b = threadIdx.x; b < BINS; b += THREADS) bins[b] = 0;
  __syncthreads();  // cleared
  for (int first = blockIdx.x * THREADS; first < count; first += gridDim.x * THREADS) {
    const int i = first + threadIdx.x;
    const unsigned active = __ballot_sync(FULL, i < count);
    if (i < count) {
      const int value = __ldg(bytes + i);
      const unsigned peers = __match_any_sync(active, value);
      if (__ffs(peers) - 1 == threadIdx.x % 32) atomicAdd(&bins[value], __popc(peers));
    }
  }
  __syncthreads();  // counted
  for (int b = threadIdx.x; b < BINS; b += THREADS) atomicAdd(&totals[b], bins[b]);
}

template <class T, class Combine>
__device__ T block_reduce(T value, Combine combine) {
  __shared__ T of_warp[THREADS / 32];
#pragma unroll
  for (int step = 16; step > 0; step /= 2) {
    value = combine(value, __shfl_xor_sync(FULL, value, step));
  }
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();  // published
  value = of_warp[0];
  for (int warp = 1; warp < THREADS / 32; ++warp) value = combine(value, of_warp[warp]);
  __syncthreads();  // consumed
  return value;
}

struct Row {
  long long address, length;
};

// A block for each row of a table of addresses.
extern "C" __global__ void __launch_bounds__(THREADS) row_sums(const Row* rows, int* sums) {
  const Row row = rows[blockIdx.x];
  const int* values = reinterpret_cast<const int*>(row.address);
  int sum = 0;
  for (int first = 0; first < row.length; first += THREADS) {
    const int i = first + threadIdx.x;
    sum += block_reduce(i < row.length ? values[i] : 0, [](int a, int b) { return a + b; });
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

__device__ volatile unsigned char* scratch() {
  extern __shared__ __align__(16) int memory[];
  return reinterpret_cast<volatile unsigned char*>(memory);
}

// Which cells of a corridor can be reached from its first. Flags only rise, so races do no harm.
extern "C" __global__ void __launch_bounds__(THREADS)
flood(const bool* open, bool* out, int count) {
  auto* reached = scratch();
  for (int i = threadIdx.x; i < count; i += THREADS) reached[i] = i == 0;
  __syncthreads();  // seeded
  bool changed;
  do {
    changed = false;
    for (int i = threadIdx.x + 1; i < count; i += THREADS) {
      if (open[i] && !reached[i] && reached[i - 1]) reached[i] = changed = true;
    }
  } while (__syncthreads_or(changed));
  for (int i = threadIdx.x; i < count; i += THREADS) out[i] = reached[i];
}

// Each warp reverses 32 bytes through shared memory. Warps without work leave early.
extern "C" __global__ void __launch_bounds__(THREADS) reverse(unsigned char* bytes, int warps) {
  __shared__ __align__(16) unsigned char staged[THREADS / 32][32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (warp >= warps) return;
  staged[warp][31 - lane] = bytes[threadIdx.x];
  __syncwarp();  // staged
  const uint4* halves = reinterpret_cast<uint4*>(staged[warp]);
  if (lane < 2) reinterpret_cast<uint4*>(bytes)[2 * warp + lane] = halves[lane];
}
