package split_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

var byTensors = split.Options{Parallel: split.Tensor}

func residentBytes(g *graph.Graph) (total int64) {
	for _, n := range g.Nodes() {
		if n.Resident() {
			total += n.MaxBytes()
		}
	}
	return total
}

func TestSharesFollowSpeedWithinMemory(t *testing.T) {
	g := shaped(t, "llama-3.2-1b", 0)
	for name, c := range map[string]struct {
		table []split.Device
		want  []float64
	}{
		"equals":    {machines(4, gib, 10e9, gigabit), []float64{.25, .25, .25, .25}},
		"noise":     {[]split.Device{device("a/cpu", gib, 10e9), device("b/cpu", gib, 11e9)}, []float64{.5, .5}},
		"by speed":  {[]split.Device{device("a/cpu", gib, 10e9), device("b/cpu", gib, 30e9)}, []float64{.75, .25}},
		"by memory": {[]split.Device{device("a/cpu", 330, 10e9), device("b/cpu", gib, 10e9)}, []float64{.3, .7}},
		"two teams": {machines(16, gib, 10e9, gigabit), slices.Repeat([]float64{1. / 16}, 16)},
	} {
		p := plan(t, g, byTensors, c.table...)
		if len(p.Parts) != len(c.want) {
			t.Fatalf("%s: %d parts", name, len(p.Parts))
		}
		for i, part := range p.Parts {
			// The embedding is tied, so this also shows that it is held once.
			if got := float64(part.WeightBytes+part.StateBytes) / float64(residentBytes(g)); math.Abs(got-c.want[i]) > .04 {
				t.Errorf("%s: %s holds %.3f of the model, and should hold %.3f", name, part.Device, got, c.want[i])
			}
		}
	}
	if _, err := split.New(g, machines(2, 400, 10e9, gigabit), byTensors); !errors.Is(err, devices.ErrOutOfMemory) {
		t.Errorf("with too little memory: %v", err)
	}
}

func TestAFullWorkerIsLeftOutOfSharing(t *testing.T) {
	g, table := shaped(t, "llama-3.2-1b", 0), machines(3, 4*gib, 10e9, tenGigabit)
	table[0].FreeMemory = 0
	for _, opts := range []split.Options{byTensors, {}, {Spread: true}} {
		if p := plan(t, g, opts, table...); p.Parallel != split.Tensor || len(p.Parts) != 2 {
			t.Errorf("with %+v: %d devices by %s", opts, len(p.Parts), p.Parallel)
		}
	}
	if p := plan(t, g, byTensors, table[:2]...); p.Parallel != split.Layers || len(p.Parts) != 1 {
		t.Errorf("with one that has room: %d devices by %s", len(p.Parts), p.Parallel)
	}
}

func TestALayerTakesTwoExchangesOfOneHop(t *testing.T) {
	for _, preset := range []string{"llama-3.1-8b", "qwen3-30b-a3b"} {
		splits := func(layers int64) int {
			return len(plan(t, shaped(t, preset, layers), byTensors, machines(3, 16*gib, 10e9, gigabit)...).Splits)
		}
		if added := splits(3) - splits(2); added != 2*3 {
			t.Errorf("%s: a layer adds %d splits on three workers", preset, added)
		}
	}
}

func TestNoDeviceWaitsForMoreThanOneTeam(t *testing.T) {
	p := plan(t, shaped(t, "llama-3.1-8b", 0), byTensors, machines(32, gib, 10e9, gigabit)...)
	for i, s := range p.Splits {
		if len(s.Needs) > 8 || slices.ContainsFunc(s.Needs, func(need int) bool { return need >= i }) {
			t.Fatalf("split %d needs %v", i, s.Needs)
		}
	}
}

func TestASpareTakesALostWorkersShares(t *testing.T) {
	g, table := layered(t, 2), machines(4, gib, 10e9, gigabit)
	firstShares := func(p *split.Plan) map[string]string {
		names := map[string]string{}
		for _, part := range p.Parts {
			i := slices.IndexFunc(part.Graph.Nodes(), func(n *graph.Node) bool { return strings.HasPrefix(n.Name(), "layer.0.up") })
			names[part.Device.Worker] = part.Graph.Node(i).Name()
		}
		return names
	}
	opts := byTensors
	opts.Keep = plan(t, g, opts, table[:3]...)
	before, after := firstShares(opts.Keep), firstShares(plan(t, g, opts, table[1:]...))
	if after["w3"] != before["w0"] || after["w1"] != before["w1"] || after["w2"] != before["w2"] {
		t.Errorf("the shares were %v and are %v", before, after)
	}
}

