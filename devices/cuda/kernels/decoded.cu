// The products that the types of decoders.cuh share, and those of FP8. They are a
// module apart, which the driver compiles only for a model that needs it.
#include "matmul.cuh"
#include "matvec.cuh"

KERNEL(matvec4_decoded, Product, 32 * max_warps, 1) { matvec<Decoded, max_columns>(p); }
KERNEL(matmul_decoded, Product, 256, matmul_blocks<Decoded>) { matmul<Decoded>(p); }
KERNEL(matvec4_f8_e4m3, Product, 32 * max_warps, 1) { matvec<F8_E4M3, max_columns>(p); }
KERNEL(matmul_f8_e4m3, Product, 256, matmul_blocks<F8_E4M3>) { matmul<F8_E4M3>(p); }
