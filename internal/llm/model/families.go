package model

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// family is how one architecture is stored in each format.
type family struct {
	// ggufInterleavesRope is set where GGUF conversion reorders the rows of the
	// query and key weights. Hugging Face weights are always half-split.
	ggufInterleavesRope bool
	modelTypes          []string          // in config.json
	activations         []string          // config.json's names for the one that the graph has
	names               map[string]string // Hugging Face module to GGUF name; each # is an index
	conv1D              bool              // Hugging Face stores the layers' matrices transposed
	gainsLessOne        bool              // Hugging Face stores each norm's gain less 1
	embeds              bool
}

var (
	silu     = []string{"silu", "swish"}
	tanhGELU = []string{"gelu_new", "gelu_fast", "gelu_pytorch_tanh"}
)

var families = map[string]family{
	"llama":    {modelTypes: []string{"llama", "mistral", "mixtral"}, activations: silu, names: with(llamaNames, expertNames), ggufInterleavesRope: true},
	"qwen2":    {modelTypes: []string{"qwen2"}, activations: silu, names: llamaNames},
	"qwen3":    {modelTypes: []string{"qwen3"}, activations: silu, names: llamaNames},
	"qwen3moe": {modelTypes: []string{"qwen3_moe"}, activations: silu, names: with(llamaNames, expertNames)},
	"gemma3":   {modelTypes: []string{"gemma3", "gemma3_text"}, activations: tanhGELU, names: with(llamaNames, gemmaNames), gainsLessOne: true},
	"phi3":     {modelTypes: []string{"phi3"}, activations: silu, names: with(llamaNames, phiNames)},
	"gpt2":     {modelTypes: []string{"gpt2"}, activations: tanhGELU, names: gpt2Names, conv1D: true},
	"bert":     {modelTypes: []string{"bert"}, activations: []string{"gelu"}, names: bertNames, embeds: true},
}

func with(names, changes map[string]string) map[string]string {
	names = maps.Clone(names)
	maps.Copy(names, changes)
	return names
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

// expertNames covers a matrix for each expert, which old GGUF files have too, and the stacks.
var expertNames = map[string]string{
	"layers.#.mlp.gate":                 "blk.#.ffn_gate_inp",
	"layers.#.mlp.experts.#.gate_proj":  "blk.#.ffn_gate.#",
	"layers.#.mlp.experts.#.up_proj":    "blk.#.ffn_up.#",
	"layers.#.mlp.experts.#.down_proj":  "blk.#.ffn_down.#",
	"layers.#.mlp.experts.#.w1":         "blk.#.ffn_gate.#",
	"layers.#.mlp.experts.#.w3":         "blk.#.ffn_up.#",
	"layers.#.mlp.experts.#.w2":         "blk.#.ffn_down.#",
	"layers.#.mlp.experts.gate_up_proj": "blk.#.ffn_gate_up_exps",
	"layers.#.mlp.experts.down_proj":    "blk.#.ffn_down_exps",
}

var gemmaNames = map[string]string{
	"layers.#.post_attention_layernorm":   "blk.#.post_attention_norm",
	"layers.#.pre_feedforward_layernorm":  "blk.#.ffn_norm",
	"layers.#.post_feedforward_layernorm": "blk.#.post_ffw_norm",
}

var phiNames = map[string]string{
	"layers.#.self_attn.qkv_proj": "blk.#.attn_qkv",
	"layers.#.mlp.gate_up_proj":   "blk.#.ffn_up",
}

var bertNames = map[string]string{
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

var (
	wrappers = regexp.MustCompile(`^((model|transformer|language_model|bert)\.)*`)
	index    = regexp.MustCompile(`\b\d+\b`)
	oldNames = strings.NewReplacer(".block_sparse_moe.", ".mlp.", ".gamma", ".weight", ".beta", ".bias")
)

// TensorName translates a Hugging Face tensor name, for m's architecture. A fused
// weight or a single expert keeps its name in a GGUF file, which m.Tensors lacks.
func (m *Model) TensorName(hfName string) (ggufName string, ok bool) {
	return families[m.Config.Arch].ggufName(hfName)
}

// ggufName translates a Hugging Face tensor name. It reports false for what is
// not a weight of the text model, such as a stored attention mask.
func (f family) ggufName(name string) (string, bool) {
	name = oldNames.Replace(wrappers.ReplaceAllString(name, ""))
	module, isBias := strings.CutSuffix(name, ".bias")
	module = strings.TrimSuffix(module, ".weight") // which stacks of experts lack
	renamed, ok := f.names[index.ReplaceAllString(module, "#")]
	for _, i := range index.FindAllString(module, -1) {
		renamed = strings.Replace(renamed, "#", i, 1)
	}
	if isBias {
		return renamed + ".bias", ok
	}
	return renamed + ".weight", ok
}
