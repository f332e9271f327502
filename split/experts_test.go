package split_test

import (
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

func TestASmallGPUTakesAttentionAndLeavesTheExpertsInRAM(t *testing.T) {
	p := plan(t, shaped(t, "qwen3-30b-a3b", 0), split.Options{}, device("a/cpu", 32*gib, 40e9), device("a/cuda:0", 2*gib, 300e9))
	var expertBytes int64
	for _, part := range p.Parts {
		for _, n := range part.Graph.Nodes() {
			isAttention := n.Op() == graph.OpState || n.Op() == graph.OpWeight && strings.Contains(n.Name(), "attn_")
			if part.Device.Kind == "cpu" && isAttention {
				t.Fatalf("%s is in RAM", n)
			}
			if part.Device.Kind == "cpu" && n.Op() == graph.OpWeight && strings.Contains(n.Name(), "_exps") {
				expertBytes += n.MaxBytes()
			}
		}
	}
	if expertBytes < 15<<30 {
		t.Errorf("only %d bytes of experts are in RAM", expertBytes)
	}
}

func TestALargeMixtureFitsThreeSmallWorkers(t *testing.T) {
	g := shaped(t, "qwen3-30b-a3b", 0)
	for _, way := range []split.Parallel{split.Layers, split.Tensor} {
		p := plan(t, g, split.Options{Parallel: way}, machines(3, 7*gib, 20e9, tenGigabit)...)
		// A token reads about a tenth of the weights.
		if whole := float64(residentBytes(g)) / 20e9; len(p.Parts) != 3 || !(p.Seconds > 0 && p.Seconds <= whole/8) {
			t.Errorf("by %s: %d parts, and %g s for a token", way, len(p.Parts), p.Seconds)
		}
	}
}
