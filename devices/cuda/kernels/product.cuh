// What the matrix-vector and matrix-matrix kernels share. A launch multiplies
// up to three matrices of one type by the same columns x, which it may first
// RMS-normalise. Its unit of work is a pair of rows: neighbours in one matrix,
// or, if gated, the same row of two matrices, whose results meet in SwiGLU.
// With experts, each column is one choice, and has its own matrices. A stack of
// matrices is taken as experts that the columns choose in order.
#pragma once
#include "decoders.cuh"

struct Matrix {
  const uint8_t* data;
  int64_t row_stride, expert_stride;  // bytes
  const float* bias;   // or null
  float* out;          // dense columns of `rows` values
  int32_t rows, first_pair;
};

// Column c is choice c % used of row c / used.
struct Choices {
  const int32_t* chosen;  // or null, for a stack
  int64_t stride;         // of chosen's rows; for a stack, the columns of each matrix
  int64_t x_stride;       // floats between the inputs of one row's choices
  Fault fault;
  // Matrix-matrix: each tile of staged columns belongs to one expert.
  int32_t* places;        // each column's staged column
  int32_t* columns;       // each staged column's column of the result, or -1
  int32_t* tile_experts;  // -1 for a tile that is not needed
  int32_t used, experts;  // both 0 if all columns have the same matrices
  int64_t spacing;        // columns of the result from one row's first choice to the next's

  DEVICE int result_column(unsigned column) const { return column / used * int(spacing) + column % used; }

  // A bad choice fails the run, and reads the first expert meanwhile.
  DEVICE int expert(unsigned column) const {
    if (!chosen) return column / unsigned(stride);
    int e = chosen[column / used * stride + column % used];
    return fault.outside(e, experts) ? 0 : e;
  }
};

// What the shared kernels need to know of their type.
struct Encoding {
  const uint8_t* book;
  int32_t type, bytes_of_256;
  int32_t book_bytes, book_offset;  // of its copy in shared memory
};

struct Product {
  Matrix matrices[3];
  Choices choices;
  Encoding encoding;
  const float* x;
  const float* gain;      // or null
  const float* residual;  // or null; added to the only matrix's result
  int64_t x_stride, residual_stride;  // floats
  uint8_t* staged;  // matrix-matrix: x as tiles of 16-bit floats
  float* factors;   // matrix-matrix: what each staged column's results are multiplied by
  int32_t k, columns, pairs;
  int32_t gated, normalised;
  float epsilon;
  int32_t constant;  // no kernel writes the matrices, and there are no choices to wait for
  int32_t pitch;     // bytes of shared memory for a chunk or a piece of one row
  int32_t block_columns;  // matrix-vector: the columns that a block takes
};

// The compiler cannot see through this, so it keeps nothing derived from v in a register.
DEVICE uint32_t fresh(uint32_t v) {
  pin(v);
  return v;
}

// The bytes of so many runs of 32 values, which are whole blocks.
template <class T>
DEVICE int run_bytes(const Product& p, unsigned runs) {
  return is_decoded<T> ? runs * p.encoding.bytes_of_256 / 8 : run_bytes<T>(runs);
}

// Lookups at random are several times faster in shared memory than in the cache.
// The block must meet before it uses the copy.
template <class T>
DEVICE void load_book(const Product& p) {
  if constexpr (is_decoded<T>) {
    const Encoding& e = p.encoding;
#pragma unroll 2
    for (int at = 16 * threadIdx.x; at < e.book_bytes; at += 16 * blockDim.x) {
      *(uint4*)(shared_memory() + e.book_offset + at) = *(const uint4*)(e.book + at);
    }
  }
}

template <class T, class Use>
DEVICE void with_trait(const Product& p, Use use) {
  with_trait<T>(p.encoding.type, shared_memory() + p.encoding.book_offset, use);
}

DEVICE const float* column_of(const Product& p, unsigned column) {
  const Choices& c = p.choices;
  return p.x + (c.used ? column / c.used * p.x_stride + column % c.used * c.x_stride : column * p.x_stride);
}

struct Pair {
  const Matrix &first, &second;
  int row, second_row;

  DEVICE const uint8_t* first_data(int expert) const { return first.data + expert * first.expert_stride + row * first.row_stride; }
  DEVICE const uint8_t* second_data(int expert) const { return second.data + expert * second.expert_stride + second_row * second.row_stride; }
};

// The last row of a matrix with an odd number is paired with itself.
DEVICE Pair pair_at(const Product& p, int index) {
  int which = (index >= p.matrices[1].first_pair) + (index >= p.matrices[2].first_pair);
  const Matrix& m = p.matrices[which];
  int row = p.gated ? index : 2 * (index - m.first_pair);
  return {m, p.matrices[which + p.gated], row, min(row + 1 - p.gated, m.rows - 1)};
}

DEVICE float2 biases(const Pair& pair) {
  return {pair.first.bias ? pair.first.bias[pair.row] : 0, pair.second.bias ? pair.second.bias[pair.second_row] : 0};
}

DEVICE float2 residuals(const Product& p, const Pair& pair, int column) {
  const float* values = p.residual + column * p.residual_stride;
  return {values[pair.row], values[pair.second_row]};
}

DEVICE float* result_at(const Pair& pair, int column) { return pair.first.out + int64_t(column) * pair.first.rows + pair.row; }

DEVICE float norm_factor(const Product& p, float squares) { return p.normalised ? 1 / sqrtf(squares / p.k + p.epsilon) : 1; }

DEVICE float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
DEVICE float sum_of_squares(float4 v) { return v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w; }
DEVICE float max_magnitude(float4 v) { return max_magnitude(max_magnitude(v.x, v.y), max_magnitude(v.z, v.w)); }
