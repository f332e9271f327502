// Matrices times a few columns, at the speed of memory. Each warp streams pairs
// of rows through a ring of its own in shared memory, with aligned 16-byte
// copies whatever the type's layout, and starts before x is ready. Each block
// rounds x to 8 bits for itself, which saves a launch.
#include "product.cuh"

namespace {

constexpr int max_warps = 16, max_columns = 4;
constexpr int squares_bytes = max_columns * max_warps * 4;

// One column of x in shared memory. For quantised weights, run r of 32 values is
// bytes low[r] and high[r] times scales[r].x, and scales[r].y is its sum: a
// float, or for a scale_per_16 type the integer sums of its halves.
template <class T>
struct Column {
  uint8_t* data;
  int runs;

  static DEVICE int bytes(int runs) { return T::quantised ? (40 * runs + 15) & ~15 : 128 * runs; }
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
DEVICE void store_eight(Column<T> column, int i, float4 a, float4 b) {
  bool inside = i < 4 * column.runs;
  if constexpr (T::quantised) {
    uint32_t top = max(magnitude_bits(a), magnitude_bits(b));
    top = max(top, shuffle_xor(top, 1));
    top = max(top, shuffle_xor(top, 2));
    float scale = bits_float(top) * (1.f / 127), inverse = scale > 1e-37f ? fast_divide(1, scale) : 0;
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

// Fills a column with x times the gain, and returns this warp's part of the sum
// of x's squares: the norm's division waits until the results are known.
template <class T>
DEVICE float load_column(const Product& p, const float* x, Column<T> column) {
  constexpr int batch = 4;
  const int count = p.k / 8, threads = blockDim.x;
  float squares = 0;
  for (int start = warp_index() * 32; start < count; start += batch * threads) {
    float4 values[batch][2];
#pragma unroll
    for (int j = 0; j < batch; j++) {
      int i = start + j * threads + lane_index();
      values[j][0] = values[j][1] = {0, 0, 0, 0};
      if (i < count) values[j][0] = ((const float4*)x)[2 * i], values[j][1] = ((const float4*)x)[2 * i + 1];
    }
#pragma unroll
    for (int j = 0; j < batch; j++) {
      if (start + j * threads >= count) break;
      int i = start + j * threads + lane_index();
      float4 a = values[j][0], b = values[j][1];
      if (p.gain && i < count) a = a * ((const float4*)p.gain)[2 * i], b = b * ((const float4*)p.gain)[2 * i + 1];
      squares += sum_of_squares(values[j][0]) + sum_of_squares(values[j][1]);
      store_eight(column, i, a, b);
    }
  }
  return p.normalised ? lanes_sum(squares) : 0;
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

// Adds this lane's share of `count` runs of two rows, times x from run `start` on.
template <class T, int Columns>
DEVICE void accumulate(float2 (&sums)[Columns], int columns, int runs, Bytes first, Bytes second, int start, int count) {
  if constexpr (T::quantised) {
#pragma unroll 1
    for (int r = lane_index(); r < count; r += 32) {
      Group a[2] = {row_group<T>(first, r, 0), row_group<T>(first, r, 1)};
      Group b[2] = {row_group<T>(second, r, 0), row_group<T>(second, r, 1)};
#pragma unroll
      for (int c = 0; c < Columns; c++) {
        if (c > 0 && c >= columns) break;
        Column<T> x(runs, c);
        uint4 low = x.low()[start + r], high = x.high()[start + r];
        float2 scales = x.scales()[start + r];
        sums[c].x += scales.x * dot32<T>(a, low, high, scales.y);
        sums[c].y += scales.x * dot32<T>(b, low, high, scales.y);
      }
    }
  } else {
#pragma unroll 4
    for (int i = lane_index(); i < 32 * count; i += 32) {
      float a = T::value(first.base + first.at + i * T::size), b = T::value(second.base + second.at + i * T::size);
#pragma unroll
      for (int c = 0; c < Columns; c++) {
        if (c > 0 && c >= columns) break;
        float x = ((const float*)Column<T>(runs, c).data)[32 * start + i];
        sums[c].x += a * x, sums[c].y += b * x;
      }
    }
  }
}

DEVICE void copy_piece(uint8_t* to, const uint8_t* from, int bytes) {
  Bytes source = bytes_at(from);
#pragma unroll 1
  for (int at = 16 * lane_index(); at < source.at + bytes; at += 512) copy_async(to + at, source.base + at);
}

// Walks a warp's pairs ahead of its arithmetic, a stage at a time.
template <class T>
struct Fetcher {
  int pair, run;
  const uint8_t *first, *second;

  DEVICE void fetch(const Product& p, uint8_t* stage, int pair_step) {
    if (pair < p.pairs) {
      if (run == 0) {
        Pair rows = pair_at(p, pair);
        first = rows.first_data(), second = rows.second_data();
      }
      int bytes = run_bytes<T>(min(p.stage_runs, p.k / 32 - run));
      copy_piece(stage, first, bytes);
      copy_piece(stage + p.pitch, second, bytes);
      first += bytes, second += bytes, run += p.stage_runs;
      if (run >= p.k / 32) run = 0, pair += pair_step;
    }
    copy_commit();
  }
};

DEVICE void wait_for_oldest(int stages) {
  if (stages == 2) copy_wait<1>();
  else if (stages == 3) copy_wait<2>();
  else copy_wait<3>();
  sync_warp();
}

// Loads the block's columns. Lane c gets the norm's factor for column c.
template <class T>
DEVICE float load_columns(const Product& p, int first_column, int columns) {
  float* squares = (float*)shared_memory();
#pragma unroll 1
  for (int c = 0; c < columns; c++) {
    float part = load_column(p, p.x + (first_column + c) * p.x_stride, Column<T>(p.k / 32, c));
    if (lane_index() == 0) squares[c * max_warps + warp_index()] = part;
  }
  sync_block();
  if (!p.normalised) return 1;
  float total = 0;
#pragma unroll 1
  for (int c = 0; c < columns; c++) {
    float sum = lanes_sum(lane_index() < int(blockDim.x / 32) ? squares[c * max_warps + lane_index()] : 0);
    if (lane_index() == c) total = sum;
  }
  return norm_factor(p, total);
}

template <class T, int Columns>
DEVICE void matvec(const Product& p) {
  const int runs = p.k / 32, lane = lane_index(), first_column = blockIdx.y * p.block_columns;
  const int columns = Columns == 1 ? 1 : min(p.block_columns, p.columns - first_column);
  const int first_pair = warp_index() * gridDim.x + blockIdx.x, pair_step = blockDim.x / 32 * gridDim.x;
  const int stage_bytes = 2 * p.pitch, ring_bytes = p.stages * stage_bytes;
  uint8_t* ring = Column<T>(runs, p.block_columns).data + warp_index() * ring_bytes;

  if (!p.constant) wait_for_earlier_kernels();
  if (p.gain && blockIdx.x == 0) {
    for (int i = threadIdx.x; i < runs; i += blockDim.x) prefetch_l2(p.gain + 32 * i);
  }
  Fetcher<T> fetcher = {first_pair, 0, nullptr, nullptr};
#pragma unroll 1
  for (int at = 0; at < ring_bytes; at += stage_bytes) fetcher.fetch(p, ring + at, pair_step);
  int stages_left = (p.pairs - first_pair + pair_step - 1) / pair_step * ((runs + p.stage_runs - 1) / p.stage_runs);
  wait_for_earlier_kernels();
  // The next kernel should start fetching just as this one stops.
  if (stages_left <= p.lead) start_next_kernel();
  const float factor = load_columns<T>(p, first_column, columns);

  int stage = 0;
  for (int index = first_pair; index < p.pairs; index += pair_step) {
    const Pair pair = pair_at(p, index);
    float2 bias = biases(pair), residual = {0, 0}, sums[Columns] = {};
    if (p.residual && lane < columns) residual = residuals(p, pair, first_column + lane);
    int first_skew = uintptr_t(pair.first_data()), second_skew = uintptr_t(pair.second_data());
    for (int run = 0; run < runs; run += p.stage_runs) {
      wait_for_oldest(p.stages);
      int done = run_bytes<T>(run);
      Bytes first = {ring, stage + ((first_skew % 16 + done) & 15)}, second = {ring, stage + p.pitch + ((second_skew % 16 + done) & 15)};
      accumulate<T>(sums, columns, runs, first, second, run, min(p.stage_runs, runs - run));
      sync_warp();
      fetcher.fetch(p, ring + stage, pair_step);
      stage = stage + stage_bytes == ring_bytes ? 0 : stage + stage_bytes;
      if (--stages_left == p.lead) start_next_kernel();
    }
    float a = 0, b = 0;
#pragma unroll
    for (int c = 0; c < Columns; c++) {
      float first = lanes_sum(sums[c].x), second = lanes_sum(sums[c].y);
      if (lane == c) a = first * factor + bias.x + residual.x, b = second * factor + bias.y + residual.y;
    }
    if (lane < columns) {
      float* out = result_at(pair, first_column + lane);
      out[pair.second_row - pair.row] = b;
      out[0] = p.gated ? silu(a) * b : a;
    }
  }
}

}  // namespace

#define X(T, name, number)                                               \
  KERNEL(matvec1_##name, Product, 32 * max_warps, 2) { matvec<T, 1>(p); } \
  KERNEL(matvec4_##name, Product, 32 * max_warps, 1) { matvec<T, max_columns>(p); }
WEIGHT_TYPES(X)
#undef X
