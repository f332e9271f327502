// Attention for any sizes, a latent cache, and selected entries.
//
// The sums of a large head would not fit one warp's registers, so a block shares up to
// 64 queries of one kv head. It takes the entries in rounds. First each warp scores
// 16 of them, and then each adds up 64 elements of all their values.
#pragma once
#include "entries.cuh"

namespace {

constexpr int warp_values = 64, most_warps = 8, block_values = most_warps * warp_values;

// The entries in a round.
DEVICE int round_length(const Attention& p) { return 16 * min(most_warps, (p.value_size + warp_values - 1) / warp_values); }

DEVICE Sight entries_in_sight(const Attention& p, int row) {
  const Sight sight = sight_of(p, row, blocks_ended(p, row));
  return p.selected && !misplaced(p, row) ? Sight{sight.sequence, 0, p.selected_count - 1} : sight;
}

// How many blocks share a row's rounds, by turns.
DEVICE int splits_of(const Attention& p, int row) {
  const Sight sight = entries_in_sight(p, row);
  return min(p.splits, max(sight.last - sight.first, 0) / round_length(p) + 1);
}

// A split's sums for a head, and then its top score and total weight.
DEVICE float* partial_of(const Attention& p, int row, int head, int split) {
  return p.partials + ((int64_t(row) * p.heads + head) * p.splits + split) * (p.value_size + 2);
}

// Where the sums of a head go, and what becomes of them on the way.
struct Result {
  float* out;
  const float* prior;  // or null
  float factor, prior_factor;

  DEVICE void write(int i, float sum) const { out[i] = prior ? sum * factor + prior[i] * prior_factor : sum * factor; }
};

// Ends a head's softmax, which its sink and its prior join. One caller `leads`.
DEVICE Result finish_head(const Attention& p, int row, int head, float top, float total, bool leads) {
  const float* prior = p.prior.data ? p.prior.at(row, head) : nullptr;
  const float earlier = prior ? prior[p.value_size] * log2_e : -INFINITY, sink = p.sinks ? p.sinks[head] * log2_e : -INFINITY;
  const float best = fmaxf(fmaxf(top, -3e38f), fmaxf(earlier, sink)), own = fast_exp2(top - best), theirs = fast_exp2(earlier - best);
  total = total * own + theirs + fast_exp2(sink - best);
  float* out = p.out + (int64_t(row) * p.heads + head) * (p.value_size + p.partial);
  if (p.partial && leads) out[p.value_size] = (best + log2f(total)) / log2_e;
  const float inverse = total == 0 ? 0 : 1 / total;
  return {out, earlier == -INFINITY ? nullptr : prior, own * inverse, theirs * inverse};
}

// A query's running softmax. Scores are in units of log 2.
struct QueryState {
  int first, last;  // of the entries that it sees in this pass
  float top, total, shrink;
  Result result;
};
static_assert(sizeof(QueryState) == 48);

// A block's queries, counted head by head and then row by row.
struct Share {
  int group, kv_head, first_value;
  int first_row, skipped, count;  // the queries start `skipped` heads into first_row

  DEVICE Share(const Attention& p) : group(p.heads / p.kv_heads) {
    // Later rows see more, so their blocks start first.
    const int slices = (p.value_size + block_values - 1) / block_values, held = p.block_queries;
    const int index = gridDim.x - 1 - blockIdx.x, tile = index / slices / p.kv_heads;
    kv_head = index / slices % p.kv_heads, first_value = index % slices * block_values;
    if (p.by_row) {
      const int tiles = (group + held - 1) / held;
      first_row = tile / tiles, skipped = tile % tiles * held, count = min(held, group - skipped);
    } else {
      const int64_t first = int64_t(tile) * held;
      first_row = first / group, skipped = first % group, count = min(int64_t(held), int64_t(p.rows) * group - first);
    }
  }

  DEVICE int row_of(int query) const { return first_row + (skipped + query) / group; }
  DEVICE int head_of(int query) const { return kv_head * group + (skipped + query) % group; }
};

// A block's shared memory, which starts with the 128 bytes that block_max uses.
template <Format F, int MostTiles>
struct Block {
  const Attention& p;
  Share& share;  // the sums leave it no registers
  Entry* entries;
  QueryState* states;
  Queries queries;
  float* scores;  // by query and entry; weights replace them

