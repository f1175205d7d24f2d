// Finds races, overruns, reads of unwritten memory and undefined behaviour. Checked kernels are
// compiled with g++'s sanitizers, and the hooks at the end take the place of their libraries.
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <vector>

#include "internal.h"

extern "C" {
alignas(256) char sim_dynamic_shared[sim::SHARED_LIMIT + 2 * sim::SHARED_GAP];
// From the linker. The kernels' constant tables lie between these two, and shared memory after.
extern __attribute__((visibility("hidden"))) char __ehdr_start[], _edata[];
}

namespace sim {
namespace {

constexpr unsigned MAX_ACCESSES_BETWEEN_WAITS = 100'000'000;

[[noreturn]] void fail_at(void* caller, const char* problem) {
  fail("@%tx: %s", static_cast<char*>(caller) - 1 - __ehdr_start, problem);
}

// ---- Which accesses are ordered
//
// A clock ticks at every new block, barrier and __syncwarp. Its reading at an access, with the
// thread's number, is enough to tell whether a synchronisation has come between since.

struct Access {
  uint32_t time;  // 0 for none
  uint16_t thread;
  bool intended;  // atomic or volatile: two of these do not race
};

uint32_t now, block_began, last_barrier;
uint32_t last_full_syncwarp[MAX_THREADS / WARP];
uint32_t last_syncwarp_with[MAX_THREADS][WARP];

// How far an earlier access is from being ordered before what the running thread does now.
enum Distance { ORDERED, OTHER_LANE, OTHER_WARP, OTHER_BLOCK };

__attribute__((always_inline)) inline Distance distance(Access earlier, bool is_shared) {
  if (earlier.time < last_barrier) {
    return is_shared || earlier.time == 0 || earlier.time >= block_began ? ORDERED : OTHER_BLOCK;
  }
  const unsigned thread = running_thread;
  if (earlier.thread == thread) return ORDERED;
  if (earlier.thread / WARP != thread / WARP) return OTHER_WARP;
  const bool synced = earlier.time < last_full_syncwarp[thread / WARP] ||
                      earlier.time < last_syncwarp_with[thread][earlier.thread % WARP];
  return synced ? ORDERED : OTHER_LANE;
}

// ---- What has happened to each piece of memory

// Of many unordered reads, the latest and the most distant are kept: a write that races with any
// nearly always races with one of these two.
struct History {
  Access write, intended_write, latest_read, distant_read;
};

// Histories are made on first touch, a page at a time: one for each word, or for each byte once
// anything smaller than a word has been touched there.
constexpr size_t PAGE = 512;

struct Page {
  std::vector<History> histories;
  int shift;  // from a byte's offset to its history
};

struct Region {
  Span span;
  bool is_shared;
  std::vector<Page> pages;
  std::vector<unsigned char> written;  // what span.written points to, for shared memory

