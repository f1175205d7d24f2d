// A mask as runs, and their connected components as a union-find forest. In every kernel that
// takes a `Mask`, blockIdx.y is the image, and all the blocks along x share its work.

#include "union_find.cuh"

#define THREADS 256

// The longest stretch of marked or of unmarked pixels in a row. Runs of both kinds are listed, so
// that a speck or a hole is removed by flipping `marked`.
struct __align__(8) Run { u16 y, start, stop, marked; };
// A row's runs have consecutive numbers, from left to right. The rows are in no order.
struct Row { u32 first, count; };
// `position` is that of the first pixel in scan order. `rank` is -1 if it is not among the best.
struct Component { u64 mass; u32 position; int rank; };
// The components of one kind: how many more have at most TINY_AREA pixels than have more, and a
// bit k for each area that is above TINY_AREA * 2^(k-1) and at most TINY_AREA * 2^k. Bit 0 is tiny.
struct Census { int tiny_surplus; u32 octaves; };
// One image's totals, which start as zeros. `census` is indexed by `marked`.
struct Totals { u32 peak, runs, components, largest; Census census[2]; };

// One image's tables, which objects.py allocates as 64-bit words.
struct Mask : Forest {
  int width, height;
  Totals* totals;
  Run* runs;
  u32* areas;  // Of roots only. `number_components` replaces each by an index of `components`.
  Row* rows;
  Component* components;
  u32* bits;  // the thresholded map, in rows of `words`

  DEVICE Mask(const Layout* layouts, Totals* all_totals, u64* tables, i64 table_words)
      : width(layouts[blockIdx.y].width), height(layouts[blockIdx.y].height),
        totals(all_totals + blockIdx.y) {
    const u64 most_runs = (u64)(u32)width * (u32)height;
    runs = (Run*)(tables + blockIdx.y * table_words);
    parents = (u32*)(runs + most_runs), areas = parents + most_runs;
    rows = (Row*)(areas + most_runs);
    components = (Component*)(rows + height);
    bits = (u32*)(components + (u32)(width + 1) / 2 * ((u32)(height + 1) / 2));
  }

  DEVICE int words() const { return (width + 31) / 32; }

  // Calls `visit(number, run)` with whole warps, so that it may use their collectives. `number` is
  // NO_RUN in the lanes that have no run of the wanted kind.
  static constexpr u32 NO_RUN = ~0u;
  template <class Visit>
  DEVICE void for_each_run(int marked, Visit visit) const {
    const u32 count = totals->runs;
    for (u64 first = blockIdx.x * THREADS + 32 * warp_index(); first < count;
         first += gridDim.x * THREADS) {
      const u32 number = (u32)first + lane_index();
      const Run run = number < count ? runs[number] : Run{};
      visit(number < count && run.marked == marked ? number : NO_RUN, run);
    }
  }
};
