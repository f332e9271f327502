// Matrices times many columns, on tensor cores. Weights stay quantised until
// they are in registers, where each lane unpacks 16 neighbours from each row of
// its pair. That puts the 64 values of a step in an odd order, so stage_columns
// writes x in the same order, as tiles that are copied to shared memory as they are.
#include "product.cuh"

namespace {

constexpr int tile_columns = WEFT_ARCH >= 80 ? 128 : 64;
constexpr int tile_bytes = tile_columns * 128;
// Two tiles are on their way while one is in use, or two where the use is asynchronous.
constexpr int tile_stages = WEFT_ARCH >= 90 ? 4 : 3;

// Steps of 64 values come in twos; x is padded with zeros.
DEVICE int step_count(const Product& p) { return (p.k + 127) / 128 * 2; }

// One block sorts the columns by expert, and starts a new tile for each expert.
// The order within an expert varies, and no result depends on it.
DEVICE void sort_by_expert(const Product& p) {
  const Choices& c = p.choices;
  const int tiles = min(c.experts, p.columns) + p.columns / tile_columns;
  uint32_t* counts = (uint32_t*)shared_memory();
  wait_for_earlier_kernels();
  for (int e = threadIdx.x; e < c.experts; e += blockDim.x) counts[e] = 0;
  for (int i = threadIdx.x; i < tiles * tile_columns; i += blockDim.x) c.columns[i] = -1;
  sync_block();
  for (int i = threadIdx.x; i < p.columns; i += blockDim.x) c.places[i] = atomic_add(counts + c.expert(i), 1);
  sync_block();
  if (threadIdx.x == 0) {
    int tile = 0;
    for (int e = 0; e < c.experts; e++) {
      const int end = tile + (counts[e] + tile_columns - 1) / tile_columns;
      counts[e] = tile * tile_columns;
      while (tile < end) c.tile_experts[tile++] = e;
    }
    while (tile < tiles) c.tile_experts[tile++] = -1;
  }
  sync_block();
  for (int i = threadIdx.x; i < p.columns; i += blockDim.x) c.columns[c.places[i] += counts[c.expert(i)]] = i;
}

template <bool Brain>
DEVICE void stage_column(const Product& p) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int column = p.choices.chosen ? p.choices.places[blockIdx.x] : blockIdx.x, steps = step_count(p);
  const float* x = column_of(p, blockIdx.x);
  float squares = 0, top = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < p.k / 4; i += blockDim.x) {
    float4 v = ((const float4*)x)[i];
    squares += sum_of_squares(v);
    top = fmaxf(top, max_magnitude(p.gain ? v * ((const float4*)p.gain)[i] : v));
  }
  // A power of two brings the column into f16's range, and rounds nothing.
  float unit = bits_float(min(max(float_bits(block_max(top)) >> 23, 16u), 254u) - 12 << 23), inverse = 1 / unit;
  float factor = unit * norm_factor(p, p.normalised ? block_sum(squares) : 0);
  if (threadIdx.x == 0) p.factors[column] = factor;

  uint8_t* row = p.staged + int64_t(column / tile_columns) * steps * tile_bytes + column % tile_columns * 128;
#pragma unroll 2
  for (int i = threadIdx.x; i < 8 * steps; i += blockDim.x) {
    uint32_t words[4];
#pragma unroll
    for (int quarter = 0; quarter < 4; quarter++) {
      int at = i / 8 * 64 + 16 * quarter + i % 8 * 2;
      float2 v = {0, 0}, gain = {1, 1};
      if (at < p.k) v = *(const float2*)(x + at);
      if (at < p.k && p.gain) gain = *(const float2*)(p.gain + at);
      float a = v.x * gain.x * inverse, b = v.y * gain.y * inverse;
      words[quarter] = Brain ? float_to_brain(a) | uint32_t(float_to_brain(b)) << 16 : pack_halves(a, b);
    }
    *(uint4*)(row + int64_t(i / 8) * tile_bytes + ((i ^ column) & 7) * 16) = {words[0], words[1], words[2], words[3]};
  }
}

// The A operands of a step's four products.
using Fragments = uint32_t[4][4];

// One lane's view of its pair of rows, which four lanes copy to shared memory a
// chunk at a time, into two buffers by turns.
template <class T>
struct Rows {
  static constexpr int chunk_runs = T::length == 256 ? 8 : 4, chunk_steps = chunk_runs / 2;
  int home;        // offset in shared memory of the first row's first buffer
  uint32_t skews;  // each row's address modulo 16, in a byte

  // Registers are short, so the rows' addresses wait in shared memory, after the tiles.
  static DEVICE const uint8_t** addresses() { return (const uint8_t**)(shared_memory() + tile_stages * tile_bytes) + threadIdx.x / 4 * 2; }

