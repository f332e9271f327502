// Package models has the families of models, one to a file, and opens a model as
// the family that its files name. A family owns its settings, its tensors' names in
// both formats, its forward pass and its test shapes. Nothing else knows any of them.
package models

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// family is what a family's file registers.
type family struct {
	arch       string   // in a GGUF
	otherArchs []string // in GGUF files that llama.cpp did not convert
	modelTypes []string // in config.json
	// settings returns the family's settings, with the defaults for this kind of file.
	settings func(f *modelfile.File) architecture
	// aliases gives the usual names of settings that config.json spells otherwise.
	aliases map[string]string
	// harmless is a pattern for the settings of published files, in either format, that
	// change nothing. All others are fields, which are used or refused.
	harmless string

	names modelfile.Names
	// skipped is a pattern for stored tensors that are no part of the text model.
	skipped string

	// drafts is set if forward is [nn.Scope.Stack], and the family's draft head is as that describes.
	drafts bool

	// reordered is a pattern for the matrices whose values conversion to GGUF moves, other
	// than by common.interleavedHeads. An adapter in the other format cannot change them.
	reordered string

	// tiny shapes are for tests, which run on every one. presets are those of published models.
	tiny, presets map[string]Shape
}

// architecture is a pointer to a struct of settings, as [modelfile.Settings.Decode]
// fills them, that embeds common.
type architecture interface {
	shared() *common
	// prepare derives what the settings leave out, and brings the tensors to the form
	// that forward takes, which is that of llama.cpp's GGUF files.
	prepare(f *modelfile.File) error
	// forward ends with s.Output.
	forward(s nn.Scope) *graph.Tensor
}

// common is the settings that every family has.
type common struct {
	nn.Config
	// DraftLayers follow the others, and predict further tokens.
	DraftLayers int64          `gguf:"nextn_predict_layers" hf:"num_nextn_predict_layers,mtp_num_hidden_layers" range:"0,64"`
	Tied        *bool          `hf:"tie_word_embeddings"`
	Causal      *bool          `gguf:"attention.causal" hf:"is_causal"`
	_           modelfile.Only `hf:"quantization_config.quant_method" only:"fp8,mxfp4,compressed-tensors"`
	_           modelfile.Only `hf:"quantization_config.format" only:"float-quantized,mxfp4-pack-quantized,pack-quantized"`
	ScaleBlock  []int64        `hf:"quantization_config.weight_block_size"`
	_           modelfile.Only `hf:"quantization.bits"` // MLX's

	// interleavedHeads is the head size, in a family whose GGUF files have the rows of
	// each head of the queries and keys reordered for an interleaved rope.
	interleavedHeads int64
}

func (c *common) shared() *common { return c }

// alwaysHarmless is settings for training, for the tokenizer, for other programs and for a vision tower.
const alwaysHarmless = `_.*|.*dropout.*|.*_pdrop|.*_token_ids?|.*_token_index|.*_version|.*dtype|auto_map\..*|(id2label|label2id)\..*|` +
	`initializer_range|use_cache|pretraining_tp|gradient_checkpointing|output_router_logits|router_aux_loss_coef|` +
	`task_specific_params\..*|transformers\.js_config\..*|quantization_config\..*|(vision|audio)(_config)?\..*|mm[._].*|` +
	`scale_factor|image_seq_length|vision_feature_.*|projector_hidden_act|multimodal_projector_bias|ignore_index|` +
	`attention_bias|mlp_bias|rope\.scaling\.finetuned` // the tensors show which biases there are

// alwaysSkipped is stored buffers that follow from the settings, scales for rounding what weft does not round,
// and the parts of a model that read images or sound.
const alwaysSkipped = `.*\.(inv_freq|position_ids|input_scale|k_scale|v_scale)|(model\.)?(audio_tower|mtp)\..*|a\..*|` + towerPattern

var families = map[string]family{}

func register(f family) { families[f.arch] = f }

// architectures lists the families by their GGUF names.
func architectures() []string { return slices.Sorted(maps.Keys(families)) }

func familyOf(f *modelfile.File) (family, error) {
	for _, candidate := range families {
		if f.IsFolder && slices.Contains(candidate.modelTypes, f.Kind) ||
			!f.IsFolder && (candidate.arch == f.Kind || slices.Contains(candidate.otherArchs, f.Kind)) {
			return candidate, nil
		}
	}
	return family{}, fmt.Errorf("unknown architecture %.80q: use a model of the %s family", f.Kind, strings.Join(architectures(), ", "))
}
