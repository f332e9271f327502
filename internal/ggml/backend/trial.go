package backend

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// trial builds one of [Probe]'s graphs, out of constants.
type trial struct {
	*graph.Builder
	rng       *rand.Rand
	alignment int64 // the server's
	names     int
}

const (
	// trialWidth is whole blocks of every type.
	trialWidth = 256
	// trialRows is enough rows for back ends to change from their kernels for a few.
	trialRows = 20
)

func newTrial(alignment int64) *trial {
	return &trial{Builder: graph.NewBuilder(), rng: rand.New(rand.NewPCG(1, 1)), alignment: alignment}
}

func (t *trial) name() string {
	t.names++
	return fmt.Sprint("t", t.names)
}

func (t *trial) out(results ...*graph.Tensor) {
	for _, x := range results {
		t.Output(t.name(), x)
	}
}

func (t *trial) random(typ graph.Type, shape ...int64) *graph.Tensor {
	data := make([]byte, packedAt(place{}, typ, shape...).span())
	quant.Random(typ, data, t.rng, 1)
	return t.Constant(t.name(), graph.Data{Type: typ, Shape: shape, Bytes: data})
}

func (t *trial) floats(shape ...int64) *graph.Tensor { return t.random(graph.F32, shape...) }

func (t *trial) ints(values []int32, shape ...int64) *graph.Tensor {
	return t.Constant(t.name(), graph.Ints(values, shape...))
}

func (t *trial) filled(value float32, shape ...int64) *graph.Tensor {
	return t.Constant(t.name(), graph.Floats(slices.Repeat([]float32{value}, int(packedAt(place{}, graph.F32, shape...).shape.Elements())), shape...))
}

// counting is from, from + 1 and so on.
func (t *trial) counting(from int32, shape ...int64) *graph.Tensor {
	values := make([]int32, packedAt(place{}, graph.I32, shape...).shape.Elements())
	for i := range values {
		values[i] = from + int32(i)
	}
	return t.ints(values, shape...)
}

// op tries every way in which an operation is lowered, but for the kernels of particular shapes.
func (t *trial) op(op graph.Op, typ graph.Type) {
	x := t.floats(trialWidth, trialRows)
	switch op {
	case graph.OpCopy:
		t.copies(typ)
	case graph.OpConcat:
		t.out(x.Concat(x, 0))
	case graph.OpGetRows:
		t.out(t.random(typ, trialWidth, 8).GetRows(t.counting(2, 3)))
	case graph.OpSetRows:
		t.out(t.State(t.name(), typ, trialWidth, 2*trialRows).SetRows(x, t.counting(1, trialRows)))
	case graph.OpAdd, graph.OpSub, graph.OpMul, graph.OpDiv:
		t.out(t.Apply(op, graph.Attrs{}, t.floats(trialWidth), x))
	case graph.OpSwiGLU:
		t.out(x.SwiGLU(x))
	case graph.OpScale:
		t.out(x.Scale(2, 1))
	case graph.OpClamp:
		t.out(x.Clamp(t.Constant(t.name(), graph.Floats([]float32{-0.1, 0.2}))))
	case graph.OpSqrt:
		t.out(t.filled(2, trialWidth).Sqrt())
	case graph.OpRMSNorm:
		t.out(x.RMSNorm(t.floats(trialWidth), 1e-5))
	case graph.OpLayerNorm:
		t.out(x.LayerNorm(t.floats(trialWidth), t.floats(trialWidth), 1e-5))
	case graph.OpSinkhorn:
		t.out(t.floats(4, 4, 2).Sinkhorn(2, 1e-6))
	case graph.OpTopK, graph.OpArgmax:
		t.choices(op)
	case graph.OpGather:
		t.out(x.Gather(t.counting(0, 3, trialRows)))
	case graph.OpSteer:
		t.out(t.floats(64, 2).Steer(graph.Steering{
			Masks: t.ints([]int32{0x5555, -2}, 2, 1), MaskOfRow: t.ints([]int32{-1, 0}), Places: t.ints([]int32{3, 0}, 2, 1), Changes: t.filled(9, 2, 1),
		}))
	default:
		t.layerOp(op, typ, x)
	}
}

