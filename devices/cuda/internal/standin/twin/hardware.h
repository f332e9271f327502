// The host twins of kernels/hardware.cuh, which says what each must do.
#pragma once
#include "language.h"

#define DEVICE inline
#define KERNEL(name, Args, threads, blocks) static void name(const Args& p)

DEVICE uint8_t* shared_memory() { return reinterpret_cast<uint8_t*>(standin::here.dynamic_shared); }

DEVICE void sync_block() { standin::meet_block(); }
DEVICE void sync_warp() { standin::meet_warp(nullptr, nullptr); }
DEVICE uint32_t shuffle_xor(uint32_t v, int mask) { return standin::shuffle(v, standin::here.lane ^ mask); }

// A thread runs until it waits, so any update is atomic and at once visible.
DEVICE void fence_device() {}
DEVICE uint32_t atomic_add(uint32_t* at, uint32_t v) { return (*at += v) - v; }

DEVICE uint32_t float_bits(float v) { return __builtin_bit_cast(uint32_t, v); }
DEVICE float bits_float(uint32_t v) { return __builtin_bit_cast(float, v); }
DEVICE int round_to_int(float v) { return v != v ? 0 : v >= 0x1p31f ? INT32_MAX : v <= -0x1p31f ? INT32_MIN : int(rintf(v)); }
DEVICE float exact_product(float a, float b) { return a * b; }
DEVICE float fast_reciprocal(float v) { return 1 / v; }
DEVICE float max_magnitude(float a, float b) { return a != a || b != b ? NAN : fmaxf(fabsf(a), fabsf(b)); }
DEVICE float fast_exp2(float v) { return v < -126 ? 0 : exp2f(v); }

DEVICE int dot4(uint32_t a, uint32_t b, int sum) { return standin::dot4(a, b, sum); }
DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t choice) { return standin::permute_bytes(low, high, choice); }
DEVICE uint32_t funnel_right(uint32_t low, uint32_t high, uint32_t shift) { return (uint64_t(high) << 32 | low) >> shift % 32; }

DEVICE float half_to_float(uint16_t h) { return __builtin_bit_cast(_Float16, h); }
DEVICE uint16_t float_to_half(float v) { return __builtin_bit_cast(uint16_t, _Float16(v)); }
DEVICE uint32_t pack_halves(float low, float high) { return float_to_half(low) | uint32_t(float_to_half(high)) << 16; }
DEVICE uint32_t halves_fma(uint32_t a, uint32_t b, uint32_t c) { return standin::halves_fma(a, b, c); }
DEVICE uint32_t halves_sub(uint32_t a, uint32_t b) { return halves_fma(b, 0xbc00bc00, a); }

DEVICE uint32_t shared_address(const void* at) { return standin::shared_offset(at, 0); }

DEVICE void copy_async(uint8_t* shared, const uint8_t* global) {
  standin::copy_async(shared, global);
  if (WEFT_ARCH < 80) standin::commit(standin::copies), standin::wait_until(standin::copies, 0);
}
DEVICE void copy_commit() { standin::commit(standin::copies); }
template <int Pending>
DEVICE void copy_wait() { standin::wait_until(standin::copies, Pending); }

DEVICE void prefetch_l2(const void*) {}
DEVICE void wait_for_earlier_kernels() {
  if (WEFT_ARCH >= 90) standin::wait_for_earlier_kernels();
}
DEVICE void start_next_kernel() {}

DEVICE void load_matrices(uint32_t (&m)[4], const uint8_t* shared_row) { standin::load_matrices(m, shared_row); }

template <bool Brain>
DEVICE void warp_mma(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  static_assert(!Brain || WEFT_ARCH >= 80);
  standin::warp_mma(Brain, d, a, b0, b1);
}

DEVICE void pin(float&) {}
DEVICE void pin(uint32_t&) {}

#if WEFT_ARCH >= 90
template <bool Brain, int N>
DEVICE void group_mma(float (&d)[N], const uint32_t (&a)[4], const uint8_t* tile, int slice) {
  standin::group_mma(Brain, d, 2 * N, a, tile, slice);
}

DEVICE void group_publish() {}
DEVICE void group_begin() { sync_warp(); }
DEVICE void group_commit() { standin::commit(standin::products); }
template <int Pending>
DEVICE void group_wait() { standin::wait_until(standin::products, Pending); }

#endif
