//go:build cuda

package cuda

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

func noise(t graph.Type, seed uint64, dims ...int64) graph.Data {
	e := graph.Extents{1, 1, 1, 1}
	copy(e[:], dims)
	data := graph.Data{Type: t, Shape: dims, Bytes: make([]byte, e.Bytes(t))}
	quant.Random(t, data.Bytes, rand.New(rand.NewPCG(seed, 0)), 1)
	return data
}

// sameAloneAndInABatch compares the last of fewColumns rows with the same row alone.
// Each input has one row of the batch after another.
func sameAloneAndInABatch(t *testing.T, b *graph.Builder, inputs map[string]graph.Data) {
	t.Helper()
	loaded := must(devices.Load(openOrSkip(t), must(b.Build())))
	defer loaded.Free()
	last := func(all []byte) []byte { return bytes.Clone(all[len(all)-len(all)/fewColumns:]) }
	var want [][]byte
	for _, out := range must(loaded.Run(t.Context(), inputs)) {
		want = append(want, last(out.Bytes))
	}
	for name, data := range inputs {
		data.Shape[len(data.Shape)-1], data.Bytes = 1, last(data.Bytes)
		inputs[name] = data
	}
	for i, out := range must(loaded.Run(t.Context(), inputs)) {
		if !bytes.Equal(out.Bytes, want[i]) {
			t.Errorf("output %d differs", i)
		}
	}
}

// Rows this long leave a batch fewer warps than a single row has, where shared memory is short.
func TestAProductDoesNotDependOnASmallBatch(t *testing.T) {
	const k = 4096
	for _, typ := range []graph.Type{graph.F16, graph.Q4_K, graph.Q6_K} {
		t.Run(typ.String(), func(t *testing.T) {
			b := graph.NewBuilder()
			rows := b.Param("rows", 2*fewColumns)
			x := b.Input("x", graph.F32, k, rows)
			b.Output("dense", b.MatMul(b.Constant("w", noise(typ, 1, k, 6)), x.RMSNorm(nil, 1e-5)))
			chosen := b.MatMul(b.Constant("router", noise(graph.F32, 2, k, 4)), x).TopK(2)
			b.Output("routed", b.MatMulExperts(b.Constant("experts", noise(typ, 3, k, 6, 4)), x.Reshape(k, 1, rows), chosen))
			sameAloneAndInABatch(t, b, map[string]graph.Data{"x": noise(graph.F32, 4, k, fewColumns)})
		})
	}
}

// With so many heads, the rows of a batch together have more blocks than one row may have.
func TestAttentionDoesNotDependOnASmallBatch(t *testing.T) {
	const size, heads = 64, 17
	for _, typ := range []graph.Type{graph.F16, graph.Q8_0} {
		t.Run(typ.String(), func(t *testing.T) {
			b := graph.NewBuilder()
			rows := b.Param("rows", fewColumns)
			x, positions := b.Input("x", graph.F32, size, heads, rows), b.Input("positions", graph.I32, rows)
			b.Output("y", b.Attention(graph.Attention{
				Queries: x, Keys: x, Values: x, Cache: b.Cache("cache", typ, size, heads, 3), Scale: 0.01,
				Positions: positions, Sequences: b.Input("sequences", graph.I32, rows), Pages: b.Constant("pages", graph.Ints([]int32{0, 1, 2})),
			}))
			sameAloneAndInABatch(t, b, map[string]graph.Data{
				"x":         noise(graph.F32, 1, size, heads, fewColumns),
				"positions": graph.Ints([]int32{1, 2, 3, 40, 70, 100, 130, 131}), "sequences": graph.Ints(make([]int32, fewColumns)),
			})
		})
	}
}

