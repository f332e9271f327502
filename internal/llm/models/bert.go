package models

import (
	"cmp"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// BERT is an encoder: each row sees its whole text, and the norms follow the sums.
func init() {
	register(family{
		arch: "bert", modelTypes: []string{"bert"},
		settings: func(*modelfile.File) architecture {
			return &bert{common: common{Config: nn.Config{Epsilon: 1e-12, Pooling: modelfile.MeanPooling, Bidirectional: true}}}
		},
		harmless: `type_vocab_size`, // the tensor shows it
		names: modelfile.Names{
			"embeddings.word_embeddings":                 "token_embd",
			"embeddings.position_embeddings":             "position_embd",
			"embeddings.token_type_embeddings":           "token_types",
			"embeddings.LayerNorm":                       "token_embd_norm",
			"encoder.layer.#.attention.self.query":       "blk.#.attn_q",
			"encoder.layer.#.attention.self.key":         "blk.#.attn_k",
			"encoder.layer.#.attention.self.value":       "blk.#.attn_v",
			"encoder.layer.#.attention.output.dense":     "blk.#.attn_output",
			"encoder.layer.#.attention.output.LayerNorm": "blk.#.attn_output_norm",
			"encoder.layer.#.intermediate.dense":         "blk.#.ffn_up",
			"encoder.layer.#.output.dense":               "blk.#.ffn_down",
			"encoder.layer.#.output.LayerNorm":           "blk.#.layer_output_norm",
		},
		skipped: `(bert\.)?pooler\..*|cls\..*`, // heads for pretraining
		tiny: map[string]Shape{"bert": tinyWith(func(s *Shape) {
			s.KVHeads, s.Context, s.Pooling, s.Optional = s.Heads, 512, modelfile.MeanPooling, `token_types\.weight|blk\..*\.bias`
			s.Keys = func(s Shape, k Keys) {
				layerNormKeys(s, k)
				k.Bool("attention.causal", false)
			}
		})},
	})
}

type bert struct {
	common
	headSettings
	FeedForward int64          `gguf:"feed_forward_length" hf:"intermediate_size" range:"1,4194304"`
	_           modelfile.Only `hf:"hidden_act" only:"gelu"`
	_           modelfile.Only `hf:"position_embedding_type" only:"absolute"`
	_           modelfile.Only `hf:"is_decoder" only:"false"`
	_           modelfile.Only `hf:"add_cross_attention" only:"false"`

	attention  nn.Attention
	tokenTypes int64
}

func (m *bert) prepare(f *modelfile.File) (err error) {
	if t, ok := f.Tensors["token_types.weight"]; ok {
		m.tokenTypes = t.Len() / m.Width
	}
	m.attention, err = m.heads(m.Width)
	return err
}

func (m *bert) forward(s nn.Scope) *graph.Tensor {
	x := s.Embed()
	if s.Has("token_types.weight") { // a lone text is all of the first type
		x = x.Add(s.Rows(s.Take("token_types.weight", nn.Exact, m.Width, cmp.Or(m.tokenTypes, 2)), "token_types.weight", 1, 0))
	}
	x = s.LayerNorm("token_embd_norm", x.Add(s.Weight("position_embd.weight", nn.AsStored, m.Width, m.Context).GetRows(s.Positions)))
	for l := range s.Blocks() {
		x = l.LayerNorm("attn_output_norm", l.Residual("attn_out", x, l.SelfAttention(m.attention, x)))
		h := l.Linear("ffn_down", l.Linear("ffn_up", x, m.FeedForward).GELUErf(), m.Width)
		x = l.LayerNorm("layer_output_norm", l.Residual("out", x, h))
	}
	return s.Output(x)
}
