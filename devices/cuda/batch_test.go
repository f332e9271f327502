//go:build cuda

package cuda

import (
	"bytes"
	"math/rand/v2"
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
