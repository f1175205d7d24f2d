// What the scheduler and the checker know of each other.
#pragma once
#include "runtime.h"

namespace sim {

constexpr int MAX_THREADS = 1024;
// Not a power of two, so that the tops of the stacks do not all fall into one cache set.
constexpr size_t STACK_SIZE = 64 * 1024 + 320;

// Global memory that a launch may touch. Mirrored in kernels.py.
struct Span {
  char* start;
  size_t size;
  unsigned char* written;  // a flag for each byte; null when all of them are
  size_t is_const;
};

// ---- scheduler.cpp

extern int running_thread;
extern unsigned accesses_since_wait;
extern char stacks[MAX_THREADS * STACK_SIZE];

// Ends the launch with a message. Only for code that runs on a thread's stack.
[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char* format, ...);

// ---- checker.cpp

namespace checker {
void begin_launch(const Span* spans, int count, size_t dynamic_shared);
void end_launch();
void begin_block();
void passed_barrier();
void passed_syncwarp(int warp, unsigned mask);
}  // namespace checker

}  // namespace sim
