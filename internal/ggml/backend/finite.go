package backend

import (
	"encoding/binary"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

// A mask hides a slot only if the slot is finite. A new buffer is zeros, and attention
// stores only finite values, so only what was written from outside can be otherwise.

// extent is bytes of a buffer.
type extent struct{ start, end int64 }

// noteWritten is called in a turn with the server.
func (b *buffer) noteWritten(e extent) {
	const mostExtents = 1024
	n := len(b.unchecked)
	if n > 0 && b.unchecked[n-1].end == e.start {
		b.unchecked[n-1].end = e.end
		return
	}
	if n == mostExtents {
		b.unchecked, e = nil, extent{0, b.size}
	}
	b.unchecked = append(b.unchecked, e)
}

// isFinite reads back whatever part of a cache has been written since it was last found finite.
func (r *run) isFinite(cache *graph.Node) (finite bool) {
	b, at := r.holders[cache], r.places[cache.Index()]
	start, block := int64(at.address-b.start.address), cache.Type().BlockBytes()
	end := start + cache.MaxBytes()
	r.talk(func(c *wire.Client) error {
		var others []extent
		for _, e := range b.unchecked {
			for from, to := (max(e.start, start)-start)/block*block, roundUp(min(e.end, end)-start, block); from < to; {
				data := make([]byte, min(to-from, chunkBytes/block*block))
				if err := at.plus(from).read(c, data); err != nil || !finiteBlocks(data, block) {
					return err
				}
				from += int64(len(data))
			}
			others = append(others, extent{e.start, min(e.end, start)}, extent{max(e.start, end), e.end})
		}
		b.unchecked, finite = slices.DeleteFunc(others, func(e extent) bool { return e.start >= e.end }), true
		return nil
	})
	return finite
}

// finiteBlocks looks at the f16 that starts each block: a value, or the scale of a Q8_0 block.
func finiteBlocks(data []byte, block int64) bool {
	const exponent = 0x7c00
	for i := int64(0); i < int64(len(data)); i += block {
		if binary.LittleEndian.Uint16(data[i:])&exponent == exponent {
			return false
		}
	}
	return true
}
