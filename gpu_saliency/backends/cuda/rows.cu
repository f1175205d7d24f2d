// Statistics along the rows of small tables: numpy/rows.py. A warp for each row.
#include "common.cuh"

extern "C" __global__ void __launch_bounds__(32)
mean(const float* __restrict__ values, const float* __restrict__ members, int rows, int length,
     float* __restrict__ means) {
  values += (i64)blockIdx.x * length, members += (i64)(blockIdx.x / rows) * length;
  float sum = 0, total = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < length; i += 32) sum += values[i] * members[i], total += members[i];
  sum = warp_reduce(sum, Sum()), total = warp_reduce(total, Sum());
  if (threadIdx.x == 0) means[blockIdx.x] = total > 0 ? sum / total : sum;
}

extern "C" __global__ void __launch_bounds__(32)
stretch(const float* __restrict__ values, const float* __restrict__ members, int rows, int length,
        float* __restrict__ stretched) {
  values += (i64)blockIdx.x * length, members += (i64)(blockIdx.x / rows) * length;
  float low = LARGEST_FLOAT, high = -LARGEST_FLOAT;
#pragma unroll 4
  for (int i = threadIdx.x; i < length; i += 32)
    if (members[i] > 0) low = min(low, values[i]), high = max(high, values[i]);
  low = warp_reduce(low, Least()), high = warp_reduce(high, Greatest());
  const bool varies = has_span(low, high);
#pragma unroll 4
  for (int i = threadIdx.x; i < length; i += 32)
    stretched[(i64)blockIdx.x * length + i] =
        varies && members[i] > 0 ? (values[i] - low) / (high - low) : 0;
}
