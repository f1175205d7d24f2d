// Which part of an image is picture, and whether there is anything in it: numpy/windows.py.
#include "common.cuh"
#include "color.cuh"

#define THREADS BAR_SAMPLES

// An image's rows or its columns, from either end. Strides are in bytes.
struct Lines {
  const u8* start;
  i64 line_stride, pixel_stride;
  int count, length;

  DEVICE int samples() const { return min(length, BAR_SAMPLES); }
  DEVICE const u8* sample(int line, int index) const {
    return start + line * line_stride + (2 * index + 1) * length / (2 * samples()) * pixel_stride;
  }
  DEVICE Lines reversed() const {
    return {start + (count - 1) * line_stride, -line_stride, pixel_stride, count, length};
  }
  DEVICE Lines crosswise(int from, int to) const {
    return {start + from * line_stride, pixel_stride, line_stride, length, to - from};
  }

  // One warp's work.
  DEVICE int percent_matching(int line, const Color& color) const {
    int matches = 0;
#pragma unroll 4
    for (int index = lane_index(); index < samples(); index += 32) {
      const u8* pixel = sample(line, index);
      int farthest = 0;
#pragma unroll
      for (int c = 0; c < 3; ++c) farthest = max(farthest, abs(pixel[c] - color.channel[c]));
      matches += farthest <= BAR_TOLERANCE;
    }
    return 100 * warp_reduce(matches, Sum()) / samples();
  }
};

// The median of each channel along the first line.
DEVICE Color median_color(const Lines lines) {
  const bool sampled = (int)threadIdx.x < lines.samples();
  Color median;
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    const int value = sampled ? lines.sample(0, threadIdx.x)[c] : 256;
    median.channel[c] = block_median(value, lines.samples());
  }
  return median;
}

struct Bar { int depth; bool is_sharp; };

// Warps take lines in turn until theirs leave the bar. A depth of 0 means that there is none.
DEVICE Bar measure_bar(const Lines lines, const Color& color) {
  const int none = 1 << 20, last = lines.count * BAR_MOST / 100;
  int bar_end = none, picture = none;
  for (int line = warp_index(); line <= min(last, bar_end + BAR_RINGING) && picture == none;
       line += THREADS / 32) {
    const int percent = lines.percent_matching(line, color);
    if (percent < BAR_SHARE) bar_end = min(bar_end, line);
    if (percent < BAR_HALF) picture = line;
  }
  bar_end = block_reduce<THREADS>(bar_end, Least());
  picture = block_reduce<THREADS>(picture, Least());
  if (bar_end < 2 || bar_end == none) return {};
  return picture - bar_end <= BAR_RINGING ? Bar{picture, true} : Bar{bar_end, false};
}

// Every thread of the block takes the same path through this.
DEVICE int2 between_bars(const Lines lines) {
  const int2 all = make_int2(0, lines.count);
  const Color color = median_color(lines);
  const Bar near = measure_bar(lines, color);
  const Bar far = near.depth ? measure_bar(lines.reversed(), color) : Bar{};
  const int start = near.depth + BAR_MARGIN, stop = lines.count - far.depth - BAR_MARGIN;
  const bool matching = 100 * abs(near.depth - far.depth) <= max(BAR_MISMATCH * lines.count, 100);
  if (!(far.depth && matching && (near.is_sharp || far.is_sharp) && start < stop)) return all;
  const auto matches_near = [&](const Bar bar) {
    return bar.is_sharp && abs(bar.depth - near.depth) <= FRAME_MISMATCH;
  };
  bool is_frame = near.is_sharp && matches_near(far) &&
                  100 * near.depth <= FRAME_MOST * max(lines.count, lines.length);
#pragma unroll 1
  for (int side = 0; side < 2 && is_frame; ++side) {
    const Lines sides = lines.crosswise(0, lines.count);
    is_frame = matches_near(measure_bar(side ? sides.reversed() : sides, color));
  }
  if (is_frame) return make_int2(start, stop);
  const Lines edges = lines.crosswise(start, stop);
  const int one = edges.percent_matching(0, color);
  const int other = edges.percent_matching(edges.count - 1, color);
  const int plain = near.is_sharp && far.is_sharp ? BAR_SHARE : BAR_HALF;
  const bool is_black = color.channel[0] + color.channel[1] + color.channel[2] <= BAR_BLACK;
  const bool goes_on = min(one, other) >= plain || (max(one, other) >= BAR_SHARE && !is_black);
  return goes_on ? all : make_int2(start, stop);
}

// A block for each image.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
find_pictures(const u8* __restrict__ pixels, const Layout* layouts, Window* windows) {
  const Layout layout = layouts[blockIdx.x];
  Window window = {0, 0, (int)layout.width, (int)layout.height};
#pragma unroll 1
  for (int round = 0; round < BAR_ROUNDS; ++round) {
    const Lines rows = {pixels + 3 * (layout.first + window.top * layout.width + window.left),
                        3 * layout.width, 3, window.height, window.width};
    const int2 down = between_bars(rows), across = between_bars(rows.crosswise(down.x, down.y));
    if (!down.x && !across.x) break;
    window = {window.left + across.x, window.top + down.x, across.y - across.x, down.y - down.x};
  }
  if (threadIdx.x == 0) windows[blockIdx.x] = window;
}

