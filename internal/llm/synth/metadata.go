package synth

import (
	"slices"

	"github.com/weft/weft/internal/gguf"
)

func (s Spec) metadata(mix mix) *gguf.Metadata {
	meta := &gguf.Metadata{}
	meta.SetString("general.architecture", s.Arch)
	meta.SetString("general.name", "Random weights")
	meta.SetUint32("general.file_type", mix.fileType)
	meta.SetUint32("general.quantization_version", 2)
	k := keys{meta, s.Arch + "."}
	k.size("block_count", s.Layers)
	k.size("context_length", s.Context)
	k.size("embedding_length", s.Width)
	k.size("feed_forward_length", s.FeedForward)
	k.size("attention.head_count", s.Heads)
	k.size("attention.head_count_kv", s.KVHeads)
	k.size("attention.key_length", s.HeadDim)
	k.size("attention.value_length", s.HeadDim)
	k.size("attention.sliding_window", s.Window(0))
	k.size("expert_count", s.Experts)
	k.size("expert_used_count", s.ExpertsUsed)
	k.size("pooling_type", int64(s.Pooling))
	switch s.Arch {
	case "qwen3moe":
		k.size("expert_feed_forward_length", s.FeedForward)
	case "gemma3":
		k.size("attention.sliding_window_pattern", int64(slices.Index(s.Windows, 0)+1))
		k.number("rope.freq_base_swa", s.WindowRopeBase)
	case "bert":
		meta.SetBool("bert.attention.causal", false)
		fallthrough
	case "gpt2":
		k.number("attention.layer_norm_epsilon", s.NormEpsilon)
		return meta
	}
	k.number("attention.layer_norm_rms_epsilon", s.NormEpsilon)
	k.number("rope.freq_base", s.Rope.Base)
	k.size("rope.dimension_count", s.Rope.Dims)
	k.size("rope.scaling.original_context_length", s.Rope.ShortContext)
	k.number("rope.scaling.attn_factor", s.Rope.Gain)
	return meta
}

// keys sets the keys under an architecture's prefix, and leaves out those that are zero.
type keys struct {
	meta   *gguf.Metadata
	prefix string
}

func (k keys) size(key string, n int64) {
	if n != 0 {
		k.meta.SetUint32(k.prefix+key, uint32(n))
	}
}

func (k keys) number(key string, x float32) {
	if x != 0 {
		k.meta.SetFloat32(k.prefix+key, x)
	}
}
