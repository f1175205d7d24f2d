// What the kernels that read painted maps share.

// RECORD of backends/objects.py.
struct Record { u32 area; u16 box[4]; float mass, center[2], spread[2]; };

// A map's value on the scale of 0 to 255.
DEVICE int level_of(u8 value) { return value; }
DEVICE int level_of(float value) { return shade<u8>(__saturatef(value)); }

// The middle pixel of one of `count` equal parts of a side.
DEVICE int sample_place(int part, int length, int count) {
  return (2 * part + 1) * length / (2 * count);
}
