// Attention over the paged cache, with RoPE folded in.
//
// Heads of 64, 128 or 256 values use tensor cores. Their pages are laid out in
// the order of mma's B fragments, so a warp reads 512 neighbouring bytes at a
// time straight into registers. Other sizes keep plain rows, and a plain kernel.
//
// The file that includes this one sets `quantised`. The keys of a Q8_0 page, and
// then its values, are bytes in that same order, followed by their f16 scales:
// those of every slot's first 32 elements, then those of the next 32, and so on.
#pragma once
#include "common.cuh"

struct Heads {
  const float* data;
  int64_t head_stride, row_stride;  // floats

  DEVICE const float* at(int row, int head) const { return data + row * row_stride + head * head_stride; }
};

struct Attention {
  Heads queries, keys, values;
  float* out;
  uint16_t* cache;
  const int32_t *positions, *sequences, *pages;
  int32_t* ends;  // if bidirectional: the last position that each row sees, found as rows are stored
  int64_t pages_stride;
  const float* frequencies;
  float* partials;     // what the splits of attend_row exchange
  uint32_t* arrivals;  // zeros, and left as zeros
  Fault fault;
  int32_t size, heads, kv_heads, rows;
  int32_t page_count, pages_per_sequence, sequence_count, window;
  int32_t pairs, halves;  // of RoPE, which is off without pairs
  float scale;
  int32_t tiled;    // the layout of a page
  int32_t stores;   // attend_row also does store_rows' work, for a single row
  int32_t settled;  // no kernel writes the indices or the frequencies
};

namespace {

constexpr int page_size = 64, span = 32, warps = 4;

// The positions that a row sees. There are none if its indices are wrong.
struct Sight {
  int sequence, first, last;
};

DEVICE Sight sight_up_to(const Attention& p, int row, int position) {
  int sequence = p.sequences[row];
  if (p.fault.outside(sequence, p.sequence_count) || p.fault.outside(position, int64_t(p.pages_per_sequence) * page_size)) {
    return {0, 0, -1};
  }
  return {sequence, p.window ? max(0, position - p.window + 1) : 0, position};
}

DEVICE Sight sight_of(const Attention& p, int row) { return sight_up_to(p, row, (p.ends ? p.ends : p.positions)[row]); }

// The first warp of block (row, 0) finds where the row's sequence ends in this run.
DEVICE void find_end(const Attention& p, int row) {
  if (!p.ends || blockIdx.y > 0 || warp_index() > 0) return;
  int end = p.positions[row];
  for (int other = lane_index(); other < p.rows; other += 32) {
    if (p.sequences[other] == p.sequences[row]) end = max(end, p.positions[other]);
  }
#pragma unroll
  for (int mask = 16; mask > 0; mask /= 2) end = max(end, int(shuffle_xor(end, mask)));
  if (lane_index() == 0) p.ends[row] = end;
}

// The length of a page's keys, or of its values, in units of 16 bits.
DEVICE int side_length(int size) { return (quantised ? page_size * 17 / 32 : page_size) * size; }

// Where, from the start of the keys or the values, the scale of a slot's element i lies.
DEVICE int scale_index(int size, unsigned slot, unsigned i) { return page_size / 2 * size + i / 32 * page_size + slot; }

// The keys of the page that holds a position, which its values follow; or null.
DEVICE uint16_t* page_of(const Attention& p, int sequence, int position, int kv_head) {
  int page = p.pages[sequence * p.pages_stride + position / page_size];
  if (p.fault.outside(page, p.page_count)) return nullptr;
  return p.cache + (int64_t(page) * p.kv_heads + kv_head) * 2 * side_length(p.size);
}

DEVICE int key_index(const Attention& p, unsigned slot, unsigned i) {
  return p.tiled ? slot / 8 * 8 * p.size + i / 32 * 256 + slot % 8 * 32 + i % 32 : slot * p.size + i;
}

DEVICE int value_index(const Attention& p, unsigned slot, unsigned i) {
  return p.tiled ? slot / 32 * 32 * p.size + i * 32 + slot / 2 % 4 * 8 + slot / 8 % 4 * 2 + slot % 2 : slot * p.size + i;
}

// Two elements of a head and the angle that they turn by. Past RoPE's pairs,
// they are neighbours that stay as they are.
struct Turn {
  int first, second;
  float sine, cosine;

