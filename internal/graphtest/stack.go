// Package graphtest builds small residual networks of each kind of layer, for tests of
// what plans and runs graphs.
package graphtest

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft/weft/graph"
)

// Sizes are those of a layer. KeyHeads divides Heads.
type Sizes struct{ Width, HeadSize, Heads, KeyHeads graph.Dim }

const maxRows = 8

var mixers = map[string]func(*stack, *graph.Tensor) *graph.Tensor{
	"delta":          func(s *stack, x *graph.Tensor) *graph.Tensor { return s.linear(x, true, false) },
	"tiled delta":    func(s *stack, x *graph.Tensor) *graph.Tensor { return s.linear(x, true, true) },
	"scan":           func(s *stack, x *graph.Tensor) *graph.Tensor { return s.linear(x, false, false) },
	"latent":         (*stack).latent,
	"shared cache":   (*stack).sharedCache,
	"biased experts": (*stack).biasedExperts,
}

// Mixers lists the kinds of layer.
func Mixers() []string { return slices.Sorted(maps.Keys(mixers)) }

type stack struct {
	*graph.Builder
	Sizes
	rng                             *rand.Rand
	rows                            graph.Dim
	positions, zeros, loads, stores *graph.Tensor
	cache                           *graph.Tensor // that all layers share
	leaves                          int
}

// Stack is layers of one of the [Mixers]. Its weights are drawn from rng, or have no
// values if that is nil. It takes [Inputs].
func Stack(mixer string, sizes Sizes, layers int, rng *rand.Rand) (*graph.Graph, error) {
	s := &stack{Builder: graph.NewBuilder(), Sizes: sizes, rng: rng}
	s.rows = s.Param("rows", maxRows)
	s.positions, s.zeros = s.Input("positions", graph.I32, s.rows), s.Input("zeros", graph.I32, s.rows)
	s.loads, s.stores = s.Input("loads", graph.I32, s.rows), s.Input("stores", graph.I32, s.rows)
	x := s.Input("x", graph.F32, s.Width, s.rows)
	for range layers {
		x = x.Add(mixers[mixer](s, x.RMSNorm(nil, 1e-5)))
	}
	s.Output("y", x)
	return s.Build()
}

// Inputs continues one sequence by a few rows, from a position on.
func Inputs(sizes Sizes, from, rows int) map[string]graph.Data {
	x, positions := make([]float32, int(sizes.Width)*rows), make([]int32, rows)
	for i := range x {
		x[i] = float32(math.Sin(math.Pow(float64(from*int(sizes.Width)+i), 1.5)))
	}
	for i := range positions {
		positions[i] = int32(from + i)
	}
	loads, stores := slices.Repeat([]int32{graph.LoadPrevious}, rows), slices.Repeat([]int32{graph.StoreNone}, rows)
	if loads[0], stores[rows-1] = 1, 1; from == 0 {
		loads[0] = graph.LoadZeros
	}
	return map[string]graph.Data{
		"x": graph.Floats(x, int64(sizes.Width), int64(rows)), "positions": graph.Ints(positions),
		"zeros": graph.Ints(make([]int32, rows)), "loads": graph.Ints(loads), "stores": graph.Ints(stores),
	}
}

func (s *stack) name() string {
	s.leaves++
	return fmt.Sprint("leaf", s.leaves)
}

// weight has rows whose length is about 1.
func (s *stack) weight(dims ...graph.Dim) *graph.Tensor {
	if s.rng == nil {
		return s.Weight(s.name(), nil, graph.F32, dims...)
	}
	shape, count := make([]int64, len(dims)), 1
	for i, d := range dims {
		shape[i], count = int64(d), count*int(d)
	}
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(s.rng.NormFloat64() / math.Sqrt(float64(dims[0])))
	}
	return s.Constant(s.name(), graph.Floats(values, shape...))
}

func (s *stack) project(x *graph.Tensor, size graph.Dim) *graph.Tensor {
	return s.MatMul(s.weight(x.Shape()[0], size), x)
}

func (s *stack) heads(x *graph.Tensor, size, count graph.Dim) *graph.Tensor {
	return s.project(x, size*count).Reshape(size, count, s.rows)
}

// out projects the heads' results back to the width.
func (s *stack) out(heads *graph.Tensor) *graph.Tensor {
	return s.project(heads.Reshape(heads.Shape()[0]*s.Heads, s.rows), s.Width)
}

