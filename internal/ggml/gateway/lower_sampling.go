package gateway

import (
	"math"

	"github.com/weft/weft/graph"
)

// The lowerings with which a graph chooses experts, positions and tokens.

func lowerArgsort(t *translator, n *node) *graph.Tensor {
	x := t.floats(n.sources[0])
	if ascending := n.Params[0] == 0; ascending {
		x = x.Scale(-1, 0)
	}
	return t.best(x, int64(n.Shape[0]))
}

func lowerTopK(t *translator, n *node) *graph.Tensor {
	return t.best(t.floats(n.sources[0]), int64(n.Shape[0]))
}

func lowerArgmax(t *translator, n *node) *graph.Tensor {
	return flatten(t.floats(n.sources[0]).Argmax())
}

// best is [graph.Tensor.TopK] of any count. Past that one's limit it goes in rounds,
// each of which strikes out what the one before has chosen.
func (t *translator) best(x *graph.Tensor, count int64) *graph.Tensor {
	if count <= graph.MaxTopK {
		return x.TopK(count)
	}
	length, inf := x.Shape()[0], float32(math.Inf(1))
	if length > exactInFloat {
		return t.fail(unsupported("ranking more than %d of over %d elements", graph.MaxTopK, exactInFloat))
	}
	x = t.clamp(x, -math.MaxFloat32, inf) // so that a masked element ranks above one that is struck out
	var chosen *graph.Tensor
	return t.inParts(0, count, graph.MaxTopK, func(_, count int64) *graph.Tensor {
		if chosen != nil {
			x = x.Add(t.filled(chosen.Shape(), -inf).Scatter(chosen, length))
		}
		chosen = x.TopK(count)
		return chosen.Copy(graph.F32)
	}).Round()
}

// lowerCumulativeSum doubles the length of the sums in each round.
func lowerCumulativeSum(t *translator, n *node) *graph.Tensor {
	x := t.floats(n.sources[0]).Copy(graph.F32)
	for done, length := int64(1), x.Shape()[0].Max(); done < length; done *= 2 {
		x = x.Slice(0, 0, done).Concat(x.Slice(0, done, length-done).Add(x.Slice(0, 0, length-done)), 0)
	}
	return x
}

// lowerLog serves llama.cpp's samplers, which turn 1 and 0 into a mask with it. weft has
// no logarithm, so this refines a guess by Newton's method. What is not positive gives −∞.
func lowerLog(t *translator, n *node) *graph.Tensor {
	const leastNormal, roots, refinements = 0x1p-126, 10, 3
	raw, one := t.floats(n.sources[0]), t.filled(graph.Shape{1, 1, 1, 1}, 1)
	x := t.clamp(raw, leastNormal, 1/leastNormal)
	root := x
	for range roots {
		root = root.Sqrt()
	}
	// The root's logarithm is near 0, and so near its own hyperbolic sine.
	y := root.Sub(one.Div(root)).Scale(1<<roots/2, 0)
	for range refinements {
		y = y.Add(y.Scale(-1, 0).Exp().Mul(x).Scale(1, -1))
	}
	return y.Add(one.Div(raw.Step()).Scale(-1, 1))
}