  DEVICE float2 load(const float* head) const { return {head[first], head[second]}; }
  DEVICE float2 apply(float2 v) const { return {v.x * cosine - v.y * sine, v.x * sine + v.y * cosine}; }
};

DEVICE Turn turn_of(const Attention& p, int pair, int position) {
  Turn t = {2 * pair, min(2 * pair + 1, p.size - 1), 0, 1};
  if (pair >= p.pairs) return t;
  if (p.halves) t.first = pair, t.second = pair + p.pairs;
  sine_and_cosine(float(position) * p.frequencies[pair], t.sine, t.cosine);
  return t;
}

DEVICE void store_pair(const Attention& p, uint16_t* page, int position, const Turn& t, float2 key, float2 value) {
  unsigned slot = position % page_size;
  if (p.pairs) key = t.apply(key);
  page[key_index(p, slot, t.first)] = float_to_half(key.x);
  page[key_index(p, slot, t.second)] = float_to_half(key.y);
  page += side_length(p.size);
  page[value_index(p, slot, t.first)] = float_to_half(value.x);
  page[value_index(p, slot, t.second)] = float_to_half(value.y);
}

// The piece-th eight keys or values of a page, as pairs of f16. Each pair has its own two scales.
DEVICE uint4 load_eight(const uint16_t* side, int piece, uint4 scales) {
  if constexpr (quantised) {
    // Under the byte 0x64, a byte q + 128 is the f16 number 1152 + q.
    auto widen = [](uint32_t q, uint32_t choice, uint32_t scale) {
      return halves_fma(halves_sub(permute_bytes(q ^ 0x80808080, 0x64, choice), 0x64806480), scale, 0);
    };
    const uint2 q = ((const uint2*)side)[piece];
    return {widen(q.x, 0x4140, scales.x), widen(q.x, 0x4342, scales.y), widen(q.y, 0x4140, scales.z), widen(q.y, 0x4342, scales.w)};
  } else {
    return ((const uint4*)side)[piece];
  }
}

// Sixteen queries as f16 in shared memory, padded to spread them over its banks.
template <int Size>
struct Queries {
  static constexpr int pitch = Size + 32, bytes = 16 * pitch * 2;
  uint16_t* data;

  DEVICE void put(int query, const Turn& t, float2 v) const {
    v = t.apply(v);
    data[query * pitch + t.first] = float_to_half(v.x), data[query * pitch + t.second] = float_to_half(v.y);
  }
  DEVICE uint4 fragment(int query, int chunk) const { return *(const uint4*)(data + query * pitch + 32 * chunk + lane_index() % 4 * 8); }
};

// A warp's running softmax for 16 queries. A lane has a part in queries lane/4
// and lane/4 + 8. Scores are in units of log 2.
template <int Size>
struct Softmax {
  float out[Size / 8][4] = {};
  float top[2] = {-INFINITY, -INFINITY}, total[2] = {0, 0};

