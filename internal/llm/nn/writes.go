package nn

import (
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
)

// Writes lists the blocks of state that a run of the batch changes.
func (b *Batch) Writes() (blocks []cache.Block) {
	for row, position := range b.positions {
		at, page := b.placements[b.sequences[row]], position/graph.PageSize
		if int(position) != at.Position && position%graph.PageSize != 0 {
			continue
		}
		blocks = append(blocks, cache.Block{Pool: cache.PagePool, Index: at.Pages[page]})
		for i, table := range at.Windows {
			blocks = append(blocks, cache.Block{Pool: cache.WindowPool(i), Index: table[page]})
		}
	}
	for _, slot := range slices.DeleteFunc(slices.Clone(b.stores), func(slot int32) bool { return slot == graph.StoreNone }) {
		blocks = append(blocks, cache.Block{Pool: cache.SlotPool, Index: slot})
	}
	return blocks
}
