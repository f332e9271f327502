// The weight types that have no kernels of their own. Each is a decoder that
// unpacks 16 neighbouring values to signed bytes and a scale. One kernel serves
// them all, and picks the decoder as it runs.
#pragma once
#include "types.cuh"

template <int Length, int Size>
struct Decoder : Blocks<Length, Size, false> {
  static constexpr bool scale_per_16 = true;
  const uint8_t* book;  // the type's code book, as quant.CodeBook gives it

  DEVICE uint32_t four(uint32_t entry) const { return ((const uint32_t*)book)[entry]; }
  DEVICE uint2 eight(uint32_t entry) const { return ((const uint2*)book)[entry]; }
};

// Bit i of the low four becomes byte i.
DEVICE uint32_t spread_bits(uint32_t bits) { return (bits & 15) * 0x204081 & 0x01010101; }

// A word with a 1 in each byte that is to be negated, for eight values.
DEVICE uint2 eight_signs(uint32_t bits) { return {spread_bits(bits), spread_bits(bits >> 4)}; }

// The eighth sign makes the number of negative values even.
DEVICE uint2 seven_signs(uint32_t bits) {
  const uint32_t low = spread_bits(bits), high = spread_bits(bits >> 4 & 7);
  return {low, high | ((low + high) * 0x01010101 & 0x01000000)};
}

// Sets the nth eight values. No magnitude is zero, so negation never carries.
DEVICE void set_eight(Group& g, int n, uint2 magnitudes, uint2 signs) {
  g.q[2 * n] = (magnitudes.x ^ signs.x * 255) + signs.x;
  g.q[2 * n + 1] = (magnitudes.y ^ signs.y * 255) + signs.y;
}

DEVICE float odd_scale(uint32_t s) { return float(int(2 * s + 1)); }

struct IQ2_XXS : Decoder<256, 66> {
  DEVICE Group group(Bytes b, int run, int half) const {
    const uint32_t entries = b.bits16(2 + 8 * run + 2 * half), rest = b.bits32(6 + 8 * run);
    Group g = {{}, b.half(0) * 0.125f * odd_scale(rest >> 28), 0};
#pragma unroll
    for (int n = 0; n < 2; n++) set_eight(g, n, eight(entries >> 8 * n & 255), seven_signs(rest >> (14 * half + 7 * n)));
    return g;
  }
};

struct IQ2_XS : Decoder<256, 74> {
  DEVICE Group group(Bytes b, int run, int half) const {
    Group g = {{}, b.half(0) * 0.125f * odd_scale(b.byte(66 + run) >> 4 * half & 15), 0};
#pragma unroll
    for (int n = 0; n < 2; n++) {
      const uint32_t field = b.bits16(2 + 8 * run + 4 * half + 2 * n);
      set_eight(g, n, eight(field & 511), seven_signs(field >> 9));
    }
    return g;
  }
};

struct IQ2_S : Decoder<256, 82> {
  DEVICE Group group(Bytes b, int run, int half) const {
    const uint32_t low = b.bits16(2 + 4 * run + 2 * half), signs = b.bits16(34 + 4 * run + 2 * half), high = b.byte(66 + run) >> 4 * half;
    Group g = {{}, b.half(0) * 0.125f * odd_scale(b.byte(74 + run) >> 4 * half & 15), 0};
#pragma unroll
    for (int n = 0; n < 2; n++) set_eight(g, n, eight((low >> 8 * n & 255) | (high << (8 - 2 * n) & 0x300)), eight_signs(signs >> 8 * n));
    return g;
  }
};

struct IQ3_XXS : Decoder<256, 98> {
  DEVICE Group group(Bytes b, int run, int half) const {
    const uint32_t rest = b.bits32(66 + 4 * run);
    Group g = {{}, b.half(0) * 0.25f * odd_scale(rest >> 28), 0};
#pragma unroll
    for (int n = 0; n < 2; n++) {
      const uint32_t entries = b.bits16(2 + 8 * run + 4 * half + 2 * n);
      set_eight(g, n, {four(entries & 255), four(entries >> 8)}, seven_signs(rest >> (14 * half + 7 * n)));
    }
    return g;
  }
};

