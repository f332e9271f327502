package devicetest

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft/weft/graph"
)

// attending describes the runs of one attention node.
type attending struct {
	size, heads, kvHeads     graph.Dim
	window                   int64
	quantized, bidirectional bool
	sharpness                float32 // multiplies the usual scale, if not 0
	shuffled                 bool    // rows come in no order
	steps                    [][]int // by run, then by sequence: how many rows it adds

	valueSize graph.Dim // if not 0, and not latent
	latent    int64
	softCap   float32
	sinks     bool
	span      int32 // if not 0, each row sees to the end of a span of so many positions, if its run has that
	readers   int   // further nodes that share the cache
}

func attentionScenarios() []*scenario {
	short := [][]int{{21}, {1}, {47, 2}, {1, 1}}
	return []*scenario{
		attending{size: 64, heads: 2, kvHeads: 2, steps: [][]int{{1}, {62}, {1}, {1}, {0}, {63}, {1}, {2}}}.scenario("attention/page_boundaries"),
		attending{size: 64, heads: 9, kvHeads: 3, steps: short}.scenario("attention/groups_of_3"),
		attending{size: 128, heads: 8, kvHeads: 2, steps: short}.scenario("attention/groups_of_4"),
		attending{size: 32, heads: 20, kvHeads: 1, steps: short}.scenario("attention/one_kv_head"),
		attending{size: 64, heads: 2, kvHeads: 1, steps: [][]int{{150}, {150}, {1}, {150}, {70}, {1}, {3}}}.scenario("attention/long"),
		attending{size: 128, heads: 1, kvHeads: 1, steps: [][]int{{140}, {130}, {1}, {1, 1}}}.scenario("attention/long_128"),
		attending{size: 64, heads: 4, kvHeads: 2, steps: [][]int{{5, 70, 1}, {1, 1, 1}, {20, 0, 17, 3}, {1, 1, 1, 1}}}.scenario("attention/mixed_sequences"),
		attending{size: 64, heads: 2, kvHeads: 1, shuffled: true, steps: [][]int{{30, 40}, {3, 30}, {1, 1}}}.scenario("attention/shuffled_rows"),
		attending{size: 64, heads: 2, kvHeads: 1, window: 70, steps: [][]int{{69}, {1}, {1}, {140, 3}, {1, 1}}}.scenario("attention/window"),
		attending{size: 128, heads: 2, kvHeads: 2, window: 1, steps: short}.scenario("attention/window_of_1"),
		attending{size: 64, heads: 2, kvHeads: 1, sharpness: 40, steps: [][]int{{140}, {1}}}.scenario("attention/large_scores"),
		attending{size: 64, heads: 8, kvHeads: 2, quantized: true, steps: [][]int{{1}, {62}, {1}, {1, 30}, {0}, {200}, {1, 1}}}.scenario("attention/q8_0/page_boundaries"),
		attending{size: 32, heads: 9, kvHeads: 3, quantized: true, steps: short}.scenario("attention/q8_0/groups_of_3"),
		attending{size: 96, heads: 2, kvHeads: 2, quantized: true, window: 9, shuffled: true, steps: short}.scenario("attention/q8_0/window"),
		attending{size: 128, heads: 5, kvHeads: 1, quantized: true, steps: short}.scenario("attention/q8_0/size_128"),
		attending{size: 512, heads: 2, kvHeads: 1, quantized: true, steps: short}.scenario("attention/q8_0/size_512"),
		attending{size: 32, heads: 2, kvHeads: 2, quantized: true, bidirectional: true, steps: short}.scenario("attention/q8_0/bidirectional"),
		attending{size: 32, heads: 3, kvHeads: 3, bidirectional: true, steps: [][]int{{5, 70, 1}, {1, 0, 270}, {0}, {2, 1, 1}}}.scenario("attention/bidirectional"),
		attending{size: 37, heads: 4, kvHeads: 2, bidirectional: true, shuffled: true, steps: short}.scenario("attention/bidirectional_shuffled"),
		attending{size: 1, heads: 2, kvHeads: 1, steps: short}.scenario("attention/size_1"),
		attending{size: 37, heads: 3, kvHeads: 1, window: 9, steps: short}.scenario("attention/size_37"),
		attending{size: 80, heads: 2, kvHeads: 2, steps: short}.scenario("attention/size_80"),
		attending{size: 96, heads: 2, kvHeads: 1, steps: short}.scenario("attention/size_96"),
		attending{size: 256, heads: 2, kvHeads: 1, steps: short}.scenario("attention/size_256"),
		attending{size: 512, heads: 1, kvHeads: 1, steps: short}.scenario("attention/size_512"),
	}
}

