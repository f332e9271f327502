package models

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// DeepSeek V3.2 and GLM-5 are deepseek2 with an indexer, which selects the positions that
// each row attends to. From GLM-5.2 on, most layers share the selection of an earlier one.
func init() {
	names := deepseek2Names.With(modelfile.Names{
		"layers.#.self_attn.indexer.wq_b":         "blk.#.indexer.attn_q_b",
		"layers.#.self_attn.indexer.wk":           "blk.#.indexer.attn_k",
		"layers.#.self_attn.indexer.k_norm":       "blk.#.indexer.k_norm",
		"layers.#.self_attn.indexer.weights_proj": "blk.#.indexer.proj",
	})
	const harmless = deepseek2Harmless + `|index_share_for_mtp_iteration|rope\.dimension_sections`
	register(family{
		arch: "deepseek32", modelTypes: []string{"deepseek_v32"},
		settings: func(f *modelfile.File) architecture { return newDeepSeek32(f) },
		harmless: harmless, names: names, drafts: true,
		tiny:    map[string]Shape{"deepseek32": withIndexer(tinyDeepSeekV3(), tinyIndexer)},
		presets: map[string]Shape{"deepseek-v3.2": withIndexer(deepseekV3(), deepseekIndexer)},
	})
	register(family{
		arch: "glm-dsa", modelTypes: []string{"glm_moe_dsa"},
		settings: newGLMDSA,
		harmless: harmless, names: names, drafts: true,
		tiny:    map[string]Shape{"glm-dsa": tinyGLMDSA()},
		presets: map[string]Shape{"glm-5.2": glm52()},
	})
}

type deepseek32 struct {
	deepseek2
	indexerSettings
	IndexInterleaved bool `hf:"indexer_rope_interleave"`

	// The first of these that a file has says which layers have an indexer of their own.
	Indexed      modelfile.PerLayer[bool]   `gguf:"attention.indexer.types"`
	IndexerTypes modelfile.PerLayer[string] `hf:"indexer_types,index_topk_pattern"` // a list, or a letter for each layer
	IndexPeriod  int                        `hf:"index_topk_freq"`
	IndexOffset  int                        `hf:"index_skip_topk_offset"`

	LayerTypes []string `hf:"layer_types"`

	selects []bool // by layer
}

var deepseekIndexer = indexerSettings{IndexHeads: 64, IndexDim: 128, IndexCount: 2048}

func newDeepSeek32(f *modelfile.File) *deepseek32 {
	m := &deepseek32{deepseek2: *newDeepSeek2(f), IndexOffset: 2}
	if f.IsFolder {
		m.indexerSettings = deepseekIndexer
	} else if f.Kind == "deepseek32" { // llama.cpp does not read the list in this family, and saves it with no layer marked
		f.Settings.Drop("attention.indexer.types")
	}
	return m
}

func newGLMDSA(f *modelfile.File) architecture {
	m := newDeepSeek32(f)
	if m.IndexInterleaved = true; f.IsFolder {
		m.Epsilon, m.QueryRank, m.PlainDim, m.ValueDim, m.Groups, m.GroupsUsed, m.IndexHeads = 1e-5, 2048, 192, 256, 1, 1, 32
	}
	return m
}

// glm52Context tells GLM-5.2 from its forerunners, in a GGUF that does not list the layers with an indexer.
const glm52Context = 1 << 20

func (m *deepseek32) prepare(f *modelfile.File) error {
	if f.Kind == "glm-dsa" && !f.Settings.Has("attention.indexer.types") && m.Context >= glm52Context {
		m.IndexPeriod, m.IndexOffset = 4, 3
	}
	if err := m.findIndexers(f); err != nil {
		return err
	}
	switch {
	case slices.ContainsFunc(m.LayerTypes, func(kind string) bool { return kind != "deepseek_sparse_attention" }):
		return errors.New("layer_types has a kind that is not supported in this family: use a model with deepseek_sparse_attention alone")
	case m.QueryRank == 0:
		return errors.New("there is no q_lora_rank, and the indexer needs the queries' latent vectors: download or convert the model again")
	case m.RotatedDim > m.IndexDim:
		return fmt.Errorf("cannot rotate %d of the %d values in a head of the indexer: download or convert the model again", m.RotatedDim, m.IndexDim)
	case !m.selects[0]:
		return errors.New("the first layer has no indexer, and none before it to share: download or convert the model again")
	}
	for layer, selects := range m.selects {
		if prefix := fmt.Sprintf("blk.%d.indexer.", layer); !selects { // some files repeat the shared indexer's tensors
			maps.DeleteFunc(f.Tensors, func(name string, _ modelfile.Tensor) bool { return strings.HasPrefix(name, prefix) })
		}
	}
	return m.deepseek2.prepare(f)
}

