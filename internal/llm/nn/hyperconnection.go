package nn

import (
	"slices"

	"github.com/weft/weft/graph"
)

// HyperConnections is DeepSeek's manifold-constrained hyper-connections. They replace the
// residual stream with several, side by side in one matrix [streams × width, rows]. A
// sublayer reads a mixture of them, and its result is added to each as they mix with each other.
type HyperConnections struct {
	Streams    int64
	Iterations int64 // of Sinkhorn's scaling
	Epsilon    float32
}

// Expand makes each stream a copy of x.
func (s Scope) Expand(h HyperConnections, x *graph.Tensor) *graph.Tensor {
	ones := s.Constant("stream_ones", slices.Repeat([]float32{1}, int(h.Streams))...)
	return JoinHeads(Heads(x, 1).Mul(ones.Reshape(1, graph.Dim(h.Streams))))
}

// Collapse mixes the streams into one, by the tensors whose names start with name.
func (s Scope) Collapse(name string, h HyperConnections, x *graph.Tensor) *graph.Tensor {
	return s.mixing(name, h, x, h.Streams, 1).collapse(x)
}

// HyperConnect applies a sublayer, which may prune its rows, by the tensors whose names
// start with name.
func (s Scope) HyperConnect(name string, h HyperConnections, x *graph.Tensor, sublayer func(*graph.Tensor) *graph.Tensor) *graph.Tensor {
	n := h.Streams
	m := s.mixing(name, h, x, (2+n)*n, 3)
	y := sublayer(m.collapse(x))
	rows := y.Shape()[1]
	if x.Shape()[1] != rows {
		x, m.logits = s.Prune(x), s.Prune(m.logits)
	}
	sum := Heads(y, 1).Mul(m.part(1, n).Sigmoid().Scale(2, 0).Reshape(1, graph.Dim(n), rows))
	shares := m.part(2, n*n).Reshape(graph.Dim(n), graph.Dim(n), rows).Sinkhorn(h.Iterations, h.Epsilon) // [to, from, rows]
	streams := Heads(x, n)
	for from := range n {
		sum = sum.Add(streams.Slice(1, from, 1).Mul(shares.Slice(1, from, 1).Transpose()))
	}
	return JoinHeads(sum)
}

// mixing is the logits of each row's coefficients. They come in parts, each with a scale
// of its own: for what the sublayer reads, for its result, and among the streams.
type mixing struct {
	HyperConnections
	logits, scales, biases *graph.Tensor
}

func (s Scope) mixing(name string, h HyperConnections, x *graph.Tensor, count, parts int64) mixing {
	logits := s.Builder.MatMul(s.Weight(name+"_fn.weight", Exact, width(x), count), x.RMSNorm(nil, s.Epsilon))
	return mixing{h, logits, s.Weight(name+"_scale.weight", Gain, parts), s.Weight(name+"_base.weight", Bias, count)}
}

func (m mixing) part(i, count int64) *graph.Tensor {
	return m.logits.Slice(0, i*m.Streams, count).Mul(m.scales.Slice(0, i, 1)).Add(m.biases.Slice(0, i*m.Streams, count))
}

func (m mixing) collapse(x *graph.Tensor) *graph.Tensor {
	return Heads(x, m.Streams).Mix(m.part(0, m.Streams).Sigmoid().Scale(1, m.Epsilon))
}
