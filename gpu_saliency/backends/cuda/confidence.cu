// How clearly a mask sets a subject apart. A block for each image, and a thread for each sample
// or colour.
#include "common.cuh"
#include "objects.cuh"

#define THREADS 256

struct __align__(4) Sample { u8 color[3], level; };
struct Measures { float sharpness, distinctness, stability, remoteness, offset; };

template <int side, class Pixel>
DEVICE void sample(const u8* __restrict__ rgb, const Pixel* __restrict__ map, i64 width,
                   const Window window, Sample* samples) {
  for (int i = threadIdx.x; i < side * side; i += THREADS) {
    const int y = window.top + sample_place(i / side, window.height, side);
    const i64 pixel = y * width + window.left + sample_place(i % side, window.width, side);
    samples[i] = {{rgb[3 * pixel], rgb[3 * pixel + 1], rgb[3 * pixel + 2]},
                  (u8)level_of(map[pixel])};
  }
}

template <int side>
DEVICE float mean_step(const Sample* samples, int level, bool on_outline) {
  int total = 0, count = 0;
  for (int i = threadIdx.x; i < 2 * side * side; i += THREADS) {
    const int down = i % 2, place = i / 2;
    if ((down ? place / side : place % side) == side - 1) continue;
    const Sample one = samples[place], other = samples[place + (down ? side : 1)];
    if (on_outline && (one.level >= level) == (other.level >= level)) continue;
#pragma unroll
    for (int c = 0; c < 3; ++c) total += abs(one.color[c] - other.color[c]);
    ++count;
  }
  total = block_reduce<THREADS>(total, Sum());
  return (float)total / (float)max(block_reduce<THREADS>(count, Sum()), 1);
}

DEVICE Window around(const Record& best, const Layout layout) {
  const int x0 = best.box[0], y0 = best.box[1], x1 = best.box[2], y1 = best.box[3];
  const int across = (x1 - x0) / OUTLINE_MARGIN + 1, down = (y1 - y0) / OUTLINE_MARGIN + 1;
  const int left = max(x0 - across, 0), top = max(y0 - down, 0);
  return {left, top, min(x1 + across, (int)layout.width) - left,
          min(y1 + down, (int)layout.height) - top};
}

template <class Pixel>
DEVICE void measure(const u8* __restrict__ pixels, const Layout* layouts, const Window* windows,
                    const Pixel* __restrict__ maps, const int* levels, const Record* records,
                    int capacity, Measures* measures) {
  __shared__ Sample scene[SCENE_SAMPLES * SCENE_SAMPLES];
  __shared__ Sample near[OUTLINE_SAMPLES * OUTLINE_SAMPLES];
  __shared__ int everywhere[COLORS];
  __shared__ int in_mask[COLORS];
  __shared__ int on_border[COLORS];
  const int image = blockIdx.x, level = levels[image];
  const Layout layout = layouts[image];
  const u8* rgb = pixels + 3 * layout.first;
  const Window window = windows[image];
  const Record best = records[image * capacity];
  if (best.area == 0) {
    if (threadIdx.x == 0) measures[image] = {};
    return;
  }
  sample<SCENE_SAMPLES>(rgb, maps + layout.first, layout.width, window, scene);
  sample<OUTLINE_SAMPLES>(rgb, maps + layout.first, layout.width, around(best, layout), near);
  for (int color = threadIdx.x; color < COLORS; color += THREADS)
    everywhere[color] = in_mask[color] = on_border[color] = 0;
  __syncthreads();  // the samples are whole, and the counts clear

  constexpr int last = SCENE_SAMPLES - 1;
  int faintly_marked = 0, marked = 0, squares = 0;
  for (int i = threadIdx.x; i < SCENE_SAMPLES * SCENE_SAMPLES; i += THREADS) {
    const int x = i % SCENE_SAMPLES, y = i / SCENE_SAMPLES;
    int color = 0;
#pragma unroll
    for (int c = 0; c < 3; ++c)
      color = color << (8 - COLOR_SHIFT) | scene[i].color[c] >> COLOR_SHIFT;
    atomicAdd(everywhere + color, 1);
    if (min(min(x, last - x), min(y, last - y)) < BORDER_SAMPLES) atomicAdd(on_border + color, 1);
    faintly_marked += STABILITY_DIVISOR * scene[i].level >= level;
    if (scene[i].level < level) continue;
    atomicAdd(in_mask + color, 1);
    ++marked, squares += (2 * x - last) * (2 * x - last) + (2 * y - last) * (2 * y - last);
  }
  marked = block_reduce<THREADS>(marked, Sum());  // also: the counts are whole
  faintly_marked = block_reduce<THREADS>(faintly_marked, Sum());
  squares = block_reduce<THREADS>(squares, Sum());

  float purity = 0, shared = 0;
  for (int color = threadIdx.x; color < COLORS; color += THREADS) {
    purity += (float)(in_mask[color] * (in_mask[color] - 1)) / max(everywhere[color] - 1, 1);
    shared += (float)(in_mask[color] * on_border[color]) / max(everywhere[color], 1);
  }
  purity = block_reduce<THREADS>(purity, Sum());
  shared = block_reduce<THREADS>(shared, Sum()) / max(marked, 1);
  const float novelty = max(1 - shared / BORDER_SHARE, 0.0f);
  const float outline_step = mean_step<OUTLINE_SAMPLES>(near, level, true);
  // In a tiny picture, some steps of the grid stay on their pixel.
  const int moves = min(window.width, SCENE_SAMPLES) + min(window.height, SCENE_SAMPLES) - 2;
  const float scene_step =
      mean_step<SCENE_SAMPLES>(scene, level, false) * (2 * last) / max(moves, 1);
  if (threadIdx.x != 0) return;

  const float x = (best.center[0] - window.left) / window.width - 0.5f;
  const float y = (best.center[1] - window.top) / window.height - 0.5f;
  const float offset = min(sqrtf(x * x + y * y), 1.0f);
  const float remoteness_sum = (float)squares / squared(2 * SCENE_SAMPLES);
  measures[image] = {outline_step / (outline_step + scene_step + HALF_SHARP_STEP),
                     (purity * novelty + 1) / (marked + 1),
                     (marked + 1.0f) / (faintly_marked + 1),
                     (remoteness_sum + offset * offset) / (marked + 1), offset};
}

extern "C" __global__ void __launch_bounds__(THREADS)
measure_masks_uint8(const u8* __restrict__ pixels, const Layout* layouts, const Window* windows,
                    const u8* __restrict__ maps, const int* levels, const Record* records,
                    int capacity, Measures* measures) {
  measure(pixels, layouts, windows, maps, levels, records, capacity, measures);
}

extern "C" __global__ void __launch_bounds__(THREADS)
measure_masks_float32(const u8* __restrict__ pixels, const Layout* layouts, const Window* windows,
                      const float* __restrict__ maps, const int* levels, const Record* records,
                      int capacity, Measures* measures) {
  measure(pixels, layouts, windows, maps, levels, records, capacity, measures);
}
