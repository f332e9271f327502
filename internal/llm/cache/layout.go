package cache

import "github.com/weft/weft/graph"

// Pool names a kind of block.
type Pool int

// The pools, apart from those of [WindowPool].
const (
	PagePool Pool = iota
	SlotPool
	firstWindowPool
)

// WindowPool is the pool of Layout.Windows[i].
func WindowPool(i int) Pool { return firstWindowPool + Pool(i) }

// Block is a page or a slot, in all the layers that have such.
type Block struct {
	Pool  Pool
	Index int32
}

// Tensor is one of a network's state tensors. Its last axis counts the blocks of a pool.
type Tensor struct {
	Name       string
	Pool       Pool
	BlockBytes int64
}

// Blocks is how many blocks a pool has.
func (l Layout) Blocks(p Pool) int {
	switch p {
	case PagePool:
		return l.Pages
	case SlotPool:
		return l.Slots
	}
	return l.Windows[p-firstWindowPool].Pages
}

// BlockBytes is the size of one of a pool's blocks. It is 0 if no layer uses the pool.
func (l Layout) BlockBytes(p Pool) (bytes int64) {
	for _, t := range l.Tensors {
		if t.Pool == p {
			bytes += t.BlockBytes
		}
	}
	return bytes
}

// Ranges lists where the bytes of the blocks lie, block by block.
func (l Layout) Ranges(blocks ...Block) (ranges []graph.StateRange) {
	for _, b := range blocks {
		for _, t := range l.Tensors {
			if t.Pool == b.Pool {
				ranges = append(ranges, graph.StateRange{Name: t.Name, Offset: int64(b.Index) * t.BlockBytes, Size: t.BlockBytes})
			}
		}
	}
	return ranges
}
