package graph

import (
	"math"
	"testing"
)

type recipe func(s sketch) *Tensor

// results holds a valid use of every operation, and what it gives.
var results = []struct {
	want  string
	build recipe
}{
	{"q4_k [256, 2]", func(s sketch) *Tensor { return s.Weight("w", nil, Q4_K, 256, 2) }},
	{"f32 [4, 3, ≤8]", func(s sketch) *Tensor { return s.f32(12, s.rows).Reshape(4, 3, s.rows) }},
	{"i32 [4, 2, 3]", func(s sketch) *Tensor { return s.i32(2, 3, 4).Permute(2, 0, 1) }},
	{"q8_0 [32, 2]", func(s sketch) *Tensor { return s.in(Q8_0, 96, 2).Slice(0, 64, 32) }},
	{"f32 [2, 3]", func(s sketch) *Tensor { return s.f32(12).View(8, []Dim{2, 3}, []int64{4, 16}) }},
	{"f32 [32]", func(s sketch) *Tensor { return s.in(Q4_0, 32).Copy(F32) }},
	{"bf16 [3]", func(s sketch) *Tensor { return s.in(F16, 3).Copy(BF16) }},
	{"f32 [7, ≤8]", func(s sketch) *Tensor { return s.f32(3, s.rows).Concat(s.f32(4, s.rows), 0) }},
	{"f32 [32, ≤8]", func(s sketch) *Tensor { return s.in(Q8_0, 32, 5).GetRows(s.i32(s.rows)) }},
	{"f16 [4, 5]", func(s sketch) *Tensor { return s.State("s", F16, 4, 5).SetRows(s.f32(4, 2), s.i32(2)) }},
	{"f32 [2, 3]", func(s sketch) *Tensor { return s.f32(9, 3).Gather(s.i32(2, 3)) }},
	{"f32 [4, ≤8]", func(s sketch) *Tensor { x := s.f32(1, s.rows); return s.f32(4).Add(x).Sub(x).Mul(x).Div(x) }},
	{"f32 [4, 2]", func(s sketch) *Tensor { x := s.f32(4, 2); return x.Scale(2, 1).ReLU().GELU().SiLU().Tanh().SwiGLU(x) }},
	{"f32 [1, 2]", func(s sketch) *Tensor { return s.f32(4, 2).Softmax().Sum().Mean().LogSumExp() }},
	{"i32 [1, ≤8]", func(s sketch) *Tensor { return s.f32(4, s.rows).Argmax() }},
	{"i32 [1024, 2]", func(s sketch) *Tensor { return s.f32(2000, 2).TopK(MaxTopK) }},
	{"f32 [4, 2]", func(s sketch) *Tensor { return s.f32(4, 2).RMSNorm(nil, 0).LayerNorm(s.f32(4), s.f32(4), 1e-5) }},
	{"f32 [5, ≤8, 6]", func(s sketch) *Tensor { return s.MatMul(s.in(Q4_0, 32, 5, 2), s.f32(32, s.rows, 6)) }},
	{"f32 [8, 2, ≤8]", func(s sketch) *Tensor { return s.f32(8, 2, s.rows).RoPE(s.i32(s.rows), s.f32(3), true) }},
	{"f32 [16, 4, ≤8]", func(s sketch) *Tensor { return s.attention(func(a *Attention) { a.Window = 9 }) }},
	{"f32 [9, ≤8]", func(s sketch) *Tensor { return s.f32(2, s.rows).Sqrt().Exp().Erf().Step().Scatter(s.i32(2, s.rows), 9) }},
	{"f32 [7, 5, 4, ≤8]", func(s sketch) *Tensor { return s.Conv2D(s.f32(3, 2, 3, 4), s.f32(9, 6, 3, s.rows), Patches{}) }},
	{"f32 [9, 6, 3]", func(s sketch) *Tensor { return s.f32(18, 7, 5).Col2Im(Patches{Kernel: [2]int64{3, 2}}, 9, 6) }},
	{"f32 [2, 1, 3]", func(s sketch) *Tensor {
		p := Patches{Kernel: [2]int64{2, 2}}
		return s.f32(9, 6, 3).MaxPool(p).AvgPool(p)
	}},
	{"f32 [16, 4, ≤8]", attending(func(_ sketch, a *Attention) { a.Bidirectional = true })},
	{"f32 [32, 4, ≤8]", attending(func(s sketch, a *Attention) {
		a.Queries, a.Keys, a.Values, a.Cache = s.f32(32, 4, s.rows), s.f32(32, 2, s.rows), s.f32(32, 2, s.rows), s.Cache("bytes", Q8_0, 32, 2, 3)
	})},
	{"f32 [4, ≤8]", func(s sketch) *Tensor { return s.f32(4, s.rows).GELUErf().Sigmoid().Softplus() }},
	{"f32 [32, 2, ≤8]", func(s sketch) *Tensor { return s.f32(32, 5).GetRows(s.i32(2, s.rows)) }},
	{"f32 [8, 4, ≤8]", attending(func(s sketch, a *Attention) {
		a.Values, a.Cache = s.f32(8, 2, s.rows), s.KVCache("narrow", F16, 16, 8, 2, 3)
	})},
	{"f32 [12, 4, ≤8]", attending(func(s sketch, a *Attention) {
		a.Values, a.Latent, a.Cache = nil, 12, s.KVCache("latent", F16, 16, 0, 2, 3)
		s.Attention(*a)
		a.Keys, a.Sinks, a.Last, a.SoftCap, a.Window = nil, s.f32(4), s.i32(s.rows), 30, 5
	})},
	{"i32 [2048, ≤8]", indexing(func(sketch, *Indexer) {})},
	{"f32 [13, 4, ≤8]", attendingSparsely(func(s sketch, a *SparseAttention) {
		a.Selected, a.Sinks, a.Prior, a.Partial = s.i32(7, s.rows), s.f32(4), s.f32(13, 4, s.rows), true
	})},
	{"f32 [3, ≤8]", compressing(func(_ sketch, c *Compress) { c.Overlap = true })},
	{"f32 [4, 4, ≤8]", func(s sketch) *Tensor { return s.f32(4, 4, s.rows).Sinkhorn(20, 1e-6) }},
	{"f32 [6, ≤8]", convolving(func(sketch, *CausalConv) {})},
	{"f32 [6, 4, ≤8]", recurring(func(s sketch, a *LinearAttention) { a.Beta, a.Tiled = s.f32(4, s.rows), true })},
	{"f32 [5, 2, ≤8]", func(s sketch) *Tensor {
		return s.MatMulExperts(s.in(Q4_0, 32, 5, 7), s.f32(32, 1, s.rows), s.i32(2, s.rows))
	}},
	{"f32 [5, 2, 3]", func(s sketch) *Tensor { return s.MatMulExperts(s.f32(4, 5, 7), s.f32(4, 2, 3), s.i32(2, 3)) }},
	{"f32 [5, ≤8]", func(s sketch) *Tensor { return s.f32(5, 2, s.rows).Mix(s.f32(2, s.rows)) }},
	{"f32 [40, ≤8]", steering(func(_ sketch, with *Steering) { with.Start = 32 })},
	{"f32 [4, 6, ≤8]", func(s sketch) *Tensor { return s.masked(s.in(F16, 8, 5, 2), s.in(F16, 4, 5, 2), s.in(F16, 5, s.rows)) }},
	{"i32 [9, ≤8]", func(s sketch) *Tensor { return s.f32(9, s.rows).Clamp(s.f32(2)).Round() }},
	{"q8_0 [32, 7]", func(s sketch) *Tensor { return s.in(Q8_0, 32, 7).QuantizeRows(s.f32(32, s.rows), s.i32(s.rows)) }},
}

