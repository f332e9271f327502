package models_test

import (
	"bytes"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/split"
)

func lastLogits(t *testing.T, m *models.Model) []float32 {
	t.Helper()
	program, network := load(t, m, nn.Limits{Context: 32})
	engine := schedule.NewEngine(program, network, schedule.Options{})
	defer engine.Close()
	results, err := engine.Compute(t.Context(), schedule.Request{Task: schedule.Logits, Prompt: text(1, 12)})
	check(t, err)
	return results[0].Values
}

// withNames writes the spec's GGUF with parts of its tensors' names replaced, and other metadata.
func withNames(t *testing.T, spec synth.Spec, names *strings.Replacer, edit func(*gguf.Metadata)) string {
	t.Helper()
	f, err := gguf.Open(edited(t, spec, edit))
	check(t, err)
	defer f.Close()
	for i := range f.Tensors {
		f.Tensors[i].Name = names.Replace(f.Tensors[i].Name)
	}
	var file bytes.Buffer
	check(t, gguf.Write(&file, f.Metadata, f.Tensors, gguf.CopySource))
	path := filepath.Join(t.TempDir(), "renamed.gguf")
	check(t, os.WriteFile(path, file.Bytes(), 0o600))
	return path
}

func TestOllamasHybridsGiveTheLogitsOfTheUsualFiles(t *testing.T) {
	for name, ollama := range map[string]struct {
		names *strings.Replacer
		edit  func(*gguf.Metadata)
	}{
		"qwen35moe": {strings.NewReplacer("ssm_dt.bias", "ssm_dt"), func(meta *gguf.Metadata) {
			meta.SetInt32s("qwen35moe.attention.head_count_kv", []int32{0, 2})
			meta.SetUint32("qwen35moe.full_attention_interval", 4) // the list counts
			meta.SetInt32s("qwen35moe.rope.dimension_sections", []int32{3, 3, 2})
			meta.SetInt32s("qwen35moe.mrope_sections", []int32{3, 3, 2})
			meta.SetUint32("qwen35moe.vision.block_count", 27)
			for _, key := range []string{"ssm.v_head_reordered", "rope.mrope_interleaved", "norm_top_k_prob"} {
				meta.SetBool("qwen35moe."+key, true)
			}
		}},
		"nemotron_h_moe": {strings.NewReplacer("latent_down", "latent_in", "latent_up", "latent_out"), func(meta *gguf.Metadata) {
			meta.SetUint32("nemotron_h_moe.moe_latent_size", 0)
			meta.SetFloat32("nemotron_h_moe.rope.freq_base", 1e4)
		}},
	} {
		m := open(t, withNames(t, synth.Tiny(name), ollama.names, ollama.edit), graph.F32)
		if !slices.Equal(lastLogits(t, m), lastLogits(t, openSpec(t, synth.Tiny(name)))) || len(m.UnknownSettings()) > 0 {
			t.Errorf("%s has other logits, or the unknown keys %v", name, m.UnknownSettings())
		}
	}
}

func TestOllamasQwen3NextKeepsItsValueHeadsGrouped(t *testing.T) {
	spec := synth.Tiny("qwen35moe")
	tiled := func(spec synth.Spec) bool {
		return build(t, openSpec(t, spec), 0).Lookup("blk.0.delta_rule").Attrs().Tiled
	}
	if !tiled(spec) || tiled(withKeys(spec, func(k models.Keys) { k.Bool("ssm.v_head_reordered", false) })) {
		t.Error("the value heads must be tiled unless the file says otherwise")
	}
	// ollama imports Qwen3-Next under this name too, with no key for the order. Its fused rates show what it is.
	if spec.Optional = `ssm_ba\.weight`; tiled(spec) {
		t.Error("the value heads of Qwen3-Next are never tiled")
	}
}

func TestAPrunedNemotronHasOtherExpertsInEachLayer(t *testing.T) {
	spec := synth.Tiny("nemotron_h_moe")
	spec.Layers = 6
	g := build(t, openSpec(t, withKeys(spec, func(k models.Keys) {
		k.Ints("expert_feed_forward_length", 0, 32, 0, 0, 0, 96)
		k.Ints("attention.head_count", 0, 0, 4, 0, 0, 0)
		k.Ints("expert_used_count", 0, 2, 0, 0, 0, 5)
	})), 0)
	for layer, want := range map[string][2]int64{"blk.1.": {32, 2}, "blk.5.": {96, 5}} {
		if got := [2]int64{g.Lookup(layer + "ffn_up_exps.weight").Shape()[1].Max(), g.Lookup(layer + "chosen").Shape()[0].Max()}; got != want {
			t.Errorf("%s has the width and the experts used %v, want %v", layer, got, want)
		}
	}
}