// Each row has several rounds of entries, which a batch must divide between blocks as the row does alone.
func TestAttentionToEntriesDoesNotDependOnASmallBatch(t *testing.T) {
	const size, latent, heads = 96, 64, 40
	for _, typ := range cacheTypes {
		t.Run(typ.String(), func(t *testing.T) {
			b := graph.NewBuilder()
			rows := b.Param("rows", fewColumns)
			q, k := b.Input("q", graph.F32, size, heads, rows), b.Input("k", graph.F32, size, rows)
			at := graph.Paging{
				Positions: b.Input("positions", graph.I32, rows), Sequences: b.Input("sequences", graph.I32, rows), Pages: b.Constant("pages", graph.Ints([]int32{0})),
			}
			b.Output("latent", b.Attention(graph.Attention{
				Queries: q, Keys: k.Reshape(size, 1, rows), Cache: b.KVCache("cache", typ, size, 0, 1, 1), Latent: latent, Scale: 0.1,
				Positions: at.Positions, Sequences: at.Sequences, Pages: at.Pages,
			}))
			at.Cache = b.EntryCache("index", typ, size, 1, 1)
			selected := b.Indexer(graph.Indexer{Queries: q, Keys: k, Paging: at, Weights: k.Slice(0, 0, heads), Ratio: 1, Count: 40})
			at.Cache = b.EntryCache("entries", typ, size, 1, 1)
			b.Output("sparse", b.SparseAttention(graph.SparseAttention{Queries: q, Keys: k, Paging: at, Selected: selected, Ratio: 1, Latent: latent, Scale: 0.1}))
			sameAloneAndInABatch(t, b, map[string]graph.Data{
				"q": noise(graph.F32, 1, size, heads, fewColumns), "k": noise(graph.F32, 2, size, fewColumns),
				"positions": graph.Ints([]int32{1, 2, 3, 20, 33, 40, 50, 51}), "sequences": graph.Ints(make([]int32, fewColumns)),
			})
		})
	}
}

func TestARecurrenceDoesNotDependOnWhereAPromptIsCut(t *testing.T) {
	const length, size, heads = 50, 64, 2
	b := graph.NewBuilder()
	rows := b.Param("rows", length)
	x, loads, stores := b.Input("x", graph.F32, size*heads, rows), b.Input("loads", graph.I32, rows), b.Input("stores", graph.I32, rows)
	h := b.CausalConv(graph.CausalConv{
		X: x, Weights: b.Constant("taps", noise(graph.F32, 1, 4, size*heads)), State: b.State("inputs", graph.F32, size*heads, 3, 1), Loads: loads, Stores: stores,
	}).Scale(0.05, 0).Reshape(size, heads, rows)
	gate := x.Slice(0, 0, heads).Sigmoid()
	for name, beta := range map[string]*graph.Tensor{"delta": gate, "scan": nil} {
		b.Output(name, b.LinearAttention(graph.LinearAttention{
			Queries: h, Keys: h, Values: h, State: b.State(name+".state", graph.F32, size, size, heads, 1),
			Loads: loads, Stores: stores, Decay: gate.Scale(-0.1, 0), Beta: beta,
		}))
	}
	loaded, prompt := must(devices.Load(openOrSkip(t), must(b.Build()))), noise(graph.F32, 2, size*heads, length).Floats()
	defer loaded.Free()
	read := func(cuts ...int) (results [2][]byte) {
		start, load := 0, int32(graph.LoadZeros)
		for _, end := range append(cuts, length) {
			out := must(loaded.Run(t.Context(), map[string]graph.Data{
				"x":      graph.Floats(prompt[start*size*heads:end*size*heads], size*heads, int64(end-start)),
				"loads":  graph.Ints(append([]int32{load}, slices.Repeat([]int32{graph.LoadPrevious}, end-start-1)...)),
				"stores": graph.Ints(append(slices.Repeat([]int32{graph.StoreNone}, end-start-1), 0)),
			}))
			results, start, load = [2][]byte{append(results[0], out[0].Bytes...), append(results[1], out[1].Bytes...)}, end, 0
		}
		return results
	}
	if whole, cut := read(), read(1, 2, 19, 20, 43); !reflect.DeepEqual(whole, cut) {
		t.Error("the results differ")
	}
}

// The decoding kernel would need 74 KiB of shared memory for these, and sm_75 has 64.
func TestManyLargeHeadsCanShareAKVHead(t *testing.T) {
	const size, heads = 256, 16
	b := graph.NewBuilder()
	rows := b.Param("rows", fewColumns)
	q, kv := b.Input("q", graph.F32, size, heads, rows), b.Input("kv", graph.F32, size, 1, rows)
	b.Output("y", b.Attention(graph.Attention{
		Queries: q, Keys: kv, Values: kv, Cache: b.Cache("cache", graph.F16, size, 1, 1), Scale: 0.01,
		Positions: b.Input("positions", graph.I32, rows), Sequences: b.Input("sequences", graph.I32, rows),
		Pages: b.Constant("pages", graph.Ints([]int32{0})),
	}))
	sameAloneAndInABatch(t, b, map[string]graph.Data{
		"q": noise(graph.F32, 1, size, heads, fewColumns), "kv": noise(graph.F32, 2, size, 1, fewColumns),
		"positions": graph.Ints([]int32{0, 1, 2, 3, 4, 5, 6, 7}), "sequences": graph.Ints(make([]int32, fewColumns)),
	})
}