  // Takes in the 32 positions from start on. Each query sees its own part of all.
  DEVICE void attend(const Attention& p, Queries<Size> queries, const uint16_t* page, int start, Sight all, const Sight (&own)[2]) {
    const int slot = start % page_size;
    const uint16_t* keys = page + (slot * Size + 8 * lane_index()) / (quantised ? 2 : 1);
    const uint16_t* values = keys + side_length(Size);
    const uint16_t* key_scales = page + scale_index(Size, slot + lane_index() / 4, 0);
    const uint32_t* value_scales = (const uint32_t*)(page + side_length(Size) + scale_index(Size, slot + lane_index() % 4 * 2, 0));
    const int mine = start + lane_index() % 4 * 2;
    float scores[4][4] = {};
#pragma unroll
    for (int chunk = 0; chunk < Size / 32; chunk++) {
      if (Size > 128 && chunk % 2 == 0) sync_warp();  // holds back loads that would find no registers
      uint4 upper = queries.fragment(lane_index() / 4, chunk), lower = queries.fragment(lane_index() / 4 + 8, chunk);
      const uint32_t first[4] = {upper.x, lower.x, upper.y, lower.y}, second[4] = {upper.z, lower.z, upper.w, lower.w};
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const uint32_t scale = quantised ? key_scales[chunk * page_size + 8 * j] * 0x10001u : 0;
        uint4 k = load_eight(keys, j * Size + 32 * chunk, {scale, scale, scale, scale});
        warp_mma<false>(scores[j], first, k.x, k.y);
        warp_mma<false>(scores[j], second, k.z, k.w);
      }
    }
    uint32_t weights[2][4], keep[4];
    float shrink[2];
#pragma unroll
    for (int q = 0; q < 2; q++) shrink[q] = weigh(scores, q, p.scale * log2_e, own[q].first - mine, own[q].last - mine, weights);
    // A weight of zero would not cancel a NaN in a slot that is out of sight.
#pragma unroll
    for (int j = 0; j < 4; j++) {
      auto seen = [&](int position) { return position >= all.first && position <= all.last; };
      keep[j] = (seen(mine + 8 * j) ? 0xffff : 0) | (seen(mine + 8 * j + 1) ? 0xffff0000 : 0);
    }
#pragma unroll
    for (int n = 0; n < Size / 8; n++) {
      if (Size > 128 && n % 8 == 0) sync_warp();
      const uint32_t* scales = value_scales + n / 4 * page_size / 2;
      uint4 v = load_eight(values, 32 * n, quantised ? uint4{scales[0], scales[4], scales[8], scales[12]} : uint4{});
      out[n][0] *= shrink[0], out[n][1] *= shrink[0], out[n][2] *= shrink[1], out[n][3] *= shrink[1];
      warp_mma<false>(out[n], weights[0], v.x & keep[0], v.y & keep[1]);
      warp_mma<false>(out[n], weights[1], v.z & keep[2], v.w & keep[3]);
    }
  }

  // Turns query q's scores into weights, and returns the factor for its earlier sums.
  DEVICE float weigh(float (&scores)[4][4], int q, float scale, int first, int last, uint32_t (&weights)[2][4]) {
    float best = top[q];
#pragma unroll
    for (int i = 0; i < 8; i++) {
      float& score = scores[i / 2][2 * q + i % 2];
      int position = i / 2 * 8 + i % 2;
      score = position >= first && position <= last ? score * scale : -INFINITY;
      best = fmaxf(best, score);
    }
    best = lanes_max<4>(best);
    float base = best == -INFINITY ? 0 : best, shrink = fast_exp2(top[q] - base);
    top[q] = best, total[q] *= shrink;
#pragma unroll
    for (int j = 0; j < 4; j++) {
      float a = fast_exp2(scores[j][2 * q] - base), b = fast_exp2(scores[j][2 * q + 1] - base);
      total[q] += a + b;
      weights[j / 2][j % 2 * 2 + q] = pack_halves(a, b);
    }
    return shrink;
  }

  DEVICE void write(int q, float* head, float factor) const {
#pragma unroll
    for (int n = 0; n < Size / 8; n++) {
      *(float2*)(head + 8 * n + lane_index() % 4 * 2) = {out[n][2 * q] * factor, out[n][2 * q + 1] * factor};
    }
  }
};

}  // namespace

#include "attention_plain.cuh"
#include "attention_row.cuh"
#include "attention_tiles.cuh"
