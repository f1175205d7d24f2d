// One wrong kernel for each fault that the simulator finds. Each runs as 2 blocks of 64 threads,
// with 256 bytes of dynamic shared memory. `view` is 64 values from the middle of an array.
#define FAULT(kernel) \
  extern "C" __global__ void kernel(int* view, int* unwritten, const int* constant, int one)
#define T int(threadIdx.x)
constexpr unsigned FULL = 0xffffffffu;

FAULT(past_view) { view[T + 1] = 0; }  // fails: out-of-bounds write
FAULT(before_view) { view[T] = __ldg(view + T - 1); }  // fails: out-of-bounds read
FAULT(past_allocation) { atomicAdd(unwritten + 64, 1); }  // fails: out-of-bounds write
FAULT(null_pointer) { view[T] = *(int*)size_t(one - 1); }  // fails: out-of-bounds read
FAULT(writes_const) { *const_cast<int*>(constant) = 0; }  // fails: write to an array
FAULT(reads_unwritten) { view[T] = unwritten[T]; }  // fails: read of unwritten global
FAULT(adds_to_unwritten) { atomicAdd(unwritten, 1); }  // fails: read of unwritten global
FAULT(blocks_collide) { view[T] = 0; }  // fails: write-after-write race with another block
FAULT(misaligned) { reinterpret_cast<int4*>(view + one)[0] = {}; }  // fails: misaligned
FAULT(misaligned_part) { view[0] = __ldg((int4*)(view + one)).y; }  // fails: misaligned
FAULT(overflows) { view[T] = 0x7fffffff + one; }  // fails: signed overflow
FAULT(divides_by_zero) { view[T] = 5 / (one - 1); }  // fails: integer division by zero
FAULT(shifts_too_far) { view[T] = 1u << (31 + one); }  // fails: shift
FAULT(casts_too_much) { view[T] = int(1e20f * one); }  // fails: a float does not fit

FAULT(past_local) {
  int local[4] = {};
  view[T] = local[4 * one];  // fails: out-of-bounds index
}

FAULT(past_shared) {
  __shared__ int shared[64];
  int* pointer = shared + one;
  pointer[T] = 0;  // fails: out-of-bounds write
}

FAULT(past_dynamic_shared) {
  extern __shared__ int dynamic[];
  dynamic[T + 1] = 0;  // fails: out-of-bounds write
}

FAULT(shared_not_aligned) {
  __shared__ int shared[256];
  reinterpret_cast<int4*>(shared + 4 * T)[0] = {};  // fails: misaligned
}

FAULT(shared_left_by_another_block) {
  __shared__ int shared[64];
  if (blockIdx.x == 0) shared[T] = 1;
  atomicAdd(view, shared[T]);  // fails: read of unwritten shared
}

FAULT(same_byte) {
  __shared__ unsigned char bytes[32];
  bytes[T / 2] = 1;  // fails: write-after-write race with thread 0
}

FAULT(word_over_byte) {
  __shared__ int word;
  if (T == 0) reinterpret_cast<char*>(&word)[3] = 1;
  if (T == 1) word = 0;  // fails: write-after-write race with thread 0
}

FAULT(syncwarp_across_warps) {
  __shared__ int shared;
  if (T == 0) shared = 1;
  __syncwarp();
  if (T == 32) view[0] = shared;  // fails: read-after-write race with thread 0
}

FAULT(syncwarp_of_other_lanes) {
  __shared__ int shared;
  if (T == 0) shared = 1;
  __syncwarp(T & 16 ? 0xffff0000u : 0xffffu);
  if (T == 16) view[0] = shared;  // fails: read-after-write race with thread 0
}

FAULT(shuffle_is_no_fence) {
  __shared__ int shared;
  if (T == 0) shared = 1;
  __shfl_sync(FULL, T, 0);
  if (T == 1) view[0] = shared;  // fails: read-after-write race with thread 0
}

FAULT(early_reader_is_remembered) {
  const int value = T == 0 || T >= 32 ? view[0] : 0;
  __syncwarp();
  if (T == 63) view[0] = value + 1;  // fails: write-after-read race with thread 0
}

FAULT(barrier_after_exit) {
  if (T == 5) return;
  __syncthreads();  // fails: divergent barrier: part of a warp
}

FAULT(two_barriers) {
  if (T < 32) __syncthreads();
  else __syncthreads();  // fails: divergent barrier: other threads
}

FAULT(mask_too_wide) { if (T < 5) __ballot_sync(FULL, 1); }  // fails: divergent warp operation
FAULT(mask_too_narrow) { __ballot_sync(1, 1); }  // fails: a lane is not in its own mask
FAULT(spins) { while (*static_cast<volatile const int*>(constant)) {} }  // fails: endless loop
FAULT(votes_forever) { if (T == 0) while (__any_sync(1, one)) {} }  // fails: endless loop
FAULT(waits_forever) { while (__syncthreads_or(one)) {} }  // fails: endless loop
