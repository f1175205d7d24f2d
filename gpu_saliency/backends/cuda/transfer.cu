// Images of any pixel type, channel count and strides, into one packed RGB buffer.
#include "common.cuh"

#define THREADS 256

// In the order of transfer.py's table of types.
enum PixelType { UINT8, BOOL, UINT16, FLOAT16, FLOAT32, FLOAT64 };
struct Source { i64 address, row_stride, column_stride, channel_stride, channels, type; };
// The stored values of a uint16 image that become 0 and 255, and its alpha that is opaque.
struct Levels { u32 black, white, opaque; };

// The rule of core/depth.py for uint16, from here to `choose_levels`.

// Calls visit(sample) for the colour samples that set the range, and returns the greatest alpha.
template <class Visit>
DEVICE int visit_lattice(const Source source, const Layout layout, Visit visit) {
  const int width = layout.width, height = layout.height;
  const int across = (width + LATTICE - 1) / LATTICE, down = (height + LATTICE - 1) / LATTICE;
  const int columns = (width + across - 1) / across, rows = (height + down - 1) / down;
  int most_alpha = 0;
  for (int i = threadIdx.x; i < columns * rows; i += THREADS) {
    const u8* from = (const u8*)source.address + i / columns * down * source.row_stride +
                     i % columns * across * source.column_stride;
    if (source.channels % 2 == 0) {
      const int alpha = *(const u16*)(from + (source.channels - 1) * source.channel_stride);
      most_alpha = max(most_alpha, alpha);
      if (alpha == 0) continue;
    }
    for (int c = 0; c < (source.channels >= 3 ? 3 : 1); ++c)
      visit(*(const u16*)(from + c * source.channel_stride));
  }
  return most_alpha;
}

// Returns the bin that holds the sample of this rank, and leaves its rank within that bin.
DEVICE int bin_of(const int* counts, int& rank) {
  int bin = 0;
  while (rank >= counts[bin]) rank -= counts[bin++];
  return bin;
}

DEVICE Levels levels_between(int low, int high, int most_alpha) {
  const int depths[] = SENSOR_DEPTHS, span = high - low;
  int full = 65535;
#pragma unroll
  for (int bits : depths) full = high >> bits ? full : min(full, (1 << bits) - 1);
  const u32 opaque = most_alpha <= full ? full : 65535;
  if (span < FLAT_STEPS || span * NARROW > full) return {0, (u32)full, opaque};
  const u32 black = max(0, low - max(255 - span, 0) / 2);
  return {black, black + max(span, 255), opaque};
}

// A block for each image finds its lowest and highest sample but for outliers: first their upper
// bytes, then their lower ones.
extern "C" __global__ void __launch_bounds__(THREADS)
choose_levels(const Source* sources, const Layout* layouts, Levels* levels) {
  static_assert(THREADS == 256, "a thread for each value of a byte");
  __shared__ int counts[3][256];
  int *upper = counts[0], *lower_of_low = counts[1], *lower_of_high = counts[2];
  const Source source = sources[blockIdx.x];
  const Layout layout = layouts[blockIdx.x];
  if (threadIdx.x == 0) levels[blockIdx.x] = {0, 65535, 65535};
  if (source.type != UINT16) return;
  upper[threadIdx.x] = lower_of_low[threadIdx.x] = lower_of_high[threadIdx.x] = 0;
  __syncthreads();  // the counts are clear
  bool is_deep = false;
  int most_alpha = visit_lattice(source, layout, [&](int sample) {
    atomicAdd(upper + (sample >> 8), 1);
    is_deep |= sample % 257 != 0;
  });
  if (!__syncthreads_or(is_deep)) return;  // and the upper bytes are counted
  most_alpha = block_reduce<THREADS>(most_alpha, Greatest());
  const int count = block_reduce<THREADS>(upper[threadIdx.x], Sum());
  int low_rank = count / OUTLIER_RARITY, high_rank = count - 1 - low_rank;
  const int low = bin_of(upper, low_rank), high = bin_of(upper, high_rank);
  visit_lattice(source, layout, [&](int sample) {
    if (sample >> 8 == low) atomicAdd(lower_of_low + (sample & 255), 1);
    if (sample >> 8 == high) atomicAdd(lower_of_high + (sample & 255), 1);
  });
  __syncthreads();  // the lower bytes are counted
  if (threadIdx.x != 0) return;
  levels[blockIdx.x] = levels_between(low << 8 | bin_of(lower_of_low, low_rank),
                                      high << 8 | bin_of(lower_of_high, high_rank), most_alpha);
}

// Both conversions work on the bits, so that no header and no double arithmetic is needed.
DEVICE float from_half(u32 bits) {
  const u32 sign = (bits & 0x8000) << 16, size = bits & 0x7fff;
  // Subnormals round to level 0 anyway, and infinity and NaN come out too large to pass.
  return size < 0x400 ? 0.0f : __uint_as_float(sign | ((size << 13) + ((127 - 15) << 23)));
}

