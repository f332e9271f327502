// Matrices times many columns, on tensor cores. Weights stay quantised until
// they are in registers, where each lane unpacks 16 neighbours from each row of
// its pair. That puts the 64 values of a step in an odd order, so stage_columns
// writes x in the same order, as tiles that are copied to shared memory as they are.
//
// f16 has a narrower range than x and the weights, so each column and each row is
// divided by a power of two, its unit, which multiplies the results again.
#pragma once
#include "product.cuh"

namespace {

constexpr int tile_columns = WEFT_ARCH >= 80 ? 128 : 64;
constexpr int tile_bytes = tile_columns * 128;
// Two tiles are on their way while one is in use, or two where the use is asynchronous.
constexpr int tile_stages = WEFT_ARCH >= 90 ? 4 : 3;
// Q6_K's rows leave no shared memory for a second block of eight warps.
template <class T>
constexpr int matmul_blocks = WEFT_ARCH >= 90 ? 2 : 1;
template <>
constexpr int matmul_blocks<Q6_K> = 1;

// Steps of 64 values come in twos; x is padded with zeros.
DEVICE int step_count(const Product& p) { return (p.k + 127) / 128 * 2; }

// The A operands of a step's four products.
using Fragments = uint32_t[4][4];

// Registers are short, so what four lanes know of their pair waits in shared memory,
// after the tiles. Its size is repeated in ../product.go.
struct PairState {
  const uint8_t* data[2];
  float2 inverse_units;
  bool exact_units;
};

DEVICE PairState& pair_state() { return ((PairState*)(shared_memory() + tile_stages * tile_bytes))[threadIdx.x / 4]; }

// The power of two that gives the greatest of four lanes' magnitudes about the target exponent.
DEVICE float inverse_unit(float magnitude, int target) {
  const int exponent = min(max(float_bits(lanes_max<4>(magnitude)) >> 23, 8u), 250u);
  return bits_float((254 + target - exponent) << 23);
}

// Chooses the units of a pair of quantised rows from their scales. Reading them all
// would cost a pass over the matrix, so a first choice reads four and leaves room
// for scales 1,024 times as great. If that is not enough, a weight becomes
// infinite, and the block starts again with an exact choice.
template <class T>
DEVICE void choose_units(const Product& p) {
  const bool exact = pair_state().exact_units;
  const unsigned runs = p.k / 32, apart = exact ? 1 : (runs + 3) / 4;
  float2 peaks = {0, 0};
#pragma unroll 1
  for (unsigned run = fresh(threadIdx.x) % 4 * apart; run < runs; run += 4 * apart) {
#pragma unroll 1
    for (int i = 0; i < (T::scale_per_16 ? 4 : 2); i++) {
      Group g;
      with_trait<T>(p, [&](auto trait) { g = row_group(trait, bytes_at(pair_state().data[i % 2]), run, i / 2); });
      // The rows take turns, and so do their peaks. No level passes 128.
      peaks = {peaks.y, fmaxf(peaks.x, fmaxf(fabsf(g.scale), fabsf(g.offset) * (1.f / 128)))};
    }
  }
  const float2 inverses = {inverse_unit(peaks.x, exact ? 6 : -3), inverse_unit(peaks.y, exact ? 6 : -3)};
  if (threadIdx.x % 4 == 0) pair_state().inverse_units = inverses;
  sync_warp();
}

// Sets one row's part of the fragments to a group's values times inverse_unit.
template <class T>
DEVICE void widen(const Group& g, float inverse_unit, int row, Fragments& a) {
  const float s = g.scale * inverse_unit, o = T::is_signed ? 0 : g.offset * inverse_unit;
  const uint32_t scale = pack_halves(s, s), offset = T::is_signed ? 0 : pack_halves(o, o);
  // Under the byte 0x64, a byte q is the f16 number 1024 + q.
  constexpr uint32_t flip = T::is_signed ? 0x80808080 : 0, zero = T::is_signed ? 0x64806480 : 0x64006400;
#pragma unroll
  for (int i = 0; i < 8; i++) {
    uint32_t levels;
    if constexpr (T::integers) levels = halves_sub(permute_bytes(g.q[i / 2] ^ flip, 0x64, i % 2 ? 0x4342 : 0x4140), zero);
    else levels = T::halves(g.q[i / 2], i % 2);
    a[i / 2][row + i % 2 * 2] = halves_fma(levels, scale, offset);
  }
}

// One lane's view of its pair of rows, which four lanes copy to shared memory a
// chunk at a time, into two buffers by turns.
template <class T>
struct Rows {
  static constexpr int chunk_runs = T::length == 256 ? 8 : 4, chunk_steps = chunk_runs / 2;
  int home;  // offset in shared memory of the first row's first buffer

  DEVICE Rows(const Product& p, const Pair& pair, int expert)
      : home(tile_stages * tile_bytes + sizeof(PairState) / 4 * blockDim.x + (warp_index() * 32 + lane_index() / 4) * p.pitch) {
    if (threadIdx.x % 4 == 0) pair_state() = {{pair.first_data(expert), pair.second_data(expert)}, {1, 1}, false};
    sync_warp();
  }

  DEVICE int buffer(const Product& p, int row, int chunk) const { return home + (chunk % 2 * 2 + row) * 8 * p.pitch; }

