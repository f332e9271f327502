// Plain kernels for what no language model of ours needs: gradients, images and
// ggml's graphs. Each sum has one order, so that a run can be repeated exactly.
#include "operation.cuh"

// How windows move along one axis of an image, and the length of a along it.
struct Sweep {
  int64_t taps, stride, padding, dilation, length;

  DEVICE int64_t place(int64_t window, int64_t tap) const { return window * stride + tap * dilation - padding; }
  DEVICE bool inside(int64_t at) const { return at >= 0 && at < length; }

  // The window whose tap reads an element, or -1.
  DEVICE int64_t window(int64_t at, int64_t tap) const {
    const int64_t distance = at - place(0, tap);
    return distance % stride == 0 && inside(distance / stride) ? distance / stride : -1;
  }
};

struct Windows {
  Operation op;
  Sweep across, down;
};

struct Masked {
  Operation op;  // a, b and c are the queries, keys and values, limit the slots, and depth the key size
  View mask;     // or null
  int64_t group;  // heads for each kv head
};

namespace {

template <class T = float>
DEVICE T& element(const View& v, int64_t i0, int64_t i1, int64_t i2, int64_t i3) {
  return *(T*)(v.data + i0 * v.strides[0] + i1 * v.strides[1] + i2 * v.strides[2] + i3 * v.strides[3]);
}

DEVICE void encode_q8_0(uint8_t* block, const float* x, float extreme) {
  const Q8Rounding rounding(fabsf(extreme));
  *(uint16_t*)block = float_to_half(rounding.scale);
#pragma unroll 1
  for (int i = 0; i < 32; i++) block[2 + i] = rounding.level(x[i]);
}

DEVICE void encode_q4_0(uint8_t* block, const float* x, float extreme) {
  const float scale = extreme / -8, inverse = scale == 0 ? 0 : 1 / scale;
  auto level = [=](float v) { return min(15, round_to_int(truncf(exact_product(v, inverse) + 8.5f))); };
  *(uint16_t*)block = float_to_half(scale);
#pragma unroll 1
  for (int i = 0; i < 16; i++) block[2 + i] = level(x[i]) | level(x[i + 16]) << 4;
}

constexpr int masked_warps = 8, masked_values = 32 * masked_warps;

// One warp's softmax over its share of the slots, for masked_values values of one query.
struct Share {
  float out[masked_warps] = {}, top = -INFINITY, total = 0;

  // A row of the result is head i1 of query i2 in batch i3.
  DEVICE void attend(const Masked& p, Row r, int64_t first, int64_t slot) {
    const Operation& op = p.op;
    const float bias = p.mask.data ? half_to_float(element<uint16_t>(p.mask, slot, r.i2, r.i1, r.i3)) : 0;
    if (bias == -INFINITY) return;
    const float* query = &element(op.a, 0, r.i2, r.i1, r.i3);
    const uint16_t *key = &element<uint16_t>(op.b, 0, slot, r.i1 / p.group, r.i3), *value = &element<uint16_t>(op.c, 0, slot, r.i1 / p.group, r.i3);
    float score = 0;
    for (int64_t d = lane_index(); d < op.depth; d += 32) score += query[d] * half_to_float(key[d]);
    score = (lanes_sum(score) * op.scale + bias) * log2_e;
    const float best = fmaxf(top, score), shrink = fast_exp2(top - best), weight = fast_exp2(score - best);
    top = best, total = total * shrink + weight;
#pragma unroll
    for (int j = 0; j < masked_warps; j++) {
      const int64_t i = first + 32 * j + lane_index();
      if (i < op.extents[0]) out[j] = out[j] * shrink + weight * half_to_float(value[i]);
    }
  }

  // Joins the warps' shares, and returns the value that this thread is to write.
  DEVICE float join() const {
    float* parts = (float*)shared_memory() + 32;
    const float best = block_max(top), factor = top == -INFINITY ? 1 : fast_exp2(top - best);
#pragma unroll
    for (int j = 0; j < masked_warps; j++) parts[warp_index() * masked_values + 32 * j + lane_index()] = out[j] * factor;
    const float all = block_sum(lane_index() == 0 ? total * factor : 0);
    float sum = 0;
#pragma unroll
    for (int w = 0; w < masked_warps; w++) sum += parts[w * masked_values + threadIdx.x];
    return all == 0 ? 0 : sum / all;
  }
};

}  // namespace

