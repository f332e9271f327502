package nn

import "github.com/weft/weft/graph"

// LatentAttention is DeepSeek's multi-head latent attention. A token's cache entry is one
// latent vector and one rotated key, for all heads. Keys and values are never expanded
// from it: attn_k_b is applied to the queries instead, and attn_v_b to the result.
type LatentAttention struct {
	Heads     int64
	Rank      int64 // the latent vector's size
	QueryRank int64 // if not 0, the queries too come from a latent vector
	// A head's query has PlainDim values, and then Rope.Dims that rotate.
	PlainDim, ValueDim int64
	Rope               Rope
	Scale              float32 // of the scores
	Temperature        Temperature
}

// LatentAttention is the whole sublayer, from the modules attn_q or attn_q_a to attn_output.
func (s Scope) LatentAttention(a LatentAttention, x *graph.Tensor) *graph.Tensor {
	q, k, _ := s.LatentQK(a, x)
	return s.LatentOutput(a, s.Attend(Attention{Scale: a.Scale, Latent: a.Rank, Temperature: a.Temperature}, q, k, nil), width(x))
}

// LatentQK gives the queries and the single head of keys, both rotated, and the
// queries' latent vectors if they have any.
func (s Scope) LatentQK(a LatentAttention, x *graph.Tensor) (q, k, queryLatent *graph.Tensor) {
	queries, keys := Part{"attn_q", a.Heads * (a.PlainDim + a.Rope.Dims)}, Part{"attn_kv_a_mqa", a.Rank + a.Rope.Dims}
	var h []*graph.Tensor
	if a.QueryRank == 0 {
		h = s.Project("", x, queries, keys)
	} else {
		h = s.Project("", x, Part{"attn_q_a", a.QueryRank}, keys)
		queryLatent = s.RMSNorm("attn_q_a_norm", h[0])
		h[0] = s.Linear("attn_q_b", queryLatent, queries.Size)
	}
	q, k = Heads(h[0], a.Heads), Heads(h[1], 1)
	k = s.RMSNorm("attn_kv_a_norm", k.Slice(0, 0, a.Rank)).Concat(s.Rotate(a.Rope, k.Slice(0, a.Rank, a.Rope.Dims)), 0)
	rotated := s.Rotate(a.Rope, q.Slice(0, a.PlainDim, a.Rope.Dims))
	if gain := a.Rope.Gain; gain != 0 && gain != 1 {
		rotated = rotated.Scale(gain*gain, 0) // for the keys too
	}
	return s.PerHead("attn_k_b", q.Slice(0, 0, a.PlainDim), a.Rank).Concat(rotated, 0), k, queryLatent
}

// LatentOutput expands the result of attention to each head's values, and applies attn_output.
func (s Scope) LatentOutput(a LatentAttention, heads *graph.Tensor, outputs int64) *graph.Tensor {
	return s.Linear("attn_output", s.Prune(JoinHeads(s.PerHead("attn_v_b", heads, a.ValueDim).Copy(graph.F32))), outputs)
}

// PerHead multiplies each head of x by its own matrix.
func (s Scope) PerHead(module string, x *graph.Tensor, outputs int64) *graph.Tensor {
	w := s.Weight(module+".weight", Matrix, width(x), outputs, x.Shape()[1].Max())
	return s.Builder.MatMul(w, x.Permute(0, 2, 1)).Permute(0, 2, 1)
}
