// Sinkhorn's iteration on a's matrices. depth is the count, and bias is epsilon.
#pragma once

namespace {

DEVICE void softmax_line(float* out, const float* x, int n, float epsilon) {
  float top = -INFINITY, total = 0;
  for (int i = 0; i < n; i++) top = fmaxf(top, x[i]);
  for (int i = 0; i < n; i++) total += out[i] = fast_exp2((x[i] - top) * log2_e);
  for (int i = 0; i < n; i++) out[i] = out[i] * fast_reciprocal(total) + epsilon;
}

// Divides n elements, which lie `step` apart, by their sum.
DEVICE void normalise_line(float* line, int n, int step, float epsilon) {
  float total = epsilon;
  for (int i = 0; i < n; i++) total += line[i * step];
  for (int i = 0; i < n; i++) line[i * step] *= fast_reciprocal(total);
}

}  // namespace

// Matrices of the usual size stay in the registers of one thread.
KERNEL(sinkhorn_4, Operation, 32, 1) {
  constexpr int n = 4;
  for (int64_t matrix = blockIdx.x * blockDim.x + threadIdx.x; matrix < row_count(p) / n; matrix += gridDim.x * blockDim.x) {
    const Row first(p, matrix * n);
    float m[n * n];
#pragma unroll
    for (int i = 0; i < n; i++) softmax_line(m + i * n, (const float*)(first.of(p.a) + i * p.a.strides[1]), n, p.bias);
#pragma unroll 1
    for (int left = p.depth;;) {
#pragma unroll
      for (int i = 0; i < n; i++) normalise_line(m + i, n, n, p.bias);
      if (--left == 0) break;
#pragma unroll
      for (int i = 0; i < n; i++) normalise_line(m + i * n, n, 1, p.bias);
    }
#pragma unroll
    for (int i = 0; i < n * n; i++) (&first.at(p.out, 0))[i] = m[i];
  }
}

// A block takes one matrix at a time, and each thread a row or a column of it.
KERNEL(sinkhorn, Operation, 256, 1) {
  const int n = p.extents[0], line = threadIdx.x;
  for (int64_t matrix = blockIdx.x; matrix < row_count(p) / n; matrix += gridDim.x) {
    const Row first(p, matrix * n);
    float* m = &first.at(p.out, 0);
    softmax_line(m + line * n, (const float*)(first.of(p.a) + line * p.a.strides[1]), n, p.bias);
    for (int pass = 1; pass < 2 * p.depth; pass++) {
      sync_block();
      normalise_line(m + (pass % 2 ? line : line * n), n, pass % 2 ? n : 1, p.bias);
    }
  }
}
