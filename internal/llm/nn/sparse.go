package nn

import (
	"fmt"

	"github.com/weft/weft/graph"
)

// paging declares a cache with an entry for each block of ratio positions. If window is
// not 0, only so many latest positions are read.
func (s Scope) paging(name string, t graph.Type, size, ratio, window int64) graph.Paging {
	if size%t.BlockLen() != 0 {
		s.Fail(fmt.Errorf("a %s cache needs a head size that %d divides, and the model's is %d: leave out --kv-type", t, t.BlockLen(), size))
	}
	table := s.pageTable(window)
	s.pools[s.prefix+name] = table.pool
	return graph.Paging{
		Cache:     s.Builder.EntryCache(s.prefix+name, t, size, ratio, table.pages),
		Positions: s.Positions, Sequences: s.sequences, Pages: table.input,
	}
}

// Indexer is DeepSeek's lightning indexer, which selects the entries that a row attends to.
type Indexer struct {
	Heads, HeadDim int64
	Count          int64 // of entries to select
	Ratio          int64 // positions for each entry
	Rope           Rope
}

// Select scores keys [head size, rows], which are rotated already, with queries made of
// queryLatent, and weighs the heads by a projection of x. It gives graph.Indexer's result.
// The scores are not scaled, which would not change their order, and the cache is F16
// whatever the limits say, since it is small and rounding would change it.
func (s Scope) Select(ix Indexer, keys, queryLatent, x *graph.Tensor) *graph.Tensor {
	weights := s.Linear("indexer.proj", x, ix.Heads)
	q, _ := s.amplify(ix.Rope, s.Rotate(ix.Rope, Heads(s.Linear("indexer.attn_q_b", queryLatent, ix.Heads*ix.HeadDim), ix.Heads)), 1)
	return s.Name("selected", s.Builder.Indexer(graph.Indexer{
		Queries: q, Keys: keys, Weights: weights, Ratio: ix.Ratio, Count: min(ix.Count, max(int64(s.Limits.Context)/ix.Ratio, 1)),
		Paging: s.paging("indexer.cache", graph.F16, ix.HeadDim, ix.Ratio, 0),
	}))
}

// AttendSparsely supplies a's cache, which is that of a window if a has one.
func (s Scope) AttendSparsely(name string, a graph.SparseAttention) *graph.Tensor {
	a.Paging = s.paging(name+".cache", s.Limits.CacheType, width(a.Keys), a.Ratio, a.Window*a.Ratio)
	return s.Name(name, s.Builder.SparseAttention(a))
}

// Compressor makes one entry of each block of Ratio positions: see graph.Compress.
type Compressor struct {
	Size, Ratio int64
	Overlap     bool
	Rope        Rope // turns an entry by the first position of its block
}

// Compress gives each row that ends a block that block's entry, [size, rows], by the modules
// whose names start with name. A block that has not ended is kept as a window of positions,
// so it can be cut back to any of them.
func (s Scope) Compress(name string, c Compressor, x *graph.Tensor) *graph.Tensor {
	blocks := int64(1)
	if c.Overlap {
		blocks = 2
	}
	h := s.Project("", x, Part{name + "_kv", blocks * c.Size}, Part{name + "_gate", blocks * c.Size})
	pooled := s.Builder.Compress(graph.Compress{
		Values: h[0], Gates: h[1], Bias: s.Weight(name+"_ape.weight", Exact, blocks*c.Size, c.Ratio), Ratio: c.Ratio, Overlap: c.Overlap,
		Paging: s.paging(name+".cache", graph.F32, 2*blocks*c.Size, 1, blocks*c.Ratio),
	})
	starts := s.Positions.Copy(graph.F32).Scale(1, float32(1-c.Ratio)).Round()
	return JoinHeads(s.turn(c.Rope, Heads(s.RMSNorm(name+"_norm", pooled), 1), starts, 1))
}
