// The two steps of numpy/background.py that label connected cells. A few blocks take the images
// in turn, so that their scratch does not grow with the batch.
#include "common.cuh"
#include "color.cuh"
#include "background.cuh"
#include "union_find.cuh"

#define THREADS 1024

// Calls `visit(i, x, y, exists)` for every cell with whole warps, and is a barrier.
template <class Visit>
DEVICE void for_each_cell(const Cells& cells, Visit visit) {
#pragma unroll 1
  for (u32 i = threadIdx.x; i - lane_index() < cells.count(); i += THREADS)
    visit(i, i % cells.columns, i / cells.columns, i < cells.count());
  __syncthreads();  // the next step reads what other threads wrote in this one
}

// Joins the member cells into 4-connected components, and clears their `totals`.
template <class Total, class IsMember>
DEVICE void join_cells(const Cells& cells, const Forest forest, Total* totals, IsMember is_member) {
  for_each_cell(cells, [&](u32 i, u32 x, u32, bool exists) {
    const bool continues = exists && x > 0 && is_member(i) && is_member(i - 1);
    // A cell's parent is the first of its run, or the cell before this warp's if that is in it.
    const u32 starts = ~__ballot_sync(ALL_LANES, continues) << (31 - lane_index());
    if (exists) forest.parents[i] = i - min(__clz(starts), lane_index() + 1), totals[i] = {};
  });
  for_each_cell(cells, [&](u32 i, u32 x, u32 y, bool exists) {
    const u32 above = i - cells.columns;
    if (!(exists && y > 0 && is_member(i) && is_member(above))) return;
    if (!(x > 0 && is_member(i - 1) && is_member(above - 1))) forest.unite(i, above);
  });
}

// A thread's row or column, read from one of the four sides. There are `count` such lines.
struct Line {
  int side, index, count, length, first, stride;

  DEVICE Line(const Cells& cells)
      : side(threadIdx.x / (THREADS / 4)), index(threadIdx.x % (THREADS / 4)) {
    static_assert(4 * MOST_CELLS <= THREADS, "a thread for each end of each line");
    const bool is_column = side & 1, is_backwards = side & 2;
    const int step = is_column ? cells.columns : 1;
    count = is_column ? cells.columns : cells.rows, length = is_column ? cells.rows : cells.columns;
    first = (is_column ? index : index * cells.columns) + is_backwards * (length - 1) * step;
    stride = is_backwards ? -step : step;
  }
  DEVICE bool exists() const { return index < count; }
};

// Adds to each cell of a line the score of the ray from it towards the cell `first`: -1 if the ray
// fades out, 0 if it stops at a step, and 1 or 2 if shaded or bare background lies past that step.
DEVICE void score_rays(const u8* flags, int* scores, int first, int stride, int length) {
  const auto flag = [&](int i) { return flags[first + max(i, 0) * stride]; };
  const auto beyond = [&](int i) { return flag(i) & BACKGROUND ? 1 + !!(flag(i) & FITS) : 0; };
#pragma unroll 1
  for (int i = 0, score = -1, previous = 0; i < length; ++i) {
    const int own = flag(i);
    if (previous & ~own & STEP)
      score = own & FITS ? -1 : max(beyond(i - NEAR_BEYOND), beyond(i - FAR_BEYOND));
    if (!(own & STEP)) atomicAdd(scores + first + i * stride, score);
    previous = own;
  }
}

// Sets the flag BACKGROUND. `scratch` has 4 words for each cell of each block.
extern "C" __global__ void __launch_bounds__(THREADS)
vote_on_regions(const Layout* layouts, const Window* windows, const Surface* surfaces, int images,
                int capacity, u32* scratch, u8* all_flags) {
  const Forest forest = {scratch + 4 * (i64)blockIdx.x * capacity};
  int *votes = (int*)forest.parents + capacity, *scores = votes + capacity;
  for (int image = blockIdx.x; image < images; image += gridDim.x) {
    if (!surfaces[image].is_plain()) continue;
    const Cells cells(layouts[image], windows[image]);
    u8* flags = all_flags + (i64)image * capacity;
    join_cells(cells, forest, votes, [&](u32 i) { return flags[i] & IN_REGION; });
    for_each_cell(cells, [&](u32 i, u32 x, u32 y, bool exists) {
      const int own = exists ? flags[i] : 0;
      const int weight = cells.depth(x, y) <= cells.inset() ? BORDER_VOTE : 1;
      const int rim_vote = own & SHARP ? 1 : FADING_VOTE;
      const int vote = own & SMOOTH ? (own & FITS ? weight : -weight) : rim_vote;
      const bool in_region = own & IN_REGION;
      for_each_key(in_region, in_region ? forest.flatten(i) : 0, [&](u32 root, bool is_member) {
        const int sum = warp_reduce(is_member ? vote : 0, Sum());
        if (lane_index() == 0) atomicAdd(votes + root, sum);
      });
    });
    for_each_cell(cells, [&](u32 i, u32, u32, bool exists) {
      if (!exists) return;
      if (votes[forest.parents[i]] > 0) flags[i] |= BACKGROUND;
      scores[i] = 0;
    });

    const Line line(cells);
    if (line.exists()) score_rays(flags, scores, line.first, line.stride, line.length);
    __syncthreads();  // the scores are whole
    for_each_cell(cells, [&](u32 i, u32, u32, bool exists) {
      if (exists && scores[i] > 0) flags[i] &= ~BACKGROUND;
    });
  }
}

