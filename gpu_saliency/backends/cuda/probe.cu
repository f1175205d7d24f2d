// Proves that the compiler, the driver and the GPU work together.
#include "common.cuh"

extern "C" __global__ void __launch_bounds__(32) probe(int* total) {
  const int sum = warp_reduce((int)threadIdx.x, Sum());
  if (threadIdx.x == 0) *total = sum;
}
