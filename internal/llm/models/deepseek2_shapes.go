package models

import "github.com/weft/weft/internal/llm/nn"

// latentKeys sets the sizes of latent attention, as llama.cpp's converter writes them.
func latentKeys(k Keys, a nn.LatentAttention, rotatedDim int64) {
	k.Int("attention.head_count_kv", 1)
	k.Int("attention.q_lora_rank", a.QueryRank)
	k.Int("attention.kv_lora_rank", a.Rank)
	k.Int("attention.key_length", a.Rank+rotatedDim)
	k.Int("attention.value_length", a.Rank)
	k.Int("attention.key_length_mla", a.PlainDim+rotatedDim)
	k.Int("attention.value_length_mla", a.ValueDim)
	k.Int("rope.dimension_count", rotatedDim)
}

func deepseekYarnKeys(s Shape, k Keys, factor int64, mscale float32) {
	k.String("rope.scaling.type", "yarn")
	k.Float("rope.scaling.factor", float32(factor))
	k.Int("rope.scaling.original_context_length", s.Context/factor)
	k.Float("rope.scaling.yarn_log_multiplier", mscale/10)
}

func tinyDeepSeekV3() Shape {
	s := tiny
	s.Experts, s.ExpertsUsed, s.Optional = 12, 3, routerBias
	return s.With(func(s Shape, k Keys) {
		latentKeys(k, nn.LatentAttention{QueryRank: 32, Rank: 64, PlainDim: 32, ValueDim: 16}, 32)
		deepseekYarnKeys(s, k, 4, 1)
		routedKeys(k, 1, 32, 1.5)
		k.Int("expert_group_count", 4)
		k.Int("expert_group_used_count", 2)
		k.Float("attention.temperature_scale", 0.1)
		k.Int("attention.temperature_length", 32)
	})
}

func tinyDeepSeekV2Lite() Shape {
	s := tiny
	s.Experts, s.ExpertsUsed = 6, 2
	return s.With(func(s Shape, k Keys) {
		latentKeys(k, nn.LatentAttention{Rank: 32, PlainDim: 16, ValueDim: 32}, 32)
		deepseekYarnKeys(s, k, 4, 0.707)
		k.Int("expert_feed_forward_length", 32)
		k.Int("expert_shared_count", 2)
	})
}

func deepseekV3() Shape {
	return Shape{
		Layers: 61, Width: 7168, FeedForward: 18432, Heads: 128, Experts: 256, ExpertsUsed: 8,
		Vocab: 129280, Merges: 127741, Context: 163840, Optional: routerBias,
		Keys: func(s Shape, k Keys) {
			latentKeys(k, nn.LatentAttention{QueryRank: 1536, Rank: 512, PlainDim: 128, ValueDim: 128}, 64)
			deepseekYarnKeys(s, k, 40, 1)
			routedKeys(k, 3, 2048, 2.5)
			k.Int("expert_group_count", 8)
			k.Int("expert_group_used_count", 4)
		},
	}
}

func deepseekV2Lite() Shape {
	return Shape{
		Layers: 27, Width: 2048, FeedForward: 10944, Heads: 16, Experts: 64, ExpertsUsed: 6,
		Vocab: 102400, Merges: 99757, Context: 163840,
		Keys: func(s Shape, k Keys) {
			latentKeys(k, nn.LatentAttention{Rank: 512, PlainDim: 128, ValueDim: 128}, 64)
			deepseekYarnKeys(s, k, 40, 0.707)
			k.Int("leading_dense_block_count", 1)
			k.Int("expert_feed_forward_length", 1408)
			k.Int("expert_shared_count", 2)
			k.Float("expert_weights_scale", 1)
		},
	}
}

func glmFlash() Shape {
	return Shape{
		Layers: 47, Width: 2048, FeedForward: 10240, Heads: 20, Experts: 64, ExpertsUsed: 4,
		Vocab: 154880, Merges: 321649, Context: 202752, Optional: routerBias,
		Keys: func(_ Shape, k Keys) {
			latentKeys(k, nn.LatentAttention{QueryRank: 768, Rank: 512, PlainDim: 192, ValueDim: 256}, 64)
			routedKeys(k, 1, 1536, 1.8)
			k.Float("rope.freq_base", 1e6)
		},
	}
}
