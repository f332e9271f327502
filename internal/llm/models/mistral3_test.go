package models_test

import (
	"math"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/synth"
)

func TestOllamasMinistral3HasItsYaRNAndScalesLateQueries(t *testing.T) {
	spec := synth.Tiny("mistral3")
	spec.HeadDim, spec.Keys = 8, func(_ models.Shape, k models.Keys) {
		k.String("rope.scaling.type", "yarn")
		k.Int("rope.scaling.original_context_length", 64)
		for key, value := range map[string]float32{".factor": 4, ".beta_fast": 1, ".beta_slow": 0.02, ".mscale": 1, ".mscale_all_dim": 1, "_beta": 0.5} {
			k.Float("rope.scaling"+key, value)
		}
	}
	m := openSpec(t, spec)
	g := build(t, m, 200)
	wantRope(t, g, 0, 1e4, 1, 1, 1.6, 4)
	if scale := attentionOf(g, 0).Scale; scale != float32(1/math.Sqrt(8)) || len(m.UnknownSettings()) > 0 {
		t.Errorf("got the scale %g and the unknown settings %v", scale, m.UnknownSettings())
	}
	factors := floatsOf(t, g.Lookup("temperatures"))
	for position, want := range map[int]float32{63: 1, 64: 1 + math.Ln2/2, 127: 1 + math.Ln2/2, 199: 1 + math.Ln2} {
		if factors[position] != want {
			t.Errorf("the queries at %d are multiplied by %g, want %g", position, factors[position], want)
		}
	}
	if build(t, m, 64).Lookup("temperatures") != nil {
		t.Error("a context with no late positions pays for scaling them")
	}
}

func TestAMistral3FolderIsReadAsItsTextModel(t *testing.T) {
	with := func(text string) string {
		return llamaFolder(t, `,"model_type":"mistral3","num_key_value_heads":4,"head_dim":8,"text_config":{`+text+`}`)
	}
	for text, window := range map[string]int64{`"model_type":"mistral"`: 4096, `"sliding_window":null`: 0, `"model_type":"ministral3"`: 0} {
		if got := attentionOf(build(t, open(t, with(text), graph.F32), 0), 0).Window; got != window {
			t.Errorf("%s gives the window %d, want %d", text, got, window)
		}
	}
	wantRefusal(t, with(`"model_type":"mistral4"`), graph.F32, `model_type is "mistral4"`)
}
