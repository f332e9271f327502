package backend

import (
	"github.com/weft/weft/graph"
)

// pageTable is where a run's rows lie in a cache. It fails the run at any index out of range.
type pageTable struct {
	run                         *run
	node                        *graph.Node
	positions, sequences, pages []int32
	width, cachePages           int64
}

// pageTable is nil after an error.
func (r *run) pageTable(n, positions, sequences, pages *graph.Node, cachePages int64) *pageTable {
	e := r.view(pages).shape
	t := &pageTable{
		run: r, node: n, pages: r.read(pages).Ints(), width: e[0], cachePages: cachePages,
		positions: r.indices(n, positions, "position", e[0]*graph.PageSize), sequences: r.indices(n, sequences, "sequence", e[1]),
	}
	if r.err != nil {
		return nil
	}
	if r.dry() { // the worst case is rows at the end of the longest sequence
		for row := range t.positions {
			t.positions[row] = int32(max(t.context()-int64(len(t.positions)-row), 0))
		}
	}
	return t
}

func (t *pageTable) rows() int64 { return int64(len(t.positions)) }

// context is the most positions that a sequence has.
func (t *pageTable) context() int64 { return t.width * graph.PageSize }

// page holds a position of a row's sequence.
func (t *pageTable) page(row, position int64) int32 {
	page := t.pages[int64(t.sequences[row])*t.width+position/graph.PageSize]
	t.run.within(t.node, "page", page, t.cachePages)
	return page
}

// slot is the cache's row for a block of ratio positions of a row's sequence.
func (t *pageTable) slot(row, block, ratio int64) int32 {
	last := (block+1)*ratio - 1
	return t.page(row, last)*int32(graph.EntriesPerPage(ratio)) + int32(last%graph.PageSize/ratio)
}

// written is the slot of each row's own position.
func (t *pageTable) written() *table {
	slots := make([]int32, t.rows())
	for row := range t.rows() {
		slots[row] = t.slot(row, int64(t.positions[row]), 1)
	}
	return tableOf(graph.Ints(slots))
}

// rowRange is neighbouring rows of a run.
type rowRange struct{ first, count int64 }

func (s rowRange) end() int64 { return s.first + s.count }

// runsOf cuts rows wherever one does not go with the one before it.
func runsOf(rows int64, follows func(row int64) bool) (all []rowRange) {
	for row := range rows {
		if row == 0 || !follows(row) {
			all = append(all, rowRange{first: row})
		}
		all[len(all)-1].count++
	}
	return all
}

// stretches are the runs of rows of one sequence.
func (t *pageTable) stretches() []rowRange {
	return runsOf(t.rows(), func(row int64) bool { return t.sequences[row] == t.sequences[row-1] })
}

// paging is what a page table means to attention in one run, in every layer that shares it.
type paging struct {
	*pageTable
	from, to []int64 // the positions that each row sees, both included
	stored   *table  // each row's slot
	spans    []*span // made when a layer first needs them
}

type pagingKey struct {
	positions, sequences, pages, last *graph.Node
	cachePages, window                int64
	bidirectional                     bool
}

// pagingOf is nil after an error.
func (r *run) pagingOf(n *graph.Node) *paging {
	key := pagingKey{
		n.AttentionOperand(graph.AttentionPositions), n.AttentionOperand(graph.AttentionSequences), n.AttentionOperand(graph.AttentionPages),
		n.AttentionOperand(graph.AttentionLast), n.AttentionOperand(graph.AttentionCache).Shape()[3].Max(), n.Attrs().Window, n.Attrs().Bidirectional,
	}
	if p := r.pagings[key]; p != nil {
		return p
	}
	t := r.pageTable(n, key.positions, key.sequences, key.pages, key.cachePages)
	if t == nil {
		return nil
	}
	p := &paging{pageTable: t, stored: t.written()}
	ends := map[int32]int32{}
	for row, position := range t.positions {
		ends[t.sequences[row]] = max(ends[t.sequences[row]], position)
	}
	var last []int32
	if key.last != nil && !r.dry() {
		last = r.indices(n, key.last, "last position", t.context())
	}
	reach := t.context()
	if key.window > 0 && !r.dry() { // rows far apart see more than one window between them
		reach = key.window - 1
	}
	for row, position := range t.positions {
		own := int64(position)
		to := own
		if last != nil {
			to = max(int64(last[row]), own)
		} else if key.bidirectional {
			to = min(int64(ends[t.sequences[row]]), own+reach)
		}
		p.from, p.to = append(p.from, max(own-reach, 0)), append(p.to, to)
	}
	if r.err != nil {
		return nil
	}
	r.pagings[key] = p
	return p
}

// seen is the first and the last position that any of some rows sees.
func (p *paging) seen(rows rowRange) (from, to int64) {
	from, to = p.from[rows.first], p.to[rows.first]
	for row := rows.first; row < rows.end(); row++ {
		from, to = min(from, p.from[row]), max(to, p.to[row])
	}
	return from, to
}
