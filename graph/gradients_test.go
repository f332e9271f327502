package graph_test

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

type (
	tensor = *graph.Tensor
	pair   = [2]int64
)

// probe builds a function, and holds the point at which it is differentiated.
type probe struct {
	*graph.Builder
	rng       *rand.Rand
	rows      graph.Dim // 3 of at most 5
	inputs    map[string]graph.Data
	variables []string
	// Where rounding is coarse the function is linear, and takes a long step.
	step, tolerance float64
}

func newProbe() *probe {
	b := graph.NewBuilder()
	return &probe{Builder: b, rng: rand.New(rand.NewPCG(1, 2)), rows: b.Param("rows", 5), inputs: map[string]graph.Data{}}
}

func extents(dims []graph.Dim) (shape []int64, size int) {
	size = 1
	for _, d := range dims {
		shape = append(shape, d.At([]int64{3}))
		size *= int(d.At([]int64{3}))
	}
	return shape, size
}

func (p *probe) input(d graph.Data, dims []graph.Dim) tensor {
	name := fmt.Sprint("x", len(p.inputs))
	p.inputs[name] = d
	return p.Input(name, d.Type, dims...)
}

// fixed has values from −2 to 2 that keep clear of zero and of each other, and so of every kink.
func (p *probe) fixed(dims ...graph.Dim) tensor {
	shape, size := extents(dims)
	values := make([]float32, size)
	for i, place := range p.rng.Perm(size) {
		values[i] = (float32(place-size/2) + 0.4) * 4 / float32(size+1)
	}
	return p.input(graph.Floats(values, shape...), dims)
}

func (p *probe) x(dims ...graph.Dim) tensor {
	p.variables = append(p.variables, fmt.Sprint("x", len(p.inputs)))
	return p.fixed(dims...)
}

func (p *probe) positive(dims ...graph.Dim) tensor { return p.x(dims...).Scale(1, 3) }

func (p *probe) indices(limit int32, dims ...graph.Dim) tensor {
	shape, size := extents(dims)
	values := make([]int32, size)
	for i := range values {
		values[i] = p.rng.Int32N(limit)
	}
	return p.input(graph.Ints(values, shape...), dims)
}

func (p *probe) rounded(t graph.Type, dims ...graph.Dim) tensor {
	_, size := extents(dims)
	data := make([]byte, t.RowBytes(int64(size)))
	quant.Random(t, data, p.rng, 1)
	p.step, p.tolerance = 64, 1e-2
	return p.Weight("w", bytes.NewReader(data), t, dims...)
}

func (p *probe) coarsely(x tensor) tensor { p.step, p.tolerance = 64, 1e-2; return x }

var (
	window  = graph.Patches{Kernel: pair{3, 2}, Strides: pair{2, 1}, Padding: pair{1, 1}}
	dilated = graph.Patches{Kernel: pair{2, 2}, Strides: pair{1, 2}, Padding: pair{2, 1}, Dilation: pair{2, 3}}
)