// Calls `visit(cell)` for the two corners under each horizon, and is a barrier.
template <class InComponent, class Visit>
DEVICE void for_corners_under_horizons(const Cells& cells, InComponent in_component, Visit visit) {
  __shared__ int ends[4][2];
  __shared__ int votes[4];
  const Line line(cells);
  const int span = line.count - 1;
  const bool is_end = line.index == 0 || line.index == span;
  int height = 0;
  if (line.exists())
    while (height < line.length && in_component(line.first + height * line.stride)) ++height;
  if (height == line.length) height = 0;
  if (is_end) ends[line.side][line.index == span] = height;
  if (line.index == 0) votes[line.side] = 0;
  __syncthreads();  // the chords are known, and their votes clear

  const int first = ends[line.side][0], last = ends[line.side][1];
  const int miss = 4 * abs((height - first) * span - (last - first) * line.index);
  if (line.exists() && miss <= NEAR_CHORD * span)
    atomicAdd(votes + line.side, miss <= ON_CHORD * span ? 1 : DRIFT_VOTE);
  __syncthreads();  // the votes are whole
  const bool is_horizon = first && last && votes[line.side] * HORIZON_DIVISOR >= line.count;
  if (is_end && is_horizon) visit(line.first);
  __syncthreads();  // the next step reads what the visits wrote
}

// Two sums share each of the first two words, so that one atomic add serves both.
struct Tally {
  u32 area_and_border, outline_and_faint, horizons;

  DEVICE int scenery(int cell_count) const {
    if (horizons) return 255;
    const u32 area = area_and_border & 0xffff, outline = outline_and_faint & 0xffff;
    const u64 per_cent = 100 * (area_and_border >> 16) / SIDE_UNITS;
    const int connectivity = sqrtf(per_cent * per_cent * cell_count / area);
    const int faintness = FAINT_OPENNESS * (outline_and_faint >> 16) / max(outline, 1u);
    const int openness = max(connectivity, faintness);
    return 255 * (min(max(openness, SUBJECT_OPENNESS), SCENERY_OPENNESS) - SUBJECT_OPENNESS) /
           (SCENERY_OPENNESS - SUBJECT_OPENNESS);
  }
};

// `all_scenery` comes with each cell's `Outline`. `scratch` is as above.
extern "C" __global__ void __launch_bounds__(THREADS)
judge_components(const Layout* layouts, const Window* windows, const Surface* surfaces, int images,
                 int capacity, u32* scratch, const u32* all_cells, u8* all_scenery, int* trust) {
  static_assert(MOST_CELLS * MOST_CELLS < 1 << 16, "a count of cells must fit half a word");
  const Forest forest = {scratch + 4 * (i64)blockIdx.x * capacity};
  Tally* tallies = (Tally*)(forest.parents + capacity);
  for (int image = blockIdx.x; image < images; image += gridDim.x) {
    if (!surfaces[image].is_plain()) continue;
    const Cells cells(layouts[image], windows[image]);
    const u32* table = all_cells + (i64)image * capacity;
    u8* scenery = all_scenery + (i64)image * capacity;
    const u32 cell_width = SIDE_UNITS / cells.columns, cell_height = SIDE_UNITS / cells.rows;
    const auto in_component = [&](u32 i) { return table[i] >> 24 != ALL_BACKGROUND; };
    join_cells(cells, forest, tallies, in_component);
    for_each_cell(cells, [&](u32 i, u32 x, u32 y, bool exists) {
      const bool counts = exists && in_component(i);
      const u32 outline = counts ? scenery[i] : NO_OUTLINE;
      const u32 along_border = (y == 0 || y + 1 == (u32)cells.rows) * cell_width +
                               (x == 0 || x + 1 == (u32)cells.columns) * cell_height;
      const Tally own = {1u | along_border << 16,
                         (u32)(outline != NO_OUTLINE) | (outline == FAINT) << 16};
      for_each_key(counts, counts ? forest.flatten(i) : 0, [&](u32 root, bool is_member) {
        const Tally sum = {warp_reduce(is_member ? own.area_and_border : 0, Sum()),
                           warp_reduce(is_member ? own.outline_and_faint : 0, Sum())};
        if (lane_index() != 0) return;
        atomicAdd(&tallies[root].area_and_border, sum.area_and_border);
        atomicAdd(&tallies[root].outline_and_faint, sum.outline_and_faint);
      });
    });
    for_corners_under_horizons(cells, in_component, [&](u32 corner) {
      atomicAdd(&tallies[forest.parents[corner]].horizons, 1u);
    });

    int least = 255;
    for_each_cell(cells, [&](u32 i, u32, u32, bool exists) {
      if (!exists) return;
      const int verdict = in_component(i) ? tallies[forest.parents[i]].scenery(cells.count()) : 255;
      scenery[i] = verdict, least = min(least, verdict);
    });
    least = block_reduce<THREADS>(least, Least());
    if (threadIdx.x == 0) trust[image] = 255 - least;
  }
}
