// From a histogram to each colour's saliency: Eq. 3, 4 and 9 to 12 of FASA.
// A block for each image, and a thread or a team of threads for each colour that occurs in it.
#include "common.cuh"

#define THREADS 512
#define TEAM 4  // lanes that share one colour's partners

// ratings.py reserves room for one of these for each bin. The odd size spreads them over the banks.
struct Entry {
  int bin, owner;  // owner: the kept entry that this one counts towards
  int color[3];
  u32 pixels;
  float weight;              // pixels, those of the entries it owns included
  float mean[2], spread[2];  // of x and y; spread is the sum of squared deviations
  float rating;              // probability times contrast
  int kept;
};

DEVICE int squared_distance(const int (&color)[3], const Entry& other) {
  int sum = 0;
#pragma unroll
  for (int c = 0; c < 3; ++c) sum += (color[c] - other.color[c]) * (color[c] - other.color[c]);
  return sum;
}

// Lists the bins that have pixels, in order, and returns their number to the calling warp.
DEVICE int list_used_bins(const i64* counts, int capacity, Entry* entries) {
  int used = 0;
#pragma unroll 4
  for (int first = 0; first < capacity; first += 32) {
    const int bin = first + lane_index();
    const bool occurs = bin < capacity && counts[bin] > 0;
    const u32 votes = __ballot_sync(ALL_LANES, occurs);
    if (occurs) entries[used + __popc(votes & ((1u << lane_index()) - 1))].bin = bin;
    used += __popc(votes);
  }
  return used;
}

// Keeps the commonest colours that cover the pixels, and gives each other its nearest kept one.
DEVICE void keep_common(Entry* entries, int used, i64 pixels, int coverage_ppm) {
  for (int k = threadIdx.x; k < used; k += THREADS) {
    const u32 own = entries[k].pixels;
    i64 before = 0;
    for (int j = 0; j < used; ++j)
      if (entries[j].pixels > own || (entries[j].pixels == own && j < k))
        before += entries[j].pixels;
    entries[k].kept = before * 1000000 < coverage_ppm * pixels;
  }
  __syncthreads();  // all are marked
  for (int k = threadIdx.x; k < used; k += THREADS) {
    if (entries[k].kept) continue;
    int least = LARGEST_INT;
    for (int j = 0; j < used; ++j) {
      const int distance = squared_distance(entries[k].color, entries[j]);
      if (entries[j].kept && distance < least) least = distance, entries[k].owner = j;
    }
  }
  __syncthreads();  // all have owners
}

// Turns raw sums into a mean and a spread while they are integers, so that nothing cancels.
DEVICE void pool_moments(Entry* entries, int k, int from, int to, const i64* sums, int capacity) {
  u64 pooled[5] = {};
  for (int j = from; j < to; ++j) {
    if (entries[j].owner != k) continue;
#pragma unroll
    for (int i = 0; i < 5; ++i) pooled[i] += sums[i * capacity + entries[j].bin];
  }
  const float weight = (float)pooled[0];
  entries[k].weight = weight;
#pragma unroll
  for (int axis = 0; axis < 2; ++axis) {
    const u64 sum = pooled[1 + axis], whole = sum / pooled[0], rest = sum % pooled[0];
    entries[k].mean[axis] = (float)whole + (float)rest / weight;
    entries[k].spread[axis] =
        (float)(pooled[3 + axis] - whole * (sum + rest)) - squared((float)rest) / weight;
  }
}

// Eq. 9 and 10: the squared Mahalanobis distance from the usual size and place of an object.
DEVICE float distance_from_prior(const float (&shape)[4]) {
  constexpr float mean[4] = PRIOR_MEAN, precision[4][4] = PRIOR_PRECISION;
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 4; ++j)
      sum += (shape[i] - mean[i]) * precision[i][j] * (shape[j] - mean[j]);
  return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
