package devicetest

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/weft/weft/graph"
)

type (
	unary    = func(x *graph.Tensor) *graph.Tensor
	binaryOp = func(x, y *graph.Tensor) *graph.Tensor
)

var (
	floatTypes = []graph.Type{graph.F32, graph.F16, graph.BF16}
	infinity   = float32(math.Inf(1))
	notANumber = float32(math.NaN())
)

// assorted makes operands of awkward shapes: odd, strided, misaligned, and
// shorter than their maximum.
func (s *scenario) assorted(f fill) []*graph.Tensor {
	rows := s.param(5, 5, 0, 2)
	return []*graph.Tensor{
		s.input(graph.F32, f, 1),
		s.input(graph.F32, f, 128, rows),
		s.input(graph.F32, f, 1031, 2),
		s.input(graph.F32, f, 7, rows, 3, 2),
		s.input(graph.F32, f, 70, 4, 3).Slice(0, 3, 64).Slice(1, 1, 2).Permute(0, 2, 1),
		s.input(graph.F32, f, s.param(300, 300, 1, 33), 3),
	}
}

func elementScenarios() []*scenario {
	all := []*scenario{newScenario("scale", func(s *scenario) {
		extremes := s.input(graph.F32, oneOf(0, 1e-20, -1e-4, 20, -20, 1e10, -1e10), 44)
		for _, x := range append(s.assorted(noise(graph.F32, 3)), extremes) {
			s.out(x.Scale(-1.7, 0.3))
		}
	})}
	for _, op := range []graph.Op{graph.OpAdd, graph.OpSub, graph.OpMul, graph.OpDiv, graph.OpSwiGLU} {
		all = append(all, newScenario(string(op)+"/same_shape", func(s *scenario) {
			for _, x := range s.assorted(noise(graph.F32, 3)) {
				shape := x.Shape()
				s.out(s.Apply(op, graph.Attrs{}, x, s.floats(shape[:]...)), s.Apply(op, graph.Attrs{}, x, x))
			}
		}))
		if op != graph.OpSwiGLU {
			all = append(all, newScenario(string(op)+"/broadcast", func(s *scenario) {
				s.broadcasts(func(x, y *graph.Tensor) *graph.Tensor { return s.Apply(op, graph.Attrs{}, x, y) })
			}))
		}
	}
	return all
}

func (s *scenario) broadcasts(f binaryOp) {
	rows := s.param(6, 6, 1, 0, 4)
	x := s.floats(37, rows, 3, 2)
	for _, y := range []*graph.Tensor{s.floats(1), s.weight(graph.F32, 37), s.floats(1, rows), s.floats(37, 1, 3), s.floats(1, 1, 1, 2)} {
		s.out(f(x, y), f(y, x))
	}
	s.out(f(s.floats(64, 1, 3), s.floats(1, 5, 1, 2)), f(s.floats(256, rows), s.weight(graph.F32, 256)))
}

