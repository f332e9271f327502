package models_test

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/format/quant"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/synth"
)

// elements is count of folder's elements, from each of the starts.
func elements(count int64, starts ...int64) (values []float32) {
	for _, start := range starts {
		for i := range count {
			values = append(values, element(start+i))
		}
	}
	return values
}

// wantTensor checks a weight of m's graph.
func wantTensor(t *testing.T, m *models.Model, name string, values []float32, shape ...int64) graph.Origin {
	t.Helper()
	n := build(t, m, 0).Lookup(name)
	if got := n.Shape().Max(); !slices.Equal(got[:len(shape)], shape) {
		t.Fatalf("%s has the shape %v, want %v", name, got, shape)
	}
	want := make([]byte, n.MaxBytes())
	check(t, quant.Encode(n.Type(), want, values))
	wantSameRanges(t, n.Source(), want)
	return n.Source().(graph.FileSource).Origin()
}

const threeExperts = `,"model_type":"mixtral","num_local_experts":3,"num_experts_per_tok":2`

func TestExpertsAreStackedFromEitherLayout(t *testing.T) {
	const matrix = 64 * 32
	shapes := llamaTensors(map[string][]int64{
		"#mlp.gate_proj.weight": nil, "#mlp.up_proj.weight": nil, "#mlp.down_proj.weight": nil, "#mlp.gate.weight": {3, 32},
		"model.layers.1.mlp.experts.gate_up_proj": {3, 128, 32},
		"model.layers.1.mlp.experts.down_proj":    {3, 32, 64},
	})
	for i := range 3 {
		for module, shape := range map[string][]int64{"w1": {64, 32}, "w2": {32, 64}, "w3": {64, 32}} {
			shapes[fmt.Sprintf("model.layers.0.block_sparse_moe.experts.%d.%s.weight", i, module)] = shape
		}
	}
	dir, origins := folder(t, config(threeExperts), shapes), map[graph.Origin]bool{}
	for _, quantize := range []graph.Type{graph.F32, graph.Q8_0} {
		m := open(t, dir, quantize)
		origins[wantTensor(t, m, "blk.0.ffn_up_exps.weight", elements(matrix, 0, 0, 0), 32, 64, 3)] = true
		origins[wantTensor(t, m, "blk.1.ffn_gate_exps.weight", elements(matrix, 0, 2*matrix, 4*matrix), 32, 64, 3)] = true
		origins[wantTensor(t, m, "blk.1.ffn_up_exps.weight", elements(matrix, matrix, 3*matrix, 5*matrix), 32, 64, 3)] = true
		origins[wantTensor(t, m, "blk.1.ffn_down_exps.weight", elements(3*matrix, 0), 64, 32, 3)] = true
		if router := m.Tensors["blk.1.ffn_gate_inp.weight"]; router.Type != graph.F32 {
			t.Errorf("the router is %s", router.Type)
		}
	}
	if len(origins) != 8 {
		t.Errorf("eight different tensors share the origins %v", origins)
	}
	delete(shapes, "model.layers.0.block_sparse_moe.experts.2.w3.weight")
	wantRefusal(t, folder(t, config(threeExperts), shapes), graph.F32, `"blk.0.ffn_up.2.weight" is missing`)
}

func TestAnEarlyMixtralGGUFWithAMatrixForEachExpertIsStacked(t *testing.T) {
	spec := synth.Tiny("mixtral")
	spec.Mix = "Q8_0"
	f, err := gguf.Open(edited(t, spec, func(*gguf.Metadata) {}))
	check(t, err)
	defer f.Close()
	var tensors []gguf.Tensor
	data := map[string][]byte{}
	for _, whole := range f.Tensors {
		data[whole.Name] = make([]byte, whole.Bytes())
		_, err := whole.Source.ReadAt(data[whole.Name], 0)
		check(t, err)
		module, stacked := strings.CutSuffix(whole.Name, "_exps.weight")
		if !stacked {
			tensors = append(tensors, whole)
			continue
		}
		for i := spec.Experts - 1; i >= 0; i-- {
			expert := gguf.Tensor{Name: fmt.Sprintf("%s.%d.weight", module, i), Type: whole.Type, Shape: whole.Shape[:2]}
			tensors, data[expert.Name] = append(tensors, expert), data[whole.Name][i*expert.Bytes():][:expert.Bytes()]
		}
	}
	var file bytes.Buffer
	check(t, gguf.Write(&file, f.Metadata, tensors, func(w io.Writer, t gguf.Tensor) error {
		_, err := w.Write(data[t.Name])
		return err
	}))
	path := filepath.Join(t.TempDir(), "early.gguf")
	check(t, os.WriteFile(path, file.Bytes(), 0o600))
	m := open(t, path, graph.F32)
	for _, want := range f.Tensors {
		if got := m.Tensors[want.Name]; !slices.Equal(got.Shape, want.Shape) || len(m.Tensors) != len(f.Tensors) {
			t.Fatalf("%s has the shape %v, among %d tensors", want.Name, got.Shape, len(m.Tensors))
		}
		wantSameRanges(t, m.Tensors[want.Name].Source, data[want.Name])
	}
}