rate_colors(const Layout* layouts, const int* ranges, const i64* sums, int steps, float most_sigma,
            float sigma_per_range, int coverage_ppm, int heavy_tails, float probability_floor,
            float* saliency, float* probability, float* contrast, float* rectangles, int* owners,
            int* spill) {
  __shared__ int used_count;
  const int capacity = steps * steps * steps;
  const i64 image = blockIdx.x;
  Entry* entries = (Entry*)workspace(spill, capacity * (int)(sizeof(Entry) / 4));
  const Layout layout = layouts[image];
  const i64 pixels = layout.width * layout.height;
  ranges += 6 * image, sums += 5 * capacity * image, rectangles += 4 * capacity * image;
  saliency += capacity * image, probability += capacity * image;
  contrast += capacity * image, owners += capacity * image;

  for (int bin = threadIdx.x; bin < capacity; bin += THREADS) {
    saliency[bin] = probability[bin] = contrast[bin] = 0, owners[bin] = 0;
    for (int i = 0; i < 4; ++i) rectangles[i * capacity + bin] = 0;
  }
  if (warp_index() == 0) {
    const int count = list_used_bins(sums, capacity, entries);
    if (lane_index() == 0) used_count = count;
  }
  __syncthreads();  // the list is whole, and the results are cleared
  const int used = used_count;

  for (int k = threadIdx.x; k < used; k += THREADS) {
    constexpr int gains[3] = LAB_GAINS;
    Entry& entry = entries[k];
    entry.pixels = (u32)sums[entry.bin], entry.owner = k, entry.kept = 1;
    int digits = entry.bin;
#pragma unroll
    for (int c = 2; c >= 0; --c, digits /= steps) {
      const u32 span = (u32)(ranges[3 + c] - ranges[c] + 1) * gains[c] * COLOR_UNITS;
      entry.color[c] = digits % steps * (int)(span / steps >> CURVE_BITS);
    }
  }
  __syncthreads();  // every colour is known
  const bool drops = coverage_ppm < 1000000;
  if (drops) keep_common(entries, used, pixels, coverage_ppm);

  int low[3] = {LARGEST_INT, LARGEST_INT, LARGEST_INT}, high[3] = {}, widest = 0;
  for (int k = threadIdx.x; k < used; k += THREADS) {
    if (!entries[k].kept) continue;
    pool_moments(entries, k, drops ? 0 : k, drops ? used : k + 1, sums, capacity);
#pragma unroll
    for (int c = 0; c < 3; ++c)
      low[c] = min(low[c], entries[k].color[c]), high[c] = max(high[c], entries[k].color[c]);
  }
#pragma unroll
  for (int c = 0; c < 3; ++c) {  // These barriers also make the moments whole.
    const int lowest = block_reduce<THREADS>(low[c], Least());
    widest = max(widest, block_reduce<THREADS>(high[c], Greatest()) - lowest);
  }
  const float sigma = max(min(most_sigma * COLOR_UNITS, sigma_per_range * widest), 1.0f);
  const float falloff = -0.5f * LOG2_E / squared(sigma);
  const int member = threadIdx.x % TEAM;

  // A team without a colour repeats the last one, so that whole warps reach the reductions.
  for (int first = warp_index() * (32 / TEAM); first < used; first += THREADS / TEAM) {
    const int wanted = first + lane_index() / TEAM, k = min(wanted, used - 1);
    const int color[3] = {entries[k].color[0], entries[k].color[1], entries[k].color[2]};
    const Entry& owner = entries[entries[k].owner];  // Only a kept colour has moments.
    const float own_mean[2] = {owner.mean[0], owner.mean[1]};
    float total = 0, difference = 0, shift[2] = {}, spread[2] = {};
    for (int j = member; j < used; j += TEAM) {
      const Entry& other = entries[j];
      if (!other.kept) continue;
      const float distance = (float)squared_distance(color, other);
      const float similarity = exp2f(falloff * distance);  // Eq. 3
      total += similarity * other.weight;
      difference += sqrtf(distance) * other.weight;  // Eq. 11
#pragma unroll
      for (int axis = 0; axis < 2; ++axis) {  // Eq. 4, measured from this colour's own mean
        const float offset = other.mean[axis] - own_mean[axis];
        shift[axis] += similarity * other.weight * offset;
        spread[axis] += similarity * (other.spread[axis] + other.weight * squared(offset));
      }
    }
    total = team_reduce<TEAM>(total, Sum()), difference = team_reduce<TEAM>(difference, Sum());
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
      shift[axis] = team_reduce<TEAM>(shift[axis], Sum());
      spread[axis] = team_reduce<TEAM>(spread[axis], Sum());
    }
    if (member != 0 || wanted >= used || !entries[k].kept) continue;
    const int bin = entries[k].bin;
    float shape[4];
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
      const float side = (float)(axis ? layout.height : layout.width);
      const float center = own_mean[axis] + shift[axis] / total;
      const float variance = max(spread[axis] / total - squared(shift[axis] / total), 0.0f);
      rectangles[axis * capacity + bin] = center;
      rectangles[(2 + axis) * capacity + bin] = variance;
      shape[axis] = sqrtf(12 * variance) / side, shape[2 + axis] = center / side - 0.5f;
    }
    const float half = 0.5f * distance_from_prior(shape), tail = 1 / (1 + half);
    probability[bin] = (heavy_tails ? tail * tail * tail : expf(-half)) + probability_floor;
    contrast[bin] = difference / ((float)pixels * COLOR_UNITS);
    entries[k].rating = probability[bin] * contrast[bin];
  }
  __syncthreads();  // every kept colour is rated

  for (int first = warp_index() * (32 / TEAM); first < used; first += THREADS / TEAM) {
    const int wanted = first + lane_index() / TEAM, k = min(wanted, used - 1);
    const Entry& owner = entries[entries[k].owner];
    const int color[3] = {owner.color[0], owner.color[1], owner.color[2]}, bin = entries[k].bin;
    float total = 0, rating = 0;
    for (int j = member; j < used; j += TEAM) {  // Eq. 12
      if (!entries[j].kept) continue;
      const float similarity = exp2f(falloff * (float)squared_distance(color, entries[j]));
      total += similarity, rating += similarity * entries[j].rating;
    }
    total = team_reduce<TEAM>(total, Sum()), rating = team_reduce<TEAM>(rating, Sum());
    if (member != 0 || wanted >= used) continue;
    saliency[bin] = rating / total, owners[bin] = owner.bin;
    if (bin == owner.bin) continue;
    probability[bin] = probability[owner.bin], contrast[bin] = contrast[owner.bin];
    for (int i = 0; i < 4; ++i)
      rectangles[i * capacity + bin] = rectangles[i * capacity + owner.bin];
  }
}
