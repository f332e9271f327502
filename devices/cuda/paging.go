//go:build cuda

package cuda

import (
	"slices"

	"github.com/weft/weft/graph"
)

var cacheTypes = []graph.Type{graph.F16, graph.Q8_0}

// pagedLowerings are the operations on a paged cache.
var pagedLowerings = map[graph.Op]lowering{
	graph.OpAttention:       {cacheTypes, (*queue).attend, attentionScratch},
	graph.OpSparseAttention: {cacheTypes, (*queue).attendSparsely, splitsScratch},
	graph.OpIndexer:         {cacheTypes, (*queue).index, indexerScratch},
	graph.OpCompress:        {onlyF32, (*queue).compress, nil},
}

func pagedModules(s *step) []string {
	if tiledHeads(s.node) {
		return []string{tiledKernel(s, "").module}
	}
	if s.op() == graph.OpCompress {
		return []string{sparseModule}
	}
	modules := []string{entriesModule, layoutOf(s).kernel("").module}
	if s.op() == graph.OpIndexer {
		return append(modules, sparseModule)
	}
	return modules
}

// paged is the operands that all those operations have. Attention may lack the keys.
type paged struct{ queries, keys, cache, positions, sequences, pages *graph.Node }

func pagedOperands(s *step) paged {
	if s.op() != graph.OpAttention {
		r := s.reads
		return paged{r[graph.PagedQueries], r[graph.PagedKeys], r[graph.PagedCache], r[graph.PagedPositions], r[graph.PagedSequences], r[graph.PagedPages]}
	}
	return paged{
		s.role(graph.AttentionQueries), s.role(graph.AttentionKeys), s.role(graph.AttentionCache),
		s.role(graph.AttentionPositions), s.role(graph.AttentionSequences), s.role(graph.AttentionPages),
	}
}

// read is the i-th node that the step reads, or nil if i is −1.
func (s *step) read(i int) *graph.Node {
	if i < 0 {
		return nil
	}
	return s.reads[i]
}

// role is what a step of attention reads for one of its operands, or nil.
func (s *step) role(role int) *graph.Node { return s.read(slices.Index(s.node.AttentionRoles(), role)) }

// heads describes floats of the shape [size, heads, rows], or no node.
func (q *queue) heads(n *graph.Node) headsArgs {
	if n == nil {
		return headsArgs{}
	}
	return headsArgs{q.address(n), n.Strides()[1] / 4, n.Strides()[2] / 4}
}

// rows describes floats of the shape [size, rows] as one head.
func (q *queue) rows(n *graph.Node) headsArgs {
	return headsArgs{data: q.address(n), rowStride: q.heads(n).headStride}
}

func (q *queue) pagingArgs(s *step) pagingArgs {
	in := pagedOperands(s)
	queries, cache, pages := q.extents(in.queries), q.extents(in.cache), q.extents(in.pages)
	args := pagingArgs{
		queries: q.heads(in.queries), keys: q.rows(in.keys), cache: q.address(in.cache),
		positions: q.address(in.positions), sequences: q.address(in.sequences), pages: q.address(in.pages),
		pagesStride: in.pages.Strides()[1] / 4, fault: q.fault(s),
		size: int32(queries[0]), heads: int32(queries[1]), kvHeads: 1, rows: int32(q.extents(in.positions)[0]),
		pageCount: int32(cache[2]), pagesPerSequence: int32(pages[0]), sequenceCount: int32(pages[1]),
		ratio: int32(s.node.Attrs().Ratio), pageEntries: int32(cache[1]),
		entryLength: int32(in.cache.Type().RowBytes(layoutOf(s).entrySize) / 2),
	}
	switch s.op() {
	case graph.OpAttention:
		args.keys, args.kvHeads, args.pageCount = q.heads(in.keys), int32(cache[2]), int32(cache[3])
		args.ratio, args.pageEntries = 1, graph.PageSize
	case graph.OpCompress:
		args.queries, args.heads, args.ratio = q.rows(in.queries), 1, 1
	}
	return args
}

// entryLayout is how a cache holds a position, or a block of them.
type entryLayout struct {
	typ                           graph.Type
	keySize, entrySize, valueSize int64
	kvHeads                       int64
}

func layoutOf(s *step) entryLayout {
	in := pagedOperands(s)
	cache := in.cache.Shape().Max()
	l := entryLayout{typ: in.cache.Type(), keySize: in.queries.Shape()[0].Max(), entrySize: cache[0], valueSize: s.node.Attrs().Latent, kvHeads: 1}
	if s.op() == graph.OpAttention {
		l.entrySize, l.valueSize, l.kvHeads = cache[0]*cache[1]/graph.PageSize, s.node.Shape()[0].Max(), cache[2]
	}
	return l
}

// odd reports whether lanes cannot read eight elements at once.
func (l entryLayout) odd() bool { return l.keySize%8 != 0 || l.entrySize%8 != 0 }

// kernel is the named kernel for such entries.
func (l entryLayout) kernel(name string) kernel {
	switch {
	case l.typ == graph.Q8_0:
		return kernel{unalignedModule, name + "_q8"}
	case l.odd():
		return kernel{unalignedModule, name + "_odd"}
	}
	return kernel{entriesModule, name}
}

// queryBytes is the shared memory that a query takes.
func (l entryLayout) queryBytes() int64 { return 2 * (roundUp(l.keySize, 64) + 32) }