func (s *stack) linear(x *graph.Tensor, delta, tiled bool) *graph.Tensor {
	convolved := func(heads graph.Dim) *graph.Tensor {
		channels := s.HeadSize * heads
		return s.CausalConv(graph.CausalConv{
			X: s.project(x, channels), Weights: s.weight(4, channels), State: s.State(s.name(), graph.F32, channels, 3, 2),
			Loads: s.loads, Stores: s.stores,
		}).SiLU().Reshape(s.HeadSize, heads, s.rows)
	}
	unit := func(x *graph.Tensor) *graph.Tensor {
		return x.RMSNorm(nil, 1e-6).Scale(float32(1/math.Sqrt(float64(s.HeadSize))), 0)
	}
	a := graph.LinearAttention{
		Queries: unit(convolved(s.KeyHeads)), Keys: unit(convolved(s.KeyHeads)), Values: convolved(s.Heads),
		Decay: s.project(x, s.Heads).Add(s.weight(s.Heads)).Softplus().Scale(-0.2, 0), Tiled: tiled,
		State: s.State(s.name(), graph.F32, s.HeadSize, s.HeadSize, s.Heads, 2), Loads: s.loads, Stores: s.stores,
	}
	if gate := s.project(x, s.Heads).Sigmoid(); delta {
		a.Beta = gate
	} else {
		a.Values = a.Values.Mul(gate.Reshape(1, s.Heads, s.rows))
	}
	return s.out(s.heads(x, s.HeadSize, s.Heads).SwiGLU(s.LinearAttention(a)))
}

func (s *stack) attend(a graph.Attention) *graph.Tensor {
	a.Positions, a.Sequences, a.Pages, a.Scale = s.positions, s.zeros, s.Constant(s.name(), graph.Ints([]int32{0})), 0.2
	return s.Attention(a)
}

func (s *stack) latent(x *graph.Tensor) *graph.Tensor {
	const rotated = 16
	rank := 2 * s.HeadSize
	perHead := func(x *graph.Tensor, size graph.Dim) *graph.Tensor {
		return s.MatMul(s.weight(x.Shape()[0], size, s.Heads), x.Permute(0, 2, 1)).Permute(0, 2, 1)
	}
	frequencies := s.weight(rotated / 2)
	q, kv := s.heads(x, s.HeadSize+rotated, s.Heads), s.heads(x, rank+rotated, 1)
	tail := func(x *graph.Tensor, start graph.Dim) *graph.Tensor {
		return x.Slice(0, int64(start), rotated).RoPE(s.positions, frequencies, false)
	}
	return s.out(perHead(s.attend(graph.Attention{
		Queries: perHead(q.Slice(0, 0, int64(s.HeadSize)), rank).Concat(tail(q, s.HeadSize), 0),
		Keys:    kv.Slice(0, 0, int64(rank)).RMSNorm(nil, 1e-5).Concat(tail(kv, rank), 0),
		Cache:   s.KVCache(s.name(), graph.F16, int64(rank+rotated), 0, 1, 1), Latent: int64(rank),
	}), s.HeadSize))
}

func (s *stack) sharedCache(x *graph.Tensor) *graph.Tensor {
	a := graph.Attention{Queries: s.heads(x, s.HeadSize, s.Heads), Sinks: s.weight(s.Heads).Scale(5, 0), SoftCap: 4}
	if s.cache == nil {
		s.cache = s.KVCache(s.name(), graph.F16, int64(s.HeadSize), int64(s.HeadSize/2), int64(s.KeyHeads), 1)
		a.Keys, a.Values = s.heads(x, s.HeadSize, s.KeyHeads), s.heads(x, s.HeadSize/2, s.KeyHeads)
	}
	a.Cache = s.cache
	return s.out(s.attend(a))
}

func (s *stack) biasedExperts(x *graph.Tensor) *graph.Tensor {
	const experts = 3
	scores := s.project(x, experts)
	chosen, hidden := scores.TopK(2), s.HeadSize*s.Heads
	apply := func(x *graph.Tensor, size graph.Dim) *graph.Tensor {
		return s.MatMulExperts(s.weight(x.Shape()[0], size, experts), x, chosen).Add(s.weight(size, experts).GetRows(chosen))
	}
	x = x.Reshape(s.Width, 1, s.rows)
	gate := apply(x, hidden).Clamp(s.Constant(s.name(), graph.Floats([]float32{-1, 1})))
	return apply(gate.Mul(gate.Sigmoid()).Mul(apply(x, hidden)), s.Width).Mix(scores.Gather(chosen).Softmax())
}
