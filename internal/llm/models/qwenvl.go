package models

import "github.com/weft/weft/internal/llm/modelfile"

// The text models of Qwen2-VL, 2.5-VL and 3-VL are Qwen2, Qwen3 and its mixture of experts
// by other names. Their encoders, in qwen_vision.go, read the rope's sections.
func init() {
	for _, vl := range []struct {
		arch, base string
		modelTypes []string
	}{
		{"qwen2vl", "qwen2", []string{"qwen2_vl", "qwen2_5_vl", "qwen2_vl_text", "qwen2_5_vl_text"}},
		{"qwen3vl", "qwen3", []string{"qwen3_vl", "qwen3_vl_text"}},
		{"qwen3vlmoe", "qwen3moe", []string{"qwen3_vl_moe", "qwen3_vl_moe_text"}},
	} {
		f := families[vl.base] // qwen.go's init has run, since files take their turns by name
		f.arch, f.modelTypes, f.presets = vl.arch, vl.modelTypes, nil
		f.harmless += `|rope\.dimension_sections|rope_parameters\.mrope_(section|interleaved)|n_deepstack_layers`
		// As in published models, each pair gets an axis when they interleave. llama.cpp does not turn a pair that has none.
		f.tiny = map[string]Shape{vl.arch: f.tiny[vl.base].With(func(_ Shape, k Keys) { k.Ints("rope.dimension_sections", 3, 3, 2, 0) })}
		if vl.arch == "qwen3vlmoe" {
			f.settings, f.reordered = newQwen3VLMoE, `_exps\.`
		}
		register(f)
	}
}

type qwen3VLMoE struct{ qwen }

func newQwen3VLMoE(*modelfile.File) architecture {
	m := &qwen3VLMoE{*newQwen()}
	m.normHeads, m.Experts, m.ExpertsUsed, m.Normalise = true, 60, 4, true
	return m
}

// prepare transposes the stacks of experts, which the published folders have with their outputs innermost.
func (m *qwen3VLMoE) prepare(f *modelfile.File) error {
	if down := f.Tensors["blk.0.ffn_down_exps.weight"].Shape; f.IsFolder && len(down) == 3 && m.storedTransposed(f, down) {
		if err := f.Tensors.Change(`_exps\.weight$`, modelfile.Transpose); err != nil {
			return err
		}
	}
	return m.qwen.prepare(f)
}

// storedTransposed goes by whichever of the two stacks is not square.
func (m *qwen3VLMoE) storedTransposed(f *modelfile.File, down []int64) bool {
	if gateUp := f.Tensors["blk.0.ffn_gate_up_exps.weight"].Shape; down[0] == down[1] && len(gateUp) == 3 {
		return gateUp[0] != m.Width
	}
	return down[1] != m.Width
}
