package devicetest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft/weft/graph"
)

const slotCount = 6

// slotRuns holds the load and the store of each row of each run.
var slotRuns = func() [][][2]int32 {
	const zeros, previous, none = graph.LoadZeros, graph.LoadPrevious, graph.StoreNone
	plain := func(rows int) [][2]int32 { return slices.Repeat([][2]int32{{previous, none}}, rows) }
	return [][][2]int32{
		slices.Concat([][2]int32{{zeros, none}}, plain(9), [][2]int32{{previous, 1}}, plain(8), [][2]int32{{previous, 0}}), // a prompt and a snapshot
		{{0, 0}},
		{},
		{{0, 0}, {1, 2}, {1, 3}, {zeros, 4}}, // two copies of the snapshot
		{{2, 2}, {previous, 5}, {previous, 1}, {3, none}, {previous, 3}, {4, none}}, // drafts, and a row that leaves no trace
		{{5, 5}, {previous, none}, {previous, 5}, {previous, none}, {4, 4}},
	}
}()

func (s *scenario) slots() (loads, stores *graph.Tensor, rows graph.Dim) {
	var counts []int64
	for _, run := range slotRuns {
		counts = append(counts, int64(len(run)))
	}
	rows = s.param(slices.Max(counts)+1, counts...)
	column := func(which int) *graph.Tensor {
		return s.input(graph.I32, eachInt(func(_ *rand.Rand, run, i int) int32 { return slotRuns[run][i][which] }), rows)
	}
	return column(0), column(1), rows
}

func (s *scenario) causalConv(channels, kernel graph.Dim) {
	loads, stores, rows := s.slots()
	s.out(s.CausalConv(graph.CausalConv{
		X: s.floats(channels+5, rows).Slice(0, 2, int64(channels)), Weights: s.weight(graph.F32, kernel, channels),
		State: s.state(graph.F32, channels, kernel-1, slotCount), Loads: loads, Stores: stores,
	}))
}

// recurring describes one linear attention node.
type recurring struct {
	size, valueSize, keyHeads, heads graph.Dim
	delta, tiled, forgets            bool
}

func (r recurring) build(s *scenario) {
	loads, stores, rows := s.slots()
	both := s.input(graph.F32, noise(graph.F32, float32(1/math.Sqrt(float64(r.size)))), r.size, 2*r.keyHeads, rows)
	decay := between(-0.5, 0)
	if r.forgets {
		decay = oneOf(0, -30, -0.1, -70, -200, -infinity, -1)
	}
	op := graph.LinearAttention{
		Queries: both.Slice(1, 0, int64(r.keyHeads)), Keys: both.Slice(1, int64(r.keyHeads), int64(r.keyHeads)),
		Values: s.floats(r.valueSize, r.heads, rows), State: s.state(graph.F32, r.valueSize, r.size, r.heads, slotCount),
		Loads: loads, Stores: stores, Decay: s.input(graph.F32, decay, r.heads, rows), Tiled: r.tiled,
	}
	if r.delta {
		op.Beta = s.input(graph.F32, between(0, 1), r.heads, rows)
	}
	s.out(s.LinearAttention(op))
}

func recurrentScenarios() []*scenario {
	all := []*scenario{
		newScenario("linear_attention/delta", recurring{size: 128, valueSize: 128, keyHeads: 1, heads: 2, delta: true}.build),
		newScenario("linear_attention/delta_groups", recurring{size: 16, valueSize: 48, keyHeads: 2, heads: 6, delta: true}.build),
		newScenario("linear_attention/delta_tiled", recurring{size: 16, valueSize: 32, keyHeads: 2, heads: 6, delta: true, tiled: true}.build),
		newScenario("linear_attention/delta_odd_sizes", recurring{size: 37, valueSize: 245, keyHeads: 1, heads: 1, delta: true}.build),
		newScenario("linear_attention/delta_forgets", recurring{size: 8, valueSize: 16, keyHeads: 3, heads: 3, delta: true, forgets: true}.build),
		newScenario("linear_attention/scan", recurring{size: 128, valueSize: 80, keyHeads: 1, heads: 2}.build),
		newScenario("linear_attention/scan_size_1", recurring{size: 1, valueSize: 1, keyHeads: 2, heads: 4}.build),
	}
	for _, c := range [][2]graph.Dim{{1, 2}, {37, 3}, {600, 4}, {33, graph.MaxConvKernel}} {
		all = append(all, newScenario(fmt.Sprintf("causal_conv/%d_channels_kernel_%d", c[0], c[1]), func(s *scenario) { s.causalConv(c[0], c[1]) }))
	}
	return all
}