func moveScenarios() []*scenario {
	all := []*scenario{
		newScenario("copy/views", copyViews),
		newScenario("copy/rounding", func(s *scenario) {
			x := s.input(graph.F32, oneOf(1+1.0/2048, 1+3.0/2048, 1+1.0/256, 1+3.0/256, 65504, 65519, 65520, -1e9,
				6e-8, 2.9e-8, 3.1e-8, -5e-5, 0, infinity, -infinity, notANumber), 67)
			s.out(x.Copy(graph.F16), x.Copy(graph.BF16), x.Copy(graph.F16).Copy(graph.F32))
		}),
		newScenario("concat", func(s *scenario) {
			for axis := range graph.MaxRank {
				dims := []graph.Dim{5, 3, 2, 2}
				x := s.floats(9, 2, 3, 2).Slice(0, 1, 5).Permute(0, 2, 1)
				dims[axis] = 7
				s.out(x.Concat(s.floats(dims...), axis))
			}
			rows := s.param(4, 4, 0, 3)
			s.out(s.floats(300, rows).Concat(s.floats(33, rows), 0), s.floats(8, rows).Concat(s.floats(8, rows, 2), 2))
		}),
		newScenario("gather", func(s *scenario) {
			rows := s.param(5, 5, 0, 2)
			s.out(s.floats(301, rows, 2).Gather(s.indices(301, 40, rows, 2)),
				s.floats(20, 3).Slice(0, 3, 9).Gather(s.indices(9, 400, 3).Slice(0, 1, 300)))
		}),
		newScenario("scatter", func(s *scenario) {
			rows, length := s.param(5, 5, 0, 2), s.param(40, 40, 9, 7)
			s.out(s.floats(40, rows, 2).Scatter(s.indices(301, 40, rows, 2), 301),
				s.floats(400, 3).Slice(0, 3, 300).Scatter(s.indices(9, 400, 3).Slice(0, 1, 300), 9),
				s.floats(length, 3).Scatter(s.indices(7, length, 3), length))
		}),
		newScenario("copy/repeated", func(s *scenario) {
			rows := s.param(5, 5, 0, 2)
			s.out(s.floats(1, rows).View(0, []graph.Dim{37, rows}, []int64{0, 4}),
				s.indices(9, 7).View(0, []graph.Dim{7, rows}, []int64{4, 0}))
		}),
	}
	for _, t := range graph.Types() {
		all = append(all, newScenario("copy/"+t.String(), func(s *scenario) { copyType(s, t) }))
		if t != graph.I32 {
			all = append(all, newScenario("get_rows/"+t.String(), func(s *scenario) {
				width := rowLength(t, 300)
				table, indices := s.weight(t, width, 19), s.indices(11, s.param(9, 9, 0, 1))
				s.out(table.GetRows(indices), table.Slice(1, 8, 11).Slice(0, t.BlockLen(), int64(width)-t.BlockLen()).GetRows(indices))
			}))
		}
	}
	for _, t := range floatTypes {
		all = append(all, newScenario("set_rows/"+t.String(), func(s *scenario) {
			rows := s.param(20, 3, 20, 0, 1)
			table, values, indices := s.state(t, 37, 11), s.floats(37, rows), s.indices(11, rows)
			s.out(table.Copy(t), table.SetRows(values, indices), s.weight(t, 37, 11).SetRows(values, indices))
			s.state(t, 310, 9).Slice(0, 3, 300).Slice(1, 2, 5).SetRows(s.floats(300, rows), s.indices(5, rows))
		}), newScenario("set_rows/alone/"+t.String(), func(s *scenario) {
			s.out(s.state(t, 37, 11).SetRows(s.floats(37, 4), s.indices(11, 4)))
		}))
	}
	return all
}

func quantizeScenarios() (all []*scenario) {
	for _, t := range []graph.Type{graph.Q4_0, graph.Q8_0} {
		all = append(all, newScenario(fmt.Sprint("quantize_rows/", t), func(s *scenario) {
			s.out(s.state(t, 96, 7).QuantizeRows(s.floats(96, 9), s.indices(7, 9)))
		}))
	}
	return all
}

// rowLength is an odd number of blocks, of at least the given number of elements.
func rowLength(t graph.Type, elements int64) graph.Dim {
	return graph.Dim(((elements+t.BlockLen()-1)/t.BlockLen() | 1) * t.BlockLen())
}

func copyViews(s *scenario) {
	x := s.floats(6, 5, 4, 3)
	s.out(x.Permute(3, 1, 0, 2), x.Reshape(30, 12).Transpose(), x.Slice(2, 1, 2), x.Slice(3, 1, 1),
		x.View(12, []graph.Dim{4, 7, 2}, []int64{8, 20, 0}), s.floats(67, 45).Transpose())
	rows := s.param(9, 9, 0, 4)
	y := s.floats(12, rows, 2)
	s.out(y, y.Transpose(), y.Reshape(4, 3, rows, 2).Permute(0, 2, 1))
}

func copyType(s *scenario, t graph.Type) {
	width := rowLength(t, 70)
	w := s.weight(t, width*2, 3, 2)
	part := w.Slice(0, int64(width), int64(width)).Permute(0, 2, 1)
	x := s.input(t, noise(t, 1), width, s.param(3, 3, 0, 2))
	s.out(w.Copy(graph.F32), part.Copy(graph.F32), x.Copy(graph.F32), part.Copy(t), x.Copy(t))
	if !t.Quantized() && t != graph.I32 {
		s.out(w.Transpose().Copy(graph.F16), x.Copy(graph.F16), w.Transpose().Copy(graph.BF16), x.Copy(graph.BF16))
	}
}

