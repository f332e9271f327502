//go:build cuda

package cuda

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
)

// Planning makes no call to the driver.
func hopper() *device {
	return &device{card: card{capability: 90, multiprocessors: 132, sharedLimit: 227 << 10}, build: buildFor(90)}
}

func smallModel(t *testing.T, name string, layers int64) *graph.Graph {
	spec := synth.Tiny(name)
	spec.Mix, spec.Layers, spec.HeadDim, spec.Width = "Q8_0", layers, 64, 64*spec.Heads
	return shapesOf(t, spec, nn.Limits{Context: 128, Batch: 16})
}

func TestALayerTakesFewSteps(t *testing.T) {
	// Queries, keys and values; attention; its output; gate and up; down. Qwen3
	// also normalises its queries and its keys. Experts add a norm, the router, top_k,
	// gather, softmax, mix and the residual.
	for name, want := range map[string]int{"llama": 5, "qwen2": 5, "qwen3": 7, "mixtral": 12, "qwen3moe": 14} {
		if got := len(plan(hopper(), smallModel(t, name, 3))) - len(plan(hopper(), smallModel(t, name, 2))); got != want {
			t.Errorf("a layer of %s takes %d steps, want %d", name, got, want)
		}
	}
}

func TestAProductIsNotMovedPastAWriteToItsOperand(t *testing.T) {
	b := graph.NewBuilder()
	state, x := b.State("state", graph.F32, 32, 2), b.Input("x", graph.F32, 32, 2)
	before := b.MatMul(b.Weight("w", nil, graph.Q8_0, 32, 32), state).Named("product")
	state.SetRows(x, b.Input("rows", graph.I32, 2))
	b.Output("y", before.Add(x))
	var got []graph.Op
	for _, s := range plan(hopper(), must(b.Build())) {
		if !s.isPort() {
			got = append(got, s.op())
		}
	}
	if want := []graph.Op{graph.OpMatMul, graph.OpSetRows, graph.OpAdd}; !slices.Equal(got, want) {
		t.Errorf("the steps are %v, want %v", got, want)
	}
}

func TestMoreLayersNeedNoMoreArena(t *testing.T) {
	var sizes []int64
	for _, layers := range []int64{4, 12} {
		g := smallModel(t, "llama", layers)
		_, size := layOut(g, plan(hopper(), g))
		sizes = append(sizes, size)
	}
	if sizes[1] > sizes[0]*5/4 {
		t.Errorf("4 layers take %d bytes, and 12 take %d", sizes[0], sizes[1])
	}
}

func TestLiveSpansOfTheArenaNeverOverlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var a arena
		live := map[span]int{}
		for now := range 40 {
			size, until := rapid.Int64Range(1, 2000).Draw(t, "size"), now+rapid.IntRange(0, 8).Draw(t, "life")
			taken := span{a.take(size, until), size}
			for other, end := range live {
				if end >= now && taken.start < other.start+other.size && other.start < taken.start+size {
					t.Fatalf("%v overlaps %v", taken, other)
				}
			}
			if taken.start%arenaAlignment != 0 || taken.start+size > a.size {
				t.Fatalf("%v is misplaced in an arena of %d", taken, a.size)
			}
			live[taken] = until
			a.finish(now)
		}
	})
}

func TestEveryKernelShapeFitsTheSmallestGPU(t *testing.T) {
	d := &device{card: card{sharedLimit: 64 << 10}, build: buildFor(75)}
	for _, typ := range weightTypes {
		if shared := d.matmulShared(typ, 4); shared > d.sharedLimit && typ != graph.F32 {
			t.Errorf("tensor cores need %d bytes of shared memory for %s", shared, typ)
		}
		for k := graph.Dim(256); k <= 1<<17; k *= 2 {
			b := graph.NewBuilder()
			b.Output("w", b.Weight("w", nil, typ, k, 2))
			for columns := range int64(fewColumns) {
				s, fits := d.matvecShape(must(b.Build()).Node(0), columns+1)
				if fits && (s.shared > d.sharedLimit || s.warps < 1 || s.columns < 1) || !fits && k <= 8192 {
					t.Errorf("%d columns of %d %s values: %+v, fits: %t", columns+1, k, typ, s, fits)
				}
			}
		}
	}
}
