// The frame of a kernel that fused.py writes from a step of a method. A block for each image. A row
// of a table is an array in each thread, with an item for every THREADS-th superpixel.
#include "common.cuh"

#define THREADS 512
#define EACH_ITEM _Pragma("unroll") for (int i = 0; i < ITEMS; ++i)

// fused.py defines ITEMS.
typedef float Row[ITEMS];

DEVICE int node_of(int item) { return item * THREADS + threadIdx.x; }

template <class T>
DEVICE void load(Row& row, const T* from, int nodes) {
  EACH_ITEM row[i] = node_of(i) < nodes ? (float)from[node_of(i)] : 0;
}

DEVICE void store(const Row& row, float* to, int nodes) {
  EACH_ITEM if (node_of(i) < nodes) to[node_of(i)] = row[i];
}

// As in numpy/rows.py. Every item gets the mean.
DEVICE void mean(Row& result, const Row& values, const Row& members, int nodes) {
  float sum = 0, total = 0;
  EACH_ITEM if (node_of(i) < nodes) sum += values[i] * members[i], total += members[i];
  sum = block_reduce<THREADS>(sum, Sum()), total = block_reduce<THREADS>(total, Sum());
  EACH_ITEM result[i] = total > 0 ? sum / total : sum;
}

// As in numpy/rows.py.
DEVICE void stretch(Row& result, const Row& values, const Row& members, int nodes) {
  float low = LARGEST_FLOAT, high = -LARGEST_FLOAT;
  EACH_ITEM if (node_of(i) < nodes && members[i] > 0)
    low = min(low, values[i]), high = max(high, values[i]);
  low = block_reduce<THREADS>(low, Least()), high = block_reduce<THREADS>(high, Greatest());
  const bool varies = has_span(low, high);
  EACH_ITEM result[i] = varies && members[i] > 0 ? (values[i] - low) / (high - low) : 0;
}