// onRows applies f to assorted rows, a long one, and those of the extra fills.
func onRows(name string, f func(s *scenario, x *graph.Tensor) *graph.Tensor, extra ...fill) *scenario {
	return newScenario(name, func(s *scenario) {
		operands := append(s.assorted(noise(graph.F32, 3)), s.floats(9001))
		for _, values := range extra {
			operands = append(operands, s.input(graph.F32, values, 333, 3))
		}
		for _, x := range operands {
			s.out(f(s, x))
		}
	})
}

func plain(f unary) func(*scenario, *graph.Tensor) *graph.Tensor {
	return func(_ *scenario, x *graph.Tensor) *graph.Tensor { return f(x) }
}

func rowScenarios() []*scenario {
	masked := eachFloat(func(rng *rand.Rand, row, column int) float32 {
		if column < 150*row || column%3 == 1 {
			return -infinity
		}
		return rng.Float32()
	})
	exponents := []fill{between(100, 140), between(-300, -200), masked}
	ties := []fill{oneOf(1, 3, -2, 3, notANumber, 0), oneOf(notANumber, -infinity), oneOf(-1, float32(math.Copysign(0, -1)), 0),
		oneOf(2, infinity), between(-9, -1)}
	scales := []fill{oneOf(0), between(-1e-3, 1e-3), between(99, 101)}
	gain := func(s *scenario, x *graph.Tensor) *graph.Tensor { return s.floats(x.Shape()[0]) }
	all := []*scenario{
		onRows("sum", plain((*graph.Tensor).Sum)),
		onRows("mean", plain((*graph.Tensor).Mean)),
		onRows("logsumexp", plain((*graph.Tensor).LogSumExp), exponents...),
		onRows("softmax", plain((*graph.Tensor).Softmax), exponents...),
		onRows("argmax", plain((*graph.Tensor).Argmax), ties...),
		onRows("rms_norm/plain", plain(func(x *graph.Tensor) *graph.Tensor { return x.RMSNorm(nil, 1e-5) }), scales...),
		onRows("rms_norm/gain", func(s *scenario, x *graph.Tensor) *graph.Tensor { return x.RMSNorm(gain(s, x), 0.1) }),
		onRows("layer_norm/plain", plain(func(x *graph.Tensor) *graph.Tensor { return x.LayerNorm(nil, nil, 1e-5) }), scales...),
		onRows("layer_norm/gain", func(s *scenario, x *graph.Tensor) *graph.Tensor { return x.LayerNorm(gain(s, x), nil, 0.1) }),
		onRows("layer_norm/bias", func(s *scenario, x *graph.Tensor) *graph.Tensor { return x.LayerNorm(gain(s, x), gain(s, x), 1e-5) }),
		newScenario("top_k", func(s *scenario) {
			rows := s.param(3, 3, 0)
			s.out(s.floats(1).TopK(1), s.floats(7, rows, 2).TopK(7), s.floats(9001, rows).TopK(40),
				s.floats(1500).TopK(graph.MaxTopK), s.floats(70, 3).Slice(0, 3, 64).TopK(5))
			for _, values := range ties {
				s.out(s.input(graph.F32, values, 333).TopK(300), s.input(graph.F32, values, 2100).TopK(9))
			}
		}),
	}
	for _, halves := range []bool{false, true} {
		all = append(all, newScenario(fmt.Sprint("rope/halves=", halves), func(s *scenario) {
			rows := s.param(7, 7, 0, 1)
			for _, c := range []struct {
				size, pairs graph.Dim
				positions   int32
			}{{64, 32, 100}, {128, 64, 1 << 17}, {81, 13, 4000}, {2, 1, 9}} {
				x := s.floats(c.size, 5, rows).Slice(1, 1, 3)
				s.out(x.RoPE(s.indices(c.positions, rows), s.frequencies(c.pairs), halves))
			}
		}))
	}
	return all
}

func (s *scenario) frequencies(pairs graph.Dim) *graph.Tensor {
	return s.Weight(s.leaf(eachFloat(func(_ *rand.Rand, _, i int) float32 {
		return float32(math.Pow(10000, -float64(i)/float64(pairs)))
	})), nil, graph.F32, pairs)
}
