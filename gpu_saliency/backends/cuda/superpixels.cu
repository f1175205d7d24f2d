// The working image, and SLIC on a fixed grid: numpy/superpixels.py.
#include "common.cuh"
#include "color.cuh"
#include "cells.cuh"

#define THREADS 256
// Tables in global memory need more registers, which fewer threads leave.
#define SLIC_THREADS (SPILL ? 512 : 768)

DEVICE int2 fit(int width, int height, int most) {
  if ((i64)width * height <= most) return make_int2(width, height);
  const int shorter = min(width, height), longer = max(width, height);
  // The square is at most 2^20, where a correctly rounded float root truncates exactly.
  const int root = (int)sqrtf((float)((i64)4 * most * shorter / longer));
  const int new_short = min(max((root + 1) / 2, 1), shorter),
            new_long = min(most / new_short, longer);
  return width >= height ? make_int2(new_long, new_short) : make_int2(new_short, new_long);
}

// A thread for each image.
extern "C" __global__ void __launch_bounds__(THREADS)
lay_grids(const Window* windows, int images, int most_pixels, int most_cells, Grid* grids) {
  const int image = blockIdx.x * THREADS + threadIdx.x;
  if (image >= images) return;
  const Window window = windows[image];
  const int2 size = fit(window.width, window.height, most_pixels);
  const int2 cells = fit(size.x, size.y, most_cells);
  grids[image] = {window, size.x, size.y, cells.x, cells.y};
}

// A team of lanes walks down `run` rows of one column of the working image, and its lanes share out
// the rows of each box. Teams of more than one let a single large image fill the GPU. The working
// image must start as zeros. blockIdx.y is the image.
extern "C" __global__ void __launch_bounds__(THREADS)
downscale(const u8* __restrict__ pixels, const Layout* layouts, const Grid* grids,
          const u16* __restrict__ lab_tables, int capacity, int team_bits, int run,
          u16* __restrict__ lab) {
  const Layout layout = layouts[blockIdx.y];
  const Grid grid = grids[blockIdx.y];
  const Window window = grid.window;
  const u32 team = 1 << team_bits, member = threadIdx.x & (team - 1), pitch = layout.width;
  const u32 lanes = (grid.height + run - 1) / run * grid.width << team_bits;
  if (blockIdx.x * THREADS >= lanes) return;
  const SharedTables tables = share_tables<THREADS>(lab_tables);
  lab += (i64)blockIdx.y * 3 * capacity;
  __syncthreads();  // the tables are whole

#pragma unroll 1
  for (u32 first = blockIdx.x * THREADS + 32 * warp_index(); first < lanes;
       first += gridDim.x * THREADS) {
    const u32 item = (first + lane_index()) >> team_bits;
    const u32 x = item % grid.width, first_row = item / grid.width * run;
    const u32 left = boundary(window.width, grid.width, x);
    const u32 width = boundary(window.width, grid.width, x + 1) - left;
    const i64 origin = layout.first + window.top * layout.width + window.left + left;
    u32 top = boundary(window.height, grid.height, first_row);
#pragma unroll 1
    for (u32 y = first_row; y < first_row + run; ++y) {
      const u32 bottom = y < grid.height ? boundary(window.height, grid.height, y + 1) : top;
      u32 sums[3] = {};
#pragma unroll 1
      for (u32 row = top + member; row < bottom; row += team)
        add_run(pixels, origin + row * pitch, width, sums);
#pragma unroll 1
      for (int distance = team / 2; distance > 0; distance /= 2)
#pragma unroll
        for (int c = 0; c < 3; ++c) sums[c] += __shfl_xor_sync(ALL_LANES, sums[c], distance);
      const u32 area = width * (bottom - top);
      top = bottom;
      if (member != 0 || area == 0) continue;
      const Color color = tables.fixed_lab((sums[0] + area / 2) / area, (sums[1] + area / 2) / area,
                                           (sums[2] + area / 2) / area);
#pragma unroll
      for (u32 c = 0; c < 3; ++c) lab[c * capacity + y * grid.width + x] = color.channel[c];
    }
  }
}

// One image's SLIC. A thread walks down one column of one cell at a time, so that the nine centres
// stay in its registers and a warp's loads are side by side.
struct Clustering {
  const u16* lab;
  int plane, width, height, columns, rows;
  Axis across, down;
  Center* centers;
  int* sums;  // for each superpixel: of L, a, b, x and y, and its area