func (t *trial) layerOp(op graph.Op, typ graph.Type, x *graph.Tensor) {
	const size, heads = 32, 2
	switch op {
	case graph.OpMatMul:
		t.out(t.MatMul(t.random(typ, trialWidth, 32), t.floats(trialWidth)))
	case graph.OpMatMulExperts: // of many rows, for which a GPU may have too little shared memory
		chosen := t.ints(slices.Repeat([]int32{3, 1}, trialRows), 2, trialRows)
		t.out(t.MatMulExperts(t.random(typ, trialWidth, 32, 4), x.Reshape(trialWidth, 1, trialRows), chosen))
	case graph.OpMix:
		t.out(t.floats(trialWidth, 3, 2).Mix(t.floats(3, 2)))
	case graph.OpRoPE:
		for _, rows := range []int64{1, 3} {
			t.out(t.floats(64, 2, rows).RoPE(t.counting(5, rows), t.floats(16), true), t.floats(64, 2, rows).RoPE(t.counting(5, rows), t.floats(32), false))
		}
	case graph.OpAttention:
		t.attend(head{KeySize: size, ValueSize: size, Cache: typ, SoftCap: true, Sinks: true}, heads, 1)
	case graph.OpMaskedAttention:
		t.out(t.MaskedAttention(t.floats(size, 3, heads), t.random(graph.F16, size, 5, 1), t.random(graph.F16, size, 5, 1), t.random(graph.F16, 5, 3), 0.1))
	case graph.OpCausalConv:
		state := t.State(t.name(), graph.F32, trialWidth, 3, 2)
		t.recur(func(rows int64, loads, stores *graph.Tensor) *graph.Tensor {
			return t.CausalConv(graph.CausalConv{X: t.floats(trialWidth, rows), Weights: t.floats(4, trialWidth), State: state, Loads: loads, Stores: stores})
		})
	case graph.OpLinearAttention:
		t.linear(recurrence{Delta: true, KeySize: 8, ValueSize: 8})
	case graph.OpIndexer:
		// Only the order of the scores matters, and these leave no doubt of it.
		keys := make([]float32, size*trialRows)
		for i := range keys {
			keys[i] = float32(i / size * 7 % trialRows)
		}
		t.out(t.Indexer(graph.Indexer{
			Queries: t.filled(1, size, heads, trialRows), Keys: t.Constant(t.name(), graph.Floats(keys, size, trialRows)),
			Weights: t.filled(1, heads, trialRows), Paging: t.paging(typ, size, 1), Ratio: 1, Count: 4,
		}))
	case graph.OpSparseAttention:
		a := graph.SparseAttention{
			Queries: t.floats(size, heads, trialRows), Keys: t.floats(size, trialRows), Paging: t.paging(typ, size, 2), Ratio: 2, Latent: size, Scale: 0.1, Partial: true,
		}
		a.Prior = t.SparseAttention(a)
		a.Paging, a.Sinks = t.paging(typ, size, 2), t.floats(heads)
		t.out(t.SparseAttention(a))
	case graph.OpCompress:
		t.out(t.Compress(graph.Compress{Gates: x, Values: x, Bias: t.floats(trialWidth, 4), Paging: t.paging(graph.F32, 2*trialWidth, 1), Ratio: 4, Overlap: true}))
	default: // a function of one element or one row
		t.out(t.Apply(op, graph.Attrs{}, x))
	}
}

func (t *trial) copies(typ graph.Type) {
	x := t.counting(0, trialWidth, 4)
	if typ != graph.I32 {
		x = t.random(typ, trialWidth, 4)
	}
	t.out(x.Copy(typ), x.Copy(graph.F32))
	if typ.BlockLen() == 1 {
		t.out(x.Transpose().Copy(typ))
	}
	if slices.Contains(floatTypes, typ) {
		t.out(x.Copy(graph.F32).Copy(typ), x.Copy(graph.F16))
	}
}

