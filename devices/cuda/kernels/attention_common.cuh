// What the kernels of attention share: what a row sees, and how its queries and a
// Q8_0 cache become f16 for tensor cores without overflowing.
#pragma once
#include "paging.cuh"

struct Attention : Paging {
  Heads values, prior;  // either may be null
  float* out;
  int32_t* ends;  // the last position that each row sees, or null for its own
  const int32_t* selected;
  int64_t selected_stride;
  const float *sinks, *frequencies;
  float* partials;     // what the splits of a row exchange
  uint32_t* arrivals;  // zeros, and left as zeros
  float scale, soft_cap;
  int32_t window;
  int32_t bidirectional;  // the ends are found as rows are stored

  // For the kernels of attention.cuh.
  int32_t pairs, halves;  // of RoPE, which is off without pairs
  int32_t stores;         // attend_row also does store_rows' work, for a single row
  int32_t settled;        // no kernel writes the indices or the frequencies

  // For those of attention_entries.cuh.
  int32_t entry_size, value_start, value_size;  // elements
  int32_t selected_count, partial;
  int32_t block_queries, by_row, splits;
};

namespace {

// The entries that a row sees or, with a selection, the places in that.
struct Sight {
  int sequence, first, last;

  DEVICE bool empty() const { return last < first; }

  // Grows to cover other too, unless that would cover what neither does.
  DEVICE bool absorb(Sight other) {
    if (empty() || other.empty() || other.sequence != sequence || other.first - 1 > last || first - 1 > other.last) return false;
    first = min(first, other.first), last = max(last, other.last);
    return true;
  }
};

// A row sees nothing if its indices are wrong. `ended` counts the entries up to its own.
DEVICE Sight sight_of(const Attention& p, int row, int ended) {
  const int last = p.ends ? p.ends[row] : ended - 1;
  if (misplaced(p, row) || (p.ends && (past_table(p, last) || p.fault.outside(ended - 1, last + int64_t(1))))) return {0, 0, -1};
  return {p.sequences[row], p.window ? max(0, ended - p.window) : 0, last};
}

// The first warp of block (row, 0) finds how far ahead the row sees in this run.
DEVICE void find_end(const Attention& p, int row) {
  if (!p.bidirectional || blockIdx.y > 0 || warp_index() > 0) return;
  int end = p.positions[row];
  for (int other = lane_index(); other < p.rows; other += 32) {
    if (p.sequences[other] == p.sequences[row]) end = max(end, p.positions[other]);
  }
#pragma unroll
  for (int mask = 16; mask > 0; mask /= 2) end = max(end, int(shuffle_xor(end, mask)));
  if (lane_index() == 0) p.ends[row] = p.window ? min(int64_t(end), int64_t(p.positions[row]) + p.window - 1) : end;
}

// A scaled score under the soft cap. Both are in units of log 2.
DEVICE float capped(const Attention& p, float score) {
  const float growth = fast_exp2(2 * score * fast_reciprocal(p.soft_cap));
  return p.soft_cap * log2_e * (1 - 2 * fast_reciprocal(1 + growth));
}

// Queries as f16 in shared memory, padded to spread them over its banks. Each is
// divided by a power of two, its unit, which brings it well within f16's range.
struct Queries {
  uint16_t* data;
  int length;  // a multiple of 64

  DEVICE uint16_t* of(int query) const { return data + query * (length + 32); }
  DEVICE float& unit(int query) const { return *(float*)(of(query) + length); }
  DEVICE uint4 fragment(int query, int chunk) const { return *(const uint4*)(of(query) + 32 * chunk + lane_index() % 4 * 8); }
};

// Eight lanes find the unit of a query, which leaves room for RoPE to turn it.
template <int Batch>
DEVICE float find_unit(const float* query, int size) {
  float top = 0;
#pragma unroll 1
  for (int start = 0; start < size; start += 8 * Batch) {
#pragma unroll
    for (int j = 0; j < Batch; j++) top = fmaxf(top, fabsf(query[min(start + 8 * j + lane_index() % 8, size - 1)]));
  }
  const uint32_t exponent = float_bits(lanes_max<8>(top)) >> 23;
  return bits_float((min(max(exponent, 64u), 254u) - 13) << 23);
}

DEVICE float inverse_of_unit(float unit) { return bits_float((254u << 23) - float_bits(unit)); }

// Widens the levels of Q8_0 blocks to f16. Where a scale is so great that the result
// could overflow, it gives a 128th of each value.
struct Widening {
  static constexpr uint32_t whole = 0x64806480, reduced = 0x48804880;
  static constexpr int least_great_scale = 0x6000;  // 512
  // Under the byte 0x64, a byte q + 128 is the f16 number 1152 + q. Under 0x48 it is 9 + q / 128.
  uint32_t zero;

  static DEVICE Widening up_to(int scale) { return {scale < least_great_scale ? whole : reduced}; }
  DEVICE float unit() const { return zero == reduced ? 128 : 1; }

  // Each pair of levels has its own two scales.
  DEVICE uint4 apply(uint2 levels, uint4 scales) const {
    auto pair = [&](uint32_t q, uint32_t choice, uint32_t scale) {
      return halves_fma(halves_sub(permute_bytes(q ^ 0x80808080, zero, choice), zero), scale, 0);
    };
    return {pair(levels.x, 0x5150, scales.x), pair(levels.x, 0x5352, scales.y), pair(levels.y, 0x5150, scales.z), pair(levels.y, 0x5352, scales.w)};
  }
};

// The rounding of the Q8_0 block that the lanes of a warp hold.
DEVICE Q8Rounding warp_rounding(float v) {
  float top = fabsf(v);
#pragma unroll
  for (int mask = 16; mask > 0; mask /= 2) top = max_magnitude(top, shuffle_float(top, mask));
  return Q8Rounding(top);
}

}  // namespace
