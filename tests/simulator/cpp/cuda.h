// The part of CUDA C++ that the kernels use, for g++. Heavy standard headers stay out of it,
// because every kernel file would pay for parsing them.
#pragma once
#include <type_traits>

#include "runtime.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __restrict__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_assume(condition) ((condition) ? void() : __builtin_unreachable())

// Always inlined, so that a fault inside is traced to the kernel's own line.
#define SIM_INLINE __attribute__((always_inline)) inline
#define SIM_UNCHECKED __attribute__((no_sanitize("thread", "undefined")))
#define SIM_CALLER const char *file = __builtin_FILE(), int line = __builtin_LINE()

// ---- Vector types and built-in variables

#define SIM_VECTORS(T, name)                                                \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                        \
  struct name##3 { T x, y, z; };                                            \
  struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; }; \
  SIM_INLINE name##2 make_##name##2(T x, T y) { return {x, y}; }            \
  SIM_INLINE name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }    \
  SIM_INLINE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIM_VECTORS(signed char, char)
SIM_VECTORS(unsigned char, uchar)
SIM_VECTORS(short, short)
SIM_VECTORS(unsigned short, ushort)
SIM_VECTORS(int, int)
SIM_VECTORS(unsigned, uint)
SIM_VECTORS(long long, longlong)
SIM_VECTORS(unsigned long long, ulonglong)
SIM_VECTORS(float, float)

// The scheduler changes these, but no thread ever sees a change. g++ does not instrument
// reads of constants, which saves many calls of the checker.
extern "C" __attribute__((visibility("hidden"))) const uint3 threadIdx, blockIdx, blockDim, gridDim;
extern "C" __attribute__((visibility("hidden"))) const int sim_lane;
constexpr int warpSize = sim::WARP;

