// The instructions that have no equal on the host, after the PTX manual.
#include <immintrin.h>

#include <cstring>
#include <vector>

#include "../twin/machine.h"

namespace standin {
namespace {

float widen(bool brain, uint16_t h) { return brain ? __builtin_bit_cast(float, uint32_t(h) << 16) : _cvtsh_ss(h); }

void check_aligned(const void* at, const char* instruction) {
  if (uintptr_t(at) % 16) fault("%s of %p, which is not a multiple of 16", instruction, at);
}

// Lane 4g + t holds elements 2t and 2t + 1 of row g of an 8×8 matrix.
void unpack(bool brain, float* row, unsigned lane, uint32_t pair) {
  row[lane % 4 * 2] = widen(brain, pair);
  row[lane % 4 * 2 + 1] = widen(brain, pair >> 16);
}

struct Product {
  bool brain;
  float* d;
  const uint32_t* a;
  uint32_t b[2];
  const uint8_t* tile;
  int columns, slice;
};

// Adds the warp's 16×16 fragment a times b to each lane's d.
template <int Columns>
void multiply(Product** lanes, const float (&b)[16][Columns], int columns) {
  float a[16][16], sums[16][Columns] = {};
  for (unsigned lane = 0; lane < 32; lane++)
    for (int i = 0; i < 4; i++) unpack(lanes[0]->brain, &a[lane / 4 + i % 2 * 8][i / 2 * 8], lane, lanes[lane]->a[i]);
  for (int row = 0; row < 16; row++)
    for (int k = 0; k < 16; k++)
      for (int column = 0; column < columns; column++) sums[row][column] += a[row][k] * b[k][column];
  for (unsigned lane = 0; lane < 32; lane++)
    for (int i = 0; i < columns / 2; i++) lanes[lane]->d[i] += sums[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2];
}

const uint8_t* piece(const uint8_t* tile, int row, int index) { return tile + row * 128 + (index ^ row % 8) * 16; }

uint64_t fingerprint(const uint8_t* tile, int rows, int slice) {
  uint64_t hash = 0, words[2];
  for (int i = 0; i < 2 * rows; i++) {
    memcpy(words, piece(tile, i / 2, 2 * slice + i % 2), 16);
    hash = (hash * 31 + words[0]) * 31 + words[1];
  }
  return hash;
}

constexpr int max_columns = 256;
std::vector<float*> spare_sums;

}  // namespace

int dot4(uint32_t a, uint32_t b, int sum) {
  for (int i = 0; i < 32; i += 8) sum += int8_t(a >> i) * int8_t(b >> i);
  return sum;
}

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t choice) {
  uint64_t bytes = uint64_t(high) << 32 | low;
  uint32_t picked = 0;
  for (int i = 0; i < 4; i++) picked |= uint32_t(uint8_t(bytes >> 8 * (choice >> 4 * i & 7))) << 8 * i;
  return picked;
}

uint32_t halves_fma(uint32_t a, uint32_t b, uint32_t c) {
  auto wide = [](uint32_t pair) { return _mm_cvtph_ps(_mm_cvtsi32_si128(pair)); };
  return _mm_cvtsi128_si32(_mm_cvtps_ph(_mm_fmadd_ps(wide(a), wide(b), wide(c)), _MM_FROUND_TO_NEAREST_INT));
}

uint32_t shuffle(uint32_t value, unsigned from) {
  struct Lane {
    uint32_t value, from, result;
  } mine{value, from % 32};
  meet_warp(&mine, [](void** brought) {
    auto lanes = reinterpret_cast<Lane**>(brought);
    for (int i = 0; i < 32; i++) lanes[i]->result = lanes[lanes[i]->from]->value;
  });
  return mine.result;
}

// Until the wait, the destination may hold anything.
void copy_async(void* shared, const void* global) {
  check_aligned(shared, "cp.async");
  check_aligned(global, "cp.async");
  shared_offset(shared, 16);
  Deferred copy{[](const Deferred& c) { memcpy(c.to, c.operands, 16); }, shared};
  memcpy(copy.operands, global, 16);
  memset(shared, 0xff, 16);
  defer(copies, copy);
}

void load_matrices(uint32_t* m, const void* row) {
  check_aligned(row, "ldmatrix");
  shared_offset(row, 16);
  struct Lane {
    uint32_t* m;
    const uint32_t* row;
  } mine{m, static_cast<const uint32_t*>(row)};
  meet_warp(&mine, [](void** brought) {
    auto lanes = reinterpret_cast<Lane**>(brought);
    for (int lane = 0; lane < 32; lane++)
      for (int i = 0; i < 4; i++) lanes[lane]->m[i] = lanes[8 * i + lane / 4]->row[lane % 4];
  });
}

void warp_mma(bool brain, float* d, const uint32_t* a, uint32_t b0, uint32_t b1) {
  Product mine{brain, d, a, {b0, b1}};
  meet_warp(&mine, [](void** brought) {
    auto lanes = reinterpret_cast<Product**>(brought);
    float b[16][8];
    for (int lane = 0; lane < 32; lane++)
      for (int i = 0; i < 4; i++)
        b[i / 2 * 8 + lane % 4 * 2 + i % 2][lane / 4] = widen(lanes[0]->brain, lanes[lane]->b[i / 2] >> i % 2 * 16);
    multiply(lanes, b, 8);
  });
}

// The tile is read at once and must stay as it is until the wait, which is when d changes.
void group_mma(bool brain, float* d, int columns, const uint32_t* a, const uint8_t* tile, int slice) {
  if (shared_offset(tile, columns * 128) % 1024 || slice < 0 || slice > 3) fault("wgmma of a misaligned tile, or of slice %d", slice);
  if (spare_sums.empty()) spare_sums.push_back(new float[max_columns / 2]);
  Product mine{brain, spare_sums.back(), a, {}, tile, columns, slice};
  spare_sums.pop_back();
  memset(mine.d, 0, columns / 2 * sizeof(float));
  meet_warp(&mine, [](void** brought) {
    auto lanes = reinterpret_cast<Product**>(brought);
    const Product& p = *lanes[0];
    for (int lane = 1; lane < 32; lane++)
      if (lanes[lane]->tile != p.tile || lanes[lane]->slice != p.slice) fault("the lanes of a wgmma name different tiles");
    float b[16][max_columns];
    for (int row = 0; row < p.columns; row++)
      for (int k = 0; k < 16; k++)
        b[k][row] = widen(p.brain, reinterpret_cast<const uint16_t*>(piece(p.tile, row, 2 * p.slice + k / 8))[k % 8]);
    multiply(lanes, b, p.columns);
  });
  auto add = [](const Deferred& work) {
    auto sums = reinterpret_cast<float*>(work.operands[0]);
    for (uint64_t i = 0; i < work.operands[1]; i++) static_cast<float*>(work.to)[i] += sums[i];
    spare_sums.push_back(sums);
  };
  defer(products, {add, d, {uint64_t(mine.d), uint64_t(columns / 2)}});
  auto check = [](const Deferred& work) {
    if (fingerprint(static_cast<uint8_t*>(work.to), work.operands[0], work.operands[1]) != work.operands[2])
      fault("a tile changed while a wgmma was reading it");
  };
  if (here.lane == 0) defer(products, {check, const_cast<uint8_t*>(tile), {uint64_t(columns), uint64_t(slice), fingerprint(tile, columns, slice)}});
}

}  // namespace standin
