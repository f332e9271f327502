// Attention for prompts. A warp takes 16 queries of one kv head, counted head by
// head and then row by row. Those that see overlapping positions share a pass over
// the cache, which the block's other warps then find in L1.
#pragma once

namespace {

template <int Size>
DEVICE void load_queries(const Attention& p, Queries queries, int kv_head, int64_t first, int count) {
  const int group = p.heads / p.kv_heads, first_row = first / group, skipped = first % group;
#pragma unroll 1
  for (int q = lane_index() / 8; q < 16; q += 4) {
    const int query = skipped + min(q, count - 1);
    const float unit = find_unit<Size / 8>(p.queries.at(first_row + query / group, kv_head * group + query % group), Size);
    if (lane_index() % 8 == 0) queries.unit(q) = unit;
  }
  sync_warp();
#pragma unroll 1
  for (int pair = lane_index(); pair < Size / 2; pair += 32) {
    int row = first_row, head = skipped;
    Turn turn = turn_of(p, pair, p.positions[row]);
    float2 loaded[16] = {};
#pragma unroll
    for (int q = 0, r = row, h = head; q < 16; q++) {
      if (q < count) loaded[q] = turn.load(p.queries.at(r, kv_head * group + h));
      if (++h == group) h = 0, r++;
    }
    float2* raw = (float2*)(shared_memory() + warps * query_bytes<Size>) + threadIdx.x;
#pragma unroll
    for (int q = 0; q < 16; q++) raw[q * 32 * warps] = loaded[q];
#pragma unroll 1
    for (int q = 0; q < 16; q++) {
      put_pair(queries, q, turn, raw[q * 32 * warps]);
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
  const Queries queries = {(uint16_t*)(shared_memory() + warp_index() * query_bytes<Size>), Size};
  load_queries<Size>(p, queries, kv_head, first, count);

  const int first_row = first / group, skipped = first % group, end_row = first_row + (skipped + count - 1) / group + 1;
  for (int row = first_row, next; row < end_row; row = next) {
    Sight all = sight_of(p, row);
    for (next = row + 1; next < end_row && all.absorb(sight_of(p, next));) next++;
    if (all.empty()) continue;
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
      uint32_t lane = lane_index(), kv_heads = p.kv_heads;
      pin(lane), pin(kv_heads);  // so that these addresses take no registers during the pass
      const int group = p.heads / kv_heads;
      int query = skipped + lane / 4 + 8 * q;
      int head = kv_head * group + query % group;
      float* out = p.out + (int64_t(first_row + query / group) * p.heads + head) * Size;
      if (!own[q].empty()) softmax.write(q, out, normaliser(p, head, softmax.top[q], total));
    }
  }
}

}  // namespace