func TestPhi3sFusedWeightsBecomeRangesOfTheFile(t *testing.T) {
	const phi = `,"model_type":"phi3","num_key_value_heads":2`
	fused := map[string][]int64{
		"#self_attn.q_proj.weight": nil, "#self_attn.k_proj.weight": nil, "#self_attn.v_proj.weight": nil, "#mlp.gate_proj.weight": nil, "#mlp.up_proj.weight": nil,
		"#self_attn.qkv_proj.weight": {64, 32}, "#mlp.gate_up_proj.weight": {128, 32},
	}
	m := open(t, folder(t, config(phi), llamaTensors(fused)), graph.F32)
	want := wantTensor(t, m, "blk.0.attn_q.weight", elements(32*32, 0), 32, 32)
	wantTensor(t, m, "blk.0.attn_k.weight", elements(16*32, 32*32), 32, 16)
	got := wantTensor(t, m, "blk.0.attn_v.weight", elements(16*32, 48*32), 32, 16)
	wantTensor(t, m, "blk.0.ffn_gate.weight", elements(64*32, 0), 32, 64)
	wantTensor(t, m, "blk.0.ffn_up.weight", elements(64*32, 64*32), 32, 64)
	want.Offset += 2 * 48 * 32
	if got != want || got.Transform != "" {
		t.Errorf("the values come from %+v, want the file's own bytes at %d", got, want.Offset)
	}
	fused["#self_attn.qkv_proj.weight"] = []int64{48, 32}
	wantRefusal(t, folder(t, config(phi), llamaTensors(fused)), graph.F32, "makes it [32 64]")
}

// A published folder has only the settings that differ from transformers' defaults, and a vision tower.
func TestAMultimodalGemmaGivesItsTextModelWithTheDefaults(t *testing.T) {
	shapes := map[string][]int64{"vision_tower.vision_model.post_layernorm.weight": {2}, "multi_modal_projector.mm_input_projection_weight": {2, 2}}
	for name, shape := range llamaTensors(gemmaNorms) {
		shapes["language_model."+name] = shape
	}
	m := open(t, folder(t, `{"model_type":"gemma3","eos_token_id":[1,106],"text_config":{"model_type":"gemma3_text","hidden_size":32,"num_hidden_layers":2,
		"intermediate_size":64,"num_attention_heads":4,"sliding_window":9,"head_dim":8,"sliding_window_pattern":2,"cache_implementation":"hybrid",
		"attn_logit_softcapping":null,"final_logit_softcapping":null,"rope_scaling":{"rope_type":"linear","factor":8}}}`, shapes), graph.F32)
	g := build(t, m, 0)
	if a := attentionOf(g, 0); m.Config.Context != 131072 || m.Config.Epsilon != 1e-6 || a.Window != 9 || a.Scale != 1.0/16 || attentionOf(g, 1).Window != 0 {
		t.Errorf("got %+v and the attention %+v", m.Config, a)
	}
	wantRope(t, g, 0, 1e4, 1, 1, 1, 1)
	wantRope(t, g, 1, 1e6, 8, 8, 8, 8)
	gains := elements(32, 0)
	for i := range gains {
		gains[i]++
	}
	wantTensor(t, m, "blk.0.post_attention_norm.weight", gains, 32)
}

func TestYaRNBlendsByPairAndLengthensTheContext(t *testing.T) {
	m := open(t, llamaFolder(t, `,"rope_scaling":{"type":"yarn","factor":4,"original_max_position_embeddings":4096}`), graph.F32)
	g := build(t, m, 0)
	// The pairs that turn 32 times and once are 1.3 and 2.8, so the third is half slowed.
	wantRope(t, g, 0, 1e4, 1, 1, 1.6, 4)
	if gain := math.Sqrt(float64(attentionOf(g, 0).Scale) * math.Sqrt(8)); !(math.Abs(gain-1.13863) <= 1e-5) || m.Config.Context != 16384 {
		t.Errorf("got the gain %g and the context %d", gain, m.Config.Context)
	}
}

func TestLongRoPEChoosesItsFactorsByTheContext(t *testing.T) {
	m := open(t, llamaFolder(t, `,"model_type":"phi3","partial_rotary_factor":0.5,"max_position_embeddings":4096,
		"original_max_position_embeddings":16,"rope_scaling":{"type":"su","short_factor":[2,1],"long_factor":[4,1]}`), graph.F32)
	wantRope(t, build(t, m, 16), 0, 1e4, 2, 1)
	wantRope(t, build(t, m, 17), 0, 1e4, 4, 1)
	if gains := floatsOf(t, build(t, m, 0).Lookup("rope_gains")); !(math.Abs(float64(gains[3])-3) < 1e-6) || gains[4] != 1 {
		t.Errorf("the queries' gains are %v", gains)
	}
}

func TestAFolderSaysHowItPools(t *testing.T) {
	with := func(file, text string) string { return withFile(t, llamaFolder(t, `,"is_causal":false`), file, text) }
	const pooling = "1_Pooling/config.json"
	for dir, want := range map[string]modelfile.Pooling{
		with(pooling, `{"pooling_mode_mean_tokens":true}`): modelfile.MeanPooling,
		with(pooling, `{"pooling_mode_cls_token":true}`):   modelfile.FirstPooling,
		with(pooling, `{"pooling_mode":"cls"}`):            modelfile.FirstPooling,
		with(pooling, `{"pooling_mode_lasttoken":true}`):   modelfile.LastPooling,
	} {
		if got := open(t, dir, graph.F32).Config.Pooling; got != want {
			t.Errorf("%s has the pooling %d, want %d", dir, got, want)
		}
	}
	wantRefusal(t, with(pooling, `{"pooling_mode_mean_tokens":true,"pooling_mode_max_tokens":true}`), graph.F32, "pooling_mode_max_tokens")
	wantRefusal(t, with("modules.json", `[{"type":"sentence_transformers.models.Dense"}]`), graph.F32, "Dense")
	wantRefusal(t, with("modules.json", `[{"type":"sentence_transformers.models.Pooling"}]`), graph.F32, "is missing")
	wantRefusal(t, with("README.md", ""), graph.F32, "neither predict nor embed")
}