var functions = map[string]func(p *probe) tensor{
	"reshape":          func(p *probe) tensor { return p.x(6, p.rows).Reshape(2, 3, p.rows) },
	"permute":          func(p *probe) tensor { return p.x(2, p.rows, 4, 2).Permute(2, 0, 3, 1) },
	"slice":            func(p *probe) tensor { return p.x(7, p.rows, 4).Slice(0, 2, 3).Slice(2, 0, 2).Slice(2, 1, 1) },
	"view/overlapping": func(p *probe) tensor { return p.x(5, 4).View(8, []graph.Dim{3, 4, 2}, []int64{8, 4, 20}) },
	"view/repeating":   func(p *probe) tensor { return p.x(6).View(4, []graph.Dim{4, p.rows, 2}, []int64{4, 0, 0}) },
	"view/batched":     func(p *probe) tensor { return p.x(6, p.rows).View(4, []graph.Dim{2, 3, p.rows}, []int64{4, 4, 24}) },
	"view/first row":   func(p *probe) tensor { return p.x(6, p.rows).View(4, []graph.Dim{4}, []int64{4}) },
	"copy/f16":         func(p *probe) tensor { return p.coarsely(p.x(4, 3).Transpose().Copy(graph.F16).Copy(graph.F32)) },
	"concat":           func(p *probe) tensor { return p.x(2, p.rows).Concat(p.x(3, p.rows), 0).Concat(p.x(5, p.rows, 2), 2) },
	"get_rows":         func(p *probe) tensor { return p.x(3, 4).GetRows(p.indices(3, 9)) },
	"get_rows/batch":   func(p *probe) tensor { return p.x(3, 4).GetRows(p.indices(2, p.rows)) },
	"get_rows/matrix":  func(p *probe) tensor { return p.x(3, 4).GetRows(p.indices(4, 2, 5)) },
	"set_rows":         func(p *probe) tensor { return p.x(3, 5).SetRows(p.x(3, 7), p.indices(3, 7)) },
	"set_rows/batch":   func(p *probe) tensor { return p.x(1, 5).SetRows(p.x(1, p.rows), p.indices(2, p.rows)) },
	"gather":           func(p *probe) tensor { return p.x(4, p.rows).Gather(p.indices(4, 6, p.rows)) },
	"gather/top":       func(p *probe) tensor { x := p.x(6, p.rows); return x.Gather(x.TopK(2)) },
	"scatter":          func(p *probe) tensor { return p.x(6, p.rows).Scatter(p.indices(4, 6, p.rows), 5) },

	"add":    func(p *probe) tensor { return p.x(4, 1, 2).Add(p.x(1, p.rows, 1, 2)) },
	"sub":    func(p *probe) tensor { return p.x(4, p.rows).Sub(p.x(4)).Sub(p.x(1)) },
	"mul":    func(p *probe) tensor { x := p.x(4, p.rows); return p.x(1, p.rows).Mul(x).Mul(x) },
	"div":    func(p *probe) tensor { return p.x(4, 1, 2).Div(p.positive(1, p.rows)) },
	"swiglu": func(p *probe) tensor { return p.x(5, p.rows).SwiGLU(p.x(5, p.rows)) },

	"sum":        func(p *probe) tensor { return p.x(5, p.rows, 2).Sum() },
	"mean":       func(p *probe) tensor { return p.x(5, p.rows).Mean() },
	"mean/batch": func(p *probe) tensor { return p.x(p.rows, 2).Mean() },
	"logsumexp":  func(p *probe) tensor { return p.x(5, p.rows).LogSumExp() },
	"softmax":    func(p *probe) tensor { return p.x(5, p.rows).Softmax() },
	"softmax/masked": func(p *probe) tensor {
		return p.x(3, 2).Add(p.Constant("mask", graph.Floats([]float32{0, float32(math.Inf(-1)), 0}))).Softmax()
	},
	"rms_norm":         func(p *probe) tensor { return p.x(5, p.rows, 2).RMSNorm(p.x(5), 0.1) },
	"rms_norm/plain":   func(p *probe) tensor { return p.x(5, p.rows).RMSNorm(nil, 1e-5) },
	"layer_norm":       func(p *probe) tensor { return p.x(5, p.rows, 2).LayerNorm(p.x(5), p.x(5), 0.1) },
	"layer_norm/plain": func(p *probe) tensor { return p.x(5, p.rows).LayerNorm(nil, nil, 1e-5) },

	"matmul":                 func(p *probe) tensor { return p.MatMul(p.x(4, 2), p.x(4, p.rows)) },
	"matmul/batched":         func(p *probe) tensor { return p.MatMul(p.x(3, 2, 2, p.rows), p.x(3, 4, 2, p.rows)) },
	"matmul/shared":          func(p *probe) tensor { return p.MatMul(p.x(3, 2), p.x(3, 2, 2, 3)) },
	"matmul/shared by batch": func(p *probe) tensor { return p.MatMul(p.x(3, 2), p.x(3, 2, 2, p.rows)) },
	"matmul/grouped":         func(p *probe) tensor { return p.MatMul(p.x(2, 3, 2, 2), p.x(2, 2, 4, 6)) },
	"matmul/grouped batch":   func(p *probe) tensor { return p.MatMul(p.x(2, p.rows, 2), p.x(2, p.rows, 6, 2)) },
	"matmul/f16":             func(p *probe) tensor { return p.MatMul(p.rounded(graph.F16, 8, 3), p.x(8, p.rows)) },
	"matmul/q4_0":            func(p *probe) tensor { return p.MatMul(p.rounded(graph.Q4_0, 32, 3, 2), p.x(32, p.rows, 2)) },
	"matmul/q6_k":            func(p *probe) tensor { return p.MatMul(p.rounded(graph.Q6_K, 256, 3), p.x(256)) },
	"matmul_experts": func(p *probe) tensor {
		return p.MatMulExperts(p.x(3, 2, 4), p.x(3, 2, p.rows), p.indices(3, 2, p.rows))
	},
	"matmul_experts/shared": func(p *probe) tensor {
		return p.MatMulExperts(p.x(3, 2, 4), p.x(3, 1, p.rows), p.indices(4, 2, p.rows))
	},
	"mix":         func(p *probe) tensor { return p.x(4, 2, p.rows).Mix(p.x(2, p.rows)) },
	"rope/pairs":  func(p *probe) tensor { return p.x(7, 2, p.rows).RoPE(p.indices(9, p.rows), p.fixed(3), false) },
	"rope/halves": func(p *probe) tensor { return p.x(6, 2, p.rows).RoPE(p.indices(9, p.rows), p.fixed(3), true) },

	"im2col":   func(p *probe) tensor { return p.x(4, 3, 2, p.rows).Im2Col(dilated, 1) },
	"col2im":   func(p *probe) tensor { return p.x(12, 2, 4).Col2Im(window, 4, 3) },
	"conv2d":   func(p *probe) tensor { return p.Conv2D(p.x(3, 2, 2, 3), p.x(4, 3, 2, p.rows), window) },
	"max_pool": func(p *probe) tensor { return p.x(5, 3, 2, p.rows).MaxPool(window) },
	"avg_pool": func(p *probe) tensor { return p.x(5, 3, 2, p.rows).AvgPool(window) },
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// load returns a function that runs g on the CPU.
func load(t *testing.T, g *graph.Graph) func(map[string]graph.Data) []graph.Data {
	t.Helper()
	d, err := cpu.New(cpu.Options{Threads: 1})
	check(t, err)
	t.Cleanup(func() { _ = d.Close() })
	program, err := devices.Load(d, g)
	check(t, err)
	return func(inputs map[string]graph.Data) []graph.Data {
		outputs, err := program.Run(t.Context(), inputs)
		check(t, err)
		return outputs
	}
}

// finish outputs a weighted sum of y's elements as the loss, and then its terms.
func (p *probe) finish(t *testing.T, y tensor) *graph.Graph {
	t.Helper()
	shape := y.Shape()
	terms := y.Mul(p.fixed(shape[:]...))
	loss := terms
	for range graph.MaxRank {
		loss = loss.Sum().Permute(1, 2, 3, 0)
	}
	p.Output("loss", loss)
	p.Output("terms", terms)
	g, err := p.Build()
	check(t, err)
	return g
}

// slope is the central difference of the loss along element i of a variable.
func (p *probe) slope(run func(map[string]graph.Data) []graph.Data, name string, i int) (slope float64) {
	original, step := p.inputs[name], cmp.Or(p.step, 1.0/128)
	for _, sign := range []float64{1, -1} {
		values := original.Floats()
		values[i] += float32(sign * step)
		p.inputs[name] = graph.Floats(values, original.Shape...)
		for _, term := range run(p.inputs)[1].Floats() {
			slope += sign * float64(term) / (2 * step)
		}
	}
	p.inputs[name] = original
	return slope
}

// Each function of one element has a case. Adding x gives a flat one a slope to compare.
func init() {
	for _, op := range graph.Ops() {
		if f := op.Formula(); f != nil {
			functions[string(op)] = func(p *probe) tensor {
				x := p.x(19)
				if math.IsNaN(f(-1)) {
					x = x.Scale(1, 3)
				}
				return p.Apply(op, graph.Attrs{}, x).Add(x)
			}
		}
	}
}

func TestGradientsAgreeWithFiniteDifferences(t *testing.T) {
	for name, function := range functions {
		t.Run(name, func(t *testing.T) {
			p := newProbe()
			g := p.finish(t, function(p))
			backward, err := g.Backward(graph.Gradients{Loss: "loss", Of: p.variables})
			check(t, err)
			run, gradients := load(t, g), load(t, backward)(p.inputs)[2:]
			for v, variable := range p.variables {
				if got, want := backward.Outputs()[2+v].Shape(), g.Lookup(variable).Shape(); got != want {
					t.Fatalf("the gradient of %s is %s, want %s", variable, got, want)
				}
				got := gradients[v].Floats()
				peak := float64(max(slices.Max(got), -slices.Min(got)))
				for i := range got {
					if want := p.slope(run, variable, i); !(math.Abs(float64(got[i])-want) < cmp.Or(p.tolerance, 5e-4)*peak) {
						t.Fatalf("element %d of %s has the gradient %g, want %g", i, variable, got[i], want)
					}
				}
			}
		})
	}
}

func TestEveryGradientRuleIsChecked(t *testing.T) {
	checked := map[graph.Op]bool{}
	for _, function := range functions {
		p := newProbe()
		p.Output("y", function(p))
		g, err := p.Build()
		check(t, err)
		for _, n := range g.Nodes() {
			checked[n.Op()] = true
		}
	}
	for _, op := range graph.Ops() {
		if graph.HasGradient(op) && !checked[op] {
			t.Errorf("add a function that uses %s", op)
		}
	}
}