struct IQ3_S : Decoder<256, 110> {
  DEVICE Group group(Bytes b, int run, int half) const {
    const uint32_t high = b.byte(66 + run) >> 4 * half, signs = b.bits16(74 + 4 * run + 2 * half);
    Group g = {{}, b.half(0) * odd_scale(b.byte(106 + run / 2) >> run % 2 * 4 & 15), 0};
#pragma unroll
    for (int n = 0; n < 2; n++) {
      const uint32_t low = b.bits16(2 + 8 * run + 4 * half + 2 * n);
      const uint2 magnitudes = {four((low & 255) | (high << (8 - 2 * n) & 256)), four(low >> 8 | (high << (7 - 2 * n) & 256))};
      set_eight(g, n, magnitudes, eight_signs(signs >> 8 * n));
    }
    return g;
  }
};

// Sets the nth eight values of an IQ1 type: levels in eighths plus 128, moved up or down by one.
DEVICE void set_eighths(Group& g, int n, uint2 levels, bool down) {
  const uint32_t delta = down ? -0x01010101 : 0x01010101;
  g.q[2 * n] = (levels.x + delta) ^ 0x80808080;
  g.q[2 * n + 1] = (levels.y + delta) ^ 0x80808080;
}

struct IQ1_S : Decoder<256, 50> {
  DEVICE Group group(Bytes b, int run, int half) const {
    const uint32_t low = b.bits16(2 + 4 * run + 2 * half), rest = b.bits16(34 + 2 * run), high = rest >> 6 * half;
    Group g = {{}, b.half(0) * 0.125f * odd_scale(rest >> 12 & 7), 0};
#pragma unroll
    for (int n = 0; n < 2; n++) set_eighths(g, n, eight((low >> 8 * n & 255) | (high << (8 - 3 * n) & 0x700)), rest >> 15);
    return g;
  }
};

struct IQ1_M : Decoder<256, 56> {
  DEVICE Group group(Bytes b, int run, int half) const {
    const uint32_t low = b.bits16(4 * run + 2 * half), rest = b.byte(32 + 2 * run + half), first = b.word(48), second = b.word(52);
    // The scale's nibbles lead the odd bytes.
    const uint32_t nibbles = permute_bytes(first, second, 0x7531) >> 4 & 0x0f0f0f0f;
    const uint32_t s = (run < 4 ? first : second) >> (run / 2 % 2 * 16 + run % 2 * 6 + 3 * half) & 7;
    Group g = {{}, half_to_float(permute_bytes(nibbles | nibbles >> 4, 0, 0x20)) * 0.125f * odd_scale(s), 0};
#pragma unroll
    for (int n = 0; n < 2; n++) set_eighths(g, n, eight((low >> 8 * n & 255) | (rest << (8 - 4 * n) & 0x700)), rest >> 4 * n & 8);
    return g;
  }
};

// Subtracts one from each of four bytes that are below 128.
DEVICE uint32_t less_one(uint32_t bytes) { return (bytes + 0x7f7f7f7f) ^ 0x80808080; }

struct TQ1_0 : Decoder<256, 54> {
  // The first base-3 digit of four fractions of 256, once each is multiplied by power.
  static DEVICE uint32_t digits(uint32_t fractions, uint32_t power) {
    constexpr uint32_t even = 0x00ff00ff;
    return permute_bytes(((fractions & even) * power & even) * 3, ((fractions >> 8 & even) * power & even) * 3, 0x7351);
  }

  DEVICE Group group(Bytes b, int run, int half) const {
    constexpr uint32_t powers = 0x1b090301, fourth_power = 81;
    const int index = 2 * run + half;
    const bool last = index == 15;  // its words are four digits of the same bytes
    const uint32_t power = permute_bytes(powers, fourth_power, 0x5550 | (index < 10 ? run : index - 10));
    Group g = {{}, b.half(52), 0};
    b.read<2>(index < 10 ? 16 * half : last ? 36 : 32, g.q);
#pragma unroll
    for (int j = 0; j < 4; j++) g.q[j] = less_one(digits(last ? g.q[3] : g.q[j], last ? powers >> 8 * j & 255 : power));
    return g;
  }
};