  using Sums = float[MostTiles][8][4];

  DEVICE Block(const Attention& p) : p(p), share(*(Share*)(shared_memory() + 128)) {
    entries = (Entry*)(shared_memory() + 160), states = (QueryState*)(entries + round());
    queries = {(uint16_t*)(states + p.block_queries), (p.size + 63) / 64 * 64}, scores = (float*)queries.of(p.block_queries);
  }

  DEVICE int round() const { return blockDim.x / 2; }
  DEVICE int first_value() const { return share.first_value + warp_index() * warp_values; }

  DEVICE float* scores_of(int query) const {
    uint32_t pitch = round() | 16;
    pin(pitch);  // so that the addresses take no registers between their uses
    return scores + query * pitch;
  }

  DEVICE Entry find_entry(Sight sight, int place) const {
    int block = place;
    if (p.selected) {
      block = p.selected[share.first_row * p.selected_stride + place];
      if (block == -1 || p.fault.outside(block, blocks_ended(p, share.first_row))) return Entry::at(p, nullptr);
    }
    Entry entry = Entry::at(p, entry_of(p, sight.sequence, block, share.kv_head));
#pragma unroll 1
    for (int at = 0; at < p.entry_length; at += 64) prefetch_l2(entry.data + at);
    if constexpr (F == Format::q8) {
      int top = 0;
#pragma unroll 4
      for (int at = 0; at < p.entry_length; at += q8_block_length) top = max(top, int(entry.data[at]));
      entry.widening = Widening::up_to(top);
    }
    return entry;
  }

  // Lists the entries of the round from `start` on, and returns how many steps of 16 have any.
  DEVICE int gather(Sight sight, int start) const {
    const int i = threadIdx.x;
    const Entry entry = i < round() && i <= sight.last - start ? find_entry(sight, start + i) : Entry::at(p, nullptr);
    sync_block();
    if (i < round()) entries[i] = entry;
    return block_max(entry.present ? i / 16 + 1 : 0);
  }

  DEVICE void score(Tiles tiles) const {
    const int first = 16 * warp_index();
    float products[MostTiles][2][4] = {};
    score_keys<F>(queries, tiles, p.size, {entries[first + lane_index() / 4], entries[first + lane_index() / 4 + 8]}, products);
#pragma unroll
    for (int m = 0; m < MostTiles; m++) {
      if (MostTiles > 1 && !tiles.has(m)) continue;
#pragma unroll
      for (int i = 0; i < 4; i++) {
        float* to = scores_of(16 * m + lane_index() / 4 + i % 2 * 8) + first + i / 2 * 8 + lane_index() % 4 * 2;
        *(float2*)to = {products[m][i / 2][i % 2 * 2], products[m][i / 2][i % 2 * 2 + 1]};
      }
    }
  }

  DEVICE float unit_of(int entry) const { return F == Format::q8 ? entries[entry].widening.unit() : 1; }

  // Four lanes take a query. Each turns four scores of a step into f16 weights, in their place.
  DEVICE void weigh(int query, int start, int steps) const {
    QueryState& state = states[query];
    const float scale = p.scale * log2_e * queries.unit(query), top = state.top;
    const int first = state.first - start, last = state.last - start;
    float *own = scores_of(query), best = top, total = 0;
#pragma unroll 1
    for (int at = lane_index() % 4 * 4; at < 16 * steps; at += 16) {
      const float4 products = *(float4*)(own + at);
      float s[4] = {products.x, products.y, products.z, products.w};
#pragma unroll
      for (int i = 0; i < 4; i++) {
        s[i] *= scale * unit_of(at + i);
        if (p.soft_cap != 0) s[i] = capped(p, s[i]);
        if (!entries[at + i].present || at + i < first || at + i > last) s[i] = -INFINITY;
        best = fmaxf(best, s[i]);
      }
      *(float4*)(own + at) = {s[0], s[1], s[2], s[3]};
    }
    best = lanes_max<4>(best);
    const float base = best == -INFINITY ? 0 : best;
#pragma unroll 1
    for (int at = lane_index() % 4 * 4; at < 16 * steps; at += 16) {
      const float4 s = *(float4*)(own + at);
      const float w[4] = {fast_exp2(s.x - base), fast_exp2(s.y - base), fast_exp2(s.z - base), fast_exp2(s.w - base)};
      total += (w[0] + w[1]) + (w[2] + w[3]);
      *(uint2*)(own + at) = {pack_halves(w[0] * unit_of(at), w[1] * unit_of(at + 1)), pack_halves(w[2] * unit_of(at + 2), w[3] * unit_of(at + 3))};
    }
    total = lanes_sum<4>(total);
    sync_warp();
    if (lane_index() % 4 == 0) state.shrink = fast_exp2(top - base), state.top = best, state.total = fmaf(state.total, state.shrink, total);
  }

