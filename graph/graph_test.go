package graph

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// layer is: 0 x, 1 w, 2 matmul "h", 3 relu, 4 add, 5 output "y".
func layer() *Graph {
	s := newSketch()
	x := s.Input("x", F32, 2, s.rows)
	h := s.MatMul(s.Constant("w", Floats([]float32{1, 2, 3, 4}, 2, 2)), x).Named("h")
	s.Output("y", h.ReLU().Add(h))
	return must(s.Build())
}

func TestNodesAreFoundByIndexFromEitherEndAndByName(t *testing.T) {
	g := layer()
	for index, want := range map[int]*Node{0: g.Inputs()[0], 2: g.Lookup("h"), -1: g.Outputs()[0], 5: g.Lookup("y"), -6: g.Lookup("x")} {
		if got := g.Node(index); got == nil || got != want {
			t.Errorf("node %d is %v, want %v", index, got, want)
		}
	}
	if g.Len() != 6 || g.Node(6) != nil || g.Node(-7) != nil || g.Lookup("absent") != nil || g.Lookup("") != nil {
		t.Error("a node was found that is not there")
	}
}

func TestAnOutputDoesNotHideATensorOfItsName(t *testing.T) {
	s := newSketch()
	s.Output("x", s.f32(1))
	s.Input("x", F32, 2)
	if got := must(s.Build()).Lookup("x").Op(); got != OpInput {
		t.Errorf("found the %s", got)
	}
}

func TestACopyIsEqualAndSharesNoNodes(t *testing.T) {
	g := layer()
	copied := g.Copy()
	if listing(copied) != listing(g) || copied.Lookup("w").Source() != g.Lookup("w").Source() {
		t.Errorf("got\n%swant\n%s", listing(copied), listing(g))
	}
	for _, n := range copied.Nodes() {
		for _, reached := range append([]*Node{n, n.Root()}, n.Operands()...) {
			if slices.Contains(g.Nodes(), reached) {
				t.Errorf("%s reaches the original's %s", n, reached)
			}
		}
	}
}

func TestAnExcerptTurnsWhatCrossesItsEndsIntoInputsAndOutputs(t *testing.T) {
	for span, want := range map[[2]int]string{
		{0, 3}: `[input "x" weight "w" matmul "h" output "h"]`,
		{2, 3}: `[weight "w" input "x" matmul "h" output "h"]`,
		{3, 4}: `[input "h" relu #1 output "#3"]`,
		{4, 6}: `[input "#3" input "h" add #2 output "y"]`,
	} {
		if got := fmt.Sprint(must(layer().Excerpt(span[0], span[1])).Nodes()); got != want {
			t.Errorf("nodes %v are %s, want %s", span, got, want)
		}
	}
	for _, span := range [][2]int{{-1, 2}, {2, 2}, {3, 2}, {0, 7}} {
		_, err := layer().Excerpt(span[0], span[1])
		wantError(t, err, "not a range of the graph's 6")
	}
}

func TestAnExcerptStillWritesToStateThroughAnEarlierAlias(t *testing.T) {
	s := newSketch()
	row, index := s.f32(2), s.i32(1)
	s.State("s", F32, 8).Reshape(2, 4).SetRows(row, index).SetRows(row, index)
	g := must(s.Build())
	if got, want := opsOf(must(g.Excerpt(g.Len()-1, g.Len()))), "state reshape input input set_rows"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAnExcerptDoesNotPassOneTensorOffAsAnother(t *testing.T) {
	s := newSketch()
	h := s.f32(2).ReLU().Named("h")
	s.Output("h", h.Tanh())
	s.Output("y", h.Sum())
	_, err := must(s.Build()).Excerpt(0, 4)
	wantError(t, err, `the name "h" is taken`)
}

func TestEveryRangeThatComputesHasAnExcerpt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := randomGraph(t)
		for from, n := range g.Nodes() {
			if n.Op().Family() == Leaf {
				continue
			}
			to := rapid.IntRange(from+1, g.Len()).Draw(t, "to")
			if _, err := g.Excerpt(from, to); err != nil {
				t.Fatalf("nodes %d to %d: %v\n%s", from, to, err, listing(g))
			}
		}
	})
}

func TestDOTKeepsAwkwardNamesAsText(t *testing.T) {
	s := newSketch()
	s.Output(`ends in \`, s.Input(`a"]; n9 [x="&lt;\N`, F32, 2, s.rows))
	got := must(s.Build()).DOT(func(n *Node) string { return map[Op]string{OpInput: "\"}\nbox"}[n.Op()] })
	want := `digraph weft {
  node [shape=box, fontsize=10];
  subgraph cluster1 { label="\"}\nbox"; n0 [label="input a\"]; n9 [x=\"&amp;lt;\\N\nf32 [2, ≤8]", shape=ellipse]; }
  n1 [label="output ends in \\\nf32 [2, ≤8]", shape=ellipse];
  n0 -> n1;
}
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	if plain := layer().DOT(nil); strings.Contains(plain, "subgraph") || strings.Count(plain, "->") != 6 {
		t.Errorf("without groups:\n%s", plain)
	}
}
