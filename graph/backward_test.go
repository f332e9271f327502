package graph_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

// deep is 16 residual layers, the first half on one worker and the rest on another.
func deep(t *testing.T) (p *probe, plain, keeping *graph.Graph) {
	const width, hidden, rows = 16, 32, 256
	p = newProbe()
	want := graph.Gradients{Loss: "loss"}
	weight := func(b *graph.Builder, dims ...graph.Dim) tensor {
		shape, size := extents(dims)
		values := make([]float32, size)
		for i := range values {
			values[i] = float32(p.rng.NormFloat64() / 8)
		}
		want.Of = append(want.Of, fmt.Sprint("w", len(want.Of)))
		return b.Constant(want.Of[len(want.Of)-1], graph.Floats(values, shape...))
	}
	x := p.fixed(width, rows)
	var layers []string
	for layer := range 16 {
		b := p.On(fmt.Sprint("#", layer/8))
		h := b.Apply(graph.OpRMSNorm, graph.Attrs{Epsilon: 1e-5}, x, weight(b, width))
		h = b.MatMul(weight(b, width, hidden), h).SwiGLU(b.MatMul(weight(b, width, hidden), h))
		layers = append(layers, fmt.Sprint("layer", layer))
		x = b.MatMul(weight(b, hidden, width), h).Add(x).Named(layers[layer])
	}
	g := p.finish(t, x)
	plain, err := g.Backward(want)
	check(t, err)
	want.Keep = layers
	keeping, err = g.Backward(want)
	check(t, err)
	return p, plain, keeping
}

func TestKeepingOnlyTheLayersResultsHalvesTheArena(t *testing.T) {
	_, plain, keeping := deep(t)
	halved := func(where string, plain, keeping *graph.Graph) {
		before, after := plain.Arena(64).Size, keeping.Arena(64).Size
		t.Logf("%s: %d bytes become %d", where, before, after)
		if 2*after > before {
			t.Error("that is more than half")
		}
	}
	halved("one device", plain, keeping)

	info := devices.Info{Name: "cpu", Kind: "cpu", FreeMemory: 1 << 30, Ops: map[graph.Op][]graph.Type{}}
	for _, op := range graph.Ops() {
		info.Ops[op] = graph.Types()
	}
	parts := func(g *graph.Graph) []split.Part {
		plan, err := split.New(g, []split.Device{{Info: info, Worker: "first"}, {Info: info, Worker: "second"}}, split.Options{})
		check(t, err)
		return plan.Parts
	}
	for i, part := range parts(plain) {
		halved(part.Device.Worker+" of two", part.Graph, parts(keeping)[i].Graph)
	}
}

func TestComputingResultsAgainChangesNoGradient(t *testing.T) {
	p, plain, keeping := deep(t)
	if !reflect.DeepEqual(load(t, plain)(p.inputs), load(t, keeping)(p.inputs)) {
		t.Error("the outputs differ")
	}
	for name, function := range functions {
		p := newProbe()
		g := p.finish(t, function(p).Scale(2, 0).Named("last"))
		outputs := func(keep ...string) []graph.Data {
			backward, err := g.Backward(graph.Gradients{Loss: "loss", Of: p.variables, Keep: keep})
			check(t, err)
			return load(t, backward)(p.inputs)
		}
		if !reflect.DeepEqual(outputs(), outputs("last")) {
			t.Errorf("%s: the outputs differ", name)
		}
	}
}

func TestAnImpossibleGradientIsRefusedWithItsReason(t *testing.T) {
	of := func(names ...string) graph.Gradients { return graph.Gradients{Loss: "loss", Of: names} }
	two := func(p *probe) tensor { return p.x(3).Add(p.x(3).Argmax().Copy(graph.F32)) }
	for _, c := range []struct {
		want      string
		gradients graph.Gradients
		function  func(*probe) tensor
	}{
		{`no output "cost"`, graph.Gradients{Loss: "cost", Of: []string{"x0"}}, two},
		{"the loss must be f32 [1], not f32 [3]", graph.Gradients{Loss: "terms", Of: []string{"x0"}}, two},
		{`no tensor "y"`, graph.Gradients{Loss: "loss", Of: []string{"x0"}, Keep: []string{"y"}}, two},
		{"name at least one", of(), two},
		{`no tensor "y"`, of("y"), two},
		{`does not depend on "x1"`, of("x0", "x1"), two},
		{"holds integers", of("x1"), functions["gather"]},
		{"its frequencies have none", of("x2"), functions["rope/pairs"]},
		{"no parameter but its operand's outermost", of("x0"), func(p *probe) tensor {
			return p.x(9).View(0, []graph.Dim{p.rows}, []int64{4})
		}},
		{"fewer than 2³¹ elements in it", of("x0"), func(p *probe) tensor {
			return p.x(1<<13).View(0, []graph.Dim{1 << 11, 1 << 11, 1 << 11, 8}, []int64{4, 4, 4, 4}).Sum().Slice(1, 0, 1).Slice(2, 0, 1)
		}},
		{`state "s" changes before the backward pass`, of("x0"), func(p *probe) tensor {
			s := p.State("s", graph.F32, 3)
			y := p.x(3).Mul(s)
			s.SetRows(y, p.indices(1, 1))
			return y
		}},
		{"has no gradient: it reads a cache", of("x0"), func(p *probe) tensor {
			x, zero := p.x(8), p.indices(1, 1)
			return p.Attention(graph.Attention{
				Queries: x, Keys: x, Values: x, Cache: p.Cache("cache", graph.F16, 8, 1, 1), Positions: zero, Sequences: zero, Pages: zero,
			})
		}},
	} {
		p := newProbe()
		if _, err := p.finish(t, c.function(p)).Backward(c.gradients); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got the error %v, want one with %q", err, c.want)
		}
	}
}