  // Calls `visit(x, top, bottom, column, row)` for this thread's columns of cells.
  template <class Visit>
  DEVICE void for_each_column(Visit visit) const {
#pragma unroll 1
    for (int item = threadIdx.x; item < rows * width; item += SLIC_THREADS) {
      const int row = (u32)item / width, x = item - row * width;
      visit(x, boundary(height, rows, row), boundary(height, rows, row + 1),
            part_of(width, columns, x), row);
    }
  }

  // Adds a column's pixels to the superpixels that `label_of(index, color, below)` gives them. The
  // sums stay in registers while the label does, which in most columns is all the way.
  template <class LabelOf>
  DEVICE void add_column(int x, int top, int bottom, LabelOf label_of) const {
    const int x_position = across.at(x), top_position = down.at(top);
    int held = 0, totals[4] = {}, area = 0;
    const auto release = [&] {
      int* total = sums + 6 * held;
#pragma unroll
      for (int c = 0; c < 3; ++c) atomicAdd(total + c, totals[c]);
      atomicAdd(total + 3, area * x_position);
      atomicAdd(total + 4, area * top_position + totals[3]);
      atomicAdd(total + 5, area);
    };
    u64 below = (u32)down.fine_at(top);
#pragma unroll 1
    for (int index = top * width + x; index < bottom * width; index += width) {
      const Color color = {{lab[index], lab[index + plane], lab[index + 2 * plane]}};
      const int label = label_of(index, color, (int)(below >> 32));
      if (label != held && area > 0) {
        release();
        totals[0] = totals[1] = totals[2] = totals[3] = area = 0;
      }
      held = label;
#pragma unroll
      for (int c = 0; c < 3; ++c) totals[c] += color.channel[c];
      totals[3] += (int)(below >> 32), ++area, below += 2 * down.step;
    }
    release();
  }

  DEVICE void add_to_own_cells() const {
    for_each_column([&](int x, int top, int bottom, int column, int row) {
      const int cell = row * columns + column;
      add_column(x, top, bottom, [&](int, const Color&, int) { return cell; });
    });
  }

  // Also writes the labels, unless they are null.
  DEVICE void add_to_nearest_centers(short* labels) const {
    for_each_column([&](int x, int top, int bottom, int column, int row) {
      const Candidates candidates(centers, column, row, columns, rows, across.at(x), down.at(top));
      const int first_candidate = (row - 1) * columns + column - 1;
      add_column(x, top, bottom, [&](int index, const Color& color, int below) {
        const int place = candidates.nearest(color, below);
        const int label = first_candidate + place + (place >> 2) * (columns - 4);
        if (labels) labels[index] = label;
        return label;
      });
    });
  }

  DEVICE u32 mean(int id, int dimension) const {
    const u32 area = sums[6 * id + 5];
    return (sums[6 * id + dimension] + area / 2) / max(area, 1u);
  }

  // Sets the bit of each pair of superpixels that touch in one of its two rows, and the sides.
  DEVICE void find_neighbors(const short* labels, u32* touching, int words, int* sides) const {
    for_each_column([&](int x, int top, int bottom, int, int) {
      const int side = (x == 0) * SIDE_LEFT | (x == width - 1) * SIDE_RIGHT;
      const short* pixel = labels + top * width + x;
      int above = pixel[top > 0 ? -width : 0], above_right = -1;
      if (top == 0) atomicOr(sides + above, SIDE_TOP);
#pragma unroll 1
      for (int y = top; y < bottom; ++y, pixel += width) {
        const u32 own = pixel[0], right = pixel[x < width - 1];
        const auto join = [&](u32 id) {
          atomicOr(touching + (id * words + own / 32), 1u << own % 32);
        };
        if (own != above) join(above);
        if (own != right && (own != above || right != above_right)) join(right);
        if (side) atomicOr(sides + own, side);
        above = own, above_right = right;
      }
      if (bottom == height) atomicOr(sides + above, SIDE_BOTTOM);
    });
  }
};