func attentionOptionScenarios() []*scenario {
	short, long := [][]int{{21}, {1}, {47, 2}, {1, 1}}, [][]int{{150}, {150, 3}, {1}, {0}, {1, 1}}
	cases := []struct {
		name string
		attending
	}{
		{"narrow_values", attending{size: 192, valueSize: 128, heads: 2, kvHeads: 2, steps: short}},
		{"wide_values", attending{size: 32, valueSize: 256, heads: 4, kvHeads: 2, window: 50, steps: short}},
		{"latent", attending{size: 576, latent: 512, heads: 26, kvHeads: 1, steps: [][]int{{9}, {1, 2}}}},
		{"latent_long", attending{size: 96, latent: 64, heads: 4, kvHeads: 2, steps: long}},
		{"latent_window", attending{size: 64, latent: 64, heads: 3, kvHeads: 1, window: 40, shuffled: true, steps: long}},
		{"largest", attending{size: graph.MaxHeadSize, heads: 2, kvHeads: 1, steps: [][]int{{14}, {1}}}},
		{"pages_before_the_window", attending{size: 64, heads: 2, kvHeads: 1, window: 23, steps: long}},
		{"sinks", attending{size: 64, heads: 6, kvHeads: 2, sinks: true, steps: long}},
		{"soft_cap", attending{size: 64, heads: 2, kvHeads: 1, sharpness: 4, softCap: 3, steps: long}},
		{"shared", attending{size: 64, heads: 4, kvHeads: 2, readers: 2, steps: short}},
		{"shared_narrow_values", attending{size: 64, valueSize: 32, heads: 2, kvHeads: 1, readers: 1, steps: short}},
		{"last", attending{size: 32, heads: 2, kvHeads: 1, span: 45, steps: long}},
		{"last_window", attending{size: 32, heads: 2, kvHeads: 2, span: 90, window: 7, steps: long}},
		{"bidirectional_window", attending{size: 32, heads: 2, kvHeads: 2, bidirectional: true, window: 33, steps: [][]int{{300, 5}, {2, 1}}}},
		{"last_size_64", attending{size: 64, heads: 2, kvHeads: 1, span: 20, window: 7, steps: short}},
		{"bidirectional_window_size_64", attending{size: 64, heads: 1, kvHeads: 1, bidirectional: true, window: 9, readers: 1, steps: short}},
		{"sinks_and_soft_cap", attending{size: 256, heads: 3, kvHeads: 1, sinks: true, sharpness: 4, softCap: 3, steps: short}},
		{"latent_mixed_sequences", attending{size: 160, latent: 128, heads: 20, kvHeads: 1, sinks: true, steps: [][]int{{35, 1, 1, 4}, {1, 1, 1, 1}}}},
		{"many_sequences", attending{size: 64, heads: 2, kvHeads: 1, steps: slices.Repeat([][]int{slices.Repeat([]int{1}, 34)}, 2)}},
		{"all", attending{size: 64, latent: 32, heads: 4, kvHeads: 1, window: 20, span: 11, sinks: true, softCap: 2, readers: 1, steps: long}},
	}
	all := []*scenario{
		attending{size: 37, valueSize: 21, heads: 2, kvHeads: 1, steps: short}.scenario("attention/odd_sizes"),
		attending{size: 37, latent: 21, heads: 2, kvHeads: 1, steps: short}.scenario("attention/odd_latent"),
	}
	for _, c := range cases {
		all = append(all, c.scenario("attention/"+c.name))
		c.quantized = true
		all = append(all, c.scenario("attention/q8_0/"+c.name))
	}
	return all
}

// scenario slices the queries, keys and values from one tensor, as a fused
// projection gives them.
func (a attending) scenario(name string) *scenario {
	return newScenario(name, func(s *scenario) {
		op, rows := a.declare(s)
		heads, kvHeads := int64(a.heads), int64(a.kvHeads)
		x := s.floats(a.size, a.heads+2*a.kvHeads, rows)
		op.Queries, op.Keys, op.Values = x.Slice(1, 0, heads), x.Slice(1, heads, kvHeads), x.Slice(1, heads+kvHeads, kvHeads)
		if a.latent > 0 {
			op.Values = nil
		} else if a.valueSize > 0 {
			op.Values = s.floats(a.valueSize, a.kvHeads, rows)
		}
		s.out(s.Attention(op))
		for range a.readers {
			op.Queries, op.Keys, op.Values = s.floats(a.size, a.heads, rows), nil, nil
			s.out(s.Attention(op))
		}
	})
}