func (m *deepseek32) findIndexers(f *modelfile.File) error {
	types := m.IndexerTypes.Each
	if m.IndexerTypes.All != "" {
		types = strings.Split(m.IndexerTypes.All, "")
	}
	for layer := range int(m.Layers) {
		selects := max(layer-m.IndexOffset+1, 0)%max(m.IndexPeriod, 1) == 0
		if f.Settings.Has("attention.indexer.types") {
			selects = m.Indexed.At(layer)
		} else if types != nil {
			if layer >= len(types) || !slices.Contains([]string{"full", "F", "shared", "S"}, types[layer]) {
				return fmt.Errorf("indexer_types or index_topk_pattern gives layer %d no known kind: use a model with full and shared indexers", layer)
			}
			selects = types[layer] == "full" || types[layer] == "F"
		}
		m.selects = append(m.selects, selects)
	}
	return nil
}

func (m *deepseek32) forward(s nn.Scope) *graph.Tensor {
	var selected *graph.Tensor
	return s.Stack(func(l nn.Scope, x *graph.Tensor) *graph.Tensor {
		a, h := m.attention, l.RMSNorm("attn_norm", x)
		q, k, queryLatent := l.LatentQK(a, h)
		// A draft head selects for itself, if it has an indexer.
		if l.Index < len(m.selects) && m.selects[l.Index] || l.Index == len(m.selects) && l.Has("indexer.proj.weight") {
			selected = m.index(l, queryLatent, h)
		}
		h = l.AttendSparsely("attention", graph.SparseAttention{Queries: q, Keys: nn.JoinHeads(k), Selected: selected, Ratio: 1, Latent: a.Rank, Scale: a.Scale})
		x = l.Residual("attn_out", x, l.LatentOutput(a, h, m.Width))
		return l.Residual("out", x, m.feedForward(l, l.RMSNorm("ffn_norm", x)))
	})
}

// index selects the positions that each row of x attends to.
func (m *deepseek32) index(l nn.Scope, queryLatent, x *graph.Tensor) *graph.Tensor {
	const epsilon = 1e-6 // whatever the other norms have
	rope := m.attention.Rope
	rope.Interleaved = m.IndexInterleaved
	keys := l.Linear("indexer.attn_k", x, m.IndexDim).
		LayerNorm(l.Weight("indexer.k_norm.weight", nn.Gain, m.IndexDim), l.Weight("indexer.k_norm.bias", nn.Bias, m.IndexDim), epsilon)
	return l.Select(m.indexer(1, rope), nn.JoinHeads(l.Rotate(rope, nn.Heads(keys, 1))), queryLatent, x)
}

func withIndexer(s Shape, i indexerSettings) Shape {
	return s.With(func(_ Shape, k Keys) { i.write(k) })
}

// tinyIndexer selects few positions. With more, the last one often wins by less than
// engines differ in rounding, and a row's logits then differ from llama.cpp's.
var tinyIndexer = indexerSettings{IndexHeads: 16, IndexDim: 64, IndexCount: 5}

func tinyGLMDSA() Shape {
	s := tinyWith(func(s *Shape) { s.Layers, s.Experts, s.ExpertsUsed, s.Optional = 3, 4, 2, routerBias })
	return withIndexer(s, tinyIndexer).With(func(s Shape, k Keys) {
		latentKeys(k, nn.LatentAttention{QueryRank: 32, Rank: 32, PlainDim: 16, ValueDim: 32}, 32)
		routedKeys(k, 2, 32, 2.5)
		k.Bools("attention.indexer.types", cycle(s.Layers, true, true, false)...)
	})
}

func glm52() Shape {
	return withIndexer(Shape{
		Layers: 78, Width: 6144, FeedForward: 12288, Heads: 64, Experts: 256, ExpertsUsed: 8,
		Vocab: 154880, Merges: 321649, Context: glm52Context, Optional: routerBias,
		Keys: func(_ Shape, k Keys) {
			latentKeys(k, nn.LatentAttention{QueryRank: 2048, Rank: 512, PlainDim: 192, ValueDim: 256}, 64)
			routedKeys(k, 3, 2048, 2.5)
			k.Float("rope.freq_base", 8e6)
		},
	}, indexerSettings{IndexHeads: 32, IndexDim: 128, IndexCount: 2048})
}
