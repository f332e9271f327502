// Matrices times many columns: the kernels that prepare the columns for any type,
// and the products of the types that have kernels of their own.
#include "matmul.cuh"

namespace {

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
  for (int i = threadIdx.x; i < p.columns; i += blockDim.x) c.columns[c.places[i] += counts[c.expert(i)]] = c.result_column(i);
}

template <bool Brain>
DEVICE void stage_column(const Product& p) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int column = p.choices.used ? p.choices.places[blockIdx.x] : blockIdx.x, steps = step_count(p);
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

}  // namespace

#define X(T, name, number) \
  KERNEL(matmul_##name, Product, 256, matmul_blocks<T>) { matmul<T>(p); }
KERNEL(sort_columns, Product, 256, 1) { sort_by_expert(p); }
KERNEL(stage_columns_f16, Product, 256, 4) { stage_column<false>(p); }
QUANTISED_TYPES(X)
X(F16, f16, 1)
#if WEFT_ARCH >= 80
KERNEL(stage_columns_bf16, Product, 256, 4) { stage_column<true>(p); }
X(BF16, bf16, 30)
#endif
#undef X
