//go:build cuda

package cuda

import (
	"strconv"

	"gorgonia.org/cu"

	"github.com/weft/weft/graph"
)

const (
	attentionWarps = 4
	// Up to this many rows get blocks of their own, as suits rows of different sequences.
	fewRows = 32
	// Decoding divides a row's positions between blocks until it has this many. Up
	// to fewColumns rows each get as many as they would alone, and so the same sums.
	rowSplitBlocks = 256
	maxSplitBlocks = fewColumns * rowSplitBlocks
	maxSplits      = 32
)

// tiledHeads reports whether an attention node's cache is laid out for tensor
// cores. Programs that share a cache must agree, so only the head size decides.
func tiledHeads(n *graph.Node) bool {
	size := n.Shape()[0]
	return size == 64 || size == 128 || size == 256
}

// partialBytes is the size of one block's unfinished results.
func partialBytes(s *step) int64 {
	group := int64(s.node.Shape()[1] / s.reads[graph.AttentionKeys].Shape()[1])
	return min(16, group) * (s.node.Shape()[0].Max() + 4) * 4
}

// The scratch memory is each row's end, if it looks ahead, and then the blocks' unfinished results.
func endsBytes(s *step) int64 {
	if !s.node.Attrs().Bidirectional {
		return 0
	}
	return roundUp(4*s.node.Shape()[2].Max(), 16)
}

func attentionScratch(_ *device, s *step) int64 {
	if !tiledHeads(s.node) {
		return endsBytes(s)
	}
	return endsBytes(s) + min(s.node.Shape()[2].Max()*rowSplitBlocks, maxSplitBlocks)*partialBytes(s)
}

// attentionKernel is the named kernel for the step's type of cache.
func attentionKernel(s *step, name string) kernel {
	if s.reads[graph.AttentionCache].Type() == graph.Q8_0 {
		return kernel{attentionQ8Module, name + "_q8"}
	}
	return kernel{attentionModule, name}
}

func (q *queue) attentionArgs(s *step) attentionArgs {
	heads := func(operand int) headsArgs {
		n := s.reads[operand]
		return headsArgs{q.address(n), n.Strides()[1] / 4, n.Strides()[2] / 4}
	}
	e, attrs, pages, cache := q.extents(s.node), s.node.Attrs(), s.reads[graph.AttentionPages], s.reads[graph.AttentionCache]
	args := attentionArgs{
		queries: heads(graph.AttentionQueries), keys: heads(graph.AttentionKeys), values: heads(graph.AttentionValues),
		out: q.address(s.node), cache: q.address(cache), pages: q.address(pages), pagesStride: pages.Strides()[1] / 4,
		positions: q.address(s.reads[graph.AttentionPositions]), sequences: q.address(s.reads[graph.AttentionSequences]),
		partials: q.scratch(s) + cu.DevicePtr(endsBytes(s)), arrivals: q.work + arrivalsOffset, fault: q.fault(s),
		size: int32(e[0]), heads: int32(e[1]), rows: int32(e[2]), kvHeads: int32(q.extents(cache)[2]), pageCount: int32(q.extents(cache)[3]),
		pagesPerSequence: int32(q.extents(pages)[0]), sequenceCount: int32(q.extents(pages)[1]),
		window: int32(attrs.Window), scale: attrs.Scale, tiled: flag(tiledHeads(s.node)), settled: 1,
	}
	for _, n := range s.reads[graph.AttentionPositions:] {
		args.settled &= flag(n.Root().Op() == graph.OpInput || n.Root().Op() == graph.OpWeight)
	}
	if attrs.Bidirectional && args.rows > 1 {
		args.ends, args.settled = q.scratch(s), 0
	}
	if s.rope != nil {
		frequencies := s.rope.Operands()[2]
		args.frequencies, args.pairs, args.halves = q.address(frequencies), int32(frequencies.Shape()[0]), flag(s.rope.Attrs().Halves)
	}
	return args
}

func (q *queue) attend(s *step) {
	const threads = 32 * attentionWarps
	args, e := q.attentionArgs(s), q.extents(s.node)
	size, rows, kvHeads := e[0], e[2], int64(args.kvHeads)
	group, queryBytes := e[1]/kvHeads, 16*(size+32)*2
	// On sm_75, 14 or more heads of 256 that share a kv head leave attend_row too little shared memory.
	rowShared := queryBytes + attentionWarps*partialBytes(s)
	byRow := tiledHeads(s.node) && rows <= fewRows && rowShared <= q.device.sharedLimit

	// A row that is alone needs no other row's keys, so one launch does both jobs.
	args.stores = flag(byRow && rows == 1 && s.reads[graph.AttentionCache].Type() == graph.F16)
	if args.stores == 0 {
		g := line(rows, 256, 0)
		g.Grid[1] = min(divideUp(kvHeads*size, 2*256), 64)
		launch(q, attentionKernel(s, "store_rows"), g, args)
	}
	switch {
	case !tiledHeads(s.node):
		blocks := min(divideUp(e.Rows(), attentionWarps), q.device.mostBlocks())
		launch(q, attentionKernel(s, "attend_plain"), line(blocks, threads, 0), args)
	case byRow:
		g := line(rows*kvHeads*divideUp(group, 16), threads, rowShared)
		rounds := divideUp(int64(args.pagesPerSequence)*graph.PageSize, 32*attentionWarps)
		g.Grid[1] = max(1, min(rounds, maxSplits, rowSplitBlocks*rows/g.Grid[0], maxSplitBlocks/g.Grid[0]))
		launch(q, attentionKernel(s, "attend_row_"+strconv.FormatInt(size, 10)), g, args)
	default:
		g := line(kvHeads*divideUp(rows*group, 16*attentionWarps), threads, attentionWarps*queryBytes+16*threads*8)
		launch(q, attentionKernel(s, "attend_tiles_"+strconv.FormatInt(size, 10)), g, args)
	}
}
