// Caches whose entries are plain rows: a key and then, unless it is latent, a value.
// Lanes read them straight into mma's B fragments, so the entries may lie anywhere.
#pragma once
#include "attention_common.cuh"

namespace {

// F16 entries are aligned if 8 divides their size and that of their keys.
enum class Format { aligned, odd, q8 };

constexpr int q8_block_length = 17;  // in units of 16 bits

// Eight elements as they were read. They are widened later, so that loads overlap.
struct Piece {
  uint4 words;  // for Q8_0, three that hold the levels and then the scale
  uint32_t shift;
};

struct alignas(16) Entry {
  const uint16_t* data;  // it can be read even if the entry is absent
  Widening widening;
  uint32_t present;  // all ones or all zeros

  static DEVICE Entry at(const Paging& p, const uint16_t* data) { return {data ? data : p.cache, {Widening::whole}, data ? ~0u : 0}; }

  // Reads elements i to i + 7. For those past `size` it repeats earlier ones.
  template <Format F>
  DEVICE Piece fetch(int i, int size) const {
    if constexpr (F == Format::odd) {
      auto pair = [&](int j) { return data[min(i + j, size - 1)] | uint32_t(data[min(i + j + 1, size - 1)]) << 16; };
      return {{pair(0), pair(2), pair(4), pair(6)}, 0};
    } else if constexpr (F == Format::q8) {
      const unsigned at = min(i, size - 8);
      const uint16_t *block = data + at / 32 * q8_block_length, *levels = block + 1 + at % 32 / 2;
      const uint32_t skipped = uintptr_t(levels) / 2 % 2;
      const uint32_t* words = (const uint32_t*)(levels - skipped);
      return {{words[0], words[1], words[2], *block}, 16 * skipped};
    } else {
      return {*(const uint4*)(data + min(i, size - 8)), 0};
    }
  }

  // Gives four pairs of f16, which are zeros unless `keep` is all ones.
  template <Format F>
  DEVICE uint4 widen(const Piece& piece, uint32_t keep) const {
    const uint4 w = piece.words;
    if constexpr (F == Format::q8) {
      const uint32_t scale = w.w * 0x10001u & keep;
      return widening.apply({funnel_right(w.x, w.y, piece.shift), funnel_right(w.y, w.z, piece.shift)}, {scale, scale, scale, scale});
    } else {
      return {w.x & keep, w.y & keep, w.z & keep, w.w & keep};
    }
  }
};

// Block (row, y) stores the entries of a row that ends a block of positions.
template <Format F>
DEVICE void store_entries_of(const Attention& p) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int row = blockIdx.x;
  find_end(p, row);
  if (!p.keys.data || misplaced(p, row) || (p.positions[row] + 1u) % p.ratio != 0) return;
  for (int64_t at = blockIdx.y * blockDim.x + threadIdx.x; at < int64_t(p.kv_heads) * p.entry_size; at += gridDim.y * blockDim.x) {
    const int head = at / p.entry_size, i = at % p.entry_size;
    const float v = i < p.size ? p.keys.at(row, head)[i] : p.values.at(row, head)[i - p.size];
    uint16_t* entry = entry_of(p, p.sequences[row], blocks_ended(p, row) - 1, head);
    if (!entry) return;
    if constexpr (F == Format::q8) {
      const Q8Rounding rounding = warp_rounding(v);
      uint16_t* block = entry + i / 32 * q8_block_length;
      ((uint8_t*)(block + 1))[lane_index()] = rounding.level(v);
      if (lane_index() == 0) *block = float_to_half(rounding.scale);
    } else {
      entry[i] = float_to_half(v);
    }
  }
}

// The block fills `held` queries, padded with zeros. query(q) gives each of the first `count`.
template <class Query>
DEVICE void load_queries(Queries queries, int held, int count, int size, Query query) {
  constexpr int batch = 8;
#pragma unroll 1
  for (int q = threadIdx.x / 8; q < held; q += blockDim.x / 8) {
    const float* x = query(min(q, count - 1));
    const float unit = find_unit<2 * batch>(x, size), factor = inverse_of_unit(unit);
    if (threadIdx.x % 8 == 0) queries.unit(q) = unit;
#pragma unroll 1
    for (int start = threadIdx.x % 8; start < queries.length; start += 8 * batch) {
      float loaded[batch];
#pragma unroll
      for (int j = 0; j < batch; j++) loaded[j] = x[min(start + 8 * j, size - 1)];
#pragma unroll
      for (int j = 0; j < batch; j++) queries.of(q)[start + 8 * j] = float_to_half(q < count && start + 8 * j < size ? loaded[j] * factor : 0);
    }
  }
}

// Some of a block's tiles of 16 queries.
struct Tiles {
  int first, end;

  DEVICE bool has(int tile) const { return tile >= first && tile < end; }
};

// A warp multiplies queries by 16 keys, of which a lane brings numbers lane/4 and
// lane/4 + 8. scores[m][j] gets mma's result for tile m and keys 8j to 8j + 7.
template <Format F, int MostTiles>
DEVICE void score_keys(Queries queries, Tiles tiles, int size, const Entry (&keys)[2], float (&scores)[MostTiles][2][4]) {
  Piece pieces[4];
  auto fetch = [&](int start) {
#pragma unroll
    for (int i = 0; i < 4; i++) pieces[i] = keys[i % 2].template fetch<F>(start + i / 2 * 32 + lane_index() % 4 * 8, size);
  };
  fetch(0);
#pragma unroll 1
  for (int start = 0; start < size; start += 64) {
    uint4 k[4];
#pragma unroll
    for (int i = 0; i < 4; i++) k[i] = keys[i % 2].template widen<F>(pieces[i], ~0u);
    if (start + 64 < size) fetch(start + 64);
#pragma unroll
    for (int m = 0; m < MostTiles; m++) {
      if (MostTiles > 1 && !tiles.has(m)) continue;
#pragma unroll
      for (int c = 0; c < 2; c++) {
        const int query = 16 * m + lane_index() / 4;
        const uint4 upper = queries.fragment(query, start / 32 + c), lower = queries.fragment(query + 8, start / 32 + c);
        const uint32_t first[4] = {upper.x, lower.x, upper.y, lower.y}, second[4] = {upper.z, lower.z, upper.w, lower.w};
#pragma unroll
        for (int j = 0; j < 2; j++) warp_mma<false>(scores[m][j], first, k[2 * c + j].x, k[2 * c + j].y);
#pragma unroll
        for (int j = 0; j < 2; j++) warp_mma<false>(scores[m][j], second, k[2 * c + j].z, k[2 * c + j].w);
      }
    }
  }
}

}  // namespace
