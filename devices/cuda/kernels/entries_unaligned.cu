// The kernels for caches of Q8_0 entries, and of F16 entries of odd sizes.
#include "attention_entries.cuh"
#include "indexer.cuh"

KERNEL(store_entries_q8, Attention, 256, 1) { store_entries_of<Format::q8>(p); }
KERNEL(attend_entries_16_q8, Attention, 256, 2) { attend_entries<Format::q8, 1>(p); }
KERNEL(attend_entries_64_q8, Attention, 256, 1) { attend_entries<Format::q8, 4>(p); }
KERNEL(score_entries_q8, Indexing, 256, 2) { score_entries_of<Format::q8>(p); }

KERNEL(attend_entries_16_odd, Attention, 256, 1) { attend_entries<Format::odd, 1>(p); }
KERNEL(score_entries_odd, Indexing, 256, 1) { score_entries_of<Format::odd>(p); }