  DEVICE void fetch(const Product& p, int chunk) const {
    constexpr int most = (chunk_runs * 32 / T::length * T::size + 16 - (T::size % 2 ? 1 : 2) + 63) / 64;
    int runs = min(chunk_runs, p.k / 32 - chunk * chunk_runs);
    if (runs <= 0) return;
#pragma unroll
    for (int row = 0; row < 2; row++) {
      Bytes source = bytes_at(pair_state().data[row] + run_bytes<T>(p, chunk * chunk_runs));
#pragma unroll
      for (int j = 0; j < most; j++) {
        int at = 64 * j + threadIdx.x % 4 * 16;
        if (at < source.at + run_bytes<T>(p, runs)) copy_async(shared_memory() + buffer(p, row, chunk) + at, source.base + at);
      }
    }
  }

  DEVICE Bytes bytes(const Product& p, int row, unsigned chunk) const {
    const int skew = T::aligned || !T::quantised ? 0 : (uint32_t(uintptr_t(pair_state().data[row])) + run_bytes<T>(p, chunk * chunk_runs)) % 16;
    return {shared_memory(), buffer(p, row, chunk) + skew};
  }

  // Past the end of the row, this repeats values that x's zeros then cancel.
  DEVICE void unpack(const Product& p, int step, Fragments& a) const {
    const uint32_t thread = is_decoded<T> ? fresh(threadIdx.x) : threadIdx.x, half = thread % 2;
    uint32_t run = min(2 * step + int(thread / 2 % 2), p.k / 32 - 1);
    const Bytes rows[2] = {bytes(p, 0, run / chunk_runs), bytes(p, 1, run / chunk_runs)};
    run %= chunk_runs;
    if constexpr (T::quantised) {
      Group first, second;
      with_trait<T>(p, [&](auto trait) { first = row_group(trait, rows[0], run, half), second = row_group(trait, rows[1], run, half); });
      const float2 inverses = pair_state().inverse_units;
      widen<T>(first, inverses.x, 0, a), widen<T>(second, inverses.y, 1, a);
    } else {
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const int row = i / 2, j = i % 2 * 2;
        uint32_t w[4];
        rows[row].read<16>(run * 64 + 32 * half + 8 * j, w);
        a[j][row] = w[0], a[j][row + 2] = w[1], a[j + 1][row] = w[2], a[j + 1][row + 2] = w[3];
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
  return fresh(blockIdx.y) * (blockDim.x / 4) + fresh(threadIdx.x) / 4;
}

// Of every four sums, two are the first row's and two the second's, for two
// columns. They pass through shared memory so that a small loop can finish them.
DEVICE void store_results(const Product& p, const Sums& sums, float2 units) {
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
        results[i] = {sum.x * (units.x * factor) + bias.x + residual.x, sum.y * (units.y * factor) + bias.y + residual.y};
      }
#pragma unroll
      for (int i = 0; i < batch; i++) {
        const int target = p.choices.used ? p.choices.columns[column(i)] : column(i) < p.columns ? column(i) : -1;
        if (index >= p.pairs || target < 0) continue;
        float* out = result_at(pair, target);
        if (p.gated) *out = silu(results[i].x) * results[i].y;
        else if (pair.first.rows % 2 == 0) *(float2*)out = results[i];
        else out[pair.second_row - pair.row] = results[i].y, *out = results[i].x;
      }
    }
  }
}

template <class T>
DEVICE void multiply(const Product& p, const Rows<T>& rows, Sums& sums) {
  const int steps = step_count(p);
  const uint8_t* tiles = p.staged + int64_t(blockIdx.x) * steps * tile_bytes;
#pragma unroll 1
  for (int chunk = fresh(0); chunk < 2; chunk++) rows.fetch(p, chunk);
  if constexpr (T::quantised) choose_units<T>(p);
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int step = fresh(0); step < 2; step++) fetch_tile(tiles, step), copy_commit();
  copy_wait<1>();
  sync_warp();

#pragma unroll
  for (float& sum : sums) sum = 0;
  Fragments a[2];
  rows.unpack(p, fresh(0), a[0]);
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
}

// An infinite weight spoils its row's sum for every column. Only the tile's first is sure to be in use.
DEVICE bool needs_exact_units(const Sums& sums) {
  const bool leader = fresh(threadIdx.x) % 4 == 0;
  if (block_max(leader && !pair_state().exact_units && !(fabsf(sums[0]) + fabsf(sums[2]) < INFINITY)) == 0) return false;
  if (leader) pair_state().exact_units = true;
  sync_block();
  return true;
}

template <class T>
DEVICE void matmul(const Product& p) {
  if (!p.constant) wait_for_earlier_kernels();
  const int expert = p.choices.used ? p.choices.tile_experts[blockIdx.x] : 0;
  if (expert < 0) return;
  load_book<T>(p);
  if (is_decoded<T>) sync_block();
  const Rows<T> rows(p, pair_at(p, min(pair_index(), p.pairs - 1)), expert);
  Sums sums;
  do multiply(p, rows, sums);
  while (T::quantised && needs_exact_units(sums));
  start_next_kernel();
  const float2 inverses = T::quantised ? pair_state().inverse_units : float2{1, 1};
  store_results(p, sums, {fast_reciprocal(inverses.x), fast_reciprocal(inverses.y)});
}

}  // namespace