  DEVICE Rows(const Product& p, const Pair& pair, int expert)
      : home(tile_stages * tile_bytes + 4 * blockDim.x + (warp_index() * 32 + lane_index() / 4) * p.pitch),
        skews(uintptr_t(pair.first_data(expert)) % 16 | uintptr_t(pair.second_data(expert)) % 16 << 8) {
    if (threadIdx.x % 4 == 0) addresses()[0] = pair.first_data(expert), addresses()[1] = pair.second_data(expert);
    sync_warp();
  }

  DEVICE int buffer(const Product& p, int row, int chunk) const { return home + (chunk % 2 * 2 + row) * 8 * p.pitch; }

  DEVICE void fetch(const Product& p, int chunk) const {
    constexpr int most = (chunk_runs * 32 / T::length * T::size + 16 - (T::size % 2 ? 1 : 2) + 63) / 64;
    int runs = min(chunk_runs, p.k / 32 - chunk * chunk_runs);
    if (runs <= 0) return;
#pragma unroll
    for (int row = 0; row < 2; row++) {
      Bytes source = bytes_at(addresses()[row] + run_bytes<T>(chunk * chunk_runs));
#pragma unroll
      for (int j = 0; j < most; j++) {
        int at = 64 * j + threadIdx.x % 4 * 16;
        if (at < source.at + run_bytes<T>(runs)) copy_async(shared_memory() + buffer(p, row, chunk) + at, source.base + at);
      }
    }
  }

  // Past the end of the row, this repeats values that x's zeros then cancel.
  DEVICE void unpack(const Product& p, int step, Fragments& a) const {
    unsigned run = min(2 * step + int(threadIdx.x / 2 % 2), p.k / 32 - 1), chunk = run / chunk_runs, half = threadIdx.x % 2;
#pragma unroll
    for (int row = 0; row < 2; row++) {
      int skew = T::size % 16 == 0 || !T::quantised ? 0 : ((skews >> 8 * row) + run_bytes<T>(chunk * chunk_runs)) % 16;
      Bytes bytes = {shared_memory(), buffer(p, row, chunk) + skew};
      if constexpr (T::quantised) {
        Group g = row_group<T>(bytes, run % chunk_runs, half);
        uint32_t scale = pack_halves(g.scale, g.scale), offset = pack_halves(g.offset, g.offset);
        // Under the byte 0x64, a byte q is the f16 number 1024 + q.
        constexpr uint32_t flip = T::is_signed ? 0x80808080 : 0, zero = T::is_signed ? 0x64806480 : 0x64006400;
#pragma unroll
        for (int j = 0; j < 4; j++) {
          a[j][row] = halves_fma(halves_sub(permute_bytes(g.q[j] ^ flip, 0x64, 0x4140), zero), scale, offset);
          a[j][row + 2] = halves_fma(halves_sub(permute_bytes(g.q[j] ^ flip, 0x64, 0x4342), zero), scale, offset);
        }
      } else {
#pragma unroll
        for (int j = 0; j < 4; j += 2) {
          uint32_t w[4];
          bytes.read<16>(run % chunk_runs * 64 + 32 * half + 8 * j, w);
          a[j][row] = w[0], a[j][row + 2] = w[1], a[j + 1][row] = w[2], a[j + 1][row + 2] = w[3];
        }
      }
    }
  }
};

DEVICE uint8_t* tile_of(unsigned step) { return shared_memory() + step % tile_stages * tile_bytes; }

// A block has 128 or 256 threads.
DEVICE void fetch_tile(const uint8_t* tiles, int step) {
  uint8_t* to = tile_of(step) + 16 * threadIdx.x;
  const uint8_t* from = tiles + int64_t(step) * tile_bytes + 16 * threadIdx.x;
#pragma unroll
  for (int at = 0; at < tile_bytes; at += 4096) copy_async(to + at, from + at);
  if (blockDim.x == 256) return;
#pragma unroll
  for (int at = 2048; at < tile_bytes; at += 4096) copy_async(to + at, from + at);
}

using Sums = float[tile_columns / 2];

#if WEFT_ARCH >= 90
DEVICE void publish_tile() { group_publish(); }

template <bool Brain>
DEVICE void start_products(Sums& sums, Fragments& a, const uint8_t* tile) {
#pragma unroll
  for (int i = 0; i < 16; i++) pin(a[i / 4][i % 4]);
  group_begin();
#pragma unroll
  for (int slice = 0; slice < 4; slice++) group_mma<Brain>(sums, a[slice], tile, slice);
  group_commit();
}

DEVICE void finish_earlier_products() { group_wait<1>(); }

DEVICE void finish_products(Sums& sums) {
  group_wait<0>();
#pragma unroll
  for (float& sum : sums) pin(sum);
}
#else
DEVICE void publish_tile() {}

template <bool Brain>
DEVICE void start_products(Sums& sums, Fragments& a, const uint8_t* tile) {
  const int lane = lane_index();
#pragma unroll
  for (int slice = 0; slice < 4; slice++) {
    const uint8_t* row = tile + (lane / 16 * 8 + lane % 8) * 128 + ((2 * slice + lane / 8 % 2) ^ lane % 8) * 16;
#pragma unroll
    for (int column = 0; column < tile_columns; column += 16) {
      uint32_t b[4];
      load_matrices(b, row + column * 128);
      warp_mma<Brain>(sums + column / 2, a[slice], b[0], b[1]);
      warp_mma<Brain>(sums + column / 2 + 4, a[slice], b[2], b[3]);
    }
  }
}

