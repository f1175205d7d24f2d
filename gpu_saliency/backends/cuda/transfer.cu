// Images of any pixel type, channel count and strides, into one packed RGB buffer.
#include "common.cuh"

#define THREADS 256

// In the order of transfer.py's table of types.
enum PixelType { UINT8, BOOL, UINT16, FLOAT16, FLOAT32, FLOAT64 };
struct Source { i64 address, row_stride, column_stride, channel_stride, channels, type; };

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
DEVICE u32 level_at(const u8* address, bool& bad) {
  if (type == UINT8) return *address;
  if (type == BOOL) return *address ? 255 : 0;
  if (type == UINT16) return (*(const u16*)address + 128u) / 257;
  const float value = type == FLOAT16   ? from_half(*(const u16*)address)
                      : type == FLOAT32 ? *(const float*)address
                                        : from_double(*(const u64*)address);
  const bool in_range = value >= -FLOAT_SLACK && value <= 1.0f + FLOAT_SLACK;
  bad |= !in_range;
  return in_range ? shade<u8>(value) : 0;
}

template <int type>
DEVICE void unpack_share(const Source source, const Layout layout, const Share share,
                         u8* __restrict__ pixels, u8* __restrict__ alpha, u64* lightness,
                         int* status) {
  const i64 count = layout.width * layout.height, end = share.end(count);
  const i64 color_stride = source.channels >= 3 ? source.channel_stride : 0;
  const bool has_alpha = source.channels % 2 == 0;
  bool bad = false;
  i64 light = 0;
#pragma unroll 2
  for (i64 i = share.begin(count) + threadIdx.x; i < end; i += THREADS) {
    const u32 y = (u32)i / (u32)layout.width, x = (u32)i - y * (u32)layout.width;
    const u8* from = (const u8*)source.address + y * source.row_stride + x * source.column_stride;
    const u32 red = level_at<type>(from, bad), green = level_at<type>(from + color_stride, bad);
    const u32 blue = level_at<type>(from + 2 * color_stride, bad);
    u8* to = pixels + 3 * (layout.first + i);
    to[0] = red, to[1] = green, to[2] = blue;
    if (alpha) {
      const u8* last = from + (source.channels - 1) * source.channel_stride;
      const int opacity = has_alpha ? level_at<type>(last, bad) : 255;
      alpha[layout.first + i] = opacity;
      light += opacity * (2 * (int)(red + green + blue) - 3 * 255);
    }
  }
  if (bad) atomicOr(status + share.image, STATUS_BAD_VALUES);
  if (!alpha) return;
  light = warp_reduce(light, Sum());
  if (lane_index() == 0) atomicAdd(lightness + share.image, (u64)light);
}

// A thread for each pixel. `alpha` and `lightness` are null if no image has an alpha channel.
extern "C" __global__ void __launch_bounds__(THREADS)
unpack(const Source* sources, const Layout* layouts, const Share* shares, u8* pixels, u8* alpha,
       u64* lightness, int* status) {
  const Share share = shares[blockIdx.x];
  const Source source = sources[share.image];
  const Layout layout = layouts[share.image];
#define UNPACK(type) \
  case type: return unpack_share<type>(source, layout, share, pixels, alpha, lightness, status)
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
