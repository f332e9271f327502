// Package cache decides where each sequence's state lies in a network's state
// tensors, and keeps what ended sequences leave, so that a prefix is computed once.
// It holds indices only: the state itself is on the workers.
//
// There are three kinds of state. Pages of attention can be cut back to any
// position. A windowed layer has pages too, and gives them up as they leave its
// window. A recurrent state can be copied and not cut, so it is kept as snapshots.
// A caller sees none of that: it resumes a [Sequence], reserves, commits and releases.
// Users share the room, but a sequence finds only what its own user left.
//
// The cache leans on runs taking effect in the order in which they were planned.
// So state can be shared or reused as soon as the run that writes it has left.
package cache

import "github.com/weft/weft/graph"

// Layout is the state that a network's layers declared, and the room for it.
type Layout struct {
	Pages   int // of graph.PageSize positions, for the layers that see everything
	Windows []Window
	Slots   int // copies of the recurrent state; 0 if there is none
	Tensors []Tensor
	// Bidirectional state depends on later tokens too. A text must then be computed
	// in one run, and nothing of it serves another.
	Bidirectional bool
}

// Window is the pages of the layers that see only so many latest positions.
type Window struct{ Size, Pages int }

// PagesFor is the number of pages that hold so many positions.
func PagesFor(positions int) int { return (positions + graph.PageSize - 1) / graph.PageSize }

// keptPrefixes is how many prefixes that nobody is using still have room for their
// windows and snapshots, when every sequence is running.
const keptPrefixes = 4

// WindowPages is enough pages for a window, whatever the sequences and batches are like.
func WindowPages(size, sequences, batch int) int {
	return sequences*(PagesFor(size)+3) + PagesFor(batch) + keptPrefixes/2*(PagesFor(size)+1)
}

// SlotsFor is enough recurrent states: one for each sequence and one for its restore point,
// one for each draft token, which may have to be undone, and some for other snapshots.
func SlotsFor(sequences, drafts int) int { return 2*sequences + drafts + keptPrefixes }

// Cache is not safe for concurrent use.
type Cache struct {
	layout  Layout
	root    node
	pages   *pool
	windows []*pool
	slots   *pool
	// retiring blocks are still read or written by the run that is being planned.
	retiring []*block
	mirrored bool // sequences keep restore points
}

// New returns an empty cache.
func New(layout Layout) *Cache {
	c := &Cache{layout: layout, pages: newPool(layout.Pages), slots: newPool(layout.Slots)}
	for _, w := range layout.Windows {
		c.windows = append(c.windows, newPool(w.Pages))
	}
	return c
}

// Available is how many more pages sequences can take.
func (c *Cache) Available() int { return c.pages.available() }

// EndBatch must follow the last Reserve of each run, before anything is resumed or released.
func (c *Cache) EndBatch() {
	for _, b := range c.retiring {
		b.release()
	}
	c.retiring = c.retiring[:0]
}

func (c *Cache) retire(b *block) { c.retiring = append(c.retiring, b) }
