// Matrices times a few columns, at the speed of memory. Each warp streams pairs
// of rows through a ring of its own in shared memory, with aligned 16-byte
// copies whatever the type's layout, and starts before x is ready. Each block
// rounds x to 8 bits for itself, which saves a launch.
#pragma once
#include "product.cuh"

namespace {

constexpr int max_warps = 16, max_columns = 4;
// Where kernels overlap, the next one's block needs registers too. Two types
// cannot unpack in so few.
template <class T>
constexpr int resident_blocks = WEFT_ARCH >= 90 ? 2 : 1;
template <>
constexpr int resident_blocks<Q3_K> = 1;
template <>
constexpr int resident_blocks<IQ4_XS> = 1;
constexpr int squares_bytes = max_columns * max_warps * 4;

// One column of x in shared memory. For weights of integers, run r of 32 values is
// bytes low[r] and high[r] times scales[r].x, and scales[r].y is its sum: a
// float, or for a scale_per_16 type the integer sums of its halves.
template <class T>
struct Column {
  uint8_t* data;
  int runs;

  static DEVICE int bytes(int runs) { return T::integers ? (40 * runs + 15) & ~15 : 128 * runs; }
  DEVICE Column(int runs, int index) : data(shared_memory() + squares_bytes + index * bytes(runs)), runs(runs) {}
  DEVICE uint4* low() const { return (uint4*)data; }
  DEVICE uint4* high() const { return low() + runs; }
  DEVICE float2* scales() const { return (float2*)(high() + runs); }
};

DEVICE uint32_t round_to_bytes(float4 v, float inverse) {
  // Adding 1.5 × 2²³ leaves the rounded integer in a float's low bits.
  auto level = [=](float x) { return float_bits(fmaf(x, inverse, 12582912.f)); };
  return permute_bytes(permute_bytes(level(v.x), level(v.y), 0x40), permute_bytes(level(v.z), level(v.w), 0x40), 0x5410);
}

// Stores values 8i to 8i+7 of a column. Four lanes share a run.
template <class T>
DEVICE void store_eight(Column<T> column, unsigned i, float4 a, float4 b) {
  bool inside = i < 4u * column.runs;
  if constexpr (T::integers) {
    float top = max_magnitude(max_magnitude(a), max_magnitude(b));
    top = max_magnitude(top, shuffle_float(top, 1));
    top = max_magnitude(top, shuffle_float(top, 2));
    float scale = top * (1.f / 127), inverse = scale > 1e-37f ? fast_reciprocal(scale) : 0;
    uint32_t first = round_to_bytes(a, inverse), second = round_to_bytes(b, inverse);
    int sum = dot4(first, 0x01010101, dot4(second, 0x01010101, 0));
    sum += shuffle_xor(sum, 1);
    int other = shuffle_xor(sum, 2);
    if (!inside) return;
    ((uint64_t*)((i & 2 ? column.high() : column.low()) + i / 4))[i & 1] = first | uint64_t(second) << 32;
    float sums = T::scale_per_16 ? bits_float(permute_bytes(sum, other, 0x5410)) : float(sum + other);
    if (i % 4 == 0) column.scales()[i / 4] = {scale, sums};
  } else if (inside) {
    ((float4*)column.data)[2 * i] = a;
    ((float4*)column.data)[2 * i + 1] = b;
  }
}

// Fills a column with x, with several loads under way at once.
template <class T>
DEVICE void load_column(const float4* x, Column<T> column) {
  constexpr int batch = 4;
  const unsigned count = 4 * column.runs, threads = blockDim.x;
#pragma unroll 1
  for (unsigned start = threadIdx.x; start / 32 * 32 < count; start += batch * threads) {
    float4 values[batch][2];
#pragma unroll
    for (int j = 0; j < batch; j++) {
      const float4* at = x + 2 * min(start + j * threads, count - 1);
      if (j == 0 || count > threads) values[j][0] = at[0], values[j][1] = at[1];
    }
#pragma unroll
    for (int j = 0; j < batch; j++) {
      if (start / 32 * 32 + j * threads >= count) break;
      store_eight(column, start + j * threads, values[j][0], values[j][1]);
    }
  }
}

// Fills a column with x times the gain, and returns this warp's part of the sum
// of x's squares: the norm's division waits until the results are known.
template <class T>
DEVICE float load_normalised(const float4* x, const float4* gain, Column<T> column) {
  const unsigned count = 4 * column.runs;
  float squares = 0;
#pragma unroll 1
  for (unsigned i = threadIdx.x; i / 32 * 32 < count; i += blockDim.x) {
    unsigned at = 2 * min(i, count - 1);
    float4 a = x[at], b = x[at + 1], a_gain = {1, 1, 1, 1}, b_gain = a_gain;
    if (gain) a_gain = gain[at], b_gain = gain[at + 1];
    if (i < count) squares += sum_of_squares(a) + sum_of_squares(b);
    store_eight(column, i, a * a_gain, b * b_gain);
  }
  return lanes_sum(squares);
}

DEVICE int dot16(const Group& g, uint4 x, int sum) {
  return dot4(g.q[0], x.x, dot4(g.q[1], x.y, dot4(g.q[2], x.z, dot4(g.q[3], x.w, sum))));
}

template <class T>
DEVICE float dot32(const Group (&g)[2], uint4 low, uint4 high, float sums) {
  if constexpr (T::scale_per_16) {
    float low_sum = int16_t(float_bits(sums)), high_sum = int32_t(float_bits(sums)) >> 16;
    return g[0].scale * dot16(g[0], low, 0) + g[0].offset * low_sum + g[1].scale * dot16(g[1], high, 0) + g[1].offset * high_sum;
  } else {
    float product = g[0].scale * dot16(g[0], low, dot16(g[1], high, 0));
    return T::is_signed ? product : product + g[0].offset * sums;
  }
}

// A warp's ring has stages, each with a piece of both rows of a pair. These
// sizes are repeated in ../product.go.
template <class T>
struct Ring {
  static constexpr int bytes_of_32_runs = 1024 / T::length * T::size;
  static constexpr int runs = !T::quantised ? 32 / T::size : bytes_of_32_runs <= 704 ? 64 : 32;
  static constexpr int greatest_piece = runs * 32 / T::length * T::size, greatest_pitch = (greatest_piece + 30) / 16 * 16;
  static constexpr int stages = is_decoded<T> || greatest_piece < 960 ? 3 : 2;

