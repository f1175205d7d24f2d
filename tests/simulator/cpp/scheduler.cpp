// Runs a launch: one block at a time, each of its threads a fiber with its own stack.
#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <vector>

#include "context.h"
#include "internal.h"

struct Index {
  unsigned x, y, z;

  unsigned volume() const { return x * y * z; }
  Index unravel(unsigned flat) const { return {flat % x, flat / x % y, flat / x / y}; }
};

extern "C" {
Index threadIdx, blockIdx, blockDim, gridDim;
int sim_lane;
}

namespace sim {

int running_thread;
unsigned accesses_since_wait;
alignas(64) char stacks[MAX_THREADS * STACK_SIZE];

namespace {

// A loop that goes past these is taken for endless.
constexpr int MAX_BARRIERS = 200'000;
constexpr int MAX_WARP_OPS = 5'000'000;

// Mirrored in kernels.py.
struct Launch {
  void (*entry)(void**);
  void** arguments;
  Index grid, block;
  size_t dynamic_shared, seed;
  const Span* spans;
  int span_count;
};

enum class State { READY, IN_WARP_OP, AT_BARRIER, EXITED };

enum class WarpOp { SHUFFLE, VOTE, MATCH, SYNC };

// What the lanes brought to the warp operations that were last released.
struct Exchange {
  Word values[WARP];
  unsigned nonzero;  // the lanes whose value is not 0
};

struct Thread {
  Index index;
  State state;
  Site site;  // where it waits
  WarpOp op;
  unsigned mask;
  Word value;
  Context context;
};

Launch launch;
Thread threads[MAX_THREADS];
Context scheduler;
char message[1024];

int ready[WARP], ready_count, ready_next;  // the threads of this round, in running order
Exchange exchanged;
int barrier_votes;
Word random_state;

// ---- On a thread's stack

// Hands over to the next ready thread directly: half the switches, and well predicted returns.
void run_next(Context& from) {
  if (ready_next == ready_count) return switch_context(from, scheduler);
  running_thread = ready[ready_next++];
  Thread& next = threads[running_thread];
  threadIdx = next.index;
  sim_lane = running_thread % WARP;
  accesses_since_wait = 0;
  switch_context(from, next.context);
}

void wait(State state) {
  Thread& thread = threads[running_thread];
  thread.state = state;
  run_next(thread.context);
}

const Exchange& exchange(WarpOp op, unsigned mask, Word value, Site site) {
  if (!(mask >> sim_lane & 1)) fail("%s:%d: a lane is not in its own mask", site.file, site.line);
  Thread& thread = threads[running_thread];
  thread.op = op;
  thread.mask = mask;
  thread.value = value;
  thread.site = site;
  wait(State::IN_WARP_OP);
  return exchanged;
}

// A fiber serves the same thread of every block.
void thread_main() {
  for (;;) {
    launch.entry(launch.arguments);
    wait(State::EXITED);
  }
}

// ---- On the caller's stack

// Seed 0 keeps the order, 1 reverses it, and any other shuffles it anew at every call.
void fill_order(int* order, int count) {
  for (int i = 0; i < count; ++i) order[i] = launch.seed == 1 ? count - 1 - i : i;
  if (launch.seed < 2) return;
  for (int i = count - 1; i > 0; --i) {
    random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
    std::swap(order[i], order[(random_state >> 32) * (i + 1) >> 32]);
  }
}

bool report(int thread, const char* problem) {
  const Site site = threads[thread].site;
  snprintf(message, sizeof message, "%s:%d: %s (block (%u, %u, %u), thread %d)", site.file,
           site.line, problem, blockIdx.x, blockIdx.y, blockIdx.z, thread);
  return false;
}

// Wakes every group of lanes that has fully arrived at a warp operation, and says whether there
// was one. This is stricter than CUDA, which lets a mask name lanes that have exited.
bool release_warp_ops(int warp, int lane_count) {
  Thread* lanes = threads + warp * WARP;
  bool released = false;
  exchanged.nonzero = 0;
  for (int first = 0; first < lane_count; ++first) {
    if (lanes[first].state != State::IN_WARP_OP) continue;
    const unsigned mask = lanes[first].mask;
    unsigned arrived = 0;
    for (int i = first; i < lane_count; ++i) {
      const bool same = lanes[i].mask == mask && lanes[i].op == lanes[first].op;
      arrived |= unsigned(same && lanes[i].state == State::IN_WARP_OP) << i;
    }
    if (arrived != mask) continue;
    for (unsigned rest = mask; rest; rest &= rest - 1) {
      const int i = __builtin_ctz(rest);
      exchanged.values[i] = lanes[i].value;
      exchanged.nonzero |= unsigned(lanes[i].value != 0) << i;
      lanes[i].state = State::READY;
    }
    if (lanes[first].op == WarpOp::SYNC) checker::passed_syncwarp(warp, mask);
    released = true;
  }
  return released;
}

// Runs a warp as far ahead as it can go, which is the order most likely to expose a lost barrier.
bool run_warp(int warp, int lane_count) {
  const int first = warp * WARP;
  int order[WARP];
  fill_order(order, lane_count);
  int rounds = 0;
  do {
    ready_count = ready_next = 0;
    for (int i = 0; i < lane_count; ++i) {
      if (threads[first + order[i]].state == State::READY) ready[ready_count++] = first + order[i];
    }
    if (ready_count == 0) break;
    if (++rounds > MAX_WARP_OPS) return report(ready[0], "endless loop of warp operations");
    run_next(scheduler);
    if (*message) return false;
  } while (release_warp_ops(warp, lane_count));

  for (int t = first; t < first + lane_count; ++t) {
    if (threads[t].state == State::IN_WARP_OP) {
      return report(t, "divergent warp operation: a lane in the mask never arrives");
    }
  }
  return true;
}

bool same_site(Site a, Site b) {
  return a.line == b.line && (a.file == b.file || strcmp(a.file, b.file) == 0);
}

// Whole warps may have exited. All other threads must wait at the barrier where `first` does.
bool release_barrier(int first, int thread_count) {
  barrier_votes = 0;
  for (int t = 0; t < thread_count; ++t) {
    const bool exited = threads[t].state == State::EXITED;
    if (exited != (threads[t / WARP * WARP].state == State::EXITED)) {
      return report(first, "divergent barrier: part of a warp has exited");
    }
    if (exited) continue;
    if (!same_site(threads[t].site, threads[first].site)) {
      return report(t, "divergent barrier: other threads wait at another one");
    }
    barrier_votes += threads[t].value;
    threads[t].state = State::READY;
  }
  checker::passed_barrier();
  return true;
}

bool run_block(int thread_count) {
  const int warp_count = (thread_count + WARP - 1) / WARP;
  for (int t = 0; t < thread_count; ++t) threads[t].state = State::READY;
  checker::begin_block();
  for (int barriers = 0;; ++barriers) {
    int order[MAX_THREADS / WARP];
    fill_order(order, warp_count);
    for (int i = 0; i < warp_count; ++i) {
      if (!run_warp(order[i], std::min(WARP, thread_count - order[i] * WARP))) return false;
    }
    int waiting = 0;
    while (waiting < thread_count && threads[waiting].state == State::EXITED) ++waiting;
    if (waiting == thread_count) return true;
    if (barriers == MAX_BARRIERS) return report(waiting, "endless loop of barriers");
    if (!release_barrier(waiting, thread_count)) return false;
  }
}

}  // namespace

void fail(const char* format, ...) {
  char problem[768];
  va_list values;
  va_start(values, format);
  vsnprintf(problem, sizeof problem, format, values);
  va_end(values);
  snprintf(message, sizeof message, "%s (block (%u, %u, %u), thread %d)", problem, blockIdx.x,
           blockIdx.y, blockIdx.z, running_thread);
  switch_context(threads[running_thread].context, scheduler);
  __builtin_unreachable();
}

int barrier(bool vote, Site site) {
  Thread& thread = threads[running_thread];
  thread.value = vote;
  thread.site = site;
  wait(State::AT_BARRIER);
  return barrier_votes;
}

void sync_warp(unsigned mask, Site site) { exchange(WarpOp::SYNC, mask, 0, site); }

unsigned ballot(unsigned mask, bool vote, Site site) {
  return exchange(WarpOp::VOTE, mask, vote, site).nonzero & mask;
}

Word shuffle(unsigned mask, Word value, int source_lane, Site site) {
  const Exchange& all = exchange(WarpOp::SHUFFLE, mask, value, site);
  return mask >> source_lane & 1 ? all.values[source_lane] : ~0ull;  // undefined on a GPU
}

unsigned match(unsigned mask, Word value, Site site) {
  const Exchange& all = exchange(WarpOp::MATCH, mask, value, site);
  unsigned equal = 0;
  for (int lane = 0; lane < WARP; ++lane) equal |= unsigned(all.values[lane] == value) << lane;
  return equal & mask;
}

// Returns what went wrong, or an empty string. Not re-entrant.
extern "C" __attribute__((visibility("default"))) const char* sim_launch(const Launch* request) {
  const FlushDenormals float_mode;
  launch = *request;
  gridDim = launch.grid;
  blockDim = launch.block;
  random_state = launch.seed;
  *message = 0;

  const int thread_count = blockDim.volume();
  for (int t = 0; t < thread_count; ++t) {
    threads[t].index = blockDim.unravel(t);
    prepare_context(threads[t].context, stacks + t * STACK_SIZE, STACK_SIZE, thread_main);
  }
  std::vector<int> blocks(gridDim.volume());
  fill_order(blocks.data(), blocks.size());

  checker::begin_launch(launch.spans, launch.span_count, launch.dynamic_shared);
  for (int block : blocks) {
    blockIdx = gridDim.unravel(block);
    if (!run_block(thread_count)) break;
  }
  checker::end_launch();
  return message;
}

}  // namespace sim
