// The weight types, in ggml's layouts (internal/format/quant is their specification).
// A quantised type is a trait that unpacks 16 neighbouring values. The types here
// have kernels of their own, and those of decoders.cuh share theirs.
#pragma once
#include "common.cuh"

// Value i is scale × byte i of q + offset. The bytes are below 128 unless the
// type is_signed.
struct Group {
  uint32_t q[4];
  float scale, offset;

  // Byte i % 16.
  DEVICE int8_t level(uint32_t i) const { return (i & 8 ? (i & 4 ? q[3] : q[2]) : (i & 4 ? q[1] : q[0])) >> i % 4 * 8; }
};

// Bytes at some distance from an aligned base. Reads are of whole words,
// so they may pass the last byte that is wanted by up to four.
struct Bytes {
  const uint8_t* base;
  int at;

  DEVICE uint8_t byte(int i) const { return base[at + i]; }
  DEVICE uint16_t bits16(int i) const { return *(const uint16_t*)(base + at + i); }
  DEVICE uint32_t bits32(int i) const { return bits16(i) | uint32_t(bits16(i + 2)) << 16; }
  // bits32(i), where at + i is a multiple of 4.
  DEVICE uint32_t word(int i) const { return *(const uint32_t*)(base + at + i); }
  DEVICE float half(int i) const { return half_to_float(bits16(i)); }

  // Sixteen bytes from i on, where at + i is a multiple of Align.
  template <int Align>
  DEVICE void read(int i, uint32_t (&w)[4]) const {
    if constexpr (Align == 16) {
      uint4 v = *(const uint4*)(base + at + i);
      w[0] = v.x, w[1] = v.y, w[2] = v.z, w[3] = v.w;
    } else {
      const uint32_t* words = (const uint32_t*)(base + (Align == 1 ? (at + i) & ~3 : (at & ~3) + (i & ~3)));
      int skew = Align == 1 ? (at + i) & 3 : Align == 4 ? 0 : (at & 2) + (i & 2);
#pragma unroll
      for (int j = 0; j < 4; j++) {
        w[j] = Align == 4 ? words[j] : permute_bytes(words[j], words[j + 1], 0x3210 + 0x1111 * skew);
      }
    }
  }

  // half(0), from the word that read(2) loads anyway.
  DEVICE float leading_half() const { return half_to_float(*(const uint32_t*)(base + (at & ~3)) >> (at & 2) * 8); }
};

DEVICE Bytes bytes_at(const uint8_t* address) {
  int skew = uintptr_t(address) % 16;
  return {address - skew, skew};
}

template <int Length, int Size, bool HasOffset = true>
struct Blocks {
  static constexpr int length = Length, size = Size;
  static constexpr bool quantised = true, integers = true, brain = false, is_signed = !HasOffset;
  static constexpr bool aligned = Size % 16 == 0;  // every block starts at a multiple of 16 bytes
  static constexpr bool scale_per_16 = false;  // else both halves of 32 values share theirs
};

template <int Align>
DEVICE void read_nibbles(Bytes b, int i, int high, uint32_t (&q)[4]) {
  b.read<Align>(i, q);
#pragma unroll
  for (int j = 0; j < 4; j++) q[j] = q[j] >> 4 * high & 0x0f0f0f0f;
}

// Bit i of bits becomes bit 4 of value i.
DEVICE void add_fifth_bits(uint32_t bits, uint32_t (&q)[4]) {
#pragma unroll
  for (int j = 0; j < 4; j++) q[j] |= (bits >> 4 * j & 15) * 0x02040810 & 0x10101010;
}

// Each group(b, run, half) unpacks half 0 or 1 of the block's run-th 32 values.

struct Q8_0 : Blocks<32, 34, false> {
  static DEVICE Group group(Bytes b, int, int half) {
    Group g = {{}, b.leading_half(), 0};
    b.read<2>(2 + 16 * half, g.q);
    return g;
  }
};

struct Q4_0 : Blocks<32, 18> {
  static DEVICE Group group(Bytes b, int, int half) {
    Group g = {{}, b.leading_half(), -8 * b.leading_half()};
    read_nibbles<2>(b, 2, half, g.q);
    return g;
  }
};

struct Q4_1 : Blocks<32, 20> {
  static DEVICE Group group(Bytes b, int, int half) {
    Group g = {{}, b.half(0), b.half(2)};
    read_nibbles<4>(b, 4, half, g.q);
    return g;
  }
};

struct Q5_0 : Blocks<32, 22> {
  static DEVICE Group group(Bytes b, int, int half) {
    Group g = {{}, b.half(0), -16 * b.half(0)};
    read_nibbles<2>(b, 6, half, g.q);
    add_fifth_bits(b.bits16(2 + 2 * half), g.q);
    return g;
  }
};

struct Q5_1 : Blocks<32, 24> {
  static DEVICE Group group(Bytes b, int, int half) {
    Group g = {{}, b.half(0), b.half(2)};
    read_nibbles<4>(b, 8, half, g.q);
    add_fifth_bits(b.bits16(4 + 2 * half), g.q);
    return g;
  }
};