  static DEVICE int pitch(const Product& p) { return is_decoded<T> ? p.pitch : greatest_pitch; }
  static DEVICE int stage_bytes(const Product& p) { return 2 * pitch(p); }
  static DEVICE int bytes(const Product& p) { return stages * stage_bytes(p); }
};

// Each accumulate adds this lane's share of a stage, which starts at run `start` of its rows.

template <class T, int Columns>
DEVICE void accumulate_integers(const Product& p, float2 (&sums)[Columns], int columns, int runs, Bytes first, Bytes second, int start) {
  const unsigned lane = lane_index(), run_in_block = lane % (T::length / 32);
  first.at += run_bytes<T>(p, lane - run_in_block), second.at += run_bytes<T>(p, lane - run_in_block);
#pragma unroll(Columns == 1 && T::length == 32 ? 2 : 1)
  for (int r = 0; r < Ring<T>::runs; r += 32) {
    if (start + r + int(lane) >= runs) break;
    // 32 runs keep the alignment that the type reads with.
    const Bytes one = {first.base + run_bytes<T>(p, r), first.at}, other = {second.base + run_bytes<T>(p, r), second.at};
    const unsigned run = is_decoded<T> ? fresh(run_in_block) : run_in_block;
    Group a[2], b[2];
    with_trait<T>(p, [&](auto trait) {
      a[0] = row_group(trait, one, run, 0), a[1] = row_group(trait, one, run, 1);
      b[0] = row_group(trait, other, run, 0), b[1] = row_group(trait, other, run, 1);
    });
#pragma unroll
    for (int c = 0; c < Columns; c++) {
      if (c > 0 && c >= columns) break;
      Column<T> x(runs, c);
      uint4 low = (x.low() + start + lane)[r], high = (x.high() + start + lane)[r];
      float2 scales = (x.scales() + start + lane)[r];
      sums[c].x += scales.x * dot32<T>(a, low, high, scales.y);
      sums[c].y += scales.x * dot32<T>(b, low, high, scales.y);
    }
  }
}

// Values 4i to 4i+3 of a piece of FP8, which its scale has yet to multiply.
struct FourFloats {
  float4 values;
  float scale;

  DEVICE FourFloats(Bytes piece, unsigned i) {
    const Bytes block = {piece.base, piece.at + run_bytes<F8_E4M3>(i / 8)};
    const uint32_t four = block.word(4 + i % 8 * 4), low = F8_E4M3::halves(four, 0), high = F8_E4M3::halves(four, 1);
    values = {half_to_float(low), half_to_float(low >> 16), half_to_float(high), half_to_float(high >> 16)};
    scale = F8_E4M3::scale(block);
  }

