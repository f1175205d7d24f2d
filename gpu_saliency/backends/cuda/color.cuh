// Reading packed RGB, and the fixed-point Lab of numpy/color.py.

struct LabTables { u16 curve[WHITE_INDEX + 8], linear[256]; };

// Look-ups scatter, which shared memory serves far better than the cache. Sync before use.
DEVICE const LabTables* share_tables(const u16* __restrict__ tables) {
  __shared__ uint4 copy[sizeof(LabTables) / 16];
  for (int i = threadIdx.x; i < (int)sizeof(LabTables) / 16; i += blockDim.x)
    copy[i] = ((const uint4*)tables)[i];
  return (const LabTables*)copy;
}

struct Color { int channel[3]; };

// f(Y), f(X) - f(Y) and f(Y) - f(Z).
DEVICE Color opponents(const LabTables* tables, u32 red, u32 green, u32 blue) {
  constexpr u32 matrix[3][3] = XYZ_MATRIX;
  const u32 r = tables->linear[red], g = tables->linear[green], b = tables->linear[blue];
  int f[3];
#pragma unroll
  for (int row = 0; row < 3; ++row) {
    const u32 sum = matrix[row][0] * r + matrix[row][1] * g + matrix[row][2] * b;
    f[row] = tables->curve[(sum + (1u << (XYZ_SHIFT - 1))) >> XYZ_SHIFT];
  }
  return {{f[1], f[0] - f[1], f[1] - f[2]}};
}

DEVICE Color fixed_lab(const LabTables* tables, u32 red, u32 green, u32 blue) {
  constexpr int gains[3] = LAB_GAINS, offsets[3] = {-16, CHROMA_OFFSET, CHROMA_OFFSET};
  Color color = opponents(tables, red, green, blue);
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    const int rounded_offset = offsets[c] * LAB_UNITS * (1 << CURVE_BITS) + (1 << (CURVE_BITS - 1));
    color.channel[c] = (color.channel[c] * (gains[c] * LAB_UNITS) + rounded_offset) >> CURVE_BITS;
  }
  return color;
}

// Sixteen pixels from a multiple of 16 in the batch's buffer, which makes three aligned 16-byte
// loads whatever the images' sizes. Callers ignore the pixels that are not theirs.
struct PixelGroup {
  u32 words[12];

  DEVICE PixelGroup(const u8* __restrict__ pixels, i64 first, i64 pixel_count) {
    const u8* bytes = pixels + 3 * first;
    if (first + 16 <= pixel_count) {
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        const uint4 part = ((const uint4*)bytes)[i];
        words[4 * i] = part.x, words[4 * i + 1] = part.y;
        words[4 * i + 2] = part.z, words[4 * i + 3] = part.w;
      }
      return;
    }
    // The buffer's last group: shift it in from the end, which needs no indexing at run time.
#pragma unroll
    for (int i = 0; i < 12; ++i) words[i] = 0;
#pragma unroll 1
    for (int byte = 3 * (int)(pixel_count - first) - 1; byte >= 0; --byte) {
#pragma unroll
      for (int i = 11; i > 0; --i) words[i] = words[i] << 8 | words[i - 1] >> 24;
      words[0] = words[0] << 8 | bytes[byte];
    }
  }

  DEVICE u32 byte(int index) const { return __byte_perm(words[index / 4], 0, 0x4440 + index % 4); }

  DEVICE Color opponents_at(const LabTables* tables, int pixel) const {
    return opponents(tables, byte(3 * pixel), byte(3 * pixel + 1), byte(3 * pixel + 2));
  }
};

// A bit for each pixel of the group at `first` that lies in [begin, end). At least one must.
DEVICE u32 group_mask(i64 first, i64 begin, i64 end) {
  const int from = (int)max(begin - first, (i64)0), to = (int)min(end - first, (i64)16);
  return (1u << to) - (1u << from);
}

// Adds a run of pixels to three channel sums: four at a time from whole words where it can.
DEVICE void add_run(const u8* __restrict__ pixels, i64 first, int count, u32 (&sums)[3]) {
  const u8* bytes = pixels + 3 * first;
  const int head = min((int)(-first & 3), count), quads = (count - head) / 4;
  const u32* words = (const u32*)(bytes + 3 * head);
  for (int quad = 0; quad < quads; ++quad, words += 3) {
    const u32 rgbr = words[0], gbrg = words[1], brgb = words[2];
    sums[0] =
        __dp4a(rgbr, 0x01000001u, __dp4a(gbrg, 0x00010000u, __dp4a(brgb, 0x00000100u, sums[0])));
    sums[1] =
        __dp4a(rgbr, 0x00000100u, __dp4a(gbrg, 0x01000001u, __dp4a(brgb, 0x00010000u, sums[1])));
    sums[2] =
        __dp4a(rgbr, 0x00010000u, __dp4a(gbrg, 0x00000100u, __dp4a(brgb, 0x01000001u, sums[2])));
  }
  for (int single = 0; single < count - 4 * quads; ++single) {
    const u8* pixel = bytes + 3 * (single < head ? single : single + 4 * quads);
    sums[0] += pixel[0], sums[1] += pixel[1], sums[2] += pixel[2];
  }
}