// The greatest of each over an image's blocks. The lowest sums are negated, from the greatest
// possible, so that all start as zeros.
struct Extremes { int near_bend, far_bend, highest[3], lowest[3]; };
#define FULL_BLOCK (255 * FLAT_BLOCK * FLAT_BLOCK)

struct Blocks {
  i64 origin, pitch;
  int width, height, side, columns, rows;

  DEVICE Blocks(const Layout layout, const Window window)
      : origin(layout.first + window.top * layout.width + window.left), pitch(layout.width),
        width(window.width), height(window.height),
        side(min(width, height) >= 2 * FLAT_BLOCK ? FLAT_BLOCK : 1),
        columns((width + side - 1) / side), rows((height + side - 1) / side) {}

  DEVICE bool has_bends() const { return min(width, height) >= BEND_LEAST_SIDE; }

  DEVICE Color sums(const u8* __restrict__ pixels, int column, int row) const {
    const u32 x = (u32)column * (width - side) / max(columns - 1, 1);
    const u32 y = (u32)row * (height - side) / max(rows - 1, 1);
    u32 sums[3] = {};
    for (int line = 0; line < side; ++line)
      add_run(pixels, origin + (y + line) * pitch + x, side, sums);
    return {{(int)sums[0], (int)sums[1], (int)sums[2]}};
  }

  // The greater of the bends across and down, at a block whose own sums are `middle`.
  DEVICE int bend(const u8* __restrict__ pixels, int column, int row, const Color& middle,
                  int strides) const {
    int most = 0;
#pragma unroll 1
    for (int down = 0; down < 2 && has_bends(); ++down) {
      const int x = down ? 0 : max(columns / strides, 2), y = down ? max(rows / strides, 2) : 0;
      if (column < x || row < y || column + x >= columns || row + y >= rows) continue;
      const Color before = sums(pixels, column - x, row - y);
      const Color after = sums(pixels, column + x, row + y);
#pragma unroll
      for (int c = 0; c < 3; ++c)
        most = max(most, abs(before.channel[c] + after.channel[c] - 2 * middle.channel[c]));
    }
    return most;
  }
};

DEVICE void raise_to(int* greatest, int value) {
  value = warp_reduce(value, Greatest());
  if (lane_index() == 0) atomicMax(greatest, value);
}

// A warp for each image, whose lanes try blocks that are spread over the middle of it. Nearly every
// photo has a sharp bend there, and `measure_blocks` then leaves it at once.
extern "C" __global__ void __launch_bounds__(32)
try_blocks(const u8* __restrict__ pixels, const Layout* layouts, const Window* windows,
           Extremes* extremes) {
  const Blocks blocks(layouts[blockIdx.x], windows[blockIdx.x]);
  const int column = (lane_index() % 8 + 1) * blocks.columns / 9;
  const int row = (lane_index() / 8 + 1) * blocks.rows / 5;
  const int bend = blocks.bend(pixels, column, row, blocks.sums(pixels, column, row), NEAR_STRIDES);
  const int sharpest = warp_reduce(bend, Greatest());
  if (lane_index() == 0) extremes[blockIdx.x] = {sharpest};
}

// A warp for each share, and a lane for each block of pixels. All stop once any has seen a sharp
// bend.
extern "C" __global__ void __launch_bounds__(32)
measure_blocks(const u8* __restrict__ pixels, const Layout* layouts, const Share* shares,
               const Window* windows, Extremes* extremes) {
  const Share share = shares[blockIdx.x];
  const Blocks blocks(layouts[share.image], windows[share.image]);
  Extremes& found = extremes[share.image];
  const int count = blocks.columns * blocks.rows, end = share.end(count);
  const int sharp = NEAR_BEND * blocks.side * blocks.side;
  const auto has_sharp_bend = [&] {
    return __any_sync(ALL_LANES, *(volatile int*)&found.near_bend > sharp);
  };
  for (int first = share.begin(count); first < end; first += 32) {
    if (has_sharp_bend()) return;
    const int block = min(first + lane_index(), end - 1);
    const int column = block % blocks.columns, row = block / blocks.columns;
    const Color sums = blocks.sums(pixels, column, row);
    raise_to(&found.near_bend, blocks.bend(pixels, column, row, sums, NEAR_STRIDES));
    if (has_sharp_bend()) return;
    raise_to(&found.far_bend, blocks.bend(pixels, column, row, sums, FAR_STRIDES));
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      raise_to(found.highest + c, sums.channel[c]);
      raise_to(found.lowest + c, FULL_BLOCK - sums.channel[c]);
    }
  }
}

// A thread for each image.
extern "C" __global__ void __launch_bounds__(32)
has_structure(const Layout* layouts, const Window* windows, const Extremes* extremes, int images,
              float* answers) {
  const int image = blockIdx.x * 32 + threadIdx.x;
  if (image >= images) return;
  const Blocks blocks(layouts[image], windows[image]);
  const Extremes& found = extremes[image];
  const int area = blocks.side * blocks.side;
  int span = 0;
  for (int c = 0; c < 3; ++c) span = max(span, found.highest[c] + found.lowest[c] - FULL_BLOCK);
  const bool curves = found.far_bend > max(FLAT_SPAN * area, span * FAR_BEND / 100);
  answers[image] = found.near_bend > NEAR_BEND * area ||
                   (span > FLAT_SPAN * area && (curves || !blocks.has_bends()));
}
