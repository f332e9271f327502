package graph

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can override it
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %.500v, want one with %q", err, text)
	}
}

// sketch is a builder that names its inputs itself.
type sketch struct {
	*Builder
	rows Dim
}

func newSketch() sketch {
	b := NewBuilder()
	return sketch{b, b.Param("rows", 8)}
}

func (s sketch) in(t Type, dims ...Dim) *Tensor {
	return s.Input(fmt.Sprint("t", len(s.nodes)), t, dims...)
}
func (s sketch) f32(dims ...Dim) *Tensor { return s.in(F32, dims...) }
func (s sketch) i32(dims ...Dim) *Tensor { return s.in(I32, dims...) }

// attention is valid until change spoils it.
func (s sketch) attention(change func(*Attention)) *Tensor {
	a := Attention{
		Queries: s.f32(16, 4, s.rows), Keys: s.f32(16, 2, s.rows), Values: s.f32(16, 2, s.rows),
		Cache: s.Cache("cache", F16, 16, 2, 3), Positions: s.i32(s.rows), Sequences: s.i32(s.rows), Pages: s.i32(3, 2), Scale: 1,
	}
	change(&a)
	return s.Attention(a)
}

// listing holds all that a device reads from a graph.
func listing(g *Graph) string {
	var out strings.Builder
	fmt.Fprintln(&out, g.Params())
	for _, n := range g.Nodes() {
		fmt.Fprintln(&out, n, n.Pin(), n.Attrs(), n.Operands(), describe(n), n.Strides(), n.Root(), n.Offset())
	}
	return out.String()
}

func opsOf(g *Graph) string {
	var ops []string
	for _, n := range g.Nodes() {
		ops = append(ops, string(n.Op()))
	}
	return strings.Join(ops, " ")
}

// randomGraph has tensors of many sizes and lifetimes, aliases and writes.
func randomGraph(t *rapid.T) *Graph {
	s := newSketch()
	pool := []*Tensor{s.f32(4, 3), s.State("state", F32, 5, 2), s.Weight("weight", nil, F32, 3, 3)}
	length := rapid.Map(rapid.IntRange(1, 40), func(n int) Dim { return Dim(n) })
	for i := range rapid.IntRange(1, 60).Draw(t, "steps") {
		x, y := rapid.SampledFrom(pool).Draw(t, "x"), rapid.SampledFrom(pool).Draw(t, "y")
		switch rapid.IntRange(0, 7).Draw(t, "op") {
		case 0:
			x = s.f32(length.Draw(t, "columns"), length.Draw(t, "rows"))
		case 1:
			x = x.Transpose()
		case 2:
			x = x.Slice(0, x.Shape()[0].Max()/2, (x.Shape()[0].Max()+1)/2)
		case 3:
			x = x.Add(y.Slice(0, 0, 1).Slice(1, 0, 1))
		case 4:
			x = x.On("cpu").Sum()
		case 5:
			if x.node.contiguousRows() {
				x = x.SetRows(s.f32(x.Shape()[0], s.rows), s.i32(s.rows))
			}
		case 6:
			s.Output(fmt.Sprint("y", i), x)
		default:
			x = x.Reshape(x.Shape()[1], x.Shape()[0]).Scale(2, 1)
		}
		pool = append(pool, x)
	}
	s.Output("last", pool[len(pool)-1])
	return must(s.Build())
}
