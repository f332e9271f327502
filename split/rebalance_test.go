package split_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

// batched has 8 layers of 64 MiB, and takes up to 512 rows.
func batched(t testing.TB) *graph.Graph {
	b := graph.NewBuilder()
	x := b.Input("x", graph.F32, 4*width, b.Param("rows", 512))
	for i := range 8 {
		x = b.MatMul(b.Weight(fmt.Sprint("layer.", i), bytes.NewReader(nil), graph.F32, 4*width, 4*width), x)
	}
	b.Output("y", x)
	return build(t, b)
}

// processor is a worker's CPU with 1,000 MiB free, at a multiple of a usual speed.
func processor(worker string, speed float64, changes ...func(*split.Device)) split.Device {
	d := device(worker+"/cpu", 1000, speed*10e9)
	d.Tier, d.Operations, d.Threads = "avx2", speed*50e9, 1
	for _, change := range changes {
		change(&d)
	}
	return d
}

func withFree(free int64) func(*split.Device) {
	return func(d *split.Device) { d.FreeMemory = free * mib }
}

// whileRunning takes what a plan holds from the free memory of a table.
func whileRunning(p *split.Plan, table []split.Device) []split.Device {
	table = slices.Clone(table)
	for _, part := range p.Parts {
		table[slices.IndexFunc(table, func(d split.Device) bool { return d.String() == part.Device.String() })].FreeMemory -= part.Bytes()
	}
	return table
}

