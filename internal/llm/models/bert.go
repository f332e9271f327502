package models

import (
	"cmp"
	"errors"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// BERT is an encoder: each row sees its whole text, and the norms follow the sums.
// RoBERTa and its kin differ only in where their table of positions starts.
func init() {
	const optional = `token_types\.weight|(blk\..*|cls|cls\.output)\.bias`
	reranker := tinyEncoder(optional)
	reranker.Pooling = modelfile.RankPooling
	register(family{
		arch: "bert", modelTypes: []string{"bert", "roberta", "xlm-roberta", "camembert"},
		settings: func(*modelfile.File) architecture { return &bert{encoder: newEncoder(), Padding: 1} },
		// The tensor shows how many types there are. A reranker's score is its logit, whatever activation is suggested.
		harmless: `type_vocab_size|output_past|sbert_ce_default_activation_function|sentence_transformers\..*|tokenizer_class|problem_type|` +
			`directionality|pooler_.*`,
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
			"pooler.dense":                               "pooler",
			"classifier.dense":                           "cls",
			"classifier.out_proj":                        modelfile.Classifier,
			"classifier":                                 modelfile.Classifier,
		},
		skipped: pretrainingHeads,
		tiny:    map[string]Shape{"bert": tinyEncoder(optional), "bert-reranker": reranker},
	})
}

const pretrainingHeads = `(cls\.(predictions|seq_relationship)|lm_head)\..*`

func tinyEncoder(optional string) Shape {
	return tinyWith(func(s *Shape) {
		s.KVHeads, s.Context, s.Pooling, s.Optional = s.Heads, 512, modelfile.MeanPooling, optional
		s.Keys = func(s Shape, k Keys) {
			layerNormKeys(s, k)
			k.Bool("attention.causal", false)
		}
	})
}

// encoder is what BERT shares with its descendants.
type encoder struct {
	common
	headSettings
	FeedForward int64 `gguf:"feed_forward_length" hf:"intermediate_size" range:"1,4194304"`

	attention  nn.Attention
	tokenTypes int64
}

func newEncoder() encoder {
	return encoder{common: common{Config: nn.Config{Epsilon: 1e-12, Pooling: modelfile.MeanPooling, Bidirectional: true}}}
}

func (m *encoder) prepare(f *modelfile.File) (err error) {
	if t, ok := f.Tensors["token_types.weight"]; ok {
		m.tokenTypes = t.Len() / m.Width
	}
	m.attention, err = m.heads(m.Width)
	return err
}

func (m *encoder) embed(s nn.Scope) *graph.Tensor {
	const table = "token_types.weight"
	switch x, types := s.Embed(), cmp.Or(m.tokenTypes, 2); {
	case !s.Has(table):
		return x
	case m.Reranks && types > 1:
		return x.Add(s.Weight(table, nn.Exact, m.Width, types).GetRows(s.TokenTypes()))
	default: // a lone text is all of the first type
		return x.Add(s.Rows(s.Take(table, nn.Exact, m.Width, types), table, 1, 0))
	}
}

func (m *encoder) layers(s nn.Scope, x *graph.Tensor, feedForward func(nn.Scope, *graph.Tensor) *graph.Tensor) *graph.Tensor {
	x = s.LayerNorm("token_embd_norm", x)
	for l := range s.Blocks() {
		x = l.LayerNorm("attn_output_norm", l.Residual("attn_out", x, l.SelfAttention(m.attention, x)))
		x = l.LayerNorm("layer_output_norm", l.Residual("out", x, feedForward(l, x)))
	}
	return s.Output(x)
}

func (m *encoder) feedForward(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	return l.Linear("ffn_down", l.Linear("ffn_up", x, m.FeedForward).GELUErf(), m.Width)
}

type bert struct {
	encoder
	Padding int64          `hf:"pad_token_id" range:"-1,4194304"`
	_       modelfile.Only `hf:"hidden_act" only:"gelu"`
	_       modelfile.Only `hf:"position_embedding_type" only:"absolute"`
	_       modelfile.Only `hf:"is_decoder" only:"false"`
	_       modelfile.Only `hf:"add_cross_attention" only:"false"`
}

const positionTable = "position_embd.weight"

func (m *bert) prepare(f *modelfile.File) (err error) {
	if t := f.Tensors[positionTable]; f.IsFolder && f.Kind != "bert" && len(t.Shape) == 2 {
		first := m.Padding + 1 // RoBERTa counts positions from here
		m.Context -= first
		if f.Tensors[positionTable], err = modelfile.Rows(t, positionTable, m.Context, first); err != nil {
			return err
		}
	}
	return cmp.Or(m.preparePooler(f), m.encoder.prepare(f))
}

// preparePooler puts the layer cls before a reranker's classifier. In BERT that is the
// pooler, which any other model may store but does not use.
func (m *bert) preparePooler(f *modelfile.File) error {
	for _, ending := range []string{".weight", ".bias"} {
		if t, ok := f.Tensors["pooler"+ending]; ok && m.Reranks && f.Kind == "bert" {
			t.Name = "cls" + ending
			f.Tensors[t.Name] = t
		}
		delete(f.Tensors, "pooler"+ending)
	}
	switch has := weights(f.Tensors).Has; {
	case !m.Reranks:
		return nil
	case !f.IsFolder && has(modelfile.Classifier+".weight") && !has("cls.weight"):
		return errors.New("this cross-encoder lost its pooler (cls.weight) in the conversion to GGUF, so its scores would be wrong: use the model's Hugging Face folder or hub name")
	case has("cls.weight") && !has("token_types.weight"):
		return errors.New("this is a DistilBERT classifier, which is not supported: use a BERT or RoBERTa cross-encoder")
	}
	m.Dense = slices.Insert(m.Dense, 0, modelfile.Dense{Name: "cls", Outputs: m.Width, Tanh: true})
	return nil
}

func (m *bert) forward(s nn.Scope) *graph.Tensor {
	return m.layers(s, m.embed(s).Add(s.Weight(positionTable, nn.AsStored, m.Width, m.Context).GetRows(s.Positions)), m.feedForward)
}
