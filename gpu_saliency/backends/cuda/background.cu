// The plain-background step, but for its labelling: numpy/background_fit.py and background.py.
// Most photos get no further than the fit, and every later kernel leaves them at once.
#include "common.cuh"
#include "color.cuh"
#include "objects.cuh"
#include "background.cuh"

#define THREADS (4 * SIDE_SAMPLES)

DEVICE int median(int value) { return block_median(value, THREADS); }

// This thread's cell among the samples along the top, the bottom, the left and the right.
DEVICE int2 sample_of(const Cells& cells) {
  const int edge = threadIdx.x / SIDE_SAMPLES, part = threadIdx.x % SIDE_SAMPLES;
  const int inset = cells.inset();
  const auto along = [&](int side) {
    return inset + sample_place(part, side - 2 * inset, SIDE_SAMPLES);
  };
  const auto beside = [&](int side) { return edge % 2 ? side - 1 - inset : inset; };
  return edge < 2 ? make_int2(along(cells.columns), beside(cells.rows))
                  : make_int2(beside(cells.columns), along(cells.rows));
}

// Whether the alpha channel outlines the subject. It is a barrier.
DEVICE bool is_cut_out(const Cells& cells, const u8* __restrict__ alpha) {
  static_assert(ALPHA_GRID * ALPHA_GRID == THREADS, "a thread for each sample");
  const i64 pixel = cells.pixel(sample_place(threadIdx.x % ALPHA_GRID, cells.width, ALPHA_GRID),
                                sample_place(threadIdx.x / ALPHA_GRID, cells.height, ALPHA_GRID));
  return __syncthreads_count(alpha[pixel] < TRANSPARENT_ALPHA) >= TRANSPARENT_SAMPLES;
}

DEVICE i64 floor_quotient(i64 value, i64 divisor) {
  return (value < 0 ? value - divisor + 1 : value) / divisor;
}

// A block for each image, and a thread for each sample. In the 6 x 9 normal equations a thread has
// one entry.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
fit_surface(const u8* __restrict__ pixels, const u8* __restrict__ alpha, const Layout* layouts,
            const Window* windows, Surface* surfaces, int* trust) {
  __shared__ short table[THREADS][10];
  __shared__ i64 system[6][9];
  __shared__ int coefficients[18];
  const Cells cells(layouts[blockIdx.x], windows[blockIdx.x]);
  Surface& surface = surfaces[blockIdx.x];
  const bool has_own_mask = alpha && is_cut_out(cells, alpha);
  if (threadIdx.x == 0) trust[blockIdx.x] = has_own_mask ? 255 : 0, surface.misfit = 255;
  if (has_own_mask || min(cells.columns, cells.rows) < LEAST_CELLS) return;

  const int2 place = sample_of(cells);
  const u32 color = cells.mean(pixels, place.x, place.y);
  const Terms terms(cells, place.x, place.y);
  u32 expected = 0;
#pragma unroll 1
  for (int c = 0; c < 3; ++c) expected |= median(channel_of(color, c)) << 8 * c;
  int misfit = median(distance(color, expected));

  const int row = threadIdx.x / 9, column = threadIdx.x % 9;
  for (int round = 0; round < FIT_ROUNDS; ++round) {
    const bool kept = distance(color, expected) <= max(3 * misfit / 2, BASE_NOISE);
#pragma unroll
    for (int i = 0; i < 6; ++i) table[threadIdx.x][i] = kept ? terms.values[i] : 0;
#pragma unroll
    for (int c = 0; c < 3; ++c) table[threadIdx.x][6 + c] = channel_of(color, c);
    __syncthreads();  // the table is whole
    if (row < 6) {
      int total = row > 0 && row == column ? FIT_RIDGE : 0;
      for (int sample = 0; sample < THREADS; ++sample)
        total += table[sample][row] * table[sample][column];
      system[row][column] = total;
    }
    // Gauss-Jordan. A step writes neither the pivot's row nor its column, which are all it shares.
    for (int pivot = 0; pivot < 6; ++pivot) {
      __syncthreads();  // the last step is done
      if (row < 6 && row != pivot && column > pivot)
        system[row][column] -=
            floor_quotient(system[row][pivot] * system[pivot][column], system[pivot][pivot]);
    }
    __syncthreads();  // the system is solved
    if (row < 6 && column >= 6)
      coefficients[3 * row + column - 6] =
          floor_quotient(system[row][column] * 65536, system[row][row]);
    __syncthreads();  // the coefficients are whole
    expected = terms.color(coefficients);
    misfit = median(distance(color, expected));
  }
  if (misfit > MOST_MISFIT) return;

  const short* before = table[(threadIdx.x - 1) % THREADS];
  const short* after = table[(threadIdx.x + 1) % THREADS];
  int second_difference = 0;
#pragma unroll
  for (int c = 0; c < 3; ++c)
    second_difference =
        max(second_difference, abs(before[6 + c] + after[6 + c] - 2 * channel_of(color, c)));
  const int noise = median(second_difference), x = place.x * cells.side, y = place.y * cells.side;
  const int grain = median(distance(color_at(pixels + 3 * cells.pixel(x, y)),
                                    color_at(pixels + 3 * cells.pixel(abs(x - 2), abs(y - 2)))));
  if (threadIdx.x < 18) surface.coefficients[threadIdx.x] = coefficients[threadIdx.x];
  if (threadIdx.x == 0) surface.misfit = misfit, surface.noise = noise, surface.grain = grain;
}

