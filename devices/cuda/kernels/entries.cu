// The kernels for caches of aligned F16 entries.
#include "attention_entries.cuh"
#include "indexer.cuh"

KERNEL(store_entries, Attention, 256, 1) { store_entries_of<Format::aligned>(p); }
KERNEL(attend_entries_16, Attention, 256, 2) { attend_entries<Format::aligned, 1>(p); }
KERNEL(attend_entries_64, Attention, 256, 1) { attend_entries<Format::aligned, 4>(p); }
KERNEL(join_splits, Attention, 256, 1) { join_splits_of(p); }
KERNEL(score_entries, Indexing, 256, 2) { score_entries_of<Format::aligned>(p); }
