package synth

import (
	"fmt"

	"github.com/weft/weft/graph"
)

const tokenTypes = 2

func (s Spec) layout(mix mix) *layout {
	l := &layout{fills: map[string]fill{}}
	s.addVocabularyMatrices(l, mix)
	if s.Rope.LongDivisors == nil {
		l.values("rope_freqs.weight", s.Rope.Divisors)
	} else {
		l.values("rope_factors_short.weight", s.Rope.Divisors)
		l.values("rope_factors_long.weight", s.Rope.LongDivisors)
	}
	addLayer, outerNorm := s.addLlamaLayer, "output_norm"
	switch s.Arch {
	case "gpt2":
		l.biases, addLayer = true, s.addGPT2Layer
	case "bert":
		l.biases, addLayer, outerNorm = true, s.addBERTLayer, "token_embd_norm"
		l.add("token_types.weight", graph.F32, randomRows(0.5, nil), s.Width, tokenTypes)
	}
	if s.Arch == "gpt2" || s.Arch == "bert" {
		l.add("position_embd.weight", graph.F32, randomRows(0.5, nil), s.Width, s.Context)
	}
	l.norm(outerNorm, s.Width)
	for i := range s.Layers {
		addLayer(l, fmt.Sprintf("blk.%d.", i), mix, mix.sensitiveIn(i, s.Layers))
	}
	return l
}

func (s Spec) addVocabularyMatrices(l *layout, mix mix) {
	if s.Tied {
		l.matrix("token_embd", mix.output, s.Width, s.Vocab, logitGain)
		return
	}
	deviation := float32(1)
	if s.Arch == "gemma3" {
		deviation = perInput(1, s.Width) // it scales the embeddings up
	}
	l.add("token_embd.weight", fitting(mix.most, s.Width), randomRows(deviation, nil), s.Width, s.Vocab)
	if !s.Embeds() {
		mute := func(id int64) bool { return !printable(id, s.Vocab) }
		l.add("output.weight", fitting(mix.output, s.Width), randomRows(perInput(logitGain, s.Width), mute), s.Width, s.Vocab)
	}
}

func (s Spec) addLlamaLayer(l *layout, prefix string, mix mix, sensitive graph.Type) {
	queries := s.Heads * s.HeadDim
	l.norm(prefix+"attn_norm", s.Width)
	l.biases = s.Arch == "qwen2"
	if s.Arch == "phi3" {
		l.matrix(prefix+"attn_qkv", mix.fusedQKV, s.Width, queries+2*s.KVHeads*s.HeadDim, queryKeyGain)
	} else {
		s.addProjections(l, prefix, mix, sensitive)
	}
	l.biases = false
	if s.Arch == "qwen3" || s.Arch == "qwen3moe" || s.Arch == "gemma3" {
		l.add(prefix+"attn_q_norm.weight", graph.F32, around(queryKeyGain), s.HeadDim)
		l.add(prefix+"attn_k_norm.weight", graph.F32, around(queryKeyGain), s.HeadDim)
	}
	l.matrix(prefix+"attn_output", mix.most, queries, s.Width, residualGain)
	l.norm(prefix+"ffn_norm", s.Width)
	s.addFeedForward(l, prefix, mix, sensitive)
	if s.Arch == "gemma3" {
		l.add(prefix+"post_attention_norm.weight", graph.F32, around(residualGain), s.Width)
		l.add(prefix+"post_ffw_norm.weight", graph.F32, around(residualGain), s.Width)
	}
}

func (s Spec) addProjections(l *layout, prefix string, mix mix, sensitive graph.Type) {
	l.matrix(prefix+"attn_q", mix.most, s.Width, s.Heads*s.HeadDim, queryKeyGain)
	l.matrix(prefix+"attn_k", mix.most, s.Width, s.KVHeads*s.HeadDim, queryKeyGain)
	l.matrix(prefix+"attn_v", sensitive, s.Width, s.KVHeads*s.HeadDim, 1)
}

func (s Spec) addFeedForward(l *layout, prefix string, mix mix, sensitive graph.Type) {
	switch {
	case s.Experts > 0:
		l.matrix(prefix+"ffn_gate_inp", graph.F32, s.Width, s.Experts, 1)
		l.experts(prefix+"ffn_gate", mix.most, s.Width, s.FeedForward, s.Experts, 1)
		l.experts(prefix+"ffn_up", mix.most, s.Width, s.FeedForward, s.Experts, 1)
		l.experts(prefix+"ffn_down", sensitive, s.FeedForward, s.Width, s.Experts, 1)
		return
	case s.Arch == "phi3":
		l.matrix(prefix+"ffn_up", mix.most, s.Width, 2*s.FeedForward, 1)
	default:
		l.matrix(prefix+"ffn_gate", mix.most, s.Width, s.FeedForward, 1)
		l.matrix(prefix+"ffn_up", mix.most, s.Width, s.FeedForward, 1)
	}
	l.matrix(prefix+"ffn_down", sensitive, s.FeedForward, s.Width, residualGain)
}

func (s Spec) addGPT2Layer(l *layout, prefix string, mix mix, sensitive graph.Type) {
	l.norm(prefix+"attn_norm", s.Width)
	l.matrix(prefix+"attn_qkv", mix.fusedQKV, s.Width, 3*s.Width, queryKeyGain)
	l.matrix(prefix+"attn_output", mix.most, s.Width, s.Width, residualGain/queryKeyGain)
	l.norm(prefix+"ffn_norm", s.Width)
	l.matrix(prefix+"ffn_up", mix.most, s.Width, s.FeedForward, 1)
	l.matrix(prefix+"ffn_down", sensitive, s.FeedForward, s.Width, residualGain)
}

func (s Spec) addBERTLayer(l *layout, prefix string, mix mix, sensitive graph.Type) {
	s.addProjections(l, prefix, mix, sensitive)
	l.matrix(prefix+"attn_output", mix.most, s.Width, s.Width, residualGain)
	l.norm(prefix+"attn_output_norm", s.Width)
	l.matrix(prefix+"ffn_up", mix.most, s.Width, s.FeedForward, 1)
	l.matrix(prefix+"ffn_down", sensitive, s.FeedForward, s.Width, residualGain)
	l.norm(prefix+"layer_output_norm", s.Width)
}
