// Top-k, and argmax as top-1, in rounds. A round cuts each row into pieces and
// keeps the best of each, until a row is one piece.
#pragma once

struct Selection {
  Operation op;             // a's rows are the values, and out's the indices
  const uint64_t* earlier;  // the round before's keys, or null to read the values
  uint64_t* kept;           // this round's keys, or null in the last round
  int32_t count;            // to keep
  int32_t run, piece;       // powers of two: count ≤ run ≤ piece
  int32_t pieces;           // in a row
};

namespace {

// Keys order as the operation asks, and no key is 0.
DEVICE uint64_t key_of(float v, uint32_t index) { return uint64_t(rank_of(v)) << 32 | ~index; }

// Sorts each bitonic run among the first n keys: the even ones falling, the odd rising.
DEVICE void merge_runs(uint64_t* keys, int n, int run) {
  for (int apart = run / 2; apart > 0; apart /= 2) {
    for (int t = threadIdx.x; t < n / 2; t += blockDim.x) {
      int i = 2 * t - (t & (apart - 1));
      uint64_t a = keys[i], b = keys[i + apart];
      if ((a < b) == ((i & run) == 0)) keys[i] = b, keys[i + apart] = a;
    }
    sync_block();
  }
}

}  // namespace

// It needs 12 bytes of shared memory for each key of a piece.
KERNEL(select_best, Selection, 1024, 1) {
  const int64_t length = p.op.extents[0];
  for (int64_t task = blockIdx.x; task < row_count(p.op) * p.pieces; task += gridDim.x) {
    const int64_t r = task / p.pieces, start = task % p.pieces * p.piece;
    const Row row(p.op, r);
    uint64_t *keys = (uint64_t*)shared_memory(), *spare = keys + p.piece;
    sync_block();
#pragma unroll 4
    for (int i = threadIdx.x; i < p.piece; i += blockDim.x) {
      int64_t at = start + i;
      keys[i] = at >= length ? 0 : p.earlier ? p.earlier[r * length + at] : key_of(row.at(p.op.a, at), at);
    }
    sync_block();
    for (int run = 2; run <= p.run; run *= 2) merge_runs(keys, p.piece, run);
    // The greater halves of a falling and a rising run are the best of both, and bitonic.
    for (int n = p.piece / 2; n >= p.run; n /= 2) {
      for (int t = threadIdx.x; t < n; t += blockDim.x) {
        int i = 2 * t - (t & (p.run - 1));
        spare[t] = keys[i] > keys[i + p.run] ? keys[i] : keys[i + p.run];
      }
      uint64_t* best = spare;
      spare = keys, keys = best;
      sync_block();
      merge_runs(keys, n, p.run);
    }
    for (int i = threadIdx.x; i < p.count; i += blockDim.x) {
      if (p.kept) p.kept[task * p.count + i] = keys[i];
      else row.at<uint32_t>(p.op.out, i) = ~uint32_t(keys[i]);
    }
  }
}
