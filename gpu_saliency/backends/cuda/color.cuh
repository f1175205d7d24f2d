// Reading packed RGB, and the fixed-point Lab of numpy/color.py.

struct LabTables { u16 curve[WHITE_INDEX + 8], linear[256]; };

struct Color { int channel[3]; };

// A block's copy of the tables. Look-ups scatter, which shared memory serves far better than the
// cache. It is held as an address in shared memory, to which an offset is added as it is computed.
struct SharedTables {
  u32 curve, linear;

  static DEVICE u32 at(u32 address) { return *(const u16*)__cvta_shared_to_generic(address); }

  // One dot product picks a byte out of a word, doubles it and adds the table's address.
  DEVICE u32 linear_light(u32 word, int byte) const {
    return at(__dp4a(word, 2u << 8 * byte, linear));
  }

  // The same for the index in a sum's upper half. Its high byte weighs 512, or 171 + 171 + 170.
  DEVICE u32 curve_at(u32 sum) const {
    static_assert(XYZ_SHIFT == 16, "the index must fill two bytes");
    return at(__dp4a(__byte_perm(sum, 0, 0x3332), 2u | 171u << 8 | 171u << 16 | 170u << 24, curve));
  }

  // f(Y), f(X) - f(Y) and f(Y) - f(Z), from linear light.
  DEVICE Color opponents(u32 r, u32 g, u32 b) const {
    constexpr u32 matrix[3][3] = XYZ_MATRIX;
    int f[3];
#pragma unroll
    for (int row = 0; row < 3; ++row) {
      const u32 sum = matrix[row][0] * r + matrix[row][1] * g + matrix[row][2] * b;
      f[row] = curve_at(sum + (1u << (XYZ_SHIFT - 1)));
    }
    return {{f[1], f[0] - f[1], f[1] - f[2]}};
  }

  DEVICE Color opponents_of(u32 red, u32 green, u32 blue) const {
    return opponents(linear_light(red, 0), linear_light(green, 0), linear_light(blue, 0));
  }

  DEVICE Color fixed_lab(u32 red, u32 green, u32 blue) const {
    constexpr int gains[3] = LAB_GAINS, offsets[3] = {-16, CHROMA_OFFSET, CHROMA_OFFSET};
    Color color = opponents_of(red, green, blue);
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      const int offset = offsets[c] * LAB_UNITS * (1 << CURVE_BITS) + (1 << (CURVE_BITS - 1));
      color.channel[c] = (color.channel[c] * (gains[c] * LAB_UNITS) + offset) >> CURVE_BITS;
    }
    return color;
  }
};

// Copies the tables into shared memory. A barrier must come before their use.
template <int threads>
DEVICE SharedTables share_tables(const u16* __restrict__ tables) {
  constexpr int vectors = sizeof(LabTables) / 16;
  __shared__ uint4 copy[vectors];
#pragma unroll
  for (int first = 0; first < vectors; first += threads)
    if (first + threadIdx.x < vectors)
      copy[first + threadIdx.x] = ((const uint4*)tables + threadIdx.x)[first];
  const LabTables* shared = (const LabTables*)copy;
  return {(u32)__cvta_generic_to_shared(shared->curve),
          (u32)__cvta_generic_to_shared(shared->linear)};
}

// Sixteen pixels from a multiple of 16 in the batch's buffer, which makes three aligned 16-byte
// loads whatever the images' sizes. Callers ignore the pixels that are not theirs.
struct PixelGroup {
  u32 words[12];

  DEVICE PixelGroup(const uint4* __restrict__ vectors) {
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const uint4 part = vectors[i];
      words[4 * i] = part.x, words[4 * i + 1] = part.y;
      words[4 * i + 2] = part.z, words[4 * i + 3] = part.w;
    }
  }

  DEVICE PixelGroup(const u8* __restrict__ pixels, i64 first, i64 pixel_count) {
    const u8* bytes = pixels + 3 * first;
    if (first + 16 <= pixel_count) {
      *this = PixelGroup((const uint4*)bytes);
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

  DEVICE Color opponents_at(const SharedTables tables, int pixel) const {
    const auto light = [&](int byte) { return tables.linear_light(words[byte / 4], byte % 4); };
    return tables.opponents(light(3 * pixel), light(3 * pixel + 1), light(3 * pixel + 2));
  }
};

// Adds a run of pixels to three channel sums: four at a time from whole words where it can.
DEVICE void add_run(const u8* __restrict__ pixels, i64 first, int count, u32 (&sums)[3]) {
  const u8* bytes = pixels + 3 * first;
  const auto add_singly = [&](int singles) {
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      if (i >= singles) break;
#pragma unroll
      for (int c = 0; c < 3; ++c) sums[c] += bytes[3 * i + c];
    }
  };
  if (count >= 4) {
    const int head = (int)-first & 3;
    add_singly(head);
#pragma unroll 1
    for (bytes += 3 * head, count -= head; count >= 4; bytes += 12, count -= 4) {
      const u32* words = (const u32*)bytes;
      const u32 rgbr = words[0], gbrg = words[1], brgb = words[2];
      sums[0] =
          __dp4a(rgbr, 0x01000001u, __dp4a(gbrg, 0x00010000u, __dp4a(brgb, 0x00000100u, sums[0])));
      sums[1] =
          __dp4a(rgbr, 0x00000100u, __dp4a(gbrg, 0x01000001u, __dp4a(brgb, 0x00010000u, sums[1])));
      sums[2] =
          __dp4a(rgbr, 0x00010000u, __dp4a(gbrg, 0x00000100u, __dp4a(brgb, 0x01000001u, sums[2])));
    }
  }
  add_singly(count);
}
