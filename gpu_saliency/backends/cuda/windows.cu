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

// The median of each channel along the first line: the least value with over half at or below it.
DEVICE Color median_color(const Lines lines) {
  const bool sampled = (int)threadIdx.x < lines.samples();
  Color median;
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    const int value = sampled ? lines.sample(0, threadIdx.x)[c] : 256;
    int found = 0;
#pragma unroll 1
    for (int bit = 128; bit > 0; bit /= 2)
      if (__syncthreads_count(value < found + bit) <= lines.samples() / 2) found += bit;
    median.channel[c] = found;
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
  const Lines edges = lines.crosswise(start, stop);
  const int one = edges.percent_matching(0, color);
  const int other = edges.percent_matching(edges.count - 1, color);
  const int plain = near.is_sharp && far.is_sharp ? BAR_SHARE : BAR_HALF;
  return min(one, other) >= plain ? all : make_int2(start, stop);
}

// A block for each image.
extern "C" __global__ void __launch_bounds__(THREADS)
find_pictures(const u8* __restrict__ pixels, const Layout* layouts, Window* windows) {
  const Layout layout = layouts[blockIdx.x];
  const Lines rows = {pixels + 3 * layout.first, 3 * layout.width, 3, (int)layout.height,
                      (int)layout.width};
  const int2 down = between_bars(rows), across = between_bars(rows.crosswise(down.x, down.y));
  if (threadIdx.x == 0)
    windows[blockIdx.x] = {across.x, down.x, across.y - across.x, down.y - down.x};
}

// Widens a range that is packed in one word, so that of any two warps one sees the other's part.
// The low end is stored inverted, which makes 0 the empty range. Returns the new span.
DEVICE int widen(u32* range, int low, int high) {
  for (u32 old = *(volatile u32*)range;;) {
    const u32 below = max(old >> 16, 0xffffu - low), above = max(old & 0xffff, (u32)high);
    const u32 wider = below << 16 | above;
    const u32 seen = wider == old ? old : atomicCAS(range, old, wider);
    if (seen == old) return (int)(above + below) - 0xffff;
    old = seen;
  }
}

// A warp for each share, and a lane for each block of pixels. All stop once any has seen enough,
// so a photo costs almost nothing. `ranges` and `found` start as zeros.
extern "C" __global__ void __launch_bounds__(32)
has_structure(const u8* __restrict__ pixels, const Layout* layouts, const Share* shares,
              const Window* windows, u32* ranges, float* found) {
  const Share share = shares[blockIdx.x];
  const Layout layout = layouts[share.image];
  const Window window = windows[share.image];
  volatile float* answer = found + share.image;
  const int side = min(window.width, window.height) >= 2 * FLAT_BLOCK ? FLAT_BLOCK : 1;
  const int columns = (window.width + side - 1) / side;
  const int blocks = columns * ((window.height + side - 1) / side), limit = FLAT_SPAN * side * side;
  const int end = share.end(blocks);
  for (int first = share.begin(blocks); first < end; first += 32) {
    if (__any_sync(ALL_LANES, *answer != 0)) return;
    const int block = min(first + lane_index(), end - 1);
    const int x = window.left + min(block % columns * side, window.width - side);
    const int y = window.top + min(block / columns * side, window.height - side);
    u32 sums[3] = {};
    for (int row = 0; row < side; ++row)
      add_run(pixels, layout.first + (y + row) * layout.width + x, side, sums);
    int low = 0, high = 0;  // lane c takes channel c
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      const int lowest = warp_reduce(sums[c], Least()), highest = warp_reduce(sums[c], Greatest());
      if (lane_index() == c) low = lowest, high = highest;
    }
    if (lane_index() < 3 &&
        (high - low > limit || widen(ranges + 3 * share.image + lane_index(), low, high) > limit))
      *answer = 1;
  }
}
