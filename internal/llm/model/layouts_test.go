package model_test

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/gguf"
	"github.com/weft/weft/internal/llm/model"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/quant"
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

func wantTensor(t *testing.T, m *model.Model, name string, values []float32, shape ...int64) {
	t.Helper()
	tensor := m.Tensors[name]
	if !slices.Equal(tensor.Shape, shape) {
		t.Fatalf("%s has the shape %v, want %v; there are %v", name, tensor.Shape, shape, slices.Sorted(maps.Keys(m.Tensors)))
	}
	want := make([]byte, tensor.Bytes())
	check(t, quant.Encode(tensor.Type, want, values))
	wantSameRanges(t, tensor.Source, want)
}

const threeExperts = `,"model_type":"mixtral","num_local_experts":3,"num_experts_per_tok":2`

func TestExpertsAreStackedFromEitherLayout(t *testing.T) {
	const matrix = 64 * 32
	shapes := map[string][]int64{
		"model.layers.1.mlp.gate.weight":          {3, 32},
		"model.layers.1.mlp.experts.gate_up_proj": {3, 128, 32},
		"model.layers.1.mlp.experts.down_proj":    {3, 32, 64},
	}
	for i := range 3 {
		shapes[fmt.Sprintf("model.layers.0.block_sparse_moe.experts.%d.w3.weight", i)] = []int64{64, 32}
	}
	dir, origins := folder(t, config(threeExperts), shapes), map[graph.Origin]bool{}
	for _, quantize := range []graph.Type{graph.F32, graph.Q8_0} {
		m := open(t, dir, quantize)
		wantTensor(t, m, "blk.0.ffn_up_exps.weight", elements(matrix, 0, 0, 0), 32, 64, 3)
		wantTensor(t, m, "blk.1.ffn_gate_exps.weight", elements(matrix, 0, 2*matrix, 4*matrix), 32, 64, 3)
		wantTensor(t, m, "blk.1.ffn_up_exps.weight", elements(matrix, matrix, 3*matrix, 5*matrix), 32, 64, 3)
		wantTensor(t, m, "blk.1.ffn_down_exps.weight", elements(3*matrix, 0), 64, 32, 3)
		if router := m.Tensors["blk.1.ffn_gate_inp.weight"]; router.Type != graph.F32 {
			t.Errorf("the router is %s", router.Type)
		}
		for _, tensor := range m.Tensors {
			origins[tensor.Source.Origin()] = true
		}
	}
	if len(origins) != 9 {
		t.Errorf("nine different tensors share the origins %v", origins)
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
	m := open(t, folder(t, config(phi), map[string][]int64{
		"model.layers.0.self_attn.qkv_proj.weight": {64, 32},
		"model.layers.0.mlp.gate_up_proj.weight":   {128, 32},
	}), graph.F32)
	wantTensor(t, m, "blk.0.attn_q.weight", elements(32*32, 0), 32, 32)
	wantTensor(t, m, "blk.0.attn_k.weight", elements(16*32, 32*32), 32, 16)
	wantTensor(t, m, "blk.0.attn_v.weight", elements(16*32, 48*32), 32, 16)
	wantTensor(t, m, "blk.0.ffn_gate.weight", elements(64*32, 0), 32, 64)
	wantTensor(t, m, "blk.0.ffn_up.weight", elements(64*32, 64*32), 32, 64)
	want := m.Tensors["blk.0.attn_q.weight"].Source.Origin()
	want.Offset += 2 * 48 * 32
	if got := m.Tensors["blk.0.attn_v.weight"].Source.Origin(); got != want || got.Transform != "" {
		t.Errorf("the values come from %+v, want the file's own bytes at %d", got, want.Offset)
	}
	short := map[string][]int64{"model.layers.0.self_attn.qkv_proj.weight": {48, 32}}
	wantRefusal(t, folder(t, config(phi), short), graph.F32, "gives it 64 rows")
}

func TestAMultimodalGemmaGivesItsTextModelWithTheDefaults(t *testing.T) {
	m := open(t, folder(t, `{"model_type":"gemma3","text_config":{"model_type":"gemma3_text","hidden_size":32,"num_hidden_layers":7,
		"sliding_window":9,"head_dim":4,"rope_scaling":{"rope_type":"linear","factor":8}}}`, map[string][]int64{
		"language_model.model.layers.0.post_attention_layernorm.weight": {2},
		"vision_tower.vision_model.post_layernorm.weight":               {2},
	}), graph.F32)
	want := model.Config{
		Arch: "gemma3", Layers: 7, Width: 32, FeedForward: 9216, Heads: 8, KVHeads: 4, HeadDim: 4, Vocab: 262208, Context: 131072,
		NormEpsilon: 1e-6, Rope: model.Rope{Dims: 4, Base: 1e6, Divisors: []float32{8, 8}},
		Windows: []int64{9, 9, 9, 9, 9, 0, 9}, WindowRopeBase: 10000, ScoreScale: 1.0 / 16,
	}
	if !reflect.DeepEqual(m.Config, want) || len(m.Tensors) != 1 {
		t.Errorf("got %d tensors and %+v\nwant one and %+v", len(m.Tensors), m.Config, want)
	}
	wantTensor(t, m, "blk.0.post_attention_norm.weight", []float32{element(0) + 1, element(1) + 1}, 2)
}

func TestYaRNBlendsByPairAndLengthensTheContext(t *testing.T) {
	c := open(t, folder(t, config(`,"rope_scaling":{"type":"yarn","factor":4,"original_max_position_embeddings":4096}`), nil), graph.F32).Config
	// The pairs that turn 32 times and once are 1.3 and 2.8, so the third is half slowed.
	if !slices.Equal(c.Rope.Divisors, []float32{1, 1, 1.6, 4}) || !(math.Abs(float64(c.Rope.Gain)-1.13863) <= 1e-5) || c.Context != 16384 {
		t.Errorf("got %+v and the context %d", c.Rope, c.Context)
	}
}

func TestLongRoPEChoosesItsFactorsByTheContext(t *testing.T) {
	rope := open(t, folder(t, config(`,"model_type":"phi3","partial_rotary_factor":0.5,"max_position_embeddings":4096,
		"original_max_position_embeddings":16,"rope_scaling":{"type":"su","short_factor":[2,1],"long_factor":[4,1]}`), nil), graph.F32).Config.Rope
	short, long := rope.Frequencies(16), rope.Frequencies(17)
	if !slices.Equal(short, []float32{0.5, 0.01}) || !slices.Equal(long, []float32{0.25, 0.01}) || rope.Gain != float32(math.Sqrt(3)) {
		t.Errorf("got %v, %v and the gain %g", short, long, rope.Gain)
	}
}

func TestABERTFolderSaysHowItPools(t *testing.T) {
	bert := func(file, text string) string {
		dir := folder(t, config(`,"model_type":"bert"`), nil)
		check(t, os.Mkdir(filepath.Join(dir, "1_Pooling"), 0o700))
		check(t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
		return dir
	}
	const pooling = "1_Pooling/config.json"
	for dir, want := range map[string]model.Pooling{
		bert("README.md", ""):                              model.MeanPooling,
		bert(pooling, `{"pooling_mode_mean_tokens":true}`): model.MeanPooling,
		bert(pooling, `{"pooling_mode_cls_token":true}`):   model.FirstPooling,
		bert(pooling, `{"pooling_mode":"cls"}`):            model.FirstPooling,
	} {
		if got := open(t, dir, graph.F32).Config.Pooling; got != want {
			t.Errorf("%s has the pooling %d, want %d", dir, got, want)
		}
	}
	wantRefusal(t, bert(pooling, `{"pooling_mode_mean_tokens":true,"pooling_mode_max_tokens":true}`), graph.F32, "mean or CLS")
	wantRefusal(t, bert("modules.json", `[{"type":"sentence_transformers.models.Dense"}]`), graph.F32, "Dense")
	wantRefusal(t, bert("modules.json", `[{"type":"sentence_transformers.models.Pooling"}]`), graph.F32, "is missing")
}