namespace sim {

template <class To, class From>
SIM_INLINE To bits(From value) {
  To result{};
  __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

// Storage of one __shared__ variable. It gets the alignment that it asked for and no more, so a
// vector access that would work only by luck fails.
template <class T, size_t Alignment>
struct alignas(256) Shared {
  char before[SHARED_GAP + (Alignment > alignof(T) ? Alignment : alignof(T))];
  T value;
  char after[SHARED_GAP];
};

template <class T>
SIM_INLINE auto shuffle_from(unsigned mask, T value, int source_lane, Site site) {
  return bits<decltype(+value)>(shuffle(mask, bits<Word>(+value), source_lane, site));
}

// Threads are never pre-empted, so a plain update is atomic.
template <class T, class Update>
SIM_UNCHECKED T replace(T* address, Update update) {
  const T old = *address;
  *address = update(old);
  return old;
}

template <class T, class Update>
SIM_INLINE T atomic(T* address, Update update, bool reads = true) {
#ifdef __SANITIZE_THREAD__
  check_atomic(address, sizeof(T), reads);
#endif
  return replace(address, update);
}

template <class T>
SIM_INLINE T wrapping_sum(T a, T b) {
  if constexpr (std::is_integral_v<T>) return T(Word(a) + Word(b));
  return a + b;
}

// A GPU's conversions saturate, and turn NaN into 0.
template <class T>
SIM_INLINE T saturate(float value, T lowest, T highest) {
  if (value != value) return 0;
  return value <= float(lowest) ? lowest : value >= float(highest) ? highest : T(value);
}

template <class T>
using Same = std::common_type_t<T>;  // keeps an argument out of template deduction

}  // namespace sim

// ---- Arithmetic

extern "C" {
float expf(float) noexcept, exp2f(float) noexcept, logf(float) noexcept, log2f(float) noexcept;
float sqrtf(float) noexcept, cbrtf(float) noexcept, powf(float, float) noexcept;
float rintf(float) noexcept, roundf(float) noexcept, truncf(float) noexcept;
float floorf(float) noexcept, ceilf(float) noexcept, fabsf(float) noexcept;
float tanhf(float) noexcept, sinf(float) noexcept, cosf(float) noexcept, hypotf(float, float) noexcept;
float copysignf(float, float) noexcept, fmaf(float, float, float) noexcept;
void* memcpy(void*, const void*, size_t) noexcept;
int printf(const char*, ...);
}

// A NaN loses to a number, as on a GPU.
template <class A, class B>
SIM_INLINE auto min(A a, B b) {
  const decltype(a + b) x = a, y = b;
  return y < x || x != x ? y : x;
}
template <class A, class B>
SIM_INLINE auto max(A a, B b) {
  const decltype(a + b) x = a, y = b;
  return x < y || x != x ? y : x;
}
template <class T>
SIM_INLINE auto abs(T v) { return v < 0 ? -v : +v; }
SIM_INLINE long long llabs(long long v) { return abs(v); }
SIM_INLINE float fminf(float a, float b) { return min(a, b); }
SIM_INLINE float fmaxf(float a, float b) { return max(a, b); }
SIM_INLINE bool isnan(float v) { return __builtin_isnan(v); }
SIM_INLINE bool isinf(float v) { return __builtin_isinf(v); }
SIM_INLINE bool isfinite(float v) { return __builtin_isfinite(v); }

SIM_INLINE float rsqrtf(float v) { return 1 / sqrtf(v); }
SIM_INLINE float __expf(float v) { return expf(v); }
SIM_INLINE float __logf(float v) { return logf(v); }
SIM_INLINE float __powf(float a, float b) { return powf(a, b); }
SIM_INLINE float __fadd_rn(float a, float b) { return a + b; }
SIM_INLINE float __fsub_rn(float a, float b) { return a - b; }
SIM_INLINE float __fmul_rn(float a, float b) { return a * b; }
SIM_INLINE float __fdiv_rn(float a, float b) { return a / b; }
SIM_INLINE float __fdividef(float a, float b) { return a / b; }
SIM_INLINE float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
SIM_INLINE float __frcp_rn(float v) { return 1 / v; }
SIM_INLINE float __fsqrt_rn(float v) { return sqrtf(v); }
SIM_INLINE float __saturatef(float v) { return min(max(v, 0.f), 1.f); }

SIM_INLINE int __float2int_rz(float v) { return sim::saturate(v, -0x7fffffff - 1, 0x7fffffff); }
SIM_INLINE int __float2int_rn(float v) { return __float2int_rz(rintf(v)); }
SIM_INLINE int __float2int_rd(float v) { return __float2int_rz(floorf(v)); }
SIM_INLINE int __float2int_ru(float v) { return __float2int_rz(ceilf(v)); }
SIM_INLINE unsigned __float2uint_rz(float v) { return sim::saturate(v, 0u, ~0u); }
SIM_INLINE unsigned __float2uint_rn(float v) { return __float2uint_rz(rintf(v)); }
SIM_INLINE float __int2float_rn(int v) { return v; }
SIM_INLINE float __uint2float_rn(unsigned v) { return v; }
SIM_INLINE float __ll2float_rn(long long v) { return v; }
SIM_INLINE float __ull2float_rn(unsigned long long v) { return v; }
SIM_INLINE int __float_as_int(float v) { return sim::bits<int>(v); }
SIM_INLINE unsigned __float_as_uint(float v) { return sim::bits<unsigned>(v); }
SIM_INLINE float __int_as_float(int v) { return sim::bits<float>(v); }
SIM_INLINE float __uint_as_float(unsigned v) { return sim::bits<float>(v); }

SIM_INLINE int __popc(unsigned v) { return __builtin_popcount(v); }
SIM_INLINE int __popcll(unsigned long long v) { return __builtin_popcountll(v); }
SIM_INLINE int __ffs(int v) { return __builtin_ffs(v); }
SIM_INLINE int __ffsll(long long v) { return __builtin_ffsll(v); }
SIM_INLINE int __clz(int v) { return v ? __builtin_clz(v) : 32; }
SIM_INLINE int __clzll(long long v) { return v ? __builtin_clzll(v) : 64; }
SIM_INLINE unsigned __umulhi(unsigned a, unsigned b) { return sim::Word(a) * b >> 32; }
SIM_INLINE int __mulhi(int a, int b) { return (long long)a * b >> 32; }
SIM_INLINE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (sim::Word(high) << 32 | low) >> (shift & 31);
}
SIM_INLINE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (sim::Word(high) << 32 | low) << (shift & 31) >> 32;
}
SIM_INLINE unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const sim::Word bytes = sim::Word(high) << 32 | low;
  return (bytes >> 8 * (selector & 7) & 255) | (bytes >> 8 * (selector >> 4 & 7) & 255) << 8 |
         (bytes >> 8 * (selector >> 8 & 7) & 255) << 16 |
         (bytes >> 8 * (selector >> 12 & 7) & 255) << 24;
}
SIM_INLINE unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  return sum + (a & 255) * (b & 255) + (a >> 8 & 255) * (b >> 8 & 255) +
         (a >> 16 & 255) * (b >> 16 & 255) + (a >> 24) * (b >> 24);
}
int __dp4a(int, int, int) = delete;  // the signed form must not pass for the unsigned one

