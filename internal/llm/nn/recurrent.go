package nn

import (
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
)

// recurrentState declares a state that has one copy, of the given shape, for each
// slot, and returns it with the inputs that say which slots the rows use.
func (s Scope) recurrentState(name string, shape ...int64) (state, loads, stores *graph.Tensor) {
	s.state.Slots = cache.SlotsFor(s.Limits.Sequences, s.Limits.Drafts)
	var dims []graph.Dim
	for _, length := range append(shape, int64(s.state.Slots)) {
		dims = append(dims, graph.Dim(length))
	}
	rows := s.Tokens.Shape()[0]
	return s.Builder.State(s.prefix+name+".state", graph.F32, dims...), s.input(inputLoads, rows), s.input(inputStores, rows)
}

// CausalConv convolves each channel of x along its sequence, with weights [kernel, channels].
func (s Scope) CausalConv(name string, x, weights *graph.Tensor) *graph.Tensor {
	c := graph.CausalConv{X: x, Weights: weights}
	c.State, c.Loads, c.Stores = s.recurrentState(name, width(x), width(weights)-1)
	return s.Name(name, s.Builder.CausalConv(c))
}

// LinearAttention is the gated delta rule or Mamba-2's scan. It supplies a's state and slots.
func (s Scope) LinearAttention(name string, a graph.LinearAttention) *graph.Tensor {
	a.State, a.Loads, a.Stores = s.recurrentState(name, width(a.Values), width(a.Keys), a.Values.Shape()[1].Max())
	return s.Name(name, s.Builder.LinearAttention(a))
}