// The scale and offset of one run of a Q4_K or Q5_K block.
DEVICE Group six_bit_scales(Bytes b, int run) {
  uint32_t w[4];
  b.read<16>(0, w);
  uint32_t scales = run < 4 ? w[1] : (w[3] & 0x0f0f0f0f) | (w[1] >> 2 & 0x30303030);
  uint32_t minima = run < 4 ? w[2] : (w[3] >> 4 & 0x0f0f0f0f) | (w[2] >> 2 & 0x30303030);
  int shift = run % 4 * 8;
  return {{}, half_to_float(w[0]) * float(scales >> shift & 63), -half_to_float(w[0] >> 16) * float(minima >> shift & 63)};
}

struct Q4_K : Blocks<256, 144> {
  static DEVICE Group group(Bytes b, int run, int half) {
    Group g = six_bit_scales(b, run);
    read_nibbles<16>(b, 16 + run / 2 * 32 + 16 * half, run % 2, g.q);
    return g;
  }
};

struct Q5_K : Blocks<256, 176> {
  static DEVICE Group group(Bytes b, int run, int half) {
    Group g = six_bit_scales(b, run);
    read_nibbles<16>(b, 48 + run / 2 * 32 + 16 * half, run % 2, g.q);
    uint32_t top[4];
    b.read<16>(16 + 16 * half, top);
#pragma unroll
    for (int j = 0; j < 4; j++) g.q[j] |= funnel_right(top[j], top[j], run + 28) & 0x10101010;
    return g;
  }
};

struct Q6_K : Blocks<256, 210> {
  static constexpr bool scale_per_16 = true;
  static DEVICE Group group(Bytes b, int run, int half) {
    float scale = b.half(208) * float(int8_t(b.bits16(192 + 2 * run) >> 8 * half));
    Group g = {{}, scale, -32 * scale};
    read_nibbles<2>(b, run / 4 * 64 + run % 2 * 32 + 16 * half, run / 2 % 2, g.q);
    uint32_t top[4];
    b.read<2>(128 + run / 4 * 32 + 16 * half, top);
#pragma unroll
    for (int j = 0; j < 4; j++) g.q[j] |= funnel_right(top[j], top[j], run % 4 * 2 + 28) & 0x30303030;
    return g;
  }
};

// Half of the run-th 32 of 256 values that take two bits each, from byte i on.
template <int Align>
DEVICE void read_two_bits(Bytes b, int i, int run, int half, uint32_t (&q)[4]) {
  b.read<Align>(i + run / 4 * 32 + 16 * half, q);
#pragma unroll
  for (int j = 0; j < 4; j++) q[j] = q[j] >> run % 4 * 2 & 0x03030303;
}

struct Q2_K : Blocks<256, 84> {
  static constexpr bool scale_per_16 = true;
  static DEVICE Group group(Bytes b, int run, int half) {
    uint32_t pair = b.bits16(2 * run) >> 8 * half;
    Group g = {{}, b.half(80) * float(pair & 15), -b.half(82) * float(pair >> 4 & 15)};
    read_two_bits<4>(b, 16, run, half, g.q);
    return g;
  }
};

struct Q3_K : Blocks<256, 110> {
  static constexpr bool scale_per_16 = true;
  static DEVICE Group group(Bytes b, int run, int half) {
    int low = b.bits16(96 + run % 4 * 2) >> (8 * half + run / 4 * 4) & 15;
    int high = b.bits16(104 + run % 2 * 2) >> (8 * half + run / 2 * 2) & 3;
    float scale = b.half(108) * float((low | high << 4) - 32);
    Group g = {{}, scale, -4 * scale};
    read_two_bits<2>(b, 32, run, half, g.q);
    uint32_t top[4];
    b.read<2>(16 * half, top);
#pragma unroll
    for (int j = 0; j < 4; j++) g.q[j] |= funnel_right(top[j], top[j], run + 30) & 0x04040404;
    return g;
  }
};

// A table of 16 signed bytes, the first in the low bits of Low.
template <uint64_t Low, uint64_t High>
struct Levels {
  // The levels that four bytes below 16 name.
  static DEVICE uint32_t four(uint32_t indices) {
    uint32_t nibbles = permute_bytes(indices | indices >> 4, 0, 0x4420), within = nibbles & 0x7777;
    uint32_t first = permute_bytes(uint32_t(Low), Low >> 32, within), second = permute_bytes(uint32_t(High), High >> 32, within);
    return permute_bytes(first, second, 0x3210 | (nibbles >> 1 & 0x4444));
  }

  // The levels that the low or the high nibbles of 16 bytes name.
  template <int Align>
  static DEVICE Group read(Bytes b, int i, int high, float scale) {
    Group g = {{}, scale, 0};
    read_nibbles<Align>(b, i, high, g.q);
#pragma unroll
    for (int j = 0; j < 4; j++) g.q[j] = four(g.q[j]);
    return g;
  }
};

