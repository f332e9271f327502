package backend

import (
	"encoding/binary"

	"github.com/weft/weft/graph"
)

// paging is what a page table means for one run, in every layer that shares it.
// A cache is a matrix with a row for each slot: all its keys, then all its values.
type paging struct {
	written   table // each row's slot
	stretches []*stretch
}

// stretch is neighbouring rows at neighbouring positions of one sequence.
type stretch struct {
	first, count int64
	slots        table // that any of the rows sees
	mask         table // f16 [slots, rows]
}

type pagingKey struct {
	positions, sequences, pages *graph.Node
	cachePages, window          int64
	bidirectional               bool
}

// wholePages rounds up a count of slots, so that the graph of one decoding step
// serves for the next too.
func wholePages(slots int64) int64 {
	return (slots + graph.PageSize - 1) / graph.PageSize * graph.PageSize
}

// mostSlots is the most that a stretch of an attention node sees.
func mostSlots(n *graph.Node) int64 {
	slots := n.Operands()[graph.AttentionPages].Shape()[0].Max() * graph.PageSize
	if window := n.Attrs().Window; window > 0 {
		return min(slots, wholePages(window+n.Shape()[2].Max()))
	}
	return slots
}

func attentionNeeds(n *graph.Node) needs {
	e, slots := n.Operands()[graph.AttentionKeys].Shape().Max(), mostSlots(n)
	return needs{scratch: 4 * 2 * e[0] * e[1] * slots, tables: slots*(2*e[2]+4) + 4*e[2]}
}

// lowerAttention gathers each stretch's slots as f32. ggml has no page table, and
// its CPU kernel would sum f16 values in f16, and round queries to a cache's 8 bits.
func lowerAttention(r *run, n *graph.Node, out view, in []view) {
	const precision, inF32 = 3, 10 // one of FLASH_ATTN_EXT's constants, and its value
	p := r.pagingOf(n)
	if r.err != nil {
		return
	}
	size, kvHeads, rows := out.shape[0], in[graph.AttentionKeys].shape[1], out.shape[2]
	width, cache := size*kvHeads, in[graph.AttentionCache]
	cache = cache.reshaped(2*width, cache.shape[3]*graph.PageSize)
	for i, fresh := range []view{in[graph.AttentionKeys], in[graph.AttentionValues]} {
		half := cache.slice(0, int64(i)*width, width)
		r.emit("SET_ROWS", half, fresh.reshaped(width, rows), r.upload(&p.written), half)
	}
	r.forget(n.Written())
	room := r.temporary(graph.F32, 2*width, mostSlots(n))
	for _, s := range p.stretches {
		slots := s.slots.Shape[0]
		r.emit("GET_ROWS", room.reshaped(2*width, slots), cache, r.upload(&s.slots))
		heads := room.reshaped(size, 2*kvHeads, slots).swapped()
		queries := in[graph.AttentionQueries].slice(2, s.first, s.count).swapped()
		r.effort += 4 * queries.shape.Elements() * slots
		r.emitWith("FLASH_ATTN_EXT", params{0: float(n.Attrs().Scale), precision: inF32},
			out.slice(2, s.first, s.count).reshaped(size, out.shape[1], s.count),
			queries, heads.slice(2, 0, kvHeads), heads.slice(2, kvHeads, kvHeads), r.upload(&s.mask))
	}
}

// pagingOf checks every index that n reads or writes through. It is nil after an error.
func (r *run) pagingOf(n *graph.Node) *paging {
	in := n.Operands()
	key := pagingKey{
		in[graph.AttentionPositions], in[graph.AttentionSequences], in[graph.AttentionPages],
		n.Written().Shape()[3].Max(), n.Attrs().Window, n.Attrs().Bidirectional,
	}
	if p := r.pagings[key]; p != nil {
		return p
	}
	e, pages := r.view(key.pages).shape, r.read(key.pages).Ints()
	positions := r.indices(n, graph.AttentionPositions, "position", e[0]*graph.PageSize)
	sequences := r.indices(n, graph.AttentionSequences, "sequence", e[1])
	if r.err != nil {
		return nil
	}
	slotOf := func(sequence int32, position int64) int32 {
		page := pages[int64(sequence)*e[0]+position/graph.PageSize]
		r.within(n, "page", page, key.cachePages)
		return page*graph.PageSize + int32(position%graph.PageSize)
	}
	written, ends := make([]int32, len(positions)), map[int32]int32{}
	for row, position := range positions {
		written[row] = slotOf(sequences[row], int64(position))
		ends[sequences[row]] = max(ends[sequences[row]], position)
	}
	p := &paging{written: table{graph.Ints(written)}}
	for from, to := 0, 1; from < len(positions); to++ {
		if to < len(positions) && sequences[to] == sequences[from] && positions[to] == positions[to-1]+1 {
			continue
		}
		sequence := sequences[from]
		s := key.stretch(positions[from:to], ends[sequence], func(position int64) int32 { return slotOf(sequence, position) })
		s.first, from = int64(from), to
		p.stretches = append(p.stretches, s)
	}
	r.pagings[key] = p
	return p
}

// seen is the range of positions that a row attends to, both included.
func (k pagingKey) seen(position, end int32) (from, to int64) {
	switch {
	case k.bidirectional:
		return 0, int64(end)
	case k.window > 0:
		return max(int64(position)+1-k.window, 0), int64(position)
	}
	return 0, int64(position)
}

// stretch pads its slots with the last, since a slot that was never written may
// hold NaN, which no mask hides.
func (k pagingKey) stretch(positions []int32, end int32, slotOf func(position int64) int32) *stretch {
	const hidden = 0xfc00 // −∞ as f16
	earliest, _ := k.seen(positions[0], end)
	_, latest := k.seen(positions[len(positions)-1], end)
	count, rows := wholePages(latest+1-earliest), int64(len(positions))
	slots, mask := make([]int32, count), make([]byte, 2*count*rows)
	for i := range count {
		slots[i] = slotOf(min(earliest+i, latest))
	}
	for row, position := range positions {
		from, to := k.seen(position, end)
		for i := range count {
			if earliest+i < from || earliest+i > to {
				binary.LittleEndian.PutUint16(mask[2*(int64(row)*count+i):], hidden)
			}
		}
	}
	return &stretch{count: rows, slots: table{graph.Ints(slots)}, mask: table{graph.Data{Type: graph.F16, Shape: []int64{count, rows}, Bytes: mask}}}
}
