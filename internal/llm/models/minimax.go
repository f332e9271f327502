package models

import (
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// MiniMax M2 and its updates: experts in every layer, and one norm over all heads of the queries, and of the keys.
func init() {
	register(family{
		arch: "minimax-m2", modelTypes: []string{"minimax_m2"},
		settings: newMiniMax,
		aliases:  map[string]string{"num_mtp_modules": "num_nextn_predict_layers"},
		// No layer is dense or shared, so nothing reads those sizes.
		harmless: routedHarmless + `|use_mtp|mtp_transformer_layers|mlp_intermediate_size|shared_moe_mode|use_routing_bias`,
		names:    llamaNames.With(routingNames),
		tiny: map[string]Shape{"minimax-m2": tinyWith(func(s *Shape) {
			s.HeadDim, s.FeedForward, s.Experts, s.ExpertsUsed, s.Optional, s.Keys = 32, 32, 8, 3, routerBias, minimaxKeys
		})},
		presets: map[string]Shape{"minimax-m2": {
			Layers: 62, Width: 3072, FeedForward: 1536, Heads: 48, KVHeads: 8, HeadDim: 128, Experts: 256, ExpertsUsed: 8,
			Vocab: 200064, Merges: 199744, Context: 196608, Optional: routerBias, Keys: minimaxKeys,
		}},
	})
}

func minimaxKeys(s Shape, k Keys) {
	k.Int("expert_feed_forward_length", s.FeedForward)
	k.Int("expert_gating_func", 2)
	k.Int("rope.dimension_count", s.HeadDim/2)
	k.Float("rope.freq_base", 5e6)
}

type minimax struct {
	common
	headSettings
	ropeSettings
	routedLayers
	RotatedDim    int64          `hf:"rotary_dim"`
	AttentionKind int            `hf:"attn_type_list" range:"1,1"` // 0 is M1's linear attention
	_             modelfile.Only `hf:"use_qk_norm" only:"true"`
	_             modelfile.Only `hf:"qk_norm_type" only:"per_layer"`
	_             modelfile.Only `hf:"sliding_window"`
	_             modelfile.Only `hf:"shared_intermediate_size" only:"0"`
	_             modelfile.Only `hf:"layernorm_full_attention_beta" only:"1"`
	_             modelfile.Only `hf:"layernorm_linear_attention_beta" only:"1"`
	_             modelfile.Only `hf:"layernorm_mlp_beta" only:"1"`

	attention nn.Attention
}

func newMiniMax(f *modelfile.File) architecture {
	m := &minimax{AttentionKind: 1}
	if m.Epsilon, m.Scoring, m.Normalise = 1e-6, "sigmoid", true; f.IsFolder {
		m.KVHeads, m.HeadDim, m.RopeBase, m.Experts, m.ExpertsUsed = 8, 128, 5e6, 256, 8
	}
	return m
}

func (m *minimax) prepare(f *modelfile.File) (err error) {
	if m.attention, err = m.heads(m.Width); err != nil {
		return err
	}
	if f.IsFolder && m.RotatedShare == 0 {
		m.RopeDims = m.RotatedDim
	}
	if m.attention.Rope, err = m.rope(f, &m.Config, m.attention.HeadDim); err != nil {
		return err
	}
	return m.prepareExperts(f, m.Layers)
}

func (m *minimax) forward(s nn.Scope) *graph.Tensor {
	x, a := s.Embed(), m.attention
	for l := range s.Blocks() {
		q, k, v := l.QKV(a, l.RMSNorm("attn_norm", x))
		q, k = l.Rotate(a.Rope, normAcrossHeads(l, "attn_q_norm", q)), l.Rotate(a.Rope, normAcrossHeads(l, "attn_k_norm", k))
		x = l.Residual("attn_out", x, l.Linear("attn_output", l.Prune(nn.JoinHeads(l.Attend(a, q, k, v))), m.Width))
		x = l.Residual("out", x, m.feedForward(l, l.RMSNorm("ffn_norm", x)))
	}
	return s.Output(s.RMSNorm("output_norm", x))
}

// normAcrossHeads is an RMS norm of all of a row's heads together. It takes the mean square
// of each head first, so that workers who share the heads exchange only those.
func normAcrossHeads(l nn.Scope, module string, x *graph.Tensor) *graph.Tensor {
	size, heads, rows := x.Shape()[0], x.Shape()[1], x.Shape()[2]
	gains := l.Weight(module+".weight", nn.Gain, size.Max()*heads.Max()).Reshape(size, heads)
	root := x.Mul(x).Mean().Reshape(heads, rows).Mean().Scale(1, l.Epsilon).Sqrt()
	return l.Name(module, x.Div(root.Reshape(1, 1, rows)).Mul(gains))
}
