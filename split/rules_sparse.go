package split

import "github.com/weft/weft/graph"

// replicated is the rule of an operation that each device computes whole, with a copy of
// any state. The indexer's heads could be shared, but their scores would then have to
// cross, and those grow with the context. A compressor's result is normalised whole.
var replicated = rule{form: func(*analysis, *graph.Node) form { return form{} }}

func keepsEntries(n *graph.Node) bool {
	return n.Op() == graph.OpIndexer || n.Op() == graph.OpSparseAttention || n.Op() == graph.OpCompress
}

// sparseNeeds gives each device some heads and all of the cache, as with latent attention.
func sparseNeeds(_ *form, n *graph.Node, heads span, i int) span {
	switch _, sinks, prior := n.SparseOperands(); i {
	case graph.PagedQueries, prior:
		return heads
	case sinks:
		return heads.on(0)
	}
	return all
}