  DEVICE float times(float4 x) const { return scale * (values.x * x.x + values.y * x.y + values.z * x.z + values.w * x.w); }
};

template <class T, int Columns>
DEVICE void accumulate_small_floats(float2 (&sums)[Columns], int columns, int runs, Bytes first, Bytes second, int start) {
#pragma unroll 2
  for (int i = lane_index(); i < 8 * min(Ring<T>::runs, runs - start); i += 32) {
    const FourFloats a(first, i), b(second, i);
#pragma unroll
    for (int c = 0; c < Columns; c++) {
      if (c > 0 && c >= columns) break;
      const float4 x = ((const float4*)Column<T>(runs, c).data)[8 * start + i];
      sums[c].x += a.times(x), sums[c].y += b.times(x);
    }
  }
}

template <class T, int Columns>
DEVICE void accumulate_floats(float2 (&sums)[Columns], int columns, int runs, Bytes first, Bytes second, int start) {
#pragma unroll 4
  for (int i = lane_index(); i < 32 * min(Ring<T>::runs, runs - start); i += 32) {
    float a = T::value(first.base + first.at + i * T::size), b = T::value(second.base + second.at + i * T::size);
#pragma unroll
    for (int c = 0; c < Columns; c++) {
      if (c > 0 && c >= columns) break;
      float x = ((const float*)Column<T>(runs, c).data)[32 * start + i];
      sums[c].x += a * x, sums[c].y += b * x;
    }
  }
}

// Walks a warp's pairs ahead of its arithmetic, a stage at a time.
template <class T>
struct Fetcher {
  int pair, expert, run = 0;
  const uint8_t *first = nullptr, *second = nullptr;
  uint32_t skews = 0;  // for each of the latest stages, a byte with both addresses modulo 16

  static DEVICE uint32_t copy_piece(uint8_t* to, const uint8_t* from, int bytes) {
    const Bytes source = bytes_at(from);
    const int mine = 16 * lane_index(), left = source.at + bytes - mine;
#pragma unroll
    for (int at = 0; at < Ring<T>::greatest_pitch; at += 512) {
      if (at < left) copy_async(to + mine + at, source.base + mine + at);
    }
    return source.at;
  }

  DEVICE void fetch(const Product& p, int stage, int runs, int pair_step) {
    skews <<= 8;
    if (pair < p.pairs) {
      if (run == 0) {
        Pair rows = pair_at(p, pair);
        first = rows.first_data(expert), second = rows.second_data(expert);
      }
      const int bytes = run_bytes<T>(p, min(Ring<T>::runs, runs - run)), piece = run_bytes<T>(p, Ring<T>::runs);
      skews |= copy_piece(shared_memory() + stage, first, bytes);
      skews |= copy_piece(shared_memory() + stage + Ring<T>::pitch(p), second, bytes) << 4;
      first += piece, second += piece, run += Ring<T>::runs;
      if (run >= runs) run = 0, pair += pair_step;
    }
    copy_commit();
  }

