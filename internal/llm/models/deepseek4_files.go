package models

import (
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
)

// deepseek4Names has the names that DeepSeek publishes, and those that transformers gives in memory.
func deepseek4Names() modelfile.Names {
	names := routingNames.With(modelfile.Names{
		"embed": "token_embd", "embed_tokens": "token_embd", "head": "output", "lm_head": "output", "norm": "output_norm",
	})
	inLayer := func(name string, stored ...string) {
		for _, s := range stored {
			names["layers.#."+s] = "blk.#." + name
		}
	}
	inLayer("attn_norm", "attn_norm", "input_layernorm")
	inLayer("attn_q_a", "attn.wq_a", "self_attn.q_a_proj")
	inLayer("attn_q_a_norm", "attn.q_norm", "self_attn.q_a_norm")
	inLayer("attn_q_b", "attn.wq_b", "self_attn.q_b_proj")
	inLayer("attn_kv", "attn.wkv", "self_attn.kv_proj")
	inLayer("attn_kv_a_norm", "attn.kv_norm", "attn.norm", "self_attn.kv_norm")
	inLayer("attn_sinks", "attn.attn_sink", "self_attn.sinks")
	inLayer("attn_output_a", "attn.wo_a", "self_attn.o_a_proj")
	inLayer("attn_output_b", "attn.wo_b", "self_attn.o_b_proj")
	inLayer("indexer.attn_q_b", "attn.indexer.wq_b", "self_attn.compressor.indexer.q_b_proj")
	inLayer("indexer.proj", "attn.indexer.weights_proj", "self_attn.compressor.indexer.scorer.weights_proj")
	for _, part := range [][3]string{{"kv", "wkv", "kv_proj"}, {"gate", "wgate", "gate_proj"}, {"ape", "ape", "position_bias"}, {"norm", "norm", "kv_norm"}} {
		inLayer("attn_compressor_"+part[0], "attn.compressor."+part[1], "self_attn.compressor."+part[2])
		inLayer("indexer_compressor_"+part[0], "attn.indexer.compressor."+part[1], "self_attn.compressor.indexer."+part[2])
	}
	for _, part := range []string{"fn", "base", "scale"} {
		names["hc_head_"+part], names["hc_head.hc_"+part] = "output_hc_"+part, "output_hc_"+part
		inLayer("hc_attn_"+part, "hc_attn_"+part, "attn_hc."+part)
		inLayer("hc_ffn_"+part, "hc_ffn_"+part, "ffn_hc."+part)
	}
	inLayer("ffn_norm", "ffn_norm", "post_attention_layernorm")
	inLayer("ffn_gate_inp", "ffn.gate")
	inLayer("ffn_gate_tid2eid", "ffn.gate.tid2eid", "mlp.gate.tid2eid")
	for stored, name := range map[string]string{"w1": "ffn_gate", "w3": "ffn_up", "w2": "ffn_down"} {
		inLayer(name+".#", "ffn.experts.#."+stored)
		inLayer(name+"_shexp", "ffn.shared_experts."+stored)
	}
	return names
}

// deepseek4Sizes is what a shape of this family has beyond its fields.
type deepseek4Sizes struct {
	rotated, queryRank, outputGroups, outputRank, window, hashLayers int64
	indexer                                                          indexerSettings
	ratios                                                           []int32
	limit                                                            float32
}

func (d deepseek4Sizes) complete(s Shape) Shape {
	s.KVHeads, s.Optional = 1, routerBias
	s.Ranges = map[string][2]float32{"tid2eid.weight": {0, float32(s.Experts)}}
	s.Types = map[string]graph.Type{"ffn_gate_tid2eid": graph.I32}
	return s.With(func(s Shape, k Keys) {
		k.Int("rope.dimension_count", d.rotated)
		k.Float("rope.freq_base", 10000)
		k.String("rope.scaling.type", "yarn")
		k.Float("rope.scaling.factor", 16)
		k.Int("rope.scaling.original_context_length", s.Context/16)
		k.Float("attention.compress_rope_freq_base", 160000)
		k.Ints("attention.compress_ratios", cycle(s.Layers, d.ratios...)...)
		k.Int("attention.q_lora_rank", d.queryRank)
		k.Int("attention.output_group_count", d.outputGroups)
		k.Int("attention.output_lora_rank", d.outputRank)
		k.Int("attention.sliding_window", d.window)
		d.indexer.write(k)
		k.Int("hyper_connection.count", 4)
		k.Int("hyper_connection.sinkhorn_iterations", 20)
		k.Float("hyper_connection.epsilon", 1e-6)
		k.Int("hash_layer_count", d.hashLayers)
		k.Int("expert_feed_forward_length", s.FeedForward)
		k.Int("expert_shared_count", 1)
		k.Int("expert_gating_func", 4)
		k.Bool("expert_weights_norm", true)
		k.Float("expert_weights_scale", 1.5)
		k.Floats("swiglu_clamp_exp", cycle(s.Layers, d.limit)...)
	})
}

func tinyDeepSeek4() Shape {
	return deepseek4Sizes{
		rotated: 8, queryRank: 32, outputGroups: 2, outputRank: 32, window: 24, hashLayers: 1, limit: 1.5,
		indexer: indexerSettings{IndexHeads: 16, IndexDim: 64, IndexCount: 8}, ratios: []int32{4, 128, 0},
	}.complete(tinyWith(func(s *Shape) { s.Layers, s.HeadDim, s.FeedForward, s.Experts, s.ExpertsUsed = 3, 32, 32, 4, 2 }))
}

func deepseek4Flash() Shape {
	return deepseek4Sizes{
		rotated: 64, queryRank: 1024, outputGroups: 8, outputRank: 1024, window: 128, hashLayers: 3, limit: 10,
		indexer: indexerSettings{IndexHeads: 64, IndexDim: 128, IndexCount: 512}, ratios: slices.Concat([]int32{0, 0}, slices.Repeat([]int32{4, 128}, 20), []int32{4}),
	}.complete(Shape{Layers: 43, Width: 4096, FeedForward: 2048, Heads: 64, HeadDim: 512, Experts: 256, ExpertsUsed: 6, Vocab: 129280, Context: 1 << 20})
}