func graphOf(build recipe) (*Graph, error) {
	s := newSketch()
	s.Output("y", build(s))
	return s.Build()
}

func TestEveryOperationDerivesItsTypeAndShape(t *testing.T) {
	seen := map[Op]bool{}
	for _, c := range results {
		g := must(graphOf(c.build))
		if got := describe(g.Node(-1)); got != c.want {
			t.Errorf("%s gives %s, want %s", opsOf(g), got, c.want)
		}
		for _, n := range g.Nodes() {
			seen[n.Op()] = true
		}
	}
	for _, op := range Ops() {
		if !seen[op] && op.Formula() == nil {
			t.Errorf("no case uses %s", op)
		}
	}
}

func view(offset int64, dims []Dim, strides ...int64) recipe {
	return func(s sketch) *Tensor { return s.f32(12).View(offset, dims, strides) }
}

func attending(change func(sketch, *Attention)) recipe {
	return func(s sketch) *Tensor { return s.attention(func(a *Attention) { change(s, a) }) }
}

// convolving is valid until change spoils it.
func convolving(change func(sketch, *CausalConv)) recipe {
	return func(s sketch) *Tensor {
		c := CausalConv{X: s.f32(6, s.rows), Weights: s.f32(4, 6), State: s.State("s", F32, 6, 3, 5), Loads: s.i32(s.rows), Stores: s.i32(s.rows)}
		change(s, &c)
		return s.CausalConv(c)
	}
}