func TestAutoSharesTensorsOnlyWhereThatIsFaster(t *testing.T) {
	g := shaped(t, "llama-3.2-1b", 0)
	unequal, oneBus := machines(2, 4*gib, 20e9, gigabit), onOneHost(machines(2, 4*gib, 20e9, tenGigabit), 1, 0, 1)
	unequal[0].Bandwidth, oneBus[0].Host.Bandwidth, oneBus[1].Host.Bandwidth = 2e9, 22e9, 22e9
	for name, c := range map[string]struct {
		table []split.Device
		want  split.Parallel
		parts int
	}{
		"a quick network":      {machines(2, 4*gib, 10e9, gigabit), split.Tensor, 2},
		"a slow network":       {machines(4, 4*gib, 10e9, split.Link{Latency: 2e-3}), split.Layers, 1},
		"one fast, one slow":   {unequal, split.Layers, 1},
		"a core each":          {onOneHost(machines(2, 4*gib, 10e9, tenGigabit), 1, 0, 1), split.Tensor, 2},
		"the same cores":       {onOneHost(machines(2, 4*gib, 10e9, tenGigabit), 2, 0, 1), split.Layers, 1},
		"one memory bus":       {oneBus, split.Layers, 1},
		"speeds are unknown":   {machines(2, 4*gib, 0, gigabit), split.Layers, 1},
		"more than are of use": {machines(32, 4*gib, 20e9, gigabit), split.Tensor, 2},
	} {
		if p := plan(t, g, split.Options{}, c.table...); p.Parallel != c.want || len(p.Parts) < c.parts || len(p.Parts) > 2*c.parts-1+c.parts/2 {
			t.Errorf("%s: %d devices by %s", name, len(p.Parts), p.Parallel)
		}
	}
	quick := machines(2, 4*gib, 10e9, gigabit)
	for name, opts := range map[string]split.Options{
		"pins":               {Pins: []split.Pin{{Pattern: "blk.0.*", Place: "w1"}}},
		"an exact beginning": {Keep: plan(t, g, split.Options{Parallel: split.Layers}, quick...)},
	} {
		if p := plan(t, g, opts, quick...); p.Parallel != split.Layers {
			t.Errorf("with %s: by %s", name, p.Parallel)
		}
	}
}

func TestASharedBusSlowsOnlyWhatWouldReadFaster(t *testing.T) {
	g := shaped(t, "llama-3.2-1b", 0)
	seconds := func(bus float64) float64 {
		table := onOneHost(machines(2, 4*gib, 20e9, tenGigabit), 1, 0, 1)
		for i := range table {
			table[i].Host.Bandwidth, table[i].Rates = bus, map[graph.Type]float64{graph.Q4_K: 12e9, graph.Q6_K: 12e9}
		}
		return plan(t, g, byTensors, table...).Seconds
	}
	free, wide, narrow := seconds(0), seconds(24e9), seconds(20e9)
	if !(wide < 1.01*free && narrow > 1.1*free) {
		t.Errorf("%g s with no ceiling, %g s under one that the kernels just reach, and %g s under a lower one", free, wide, narrow)
	}
}

func TestEachHopByLayersAddsItsLatencyToThePrediction(t *testing.T) {
	g, opts := layered(t, 8), split.Options{Parallel: split.Layers, Spread: true}
	near, far := plan(t, g, opts, machines(4, gib, 1e9, split.Link{})...), plan(t, g, opts, machines(4, gib, 1e9, split.Link{Latency: 2e-3})...)
	if reading := 8 * 8 * mib / 1e9; !(math.Abs(near.Seconds-reading) <= 1e-3 && math.Abs(far.Seconds-near.Seconds-5*2e-3) <= 1e-6) {
		t.Errorf("%g s with no latency, and %g s with five hops of 2 ms", near.Seconds, far.Seconds)
	}
}

func TestDepthCountsTheStagesThatCanComputeAtOnce(t *testing.T) {
	spread := split.Options{Parallel: split.Layers, Spread: true}
	workers := func(count int) []split.Device { return machines(count, gib, 10e9, gigabit) }
	backAndForth := split.Options{Pins: []split.Pin{{Pattern: "*.up", Place: "w0"}, {Pattern: "*.down", Place: "w1"}}}
	for name, c := range map[string]struct {
		opts  split.Options
		table []split.Device
		want  int
	}{
		"three machines":    {spread, workers(3), 3},
		"a core each":       {spread, onOneHost(workers(2), 1, 0, 1), 2},
		"four on two cores": {spread, onOneHost(workers(4), 1, 0, 1), 2},
		"the same cores":    {spread, onOneHost(workers(2), 2, 0, 1), 1},
		"taking turns":      {backAndForth, workers(2), 1},
		"one team":          {byTensors, workers(3), 1},
		"two teams":         {byTensors, workers(12), 2},
	} {
		if got := plan(t, layered(t, 8), c.opts, c.table...).Depth(); got != c.want {
			t.Errorf("%s: %d", name, got)
		}
	}
}
