package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// family is how one architecture is stored in each format.
type family struct {
	// ggufInterleavesRope is set where GGUF conversion reorders the rows of the
	// query and key weights. Hugging Face weights are always half-split.
	ggufInterleavesRope bool
	modelTypes          []string          // in config.json
	names               map[string]string // Hugging Face module to GGUF name; # is the layer
	conv1D              bool              // Hugging Face stores the layers' matrices transposed
}

var families = map[string]family{
	"llama": {modelTypes: []string{"llama", "mistral"}, names: llamaNames, ggufInterleavesRope: true},
	"qwen2": {modelTypes: []string{"qwen2"}, names: llamaNames},
	"qwen3": {modelTypes: []string{"qwen3"}, names: llamaNames},
	"gpt2":  {modelTypes: []string{"gpt2"}, names: gpt2Names, conv1D: true},
}

var llamaNames = map[string]string{
	"embed_tokens":                      "token_embd",
	"layers.#.input_layernorm":          "blk.#.attn_norm",
	"layers.#.self_attn.q_proj":         "blk.#.attn_q",
	"layers.#.self_attn.k_proj":         "blk.#.attn_k",
	"layers.#.self_attn.v_proj":         "blk.#.attn_v",
	"layers.#.self_attn.o_proj":         "blk.#.attn_output",
	"layers.#.self_attn.q_norm":         "blk.#.attn_q_norm",
	"layers.#.self_attn.k_norm":         "blk.#.attn_k_norm",
	"layers.#.post_attention_layernorm": "blk.#.ffn_norm",
	"layers.#.mlp.gate_proj":            "blk.#.ffn_gate",
	"layers.#.mlp.up_proj":              "blk.#.ffn_up",
	"layers.#.mlp.down_proj":            "blk.#.ffn_down",
	"norm":                              "output_norm",
	"lm_head":                           "output",
}

var gpt2Names = map[string]string{
	"wte":             "token_embd",
	"wpe":             "position_embd",
	"h.#.ln_1":        "blk.#.attn_norm",
	"h.#.attn.c_attn": "blk.#.attn_qkv",
	"h.#.attn.c_proj": "blk.#.attn_output",
	"h.#.ln_2":        "blk.#.ffn_norm",
	"h.#.mlp.c_fc":    "blk.#.ffn_up",
	"h.#.mlp.c_proj":  "blk.#.ffn_down",
	"ln_f":            "output_norm",
	"lm_head":         "output",
}

// Architectures lists the supported architectures by their GGUF names.
func Architectures() []string { return slices.Sorted(maps.Keys(families)) }

func unknownArchitecture(name string) error {
	return fmt.Errorf("unknown architecture %q: use a model of the %s family", name, strings.Join(Architectures(), ", "))
}

func architectureOf(modelType string) (string, error) {
	for arch, f := range families {
		if slices.Contains(f.modelTypes, modelType) {
			return arch, nil
		}
	}
	return "", unknownArchitecture(modelType)
}

// ggufName translates a Hugging Face tensor name. It reports false for what is
// not a weight, such as a stored attention mask.
func (f family) ggufName(name string) (string, bool) {
	name = strings.TrimPrefix(strings.TrimPrefix(name, "model."), "transformer.")
	parts := strings.Split(name, ".")
	layer := ""
	if len(parts) > 2 {
		layer, parts[1] = parts[1], "#"
	}
	last := len(parts) - 1
	module, ok := f.names[strings.Join(parts[:last], ".")]
	return strings.Replace(module, "#", layer, 1) + "." + parts[last], ok
}