using NonLinearLevels = Levels<0xf6eaddcfbfad9881, 0x7159453526190d01>;
using FP4Levels = Levels<0x0c08060403020100, 0xf4f8fafcfdfeff00>;

struct IQ4_NL : Blocks<32, 18, false> {
  static DEVICE Group group(Bytes b, int, int half) { return NonLinearLevels::read<2>(b, 2, half, b.leading_half()); }
};

struct IQ4_XS : Blocks<256, 136, false> {
  static DEVICE Group group(Bytes b, int run, int half) {
    int low = b.byte(4 + run / 2) >> run % 2 * 4 & 15, high = b.bits16(2) >> 2 * run & 3;
    return NonLinearLevels::read<4>(b, 8 + 16 * run, half, b.half(0) * float((low | high << 4) - 32));
  }
};

struct MXFP4 : Blocks<32, 17, false> {
  static DEVICE Group group(Bytes b, int, int half) {
    uint32_t exponent = b.byte(0);
    return FP4Levels::read<1>(b, 1, half, bits_float(exponent < 2 ? 0x200000 << exponent : (exponent - 1) << 23));
  }
};

// The bytes of a group are 8-bit floats. Moved into f16's fields, each is 256
// times too small, which the scale makes up for.
struct F8_E4M3 : Blocks<32, 36, false> {
  static constexpr bool integers = false;

  static DEVICE float scale(Bytes b) { return bits_float(b.word(0)) * 256; }

  // The low or the high two of four floats, as a pair of f16.
  static DEVICE uint32_t halves(uint32_t four, int high) {
    const uint32_t pair = permute_bytes(four, 0, high ? 0x3424 : 0x1404);
    return (pair & 0x80008000) | (pair >> 1 & 0x3f803f80);
  }

  static DEVICE Group group(Bytes b, int, int half) {
    Group g = {{}, scale(b), 0};
    b.read<4>(4 + 16 * half, g.q);
    return g;
  }

  static DEVICE float value(const uint8_t* block, int i) {
    const uint8_t q = block[4 + i];
    return *(const float*)block * ((q & 0x7f) == 0x7f ? NAN : half_to_float(halves(q, 0)) * 256);
  }
};

template <int Size, bool Brain = false>
struct Floats {
  static constexpr int length = 1, size = Size;
  static constexpr bool quantised = false, integers = false, aligned = false, brain = Brain;
};

struct F32 : Floats<4> {
  static DEVICE float value(const uint8_t* at) { return *(const float*)at; }
};

struct F16 : Floats<2> {
  static DEVICE float value(const uint8_t* at) { return half_to_float(*(const uint16_t*)at); }
};

struct BF16 : Floats<2, true> {
  static DEVICE float value(const uint8_t* at) { return brain_to_float(*(const uint16_t*)at); }
};

struct I32 : Floats<4> {
  static DEVICE float value(const uint8_t* at) { return float(*(const int32_t*)at); }
};

// Each entry is the trait, the name and the number of a graph.Type.
#define QUANTISED_TYPES(X) \
  X(Q4_0, q4_0, 2) X(Q4_1, q4_1, 3) X(Q5_0, q5_0, 6) X(Q5_1, q5_1, 7) X(Q8_0, q8_0, 8) \
  X(Q2_K, q2_k, 10) X(Q3_K, q3_k, 11) X(Q4_K, q4_k, 12) X(Q5_K, q5_k, 13) X(Q6_K, q6_k, 14) \
  X(IQ4_NL, iq4_nl, 20) X(IQ4_XS, iq4_xs, 23) X(MXFP4, mxfp4, 39)
#define WEIGHT_TYPES(X) X(F32, f32, 0) X(F16, f16, 1) X(BF16, bf16, 30) QUANTISED_TYPES(X)

// The bytes of a whole number of blocks, given in runs of 32 values.
template <class T>
DEVICE int run_bytes(unsigned runs) {
  if constexpr (T::quantised) return runs / (T::length / 32) * T::size;
  else return runs * 32 * T::size;
}

// Half of the run-th 32 values of a row.
template <class T>
DEVICE Group row_group(T trait, Bytes row, unsigned run, int half) {
  return trait.group({row.base, row.at + run_bytes<T>(run)}, run % (T::length / 32), half);
}

// The group of value i, in a row whose blocks are stride bytes apart.
template <class T>
DEVICE Group group_around(T trait, const uint8_t* row, int64_t stride, uint32_t i) {
  return trait.group(bytes_at(row + i / T::length * stride), i % T::length / 32, i / 16 % 2);
}

template <class T>
DEVICE float row_value(const uint8_t* row, int64_t stride, uint32_t i) {
  if constexpr (T::integers) {
    const Group g = group_around(T{}, row, stride, i);
    return T::is_signed ? g.scale * g.level(i) : exact_product(g.scale, g.level(i)) + g.offset;
  } else if constexpr (T::quantised) {
    return T::value(row + i / T::length * stride, i % T::length);
  } else {
    return T::value(row + i * stride);
  }
}