struct TQ2_0 : Decoder<256, 66> {
  DEVICE Group group(Bytes b, int run, int half) const {
    Group g = {{}, b.half(64), 0};
    read_two_bits<2>(b, 0, run, half, g.q);
#pragma unroll
    for (int j = 0; j < 4; j++) g.q[j] = less_one(g.q[j]);
    return g;
  }
};

struct Q1_0 : Decoder<128, 18> {
  DEVICE Group group(Bytes b, int run, int half) const {
    const uint32_t bits = b.bits16(2 + 4 * run + 2 * half);
    Group g = {{}, b.half(0), 0};
#pragma unroll
    for (int j = 0; j < 4; j++) g.q[j] = ~(spread_bits(bits >> 4 * j) * 0xfe);
    return g;
  }
};

struct Q2_0 : Decoder<64, 18> {
  DEVICE Group group(Bytes b, int run, int half) const {
    constexpr uint32_t levels = 0x020100ff;
    Group g = {{}, b.half(0), 0};
#pragma unroll
    for (int n = 0; n < 2; n++) {
      const uint32_t bits = b.bits16(2 + 8 * run + 4 * half + 2 * n);
      const uint32_t even = permute_bytes(levels, 0, bits & 0x3333), odd = permute_bytes(levels, 0, bits >> 2 & 0x3333);
      g.q[2 * n] = permute_bytes(even, odd, 0x5140), g.q[2 * n + 1] = permute_bytes(even, odd, 0x7362);
    }
    return g;
  }
};

struct NVFP4 : Decoder<64, 36> {
  DEVICE Group group(Bytes b, int run, int half) const {
    const uint32_t s = b.byte(2 * run + half);
    Group g = {{}, s == 0x7f ? 0 : half_to_float((s & 0x7f) << 7) * 128, 0};
#pragma unroll
    for (int j = 0; j < 4; j++) g.q[j] = FP4Levels::four(b.word(4 + 16 * run + 8 * half + j % 2 * 4) >> j / 2 * 4 & 0x0f0f0f0f);
    return g;
  }
};

// Each entry is the decoder and the number of a graph.Type.
#define DECODED_TYPES(X) \
  X(IQ2_XXS, 16) X(IQ2_XS, 17) X(IQ3_XXS, 18) X(IQ1_S, 19) X(IQ3_S, 21) X(IQ2_S, 22) X(IQ1_M, 29) \
  X(TQ1_0, 34) X(TQ2_0, 35) X(NVFP4, 40) X(Q1_0, 41) X(Q2_0, 42)

// The trait that stands for all of them. Its size is the most that 256 values take.
struct Decoded : Blocks<256, 144, false> {
  static constexpr bool scale_per_16 = true, aligned = false;
};

template <class T>
constexpr bool is_decoded = false;
template <>
constexpr bool is_decoded<Decoded> = true;

// Calls use with the trait T or, if that is Decoded, with the decoder of the given type.
template <class T, class Use>
DEVICE void with_trait(int type, const uint8_t* book, Use use) {
  if constexpr (is_decoded<T>) {
    switch (type) {
#define X(D, number)     \
  case number: {         \
    D decoder;           \
    decoder.book = book; \
    return use(decoder); \
  }
      DECODED_TYPES(X)
#undef X
      default: __builtin_unreachable();
    }
  } else {
    use(T{});
  }
}

// Value i of a row of any type, whose blocks are stride bytes apart.
DEVICE float row_value(int type, const uint8_t* book, const uint8_t* row, int64_t stride, uint32_t i) {
  switch (type) {
#define X(T, name, number) \
  case number: return row_value<T>(row, stride, i);
    WEIGHT_TYPES(X)
    X(F8_E4M3, f8_e4m3, 255)
    X(I32, i32, 26)
#undef X
  }
  Group g;
  with_trait<Decoded>(type, book, [&](auto decoder) { g = group_around(decoder, row, stride, i); });
  return g.scale * g.level(i);
}
