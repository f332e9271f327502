// The operations that take little of a model's time, for any shape and strides.
#include "decoders.cuh"
#include "operation.cuh"

// An operation whose operand a may be of any type.
struct Decoding : Operation {
  const uint8_t* book;  // of that type, or null
};

namespace {

DEVICE void store_float(int type, uint8_t* at, float v) {
  constexpr int f32 = 0, f16 = 1;
  if (type == f32) *(float*)at = v;
  else *(uint16_t*)at = type == f16 ? float_to_half(v) : float_to_brain(v);
}

enum class Map { add, sub, mul, div, scale, relu, gelu, silu, tanh, gelu_erf, sqrt, exp, erf, step, sigmoid, softplus, swiglu };

DEVICE float mapped(const Operation& p, float a, float b) {
  switch (Map(p.kind)) {
    case Map::add: return a + b;
    case Map::sub: return a - b;
    case Map::mul: return a * b;
    case Map::div: return a / b;
    case Map::scale: return exact_product(a, p.scale) + p.bias;
    case Map::relu: return a < 0 ? 0 : a;
    case Map::gelu: return a / (1 + expf(-1.59576912f * (a + 0.044715f * a * a * a)));
    case Map::silu: return a / (1 + expf(-a));
    case Map::tanh: return tanhf(a);
    case Map::gelu_erf: return a / 2 * erfcf(-0.70710678f * a);
    case Map::sqrt: return sqrtf(a);
    case Map::exp: return expf(a);
    case Map::erf: return erff(a);
    case Map::step: return a > 0;
    case Map::sigmoid: return 1 / (1 + expf(-a));
    case Map::softplus: return fmaxf(a, 0) + log1pf(expf(-fabsf(a)));
    default: return a / (1 + expf(-a)) * b;
  }
}

enum class Reduce { sum, mean, logsumexp, softmax, rms_norm, layer_norm };

template <class Term>
DEVICE float row_sum(const float* x, int64_t n, Term term) {
  float sum = 0;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < n; i += blockDim.x) sum += term(x[i]);
  return block_sum(sum);
}

DEVICE void exponentials(const Operation& p, const float* x, float* out) {
  const int64_t n = p.extents[0];
  float top = -INFINITY;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < n; i += blockDim.x) top = fmaxf(top, x[i]);
  top = block_max(top);
  if (fabsf(top) == INFINITY) top = 0;
  float total = row_sum(x, n, [=](float v) { return fast_exp2((v - top) * log2_e); });
  if (Reduce(p.kind) == Reduce::logsumexp) {
    if (threadIdx.x == 0) *out = top + logf(total);
    return;
  }
  for (int64_t i = threadIdx.x; i < n; i += blockDim.x) out[i] = expf(x[i] - top) / total;
}

DEVICE void normalise(const Operation& p, const float* x, float* out, float mean) {
  const int64_t n = p.extents[0];
  const float *gain = (const float*)p.b.data, *bias = (const float*)p.c.data;
  float factor = 1 / sqrtf(row_sum(x, n, [=](float v) { return (v - mean) * (v - mean); }) / n + p.bias);
  for (int64_t i = threadIdx.x; i < n; i += blockDim.x) out[i] = (x[i] - mean) * factor * (gain ? gain[i] : 1) + (bias ? bias[i] : 0);
}

}  // namespace

KERNEL(map_elements, Operation, 256, 1) {
  for_each_element(p, [&](Row row, int64_t i) { row.at(p.out, i) = mapped(p, row.at(p.a, i), p.b.data ? row.at(p.b, i) : 0); });
}

KERNEL(round_elements, Operation, 256, 1) {
  for_each_element(p, [&](Row row, int64_t i) { row.at<int32_t>(p.out, i) = round_to_int(row.at(p.a, i)); });
}

// Here an element is a block of any type.
KERNEL(copy_blocks, Operation, 256, 1) {
  for_each_element(p, [&](Row row, int64_t i) {
    if (p.limit == 4) return void(row.at<uint32_t>(p.out, i) = row.at<uint32_t>(p.a, i));
    if (p.limit == 2) return void(row.at<uint16_t>(p.out, i) = row.at<uint16_t>(p.a, i));
    for (int j = 0; j < p.limit; j++) (&row.at<uint8_t>(p.out, i))[j] = (&row.at<uint8_t>(p.a, i))[j];
  });
}

// Converts a's rows or, given indices in b, those that they pick.
KERNEL(convert_rows, Decoding, 256, 1) {
  for_each_element(p, [&](Row row, int64_t i) {
    Row source = row;
    if (p.b.data) source.i1 = ((const int32_t*)(p.b.data + row.i2 * p.b.strides[1]))[row.i1];
    if (p.b.data && p.fault.outside(source.i1, p.limit)) return;
    store_float(p.to_type, &row.at<uint8_t>(p.out, i), row_value(p.from_type, p.book, source.of(p.a), p.a.strides[0], i));
  });
}

// One thread does all the writes to an element, in order, so the last wins.
KERNEL(set_rows, Operation, 256, 1) {
  for (int64_t r = 0; r < p.extents[1]; r++) {
    int index = ((const int32_t*)p.b.data)[r];
    if (p.fault.outside(index, p.limit) || index % gridDim.y != blockIdx.y) continue;
    const float* row = (const float*)(p.a.data + r * p.a.strides[1]);
    for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < p.extents[0]; i += gridDim.x * blockDim.x) {
      store_float(p.to_type, p.out.data + index * p.out.strides[1] + i * p.out.strides[0], row[i]);
    }
  }
}

