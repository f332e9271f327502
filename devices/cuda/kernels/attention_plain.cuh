// Attention for heads of any size.
#pragma once

namespace {

// Element i of a slot's key or value, in a page of plain rows.
DEVICE float element(const Attention& p, const uint16_t* side, int slot, int i) {
  if constexpr (quantised) return half_to_float(side[scale_index(p.size, slot, i)]) * ((const int8_t*)side)[slot * p.size + i];
  else return half_to_float(side[slot * p.size + i]);
}

// A warp takes one query at a time, which is already rotated.
DEVICE void attend_plainly(const Attention& p) {
  constexpr int most = 512 / 32;
  wait_for_earlier_kernels();
  for (int64_t i = int64_t(blockIdx.x) * warps + warp_index(); i < int64_t(p.rows) * p.heads; i += int64_t(gridDim.x) * warps) {
    const int row = i / p.heads, head = i % p.heads;
    const Sight sight = sight_of(p, row);
    const float* query = p.queries.at(row, head);
    float out[most] = {}, top = -INFINITY, total = 0;
    for (int64_t position = sight.first; position <= sight.last; position++) {
      const uint16_t* page = page_of(p, sight.sequence, position, head / (p.heads / p.kv_heads));
      if (!page) break;
      const uint16_t* values = page + side_length(p.size);
      const int slot = position % page_size;
      float score = 0;
      for (int d = lane_index(); d < p.size; d += 32) score += query[d] * element(p, page, slot, d);
      score = lanes_sum(score) * p.scale * log2_e;
      float best = fmaxf(top, score), shrink = fast_exp2(top - best), weight = fast_exp2(score - best);
      top = best, total = total * shrink + weight;
#pragma unroll
      for (int j = 0; j < most; j++) {
        if (32 * j + lane_index() < p.size) out[j] = out[j] * shrink + weight * element(p, values, slot, 32 * j + lane_index());
      }
    }
#pragma unroll
    for (int j = 0; j < most; j++) {
      if (32 * j + lane_index() < p.size) p.out[i * p.size + 32 * j + lane_index()] = out[j] / total;
    }
  }
}

}  // namespace
