// Small helpers that all kernels share. Structs that a kernel takes have twins
// in ../args.go.
#pragma once
#ifndef WEFT_HOST_TWINS
#include "hardware.cuh"
#endif

constexpr float log2_e = 1.44269504f;

DEVICE int lane_index() { return threadIdx.x % 32; }
DEVICE int warp_index() { return threadIdx.x / 32; }

DEVICE float shuffle_float(float v, int mask) { return bits_float(shuffle_xor(float_bits(v), mask)); }

// The sum, or the maximum, over each aligned run of Lanes lanes.
template <int Lanes = 32>
DEVICE float lanes_sum(float v) {
#pragma unroll
  for (int mask = Lanes / 2; mask > 0; mask /= 2) v += shuffle_float(v, mask);
  return v;
}

template <int Lanes = 32>
DEVICE float lanes_max(float v) {
#pragma unroll
  for (int mask = Lanes / 2; mask > 0; mask /= 2) v = fmaxf(v, shuffle_float(v, mask));
  return v;
}

// Gives each lane one warp's value, or rest. It uses 128 bytes of shared memory.
DEVICE float exchange_between_warps(float v, float rest) {
  float* values = (float*)shared_memory();
  sync_block();
  if (lane_index() == 0) values[warp_index()] = v;
  sync_block();
  return lane_index() < int(blockDim.x / 32) ? values[lane_index()] : rest;
}

DEVICE float block_sum(float v) { return lanes_sum(exchange_between_warps(lanes_sum(v), 0)); }
DEVICE float block_max(float v) { return lanes_max(exchange_between_warps(lanes_max(v), -INFINITY)); }

DEVICE float brain_to_float(uint16_t b) { return bits_float(uint32_t(b) << 16); }

DEVICE uint16_t float_to_brain(float v) {
  uint32_t bits = float_bits(v);
  return v != v ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// A Q8_0 block whose greatest magnitude is top, rounded as ggml rounds it.
struct Q8Rounding {
  float scale, inverse;

  DEVICE Q8Rounding(float top) : scale(top / 127), inverse(scale == 0 ? 0 : 1 / scale) {}
  DEVICE uint8_t level(float v) const { return round_to_int(roundf(v * inverse)); }
};

// Orders floats as unsigned integers, with NaN as −∞ and the two zeros alike. No rank is 0.
DEVICE uint32_t rank_of(float v) {
  uint32_t bits = float_bits(v != v ? -INFINITY : v == 0 ? 0 : v);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

DEVICE float silu(float v) { return v * fast_reciprocal(1 + fast_exp2(-log2_e * v)); }

// Quarter turns are taken off in double precision. sincosf would keep a table in
// local memory for large angles.
DEVICE void sine_and_cosine(float angle, float& sine, float& cosine) {
  double quarters = angle * 0.63661977236758134, whole = rint(quarters);
  float x = float(quarters - whole) * 1.57079633f, square = x * x;
  float s = x + x * square * (-1.f / 6 + square * (1.f / 120 + square * (-1.f / 5040 + square * (1.f / 362880))));
  float c = 1 + square * (-1.f / 2 + square * (1.f / 24 + square * (-1.f / 720 + square * (1.f / 40320))));
  int quadrant = round_to_int(float(whole - 4 * rint(whole / 4)));
  sine = quadrant & 1 ? c : s, cosine = quadrant & 1 ? -s : c;
  if (quadrant & 2) sine = -sine, cosine = -cosine;
}

// Where a kernel reports an index out of range, and the node to blame.
struct Fault {
  uint32_t* word;
  int64_t node;

  DEVICE bool outside(int64_t index, int64_t count) const {
    if (index >= 0 && index < count) return false;
    *word = uint32_t(node) + 1;
    return true;
  }
};