KERNEL(gather, Operation, 256, 1) {
  for_each_element(p, [&](Row row, int64_t i) {
    int index = row.at<int32_t>(p.b, i);
    if (!p.fault.outside(index, p.limit)) row.at(p.out, i) = row.at(p.a, index);
  });
}

KERNEL(rope, Operation, 256, 1) {
  for_each_element(p, [&](Row row, int64_t i) {
    const int64_t pairs = p.limit;
    if (i >= 2 * pairs) return void(row.at(p.out, i) = row.at(p.a, i));
    bool second = p.halves ? i >= pairs : i % 2;
    int64_t pair = p.halves ? i - second * pairs : i / 2, apart = p.halves ? pairs : 1;
    float sine, cosine;
    sine_and_cosine(float(((const int32_t*)p.b.data)[row.i2]) * ((const float*)p.c.data)[pair], sine, cosine);
    row.at(p.out, i) = row.at(p.a, i) * cosine + (second ? row.at(p.a, i - apart) : -row.at(p.a, i + apart)) * sine;
  });
}

// A block takes one row at a time.
KERNEL(reduce_rows, Operation, 1024, 1) {
  const Reduce kind = Reduce(p.kind);
  for (int64_t r = blockIdx.x; r < row_count(p); r += gridDim.x) {
    const Row row(p, r);
    const float* x = &row.at(p.a, 0);
    float* out = &row.at(p.out, 0);
    if (kind == Reduce::logsumexp || kind == Reduce::softmax) {
      exponentials(p, x, out);
      continue;
    }
    float sum = kind == Reduce::rms_norm ? 0 : row_sum(x, p.extents[0], [](float v) { return v; });
    if (kind == Reduce::rms_norm || kind == Reduce::layer_norm) normalise(p, x, out, sum / p.extents[0]);
    else if (threadIdx.x == 0) *out = kind == Reduce::sum ? sum : sum / p.extents[0];
  }
}

// Any product in f32, by tiles of 64×64: a is the matrices, b the columns, and
// limit the length of both. c's strides say how many of b's matrices share one of a's.
KERNEL(matmul_plain, Decoding, 256, 1) {
  constexpr int side = 64, depth = 16, pitch = side + 1;
  float *ws = (float*)shared_memory(), *xs = ws + depth * pitch;
  const int64_t across = (p.extents[0] + side - 1) / side, down = (p.extents[1] + side - 1) / side;
  const int low = threadIdx.x % 16, high = threadIdx.x / 16;
  for (int64_t tile = blockIdx.x; tile < across * down * p.extents[2] * p.extents[3]; tile += gridDim.x) {
    const int64_t row = tile % across * side, column = tile / across % down * side;
    const int64_t i2 = tile / across / down % p.extents[2], i3 = tile / across / down / p.extents[2];
    const uint8_t* w = p.a.data + i2 / p.c.strides[2] * p.a.strides[2] + i3 / p.c.strides[3] * p.a.strides[3];
    const uint8_t* x = p.b.data + i2 * p.b.strides[2] + i3 * p.b.strides[3];
    float sums[4][4] = {};
    for (int64_t k = low; k - low < p.limit; k += depth) {
      sync_block();
#pragma unroll 1
      for (int j = high; j < side; j += 16) {
        bool has_row = k < p.limit && row + j < p.extents[0], has_column = k < p.limit && column + j < p.extents[1];
        ws[low * pitch + j] = has_row ? row_value(p.from_type, p.book, w + (row + j) * p.a.strides[1], p.a.strides[0], k) : 0;
        xs[low * pitch + j] = has_column ? ((const float*)(x + (column + j) * p.b.strides[1]))[k] : 0;
      }
      sync_block();
#pragma unroll 4
      for (int d = 0; d < depth; d++) {
#pragma unroll
        for (int i = 0; i < 16; i++) sums[i / 4][i % 4] += xs[d * pitch + high + i / 4 * 16] * ws[d * pitch + low + i % 4 * 16];
      }
    }
    uint8_t* out = p.out.data + i2 * p.out.strides[2] + i3 * p.out.strides[3];
#pragma unroll
    for (int i = 0; i < 16; i++) {
      int64_t c = column + high + i / 4 * 16, r = row + low + i % 4 * 16;
      if (c < p.extents[1] && r < p.extents[0]) ((float*)(out + c * p.out.strides[1]))[r] = sums[i / 4][i % 4];
    }
  }
}

// Any product with experts in f32: a is the matrices, b the inputs, and c the choices.
KERNEL(experts_plain, Decoding, 256, 1) {
  for_each_element(p, [&](Row row, int64_t i) {
    const int expert = ((const int32_t*)(p.c.data + row.i2 * p.c.strides[1]))[row.i1];
    if (p.fault.outside(expert, p.limit)) return;
    const uint8_t* w = p.a.data + i * p.a.strides[1] + expert * p.a.strides[2];
    float sum = 0;
#pragma unroll 1
    for (int64_t k = 0; k < p.depth; k++) sum += row_value(p.from_type, p.book, w, p.a.strides[0], k) * row.at(p.b, k);
    row.at(p.out, i) = sum;
  });
}

KERNEL(mix, Operation, 256, 1) {
  for_each_element(p, [&](Row row, int64_t i) {
    const uint8_t* x = p.a.data + row.i1 * p.a.strides[2];
    float sum = 0;
    for (int64_t j = 0; j < p.depth; j++) sum += ((const float*)(x + j * p.a.strides[1]))[i] * row.at(p.b, j);
    row.at(p.out, i) = sum;
  });
}

#include "select.cuh"
#include "sinkhorn.cuh"
#include "steer.cuh"
