// Kernels that show what the simulator does, one row of `out` for each thread.
#define PROBE(name, T) extern "C" __global__ void name(T* out)
constexpr unsigned FULL = 0xffffffffu;

PROBE(arrival, int) { out[2 * (blockIdx.x * blockDim.x + threadIdx.x) + 1] = atomicAdd(out, 1); }

PROBE(together, unsigned) {
  const int t = threadIdx.x;
  out += 11 * t;
  *out++ = __shfl_sync(FULL, t, 11, 8);
  *out++ = __shfl_up_sync(FULL, float(t), 2, 16);
  *out++ = __shfl_down_sync(FULL, (long long)t << 32, 3, 8) >> 32;
  *out++ = __shfl_xor_sync(FULL, t, 5);
  *out++ = __ballot_sync(t % 32 < 16 ? 0xffffu : 0xffff0000u, t % 2 == 0);
  *out++ = __match_any_sync(FULL, t / 4);
  *out++ = __any_sync(FULL, t == 40);
  *out++ = __all_sync(FULL, t != 40);
  *out++ = __syncthreads_count(t < 10);
  *out++ = __syncthreads_or(t == 40) != 0;
  *out++ = __syncthreads_and(t != 40);
}

__constant__ int PRIMES[] = {2, 3, 5, 7};

PROBE(intrinsics, unsigned) {
  *out++ = __byte_perm(0x33221100u, 0x77665544u, 0x0527);  // gives 0x00552277
  *out++ = __dp4a(0xff030201u, 0x02020304u, 100u);         // gives 626
  *out++ = __umulhi(0x80000000u, 6);                       // gives 3
  *out++ = __funnelshift_r(0x33221100u, 0x77665544u, 40);  // gives 0x44332211
  *out++ = __funnelshift_l(0x33221100u, 0x77665544u, 8);   // gives 0x66554433
  *out++ = __ffs(0) + 10 * __ffs(8);                       // gives 40
  *out++ = __clz(0) + 100 * __clz(1);                      // gives 3132
  *out++ = __float2int_rn(2.5f);                           // gives 2
  *out++ = __float2int_rn(-3.5f);                          // gives -4
  *out++ = __float2int_rn(1e20f);                          // gives 0x7fffffff
  *out++ = __float2uint_rn(-7.f);                          // gives 0
  *out++ = __float_as_uint(__saturatef(7.f));              // gives 0x3f800000
  *out++ = __float_as_int(__saturatef(__int_as_float(-1)));  // gives 0
  *out++ = fmaxf(__uint_as_float(~0u), 4.f);               // gives 4
  *out++ = min(-1, 5u);                                    // gives 5
  *out++ = powf(2.f, 5.f) * rsqrtf(4.f) * __expf(0.f);     // gives 16
  *out++ = PRIMES[threadIdx.x + 3];                        // gives 7

  __shared__ unsigned long long wide;
  atomicExch(&wide, 1ull << 40);
  atomicAdd(&wide, 1ull << 41);
  atomicMax(&wide, 5ull);
  atomicCAS(&wide, 0ull, 9ull);
  *out++ = wide >> 40;  // gives 3
  __shared__ int narrow;
  narrow = 4;
  atomicMin(&narrow, -8);
  atomicOr(&narrow, 3);
  atomicAnd(&narrow, 0xfe);
  atomicCAS(&narrow, 0xfa, 77);
  *out++ = narrow;  // gives 77
}

PROBE(neighbouring_bytes, int) {
  struct Both {
    unsigned char bytes[64];
    short shorts[64];
  };
  __shared__ __align__(16) Both both;
  const auto fill = [](int t) { both.bytes[t] = 1, both.shorts[t] = 1; };
  if (threadIdx.x == 0) *reinterpret_cast<uint4*>(both.bytes) = make_uint4(0, 0, 0, 0);
  __syncthreads();
  fill(threadIdx.x);
  __syncthreads();
  out[threadIdx.x] = both.bytes[63 - threadIdx.x] * both.shorts[63 - threadIdx.x];
}

PROBE(warp_leaves, int) {
  out[threadIdx.x] = 1;
  if (threadIdx.x < 32) return;
  out[threadIdx.x] = __syncthreads_count(1) == 32;
}

PROBE(half_warps, int) {
  __shared__ int ones[64];
  ones[threadIdx.x] = 1;
  __syncwarp(threadIdx.x & 16 ? 0xffff0000u : 0xffffu);
  out[threadIdx.x] = ones[threadIdx.x ^ 15];
}

PROBE(guarded_read, int) {
  __shared__ int never_written;
  int sum = 1;
  for (unsigned i = 0; i < blockDim.x; ++i) {
    if (i == gridDim.x + 1000) sum ^= never_written;
  }
  out[threadIdx.x] = sum;
}