// ---- Memory

template <class T>
SIM_INLINE T __ldg(const T* address) { return *address; }
// Shared variables are statics of the kernels' library, so 32 bits reach them from any other static.
SIM_INLINE size_t __cvta_generic_to_shared(const void* address) {
  return unsigned(static_cast<const char*>(address) - reinterpret_cast<const char*>(&sim_lane));
}
SIM_INLINE void* __cvta_shared_to_generic(size_t offset) {
  return reinterpret_cast<void*>(reinterpret_cast<size_t>(&sim_lane) + int(offset));
}
SIM_INLINE void __threadfence() {}
SIM_INLINE void __threadfence_block() {}

#define SIM_ATOMIC(name, result)                                  \
  template <class T>                                              \
  SIM_INLINE T name(T* address, sim::Same<T> value) {             \
    return sim::atomic(address, [=](T old) SIM_UNCHECKED -> T { return result; }); \
  }
SIM_ATOMIC(atomicAdd, sim::wrapping_sum(old, value))
SIM_ATOMIC(atomicSub, sim::Word(old) - sim::Word(value))
SIM_ATOMIC(atomicMin, value < old ? value : old)
SIM_ATOMIC(atomicMax, old < value ? value : old)
SIM_ATOMIC(atomicOr, old | value)
SIM_ATOMIC(atomicAnd, old & value)
SIM_ATOMIC(atomicXor, old ^ value)
template <class T>
SIM_INLINE T atomicExch(T* address, sim::Same<T> value) {
  return sim::atomic(address, [=](T) SIM_UNCHECKED { return value; }, /*reads=*/false);
}
template <class T>
SIM_INLINE T atomicCAS(T* address, sim::Same<T> expected, sim::Same<T> value) {
  return sim::atomic(address, [=](T old) SIM_UNCHECKED { return old == expected ? value : old; });
}

// ---- Blocks and warps

SIM_INLINE void __syncthreads(SIM_CALLER) { sim::barrier(false, {file, line}); }
SIM_INLINE int __syncthreads_count(int vote, SIM_CALLER) {
  return sim::barrier(vote, {file, line});
}
SIM_INLINE int __syncthreads_or(int vote, SIM_CALLER) {
  return sim::barrier(vote, {file, line}) > 0;
}
SIM_INLINE int __syncthreads_and(int vote, SIM_CALLER) {
  return !sim::barrier(!vote, {file, line});
}
SIM_INLINE void __syncwarp(unsigned mask = ~0u, SIM_CALLER) { sim::sync_warp(mask, {file, line}); }

SIM_INLINE unsigned __ballot_sync(unsigned mask, int vote, SIM_CALLER) {
  return sim::ballot(mask, vote, {file, line});
}
SIM_INLINE int __any_sync(unsigned mask, int vote, SIM_CALLER) {
  return __ballot_sync(mask, vote, file, line) != 0;
}
SIM_INLINE int __all_sync(unsigned mask, int vote, SIM_CALLER) {
  return __ballot_sync(mask, vote, file, line) == mask;
}
template <class T>
SIM_INLINE unsigned __match_any_sync(unsigned mask, T value, SIM_CALLER) {
  return sim::match(mask, sim::bits<sim::Word>(value), {file, line});
}

// `width` cuts the warp into groups. A lane whose source lies outside its group keeps its own
// value, except that xor may read from an earlier group.
template <class T>
SIM_INLINE auto __shfl_sync(unsigned mask, T value, int source, int width = 32, SIM_CALLER) {
  return sim::shuffle_from(mask, value, (sim_lane & -width) | (source & (width - 1)), {file, line});
}
template <class T>
SIM_INLINE auto __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32, SIM_CALLER) {
  const bool inside = (sim_lane & (width - 1)) >= by;
  return sim::shuffle_from(mask, value, inside ? sim_lane - by : sim_lane, {file, line});
}
template <class T>
SIM_INLINE auto __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32, SIM_CALLER) {
  const bool inside = (sim_lane & (width - 1)) + by < width;
  return sim::shuffle_from(mask, value, inside ? sim_lane + by : sim_lane, {file, line});
}
template <class T>
SIM_INLINE auto __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, SIM_CALLER) {
  const bool inside = (sim_lane ^ flip) <= (sim_lane | (width - 1));
  return sim::shuffle_from(mask, value, inside ? sim_lane ^ flip : sim_lane, {file, line});
}