// In the next three kernels, a block takes a share of one image's cells, and a thread one cell.
template <class Visit>
DEVICE void for_each_cell(const Cells& cells, const Share share, Visit visit) {
  const u32 end = share.end(cells.count());
#pragma unroll 1
  for (u32 i = share.begin(cells.count()) + threadIdx.x; i < end; i += THREADS)
    visit(i, i % cells.columns, i / cells.columns);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
average_cells(const Layout* layouts, const Share* shares, const Window* windows,
              const Surface* surfaces, int capacity, const u8* __restrict__ pixels, u32* colors) {
  const Share share = shares[blockIdx.x];
  if (!surfaces[share.image].is_plain()) return;
  const Cells cells(layouts[share.image], windows[share.image]);
  colors += (i64)share.image * capacity;
  for_each_cell(cells, share, [&](int i, int x, int y) { colors[i] = cells.mean(pixels, x, y); });
}

// Returns a cell's bend and its slope.
DEVICE int2 bend_and_slope(const Cells& cells, const u32* __restrict__ colors, int x, int y) {
  int bend = 0, slope = 0;
#pragma unroll
  for (int down = 0; down < 2; ++down) {
    u32 line[5];
#pragma unroll
    for (int i = 0; i < 5; ++i)
      line[i] = colors[down ? cells.at(x, y + i - 2) : cells.at(x + i - 2, y)];
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
      const int a = channel_of(line[0], channel), b = channel_of(line[1], channel),
                c = channel_of(line[2], channel), d = channel_of(line[3], channel),
                e = channel_of(line[4], channel);
      const int kink = abs(b + d - 2 * c) - 2 * abs(d - b) / 5;
      const int step = abs(d - b) - 3 * (abs(b - a) + abs(e - d)) / 2;
      bend = max(bend, max(kink, step)), slope = max(slope, abs(e - a));
    }
  }
  return make_int2(bend, slope);
}

// Whether a colour is the expected one, made brighter or darker with no change of hue.
DEVICE bool is_lighting(u32 color, u32 expected, int tolerance) {
  int gain = 0, total = 3 * 16, tint = 0;
#pragma unroll
  for (int c = 0; c < 3; ++c)
    gain += channel_of(color, c) - channel_of(expected, c), total += channel_of(expected, c);
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    const int light = channel_of(expected, c);
    tint = max(tint, abs((channel_of(color, c) - light) * total - (light + 16) * gain));
  }
  return tint <= tolerance * total && 100 * abs(gain) <= MOST_RELIGHTING * total;
}

// Sets every flag but BACKGROUND.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
classify_cells(const Layout* layouts, const Share* shares, const Window* windows,
               const Surface* surfaces, int capacity, const u32* __restrict__ colors, u8* flags) {
  const Share share = shares[blockIdx.x];
  if (!surfaces[share.image].is_plain()) return;
  const Surface surface = surfaces[share.image];
  const Cells cells(layouts[share.image], windows[share.image]);
  const int tolerance = surface.tolerance();
  colors += (i64)share.image * capacity, flags += (i64)share.image * capacity;
  for_each_cell(cells, share, [&](int i, int x, int y) {
    const u32 expected = Terms(cells, x, y).color(surface.coefficients);
    const int error = distance(colors[i], expected);
    const auto [bend, slope] = bend_and_slope(cells, colors, x, y);
    const bool is_smooth = bend <= surface.smooth_bend();
    const bool is_gradual = slope <= GENTLE_SLOPE + 2 * surface.noise ||
                            is_lighting(colors[i], expected, tolerance + error / 4);
    const bool in_region = (is_smooth && is_gradual) || error <= BASE_NOISE + surface.misfit;
    flags[i] = SMOOTH * is_smooth | SHARP * (bend >= SHARP_BEND) | FITS * (error <= tolerance) |
               STEP * (bend > surface.smooth_bend() + STEP_BEND) | IN_REGION * in_region;
  });
}

