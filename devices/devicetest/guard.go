package devicetest

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/weft/weft/graph"
)

const (
	guardBytes  = 256
	guardPrefix = "guard"
)

// poison is NaN as f32, f16 and bf16, and out of range as an index.
func poison(size int64) []byte {
	return bytes.Repeat([]byte{0xfd, 0x7f, 0xfe, 0x7f}, int(size+3)/4)[:size]
}

func isGuard(n *graph.Node) bool { return strings.HasPrefix(n.Name(), guardPrefix) }

// guarded rebuilds g so that [graph.Graph.Arena] puts each result between two
// guards. They are inputs that live until they leave as the last outputs. Between
// them lie inputs as large as the results, which leave first, and so open
// poisoned holes that the results fit.
func guarded(g *graph.Graph) (*graph.Graph, error) {
	b := g.Derive()
	count := 0
	name := func() string { count++; return fmt.Sprint(guardPrefix, count) }
	span := func(size int64) *graph.Tensor { return b.Input(name(), graph.I32, graph.Dim((size+3)/4)) }

	inputs := map[*graph.Node]*graph.Tensor{}
	for _, n := range g.Inputs() {
		inputs[n] = b.Import(n)
	}
	guards := []*graph.Tensor{span(guardBytes)}
	var holes []*graph.Tensor
	for _, n := range g.Nodes() {
		if n.Op().Family() == graph.Compute && n.Root() == n {
			holes, guards = append(holes, span(n.MaxBytes())), append(guards, span(guardBytes))
		}
	}
	for _, hole := range holes {
		b.Output(name(), hole)
	}
	g.Rewrite(func(n *graph.Node, operands []*graph.Tensor) *graph.Tensor {
		if n.Op() == graph.OpInput {
			return inputs[n]
		}
		return b.Import(n, operands...)
	})
	for _, guard := range guards {
		b.Output(name(), guard)
	}
	return b.Build()
}
