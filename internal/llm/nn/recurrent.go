package nn

import (
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
)

// recurrentState declares a state that has one copy, of the given shape, for each
// slot, and returns it with the inputs that say which slots the rows use.
func (s Scope) recurrentState(name string, shape ...int64) (state, loads, stores *graph.Tensor) {
	s.state.Slots = cache.SlotsFor(s.Limits.Sequences, s.Limits.Drafts)
	s.pools[s.prefix+name+".state"] = cache.SlotPool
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

// ProjectFused applies a linear module whose outputs are several parts, and gives them
// apart. The outputs lie in equal groups, each of which has its share of every part.
func (s Scope) ProjectFused(module string, x *graph.Tensor, groups int64, parts ...Part) []*graph.Tensor {
	ys := s.cut(module, ".weight", Matrix, []int64{width(x)}, groups, parts)
	for i, weight := range ys {
		ys[i] = s.Builder.MatMul(weight, x)
	}
	if scale := s.OptionalWeight(module+".scale", Bias, 1); scale != nil {
		for i, y := range ys {
			ys[i] = y.Mul(scale)
		}
	}
	return s.addBiases(module, ys, groups, parts)
}

// ShortConv is the module ssm_conv1d and its SiLU, whose channels are those of each of xs in turn.
func (s Scope) ShortConv(kernel int64, xs []*graph.Tensor, parts ...Part) []*graph.Tensor {
	const module = "ssm_conv1d"
	ys := s.cut(module, ".weight", Exact, []int64{kernel}, 1, parts)
	for i, weights := range ys {
		ys[i] = s.CausalConv(module+"."+parts[i].Name, xs[i], weights)
	}
	for i, y := range s.addBiases(module, ys, 1, parts) {
		ys[i] = y.SiLU()
	}
	return ys
}

func (s Scope) addBiases(module string, ys []*graph.Tensor, groups int64, parts []Part) []*graph.Tensor {
	if s.Has(module + ".bias") {
		for i, bias := range s.cut(module, ".bias", Bias, nil, groups, parts) {
			ys[i] = ys[i].Add(bias)
		}
	}
	return ys
}

// cut declares each part of a module's tensor as a weight of its own, which devices can
// then share out by heads. row is the shape of what the tensor has for one output.
func (s Scope) cut(module, ending string, role Role, row []int64, groups int64, parts []Part) []*graph.Tensor {
	var outputs, offset int64
	for _, p := range parts {
		outputs += p.Size
	}
	whole := s.Take(module+ending, role, append(row, outputs)...)
	weights, starts := make([]*graph.Tensor, len(parts)), make([]int64, groups)
	for i, p := range parts {
		for group := range groups {
			starts[group] = group*outputs/groups + offset
		}
		weights[i] = s.Rows(whole, module+"."+p.Name+ending, p.Size/groups, starts...)
		offset += p.Size / groups
	}
	return weights
}