// Fills `table`, and gives the background's cells along an outline their `Outline`. Both tables
// start as zeros.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
set_thresholds(const Layout* layouts, const Share* shares, const Window* windows,
               const Surface* surfaces, int capacity, const u32* __restrict__ colors,
               const u8* __restrict__ flags, u32* table, u8* outlines) {
  const Share share = shares[blockIdx.x];
  const Surface& surface = surfaces[share.image];
  if (!surface.is_plain()) return;
  const Cells cells(layouts[share.image], windows[share.image]);
  const i64 first = (i64)share.image * capacity;
  colors += first, flags += first, table += first, outlines += first;
  const auto is_solid = [&](int x, int y) {
    const auto is_calm = [&](int i) { return (flags[i] & (SMOOTH | BACKGROUND)) == SMOOTH; };
    return is_calm(cells.at(x, y)) && is_calm(cells.at(x - 1, y)) && is_calm(cells.at(x + 1, y)) &&
           is_calm(cells.at(x, y - 1)) && is_calm(cells.at(x, y + 1));
  };

  for_each_cell(cells, share, [&](int i, int x, int y) {
    // The last cell is repeated beyond the grid, so the cells there would add nothing.
    const auto for_each_near = [&](int reach, auto visit) {
#pragma unroll 1
      for (int row = max(y - reach, 0); row <= min(y + reach, cells.rows - 1); ++row)
#pragma unroll 1
        for (int column = max(x - reach, 0); column <= min(x + reach, cells.columns - 1); ++column)
          visit(row * cells.columns + column, column, row);
    };
    int is_deep = flags[i] & BACKGROUND;
    if (is_deep) for_each_near(1, [&](int other, int, int) { is_deep &= flags[other]; });
    if (is_deep) {
      table[i] = (u32)ALL_BACKGROUND << 24;
      return;
    }

    int squared_gap = 255, nearest = 0;
    for_each_near(EDGE_REACH, [&](int other, int column, int row) {
      const int length = (column - x) * (column - x) + (row - y) * (row - y);
      if (flags[other] & BACKGROUND && length < squared_gap) squared_gap = length, nearest = other;
    });
    if (squared_gap == 255) return;  // It stays ALL_SUBJECT.
    const u32 background = colors[nearest];
    int strongest = 0, palest = 255, threshold = ALL_SUBJECT;
    if (!is_solid(x, y)) {
      for_each_near(EDGE_REACH, [&](int other, int column, int row) {
        const int contrast = distance(colors[other], background);
        strongest = max(strongest, contrast);
        if (contrast < palest && !(flags[other] & BACKGROUND) && is_solid(column, row))
          palest = contrast;
      });
      threshold = min(strongest, palest) * (squared_gap <= 2 ? OUTER_SHARE : INNER_SHARE) / 100;
      threshold = min(max(threshold, surface.least_threshold()), ALL_BACKGROUND - 1);
    }
    table[i] = background | (u32)threshold << 24;
    if (squared_gap == 0) outlines[i] = strongest < surface.clear_contrast() ? FAINT : CLEAR;
  });
}

DEVICE u8 clip(u8 value, int low, int high) { return min(max((int)value, low), high); }
DEVICE float clip(float value, int low, int high) {
  return min(max(value, low / 255.0f), high / 255.0f);
}

// A block takes a run of rows, and a warp one row. Only cells near an outline read their pixels.
template <class Pixel>
DEVICE void paint_background(const u8* __restrict__ pixels, const Layout* layouts,
                             const Share* shares, const Window* windows, const int* trust,
                             const u32* __restrict__ table, const u8* __restrict__ scenery,
                             int capacity, Pixel* maps) {
  const Share share = shares[blockIdx.x];
  const int doubt = 255 - trust[share.image];
  if (doubt == 255) return;
  const Cells cells(layouts[share.image], windows[share.image]);
  const int end = share.end(cells.height);
  for (int y = share.begin(cells.height) + warp_index(); y < end; y += THREADS / 32) {
    const i64 row = (i64)share.image * capacity + y / cells.side * cells.columns;
    for (u32 x = lane_index(); x < cells.width; x += 32) {
      const i64 index = row + x / cells.side, pixel = cells.pixel(x, y);
      const u32 cell = table[index], threshold = cell >> 24;
      int level = threshold == ALL_SUBJECT ? 255 : 0;
      if (threshold != ALL_SUBJECT && threshold != ALL_BACKGROUND)
        level = (int)(255 * distance(color_at(pixels + 3 * pixel), cell) / threshold) - 128;
      level = min(max(level, 0), 255);
      maps[pixel] = clip(maps[pixel], min(level, 255 - scenery[index]), max(level, doubt));
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
paint_background_uint8(const u8* pixels, const Layout* layouts, const Share* shares,
                       const Window* windows, const int* trust, const u32* table,
                       const u8* scenery, int capacity, u8* maps) {
  paint_background(pixels, layouts, shares, windows, trust, table, scenery, capacity, maps);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
paint_background_float32(const u8* pixels, const Layout* layouts, const Share* shares,
                         const Window* windows, const int* trust, const u32* table,
                         const u8* scenery, int capacity, float* maps) {
  paint_background(pixels, layouts, shares, windows, trust, table, scenery, capacity, maps);
}