func TestAFusedProjectionsScaleReachesEveryPart(t *testing.T) {
	for _, c := range []struct{ arch, module string }{{"nemotron_h", "ssm_in"}, {"phi3", "attn_qkv"}, {"phi3", "ffn_up"}} {
		spec, scale := synth.Tiny(c.arch), "blk.0."+c.module+".scale"
		spec.Optional += "|" + regexp.QuoteMeta(scale)
		spec.Ranges = map[string][2]float32{scale: {2, 2}}
		maps.Copy(spec.Ranges, synth.Tiny(c.arch).Ranges)
		m := openSpec(t, spec)
		want := lastLogits(t, m)
		delete(m.Tensors, scale)
		weight := "blk.0." + c.module + ".weight"
		m.Tensors[weight] = modelfile.Map(m.Tensors[weight], "twice", func(x float32) float32 { return 2 * x })
		if !slices.Equal(lastLogits(t, m), want) {
			t.Errorf("in %s, a scale of 2 for %s gives other logits than a matrix that is twice as large", c.arch, c.module)
		}
	}
}

func TestAHybridThatIsCutBeforeItsFirstAttentionRuns(t *testing.T) {
	for _, name := range []string{"qwen35", "nemotron_h"} {
		spec := synth.Tiny(name)
		spec.Layers = 1
		if logits := lastLogits(t, openSpec(t, spec)); !(slices.Min(logits) < slices.Max(logits)) {
			t.Errorf("%s gives the logits %v", name, logits)
		}
	}
}

// mambaFolder has one layer, and no count of its layers.
func mambaFolder(t *testing.T, more string) string {
	t.Helper()
	shapes := map[string][]int64{"backbone.embeddings.weight": {50, 32}, "backbone.norm_f.weight": {32}, "backbone.layers.0.norm.weight": {32}}
	for name, shape := range map[string][]int64{
		"in_proj.weight": {84, 32}, "conv1d.weight": {48, 1, 4}, "dt_bias": {4}, "A_log": {4}, "D": {4}, "norm.weight": {32}, "out_proj.weight": {32, 32},
	} {
		shapes["backbone.layers.0.mixer."+name] = shape
	}
	return folder(t, `{"model_type":"nemotron_h","hybrid_override_pattern":"M","hidden_size":32,"num_attention_heads":4,"max_position_embeddings":99,
		"mamba_num_heads":4,"mamba_head_dim":8,"n_groups":2,"ssm_state_size":4,"conv_kernel":4`+more+`}`, shapes)
}

func TestAMambaFolderReadsWithEachSpellingOfNoLimit(t *testing.T) {
	for _, limit := range []string{`[0.0, Infinity]`, `[0.0, {"__float__": "Infinity"}]`, `[0, 1e20]`, `null`} {
		m := open(t, mambaFolder(t, `,"time_step_limit":`+limit), graph.F32)
		wantTensor(t, m, "blk.0.ssm_in.c.weight", elements(8*32, 72*32), 32, 8)
		if got := floatsOf(t, build(t, m, 0).Lookup("blk.0.ssm_a")); got[3] != float32(-math.Exp(float64(element(3)))) {
			t.Errorf("the decay rates are %v", got)
		}
	}
}

func TestUnsupportedHybridsAreRefusedByName(t *testing.T) {
	for more, cause := range map[string]string{
		`,"time_step_limit":[0.001, Infinity]`: "time_step_limit",
		`,"time_step_limit":[0, -Infinity]`:    "time_step_limit",
		`,"time_step_limit":[0, 100]`:          "time_step_limit",
		`,"layer_norm_epsilon":NaN`:            "layer_norm_epsilon",
		`,"hybrid_override_pattern":"MxM"`:     "hybrid_override_pattern",
		`,"layers_block_type":["rwkv"]`:        "rwkv",
		`,"num_hidden_layers":2`:               "gives 1 layers",
		`,"num_attention_heads":0`:             "num_attention_heads",
		`,"n_groups":3`:                        "cannot share 3",
		`,"mlp_hidden_act":"gelu"`:             "mlp_hidden_act",
	} {
		wantRefusal(t, mambaFolder(t, more), graph.F32, cause)
	}
	for more, cause := range map[string]string{
		`,"layer_types":["linear_attention","sliding_attention"]`: "sliding_attention",
		`,"attn_output_gate":false`:                               "attn_output_gate",
		`,"output_gate_type":"sigmoid"`:                           "output_gate_type",
		`,"mlp_only_layers":[0]`:                                  "mlp_only_layers",
	} {
		wantRefusal(t, llamaFolder(t, `,"model_type":"qwen3_5_text"`+more), graph.F32, cause)
	}
}

func TestRecurrentLayersAreSharedByHeadsWithoutGathering(t *testing.T) {
	table := []split.Device{fakeDevice("attic", "cpu", 64, 40e9), fakeDevice("desk", "cpu", 64, 40e9)}
	for preset, sublayers := range map[string]int{"qwen3.5-35b-a3b": 80, "nemotron-3-nano-30b-a3b": 52} {
		plan, err := split.New(hollow(t, preset), table, split.Options{Parallel: split.Tensor})
		check(t, err)
		if plan.Parallel != split.Tensor || len(plan.Gathers) > 0 || len(plan.Splits) > 2*sublayers+8 {
			t.Errorf("%s is shared by %s in %d splits, and gathers for %v", preset, plan.Parallel, len(plan.Splits), plan.Gathers)
		}
	}
}
