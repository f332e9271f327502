// The indexer's scores. rank_entries in sparse.cu selects among them.
#pragma once
#include "entries.cuh"
#include "ranking.cuh"

namespace {

// Block (x, y) takes row first_row + x, and its warps take 16 entries at a time by turns.
template <Format F>
DEVICE void score_entries_of(const Indexing& p) {
  constexpr int most_tiles = 4;
  wait_for_earlier_kernels();
  const int row = p.first_row + blockIdx.x, count = contested(p, row), block_entries = blockDim.x / 2;
  if (int(blockIdx.y) * block_entries >= count) return;
  const Queries queries = {(uint16_t*)shared_memory(), (p.size + 63) / 64 * 64};
  float* out = scores_of(p);
  for (int first_head = 0; first_head < p.heads; first_head += p.block_queries) {
    const int heads = min(p.block_queries, p.heads - first_head);
    const Tiles tiles = {0, (heads + 15) / 16};
    sync_block();
    load_queries(queries, 16 * tiles.end, heads, p.size, [&](int q) { return p.queries.at(row, first_head + q); });
    sync_block();
    float weights[2 * most_tiles];
#pragma unroll
    for (int i = 0; i < 2 * most_tiles; i++) {
      const int q = 8 * i + lane_index() / 4;
      weights[i] = q < heads ? p.weights.at(row, 0)[first_head + q] * queries.unit(q) : 0;
    }
    for (int start = blockIdx.y * block_entries + 16 * warp_index(); start < count; start += gridDim.y * block_entries) {
      auto key = [&](int i) { return Entry::at(p, entry_of(p, p.sequences[row], min(start + i, count - 1), 0)); };
      float products[most_tiles][2][4] = {};
      score_keys<F>(queries, tiles, p.size, {key(lane_index() / 4), key(lane_index() / 4 + 8)}, products);
#pragma unroll
      for (int j = 0; j < 4; j++) {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < 2 * most_tiles; i++) {
          const float product = products[i / 2][j / 2][i % 2 * 2 + j % 2];
          sum = fmaf(weights[i], product < 0 ? 0 : product, sum);
        }
#pragma unroll
        for (int mask = 4; mask < 32; mask *= 2) sum += shuffle_float(sum, mask);
        const int entry = start + j / 2 * 8 + lane_index() % 4 * 2 + j % 2;
        if (lane_index() / 4 == j && entry < count) out[entry] = first_head ? out[entry] + sum : sum;
      }
    }
  }
}

}  // namespace
