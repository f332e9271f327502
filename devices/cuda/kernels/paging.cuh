// Where the rows of a run lie in a paged cache.
#pragma once
#include "common.cuh"

struct Heads {
  const float* data;
  int64_t head_stride, row_stride;  // floats

  DEVICE const float* at(int row, int head) const { return data + row * row_stride + head * head_stride; }
};

// A page holds, for each kv head, an entry for each block of `ratio` positions that ends in it.
struct Paging {
  Heads queries, keys;  // there are no keys if another node stores them
  uint16_t* cache;
  const int32_t *positions, *sequences, *pages;
  int64_t pages_stride;
  Fault fault;
  int32_t size, heads, kv_heads, rows;
  int32_t page_count, pages_per_sequence, sequence_count;
  int32_t ratio, page_entries;
  int32_t entry_length;  // in units of 16 bits
};

namespace {

constexpr int page_size = 64;

DEVICE bool past_table(const Paging& p, int position) { return p.fault.outside(position, int64_t(p.pages_per_sequence) * page_size); }

// Whether a row's sequence or position is out of range, which fails the run.
DEVICE bool misplaced(const Paging& p, int row) {
  return p.fault.outside(p.sequences[row], p.sequence_count) || past_table(p, p.positions[row]);
}

// How many blocks have ended by a row's position.
DEVICE int blocks_ended(const Paging& p, int row) { return (p.positions[row] + 1u) / p.ratio; }

// A kv head's part of the page that holds a position, or null.
DEVICE uint16_t* page_of(const Paging& p, int sequence, int position, int kv_head) {
  int page = p.pages[sequence * p.pages_stride + position / page_size];
  if (p.fault.outside(page, p.page_count)) return nullptr;
  return p.cache + (int64_t(page) * p.kv_heads + kv_head) * (p.page_entries * p.entry_length);
}

// The entry of a block that has ended, or null.
DEVICE uint16_t* entry_of(const Paging& p, int sequence, int block, int kv_head) {
  const unsigned last = (block + 1u) * p.ratio - 1;
  uint16_t* page = page_of(p, sequence, last, kv_head);
  return page ? page + last % page_size / p.ratio * p.entry_length : nullptr;
}

}  // namespace
