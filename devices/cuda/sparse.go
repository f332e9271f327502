//go:build cuda

package cuda

import "github.com/weft/weft/graph"

// mostIndexScores bounds the scores of the rows that are ranked together, unless one row has more.
const mostIndexScores = 1 << 23

// indexedEntries is the most entries that a row has, with a page table so wide.
func indexedEntries(s *step, pages int64) int64 {
	return max(1, pages*graph.PageSize/s.node.Attrs().Ratio)
}

func indexerScratch(_ *device, s *step) int64 {
	entries := indexedEntries(s, s.reads[graph.PagedPages].Shape()[0].Max())
	return 4 * max(entries, min(min(entries, mostIndexScores)*s.node.Shape()[1].Max(), mostIndexScores))
}

func (q *queue) index(s *step) {
	const (
		scoreThreads = 256
		// A block of score_entries has at least so many, which repays the loading of its queries.
		blockEntries = 256
		rankShared   = 128 + 8 + 4*2048
	)
	l, d := layoutOf(s), q.device
	q.storeEntries(l, attentionArgs{pagingArgs: q.pagingArgs(s), entrySize: int32(l.entrySize)})

	args := indexingArgs{
		pagingArgs: q.pagingArgs(s), weights: q.rows(s.reads[graph.PagedOthers]),
		scores: q.scratch(s), out: q.address(s.node), count: int32(s.node.Attrs().Count),
	}
	entries := indexedEntries(s, int64(args.pagesPerSequence))
	queries := min(mostBlockQueries, roundUp(int64(args.heads), 16), d.sharedLimit/l.queryBytes()/16*16)
	args.scoresStride, args.blockQueries = int32(entries), int32(queries)
	together := s.scratchSize / 4 / entries
	for first := int64(0); first < int64(args.rows); first += together {
		rows := min(together, int64(args.rows)-first)
		if args.firstRow = int32(first); entries > int64(args.count) {
			g := line(rows, scoreThreads, queries*l.queryBytes())
			g.Grid[1] = min(divideUp(entries, blockEntries), divideUp(4*d.multiprocessors, rows))
			launch(q, l.kernel("score_entries"), g, args)
		}
		threads := min(1024, max(64, powerOfTwo(entries)/8))
		launch(q, kernel{sparseModule, "rank_entries"}, line(rows, threads, rankShared), args)
	}
}

func (q *queue) compress(s *step) {
	const storeThreads, mostWarps, poolBytes = 256, 8, 12
	size, ratio := q.extents(s.node)[0], s.node.Attrs().Ratio
	args := poolingArgs{q.pagingArgs(s), q.rows(s.reads[graph.PagedOthers]), q.address(s.node), int32(ratio), int32(size)}
	g := line(int64(args.rows), storeThreads, 0)
	g.Grid[1] = divideUp(int64(args.size), storeThreads)
	launch(q, kernel{sparseModule, "store_gates"}, g, args)

	threads := 32 * min(mostWarps, divideUp(ratio, 2))
	g = line(int64(args.rows), threads, poolBytes*threads)
	g.Grid[1] = divideUp(size, 32)
	launch(q, kernel{sparseModule, "pool_block"}, g, args)
}
