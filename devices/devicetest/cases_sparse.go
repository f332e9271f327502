package devicetest

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/weft/weft/graph"
)

// sparse describes the runs of an operation on an entry cache.
type sparse struct {
	size, heads    graph.Dim
	ratio          int64
	count          int64 // of entries that are selected, if any are
	latent, window int64
	sinks, overlap bool
	cache          graph.Type
	steps          [][]int // as in attending
}

// paging gives the rows the places that attention's cases do, in a cache that starts as NaN.
func (c sparse) paging(s *scenario, size graph.Dim, ratio, window int64) (graph.Paging, graph.Dim) {
	op, rows := attending{size: 1, heads: 1, kvHeads: 1, window: window, steps: c.steps}.declare(s)
	blank := func(_ *rand.Rand, _ int, e graph.Extents) []byte { return poison(e.Bytes(c.cache)) }
	cache := s.EntryCache(s.leaf(blank), c.cache, int64(size), ratio, op.Cache.Shape()[3].Max())
	return graph.Paging{Cache: cache, Positions: op.Positions, Sequences: op.Sequences, Pages: op.Pages}, rows
}

// indexer has small integers, so that its scores are exact and often tie. A Q8_0 block
// holds them exactly if its greatest is 127.
func (c sparse) indexer(s *scenario) {
	small := func(rng *rand.Rand, _, _ int) float32 { return float32(rng.IntN(5) - 2) }
	keys := func(rng *rand.Rand, row, column int) float32 {
		if c.cache == graph.Q8_0 && column%32 == 0 {
			return 127
		}
		return small(rng, row, column)
	}
	paging, rows := c.paging(s, c.size, c.ratio, 0)
	s.out(s.Indexer(graph.Indexer{
		Queries: s.input(graph.F32, eachFloat(small), c.size+3, c.heads, rows).Slice(0, 1, int64(c.size)),
		Keys:    s.input(graph.F32, eachFloat(keys), c.size, rows), Weights: s.input(graph.F32, eachFloat(small), c.heads, rows),
		Paging: paging, Ratio: c.ratio, Count: c.count,
	}))
}

// selection has blocks in no order, with −1 among them.
func (c sparse) selection(s *scenario, rows graph.Dim) *graph.Tensor {
	runs, _ := attending{steps: c.steps}.schedule(nil)
	return s.input(graph.I32, eachInt(func(rng *rand.Rand, run, i int) int32 {
		ended := (runs[run][int64(i)/c.count].position + 1) / int32(c.ratio)
		if ended == 0 || rng.IntN(8) == 0 {
			return -1
		}
		return rng.Int32N(ended)
	}), graph.Dim(c.count), rows)
}

func (c sparse) declare(s *scenario) (graph.SparseAttention, graph.Dim) {
	paging, rows := c.paging(s, c.size, c.ratio, c.window*c.ratio)
	op := graph.SparseAttention{
		Queries: s.floats(c.size+3, c.heads, rows).Slice(0, 1, int64(c.size)), Keys: s.floats(c.size, rows), Paging: paging,
		Ratio: c.ratio, Latent: c.latent, Window: c.window, Scale: 2 / float32(math.Sqrt(float64(c.size))),
	}
	if c.count > 0 {
		op.Selected = c.selection(s, rows)
	}
	if c.sinks {
		op.Sinks = s.Weight(s.leaf(oneOf(3, -1, 5, 200, -200, 0)), nil, graph.F32, c.heads)
	}
	return op, rows
}

func (c sparse) attention(s *scenario) {
	op, _ := c.declare(s)
	s.out(s.SparseAttention(op))
}

// twoCaches joins the entries, which the first rows lack, to a window of positions.
func (c sparse) twoCaches(s *scenario) {
	op, rows := c.declare(s)
	window := op
	op.Sinks, op.Partial = nil, true
	window.Cache = s.EntryCache(s.leaf(noise(c.cache, 1)), c.cache, int64(c.size), 1, op.Cache.Shape()[2].Max())
	window.Keys, window.Selected, window.Ratio, window.Window, window.Prior = s.floats(c.size, rows), nil, 1, 19, s.SparseAttention(op)
	s.out(window.Prior, s.SparseAttention(window))
}

func (c sparse) compress(s *scenario) {
	width, span := c.size, c.ratio
	if c.overlap {
		width, span = 2*width, 2*span
	}
	paging, rows := c.paging(s, 2*width, 1, span)
	s.out(s.Compress(graph.Compress{
		Gates: s.input(graph.F32, noise(graph.F32, 30/float32(c.ratio)), width, rows), Values: s.floats(width+1, rows).Slice(0, 1, int64(width)),
		Bias: s.weight(graph.F32, width, graph.Dim(c.ratio)), Paging: paging, Ratio: c.ratio, Overlap: c.overlap,
	}))
}

