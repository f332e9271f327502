package split_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

var byLayers = split.Options{Parallel: split.Layers}

func TestWeightsGoToTheFewestAndFastestDevicesThatFit(t *testing.T) {
	spread := split.Options{Parallel: split.Layers, Spread: true}
	for _, c := range []struct {
		name  string
		opts  split.Options
		table []split.Device
		want  string
	}{
		{"one holds it all", byLayers, []split.Device{device("a/cpu", 100, 10), device("b/cpu", 100, 30)},
			"b/cpu table..layer.5.down"},
		{"noise in speed does not choose", byLayers, []split.Device{device("a/cpu", 100, 10), device("b/cpu", 100, 11)},
			"a/cpu table..layer.5.down"},
		{"of equals, the one that needs no other", byLayers, []split.Device{device("a/cpu", 30, 10), device("b/cpu", 100, 10)},
			"b/cpu table..layer.5.down"},
		{"two of three are enough", byLayers, []split.Device{device("a/cpu", 30, 10), device("b/cpu", 30, 10), device("c/cpu", 30, 10)},
			"a/cpu table..layer.2.down, b/cpu layer.3.up..layer.5.down"},
		{"memory bounds a share, and the cut stays between layers", spread, []split.Device{device("a/cpu", 22, 10), device("b/cpu", 100, 10)},
			"a/cpu table..layer.1.down, b/cpu layer.2.up..layer.5.down"},
		{"spreading goes by speed", spread, []split.Device{device("a/cpu", 100, 10), device("b/cpu", 100, 20)},
			"b/cpu table..layer.3.down, a/cpu layer.4.up..layer.5.down"},
		{"spreading takes each worker's best device", spread, []split.Device{device("a/cpu", 100, 10), device("a/cuda:0", 100, 10), device("b/cuda:0", 100, 10)},
			"a/cuda:0 table..layer.2.down, b/cuda:0 layer.3.up..layer.5.down"},
		{"a GPU is filled first, and not with the table", byLayers, []split.Device{device("a/cpu", 100, 10), device("a/cuda:0", 34, 300)},
			"a/cpu table..table, a/cuda:0 layer.0.up..layer.3.down, a/cpu layer.4.up..layer.5.down"},
		{"a pattern pins weights", split.Options{Pins: []split.Pin{{Pattern: "layer.[45].*", Place: "b"}}}, []split.Device{device("a/cpu", 100, 30), device("b/cpu", 100, 10)},
			"a/cpu table..layer.3.down, b/cpu layer.4.up..layer.5.down"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if got := outline(plan(t, layered(t, 6), c.opts, c.table...)); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestDevicesOfOneMakeShareEquallyUnlessOneIsFarSlower(t *testing.T) {
	for bandwidth, want := range map[float64]string{
		14: "a/cpu table..layer.2.down, b/cpu layer.3.up..layer.5.down",
		7:  "b/cpu table..layer.4.down, a/cpu layer.5.up..layer.5.down",
	} {
		a, b := device("a/cpu", 100, bandwidth), device("b/cpu", 100, 35)
		a.Description, b.Description = "one make", "one make"
		if got := outline(plan(t, layered(t, 6), split.Options{Parallel: split.Layers, Spread: true}, a, b)); got != want {
			t.Errorf("at %v against 35: got %s", bandwidth, got)
		}
	}
}

func TestOneTensorCrossesEachCutBetweenLayers(t *testing.T) {
	var table []split.Device
	for i := range 8 {
		table = append(table, device(fmt.Sprintf("w%d/cpu", i), 100, 10))
	}
	p := plan(t, layered(t, 16), split.Options{Parallel: split.Layers, Spread: true}, table...)
	if len(p.Parts) != 8 || len(p.Splits) != 8 || len(p.Transfers) != 7+2 {
		t.Errorf("%d parts, %d splits and %d transfers: %s", len(p.Parts), len(p.Splits), len(p.Transfers), outline(p))
	}
}

// tied starts and ends with one table of 32 MiB, around 4 layers of 4 MiB.
func tied(t *testing.T) *graph.Graph {
	b := graph.NewBuilder()
	table := b.Weight("table", nil, graph.F32, width, 8*width)
	x := table.GetRows(b.Input("ids", graph.I32, 1))
	for i := range 4 {
		x = b.MatMul(b.Weight(fmt.Sprint("layer.", i), nil, graph.F32, width, width), x)
	}
	b.Output("y", b.MatMul(table, x).Argmax())
	return build(t, b)
}

func TestASharedWeightIsKeptTwiceOnlyIfThereIsRoom(t *testing.T) {
	for free, want := range map[int64]string{
		100: "a/cpu table..layer.1, b/cpu layer.2..layer.3, c/cpu table..table",
		33:  "a/cpu table..table, b/cpu layer.0..layer.1, c/cpu layer.2..layer.3, a/cpu table..table",
	} {
		others := free
		if free < 40 {
			others = 9
		}
		p := plan(t, tied(t), split.Options{Parallel: split.Layers, Spread: true}, device("a/cpu", free, 10), device("b/cpu", others, 10), device("c/cpu", others, 10))
		if got := outline(p); got != want {
			t.Errorf("with %d MiB: got %s", free, got)
		}
	}
}

func TestOnlyALostDevicesLayersMove(t *testing.T) {
	g := layered(t, 8)
	a, b, c, d := device("a/cpu", 100, 10), device("b/cpu", 100, 10), device("c/cpu", 100, 10), device("d/cpu", 100, 10)
	opts := split.Options{Parallel: split.Layers, Spread: true}
	opts.Keep = plan(t, g, opts, a, b, c, d)
	want := "a/cpu table..layer.2.down, c/cpu layer.3.up..layer.5.down, d/cpu layer.6.up..layer.7.down"
	if got := outline(plan(t, g, opts, a, c, d)); got != want {
		t.Errorf("to its neighbours: got %s", got)
	}
	a.FreeMemory, c.FreeMemory = 17*mib, 17*mib
	want = "a/cpu table..layer.1.down, spare/cpu layer.2.up..layer.3.down, c/cpu layer.4.up..layer.5.down, d/cpu layer.6.up..layer.7.down"
	if got := outline(plan(t, g, opts, a, c, d, device("spare/cpu", 100, 10))); got != want {
		t.Errorf("to a newcomer: got %s", got)
	}
}

func TestAnOpGoesToADeviceThatHasIt(t *testing.T) {
	gpu := device("a/cuda:0", 100, 300)
	delete(gpu.Ops, graph.OpReLU)
	p := plan(t, layered(t, 1), byLayers, device("b/cpu", 100, 10), device("a/cpu", 100, 10), gpu)
	if want := "a/cuda:0 table..layer.0.up, a/cpu, a/cuda:0 layer.0.down..layer.0.down"; outline(p) != want {
		t.Errorf("got %s", outline(p))
	}
	if reason := p.Splits[1].Reason; !strings.Contains(reason, "lacks relu") {
		t.Errorf("the reason is %q", reason)
	}
}

func TestTheNarrowestTensorCrosses(t *testing.T) {
	b := graph.NewBuilder()
	wide := b.On("a").Input("x", graph.F32, 4096).ReLU().On("")
	narrow := wide.Tanh().Sum().Named("narrow")
	widened := narrow.Add(b.Input("y", graph.F32, 4096)).Tanh()
	b.Output("z", widened.On("b").ReLU())
	p := plan(t, build(t, b), byLayers, device("a/cpu", 10, 10), device("b/cpu", 10, 10))
	var crossing []string
	for _, transfer := range p.Transfers {
		if transfer.From != split.Caller && transfer.To[0] != split.Caller {
			crossing = append(crossing, transfer.Node.String())
		}
	}
	if len(crossing) != 1 || crossing[0] != `sum "narrow"` {
		t.Errorf("%v cross", crossing)
	}
}

func TestASplitDoesNotWaitBehindOneThatNeedsAHop(t *testing.T) {
	b := graph.NewBuilder()
	x := b.Input("x", graph.F32, 8)
	b.Output("ab", x.On("a").ReLU().On("b").Tanh())
	b.Output("ba", x.On("b").ReLU().On("a").Tanh())
	p := plan(t, build(t, b), byLayers, device("a/cpu", 10, 10), device("b/cpu", 10, 10))
	var needs []string
	for _, s := range p.Splits {
		needs = append(needs, fmt.Sprint(s.Needs))
	}
	if got := strings.Join(needs, ""); got != "[][][1][0]" {
		t.Errorf("the splits need %s", got)
	}
}

func TestSpreadingSharesOutUnconnectedWork(t *testing.T) {
	b := graph.NewBuilder()
	b.Output("first", b.Input("x", graph.F32, 8).ReLU().Tanh())
	b.Output("second", b.Input("y", graph.F32, 8).ReLU().Tanh())
	if got := outline(plan(t, build(t, b), split.Options{Parallel: split.Layers, Spread: true}, device("a/cpu", 10, 10), device("b/cpu", 10, 10))); got != "a/cpu, b/cpu" {
		t.Errorf("got %s", got)
	}
}

func TestAPlanThatCannotBeMadeSaysWhy(t *testing.T) {
	table := []split.Device{device("attic/cpu", 22, 10), device("desk/cpu", 8, 10)}
	sharedState := graph.NewBuilder()
	state := sharedState.State("s", graph.F32, 4)
	sharedState.Output("a", state.On("attic").ReLU())
	sharedState.Output("b", state.On("desk").ReLU())
	pin := func(pattern, place string) split.Options {
		return split.Options{Pins: []split.Pin{{Pattern: pattern, Place: place}}}
	}
	for want, c := range map[string]struct {
		graph *graph.Graph
		opts  split.Options
	}{
		"it needs 48 MiB and 30 MiB is free (attic/cpu 22 MiB, desk/cpu 8.0 MiB)": {layered(t, 6), byLayers},
		"it needs 16 MiB and 8.0 MiB is free (desk/cpu 8.0 MiB)":                  {layered(t, 2), pin("layer.*", "#1")},
		`pinned to "cuda", which is not in the cluster (attic/cpu, desk/cpu)`:     {layered(t, 1), pin("table", "cuda")},
		`the pattern "blk.*" matches no tensor`:                                   {layered(t, 1), pin("blk.*", "cpu")},
		"use the same state":                                                      {build(t, sharedState), byLayers},
	} {
		if _, err := split.New(c.graph, table, c.opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	delete(table[0].Ops, graph.OpReLU)
	if _, err := split.New(layered(t, 1), table[:1], byLayers); !errors.Is(err, devices.ErrUnsupported) {
		t.Errorf("with no device for an op: %v", err)
	}
}

func BenchmarkPlanning(b *testing.B) {
	var table []split.Device
	for i := range 64 {
		table = append(table, device(fmt.Sprintf("w%d/cpu", i), 1024, 10))
	}
	for _, layers := range []int{500, 5000} {
		g := layered(b, layers)
		b.Run(fmt.Sprint(g.Len(), "nodes"), func(b *testing.B) {
			for b.Loop() {
				plan(b, g, byLayers, table...)
			}
		})
	}
}
