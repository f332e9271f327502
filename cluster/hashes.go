package cluster

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/worker/store"
)

var errWrongHash = fmt.Errorf("%w, and no longer matches its hash: load it again", graph.ErrSourceChanged)

// weightHashes holds a program to the weights that it first loaded. A worker takes
// only bytes that match the hash it is given, so no later load can mix in others.
type weightHashes struct {
	memo *store.Memo

	mu    sync.Mutex
	known map[string]knownHash // by the name of the weight or share
	// loads counts the loads begun, and firstWhole is the first that finished, or 0.
	loads, firstWhole int
	// unchecked is set while some hash is newer than the last check of the older ones.
	unchecked bool
}

type knownHash struct {
	weight *graph.Node
	hash   store.Hash
	load   int // that took it
}

func newWeightHashes(memo *store.Memo) *weightHashes {
	return &weightHashes{memo: memo, known: map[string]knownHash{}}
}

func (h *weightHashes) beginLoad() { h.loads++ }

// of returns the hash that weight had when it was first asked for.
func (h *weightHashes) of(weight *graph.Node) (store.Hash, error) {
	key := weight.Name()
	h.mu.Lock()
	known, ok := h.known[key]
	h.mu.Unlock()
	if ok {
		return known.hash, nil
	}
	hash, err := h.memo.Hash(sourceOf(weight), weight.MaxBytes())
	if err != nil {
		return hash, fmt.Errorf("reading %s: %w", weight, err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, ok := h.known[key]; !ok { // another worker's loader may have been first
		h.known[key], h.unchecked = knownHash{weight, hash, h.loads}, true
	}
	return h.known[key].hash, nil
}

// check reads weight again, and fails unless it still has its first hash.
func (h *weightHashes) check(weight *graph.Node) error {
	want, err := h.of(weight)
	if err != nil {
		return err
	}
	source := sourceOf(weight)
	got, err := store.Sum(source, weight.MaxBytes())
	if err == nil && got != want {
		h.memo.Forget(source)
		err = errWrongHash
		if file, ok := source.(graph.FileSource); ok {
			err = fmt.Errorf("%s: %w", file.Origin().Path, err)
		}
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", weight, err)
	}
	return nil
}

// endLoad checks a load that took new hashes, as for shares that were cut anew. Those
// had nothing to match, so the first ones must still hold, unless their file is untouched.
func (h *weightHashes) endLoad(ctx context.Context) error {
	last := cmp.Or(h.firstWhole, h.loads-1)
	for _, k := range h.known {
		if !h.unchecked || k.load > last || store.Untouched(sourceOf(k.weight)) {
			continue
		}
		if err := cmp.Or(h.check(k.weight), context.Cause(ctx)); err != nil {
			return err
		}
	}
	h.firstWhole, h.unchecked = cmp.Or(h.firstWhole, h.loads), false
	return nil
}
