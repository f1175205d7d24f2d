// Types and reductions that every kernel uses. launcher.py defines the upper-case numbers.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

#define DEVICE __device__ __forceinline__
#define ALL_LANES 0xffffffffu
#define LARGEST_INT 0x7fffffff
#define LARGEST_FLOAT 3.0e38f
#define LOG2_E 1.44269504f

// Rows of the tables in backends/tables.py.
struct Layout { i64 first, width, height; };
struct Window { int left, top, width, height; };
struct Grid { Window window; int width, height, columns, rows; };

// In a pass over every pixel, a block does part `index` of the `count` parts of one image.
struct Share {
  int image, index, count;
  // An image has fewer than 2^32 pixels, so one short division serves. The first parts take one
  // item more than the others.
  DEVICE u32 begin(u32 items) const {
    return items / count * index + min(items % count, (u32)index);
  }
  DEVICE u32 end(u32 items) const { return begin(items) + items / count + (index < items % count); }
};

DEVICE int lane_index() { return threadIdx.x & 31; }
DEVICE int warp_index() { return threadIdx.x >> 5; }

// A block's tables: in shared memory, or, in the build for tables that do not fit, in global.
DEVICE int* workspace(int* spill, int words) {
#if SPILL
  return spill + (i64)blockIdx.x * words;
#else
  extern __shared__ __align__(16) int block_tables[];
  return block_tables;
#endif
}

struct Sum { template <class T> DEVICE T operator()(T a, T b) const { return a + b; } };
struct Least { template <class T> DEVICE T operator()(T a, T b) const { return min(a, b); } };
struct Greatest { template <class T> DEVICE T operator()(T a, T b) const { return max(a, b); } };
struct Union { DEVICE u32 operator()(u32 a, u32 b) const { return a | b; } };

// Combines each aligned team of lanes. Every lane gets the same bits, in an order that is fixed.
template <int team, class T, class Combine>
DEVICE T team_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = team / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}

template <class T, class Combine>
DEVICE T warp_reduce(T value, Combine combine) { return team_reduce<32>(value, combine); }

#if __CUDA_ARCH__ >= 800  // These GPUs reduce 32-bit integers over a warp in one instruction.
DEVICE int warp_reduce(int value, Sum) { return __reduce_add_sync(ALL_LANES, value); }
DEVICE u32 warp_reduce(u32 value, Sum) { return __reduce_add_sync(ALL_LANES, value); }
DEVICE int warp_reduce(int value, Least) { return __reduce_min_sync(ALL_LANES, value); }
DEVICE u32 warp_reduce(u32 value, Least) { return __reduce_min_sync(ALL_LANES, value); }
DEVICE int warp_reduce(int value, Greatest) { return __reduce_max_sync(ALL_LANES, value); }
DEVICE u32 warp_reduce(u32 value, Greatest) { return __reduce_max_sync(ALL_LANES, value); }
DEVICE u32 warp_reduce(u32 value, Union) { return __reduce_or_sync(ALL_LANES, value); }
#endif

// Gives every thread the block's result, and is a barrier.
template <int threads, class T, class Combine>
DEVICE T block_reduce(T value, Combine combine) {
  constexpr int warps = threads / 32;
  static_assert((warps & (warps - 1)) == 0, "the warps' results are reduced as one team");
  __shared__ T by_warp[warps];
  value = warp_reduce(value, combine);
  if (lane_index() == 0) by_warp[warp_index()] = value;
  __syncthreads();  // every warp has written
  value = team_reduce<warps>(by_warp[lane_index() % warps], combine);
  __syncthreads();  // every warp has read, so the next call may write
  return value;
}

// Returns the sum of the values of this lane and of those before it.
template <class T>
DEVICE T warp_scan(T value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T earlier = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

// Returns the sum of the values of this thread and of those before it, and is a barrier.
template <int threads>
DEVICE int block_scan(int value) {
  __shared__ int by_warp[threads / 32];
  value = warp_scan(value);
  if (lane_index() == 31) by_warp[warp_index()] = value;
  __syncthreads();  // every warp has written
  value += warp_reduce(lane_index() < warp_index() ? by_warp[lane_index()] : 0, Sum());
  __syncthreads();  // every warp has read, so the next call may write
  return value;
}

// Of the block's `count` values from 0 to 255: the least with over half at or below it. A thread
// that has no value gives 256. It is a barrier.
DEVICE int block_median(int value, int count) {
  int found = 0;
#pragma unroll 1
  for (int bit = 128; bit > 0; bit /= 2)
    if (__syncthreads_count(value < found + bit) <= count / 2) found += bit;
  return found;
}

// Whether a row with these extremes varies by more than rounding, so that it can be stretched.
DEVICE bool has_span(float low, float high) {
  return high > low && high - low > LEAST_SPAN * max(high, -low);
}

// Calls `visit(first + k)` for each set bit k, from the lowest.
template <class Visit>
DEVICE void for_each_bit(u32 bits, int first, Visit visit) {
  for (; bits; bits &= bits - 1) visit(first + __ffs(bits) - 1);
}

DEVICE float squared(float value) { return value * value; }

// A saliency in [0, 1] as a map's pixel.
template <class Pixel> DEVICE Pixel shade(float value);
template <> DEVICE float shade<float>(float value) { return value; }
template <> DEVICE u8 shade<u8>(float value) { return (u8)__float2int_rn(value * 255.0f); }
