// Attention over a Q8_0 cache, whose blocks are widened to f16 in registers.
constexpr bool quantised = true;
#include "attention.cuh"

namespace {

// Each lane brings element i of a head, and the warp one whole block.
DEVICE void store_block(const Attention& p, uint16_t* side, int slot, int i, int index, float v) {
  const Q8Rounding rounding = warp_rounding(v);
  ((uint8_t*)side)[index] = rounding.level(v);
  if (lane_index() == 0) side[scale_index(p.size, slot, i)] = float_to_half(rounding.scale);
}

DEVICE float rotated(const Attention& p, const float* head, int i, int position) {
  if (i >= 2 * p.pairs) return head[i];
  const Turn t = turn_of(p, p.halves ? i % p.pairs : i / 2, position);
  const float2 v = t.apply(t.load(head));
  return i == t.first ? v.x : v.y;
}

}  // namespace

// Block (row, y) stores one row's keys and values.
KERNEL(store_rows_q8, Attention, 256, 1) {
  const int row = blockIdx.x, position = p.positions[row];
  find_end(p, row);
  if (!p.keys.data || misplaced(p, row)) return;
  for (int64_t at = blockIdx.y * blockDim.x + threadIdx.x; at < int64_t(p.kv_heads) * p.size; at += gridDim.y * blockDim.x) {
    const int head = at / p.size, i = at % p.size, slot = position % page_size;
    uint16_t* page = page_of(p, p.sequences[row], position, head);
    if (!page) return;
    store_block(p, page, slot, i, key_index(p, slot, i), rotated(p, p.keys.at(row, head), i, position));
    store_block(p, page + side_length(p.size), slot, i, value_index(p, slot, i), p.values.at(row, head)[i]);
  }
}

#define X(size)                                                                     \
  KERNEL(attend_row_##size##_q8, Attention, 32 * warps, 1) { attend_row<size>(p); } \
  KERNEL(attend_tiles_##size##_q8, Attention, 32 * warps, 1) { attend_tiles<size>(p); }
X(64) X(128) X(256)
#undef X