  // A lane brings elements 8·(lane/4) to 8·(lane/4) + 7 of four values. So sums[m][c]
  // holds elements 16·(lane%4) + c and 16·(lane%4) + 8 + c of two queries.
  DEVICE void add_values(Tiles tiles, int steps, Sums& sums) const {
    const Entry* own = entries + lane_index() % 4 * 4;
    const int first = p.value_start + first_value() + lane_index() / 4 * 8;
    Piece pieces[4];
    auto fetch = [&](int step) {
#pragma unroll
      for (int i = 0; i < 4; i++) pieces[i] = own[16 * step + i].template fetch<F>(first, p.entry_size);
    };
    fetch(0);
#pragma unroll
    for (int m = 0; m < MostTiles; m++) {
      if (MostTiles > 1 && !tiles.has(m)) continue;
      const float upper = states[16 * m + lane_index() / 4].shrink, lower = states[16 * m + lane_index() / 4 + 8].shrink;
#pragma unroll
      for (int i = 0; i < 32; i++) sums[m][i / 4][i % 4] *= i % 4 < 2 ? upper : lower;
    }
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
      uint32_t v[4][4], b[8][2];
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const uint4 w = own[16 * step + i].template widen<F>(pieces[i], own[16 * step + i].present);
        v[i][0] = w.x, v[i][1] = w.y, v[i][2] = w.z, v[i][3] = w.w;
      }
#pragma unroll
      for (int i = 0; i < 16; i++) b[i / 2][i % 2] = permute_bytes(v[i % 2 * 2][i / 4], v[i % 2 * 2 + 1][i / 4], i / 2 % 2 ? 0x7632 : 0x5410);
      if (step + 1 < steps) fetch(step + 1);
#pragma unroll
      for (int m = 0; m < MostTiles; m++) {
        if (MostTiles > 1 && !tiles.has(m)) continue;
        auto weights = [&](int query) { return *(const uint2*)(scores_of(16 * m + query) + 16 * step + lane_index() % 4 * 4); };
        const uint2 upper = weights(lane_index() / 4), lower = weights(lane_index() / 4 + 8);
        const uint32_t a[4] = {upper.x, lower.x, upper.y, lower.y};
#pragma unroll
        for (int c = 0; c < 8; c++) warp_mma<false>(sums[m][c], a, b[c][0], b[c][1]);
      }
    }
  }

  DEVICE void finish(int query) const {
    QueryState& state = states[query];
    const int row = share.row_of(query), head = share.head_of(query);
    const bool leads = share.first_value == 0;
    if (p.splits == 1 || splits_of(p, row) == 1) return void(state.result = finish_head(p, row, head, state.top, state.total, leads));
    float* partial = partial_of(p, row, head, blockIdx.y);
    if (leads) partial[p.value_size] = state.top, partial[p.value_size + 1] = state.total;
    state.result = {partial, nullptr, 1, 0};
  }

  // The sums of eight queries at a time pass through shared memory, to be written in order.
  DEVICE void write(int first, int end, const Sums& sums) const {
    constexpr int pitch = warp_values + 4;
    float* staged = scores + warp_index() * 8 * pitch;
#pragma unroll 1
    for (int eighth = first / 8; 8 * eighth < end; eighth++) {
      float4* own = (float4*)(staged + lane_index() / 4 * pitch + lane_index() % 4 * 16);
#pragma unroll
      for (int e = 0; e < 2 * MostTiles; e++) {
        if (e != eighth) continue;
#pragma unroll
        for (int i = 0; i < 4; i++) {
          auto sum = [&](int c) { return sums[e / 2][i % 2 * 4 + c][e % 2 * 2 + i / 2]; };
          own[i] = {sum(0), sum(1), sum(2), sum(3)};
        }
      }
      sync_warp();
#pragma unroll 1
      for (int query = max(first, 8 * eighth); query < min(end, 8 * eighth + 8); query++) {
        const Result result = states[query].result;
#pragma unroll
        for (int j = 0; j < 2; j++) {
          const int i = 32 * j + lane_index();
          if (first_value() + i < p.value_size) result.write(first_value() + i, staged[query % 8 * pitch + i]);
        }
      }
      sync_warp();
    }
  }

  // Takes the queries from first to end, which all see a part of `all`, through their entries.
  DEVICE void pass(int first, int end, Sight all) const {
    const Tiles tiles = {first / 16, (end + 15) / 16};
    sync_block();
    for (int query = threadIdx.x; query < p.block_queries; query += blockDim.x) {
      const Sight own = query >= first && query < end ? entries_in_sight(p, share.row_of(query)) : Sight{0, 0, -1};
      QueryState& state = states[query];
      state.first = own.first, state.last = own.last, state.top = -INFINITY, state.total = 0;
    }
    Sums sums = {};
    for (unsigned start = all.first + blockIdx.y * round(); start < all.last + 1u; start += gridDim.y * round()) {
      const int steps = gather(all, start);
      if (steps == 0) continue;
      if (warp_index() < steps) score(tiles);
      sync_block();
#pragma unroll 1
      for (int query = 16 * tiles.first + threadIdx.x / 4; query < 16 * tiles.end; query += blockDim.x / 4) weigh(query, start, steps);
      sync_block();
      add_values(tiles, steps, sums);
    }
    sync_block();
    for (int query = first + threadIdx.x; query < end; query += blockDim.x) finish(query);
    sync_block();
    write(first, end, sums);
  }
};

