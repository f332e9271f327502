// Operands of any shape and strides, and a way to visit their elements.
#pragma once
#include "common.cuh"

struct View {
  uint8_t* data;
  int64_t strides[4];  // bytes; 0 where a dimension repeats
};

struct Operation {
  View out, a, b, c;
  int64_t extents[4];  // of the work
  int64_t limit;       // of an index; RoPE's pairs; the bytes of a block
  int64_t depth;       // the terms of a sum
  Fault fault;
  int32_t kind, from_type, to_type;
  float scale, bias;  // or, for a norm, epsilon in bias
  int32_t halves;
};

namespace {

struct Row {
  int64_t i1, i2, i3;

  DEVICE Row(const Operation& p, int64_t index) : i1(index), i2(0), i3(0) {
    if (index < p.extents[1]) return;
    i2 = index / p.extents[1], i1 -= i2 * p.extents[1];
    i3 = i2 / p.extents[2], i2 -= i3 * p.extents[2];
  }
  DEVICE uint8_t* of(const View& v) const { return v.data + i1 * v.strides[1] + i2 * v.strides[2] + i3 * v.strides[3]; }
  template <class T = float>
  DEVICE T& at(const View& v, int64_t i) const { return *(T*)(of(v) + i * v.strides[0]); }
};

DEVICE int64_t row_count(const Operation& p) { return p.extents[1] * p.extents[2] * p.extents[3]; }

// The grid's x runs along rows, and its y across them.
template <class Visit>
DEVICE void for_each_element(const Operation& p, Visit visit) {
  for (int64_t r = blockIdx.y * blockDim.y + threadIdx.y; r < row_count(p); r += gridDim.y * blockDim.y) {
    const Row row(p, r);
#pragma unroll 1
    for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < p.extents[0]; i += gridDim.x * blockDim.x) visit(row, i);
  }
}

}  // namespace
