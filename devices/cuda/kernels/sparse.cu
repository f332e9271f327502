// The steps of sparse attention that need no tensor cores: selecting and pooling entries.
#include "ranking.cuh"

// The queries are the gates, and the keys the values. An entry is both, as f32.
struct Pooling : Paging {
  Heads bias;
  float* out;
  int32_t block_length, out_size;
};

namespace {

// The sum of v over the lanes before this one. v becomes the sum over all.
DEVICE uint32_t sum_before_lane(uint32_t& v) {
  uint32_t before = 0;
#pragma unroll
  for (int mask = 1; mask < 32; mask *= 2) {
    const uint32_t other = shuffle_xor(v, mask);
    before += lane_index() & mask ? other : 0, v += other;
  }
  return before;
}

// The sum of v over the threads before this one. It uses 128 bytes of shared memory.
DEVICE uint32_t sum_before_thread(uint32_t v) {
  const uint32_t before = sum_before_lane(v);
  uint32_t of_warp = float_bits(exchange_between_warps(bits_float(v), 0));
  if (lane_index() >= warp_index()) of_warp = 0;
  sum_before_lane(of_warp);
  return before + of_warp;
}

// The rank of the least score that is selected, and how many of that rank are.
struct Threshold {
  uint32_t rank, ties;
};

constexpr int digit_bits = 11, digits = 1 << digit_bits;

// Finds the threshold a digit at a time, by counting the scores that begin as it does.
DEVICE Threshold find_threshold(const float* scores, int length, int count) {
  Threshold* found = (Threshold*)(shared_memory() + 128);
  uint32_t* counts = (uint32_t*)(found + 1);
  const int share = digits / blockDim.x, highest = digits - 1 - threadIdx.x * share;
  Threshold t = {0, uint32_t(count)};
#pragma unroll 1
  for (int shift = 2 * digit_bits; shift >= 0; shift -= digit_bits) {
    for (int i = threadIdx.x; i < digits; i += blockDim.x) counts[i] = 0;
    sync_block();
#pragma unroll 4
    for (int i = threadIdx.x; i < length; i += blockDim.x) {
      const uint32_t start = rank_of(scores[i]) >> shift;
      if (start >> digit_bits == t.rank) atomic_add(counts + start % digits, 1);
    }
    sync_block();
    uint32_t own = 0;
    for (int i = 0; i < share; i++) own += counts[highest - i];
    uint32_t greater = sum_before_thread(own);
    if (greater < t.ties && greater + own >= t.ties) {
      int digit = highest;
      while (greater + counts[digit] < t.ties) greater += counts[digit--];
      *found = {t.rank << digit_bits | digit, t.ties - greater};
    }
    sync_block();
    t = *found;
  }
  return t;
}

}  // namespace

// A block, whose size is a power of two, lists the best entries of one row in their order.
KERNEL(rank_entries, Indexing, 1024, 1) {
  const int row = p.first_row + blockIdx.x, length = contested(p, row);
  int32_t* out = p.out + int64_t(row) * p.count;
  if (length == 0) {
    const int ended = misplaced(p, row) ? 0 : blocks_ended(p, row);
    for (int i = threadIdx.x; i < p.count; i += blockDim.x) out[i] = i < ended ? i : -1;
    return;
  }
  const float* scores = scores_of(p);
  const Threshold t = find_threshold(scores, length, p.count);

  // Each warp takes a run of the scores. It counts what it selects, and then writes it.
  const int share = (length + blockDim.x - 1) / blockDim.x * 32, start = warp_index() * share + lane_index();
  auto rank = [&](int i) { return i < length ? rank_of(scores[i]) : 0; };
  uint32_t greater = 0, ties = 0;
#pragma unroll 4
  for (int i = start; i < start + share; i += 32) greater += rank(i) > t.rank, ties += rank(i) == t.rank;
  auto before_warp = [](uint32_t own) {
    const uint32_t before = sum_before_thread(own);
    return before - sum_before_lane(own);
  };
  greater = before_warp(greater), ties = before_warp(ties);
#pragma unroll 1
  for (int i = start; i < start + share; i += 32) {
    const uint32_t own = rank(i);
    uint32_t both = (own > t.rank) << 16 | (own == t.rank);
    const uint32_t before = sum_before_lane(both), earlier_ties = ties + before % 65536;
    if (own > t.rank || (own == t.rank && earlier_ties < t.ties)) out[greater + before / 65536 + min(earlier_ties, t.ties)] = i;
    greater += both / 65536, ties += both % 65536;
  }
}

// Block (row, y) stores some of a row's gates and values.
KERNEL(store_gates, Pooling, 256, 1) {
  const int row = blockIdx.x, i = blockIdx.y * blockDim.x + threadIdx.x, position = p.positions[row];
  if (i >= p.size || misplaced(p, row)) return;
  float* entry = (float*)entry_of(p, p.sequences[row], position, 0);
  if (!entry) return;
  entry[i] = p.queries.at(row, 0)[i] + p.bias.at(position % p.block_length, 0)[i];
  entry[p.size + i] = p.keys.at(row, 0)[i];
}

// Block (row, y) pools 32 channels. Its warps take the positions by turns.
KERNEL(pool_block, Pooling, 256, 1) {
  const int row = blockIdx.x, warps = blockDim.x / 32, channel = min(int(blockIdx.y) * 32 + lane_index(), p.out_size - 1);
  const bool writes = warp_index() == 0 && int(blockIdx.y) * 32 + lane_index() < p.out_size;
  float* out = p.out + int64_t(row) * p.out_size + channel;
  if (misplaced(p, row) || blocks_ended(p, row) % p.block_length != 0) {
    if (writes) *out = 0;
    return;
  }
  struct Pool {
    float top, total, sum;

    DEVICE void add(Pool other) {
      const float best = fmaxf(top, other.top), a = fast_exp2((top - best) * log2_e), b = fast_exp2((other.top - best) * log2_e);
      top = best, total = total * a + other.total * b, sum = sum * a + other.sum * b;
    }
  } pool = {-3e38f, 0, 0};
  const int end = blocks_ended(p, row), pooled = min(end, p.block_length * (p.size / p.out_size));
#pragma unroll 2
  for (int back = 1 + warp_index(); back <= pooled; back += warps) {
    const float* entry = (const float*)entry_of(p, p.sequences[row], end - back, 0);
    const int i = back <= p.block_length ? p.size - p.out_size + channel : channel;
    if (entry) pool.add({entry[i], 1, entry[p.size + i]});
  }
  Pool* pools = (Pool*)shared_memory();
  pools[threadIdx.x] = pool;
  sync_block();
  if (!writes) return;
  for (int warp = 1; warp < warps; warp++) pool.add(pools[32 * warp + lane_index()]);
  *out = pool.sum / pool.total;
}
