package cpu_test

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
)

const (
	recurrentRows  = 60
	recurrentSlots = 4
)

// recurrentLayer is a convolution and then linear attention, on an embedding of tokens.
func recurrentLayer(delta bool) *graph.Graph {
	const size, valueSize, keyHeads, heads = 64, 117, 2, 4
	const channels = 2*size*keyHeads + (valueSize+2)*heads
	b := graph.NewBuilder()
	rows := b.Param("rows", 2*recurrentRows)
	loads, stores := b.Input("loads", graph.I32, rows), b.Input("stores", graph.I32, rows)
	x := b.CausalConv(graph.CausalConv{
		X:       b.Constant("embedding", random(1, graph.F32, channels, vocabulary)).GetRows(b.Input("tokens", graph.I32, rows)),
		Weights: b.Constant("taps", random(2, graph.F32, 4, channels)), State: b.State("inputs", graph.F32, channels, 3, recurrentSlots),
		Loads: loads, Stores: stores,
	})
	var at int64
	next := func(dims ...graph.Dim) *graph.Tensor {
		count := int64(dims[0] * dims[len(dims)-1])
		if len(dims) == 1 {
			count = int64(dims[0])
		}
		at += count
		return x.Slice(0, at-count, count).Reshape(append(dims, rows)...)
	}
	a := graph.LinearAttention{
		Queries: next(size, keyHeads), Keys: next(size, keyHeads), Values: next(valueSize, heads), Decay: next(heads).Softplus().Scale(-0.1, 0),
		State: b.State("state", graph.F32, valueSize, size, heads, recurrentSlots), Loads: loads, Stores: stores,
	}
	if delta {
		a.Beta = next(heads).Sigmoid()
	}
	b.Output("y", b.LinearAttention(a))
	return must(b.Build())
}

// recurrentBatch is the inputs of one run.
type recurrentBatch struct{ tokens, loads, stores []int32 }

// add appends a stretch that stores its last row.
func (b *recurrentBatch) add(tokens []int32, load, store int32) {
	for _, token := range tokens {
		b.tokens, b.loads, b.stores = append(b.tokens, token), append(b.loads, load), append(b.stores, graph.StoreNone)
		load = graph.LoadPrevious
	}
	b.stores[len(b.stores)-1] = store
}

func (b *recurrentBatch) inputs() map[string]graph.Data {
	return map[string]graph.Data{"tokens": graph.Ints(b.tokens), "loads": graph.Ints(b.loads), "stores": graph.Ints(b.stores)}
}

// cutAtRandom computes tokens in runs that move among slots 0 to 2, and that also hold
// another sequence, and drafts which are undone.
func cutAtRandom(t *testing.T, p *devices.Loaded, tokens []int32, rng *rand.Rand) (results []byte) {
	slot := int32(graph.LoadZeros)
	for len(tokens) > 0 {
		var b recurrentBatch
		others, own, next := rng.IntN(3), min(1+rng.IntN(1+rng.IntN(12)), len(tokens)), rng.Int32N(3)
		if others > 0 {
			b.add([]int32{7, 8}[:others], 3, 3)
		}
		b.add(tokens[:own], slot, next)
		if rng.IntN(2) == 0 {
			b.add([]int32{1, 2}, graph.LoadPrevious, (next+1)%3)
		}
		y := must(p.Run(t.Context(), b.inputs()))[0].Bytes
		size := len(y) / len(b.tokens)
		results, tokens, slot = append(results, y[others*size:][:own*size]...), tokens[own:], next
	}
	return results
}

func TestRecurrentResultsHaveTheSameBitsHoweverRowsAreCut(t *testing.T) {
	eachTier(t, func(t *testing.T, kernels tier.Tier) {
		for _, delta := range []bool{true, false} {
			g, rng, tokens := recurrentLayer(delta), rand.New(rand.NewPCG(1, 2)), make([]int32, recurrentRows)
			for i := range tokens {
				tokens[i] = rng.Int32N(vocabulary)
			}
			var whole recurrentBatch
			whole.add(tokens, graph.LoadZeros, graph.StoreNone)
			want := must(must(devices.Load(open(t, kernels, 1), g)).Run(t.Context(), whole.inputs()))[0]
			if most := float64(slices.Max(want.Floats())); math.IsNaN(most) || most == 0 {
				t.Fatalf("the greatest result is %g", most)
			}
			for threads := 1; threads <= 3; threads++ {
				if !bytes.Equal(cutAtRandom(t, must(devices.Load(open(t, kernels, threads), g)), tokens, rng), want.Bytes) {
					t.Errorf("with delta %t, cut runs on %d threads differ from one run", delta, threads)
				}
			}
		}
	})
}

func TestStretchesThatWouldRaceForASlotFailTheRun(t *testing.T) {
	p := must(devices.Load(open(t, tier.Best(), 2), recurrentLayer(true)))
	for name, b := range map[string]recurrentBatch{
		"no row before":        {[]int32{0}, []int32{graph.LoadPrevious}, []int32{0}},
		"two stores":           {[]int32{0, 0}, []int32{0, 1}, []int32{2, 2}},
		"a store, then a load": {[]int32{0, 0}, []int32{0, 1}, []int32{1, 2}},
		"a load, then a store": {[]int32{0, 0}, []int32{0, 1}, []int32{2, 0}},
	} {
		if _, err := p.Run(t.Context(), b.inputs()); !errors.Is(err, devices.ErrIndex) {
			t.Errorf("%s: got %v, want %q", name, err, devices.ErrIndex)
		}
	}
}

func TestRecurrentOpsAllocateNothing(t *testing.T) {
	var b recurrentBatch
	b.add([]int32{1, 2, 3}, 0, 0)
	b.add([]int32{4}, graph.LoadZeros, 1)
	p, ports, params, ctx := must(devices.Load(open(t, tier.Best(), 2), recurrentLayer(true))), fixedPorts(b.inputs()), []int64{4}, t.Context()
	if n := testing.AllocsPerRun(10, func() { must(0, p.Compute(ctx, params, ports)) }); n != 0 {
		t.Errorf("a run allocates %g times", n)
	}
}