type place struct{ sequence, position int32 }

// schedule lists each run's rows, and the length that each sequence reaches.
func (a attending) schedule(rng *rand.Rand) (runs [][]place, lengths []int32) {
	for _, step := range a.steps {
		var rows []place
		for sequence, count := range step {
			if sequence == len(lengths) {
				lengths = append(lengths, 0)
			}
			for range count {
				rows = append(rows, place{int32(sequence), lengths[sequence]})
				lengths[sequence]++
			}
		}
		if a.shuffled {
			rng.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
		}
		runs = append(runs, rows)
	}
	return runs, lengths
}

// declare makes all operands but the queries, keys and values. The cache starts
// as NaN, its pages are used in no order, and unused entries of the table are −1.
// Entries before the window name page 0, which is never written.
func (a attending) declare(s *scenario) (graph.Attention, graph.Dim) {
	rng := s.random()
	runs, lengths := a.schedule(rng)
	var counts []int64
	for _, rows := range runs {
		counts = append(counts, int64(len(rows)))
	}
	rows := s.param(slices.Max(counts)+1, counts...)
	width := int(slices.Max(lengths))/graph.PageSize + 2
	pages := rng.Perm(width * len(lengths))
	table := eachInt(func(_ *rand.Rand, run, i int) int32 {
		sequence, start := int32(i/width), int32(i%width*graph.PageSize)
		switch {
		case start >= lengths[sequence]:
			return -1
		case a.window > 0 && !slices.ContainsFunc(runs[run], func(p place) bool {
			return p.sequence == sequence && int64(p.position)+1-a.window < int64(start+graph.PageSize)
		}):
			return 0
		}
		return int32(pages[i] + 1)
	})
	cache := graph.F16
	if a.quantized {
		cache = graph.Q8_0
	}
	blank := func(_ *rand.Rand, _ int, e graph.Extents) []byte { return poison(e.Bytes(cache)) }
	valueSize := cmp.Or(a.valueSize, a.size)
	if a.latent > 0 {
		valueSize = 0
	}
	op := graph.Attention{
		Cache:         s.KVCache(s.leaf(blank), cache, int64(a.size), int64(valueSize), int64(a.kvHeads), int64(len(pages)+1)),
		Positions:     s.input(graph.I32, eachInt(func(_ *rand.Rand, run, i int) int32 { return runs[run][i].position }), rows),
		Sequences:     s.input(graph.I32, eachInt(func(_ *rand.Rand, run, i int) int32 { return runs[run][i].sequence }), rows),
		Pages:         s.input(graph.I32, table, graph.Dim(width), graph.Dim(len(lengths))),
		Scale:         max(a.sharpness, 1) / float32(math.Sqrt(float64(a.size))),
		Window:        a.window,
		Bidirectional: a.bidirectional,
		Latent:        a.latent,
		SoftCap:       a.softCap,
	}
	if a.sinks {
		op.Sinks = s.Weight(s.leaf(oneOf(3, -1, 5, 200, -200, 0)), nil, graph.F32, a.heads)
	}
	if a.span > 0 {
		op.Last = s.input(graph.I32, eachInt(func(_ *rand.Rand, run, i int) int32 { return a.last(runs[run], i) }), rows)
	}
	return op, rows
}

// last lets the rows of every other span see each other, like those of an image in text.
func (a attending) last(rows []place, i int) int32 {
	last := rows[i].position
	for _, p := range rows {
		if span := p.position / a.span; p.sequence == rows[i].sequence && span == rows[i].position/a.span && span%2 == 1 {
			last = max(last, p.position)
		}
	}
	return last
}

func attentionLayer(s *scenario) {
	op, rows := attending{size: 64, heads: 4, kvHeads: 2, steps: [][]int{{40}, {1}, {1}, {30, 2}, {1, 1}}}.declare(s)
	h, frequencies := s.floats(256, rows).RMSNorm(s.weight(graph.F32, 256), 1e-5), s.frequencies(32)
	project := func(heads graph.Dim) *graph.Tensor {
		return s.MatMul(s.matrix(graph.F16, 64*heads), h).Reshape(64, heads, rows)
	}
	op.Queries, op.Keys, op.Values = project(4), project(2), project(2)
	op.Queries, op.Keys = op.Queries.RoPE(op.Positions, frequencies, true), op.Keys.RoPE(op.Positions, frequencies, true)
	s.out(s.MatMul(s.matrix(graph.F16, 32), s.Attention(op).Reshape(256, rows)))
}