  bool holds(const char* address, size_t size) const {
    return address >= span.start && address + size <= span.start + span.size;
  }
};

std::deque<Region> regions;  // a deque never moves its elements
std::vector<Region*> shared_regions;
size_t shared_bytes;
Region nowhere;
Region* recent_regions[4096];  // by the code that made the access, which seldom changes its array

Region& add_region(Span span, bool is_shared) {
  regions.push_back({span, is_shared, {}, {}});
  return regions.back();
}

// A GPU leaves in shared memory whatever was there. All ones read as NaN or -1.
void poison(Region& shared) {
  memset(shared.span.start, 0xff, shared.span.size);
  shared.written.assign(shared.span.size, 0);
  shared.span.written = shared.written.data();
}

void add_shared(char* start, size_t size) {
  shared_regions.push_back(&add_region({start, size, nullptr, false}, true));
  shared_bytes += size;
  poison(*shared_regions.back());
}

__attribute__((noinline)) Region* find_region(const char* address, size_t size) {
  for (Region& region : regions) {
    if (!region.holds(address, size)) continue;
    if (region.pages.empty()) region.pages.resize(region.span.size / PAGE + 2);
    return &region;
  }
  return nullptr;
}

__attribute__((noinline)) void refine(Page& page, int shift) {
  std::vector<History> finer(PAGE >> shift);
  if (!page.histories.empty()) {
    for (size_t byte = 0; byte < PAGE; ++byte) finer[byte] = page.histories[byte >> page.shift];
  }
  page.histories.swap(finer);
  page.shift = shift;
}

// ---- The check of one access

enum Kind { READ = 1, WRITE = 2, INTENDED = 4 };

[[noreturn]] void fail_race(void* caller, const char* race, Access other, bool is_shared) {
  const ptrdiff_t offset = static_cast<char*>(caller) - 1 - __ehdr_start;
  if (other.time < block_began) fail("@%tx: %s race with another block", offset, race);
  fail("@%tx: %s race with thread %d in %s memory", offset, race, other.thread,
       is_shared ? "shared" : "global");
}

template <int kind>
__attribute__((always_inline)) inline void record(History& history, bool is_shared, void* caller) {
  constexpr bool intended = kind & INTENDED;
  const Access access{now, uint16_t(running_thread), intended};
  const auto require_order = [&](Access earlier, const char* race) __attribute__((always_inline)) {
    if (!(intended && earlier.intended) && distance(earlier, is_shared) != ORDERED) {
      fail_race(caller, race, earlier, is_shared);
    }
  };

  const char* after_write = kind & WRITE ? "write-after-write" : "read-after-write";
  require_order(history.write, after_write);
  if (!intended) require_order(history.intended_write, after_write);

  if (kind & WRITE) {
    require_order(history.latest_read, "write-after-read");
    require_order(history.distant_read, "write-after-read");
    if (!intended) {
      history.write = access;
    } else if (distance(history.intended_write, is_shared) < OTHER_WARP) {
      history.intended_write = access;
    }
  } else {
    const Distance latest = distance(history.latest_read, is_shared);
    if (latest != ORDERED && latest >= distance(history.distant_read, is_shared)) {
      history.distant_read = history.latest_read;
    }
    history.latest_read = access;
  }
}

// A wide load may take in padding, so only a load of nothing but unwritten bytes is a fault.
inline bool any_written(const unsigned char* flags, size_t size) {
  for (size_t i = 0; i < size; ++i) {
    if (flags[i]) return true;
  }
  return false;
}

template <int kind>
__attribute__((always_inline)) inline void check(char* address, size_t size, void* caller) {
  if (++accesses_since_wait > MAX_ACCESSES_BETWEEN_WAITS) fail_at(caller, "endless loop");
  const uintptr_t at = reinterpret_cast<uintptr_t>(address);
  if (at - reinterpret_cast<uintptr_t>(stacks) < sizeof stacks) return;

  Region*& recent = recent_regions[reinterpret_cast<uintptr_t>(caller) / 4 % 4096];
  if (!recent->holds(address, size)) {
    if (!(kind & WRITE) && address >= __ehdr_start && address < _edata) return;
    Region* found = find_region(address, size);
    if (!found) fail_at(caller, kind & WRITE ? "out-of-bounds write" : "out-of-bounds read");
    recent = found;
  }
  Region& region = *recent;

  if (region.span.written) {
    unsigned char* flags = region.span.written + (address - region.span.start);
    if (kind & READ && !any_written(flags, size)) {
      fail_at(caller, region.is_shared ? "read of unwritten shared memory"
                                       : "read of unwritten global memory");
    }
    if (kind & WRITE) memset(flags, 1, size);
  }
  if (region.span.is_const) {
    if (kind & WRITE) fail_at(caller, "write to an array that was passed as const");
    return;  // with no writes there are no races
  }

  const int shift = (at | size) % 4 ? 0 : 2;
  const uintptr_t first_page = reinterpret_cast<uintptr_t>(region.span.start) / PAGE;
  for (uintptr_t byte = at; byte < at + size;) {
    Page& page = region.pages[byte / PAGE - first_page];
    if (page.histories.empty() || page.shift > shift) refine(page, shift);
    record<kind>(page.histories[byte % PAGE >> page.shift], region.is_shared, caller);
    byte += 1 << page.shift;
  }
}

}  // namespace

void declare_shared(const volatile void* address, size_t size, Site site) {
  for (const Region* region : shared_regions) {
    if (region->span.start == address) return;
  }
  add_shared(static_cast<char*>(const_cast<void*>(address)), size);
  if (shared_bytes > SHARED_LIMIT) {
    fail("%s:%d: %zu bytes of shared memory, over the limit of %zu", site.file, site.line,
         shared_bytes, SHARED_LIMIT);
  }
}

void check_atomic(const volatile void* target, size_t size, bool reads) {
  char* address = static_cast<char*>(const_cast<void*>(target));
  void* caller = __builtin_return_address(0);
  if (reinterpret_cast<uintptr_t>(address) & (size - 1)) fail_at(caller, "misaligned access");
  if (reads) return check<READ | WRITE | INTENDED>(address, size, caller);
  check<WRITE | INTENDED>(address, size, caller);
}

namespace checker {

void begin_launch(const Span* spans, int count, size_t dynamic_shared) {
  now = shared_bytes = 0;
  memset(last_full_syncwarp, 0, sizeof last_full_syncwarp);
  memset(last_syncwarp_with, 0, sizeof last_syncwarp_with);
  for (Region*& recent : recent_regions) recent = &nowhere;
  for (int i = 0; i < count; ++i) add_region(spans[i], false);
  add_shared(sim_dynamic_shared + SHARED_GAP, dynamic_shared);
}

void end_launch() {
  shared_regions.clear();
  regions.clear();
}

void begin_block() {
  block_began = last_barrier = ++now;
  for (Region* region : shared_regions) poison(*region);
}

void passed_barrier() { last_barrier = ++now; }

void passed_syncwarp(int warp, unsigned mask) {
  ++now;
  if (mask == ~0u) {
    last_full_syncwarp[warp] = now;
    return;
  }
  for (unsigned lanes = mask; lanes; lanes &= lanes - 1) {
    for (unsigned others = mask; others; others &= others - 1) {
      last_syncwarp_with[warp * WARP + __builtin_ctz(lanes)][__builtin_ctz(others)] = now;
    }
  }
}

}  // namespace checker

// ---- The functions that g++'s instrumentation calls

#define CALLER __builtin_return_address(0)
#define ACCESS_HOOK(name, size, kind) \
  extern "C" void __tsan_##name##size(char* address) { check<kind>(address, size, CALLER); }
#define ACCESS_HOOKS(size)                          \
  ACCESS_HOOK(read, size, READ)                     \
  ACCESS_HOOK(write, size, WRITE)                   \
  ACCESS_HOOK(volatile_read, size, READ | INTENDED) \
  ACCESS_HOOK(volatile_write, size, WRITE | INTENDED)
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
extern "C" void __tsan_read_range(char* address, size_t size) {
  check<READ>(address, size, CALLER);
}
extern "C" void __tsan_write_range(char* address, size_t size) {
  check<WRITE>(address, size, CALLER);
}
extern "C" void __tsan_init() {}

#define UNDEFINED_HOOK(name, problem) \
  extern "C" void __ubsan_handle_##name() { fail_at(CALLER, problem); }
UNDEFINED_HOOK(add_overflow_abort, "signed overflow")
UNDEFINED_HOOK(sub_overflow_abort, "signed overflow")
UNDEFINED_HOOK(mul_overflow_abort, "signed overflow")
UNDEFINED_HOOK(negate_overflow_abort, "signed overflow")
UNDEFINED_HOOK(divrem_overflow_abort, "integer division by zero, or one that overflows")
UNDEFINED_HOOK(shift_out_of_bounds_abort, "shift by a negative or too large count")
UNDEFINED_HOOK(float_cast_overflow_abort, "a float does not fit the integer it is cast to")
UNDEFINED_HOOK(out_of_bounds_abort, "out-of-bounds index")
UNDEFINED_HOOK(type_mismatch_v1_abort, "misaligned access")
UNDEFINED_HOOK(builtin_unreachable, "a broken assumption")
UNDEFINED_HOOK(missing_return, "a function ends without returning its value")

}  // namespace sim