// choices has rows as long as a vocabulary, for which back ends have kernels of their own.
func (t *trial) choices(op graph.Op) {
	if logits := t.floats(1<<16, 2); op == graph.OpArgmax {
		t.out(logits.Argmax())
	} else {
		t.out(logits.TopK(64))
	}
}

func (t *trial) paging(typ graph.Type, size, ratio int64) graph.Paging {
	return graph.Paging{
		Cache:     t.EntryCache(t.name(), typ, size, ratio, 1),
		Positions: t.counting(0, trialRows), Sequences: t.ints(make([]int32, trialRows)), Pages: t.ints([]int32{0}),
	}
}

// flash has enough kv heads that the values start at an address that the server takes.
func (t *trial) flash(h head, group int64) {
	kvHeads := int64(1)
	for !h.Latent && h.Cache.RowBytes(h.KeySize*kvHeads)%t.alignment != 0 {
		kvHeads *= 2
	}
	t.attend(h, group*kvHeads, kvHeads)
}

// attend has rows that end a page, and then one row whose pages lie so far apart that they are copied together.
func (t *trial) attend(h head, heads, kvHeads int64) {
	const pages = (sparsest + 1) * spanUnit
	stored := h.ValueSize
	if h.Latent {
		stored = 0
	}
	a := graph.Attention{Cache: t.KVCache(t.name(), h.Cache, h.KeySize, stored, kvHeads, pages), Pages: t.ints([]int32{0, pages - 1}), Scale: 0.1}
	if h.SoftCap {
		a.SoftCap = 0.5
	}
	if h.Sinks {
		a.Sinks = t.filled(2, heads)
	}
	for _, rows := range []rowRange{{graph.PageSize - trialRows, trialRows}, {graph.PageSize, 1}} {
		a.Queries, a.Keys = t.floats(h.KeySize, heads, rows.count), t.floats(h.KeySize, kvHeads, rows.count)
		if a.Latent = h.ValueSize - stored; !h.Latent {
			a.Values = t.floats(h.ValueSize, kvHeads, rows.count)
		}
		a.Positions, a.Sequences = t.counting(int32(rows.first), rows.count), t.ints(make([]int32, rows.count))
		t.out(t.Attention(a))
	}
}

// recur has a prompt, and then one row that goes on from it.
func (t *trial) recur(build func(rows int64, loads, stores *graph.Tensor) *graph.Tensor) {
	loads, stores := slices.Repeat([]int32{graph.LoadPrevious}, trialRows), slices.Repeat([]int32{graph.StoreNone}, trialRows)
	loads[0], stores[trialRows-1] = graph.LoadZeros, 1
	t.out(build(trialRows, t.ints(loads), t.ints(stores)), build(1, t.ints([]int32{1}), t.ints([]int32{0})))
}

func (t *trial) linear(kind recurrence) {
	const heads, keyHeads = 4, 2
	state := t.State(t.name(), graph.F32, graph.Dim(kind.ValueSize), graph.Dim(kind.KeySize), heads, 2)
	t.recur(func(rows int64, loads, stores *graph.Tensor) *graph.Tensor {
		a := graph.LinearAttention{
			Queries: t.floats(kind.KeySize, keyHeads, rows), Keys: t.floats(kind.KeySize, keyHeads, rows), Values: t.floats(kind.ValueSize, heads, rows),
			State: state, Loads: loads, Stores: stores, Decay: t.filled(-0.2, heads, rows),
		}
		if kind.Delta {
			a.Beta = t.filled(1/float32(kind.KeySize), heads, rows)
		}
		return t.LinearAttention(a)
	})
}

// oddLayouts has quantised tensors that start between alignments, and one with gaps.
func (t *trial) oddLayouts() {
	w := t.random(graph.Q8_0, 96, 4).Slice(0, 32, 64)
	t.out(t.MatMul(w, t.floats(64)), t.MatMul(w, t.floats(64, trialRows)), w.GetRows(t.counting(1, 2)), w.Copy(graph.F32))
	t.attend(head{KeySize: 64, ValueSize: 64, Cache: graph.Q8_0}, 1, 1)
}
