// Attention for prompts. A warp takes 16 queries of one kv head, counted head by
// head and then row by row. Those that continue one another share a pass over
// the cache, which the block's other warps then find in L1.
#pragma once

namespace {

template <int Size>
DEVICE void load_queries(const Attention& p, Queries<Size> queries, int kv_head, int64_t first, int count) {
  const int group = p.heads / p.kv_heads;
#pragma unroll 1
  for (int pair = lane_index(); pair < Size / 2; pair += 32) {
    int row = first / group, head = first % group;
    Turn turn = turn_of(p, pair, p.positions[row]);
    float2 loaded[16] = {};
#pragma unroll
    for (int q = 0, r = row, h = head; q < 16; q++) {
      if (q < count) loaded[q] = turn.load(p.queries.at(r, kv_head * group + h));
      if (++h == group) h = 0, r++;
    }
    float2* raw = (float2*)(shared_memory() + warps * Queries<Size>::bytes) + threadIdx.x;
#pragma unroll
    for (int q = 0; q < 16; q++) raw[q * 32 * warps] = loaded[q];
#pragma unroll 1
    for (int q = 0; q < 16; q++) {
      queries.put(q, turn, raw[q * 32 * warps]);
      if (++head == group && q + 1 < count) head = 0, turn = turn_of(p, pair, p.positions[++row]);
    }
  }
  sync_warp();
}

template <int Size>
DEVICE void attend_tiles(const Attention& p) {
  wait_for_earlier_kernels();
  // Later rows see more, so their blocks start first.
  const int group = p.heads / p.kv_heads, kv_head = blockIdx.x % p.kv_heads;
  const int64_t first = (int64_t((gridDim.x - 1 - blockIdx.x) / p.kv_heads) * warps + warp_index()) * 16;
  const int count = min(int64_t(16), int64_t(p.rows) * group - first);
  if (count <= 0) return;
  const Queries<Size> queries = {(uint16_t*)(shared_memory() + warp_index() * Queries<Size>::bytes)};
  load_queries(p, queries, kv_head, first, count);

  const int first_row = first / group, skipped = first % group, end_row = first_row + (skipped + count - 1) / group + 1;
  for (int row = first_row, next; row < end_row; row = next) {
    Sight all = sight_of(p, row);
    for (next = row + 1; next < end_row && all.last >= 0; next++) {
      Sight sight = sight_of(p, next);
      if (sight.sequence != all.sequence || sight.last - (p.ends ? 0 : 1) != all.last) break;
      all.last = sight.last;
    }
    if (all.last < 0) continue;
    Sight own[2];
#pragma unroll
    for (int q = 0; q < 2; q++) {
      int mine = first_row + (skipped + lane_index() / 4 + 8 * q) / group;
      own[q] = mine >= row && mine < next ? sight_of(p, mine) : Sight{0, 0, -1};
    }
    Softmax<Size> softmax;
    for (int i = all.first / span; i <= all.last / span; i++) {
      const uint16_t* page = page_of(p, all.sequence, i * span, kv_head);
      if (page) softmax.attend(p, queries, page, i * span, all, own);
    }
#pragma unroll
    for (int q = 0; q < 2; q++) {
      float total = lanes_sum<4>(softmax.total[q]);
      uint32_t lane = lane_index();
      pin(lane);  // so that these addresses take no registers during the pass
      int query = skipped + lane / 4 + 8 * q;
      int64_t head = int64_t(first_row + query / group) * p.heads + kv_head * group + query % group;
      if (own[q].last >= 0) softmax.write(q, p.out + head * Size, 1 / total);
    }
  }
}

}  // namespace