func TestRebalanceMovesOnlyToAClearlyBetterPlanWithTheSameBits(t *testing.T) {
	type table = []split.Device
	g := batched(t)
	a, b, c := processor("a", 1), processor("b", 1), processor("c", 1)
	otherTier := func(d *split.Device) { d.Tier = "avx512" }
	oneMake := func(d *split.Device) { d.Description = "a make" }
	oneCore := func(d *split.Device) { d.Host = split.Host{ID: "h", Cores: []int{0}} }
	farAway := func(d *split.Device) { d.Link.Latency = 0.05 }
	slowLink := func(d *split.Device) { d.Link.Bandwidth = 2e6 }
	runs := func(rows int64, overlap, count int) []split.Traffic {
		return []split.Traffic{{Params: []int64{rows}, Overlap: overlap, Count: count}}
	}
	prompts := runs(512, 1, 8)
	const halves = "a/cpu layer.0..layer.3, b/cpu layer.4..layer.7"
	for _, test := range []struct {
		name            string
		opts            split.Options
		earlier, in, to table // the workers before a loss, of the plan in use, and that came
		traffic         []split.Traffic
		want            string
		reason          split.Reason
	}{
		{name: "an equal worker, and no traffic", in: table{a}, to: table{b}},
		{name: "an equal worker, and one stream", in: table{a}, to: table{b}, traffic: runs(1, 1, 900)},
		{name: "an equal worker, and one stream with drafts", in: table{a}, to: table{b}, traffic: runs(3, 1, 900)},
		{name: "an equal worker, and one short prompt", in: table{a}, to: table{b}, traffic: runs(100, 1, 1)},
		{name: "an equal worker, and prompts that are little of the work", in: table{a}, to: table{b}, traffic: append(runs(1, 1, 900), runs(512, 1, 2)...)},
		{name: "long prompts", in: table{a}, to: table{b}, traffic: prompts, want: halves, reason: split.ForTraffic},
		{name: "many clients", in: table{a}, to: table{b}, traffic: runs(32, 1, 100), want: halves, reason: split.ForTraffic},
		{name: "long prompts, on the same core", in: table{processor("a", 1, oneCore)}, to: table{processor("b", 1, oneCore)}, traffic: prompts},
		{name: "long prompts, far away", in: table{a}, to: table{processor("b", 1, farAway)}, traffic: prompts},
		{name: "long prompts, over a slow link", in: table{a}, to: table{processor("b", 1, slowLink)}, traffic: prompts},
		{name: "long prompts, and a slow worker", in: table{a}, to: table{processor("b", 0.3)}, traffic: prompts},
		{name: "long prompts, and another tier", in: table{a}, to: table{processor("b", 1, otherTier)}, traffic: prompts},
		{name: "a faster worker", in: table{a}, to: table{processor("b", 2)}, want: "b/cpu layer.0..layer.7", reason: split.ForOneStream},
		{name: "a slightly faster worker", in: table{a}, to: table{processor("b", 1.2)}},
		{name: "a worker of the same make that measured faster", in: table{processor("a", 1, oneMake)}, to: table{processor("b", 2, oneMake)}},
		{name: "a faster worker of another tier", in: table{a}, to: table{processor("b", 4, otherTier)}},
		{name: "a faster accelerator", in: table{a}, to: table{device("b/cuda:0", 4000, 300e9)}},
		{name: "a faster worker that is full", in: table{a}, to: table{processor("b", 2, withFree(40))}},
		{name: "speeds that are not known", in: table{processor("a", 0)}, to: table{processor("b", 2)}},
		{name: "shared tensors", opts: split.Options{Parallel: split.Tensor}, in: table{a, b}, to: table{processor("c", 9)}, traffic: prompts},
		{
			name: "two tiers, of which one gets a faster worker", in: table{processor("a", 1, otherTier, withFree(300)), processor("b", 1, withFree(300))},
			to: table{processor("c", 4)}, want: "a/cpu layer.0..layer.3, c/cpu layer.4..layer.7", reason: split.ForOneStream,
		},
		{
			name: "a third stage, between two that only shed layers", in: table{processor("a", 1, withFree(330)), processor("b", 1, withFree(330))}, to: table{c},
			traffic: runs(256, 2, 16), want: "a/cpu layer.0..layer.2, c/cpu layer.3..layer.5, b/cpu layer.6..layer.7", reason: split.ForTraffic,
		},
		{name: "a full worker that only sheds layers", in: table{processor("a", 1, withFree(540))}, to: table{processor("b", 1, withFree(300))}, traffic: prompts, want: halves, reason: split.ForTraffic},
		{
			name: "no room to load the plan from before a loss beside the one in use", opts: split.Options{Spread: true}, earlier: table{c, b, a},
			in: table{processor("a", 1, withFree(290)), processor("b", 1, withFree(290))}, to: table{c},
			want: "a/cpu layer.0..layer.2, c/cpu layer.3..layer.5, b/cpu layer.6..layer.7", reason: split.ForSpread,
		},
		{name: "the pipeline from before a loss", earlier: table{b, a}, in: table{a}, to: table{b}, want: "b/cpu layer.0..layer.3, a/cpu layer.4..layer.7", reason: split.AsBefore},
		{name: "a plan from before a loss that was no better", earlier: table{b}, in: table{a}, to: table{b}},
		{name: "a plan from before a loss that had other bits", earlier: table{processor("c", 1, otherTier), b}, in: table{a}, to: table{b, processor("c", 1, otherTier)}},
		{name: "every worker, when asked", opts: split.Options{Spread: true}, in: table{a}, to: table{b}, want: halves, reason: split.ForSpread},
		{name: "every worker, but not another tier", opts: split.Options{Spread: true}, in: table{a}, to: table{processor("b", 1, otherTier)}},
		{name: "all is pinned", opts: split.Options{Pins: []split.Pin{{Pattern: "*", Place: "#0"}}}, in: table{b}, to: table{processor("a", 4)}, traffic: prompts},
		{
			name: "a pin by number holds, though the newcomer sorts first", opts: split.Options{Pins: []split.Pin{{Pattern: "layer.[01]", Place: "#0"}}},
			in: table{b}, to: table{processor("a", 4)}, want: "b/cpu layer.0..layer.1, a/cpu layer.2..layer.7", reason: split.ForOneStream,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			if test.opts.Parallel == split.Auto {
				test.opts.Parallel = split.Layers
			}
			s := split.Situation{Current: plan(t, g, test.opts, test.in...), Traffic: test.traffic}
			if test.earlier != nil {
				s.Earlier = append(s.Earlier, plan(t, g, split.Options{Parallel: split.Layers, Spread: true}, test.earlier...))
			}
			for _, d := range test.to {
				s.Newcomers = append(s.Newcomers, d.Worker)
			}
			s.Table = whileRunning(s.Current, slices.Concat(test.to, test.in))
			var got string
			next, reason := split.Rebalance(g, s)
			if next != nil {
				got = outline(next)
			}
			if got != test.want || reason != test.reason {
				t.Errorf("from %s it moves to %q, as %q; want %q, as %q", outline(s.Current), got, reason, test.want, test.reason)
			}
		})
	}
}

