// Everything that a kernel asks of the GPU beyond plain C++, threadIdx and its
// kin, the vector types and the maths library. WEFT_ARCH is 75, 80 or 90.
#pragma once
#include <stdint.h>

#define DEVICE __device__ __forceinline__
// A kernel takes one struct, named p. At least `blocks` blocks fit a multiprocessor.
#define KERNEL(name, Args, threads, blocks) \
  extern "C" __global__ void __launch_bounds__(threads, blocks) name(const __grid_constant__ Args p)

// The block's shared memory, sized at launch.
DEVICE uint8_t* shared_memory() {
  extern __shared__ __align__(1024) uint8_t dynamic_shared[];
  return dynamic_shared;
}

DEVICE void sync_block() { __syncthreads(); }
DEVICE void sync_warp() { __syncwarp(); }
// Every lane of the warp takes part in a shuffle.
DEVICE uint32_t shuffle_xor(uint32_t v, int mask) { return __shfl_xor_sync(~0u, v, mask); }

DEVICE void fence_device() { __threadfence(); }
DEVICE uint32_t atomic_add(uint32_t* at, uint32_t v) { return atomicAdd(at, v); }

DEVICE uint32_t float_bits(float v) { return __float_as_uint(v); }
DEVICE float bits_float(uint32_t v) { return __uint_as_float(v); }
DEVICE int round_to_int(float v) { return __float2int_rn(v); }
// The product, rounded by itself and never fused with an addition.
DEVICE float exact_product(float a, float b) { return __fmul_rn(a, b); }
DEVICE float fast_reciprocal(float v) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(v));
  return v;
}

// The greater magnitude. Unlike fmaxf, it keeps a NaN.
DEVICE float max_magnitude(float a, float b) {
#if WEFT_ARCH >= 80
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(fabsf(a)), "f"(fabsf(b)));
  return a;
#else
  return bits_float(max(float_bits(fabsf(a)), float_bits(fabsf(b))));
#endif
}

DEVICE float fast_exp2(float v) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(v));
  return v;
}

// sum plus the dot product of four signed bytes.
DEVICE int dot4(uint32_t a, uint32_t b, int sum) { return __dp4a(int(a), int(b), sum); }
// Nibble i of choice, from 0 to 7, picks byte i of the result from high:low.
DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t choice) { return __byte_perm(low, high, choice); }
// The low word of high:low >> (shift % 32).
DEVICE uint32_t funnel_right(uint32_t low, uint32_t high, uint32_t shift) { return __funnelshift_r(low, high, shift); }

DEVICE float half_to_float(uint16_t h) {
  float v;
  asm("cvt.f32.f16 %0, %1;" : "=f"(v) : "h"(h));
  return v;
}

DEVICE uint16_t float_to_half(float v) {
  uint16_t h;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(v));
  return h;
}

DEVICE uint32_t pack_halves(float low, float high) {
#if WEFT_ARCH >= 80
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return float_to_half(low) | uint32_t(float_to_half(high)) << 16;
#endif
}

DEVICE uint32_t halves_sub(uint32_t a, uint32_t b) {
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE uint32_t halves_fma(uint32_t a, uint32_t b, uint32_t c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

DEVICE uint32_t shared_address(const void* at) { return uint32_t(__cvta_generic_to_shared(at)); }

// Copies 16 aligned bytes from global to shared memory. They have arrived once
// the thread has committed them, and waited until at most Pending later commits
// are outstanding.
DEVICE void copy_async(uint8_t* shared, const uint8_t* global) {
#if WEFT_ARCH >= 80
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global) : "memory");
#else
  *(uint4*)shared = __ldcg((const uint4*)global);
#endif
}

DEVICE void copy_commit() {
#if WEFT_ARCH >= 80
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int Pending>
DEVICE void copy_wait() {
#if WEFT_ARCH >= 80
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

DEVICE void prefetch_l2(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

// On sm_90 a kernel may start while the one before it still runs. Until it has
// waited, it writes nothing and reads nothing that another kernel writes.
DEVICE void wait_for_earlier_kernels() {
#if WEFT_ARCH >= 90
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void start_next_kernel() {
#if WEFT_ARCH >= 90
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// ldmatrix.x4: lane 8i + r names row r of 8×8 matrix i.
DEVICE void load_matrices(uint32_t (&m)[4], const uint8_t* shared_row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(shared_row))
               : "memory");
}

#define WEFT_4(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define WEFT_MMA(type)                                                                                         \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "    \
               "{%0,%1,%2,%3};" : WEFT_4(d, 0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#define WEFT_HALF_MMA(a0, a1, b)                                                                               \
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};" \
               : WEFT_4(d, 0) : "r"(a0), "r"(a1), "r"(b))

// mma.m16n8k16 into d[0..3], on f16 or, from sm_80 on, bf16.
template <bool Brain>
DEVICE void warp_mma(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if WEFT_ARCH >= 80
  if constexpr (Brain) WEFT_MMA("bf16.bf16");
  else WEFT_MMA("f16.f16");
#else
  static_assert(!Brain);
  WEFT_HALF_MMA(a[0], a[1], b0);
  WEFT_HALF_MMA(a[2], a[3], b1);
#endif
}

#if WEFT_ARCH >= 90
#define WEFT_16(d, i) WEFT_4(d, i), WEFT_4(d, i + 4), WEFT_4(d, i + 8), WEFT_4(d, i + 12)
#define WEFT_64(d) WEFT_16(d, 0), WEFT_16(d, 16), WEFT_16(d, 32), WEFT_16(d, 48)
#define WEFT_GROUP_MMA(type)                                                                                   \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,"  \
               "%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,"  \
               "%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,"  \
               "%58,%59,%60,%61,%62,%63}, {%64,%65,%66,%67}, %68, 1, 1, 1, 0;"                                 \
               : WEFT_64(d) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor) : "memory")

// wgmma.m64n128k16. Each of four warps adds its 16×16 fragment a, times 16
// elements of each of the tile's 128 rows, to d[4j..4j+3] as warp_mma would for
// rows 8j to 8j+7. The tile is 1024-aligned with rows of 128 bytes, the elements
// are its 16-byte pieces 2·slice and 2·slice+1, and piece c of row r lies at c ^ r%8.
template <bool Brain>
DEVICE void group_mma(float (&d)[64], const uint32_t (&a)[4], const uint8_t* tile, int slice) {
  constexpr uint64_t swizzled_128 = 1ull << 62, eight_rows_apart = 64ull << 32, unused_stride = 1ull << 16;
  uint64_t descriptor = swizzled_128 | eight_rows_apart | unused_stride | ((shared_address(tile) >> 4 & 0x3fff) + 2 * slice);
  if constexpr (Brain) WEFT_GROUP_MMA("bf16.bf16");
  else WEFT_GROUP_MMA("f16.f16");
}

// Makes this thread's writes to shared memory visible to group_mma.
DEVICE void group_publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void group_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void group_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
DEVICE void group_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}
#endif

// Keeps the compiler from moving the value's uses and definition across this point.
DEVICE void pin(float& v) { asm volatile("" : "+f"(v)::"memory"); }
DEVICE void pin(uint32_t& v) { asm volatile("" : "+r"(v)::"memory"); }