// recurring is valid until change spoils it.
func recurring(change func(sketch, *LinearAttention)) recipe {
	return func(s sketch) *Tensor {
		a := LinearAttention{
			Queries: s.f32(8, 2, s.rows), Keys: s.f32(8, 2, s.rows), Values: s.f32(6, 4, s.rows), Decay: s.f32(4, s.rows),
			State: s.State("s", F32, 6, 8, 4, 5), Loads: s.i32(s.rows), Stores: s.i32(s.rows),
		}
		change(s, &a)
		return s.LinearAttention(a)
	}
}

func (s sketch) masked(keys, values, mask *Tensor) *Tensor {
	return s.MaskedAttention(s.f32(8, s.rows, 6), keys, values, mask, 1)
}

// steering is valid until change spoils it.
func steering(change func(sketch, *Steering)) recipe {
	return func(s sketch) *Tensor {
		with := Steering{Masks: s.i32(3, 2), MaskOfRow: s.i32(s.rows), Places: s.i32(2, 6), Changes: s.f32(2, 6)}
		change(s, &with)
		return s.f32(40, s.rows).Steer(with)
	}
}

var refusals = []struct {
	want  string
	build recipe
}{
	{"5 dimensions", func(s sketch) *Tensor { return s.f32(1, 1, 1, 1, 1) }},
	{"a dimension of 0", func(s sketch) *Tensor { return s.f32(4, 0) }},
	{"a dimension of -1", func(s sketch) *Tensor { return s.f32(-1) }},
	{"a dimension of 2147483648", func(s sketch) *Tensor { return s.f32(1 << 31) }},
	{"limit of 256 GiB", func(s sketch) *Tensor { return s.f32(1<<18, 1<<18+1) }},
	{"limit of 256 GiB", func(s sketch) *Tensor { return s.f32(1<<16, 1<<16, 1<<16, 1<<16) }}, // 0 in 64 bits
	{"limit of 256 GiB", func(s sketch) *Tensor { return s.f32(1 << 30).Add(s.f32(1, 1<<30)) }},
	{"unknown type(99)", func(s sketch) *Tensor { return s.in(99, 4) }},
	{"not whole q8_0 blocks", func(s sketch) *Tensor { return s.in(Q8_0, 33) }},
	{"not whole q8_0 blocks", func(s sketch) *Tensor { return s.in(Q8_0, s.Param("n", 32)) }},
	{"cannot depend on a parameter", func(s sketch) *Tensor { return s.State("s", F32, s.rows) }},
	{"parameter of another graph", func(s sketch) *Tensor { return s.f32(NewBuilder().Param("rows", 9)) }},
	{"parameter of another graph", func(s sketch) *Tensor { return s.f32(math.MaxInt64) }},

	{"the elements must match", func(s sketch) *Tensor { return s.f32(12).Reshape(5, 2) }},
	{"a dimension of its own", func(s sketch) *Tensor { return s.f32(2, s.rows).Reshape(16) }},
	{"a dimension of its own", func(s sketch) *Tensor { return s.f32(2, s.rows).Reshape(s.rows, 2) }},
	{"a dimension of -3", func(s sketch) *Tensor { return s.f32(12).Reshape(-3, -4) }},
	{"each of the first axes once", func(s sketch) *Tensor { return s.f32(2, 3).Permute(1, 1) }},
	{"each of the first axes once", func(s sketch) *Tensor { return s.f32(2, 3).Permute(-1, 0) }},
	{"an order of 5 axes", func(s sketch) *Tensor { return s.f32(2).Permute(0, 1, 2, 3, 4) }},
	{"innermost axis of q8_0 data cannot move", func(s sketch) *Tensor { return s.in(Q8_0, 32, 32).Transpose() }},
	{"axis is 4", func(s sketch) *Tensor { return s.f32(4).Slice(4, 0, 1) }},
	{"axis is -1", func(s sketch) *Tensor { return s.f32(4).Slice(-1, 0, 1) }},
	{"axis 1 cannot be a parameter", func(s sketch) *Tensor { return s.f32(4, s.rows).Slice(1, 0, 1) }},
	{"leave axis 0", func(s sketch) *Tensor { return s.f32(4).Slice(0, 3, 2) }},
	{"leave axis 0", func(s sketch) *Tensor { return s.f32(4).Slice(0, -1, 2) }},
	{"leave axis 0", func(s sketch) *Tensor { return s.f32(4).Slice(0, 0, 0) }},
	{"leave axis 0", func(s sketch) *Tensor { return s.f32(4).Slice(0, math.MaxInt64, 2) }},
	{"inside a q8_0 block", func(s sketch) *Tensor { return s.in(Q8_0, 64).Slice(0, 1, 32) }},
	{"not whole q8_0 blocks", func(s sketch) *Tensor { return s.in(Q8_0, 64).Slice(0, 0, 33) }},
	{"leaves its tensor of 48 bytes", view(4, []Dim{12}, 4)},
	{"leaves its tensor", view(48, []Dim{1}, 4)},
	{"leaves its tensor", view(-4, []Dim{2}, 4)},
	{"leaves its tensor", view(8, []Dim{2}, -4)},
	{"leaves its tensor", view(0, []Dim{4, 3}, 4, 20)},
	{"leaves its tensor", view(0, []Dim{4, 1}, 4, 1<<40)},
	{"leaves its tensor", view(0, []Dim{1, 5}, 4, 1<<62)}, // 4 × 2⁶² is 0 in 64 bits
	{"not a multiple of f32's 4 bytes", view(2, []Dim{2}, 4)},
	{"1 strides for 2 dimensions", view(0, []Dim{2, 2}, 4)},
	{"quantised data must be contiguous", func(s sketch) *Tensor { return s.in(Q8_0, 128).View(0, []Dim{64}, []int64{68}) }},

	{"cannot convert f32 to q4_0", func(s sketch) *Tensor { return s.f32(32).Copy(Q4_0) }},
	{"cannot convert f32 to i32", func(s sketch) *Tensor { return s.f32(32).Copy(I32) }},
	{"must be f32 [3, 5], not f32 [4, 5]", func(s sketch) *Tensor { return s.f32(3, 2).Concat(s.f32(4, 5), 1) }},
	{"axis 0 cannot be a parameter", func(s sketch) *Tensor { return s.f32(3).Concat(s.f32(s.rows), 0) }},
	{"a dimension of 2147483648", func(s sketch) *Tensor { return s.f32(1<<30).Concat(s.f32(1<<30), 0) }},
	{"the table must be a matrix", func(s sketch) *Tensor { return s.f32(2, 2, 2).GetRows(s.i32(1)) }},
	{"the table must be a matrix", func(s sketch) *Tensor { return s.i32(2, 2).GetRows(s.i32(1)) }},
	{"the indices must be i32 [3]", func(s sketch) *Tensor { return s.f32(2, 2).GetRows(s.f32(3)) }},
	{"the indices must be i32 [3]", func(s sketch) *Tensor { return s.f32(2, 2).SetRows(s.f32(2, 3), s.i32(3, 2)) }},
	{"the table must be f32, f16 or bf16", func(s sketch) *Tensor { return s.in(Q8_0, 32).SetRows(s.f32(32), s.i32(1)) }},
	{"the rows must be f32 [2, 3]", func(s sketch) *Tensor { return s.f32(2, 5).SetRows(s.f32(2, 4), s.i32(3)) }},
	{"part of the table", func(s sketch) *Tensor { x := s.State("s", F32, 2, 5); return x.SetRows(x.Slice(1, 0, 1), s.i32(1)) }},
	{"state with contiguous rows", func(s sketch) *Tensor { return s.State("s", F32, 2, 2).Transpose().SetRows(s.f32(2), s.i32(1)) }},
	{"the indices must be i32 [2, 3]", func(s sketch) *Tensor { return s.f32(9, 3).Gather(s.i32(2, 4)) }},
	{"must be q8_0 or q4_0", func(s sketch) *Tensor { return s.in(Q5_0, 32, 7).QuantizeRows(s.f32(32), s.i32(1)) }},
	{"the rows must be f32 [32, 2]", func(s sketch) *Tensor { return s.in(Q8_0, 32, 7).QuantizeRows(s.f32(64, 2), s.i32(2)) }},
	{"the indices must be i32 [2, 3]", func(s sketch) *Tensor { return s.f32(2, 3).Scatter(s.i32(2), 9) }},
	{"a dimension of -9", func(s sketch) *Tensor { return s.f32(2).Scatter(s.i32(2), -9) }},
	{"parameter of another graph", func(s sketch) *Tensor { return s.f32(2).Scatter(s.i32(2), math.MaxInt64) }},

	{"the bounds must be f32 [2]", func(s sketch) *Tensor { return s.f32(9).Clamp(s.f32(1)) }},
	{"do not broadcast", func(s sketch) *Tensor { return s.f32(4, 8).Add(s.f32(4, s.rows)) }},
	{"the first operand must be f32, not f16", func(s sketch) *Tensor { return s.in(F16, 4).ReLU() }},
	{"the second operand must be f32, not i32", func(s sketch) *Tensor { return s.f32(4).Mul(s.i32(4)) }},
	{"the second operand must be f32 [4]", func(s sketch) *Tensor { return s.f32(4).SwiGLU(s.f32(1)) }},
	{"must be finite", func(s sketch) *Tensor { return s.f32(4).Scale(float32(math.Inf(1)), 0) }},
	{"must be finite", func(s sketch) *Tensor { return s.f32(4).RMSNorm(nil, float32(math.NaN())) }},
	{"count is 0", func(s sketch) *Tensor { return s.f32(4).TopK(0) }},
	{"from 1 to 4", func(s sketch) *Tensor { return s.f32(4).TopK(5) }},
	{"from 1 to 1024", func(s sketch) *Tensor { return s.f32(2000).TopK(MaxTopK + 1) }},
	{"a row cannot be a parameter", func(s sketch) *Tensor { return s.f32(s.rows).TopK(1) }},
	{"cannot be negative", func(s sketch) *Tensor { return s.f32(4).RMSNorm(nil, -1) }},
	{"the gain must be f32 [4]", func(s sketch) *Tensor { return s.f32(4).RMSNorm(s.f32(3), 0) }},
	{"the bias must be f32 [4]", func(s sketch) *Tensor { return s.f32(4).LayerNorm(s.f32(4), s.f32(4, 2), 0) }},
	{"operand 1 is not a tensor", func(s sketch) *Tensor { return s.f32(4).LayerNorm(nil, s.f32(4), 0) }},

	{"cannot multiply i32 by f32", func(s sketch) *Tensor { return s.MatMul(s.i32(4), s.f32(4)) }},
	{"cannot multiply f32 by f16", func(s sketch) *Tensor { return s.MatMul(s.f32(4), s.in(F16, 4)) }},
	{"rows of one length", func(s sketch) *Tensor { return s.MatMul(s.f32(4, 2), s.f32(2, 4)) }},
	{"dimension 2 of", func(s sketch) *Tensor { return s.MatMul(s.f32(4, 1, 2), s.f32(4, 1, 3)) }},
	{"dimension 3 of", func(s sketch) *Tensor { return s.MatMul(s.f32(4, 1, 1, 2), s.f32(4, 1, 1, s.rows)) }},
	{"cannot rotate 5 pairs", func(s sketch) *Tensor { return s.f32(9).RoPE(s.i32(1), s.f32(5), false) }},
	{"cannot rotate 1 pairs", func(s sketch) *Tensor { return s.f32(8, 1, 1, 2).RoPE(s.i32(1), s.f32(1), false) }},
	{"the positions must be i32 [3]", func(s sketch) *Tensor { return s.f32(8, 1, 3).RoPE(s.i32(2), s.f32(4), false) }},
	{"the frequencies must be f32", func(s sketch) *Tensor { return s.f32(8).RoPE(s.i32(1), s.i32(4), false) }},

	{"head size up to 1024", attending(func(s sketch, a *Attention) { a.Queries = s.f32(MaxHeadSize+1, 4, s.rows) })},
	{"3 kv heads do not divide 4", attending(func(s sketch, a *Attention) { a.Keys = s.f32(16, 3, s.rows) })},
	{"the keys must be", attending(func(s sketch, a *Attention) { a.Keys = s.f32(16, 2, 8) })},
	{"the values must be", attending(func(s sketch, a *Attention) { a.Values = s.f32(16, 1, s.rows) })},
	{"the cache must be f16 [1536, 1, 2, 3]", attending(func(s sketch, a *Attention) { a.Values = s.f32(8, 2, s.rows) })},
	{"a fixed size from 1 to 1024", attending(func(s sketch, a *Attention) { a.Values = s.f32(s.rows, 2, s.rows) })},
	{"either Values or Latent", attending(func(_ sketch, a *Attention) { a.Values = nil })},
	{"either Values or Latent", attending(func(_ sketch, a *Attention) { a.Latent = 8 })},
	{"latent is 17", attending(func(_ sketch, a *Attention) { a.Values, a.Latent = nil, 17 })},
	{"no earlier attention stores", attending(func(_ sketch, a *Attention) { a.Keys, a.Values = nil, nil })},
	{"the sinks must be f32 [4]", attending(func(s sketch, a *Attention) { a.Sinks = s.f32(2) })},
	{"the last positions must be i32", attending(func(s sketch, a *Attention) { a.Last = s.f32(s.rows) })},
	{"cannot have last positions", attending(func(s sketch, a *Attention) { a.Last, a.Bidirectional = s.i32(s.rows), true })},
	{"the soft cap is -1", attending(func(_ sketch, a *Attention) { a.SoftCap = -1 })},
	{"with these attributes it takes 7", func(s sketch) *Tensor { x := s.f32(4); return s.Apply(OpAttention, Attrs{}, x, x, x, x, x) }},
	{"ratio is 0", indexing(func(_ sketch, a *Indexer) { a.Ratio = 0 })},
	{"count is 0", indexing(func(_ sketch, a *Indexer) { a.Count = 0 })},
	{"the cache must be f16 [16, 32, 3]", indexing(func(_ sketch, a *Indexer) { a.Ratio = 2 })},
	{"the weights must be f32 [4", indexing(func(s sketch, a *Indexer) { a.Weights = s.f32(3, s.rows) })},
	{"the keys must be f32 [16", indexing(func(s sketch, a *Indexer) { a.Keys = s.f32(16, 8) })},
	{"the cache must be state", indexing(func(s sketch, a *Indexer) { a.Cache = s.in(F16, 16, 16, 3) })},
	{"latent is 0", attendingSparsely(func(_ sketch, a *SparseAttention) { a.Latent = 0 })},
	{"cannot have a window", attendingSparsely(func(s sketch, a *SparseAttention) { a.Selected, a.Window = s.i32(7, s.rows), 3 })},
	{"the selected entries must be i32", attendingSparsely(func(s sketch, a *SparseAttention) { a.Selected = s.i32(7, 8) })},
	{"the prior must be f32 [13, 4", attendingSparsely(func(s sketch, a *SparseAttention) { a.Prior = s.f32(12, 4, s.rows) })},
	{"the bias must be f32 [6, 5]", compressing(func(_ sketch, c *Compress) { c.Ratio = 5 })},
	{"the gates must be [2 × a size", compressing(func(s sketch, c *Compress) { c.Gates, c.Overlap = s.f32(5, s.rows), true })},
	{"must be square", func(s sketch) *Tensor { return s.f32(4, 3).Sinkhorn(1, 0) }},
	{"kernel from 2 to 16", convolving(func(s sketch, c *CausalConv) { c.Weights = s.f32(1, 6) })},
	{"the weights must be f32 [4, 6]", convolving(func(s sketch, c *CausalConv) { c.Weights = s.f32(4, 5) })},
	{"the state must be f32 [6, 3, 5]", convolving(func(s sketch, c *CausalConv) { c.State = s.State("long", F32, 6, 4, 5) })},
	{"must be a state tensor", convolving(func(s sketch, c *CausalConv) { c.State = s.f32(6, 3, 5) })},
	{"the loads must be i32", convolving(func(s sketch, c *CausalConv) { c.Loads = s.i32(8) })},
	{"the stores must be i32", recurring(func(s sketch, a *LinearAttention) { a.Stores = s.i32(8) })},
	{"2 key heads do not divide 3", recurring(func(s sketch, a *LinearAttention) { a.Values = s.f32(6, 3, s.rows) })},
	{"the keys must be f32 [8, 2", recurring(func(s sketch, a *LinearAttention) { a.Keys = s.f32(8, 4, s.rows) })},
	{"the state must be f32 [6, 8, 4, 5]", recurring(func(s sketch, a *LinearAttention) { a.State = s.State("turned", F32, 8, 6, 4, 5) })},
	{"beta must be f32 [4", recurring(func(s sketch, a *LinearAttention) { a.Beta = s.f32(2, s.rows) })},
	{"the cache must be state", attending(func(s sketch, a *Attention) { a.Cache = s.in(F16, 16*PageSize, 2, 2, 3) })},
	{"the cache must be f16 [", attending(func(s sketch, a *Attention) { a.Cache = s.Cache("small", F16, 8, 2, 3) })},
	{"has the head size", attending(func(s sketch, a *Attention) { a.Cache = s.Cache("wraps", F16, 1<<58+16, 2, 3) })},
	{"the positions must be", attending(func(s sketch, a *Attention) { a.Positions = s.i32(8) })},
	{"the sequences must be", attending(func(s sketch, a *Attention) { a.Sequences = s.f32(s.rows) })},
	{"the pages must be", attending(func(s sketch, a *Attention) { a.Pages = s.i32(2, 2, 2) })},
	{"window is -1", attending(func(_ sketch, a *Attention) { a.Window = -1 })},
	{"the cache is q8_0 and the head size 16", attending(func(s sketch, a *Attention) { a.Cache = s.Cache("bytes", Q8_0, 16, 2, 3) })},
	{"the cache is f32", attending(func(s sketch, a *Attention) { a.Cache = s.Cache("floats", F32, 16, 2, 3) })},
	{"kv heads that divide", func(s sketch) *Tensor { return s.masked(s.in(F16, 8, 5, 4), s.in(F16, 4, 5, 4), nil) }},
	{"the keys must be f16 [8, 5, 2]", func(s sketch) *Tensor { return s.masked(s.in(F16, 7, 5, 2), s.in(F16, 4, 5, 2), nil) }},
	{"the values must be f16 [4, 5, 2]", func(s sketch) *Tensor { return s.masked(s.in(F16, 8, 5, 2), s.in(F16, 4, 4, 2), nil) }},
	{"the mask must be f16 [5, ≤8]", func(s sketch) *Tensor { return s.masked(s.in(F16, 8, 5, 2), s.in(F16, 4, 5, 2), s.in(F16, 4, s.rows)) }},
	{"the mask must be f16 [5, ≤8, 6]", func(s sketch) *Tensor {
		return s.masked(s.in(F16, 8, 5, 2), s.in(F16, 4, 5, 2), s.in(F16, 5, s.rows, 2))
	}},

	{"not i32, but are i32", func(s sketch) *Tensor { return s.MatMulExperts(s.i32(4, 5, 7), s.f32(4), s.i32(2)) }},
	{"of fixed lengths", func(s sketch) *Tensor { return s.MatMulExperts(s.f32(4, 5, s.rows), s.f32(4), s.i32(2)) }},
	{"experts for each row must be fixed", func(s sketch) *Tensor { return s.MatMulExperts(s.f32(4, 5, 7), s.f32(4), s.i32(s.rows)) }},
	{"the chosen experts must be i32", func(s sketch) *Tensor { return s.MatMulExperts(s.f32(4, 5, 7), s.f32(4), s.f32(2)) }},
	{"the input must be f32 [4, 2, 3]", func(s sketch) *Tensor { return s.MatMulExperts(s.f32(4, 5, 7), s.f32(4, 3, 3), s.i32(2, 3)) }},
	{"rows to mix must be fixed", func(s sketch) *Tensor { return s.f32(5, s.rows).Mix(s.f32(s.rows)) }},
	{"the weights must be f32 [2, 3]", func(s sketch) *Tensor { return s.f32(5, 2, 3).Mix(s.f32(3, 2)) }},
	{"start is 16", steering(func(_ sketch, with *Steering) { with.Start = 16 })},
	{"start is -32", steering(func(_ sketch, with *Steering) { with.Start = -32 })},
	{"masks of 3 words do not cover 40 tokens from 64", steering(func(_ sketch, with *Steering) { with.Start = 64 })},
	{"the masks must be i32", steering(func(s sketch, with *Steering) { with.Masks = s.f32(3, 2) })},
	{"the masks of the rows must be", steering(func(s sketch, with *Steering) { with.MaskOfRow = s.i32(8) })},
	{"the places must be i32 [2, 6]", steering(func(s sketch, with *Steering) { with.Places = s.i32(3, 6) })},
	{"the changes must be f32 [2, 6]", steering(func(s sketch, with *Steering) { with.Changes = s.f32(2, 5) })},

	{`unknown operation "fft\n"`, func(s sketch) *Tensor { return s.Apply("fft\n", Attrs{}, s.f32(4)) }},
	{"got 1 operands", func(s sketch) *Tensor { return s.Apply(OpAdd, Attrs{}, s.f32(4)) }},
	{`no attribute "axis"`, func(s sketch) *Tensor { return s.Apply(OpReLU, Attrs{Axis: 1}, s.f32(4)) }},
	{"operand 1 is not a tensor of this graph", func(s sketch) *Tensor { return s.f32(4).Add(newSketch().f32(4)) }},
}

func TestShapeRulesRefuseAndSayWhy(t *testing.T) {
	for _, c := range refusals {
		t.Run(c.want, func(t *testing.T) {
			_, err := graphOf(c.build)
			wantError(t, err, c.want)
		})
	}
}

func TestAliasesKnowTheirPlaceInTheirRoot(t *testing.T) {
	s := newSketch()
	root := s.f32(6, 4)
	n := root.Slice(1, 1, 3).Transpose().Slice(1, 2, 2).node
	if n.Root() != root.node || n.Offset() != 24+8 || n.Strides()[0] != 24 || n.Strides()[1] != 4 || n.Dense() {
		t.Errorf("root %s, offset %d, strides %v, dense %t", n.Root(), n.Offset(), n.Strides(), n.Dense())
	}
}
