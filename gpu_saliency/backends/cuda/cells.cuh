// The grid of cells and the choice among nine centres, as in numpy/cells.py.

// Where part `index` of `parts` equal parts starts. Sides are below 2^16, so this fits 32 bits.
DEVICE int boundary(int length, int parts, int index) {
  return ((u32)length * index + (parts - 1) / 2) / parts;
}

DEVICE int part_of(int length, int parts, int position) {
  return (2u * position + 1) * parts / (2u * length);
}

// Positions in steps of 1 / cell_units of a cell. `fine_at` gives them in 32.32 fixed point, and
// grows by 2 * step from one pixel to the next.
struct Axis {
  u64 step;
  DEVICE Axis(int length, int cells, int cell_units)
      : step(((u64)(cells * cell_units) << 31) / length) {}
  DEVICE u64 fine_at(int pixel) const { return (2u * pixel + 1) * step; }
  DEVICE int at(int pixel) const { return (int)(fine_at(pixel) >> 32); }
};

// A pixel's key for a centre is 16 times their squared distance, less a term that all centres
// share, plus the centre's place among the nine. The least key wins. ABSENT is added for a centre
// that is empty or outside the grid: it exceeds every real key, and three of it fit 32 bits.
#define ABSENT (1 << 29)

// A superpixel's centre, with the factors of a key already multiplied in.
struct __align__(8) Center {
  int color[3], norm;  // -32 times L, a and b, and 16 times the sum of their squares
  int x, y;            // 4 times the position
};

// An empty superpixel's centre is put at its cell's corner, so that its keys cannot overflow.
DEVICE Center center_of(int cell, const int (&mean)[5], bool is_empty, int columns,
                        int cell_units) {
  if (is_empty)
    return {{}, ABSENT, cell % columns * 4 * cell_units, cell / columns * 4 * cell_units};
  const int norm = mean[0] * mean[0] + mean[1] * mean[1] + mean[2] * mean[2];
  return {{-32 * mean[0], -32 * mean[1], -32 * mean[2]}, 16 * norm, 4 * mean[3], 4 * mean[4]};
}

// Calls `visit(place, id, penalty)` for the nine cells around one. A cell outside the grid has the
// id of the nearest one inside, and a penalty of ABSENT or twice that.
template <class Visit>
DEVICE void for_each_candidate(int column, int row, int columns, int rows, Visit visit) {
#pragma unroll
  for (int down = 0; down < 3; ++down)
#pragma unroll
    for (int across = 0; across < 3; ++across) {
      const bool has_row = down == 1 || (down ? row + 1 < rows : row > 0);
      const bool has_column = across == 1 || (across ? column + 1 < columns : column > 0);
      const int y = has_row ? row + down - 1 : row, x = has_column ? column + across - 1 : column;
      visit(4 * down + across, y * columns + x, (has_row ? 0 : ABSENT) + (has_column ? 0 : ABSENT));
    }
}

// The nine centres for the pixels of one column of one cell, held in registers. Positions count
// from the column's first pixel (x, y), so a key takes four multiply-adds and fits 32 bits.
struct Candidates {
  int weights[9][4], bias[9];

  DEVICE Candidates(const Center* centers, int column, int row, int columns, int rows, int x,
                    int y) {
    for_each_candidate(column, row, columns, rows, [&](int place, int id, int penalty) {
      const int k = place - place / 4;
      const Center center = centers[id];
      const int across = center.x - 4 * x, down = weights[k][3] = center.y - 4 * y;
#pragma unroll
      for (int c = 0; c < 3; ++c) weights[k][c] = center.color[c];
      bias[k] = across * across + down * down + (center.norm + penalty + place);
    });
  }

  // Returns the place, as 4 * row + column, of the nearest centre to a pixel `below` (x, y).
  DEVICE int nearest(const Color& lab, int below) const {
    const int factors[4] = {lab.channel[0], lab.channel[1], lab.channel[2], -8 * below};
    int least = LARGEST_INT;
#pragma unroll
    for (int k = 0; k < 9; ++k) {
      int key = bias[k];
#pragma unroll
      for (int i = 0; i < 4; ++i) key += weights[k][i] * factors[i];
      least = min(least, key);
    }
    return least & 15;
  }
};