func TestRebalancingComesToRestAndKeepsEachLayersTier(t *testing.T) {
	g, moves := batched(t), 0
	tiersOf := func(p *split.Plan) map[string]string {
		tiers := map[string]string{}
		for _, part := range p.Parts {
			for _, n := range part.Graph.Nodes() {
				if n.Resident() {
					tiers[n.Name()] = part.Device.Tier
				}
			}
		}
		return tiers
	}
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var table []split.Device
		var s split.Situation
		for i := range 3 + rng.IntN(4) {
			d := processor(fmt.Sprint("w", i), 0.5+2*rng.Float64(), withFree(350+rng.Int64N(500)))
			d.Tier = []string{"avx2", "avx2", "neon"}[rng.IntN(3)]
			table, s.Newcomers = append(table, d), append(s.Newcomers, d.Worker)
		}
		s.Current = plan(t, g, split.Options{Parallel: split.Layers, Spread: seed%4 == 0}, table[:2]...)
		want := fmt.Sprint(tiersOf(s.Current))
		for step := 0; ; step++ {
			s.Table, s.Traffic = whileRunning(s.Current, table), []split.Traffic{{Params: []int64{1 + int64(seed%2)*511}, Overlap: 1, Count: 50}}
			next, _ := split.Rebalance(g, s)
			if next == nil {
				break
			}
			if got := fmt.Sprint(tiersOf(next)); got != want || step == len(table) {
				t.Fatalf("seed %d, move %d: from %s to %s", seed, step, outline(s.Current), outline(next))
			}
			s.Current, moves = next, moves+1
		}
	}
	if moves < 50 {
		t.Errorf("only %d moves", moves)
	}
}

func TestSameBitsIsForLayersOnOneTierOrEqualShares(t *testing.T) {
	g := layered(t, 4)
	a, b, c := processor("a", 1), processor("b", 1), processor("c", 1)
	neon, gpu := processor("n", 1, func(d *split.Device) { d.Tier = "neon" }), func(worker string) split.Device { return device(worker+"/cuda:0", 1000, 1e11) }
	layers := func(table ...split.Device) *split.Plan {
		return plan(t, g, split.Options{Parallel: split.Layers, Spread: true}, table...)
	}
	tensors := func(table ...split.Device) *split.Plan {
		return plan(t, g, split.Options{Parallel: split.Tensor}, table...)
	}
	for name, test := range map[string]struct {
		x, y *split.Plan
		same bool
	}{
		"other cuts":             {layers(a), layers(b, c), true},
		"the same cut of tiers":  {layers(a, neon), layers(b, neon), true},
		"tiers in another order": {layers(a, neon), layers(neon, a), false},
		"another GPU":            {layers(gpu("a")), layers(gpu("b")), false},
		"another way":            {layers(a, b), tensors(a, b), false},
		"equal shares":           {tensors(a, b), tensors(b, c), true},
		"other shares":           {tensors(a, b), tensors(a, processor("b", 0.4)), false},
	} {
		if split.SameBits(test.x, test.y) != test.same {
			t.Errorf("%s: want %v", name, test.same)
		}
	}
}
