// Matrices times a few columns, for the types that have kernels of their own.
#include "matvec.cuh"

#define X(T, name, number)                                                                 \
  KERNEL(matvec1_##name, Product, 32 * max_warps, resident_blocks<T>) { matvec<T, 1>(p); } \
  KERNEL(matvec4_##name, Product, 32 * max_warps, 1) { matvec<T, max_columns>(p); }
WEIGHT_TYPES(X)
#undef X
