// An image's cells and the surface under them: numpy/background_fit.py.

enum Flag { SMOOTH = 1, SHARP = 2, STEP = 4, FITS = 8, IN_REGION = 16, BACKGROUND = 32 };
enum Outline { NO_OUTLINE, CLEAR, FAINT };

// A colour is a word's three low bytes.
DEVICE int channel_of(u32 color, int c) { return color >> 8 * c & 255; }
DEVICE u32 color_at(const u8* pixel) { return pixel[0] | pixel[1] << 8 | pixel[2] << 16; }

DEVICE int distance(u32 one, u32 other) {
  int most = 0;
#pragma unroll
  for (int c = 0; c < 3; ++c) most = max(most, abs(channel_of(one, c) - channel_of(other, c)));
  return most;
}

// The cells over one image's window.
struct Cells {
  i64 origin;
  int pitch, width, height, side, columns, rows;

  DEVICE Cells(const Layout layout, const Window window)
      : origin(layout.first + window.top * layout.width + window.left), pitch(layout.width),
        width(window.width), height(window.height),
        side((max(layout.width, layout.height) + MOST_CELLS - 1) / MOST_CELLS),
        columns((width + side - 1) / side), rows((height + side - 1) / side) {}

  DEVICE i64 pixel(int x, int y) const { return origin + (i64)y * pitch + x; }
  DEVICE int count() const { return columns * rows; }
  // The last cell is repeated beyond the grid.
  DEVICE int at(int x, int y) const {
    return min(max(y, 0), rows - 1) * columns + min(max(x, 0), columns - 1);
  }
  // The number of cells between this one and the border.
  DEVICE int depth(int x, int y) const {
    return min(min(x, columns - 1 - x), min(y, rows - 1 - y));
  }
  DEVICE int inset() const { return min(columns, rows) / INSET_DIVISOR; }

  DEVICE u32 mean(const u8* __restrict__ pixels, int x, int y) const {
    const int across = min(side, width - x * side), down = min(side, height - y * side);
    const u32 area = across * down;
    u32 sums[3] = {area / 2, area / 2, area / 2};
#pragma unroll 1
    for (int row = 0; row < down; ++row)
      add_run(pixels, pixel(x * side, y * side + row), across, sums);
    return sums[0] / area | sums[1] / area << 8 | sums[2] / area << 16;
  }
};

struct Terms {
  int values[6];
  DEVICE Terms(const Cells& cells, int x, int y) {
    const int u = (2 * x + 1) * 256 / cells.columns - 256, v = (2 * y + 1) * 256 / cells.rows - 256;
    values[0] = 256, values[1] = u, values[2] = v;
    values[3] = u * u >> 8, values[4] = u * v >> 8, values[5] = v * v >> 8;
  }
  DEVICE u32 color(const int* coefficients) const {
    u32 color = 0;
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      i64 total = 1 << 15;
#pragma unroll
      for (int t = 0; t < 6; ++t) total += (i64)values[t] * coefficients[3 * t + c];
      color |= min(max((int)(total >> 16), 0), 255) << 8 * c;
    }
    return color;
  }
};

struct Surface {
  int misfit, noise, grain, coefficients[18];

  DEVICE bool is_plain() const { return misfit <= MOST_MISFIT; }
  DEVICE int tolerance() const {
    int rise = 0;
    for (int c = 0; c < 3; ++c) {
      int total = 0;
      for (int t = 1; t < 6; ++t) total += abs(coefficients[3 * t + c]);
      rise = max(rise, total >> 8);
    }
    return BASE_NOISE + 2 * misfit + rise / CURVE_SLACK;
  }
  DEVICE int smooth_bend() const { return BASE_NOISE + 2 * noise; }
  DEVICE int least_threshold() const {
    return BASE_NOISE + max(5 * grain / 2 + noise + misfit * misfit, BASE_NOISE);
  }
  DEVICE int clear_contrast() const { return LEAST_CONTRAST + 2 * noise + 4 * misfit * misfit; }
};
