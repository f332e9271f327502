// Attention for decoding. Block (x, split) takes up to 16 heads of one row that
// share a kv head, and its warps take spans of positions by turns. The last
// split to finish joins the results of all.
#pragma once

namespace {

// A partial result is a head's unscaled values, then its top score and total weight.
template <int Size>
struct Partial {
  static constexpr int floats = Size + 4;
  float4 values;
  float top, total;

  // Joins values 4i to 4i+3 of `count` partial results that lie `heads` apart.
  template <int batch>
  static DEVICE Partial join(const float* first, int heads, int count, int i) {
    Partial all = {{0, 0, 0, 0}, -3e38f, 0};
    for (int start = 0; start < count; start += batch) {
      Partial parts[batch];
#pragma unroll
      for (int j = 0; j < batch; j++) {
        const float* part = first + min(start + j, count - 1) * heads * floats;
        parts[j] = {((const float4*)part)[i], part[Size], part[Size + 1]};
      }
#pragma unroll
      for (int j = 0; j < batch; j++) {
        if (start + j < count) all.add(parts[j]);
      }
    }
    return all;
  }

  DEVICE void add(const Partial& other) {
    float best = fmaxf(top, other.top), a = fast_exp2(top - best), b = fast_exp2(other.top - best);
    const float4 v = other.values;
    values = {values.x * a + v.x * b, values.y * a + v.y * b, values.z * a + v.z * b, values.w * a + v.w * b};
    top = best, total = total * a + other.total * b;
  }

  DEVICE void save(float* part, int i) const {
    ((float4*)part)[i] = values;
    if (i == 0) part[Size] = top, part[Size + 1] = total;
  }

  DEVICE float4 result(const Attention& p, int head) const {
    float inverse = normaliser(p, head, top, total);
    return {values.x * inverse, values.y * inverse, values.z * inverse, values.w * inverse};
  }
};

// Whether this block is the last of `splits` to get here, and so sees what all wrote.
DEVICE bool arrives_last(uint32_t* arrivals, int splits) {
  uint32_t* earlier = (uint32_t*)shared_memory();
  sync_block();
  if (threadIdx.x == 0) {
    fence_device();
    *earlier = atomic_add(arrivals, 1);
    if (int(*earlier) == splits - 1) *arrivals = 0, fence_device();
  }
  sync_block();
  return int(*earlier) == splits - 1;
}

// Joins the warps' results, then the splits', into `count` heads of a row.
template <int Size>
DEVICE void join_heads(const Attention& p, const Softmax<Size>& softmax, int row, int first_head, int count, int splits) {
  using Part = Partial<Size>;
  float4* out = (float4*)(p.out + (int64_t(row) * p.heads + first_head) * Size);
  float* of_warps = (float*)(shared_memory() + query_bytes<Size>);
  const int kept = min(16, p.heads / p.kv_heads);
#pragma unroll
  for (int q = 0; q < 2; q++) {
    float total = lanes_sum<4>(softmax.total[q]);
    int head = lane_index() / 4 + 8 * q;
    if (head >= count) continue;
    float* part = of_warps + (warp_index() * kept + head) * Part::floats;
    softmax.write(q, part, 1);
    if (lane_index() % 4 == 0) part[Size] = softmax.top[q], part[Size + 1] = total;
  }
  sync_block();
  float* of_splits = p.partials + int64_t(blockIdx.x) * gridDim.y * kept * Part::floats;
  for (int i = threadIdx.x; i < count * Size / 4; i += blockDim.x) {
    int head = i / (Size / 4), at = i % (Size / 4);
    Part joined = Part::template join<warps>(of_warps + head * Part::floats, kept, warps, at);
    if (splits == 1) out[i] = joined.result(p, first_head + head);
    else joined.save(of_splits + (blockIdx.y * kept + head) * Part::floats, at);
  }
  if (splits == 1 || !arrives_last(p.arrivals + blockIdx.x, splits)) return;
  for (int i = threadIdx.x; i < count * Size / 4; i += blockDim.x) {
    int head = i / (Size / 4), at = i % (Size / 4);
    out[i] = Part::template join<8>(of_splits + head * Part::floats, kept, splits, at).result(p, first_head + head);
  }
}

template <int Size>
DEVICE void attend_row(const Attention& p) {
  const int group = p.heads / p.kv_heads, tiles = (group + 15) / 16, tile = blockIdx.x % tiles;
  const int kv_head = blockIdx.x / tiles % p.kv_heads, row = blockIdx.x / tiles / p.kv_heads;
  const int first_head = kv_head * group + 16 * tile, count = min(16, group - 16 * tile);

  if (!p.settled) wait_for_earlier_kernels();
  const Sight sight = sight_of(p, row);
  const int first_span = sight.first / span, spans = sight.empty() ? 0 : sight.last / span - first_span + 1;
  const int splits = min(int(gridDim.y), (spans + warps - 1) / warps), mine = blockIdx.y * warps + warp_index();
  if (int(blockIdx.y) >= splits) return wait_for_earlier_kernels();
  const uint16_t* page = mine < spans ? page_of(p, sight.sequence, (first_span + mine) * span, kv_head) : nullptr;
  if (page) {
    constexpr int length = span * Size / (quantised ? 2 : 1);
    const uint16_t* keys = page + (first_span + mine) % 2 * length;
    for (int at = 64 * lane_index(); at < length; at += 64 * 32) prefetch_l2(keys + at), prefetch_l2(keys + side_length(Size) + at);
  }
  const bool stores = !quantised && p.stores && (spans - 1) / warps % splits == int(blockIdx.y) && threadIdx.x < Size / 2;
  uint16_t* newest = stores ? page_of(p, sight.sequence, sight.last, kv_head) : nullptr;
  const Turn turn = turn_of(p, threadIdx.x % (Size / 2), p.positions[row]);
  wait_for_earlier_kernels();
  start_next_kernel();

  // Every load is under way before the first is used.
  constexpr int at_once = 32 * warps / (Size / 2);
  const Queries queries = {(uint16_t*)shared_memory(), Size};
  float2 key = {0, 0}, value = {0, 0}, loaded[16 / at_once] = {};
  if (newest) key = turn.load(p.keys.at(row, kv_head)), value = turn.load(p.values.at(row, kv_head));
#pragma unroll
  for (int j = 0; j < 16 / at_once; j++) {
    int head = j * at_once + threadIdx.x / (Size / 2);
    if (head < count) loaded[j] = turn.load(p.queries.at(row, first_head + head));
  }
  const float unit = find_unit<Size / 8>(p.queries.at(row, first_head + min(int(threadIdx.x) / 8, count - 1)), Size);
  if (threadIdx.x % 8 == 0) queries.unit(threadIdx.x / 8) = unit;
  if (newest) store_pair(p, newest, sight.last, turn, key, value);
  sync_block();
#pragma unroll
  for (int j = 0; j < 16 / at_once; j++) put_pair(queries, j * at_once + threadIdx.x / (Size / 2), turn, loaded[j]);
  sync_block();

  Softmax<Size> softmax;
  for (int i = mine; i < spans; i += splits * warps) {
    int start = (first_span + i) * span;
    if (i != mine) page = page_of(p, sight.sequence, start, kv_head);
    if (page) softmax.attend(p, queries, page, start, sight, {sight, sight});
  }
  join_heads(p, softmax, row, first_head, count, splits);
}

}  // namespace
