// What a compiled kernel may ask of the scheduler and the checker.
#pragma once

using size_t = decltype(sizeof 0);

namespace sim {

using Word = unsigned long long;

constexpr int WARP = 32;
constexpr size_t SHARED_LIMIT = 48 * 1024;
constexpr size_t SHARED_GAP = 64 * 1024;  // unused bytes around a shared array, for overruns to hit

struct Site {
  const char* file;
  int line;
};

// Waits for the block, and returns how many of its threads voted yes.
int barrier(bool vote, Site site);

// Each of these waits for the lanes in `mask`.
void sync_warp(unsigned mask, Site site);
unsigned ballot(unsigned mask, bool vote, Site site);
Word shuffle(unsigned mask, Word value, int source_lane, Site site);
unsigned match(unsigned mask, Word value, Site site);

void declare_shared(const volatile void* address, size_t size, Site site);
void check_atomic(const volatile void* address, size_t size, bool reads);

}  // namespace sim

extern "C" char sim_dynamic_shared[];  // the allocation starts SHARED_GAP bytes in
