package split_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/graphtest"
	"github.com/weft/weft/split"
)

var wide = graphtest.Sizes{Width: 512, HeadSize: 64, Heads: 24, KeyHeads: 8}

func stack(t *testing.T, mixer string, layers int) *graph.Graph {
	t.Helper()
	g, err := graphtest.Stack(mixer, wide, layers, nil)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestEachMixerIsSharedWithOneSumAndNoGathering(t *testing.T) {
	// The part of the state that each of two workers holds.
	for mixer, share := range map[string]float64{
		"delta": .5, "tiled delta": .5, "scan": .5, "latent": 1, "shared cache": .5, "biased experts": 0,
	} {
		g, workers := stack(t, mixer, 3), machines(2, gib, 10e9, gigabit)
		p := plan(t, g, byTensors, workers...)
		if added := len(p.Splits) - len(plan(t, stack(t, mixer, 2), byTensors, workers...).Splits); added != 2 || len(p.Gathers) > 0 {
			t.Errorf("%s: a layer adds %d splits on two workers, and they gather for %v", mixer, added, p.Gathers)
		}
		whole := plan(t, g, split.Options{}, workers[0]).Parts[0]
		for _, part := range p.Parts {
			if held := float64(part.StateBytes) / float64(max(whole.StateBytes, 1)); held < share || held > share+.02 {
				t.Errorf("%s: %s holds %.2f of the state, and should hold %.2f", mixer, part.Device, held, share)
			}
			if held := float64(part.WeightBytes) / float64(whole.WeightBytes); held > .63 {
				t.Errorf("%s: %s holds %.2f of the weights", mixer, part.Device, held)
			}
		}
		for _, transfer := range p.Transfers {
			if transfer.Node.Shape().Rank() > 2 {
				t.Errorf("%s: %s crosses, of the shape %s", mixer, transfer.Node, transfer.Node.Shape())
			}
		}
	}
}

func TestAnOpWithNoShardingRuleShowsInThePlan(t *testing.T) {
	b := graph.NewBuilder()
	y := b.MatMul(b.Weight("w", nil, graph.F32, width, width), b.Input("x", graph.F32, width))
	b.Output("y", y.Softplus().Scatter(b.Input("places", graph.I32, width), 7))
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	if got := plan(t, g, byTensors, machines(2, gib, 10e9, gigabit)...).Gathers; !maps.Equal(got, map[graph.Op]int{graph.OpScatter: 1}) {
		t.Errorf("the workers gather for %v", got)
	}
}

func TestAttentionGoesWithItsCacheToADeviceThatHasItsOptions(t *testing.T) {
	gpu := device("a/cuda:0", gib, 500e9)
	gpu.Features = slices.DeleteFunc(gpu.Features, func(f graph.Feature) bool { return f == graph.FeatureSharedCache })
	p := plan(t, stack(t, "shared cache", 3), split.Options{}, gpu, device("a/cpu", gib, 10e9))
	for _, s := range p.Splits {
		for _, n := range s.Nodes {
			kind := p.Parts[s.Part].Device.Kind
			if n.Op() == graph.OpAttention && kind != "cpu" || n.Op() == graph.OpMatMul && kind != "cuda" {
				t.Errorf("%s is on %s", n, kind)
			}
		}
	}
	_, err := split.New(stack(t, "shared cache", 3), []split.Device{gpu}, split.Options{})
	if err == nil || !strings.Contains(err.Error(), string(graph.FeatureSharedCache)) {
		t.Errorf("with no device that has the option: %v", err)
	}
}

func TestStateThatOtherOpsTouchIsNotShared(t *testing.T) {
	b := graph.NewBuilder()
	y := b.MatMul(b.Weight("w", nil, graph.F32, width, width), b.Input("x", graph.F32, width))
	b.State("table", graph.F32, width, 3).SetRows(y, b.Input("row", graph.I32, 1))
	g, err := b.Build()
	if err == nil {
		_, err = split.New(g, machines(2, gib, 10e9, gigabit), byTensors)
	}
	if err == nil || !strings.Contains(err.Error(), `"table" does not belong`) {
		t.Errorf("got %v", err)
	}
}