func sparseScenarios() []*scenario {
	short, long := [][]int{{21}, {1}, {47, 2}, {1, 1}}, [][]int{{150}, {105, 3}, {1}, {0}, {40, 1}}
	all := []*scenario{
		newScenario("indexer/odd_size", sparse{size: 13, heads: 3, ratio: 3, count: 4, cache: graph.F16, steps: short}.indexer),
		newScenario("indexer/many_heads", sparse{size: 8, heads: 70, ratio: 1, count: 1, cache: graph.F16, steps: short}.indexer),
		newScenario("indexer/ties", sparse{size: 1, heads: 1, ratio: 1, count: 2048, cache: graph.F16, steps: [][]int{{2100}, {1}}}.indexer),
		newScenario("sparse_attention/odd_sizes", sparse{size: 37, latent: 21, heads: 3, ratio: 3, cache: graph.F16, steps: short}.attention),
		newScenario("sparse_attention/many_heads", sparse{size: 16, latent: 16, heads: 70, ratio: 1, count: 5, cache: graph.F16, steps: short}.attention),
		newScenario("compress/overlap", sparse{size: 37, ratio: 4, overlap: true, steps: long}.compress),
		newScenario("compress/longer_than_a_page", sparse{size: 16, ratio: 128, steps: long}.compress),
		newScenario("compress/odd_ratio", sparse{size: 1, ratio: 7, overlap: true, steps: long}.compress),
		newScenario("compress/largest", sparse{size: graph.MaxHeadSize, ratio: 2, overlap: true, steps: [][]int{{5}, {1}}}.compress),
	}
	for _, t := range []graph.Type{graph.F16, graph.Q8_0} {
		add := func(op, name string, build func(*scenario)) {
			all = append(all, newScenario(fmt.Sprint(op, "/", t, "/", name), build))
		}
		add("indexer", "positions", sparse{size: 128, heads: 4, ratio: 1, count: 70, cache: t, steps: long}.indexer)
		add("indexer", "blocks", sparse{size: 32, heads: 7, ratio: 4, count: 9, cache: t, steps: long}.indexer)
		add("sparse_attention", "selected", sparse{size: 576, latent: 512, heads: 8, ratio: 1, count: 80, cache: t, steps: [][]int{{9}, {1, 2}}}.attention)
		add("sparse_attention", "window", sparse{size: 32, latent: 32, heads: 6, ratio: 1, window: 70, sinks: true, cache: t, steps: long}.attention)
		add("sparse_attention", "longer_than_a_page", sparse{size: 32, latent: 32, heads: 2, ratio: 128, cache: t, steps: long}.attention)
		add("sparse_attention", "two_caches", sparse{size: 64, latent: 64, heads: 6, ratio: 4, count: 6, sinks: true, cache: t, steps: short}.twoCaches)
		add("sparse_attention", "two_caches_unselected", sparse{size: 32, latent: 32, heads: 2, ratio: 2, cache: t, steps: short}.twoCaches)
	}
	for _, c := range [][2]graph.Dim{{4, 20}, {1, 1}, {19, 3}} {
		all = append(all, newScenario(fmt.Sprintf("sinkhorn/size_%d_count_%d", c[0], c[1]), func(s *scenario) {
			s.out(s.input(graph.F32, noise(graph.F32, 3), c[0]+1, c[0], s.param(40, 33, 0, 1)).Slice(0, 1, int64(c[0])).Sinkhorn(int64(c[1]), 1e-3))
		}))
	}
	return all
}

// sparsePromises are for runs of five rows, in three pages of which two are for the one sequence.
func sparsePromises() (all []promise) {
	c := sparse{size: 32, latent: 32, heads: 2, ratio: 1, count: 2, cache: graph.F16, steps: [][]int{{5}}}
	floats := c
	floats.cache = graph.F32
	for _, op := range []struct {
		name  string
		build func(*scenario)
	}{{"indexer", c.indexer}, {"sparse_attention", c.attention}, {"compress", floats.compress}} {
		all = append(all,
			badIndex(op.name+"_position", graph.PagedPositions, 2*graph.PageSize, op.build),
			badIndex(op.name+"_sequence", graph.PagedSequences, 1, op.build),
			badIndex(op.name+"_page", graph.PagedPages, 3, op.build))
	}
	return append(all, badIndex("selected_entry", graph.PagedOthers, 1, c.attention))
}
