// Attention over an F16 cache.
constexpr bool quantised = false;
#include "attention.cuh"

// Block (row, y) stores one row's keys and values.
KERNEL(store_rows, Attention, 256, 1) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int row = blockIdx.x, pairs = p.size / 2, position = p.positions[row];
  find_end(p, row);
  if (!p.keys.data || misplaced(p, row)) return;
  for (int64_t i = blockIdx.y * blockDim.x + threadIdx.x; i < int64_t(p.kv_heads) * pairs; i += gridDim.y * blockDim.x) {
    int head = i / pairs;
    uint16_t* page = page_of(p, p.sequences[row], position, head);
    Turn t = turn_of(p, i % pairs, position);
    if (page) store_pair(p, page, position, t, t.load(p.keys.at(row, head)), t.load(p.values.at(row, head)));
  }
}

#define X(size)                                                                   \
  KERNEL(attend_row_##size, Attention, 32 * warps, 1) { attend_row<size>(p); } \
  KERNEL(attend_tiles_##size, Attention, 32 * warps, 1) { attend_tiles<size>(p); }
X(64) X(128) X(256)
#undef X
