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

// tiledHeads reports whether n is attention whose cache is laid out for the kernels of
// attention.cuh. Programs that share a cache must agree, so only its sizes decide.
func tiledHeads(n *graph.Node) bool {
	size := n.Shape()[0]
	return n.Op() == graph.OpAttention && n.Attrs().Latent == 0 && n.Operands()[graph.AttentionQueries].Shape()[0] == size &&
		(size == 64 || size == 128 || size == 256)
}

// partialBytes is the size of one block's unfinished results.
func partialBytes(s *step) int64 {
	group := s.node.Shape()[1].Max() / layoutOf(s).kvHeads
	return min(16, group) * (s.node.Shape()[0].Max() + 4) * 4
}

// The scratch memory is each row's end, if it looks ahead, and then the blocks' unfinished results.
func endsBytes(s *step) int64 {
	if !s.node.Attrs().Bidirectional {
		return 0
	}
	return roundUp(4*s.node.Shape()[2].Max(), 16)
}

func attentionScratch(d *device, s *step) int64 {
	if !tiledHeads(s.node) {
		return endsBytes(s) + splitsScratch(d, s)
	}
	return endsBytes(s) + min(s.node.Shape()[2].Max()*rowSplitBlocks, maxSplitBlocks)*partialBytes(s)
}

// tiledKernel is the named kernel for the step's type of cache.
func tiledKernel(s *step, name string) kernel {
	if layoutOf(s).typ == graph.Q8_0 {
		return kernel{attentionQ8Module, name + "_q8"}
	}
	return kernel{attentionModule, name}
}

// attentionArgs holds what attention and sparse_attention have in common.
func (q *queue) attentionArgs(s *step) attentionArgs {
	attrs, l := s.node.Attrs(), layoutOf(s)
	return attentionArgs{
		pagingArgs: q.pagingArgs(s), out: q.address(s.node), partials: q.scratch(s) + cu.DevicePtr(endsBytes(s)),
		scale: attrs.Scale, softCap: attrs.SoftCap, window: int32(attrs.Window),
		entrySize: int32(l.entrySize), valueSize: int32(l.valueSize),
	}
}

func (q *queue) attend(s *step) {
	args := q.attentionArgs(s)
	args.values, args.sinks, args.ends = q.heads(s.role(graph.AttentionValues)), q.address(s.role(graph.AttentionSinks)), q.address(s.role(graph.AttentionLast))
	if s.node.Attrs().Bidirectional && args.rows > 1 {
		args.ends, args.bidirectional = q.scratch(s), 1
	}
	if s.node.Attrs().Latent == 0 {
		args.valueStart = args.size
	}
	// Rows of different sequences read nothing in common, so they gain nothing by sharing blocks.
	args.byRow = flag(args.rows <= fewRows || args.rows/2 <= args.sequenceCount)
	if tiledHeads(s.node) {
		q.attendTiled(s, args)
	} else {
		q.attendEntries(s, args)
	}
}

// storeRows launches k, if there are rows to store or ends to find.
func (q *queue) storeRows(k kernel, perRow int64, args attentionArgs) {
	const threads, mostPerRow = 256, 64
	if args.keys.data != 0 || args.bidirectional != 0 {
		g := line(int64(args.rows), threads, 0)
		g.Grid[1] = min(divideUp(perRow, threads), mostPerRow)
		launch(q, k, g, args)
	}
}

func (q *queue) attendTiled(s *step, args attentionArgs) {
	const threads = 32 * attentionWarps
	in, l := pagedOperands(s), layoutOf(s)
	args.arrivals, args.settled = q.work+arrivalsOffset, flag(args.ends == 0)
	readEarly := []*graph.Node{in.positions, in.sequences, in.pages}
	if s.rope != nil {
		frequencies := s.rope.Operands()[2]
		args.frequencies, args.pairs, args.halves = q.address(frequencies), int32(frequencies.Shape()[0]), flag(s.rope.Attrs().Halves)
		readEarly = append(readEarly, frequencies)
	}
	for _, n := range readEarly {
		args.settled &= flag(n == nil || n.Root().Op() == graph.OpInput || n.Root().Op() == graph.OpWeight)
	}
	rows, group, queryBytes := int64(args.rows), int64(args.heads/args.kvHeads), 16*l.queryBytes()
	// On sm_75, 14 or more heads of 256 that share a kv head leave attend_row too little shared memory.
	rowShared := queryBytes + attentionWarps*partialBytes(s)
	byRow := args.byRow != 0 && rowShared <= q.device.sharedLimit

	// A row that is alone needs no other row's keys, so one launch does both jobs.
	if args.stores = flag(byRow && rows == 1 && l.typ == graph.F16 && in.keys != nil && args.ends == 0); args.stores == 0 {
		q.storeRows(tiledKernel(s, "store_rows"), l.kvHeads*l.keySize/2, args)
	}
	size := strconv.FormatInt(l.keySize, 10)
	if !byRow {
		g := line(l.kvHeads*divideUp(rows*group, 16*attentionWarps), threads, attentionWarps*queryBytes+16*threads*8)
		launch(q, tiledKernel(s, "attend_tiles_"+size), g, args)
		return
	}
	g := line(rows*l.kvHeads*divideUp(group, 16), threads, rowShared)
	rounds := divideUp(int64(args.pagesPerSequence)*graph.PageSize, 32*attentionWarps)
	g.Grid[1] = max(1, min(rounds, maxSplits, rowSplitBlocks*rows/g.Grid[0], maxSplitBlocks/g.Grid[0]))
	launch(q, tiledKernel(s, "attend_row_"+size), g, args)
}
