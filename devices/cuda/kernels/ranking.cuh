// What the indexer's two steps share. Each launch takes the rows whose scores have room.
#pragma once
#include "paging.cuh"

struct Indexing : Paging {
  Heads weights;
  float* scores;
  int32_t* out;
  int32_t scores_stride, first_row, count, block_queries;
};

namespace {

// How many entries a row must score, which is none if all will be selected.
DEVICE int contested(const Indexing& p, int row) { return misplaced(p, row) || blocks_ended(p, row) <= p.count ? 0 : blocks_ended(p, row); }

DEVICE float* scores_of(const Indexing& p) { return p.scores + int64_t(blockIdx.x) * p.scores_stride; }

}  // namespace