  // One row of the oldest stage.
  DEVICE Bytes oldest(const Product& p, int stage, int row) const {
    int skew = T::aligned ? 0 : skews >> (8 * (Ring<T>::stages - 1) + 4 * row) & 15;
    return {shared_memory() + row * Ring<T>::pitch(p), stage + skew};
  }
};

// Loads the block's columns, and leaves the sums of their squares for column_factor.
template <class T, bool Routed>
DEVICE void load_columns(const Product& p, int first_column, int columns) {
#pragma unroll 1
  for (int c = 0; c < columns; c++) {
    const float4* x = (const float4*)(Routed ? column_of(p, first_column + c) : p.x + (first_column + c) * p.x_stride);
    const Column<T> column(unsigned(p.k) / 32, c);
    if (p.normalised) {
      float part = load_normalised(x, (const float4*)p.gain, column);
      if (lane_index() == 0) ((float*)shared_memory())[c * max_warps + warp_index()] = part;
    } else {
      load_column(x, column);
    }
  }
  sync_block();
}

DEVICE float column_factor(const Product& p, int column) {
  if (!p.normalised) return 1;
  const float4* parts = (const float4*)shared_memory() + column * max_warps / 4;
  float squares = 0;
#pragma unroll
  for (int i = 0; i < max_warps / 4; i++) squares += parts[i].x + parts[i].y + parts[i].z + parts[i].w;
  return norm_factor(p, squares);
}

DEVICE void store_results(const Product& p, int index, int column, float2 results) {
  const Pair pair = pair_at(p, index);
  const float2 bias = biases(pair);
  float* out = result_at(pair, column);
  out[pair.second_row - pair.row] = results.y + bias.y;
  out[0] = p.gated ? silu(results.x + bias.x) * (results.y + bias.y) : results.x + bias.x;
}

// The sums of x and of y over the warp.
DEVICE float2 warp_sums(float2 v) {
  const bool upper = lane_index() >= 16;
  float mine = lanes_sum<16>((upper ? v.y : v.x) + shuffle_float(upper ? v.x : v.y, 16)), other = shuffle_float(mine, 16);
  return upper ? float2{other, mine} : float2{mine, other};
}

template <class T, int Columns>
DEVICE void matvec(const Product& p) {
  // Experts come a column to a block, but only the wider kernel has registers to spare for them.
  constexpr bool routed = Columns > 1;
  const int runs = unsigned(p.k) / 32, first_column = Columns == 1 ? blockIdx.y : blockIdx.y * p.block_columns;
  const int columns = Columns == 1 ? 1 : min(p.block_columns, p.columns - first_column);
  const int pair_step = blockDim.x / 32 * gridDim.x;
  const int ring = squares_bytes + p.block_columns * Column<T>::bytes(runs) + warp_index() * Ring<T>::bytes(p);
  int index = warp_index() * gridDim.x + blockIdx.x;

  if (!p.constant) wait_for_earlier_kernels();
  if (p.gain && int(threadIdx.x) < runs && blockIdx.x < 2) prefetch_l2(p.gain + 32 * threadIdx.x);
  if (threadIdx.x < squares_bytes / 4) ((float*)shared_memory())[threadIdx.x] = 0;
  Fetcher<T> fetcher = {index, routed && p.choices.used ? p.choices.expert(first_column) : 0};
#pragma unroll 1
  for (int i = 0; i < Ring<T>::stages; i++) fetcher.fetch(p, ring + i * Ring<T>::stage_bytes(p), runs, pair_step);
  load_book<T>(p);
  sync_block();
  wait_for_earlier_kernels();
  // The next kernel should start fetching just as this one stops.
  if (fetcher.pair >= p.pairs) start_next_kernel();
  load_columns<T, routed>(p, first_column, columns);

  // Each lane keeps the results of one pair and column, and all store theirs at once.
  const int my_turn = lane_index() / Columns, my_column = lane_index() % Columns;
  const int first_result = routed && p.choices.used ? p.choices.result_column(first_column) : first_column;
  for (int stage = ring; index < p.pairs;) {
    float2 results = {0, 0}, residual = {0, 0};
    const int my_index = my_column < columns ? index + my_turn * pair_step : p.pairs;
    if (p.residual && my_index < p.pairs) residual = residuals(p, pair_at(p, my_index), first_column + my_column);
    for (int turn = 0; turn < 32 / Columns && index < p.pairs; turn++, index += pair_step) {
      float2 sums[Columns] = {};
#pragma unroll 1
      for (int run = 0; run < runs; run += Ring<T>::runs) {
        copy_wait<Ring<T>::stages - 1>();
        sync_warp();
        const Bytes first = fetcher.oldest(p, stage, 0), second = fetcher.oldest(p, stage, 1);
        if constexpr (T::integers) accumulate_integers<T>(p, sums, columns, runs, first, second, run);
        else if constexpr (T::quantised) accumulate_small_floats<T>(sums, columns, runs, first, second, run);
        else accumulate_floats<T>(sums, columns, runs, first, second, run);
        sync_warp();
        fetcher.fetch(p, stage, runs, pair_step);
        stage = stage == ring + Ring<T>::bytes(p) - Ring<T>::stage_bytes(p) ? ring : stage + Ring<T>::stage_bytes(p);
        if (fetcher.pair >= p.pairs) start_next_kernel();
      }
#pragma unroll
      for (int c = 0; c < Columns; c++) {
        if (c > 0 && c >= columns) break;
        float2 total = warp_sums(sums[c]);
        if (lane_index() == turn * Columns + c) results = total;
      }
    }
    const float factor = column_factor(p, my_column);
    if (my_index < p.pairs) store_results(p, my_index, first_result + my_column, {results.x * factor + residual.x, results.y * factor + residual.y});
  }
}

}  // namespace