DEVICE float from_double(u64 bits) {
  const u32 sign = (u32)(bits >> 32) & 0x80000000u;
  const i64 size = (i64)(bits << 1 >> 1) - ((i64)(1023 - 127) << 52);
  const i64 to_nearest_even = (size + 0x0fffffff + (size >> 29 & 1)) >> 29;
  return __uint_as_float(sign | (u32)min(max(to_nearest_even, (i64)0), (i64)0x7f800000));
}

template <int type>
DEVICE u32 level_at(const u8* address, u32 black, u32 white, bool& bad) {
  if (type == UINT8) return *address;
  if (type == BOOL) return *address ? 255 : 0;
  if (type == UINT16) {
    const u32 above = min(max((u32)*(const u16*)address, black), white) - black;
    return (above * 255 + (white - black) / 2) / (white - black);
  }
  const float value = type == FLOAT16   ? from_half(*(const u16*)address)
                      : type == FLOAT32 ? *(const float*)address
                                        : from_double(*(const u64*)address);
  const bool in_range = value >= -FLOAT_SLACK && value <= 1.0f + FLOAT_SLACK;
  bad |= !in_range;
  return in_range ? shade<u8>(value) : 0;
}

template <int type>
DEVICE void unpack_share(const Source source, const Levels* all_levels, const Layout layout,
                         const Share share, u8* __restrict__ pixels, u8* __restrict__ alpha,
                         u64* lightness, int* status) {
  const Levels levels = type == UINT16 ? all_levels[share.image] : Levels{};
  const i64 count = layout.width * layout.height, end = share.end(count);
  const i64 color_stride = source.channels >= 3 ? source.channel_stride : 0;
  const bool has_alpha = source.channels % 2 == 0;
  bool bad = false;
  i64 light = 0;
#pragma unroll 2
  for (i64 i = share.begin(count) + threadIdx.x; i < end; i += THREADS) {
    const u32 y = (u32)i / (u32)layout.width, x = (u32)i - y * (u32)layout.width;
    const u8* from = (const u8*)source.address + y * source.row_stride + x * source.column_stride;
    const u32 red = level_at<type>(from, levels.black, levels.white, bad);
    const u32 green = level_at<type>(from + color_stride, levels.black, levels.white, bad);
    const u32 blue = level_at<type>(from + 2 * color_stride, levels.black, levels.white, bad);
    u8* to = pixels + 3 * (layout.first + i);
    to[0] = red, to[1] = green, to[2] = blue;
    if (alpha) {
      const u8* last = from + (source.channels - 1) * source.channel_stride;
      const int opacity = has_alpha ? level_at<type>(last, 0, levels.opaque, bad) : 255;
      alpha[layout.first + i] = opacity;
      light += opacity * (2 * (int)(red + green + blue) - 3 * 255);
    }
  }
  if (bad) atomicOr(status + share.image, STATUS_BAD_VALUES);
  if (!alpha) return;
  light = warp_reduce(light, Sum());
  if (lane_index() == 0) atomicAdd(lightness + share.image, (u64)light);
}

// A thread for each pixel. `alpha` and `lightness` are null if no image has an alpha channel, and
// `levels` if none is uint16.
extern "C" __global__ void __launch_bounds__(THREADS)
unpack(const Source* sources, const Levels* levels, const Layout* layouts, const Share* shares,
       u8* pixels, u8* alpha, u64* lightness, int* status) {
  const Share share = shares[blockIdx.x];
  const Source source = sources[share.image];
  const Layout layout = layouts[share.image];
#define UNPACK(type) \
  case type:         \
    return unpack_share<type>(source, levels, layout, share, pixels, alpha, lightness, status)
  switch (source.type) {
    UNPACK(UINT8);
    UNPACK(BOOL);
    UNPACK(UINT16);
    UNPACK(FLOAT16);
    UNPACK(FLOAT32);
    UNPACK(FLOAT64);
  }
}

// Lays light content over black and dark over white.
extern "C" __global__ void __launch_bounds__(THREADS)
lay_over_matte(const Layout* layouts, const Share* shares, const u8* __restrict__ alpha,
               const u64* lightness, u8* __restrict__ pixels) {
  const Share share = shares[blockIdx.x];
  const Layout layout = layouts[share.image];
  const u32 matte = (i64)lightness[share.image] > 0 ? 0 : 255;
  const i64 count = layout.width * layout.height, end = layout.first + share.end(count);
  for (i64 i = layout.first + share.begin(count) + threadIdx.x; i < end; i += THREADS) {
    const u32 opacity = alpha[i];
    if (opacity == 255) continue;
#pragma unroll
    for (int c = 0; c < 3; ++c)
      pixels[3 * i + c] = (pixels[3 * i + c] * opacity + matte * (255 - opacity) + 127) / 255;
  }
}
