package split_test

import (
	"path"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

func TestACatchAllPinTakesWhatEarlierPinsLeave(t *testing.T) {
	g := shaped(t, "llama-3.2-1b", 4)
	for _, first := range []string{"blk.[01].*", "blk.[01].*.weight", "token_embd.weight", "blk.2.attn_v.weight"} {
		pins := []split.Pin{{Pattern: first, Place: "w0"}, {Pattern: "*", Place: "w1"}}
		p := plan(t, g, split.Options{Pins: pins}, machines(2, 8*gib, 10, gigabit)...)
		for _, part := range p.Parts {
			for _, n := range part.Graph.Nodes() {
				named, _ := path.Match(first, n.Name())
				if n.Op() == graph.OpWeight && strings.HasSuffix(n.Name(), ".weight") && named != (part.Device.Worker == "w0") {
					t.Errorf("with %s first, %s is on %s", first, n.Name(), part.Device)
				}
			}
		}
		// The embedding is on w1, so a step goes there, to w0 and back.
		if first == "blk.[01].*" && len(p.Splits) != 3 {
			t.Errorf("a step has %d splits: %s", len(p.Splits), outline(p))
		}
	}
}

func TestACatchAllPinDoesNotDrawInTheReadersOfASharedTable(t *testing.T) {
	b := graph.NewBuilder()
	x, table := b.Input("x", graph.F32, 2), b.Constant("table", graph.Floats([]float32{1, 2}))
	for _, name := range []string{"first", "second"} {
		w := b.Constant(name, graph.Floats([]float32{1, 2, 3, 4}, 2, 2))
		x = b.MatMul(w, b.MatMul(w, x).Mul(table))
	}
	b.Output("y", x)
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	pins := []split.Pin{{Pattern: "first", Place: "w0"}, {Pattern: "second", Place: "w1"}, {Pattern: "*", Place: "w1"}}
	if p := plan(t, g, split.Options{Pins: pins}, machines(2, gib, 10, gigabit)...); len(p.Splits) != 2 {
		t.Errorf("a run has %d splits: %s", len(p.Splits), outline(p))
	}
}

func TestAPinNeedMatchOnlyInTheGraphThatItIsFor(t *testing.T) {
	main, table := shaped(t, "llama-3.2-1b", 2), machines(2, 8*gib, 10, gigabit)
	b := graph.NewBuilder()
	b.Output("y", b.MatMul(b.Constant("v.weight", graph.Floats([]float32{1, 2}, 2, 1)), b.Input("x", graph.F32, 2)))
	side := build(t, b).WithLabel("side")
	for _, c := range []struct {
		pins       []split.Pin
		main, side string
	}{
		{[]split.Pin{{Pattern: "*", Place: "w1"}}, "w1", "w1"},
		{[]split.Pin{{Pattern: "*", Place: "w1", Label: "side"}, {Pattern: "*", Place: "w0"}}, "w0", "w1"},
		{[]split.Pin{{Pattern: "blk.*", Place: "w1"}, {Pattern: "v.*", Place: "w0", Label: "side"}, {Pattern: "*", Place: "w1"}}, "w1", "w0"},
	} {
		first := plan(t, main, split.Options{Pins: c.pins}, table...)
		second, err := first.Beside(side)
		if err != nil || first.Parts[0].Device.Worker != c.main || second.Parts[0].Device.Worker != c.side {
			t.Errorf("%v gave %s and the error %v", c.pins, outline(first), err)
		}
	}
	if _, err := split.New(side, table, split.Options{Pins: []split.Pin{{Pattern: "blk.*", Place: "w0", Label: "side"}}}); err == nil {
		t.Error("a pattern that matches nothing in its own graph was accepted")
	}
}