// Block (x, split). Only blocks that take a single row have splits.
template <Format F, int MostTiles>
DEVICE void attend_entries(const Attention& p) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const Block<F, MostTiles> block(p);
  const Share& share = block.share;
  if (threadIdx.x == 0) block.share = Share(p);
  sync_block();
  if (blockIdx.y > 0 && int(blockIdx.y) >= splits_of(p, share.first_row)) return;
  load_queries(block.queries, p.block_queries, share.count, p.size, [&](int q) { return p.queries.at(share.row_of(q), share.head_of(q)); });
  for (int first = 0, end; first < share.count; first = end) {
    int row = share.row_of(first);
    Sight all = entries_in_sight(p, row);
    do end = min(share.count, (++row - share.first_row) * share.group - share.skipped);
    while (end < share.count && all.absorb(entries_in_sight(p, row)));
    block.pass(first, end, all);
  }
}

// A block joins the splits of one head, in their order.
DEVICE void join_splits_of(const Attention& p) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int row = blockIdx.x / p.heads, head = blockIdx.x % p.heads, splits = splits_of(p, row), pitch = p.value_size + 2;
  if (splits == 1) return;
  const float *partials = partial_of(p, row, head, 0), *own = partials + threadIdx.x * pitch + p.value_size;
  const bool has_split = int(threadIdx.x) < splits;
  const float top = has_split ? own[0] : -INFINITY, best = fmaxf(block_max(top), -3e38f);
  float* factors = (float*)(shared_memory() + 128);
  factors[threadIdx.x] = fast_exp2(top - best);
  const float total = block_sum(has_split ? own[1] * factors[threadIdx.x] : 0);
  const Result result = finish_head(p, row, head, best, total, threadIdx.x == 0);
  for (int i = threadIdx.x; i < p.value_size; i += blockDim.x) {
    float sum = 0;
#pragma unroll 8
    for (int split = 0; split < splits; split++) sum = fmaf(partials[split * pitch + i], factors[split], sum);
    result.write(i, sum);
  }
}

}  // namespace