DEVICE void finish_earlier_products() {}
DEVICE void finish_products(Sums&) {}
#endif

// The grid's x runs over columns, so that neighbouring blocks read the same rows.
DEVICE int pair_index() {
  uint32_t block = blockIdx.y, thread = threadIdx.x;
  pin(block), pin(thread);  // so that nothing derived from them stays in a register
  return block * (blockDim.x / 4) + thread / 4;
}

// Of every four sums, two are the first row's and two the second's, for two
// columns. They pass through shared memory so that a small loop can finish them.
DEVICE void store_results(const Product& p, const Sums& sums) {
  constexpr int batch = 4;
  const int index = pair_index(), first_column = blockIdx.x * tile_columns;
  float2* mine = (float2*)shared_memory() + threadIdx.x;
  const Pair pair = pair_at(p, min(index, p.pairs - 1));
  const float2 bias = biases(pair);
  sync_block();
#pragma unroll 1
  for (int half = 0; half < 2; half++) {
    constexpr int count = tile_columns / 8;
#pragma unroll
    for (int i = 0; i < count; i++) {
      int at = i / 2 * 4 + i % 2, later = at + 2 * count;
      mine[i * blockDim.x] = half ? float2{sums[later], sums[later + 2]} : float2{sums[at], sums[at + 2]};
    }
#pragma unroll 1
    for (int start = 0; start < count; start += batch) {
      auto column = [&](int i) { return first_column + (half * count + start) * 4 + i / 2 * 8 + int(threadIdx.x % 4 * 2) + i % 2; };
      float2 results[batch];
#pragma unroll
      for (int i = 0; i < batch; i++) {
        const float factor = p.factors[column(i)];
        float2 sum = mine[(start + i) * blockDim.x], residual = p.residual ? residuals(p, pair, min(column(i), p.columns - 1)) : float2{0, 0};
        results[i] = {sum.x * factor + bias.x + residual.x, sum.y * factor + bias.y + residual.y};
      }
#pragma unroll
      for (int i = 0; i < batch; i++) {
        const int target = p.choices.chosen ? p.choices.columns[column(i)] : column(i);
        if (index >= p.pairs || unsigned(target) >= unsigned(p.columns)) continue;
        float* out = result_at(pair, target);
        if (p.gated) *out = silu(results[i].x) * results[i].y;
        else if (pair.first.rows % 2 == 0) *(float2*)out = results[i];
        else out[pair.second_row - pair.row] = results[i].y, *out = results[i].x;
      }
    }
  }
}

template <class T>
DEVICE void matmul(const Product& p) {
  const int steps = step_count(p);
  const uint8_t* tiles = p.staged + int64_t(blockIdx.x) * steps * tile_bytes;

  if (!p.constant) wait_for_earlier_kernels();
  const int expert = p.choices.chosen ? p.choices.tile_experts[blockIdx.x] : 0;
  if (expert < 0) return;
  const Rows<T> rows(p, pair_at(p, min(pair_index(), p.pairs - 1)), expert);
#pragma unroll 1
  for (int chunk = 0; chunk < 2; chunk++) rows.fetch(p, chunk);
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int step = 0; step < 2; step++) fetch_tile(tiles, step), copy_commit();
  copy_wait<1>();
  sync_warp();

  Sums sums = {};
  Fragments a[2];
  rows.unpack(p, 0, a[0]);
#pragma unroll 1
  for (int even = 0; even < steps; even += 2) {
#pragma unroll
    for (int odd = 0; odd < 2; odd++) {
      const int step = even + odd;
      copy_wait<1>();
      publish_tile();
      sync_block();
      start_products<T::brain>(sums, a[odd], tile_of(step));
      if (step + 2 < steps) fetch_tile(tiles, step + 2);
      if (odd && (step + 1) % rows.chunk_steps == 0) rows.fetch(p, (step + 1) / rows.chunk_steps + 1);
      copy_commit();
      finish_earlier_products();
      rows.unpack(p, step + 1, a[1 - odd]);
    }
  }
  finish_products(sums);
  start_next_kernel();
  store_results(p, sums);
}

}  // namespace

#define X(T, name, number) \
  KERNEL(matmul_##name, Product, 256, WEFT_ARCH >= 90 ? 2 : 1) { matmul<T>(p); }
KERNEL(sort_columns, Product, 256, 1) { sort_by_expert(p); }
KERNEL(stage_columns_f16, Product, 256, 4) { stage_column<false>(p); }
QUANTISED_TYPES(X)
X(F16, f16, 1)
#if WEFT_ARCH >= 80
KERNEL(stage_columns_bf16, Product, 256, 4) { stage_column<true>(p); }
X(BF16, bf16, 30)
#endif
#undef X
