// Attention for keys and values of 64, 128 or 256 elements, with RoPE folded in.
//
// Their pages are laid out in the order of mma's B fragments, so a warp reads 512
// neighbouring bytes at a time straight into registers.
//
// The file that includes this one sets `quantised`. The keys of a Q8_0 page, and
// then its values, are bytes in that same order, followed by their f16 scales:
// those of every slot's first 32 elements, then those of the next 32, and so on.
#pragma once
#include "attention_common.cuh"

namespace {

constexpr int span = 32, warps = 4;

DEVICE Sight sight_of(const Attention& p, int row) { return sight_of(p, row, p.positions[row] + 1u); }

// The length of a page's keys, or of its values, in units of 16 bits.
DEVICE int side_length(int size) { return (quantised ? page_size * 17 / 32 : page_size) * size; }

// Where, from the start of the keys or the values, the scale of a slot's element i lies.
DEVICE int scale_index(int size, unsigned slot, unsigned i) { return page_size / 2 * size + i / 32 * page_size + slot; }

DEVICE int key_index(const Attention& p, unsigned slot, unsigned i) {
  return slot / 8 * 8 * p.size + i / 32 * 256 + slot % 8 * 32 + i % 32;
}

DEVICE int value_index(const Attention& p, unsigned slot, unsigned i) {
  return slot / 32 * 32 * p.size + i * 32 + slot / 2 % 4 * 8 + slot / 8 % 4 * 2 + slot % 2;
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
  Turn t = {2 * pair, 2 * pair + 1, 0, 1};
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
DEVICE uint4 load_eight(const uint16_t* side, int piece, Widening widening, uint4 scales) {
  if constexpr (quantised) return widening.apply(((const uint2*)side)[piece], scales);
  else return ((const uint4*)side)[piece];
}

// The widening that suits a span, of which only the slots in sight count.
template <int Size>
DEVICE Widening widening_of(const uint16_t* page, int start, Sight sight) {
  if constexpr (quantised) {
    const int position = start + lane_index();
    const uint16_t* scales = page + scale_index(Size, position % page_size, 0);
    int top = 0;
#pragma unroll
    for (int i = 0; i < Size / 32 * page_size; i += page_size) top = max(top, max(int(scales[i]), int(scales[side_length(Size) + i])));
    return Widening::up_to(lanes_max(position >= sight.first && position <= sight.last ? top : 0));
  } else {
    return {Widening::whole};
  }
}

// The shared memory of a warp's sixteen queries.
template <int Size>
constexpr int query_bytes = 16 * (Size + 32) * 2;

DEVICE void put_pair(Queries queries, int query, const Turn& t, float2 v) {
  const float factor = inverse_of_unit(queries.unit(query));
  v = t.apply({v.x * factor, v.y * factor});
  queries.of(query)[t.first] = float_to_half(v.x), queries.of(query)[t.second] = float_to_half(v.y);
}

// The factor that turns a head's sums into its result.
DEVICE float normaliser(const Attention& p, int head, float top, float total) {
  return 1 / (p.sinks ? total + fast_exp2(p.sinks[head] * log2_e - top) : total);
}

// A warp's running softmax for 16 queries. A lane has a part in queries lane/4
// and lane/4 + 8. Scores are in units of log 2.
template <int Size>
struct Softmax {
  float out[Size / 8][4] = {};
  float top[2] = {-INFINITY, -INFINITY}, total[2] = {0, 0};

  // Takes in the 32 positions from start on. Each query sees its own part of all.
  DEVICE void attend(const Attention& p, Queries queries, const uint16_t* page, int start, Sight all, const Sight (&own)[2]) {
    const int slot = start % page_size;
    const uint16_t* keys = page + (slot * Size + 8 * lane_index()) / (quantised ? 2 : 1);
    const uint16_t* values = keys + side_length(Size);
    const uint16_t* key_scales = page + scale_index(Size, slot + lane_index() / 4, 0);
    const uint32_t* value_scales = (const uint32_t*)(page + side_length(Size) + scale_index(Size, slot + lane_index() % 4 * 2, 0));
    const int mine = start + lane_index() % 4 * 2;
    const Widening widening = widening_of<Size>(page, start, all);
    float scores[4][4] = {};
#pragma unroll
    for (int chunk = 0; chunk < Size / 32; chunk++) {
      if (Size > 128 && chunk % 2 == 0) sync_warp();  // holds back loads that would find no registers
      uint4 upper = queries.fragment(lane_index() / 4, chunk), lower = queries.fragment(lane_index() / 4 + 8, chunk);
      const uint32_t first[4] = {upper.x, lower.x, upper.y, lower.y}, second[4] = {upper.z, lower.z, upper.w, lower.w};
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const uint32_t scale = quantised ? key_scales[chunk * page_size + 8 * j] * 0x10001u : 0;
        uint4 k = load_eight(keys, j * Size + 32 * chunk, widening, {scale, scale, scale, scale});
        warp_mma<false>(scores[j], first, k.x, k.y);
        warp_mma<false>(scores[j], second, k.z, k.w);
      }
    }
    uint32_t weights[2][4], keep[4];
    float shrink[2];
#pragma unroll
    for (int q = 0; q < 2; q++) {
      scale_scores(p, scores, q, p.scale * log2_e * widening.unit() * queries.unit(lane_index() / 4 + 8 * q));
      shrink[q] = weigh(scores, q, own[q].first - mine, own[q].last - mine, widening.unit(), weights);
    }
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
      uint4 v = load_eight(values, 32 * n, widening, quantised ? uint4{scales[0], scales[4], scales[8], scales[12]} : uint4{});
      out[n][0] *= shrink[0], out[n][1] *= shrink[0], out[n][2] *= shrink[1], out[n][3] *= shrink[1];
      warp_mma<false>(out[n], weights[0], v.x & keep[0], v.y & keep[1]);
      warp_mma<false>(out[n], weights[1], v.z & keep[2], v.w & keep[3]);
    }
  }

  static DEVICE void scale_scores(const Attention& p, float (&scores)[4][4], int q, float scale) {
#pragma unroll
    for (int i = 0; i < 8; i++) scores[i / 2][2 * q + i % 2] *= scale;
    if (p.soft_cap == 0) return;
#pragma unroll
    for (int i = 0; i < 8; i++) scores[i / 2][2 * q + i % 2] = capped(p, scores[i / 2][2 * q + i % 2]);
  }

  // Turns query q's scores into weights for values of some unit, and returns the factor for its earlier sums.
  DEVICE float weigh(float (&scores)[4][4], int q, int first, int last, float unit, uint32_t (&weights)[2][4]) {
    float best = top[q];
#pragma unroll
    for (int i = 0; i < 8; i++) {
      float& score = scores[i / 2][2 * q + i % 2];
      int position = i / 2 * 8 + i % 2;
      score = position >= first && position <= last ? score : -INFINITY;
      best = fmaxf(best, score);
    }
    best = lanes_max<4>(best);
    float base = best == -INFINITY ? 0 : best, shrink = fast_exp2(top[q] - base);
    top[q] = best, total[q] *= shrink;
#pragma unroll
    for (int j = 0; j < 4; j++) {
      float a = fast_exp2(scores[j][2 * q] - base), b = fast_exp2(scores[j][2 * q + 1] - base);
      total[q] += a + b;
      weights[j / 2][j % 2 * 2 + q] = pack_halves(a * unit, b * unit);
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

#include "attention_row.cuh"
#include "attention_tiles.cuh"
