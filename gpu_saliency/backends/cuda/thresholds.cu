// From painted maps to rows of bits: `_mask_level` of numpy/objects.py.
#include "common.cuh"
#include "objects.cuh"
#include "runs.cuh"

#define WARPS (THREADS / 32)
#define WORDS_AHEAD 4

// A thread for each pixel, in strides.
template <class Pixel>
DEVICE void find_peaks(const Pixel* __restrict__ maps, const Layout* layouts, Totals* totals) {
  const Layout layout = layouts[blockIdx.y];
  const Share share = {(int)blockIdx.y, (int)blockIdx.x, (int)gridDim.x};
  const i64 pixels = layout.width * layout.height, begin = share.begin(pixels);
  const int count = share.end(pixels) - begin;
  maps += layout.first + begin;
  Pixel peak = 0;
#pragma unroll 8
  for (int i = threadIdx.x; i < count; i += THREADS) peak = max(peak, maps[i]);
  const u32 level = block_reduce<THREADS>(level_of(peak), Greatest());
  if (threadIdx.x == 0) atomicMax(&totals[blockIdx.y].peak, level);
}

// Otsu's method, with a block for each image. A thread takes some samples, and then one level.
template <class Pixel>
DEVICE void choose_levels(const Pixel* __restrict__ maps, const Layout* layouts,
                          const Totals* totals, int scattered, int lowest_level, int highest_level,
                          int* levels) {
  static_assert(THREADS == 256, "a thread for each level");
  static_assert(THREADS % LEVEL_SAMPLES == 0, "a thread keeps to one column of samples");
  __shared__ int counts[256];
  const int own = threadIdx.x, peak = totals[blockIdx.x].peak;
  const int width = layouts[blockIdx.x].width, height = layouts[blockIdx.x].height;
  const int columns = min(width, LEVEL_SAMPLES), rows = min(height, LEVEL_SAMPLES);
  counts[own] = own == peak;  // The samples can miss a small subject.
  __syncthreads();            // the counts are ready

  if (own % LEVEL_SAMPLES < columns) {
    maps += layouts[blockIdx.x].first + sample_place(own % LEVEL_SAMPLES, width, columns);
#pragma unroll 4
    for (int row = own / LEVEL_SAMPLES; row < rows; row += THREADS / LEVEL_SAMPLES)
      atomicAdd(counts + level_of(maps[(i64)sample_place(row, height, rows) * width]), 1);
  }
  __syncthreads();  // the counts are whole

  const int total = columns * rows + 1, mass = block_reduce<THREADS>(counts[own] * own, Sum());
  const int below = block_scan<THREADS>(counts[own]);
  const int moment = block_scan<THREADS>(counts[own] * own);
  const i64 pull = (i64)mass * below - (i64)moment * total;
  const i64 between_class_variance = pull * ((pull << 16) / max(below * (total - below), 1));
  const i64 most = block_reduce<THREADS>(between_class_variance, Greatest());
  const int first = block_reduce<THREADS>(between_class_variance == most ? own : 255, Least());
  const int last = block_reduce<THREADS>(between_class_variance == most ? own : 0, Greatest());
  int split = max(most ? (first + last) / 2 : 0, peak * LEAST_LEVEL / 100);
  if (scattered) {
    const int mean = min(max(mass / total, peak * LEAST_MEAN_LEVEL / 100), split);
    const int enough = total * GRADED_SHARE / 100 + 1;
    const int between = block_reduce<THREADS>(own > mean && own <= split ? counts[own] : 0, Sum());
    split -= (split - mean) * min(between, enough) / enough;
  }
  if (own == 0) levels[blockIdx.x] = min(max(split + 1, lowest_level), highest_level);
}

// A warp reads a row, and votes on each word of it.
template <class Pixel>
DEVICE void mark(const Pixel* __restrict__ map, int level, const Mask mask) {
  for (int y = blockIdx.x * WARPS + warp_index(); y < mask.height; y += gridDim.x * WARPS) {
    const Pixel* pixels = map + (i64)y * mask.width + lane_index();
    u32* words = mask.bits + y * mask.words() + lane_index();
#pragma unroll 1
    for (int left = mask.width; left > 0; left -= 32 * WORDS_AHEAD) {
      Pixel values[WORDS_AHEAD];  // These are loaded together, so that their waits overlap.
#pragma unroll
      for (int i = 0; i < WORDS_AHEAD; ++i)
        values[i] = 32 * i + lane_index() < left ? pixels[32 * i] : 0;
      u32 own_word = 0;
#pragma unroll
      for (int i = 0; i < WORDS_AHEAD; ++i) {
        const u32 word = __ballot_sync(ALL_LANES, level_of(values[i]) >= level);
        if (lane_index() == i) own_word = word;
      }
      if (lane_index() < WORDS_AHEAD && 32 * lane_index() < left) *words = own_word;
      pixels += 32 * WORDS_AHEAD, words += WORDS_AHEAD;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
find_peaks_uint8(const u8* __restrict__ maps, const Layout* layouts, Totals* totals) {
  find_peaks(maps, layouts, totals);
}

extern "C" __global__ void __launch_bounds__(THREADS)
find_peaks_float32(const float* __restrict__ maps, const Layout* layouts, Totals* totals) {
  find_peaks(maps, layouts, totals);
}

extern "C" __global__ void __launch_bounds__(THREADS)
choose_levels_uint8(const u8* __restrict__ maps, const Layout* layouts, const Totals* totals,
                    int scattered, int lowest_level, int highest_level, int* levels) {
  choose_levels(maps, layouts, totals, scattered, lowest_level, highest_level, levels);
}

extern "C" __global__ void __launch_bounds__(THREADS)
choose_levels_float32(const float* __restrict__ maps, const Layout* layouts, const Totals* totals,
                      int scattered, int lowest_level, int highest_level, int* levels) {
  choose_levels(maps, layouts, totals, scattered, lowest_level, highest_level, levels);
}

extern "C" __global__ void __launch_bounds__(THREADS)
mark_uint8(const Layout* layouts, Totals* totals, u64* tables, i64 table_words,
           const u8* __restrict__ maps, const int* levels) {
  mark(maps + layouts[blockIdx.y].first, levels[blockIdx.y],
       {layouts, totals, tables, table_words});
}

extern "C" __global__ void __launch_bounds__(THREADS)
mark_float32(const Layout* layouts, Totals* totals, u64* tables, i64 table_words,
             const float* __restrict__ maps, const int* levels) {
  mark(maps + layouts[blockIdx.y].first, levels[blockIdx.y],
       {layouts, totals, tables, table_words});
}
