//go:build cuda

package cuda

import "github.com/weft/weft/graph"

// These repeat the sizes in attention_entries.cuh.
const (
	warpValues, mostEntryWarps = 64, 8
	mostBlockQueries           = 64
)

const (
	// A row's entries are divided between blocks until it has this many unfinished heads.
	// Up to fewColumns rows each get as many as they would alone, and so the same sums.
	rowSplitHeads  = 2048
	maxEntrySplits = 64
)

// warps is how many a block of attend_entries has. A round has 16 entries for each.
func (l entryLayout) warps() int64 { return min(mostEntryWarps, divideUp(l.valueSize, warpValues)) }

// sharedBytes is the shared memory of a block of attend_entries.
func (l entryLayout) sharedBytes(queries int64) int64 {
	const header, entry, state, staged = 160, 16, 48, 8 * (warpValues + 4)
	round := 16 * l.warps()
	return header + entry*round + queries*(state+l.queryBytes()) + 4*max(queries*(round|16), l.warps()*staged)
}

// rowSplits is the most blocks that share the entries of a row alone, with a page table so wide.
func rowSplits(s *step, pages int64) int64 {
	attrs := s.node.Attrs()
	seen := pages * graph.PageSize / max(attrs.Ratio, 1)
	if attrs.Selected {
		selected, _, _ := s.node.SparseOperands()
		seen = s.reads[selected].Shape()[0].Max()
	} else if attrs.Window > 0 {
		seen = min(seen, attrs.Window)
	}
	return max(1, min(divideUp(seen, 16*layoutOf(s).warps()), maxEntrySplits, rowSplitHeads/s.node.Shape()[1].Max()))
}

func splitsScratch(_ *device, s *step) int64 {
	splits := rowSplits(s, pagedOperands(s).pages.Shape()[0].Max())
	if splits == 1 {
		return 0
	}
	return 4 * (layoutOf(s).valueSize + 2) * min(s.node.Shape().Max().Rows()*splits, fewColumns*rowSplitHeads)
}

func (q *queue) attendSparsely(s *step) {
	selected, sinks, prior := s.node.SparseOperands()
	args := q.attentionArgs(s)
	args.sinks, args.prior, args.partial, args.byRow = q.address(s.read(sinks)), q.heads(s.read(prior)), flag(s.node.Attrs().Partial), 1
	if n := s.read(selected); n != nil {
		args.selected, args.selectedStride, args.selectedCount = q.address(n), n.Strides()[1]/4, int32(q.extents(n)[0])
	}
	q.attendEntries(s, args)
}

func (q *queue) storeEntries(l entryLayout, args attentionArgs) {
	k := kernel{entriesModule, "store_entries"}
	if l.typ == graph.Q8_0 {
		k = l.kernel(k.name)
	}
	q.storeRows(k, l.kvHeads*l.entrySize, args)
}

func (q *queue) attendEntries(s *step, args attentionArgs) {
	l, rows, heads := layoutOf(s), int64(args.rows), int64(args.heads)
	q.storeEntries(l, args)

	splits, group := int64(1), heads/l.kvHeads
	if args.byRow != 0 {
		splits = max(1, min(rowSplits(s, int64(args.pagesPerSequence)), fewColumns*rowSplitHeads/(rows*heads)))
	}
	blocks := func(queries int64) int64 {
		tiles := divideUp(rows*group, queries)
		if args.byRow != 0 {
			tiles = rows * divideUp(group, queries)
		}
		return tiles * l.kvHeads * divideUp(l.valueSize, mostEntryWarps*warpValues)
	}
	// More queries in a block read the cache fewer times, but no multiprocessor should be idle.
	// Their number changes no query's sums.
	queries, name := int64(mostBlockQueries), "attend_entries_64"
	for queries > 16 && (l.odd() || l.sharedBytes(queries) > q.device.sharedLimit ||
		blocks(queries)*splits < q.device.multiprocessors || blocks(queries) == blocks(queries-16)) {
		queries -= 16
	}
	if queries == 16 {
		name = "attend_entries_16"
	}
	args.blockQueries, args.splits = int32(queries), int32(splits)
	g := line(blocks(queries), 32*l.warps(), l.sharedBytes(queries))
	g.Grid[1] = splits
	if launch(q, l.kernel(name), g, args); splits > 1 {
		threads := min(256, max(maxEntrySplits, roundUp(l.valueSize, 32)))
		launch(q, kernel{entriesModule, "join_splits"}, line(rows*heads, threads, 128+4*threads), args)
	}
}