// "Element" i of a row does all the writes to the places that are i modulo the
// extent. limit is the length of out's rows, and depth that of a's.
KERNEL(scatter, Operation, 256, 1) {
  for_each_element(p, [&](Row row, int64_t mine) {
    for (int64_t i = mine; i < p.limit; i += p.extents[0]) row.at(p.out, i) = 0;
    for (int64_t i = 0; i < p.depth; i++) {
      const int index = row.at<int32_t>(p.b, i);
      if (!p.fault.outside(index, p.limit) && index % int(p.extents[0]) == mine) row.at(p.out, index) += row.at(p.a, i);
    }
  });
}

KERNEL(im2col, Windows, 256, 1) {
  for_each_element(p.op, [&](Row row, int64_t i) {
    const int64_t line = i / p.across.taps, x = p.across.place(row.i1, i % p.across.taps), y = p.down.place(row.i2, line % p.down.taps);
    row.at(p.op.out, i) = p.across.inside(x) && p.down.inside(y) ? element(p.op.a, x, y, line / p.down.taps, row.i3) : p.op.bias;
  });
}

KERNEL(col2im, Windows, 256, 1) {
  for_each_element(p.op, [&](Row row, int64_t i) {
    float sum = 0;
    for (int64_t down = 0; down < p.down.taps; down++) {
      const int64_t y = p.down.window(row.i1, down), line = row.i2 * p.down.taps + down;
      for (int64_t across = 0; y >= 0 && across < p.across.taps; across++) {
        const int64_t x = p.across.window(i, across);
        if (x >= 0) sum += element(p.op.a, line * p.across.taps + across, x, y, row.i3);
      }
    }
    row.at(p.op.out, i) = sum;
  });
}

// kind is 1 for the greatest, and 0 for the mean.
KERNEL(pool, Windows, 256, 1) {
  for_each_element(p.op, [&](Row row, int64_t i) {
    const int64_t left = max(p.across.place(i, 0), int64_t(0)), right = min(p.across.place(i, p.across.taps), p.across.length);
    const int64_t top = max(p.down.place(row.i1, 0), int64_t(0)), bottom = min(p.down.place(row.i1, p.down.taps), p.down.length);
    float most = -INFINITY, sum = 0;
    for (int64_t y = top; y < bottom; y++) {
      float line = 0;
      for (int64_t x = left; x < right; x++) {
        const float v = element(p.op.a, x, y, row.i2, row.i3);
        most = v > most ? v : most, line += v;
      }
      sum += line;
    }
    row.at(p.op.out, i) = p.op.kind ? most : sum / (p.across.taps * p.down.taps);
  });
}

KERNEL(clamp_elements, Operation, 256, 1) {
  const float low = ((const float*)p.b.data)[0], high = ((const float*)p.b.data)[1];
  for_each_element(p, [&](Row row, int64_t i) {
    const float v = row.at(p.a, i) > high ? high : row.at(p.a, i);
    row.at(p.out, i) = v < low ? low : v;
  });
}

// As in set_rows, one thread does all the writes to a block, in order.
KERNEL(quantize_rows, Operation, 256, 1) {
  constexpr int q8_0 = 8;
  for (int64_t r = 0; r < p.extents[1]; r++) {
    int index = ((const int32_t*)p.b.data)[r];
    if (p.fault.outside(index, p.limit) || index % gridDim.y != blockIdx.y) continue;
    for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < p.extents[0] / 32; i += gridDim.x * blockDim.x) {
      const float* x = &element(p.a, 32 * i, r, 0, 0);
      float extreme = 0;
#pragma unroll 4
      for (int j = 0; j < 32; j++) extreme = fabsf(x[j]) > fabsf(extreme) ? x[j] : extreme;
      uint8_t* block = &element<uint8_t>(p.out, i, index, 0, 0);
      if (p.to_type == q8_0) encode_q8_0(block, x, extreme);
      else encode_q4_0(block, x, extreme);
    }
  }
}

// A block takes one query at a time, and its warps take the slots by turns.
KERNEL(attend_masked, Masked, masked_values, 1) {
  for (int64_t r = blockIdx.x; r < row_count(p.op); r += gridDim.x) {
    const Row row(p.op, r);
    for (int64_t first = 0; first < p.op.extents[0]; first += masked_values) {
      Share share;
      for (int64_t slot = warp_index(); slot < p.op.limit; slot += masked_warps) share.attend(p, row, first, slot);
      const float value = share.join();
      if (first + threadIdx.x < p.op.extents[0]) row.at(p.op.out, first + threadIdx.x) = value;
    }
  }
}