// A block for each image, through all iterations.
extern "C" __global__ void __launch_bounds__(SLIC_THREADS)
slic(const u16* __restrict__ lab, const Grid* grids, int pixels, int cells, int cell_units,
     int iterations, short* labels, int* final_centers, float* areas, float* colors,
     float* positions, int* sides, u32* touching, int* spill) {
  int* tables = workspace(spill, 12 * cells);
  const i64 image = blockIdx.x;
  const Grid grid = grids[image];
  const Clustering clustering = {
      lab + image * 3 * pixels, pixels, grid.width, grid.height, grid.columns, grid.rows,
      Axis(grid.width, grid.columns, cell_units), Axis(grid.height, grid.rows, cell_units),
      (Center*)tables, tables + 6 * cells};
  int* sums = clustering.sums;
  labels += image * pixels;

  for (int i = threadIdx.x; i < 6 * cells; i += SLIC_THREADS) sums[i] = 0;
  __syncthreads();  // the sums are clear
  clustering.add_to_own_cells();
  for (int left = iterations; left > 0; --left) {
    __syncthreads();  // the sums are whole
#pragma unroll 1
    for (int id = threadIdx.x; id < grid.columns * grid.rows; id += SLIC_THREADS) {
      int center[5];
#pragma unroll
      for (int d = 0; d < 5; ++d) center[d] = clustering.mean(id, d), sums[6 * id + d] = 0;
      const bool is_empty = sums[6 * id + 5] == 0;
      clustering.centers[id] = center_of(id, center, is_empty, grid.columns, cell_units);
      sums[6 * id + 5] = 0;
    }
    __syncthreads();  // the centres are placed, and the sums are clear
    clustering.add_to_nearest_centers(left == 1 ? labels : nullptr);
  }
  __syncthreads();  // the sums and the labels are whole

  for (int id = threadIdx.x; id < cells; id += SLIC_THREADS) {
    const float area = areas[image * cells + id] = sums[6 * id + 5];
#pragma unroll
    for (int d = 0; d < 5; ++d) {
      final_centers[(image * 5 + d) * cells + id] = clustering.mean(id, d);
      const float mean = (float)sums[6 * id + d] / max(area, 1.0f);
      if (d < 3)
        colors[(image * 3 + d) * cells + id] =
            mean / LAB_UNITS - (d > 0 && area > 0 ? CHROMA_OFFSET : 0);
      else
        positions[(image * 2 + d - 3) * cells + id] =
            mean / ((d == 3 ? grid.columns : grid.rows) * cell_units);
    }
  }
  for (int i = grid.width * grid.height + threadIdx.x; i < pixels; i += SLIC_THREADS) labels[i] = 0;

  const int words = (cells + 31) / 32;
  sides += image * cells, touching += image * cells * words;
  for (int i = threadIdx.x; i < cells; i += SLIC_THREADS) sides[i] = 0;
  for (int i = threadIdx.x; i < cells * words; i += SLIC_THREADS) touching[i] = 0;
  __syncthreads();  // the two tables are clear
  clustering.find_neighbors(labels, touching, words, sides);
  __syncthreads();  // every pair has one of its two bits
  for (int i = threadIdx.x; i < cells * words; i += SLIC_THREADS) {
    const u32 one = (u32)i / words;
    for_each_bit(((volatile u32*)touching)[i], 32 * (i - one * words), [&](int other) {
      atomicOr(touching + (other * words + one / 32), 1u << one % 32);
    });
  }
}

// A block for each plane of each image.
extern "C" __global__ void __launch_bounds__(THREADS)
superpixel_means(const u8* __restrict__ planes, const short* __restrict__ labels,
                 const float* areas, const Grid* grids, int rows, int pixels, int cells,
                 float* means) {
  int* sums = workspace(nullptr, cells);
  const i64 plane = blockIdx.x, image = plane / rows;
  for (int id = threadIdx.x; id < cells; id += THREADS) sums[id] = 0;
  __syncthreads();  // the sums are clear
  const int count = grids[image].width * grids[image].height;
#pragma unroll 4
  for (int i = threadIdx.x; i < count; i += THREADS)
    atomicAdd(sums + labels[image * pixels + i], (int)planes[plane * pixels + i]);
  __syncthreads();  // the sums are whole
  for (int id = threadIdx.x; id < cells; id += THREADS)
    means[plane * cells + id] = (float)sums[id] / max(areas[image * cells + id], 1.0f);
}
