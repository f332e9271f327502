package models_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/format/quant"
	"github.com/weft/weft/internal/format/safetensors"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string, quantize graph.Type) *models.Model {
	t.Helper()
	m, err := models.Open(path, models.Options{Quantize: quantize})
	check(t, err)
	t.Cleanup(func() { m.Close() })
	return m
}

func wantRefusal(t *testing.T, path string, quantize graph.Type, cause string) {
	t.Helper()
	_, err := models.Open(path, models.Options{Quantize: quantize})
	if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), path) {
		t.Errorf("got the error %v, want one that names the file and says %q", err, cause)
	}
}

// config is a small Llama's config.json. Later keys replace earlier ones.
func config(more string) string {
	return `{"model_type":"llama","num_hidden_layers":2,"hidden_size":32,"intermediate_size":64,"num_attention_heads":4,
		"vocab_size":50,"max_position_embeddings":99,"rms_norm_eps":0.5,"rope_scaling":null` + more + `}`
}

// llamaTensors is those of config's model, with changes. A nil shape removes a tensor.
func llamaTensors(changes map[string][]int64) map[string][]int64 {
	shapes := map[string][]int64{"model.embed_tokens.weight": {50, 32}, "model.norm.weight": {32}}
	for _, layer := range []string{"model.layers.0.", "model.layers.1."} {
		for module, shape := range map[string][]int64{
			"input_layernorm": {32}, "post_attention_layernorm": {32}, "mlp.gate_proj": {64, 32}, "mlp.up_proj": {64, 32}, "mlp.down_proj": {32, 64},
			"self_attn.q_proj": {32, 32}, "self_attn.k_proj": {32, 32}, "self_attn.v_proj": {32, 32}, "self_attn.o_proj": {32, 32},
		} {
			shapes[layer+module+".weight"] = shape
		}
		for name, shape := range changes {
			shapes[strings.Replace(name, "#", layer, 1)] = shape // # is each layer
		}
	}
	maps.DeleteFunc(shapes, func(_ string, shape []int64) bool { return shape == nil })
	return shapes
}

var gemmaNorms = map[string][]int64{
	"#pre_feedforward_layernorm.weight": {32}, "#post_feedforward_layernorm.weight": {32}, "#self_attn.q_norm.weight": {8}, "#self_attn.k_norm.weight": {8},
}

const gemma = `,"model_type":"gemma3_text","head_dim":8,"num_key_value_heads":4`

func llamaFolder(t *testing.T, more string) string {
	t.Helper()
	if strings.Contains(more, "gemma3") {
		return folder(t, config(more), llamaTensors(gemmaNorms))
	}
	return folder(t, config(more), llamaTensors(nil))
}

func build(t *testing.T, m *models.Model, context int) *graph.Graph {
	t.Helper()
	network, err := m.Build(nn.Limits{Context: context})
	check(t, err)
	return network.Graph
}

func floatsOf(t *testing.T, n *graph.Node) []float32 {
	t.Helper()
	data := graph.Data{Shape: []int64{n.MaxBytes() / 4}, Bytes: make([]byte, n.MaxBytes())}
	_, err := n.Source().ReadAt(data.Bytes, 0)
	check(t, err)
	return data.Floats()
}

// wantRope checks how far each pair of a layer's queries turns per position.
func wantRope(t *testing.T, g *graph.Graph, layer int, base float64, divisors ...float64) {
	t.Helper()
	rope := g.Lookup(fmt.Sprintf("blk.%d.k", layer))
	got := floatsOf(t, rope.Operands()[2])
	for i, divisor := range divisors {
		if want := math.Pow(base, -float64(i)/float64(len(divisors))) / divisor; len(got) != len(divisors) || !(math.Abs(float64(got[i])/want-1) < 1e-3) {
			t.Fatalf("layer %d has the frequencies %v, and the one at %d should be %g", layer, got, i, want)
		}
	}
}

func attentionOf(g *graph.Graph, layer int) graph.Attrs {
	return g.Lookup(fmt.Sprintf("blk.%d.attention", layer)).Attrs()
}

// element is exact in BF16.
func element(i int64) float32 { return float32(i*7%251 - 125) }

// folder writes a checkpoint of BF16 tensors, with shapes outermost first.
func folder(t *testing.T, config string, shapes map[string][]int64) string {
	t.Helper()
	entries, data := map[string]safetensors.Entry{}, []byte{}
	for name, shape := range shapes {
		start := int64(len(data))
		for i := range (modelfile.Tensor{Shape: shape}).Len() {
			data = binary.LittleEndian.AppendUint16(data, quant.F32ToBF16(element(i)))
		}
		entries[name] = safetensors.Entry{DType: "BF16", Shape: shape, Range: [2]int64{start, int64(len(data))}}
	}
	header, err := json.Marshal(entries)
	check(t, err)
	dir := t.TempDir()
	file := slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, data)
	check(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), file, 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600))
	return dir
}

// edited writes the spec's GGUF with other metadata.
func edited(t *testing.T, spec synth.Spec, edit func(*gguf.Metadata)) string {
	t.Helper()
	dir := t.TempDir()
	check(t, spec.WriteFile(filepath.Join(dir, "first.gguf")))
	f, err := gguf.Open(filepath.Join(dir, "first.gguf"))
	check(t, err)
	defer f.Close()
	edit(f.Metadata)
	var file bytes.Buffer
	check(t, gguf.Write(&file, f.Metadata, f.Tensors, gguf.CopySource))
	check(t, os.WriteFile(filepath.Join(dir, "m.gguf"), file.Bytes(), 0o600))
	return filepath.Join(dir, "m.gguf")
}

func TestAGGUFGivesItsConfigurationAndSuggestions(t *testing.T) {
	spec := synth.Tiny("llama")
	spec.Values = map[string][]float32{"rope_freqs.weight": {1, 1, 1, 2, 3, 4, 4, 4}}
	m := open(t, edited(t, spec, func(meta *gguf.Metadata) {
		meta.SetFloat32("llama.rope.scaling.factor", 2)
		meta.SetFloat32("general.sampling.temp", 0.5)
		meta.SetUint32("general.sampling.top_k", 20)
		meta.SetFloat32("general.sampling.penalty_repeat", 1.25)
		meta.SetUint32("general.sampling.penalty_last_n", 9)
		meta.SetInt32s("tokenizer.ggml.suppress_tokens", []int32{7})
	}), graph.F32)
	if want := (nn.Config{Layers: 2, Width: 64, Vocab: 512, Context: 1024, Epsilon: 1e-5}); !reflect.DeepEqual(m.Config, want) {
		t.Errorf("got %+v\nwant %+v", m.Config, want)
	}
	wantRope(t, build(t, m, 0), 0, 10000, 2, 2, 2, 4, 6, 8, 8, 8)
	want := modelfile.Sampling{Temperature: new(0.5), TopK: new(20), RepeatPenalty: new(1.25), RepeatWindow: new(9), Suppressed: []int32{7}}
	if !reflect.DeepEqual(m.Sampling, want) {
		t.Errorf("got the suggestions %+v", m.Sampling)
	}
}

func withFile(t *testing.T, dir, name, text string) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
	check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	return dir
}

func TestAFolderGivesItsConfigurationAndSuggestions(t *testing.T) {
	dir := folder(t, "\ufeff"+config(`,"rope_parameters":{"rope_type":"default","rope_theta":5e5},"vocab_size":50.0,"new_idea":1`), llamaTensors(nil))
	m := open(t, withFile(t, dir, "generation_config.json", `{"top_p":0.8,"repetition_penalty":1.1,"do_sample":false,"bad_words_ids":[[3]]}`), graph.F32)
	if want := (nn.Config{Layers: 2, Width: 32, Vocab: 50, Context: 99, Epsilon: 0.5}); !reflect.DeepEqual(m.Config, want) || !slices.Equal(m.UnknownSettings(), []string{"new_idea"}) {
		t.Errorf("got %+v and the unknown settings %v\nwant %+v", m.Config, m.UnknownSettings(), want)
	}
	wantRope(t, build(t, m, 0), 0, 5e5, 1, 1, 1, 1)
	want := modelfile.Sampling{TopP: new(0.8), Temperature: new(0.0), RepeatPenalty: new(1.1), RepeatWindow: new(-1), Suppressed: []int32{3}}
	if !reflect.DeepEqual(m.Sampling, want) {
		t.Errorf("got the suggestions %+v", m.Sampling)
	}
	wantRefusal(t, withFile(t, dir, "generation_config.json", `{"no_repeat_ngram_size":3}`), graph.F32, "no_repeat_ngram_size is 3")
}

func TestOllamasGemma3HasTheRopeOfThePublishedModel(t *testing.T) {
	for layers, factor := range map[int64]float64{26: 1, 34: 8} {
		spec := synth.Tiny("gemma3")
		spec.Layers, spec.HeadDim, spec.Optional = layers, 4, ""
		spec.Keys = func(_ models.Shape, k models.Keys) {
			k.Int("attention.sliding_window", 24)
			k.Float("final_logit_softcapping", 30)
			if layers == 26 {
				k.Float("rope.global.freq_base", 1e6)
				k.Float("rope.local.freq_base", 1e4)
			}
		}
		g := build(t, openSpec(t, spec), 0)
		wantRope(t, g, 4, 1e4, 1, 1)
		wantRope(t, g, 5, 1e6, factor, factor)
		if op := g.Lookup("output").Op(); op != graph.OpMatMul {
			t.Errorf("the logits come from %s", op)
		}
	}
}

func TestEachFamilyPlacesItsSlidingWindow(t *testing.T) {
	const qwen = `,"model_type":"qwen2","sliding_window":5,"max_window_layers":1`
	for more, want := range map[string][]int64{
		`,"model_type":"mistral","sliding_window":5`:             {5, 5},
		`,"model_type":"mistral","sliding_window":null`:          {0, 0},
		`,"sliding_window":5`:                                    {0, 0},
		`,"model_type":"phi3","sliding_window":5`:                {5, 5},
		gemma + `,"sliding_window":5,"sliding_window_pattern":2`: {5, 0},
		qwen:                                {0, 0},
		qwen + `,"use_sliding_window":true`: {0, 5},
		qwen + `,"use_sliding_window":true,"layer_types":["sliding_attention","full_attention"]`: {5, 0},
	} {
		g := build(t, open(t, llamaFolder(t, more), graph.F32), 0)
		if got := []int64{attentionOf(g, 0).Window, attentionOf(g, 1).Window}; !slices.Equal(got, want) {
			t.Errorf("%s gives the windows %v, want %v", more, got, want)
		}
	}
}

func TestLlama3ScalingSlowsOnlyTheLongWavelengths(t *testing.T) {
	m := open(t, llamaFolder(t, `,"rope_theta":500000,"rope_scaling":{"rope_type":"llama3","factor":8,
		"low_freq_factor":1,"high_freq_factor":4,"original_max_position_embeddings":8192}`), graph.F32)
	// The third pair turns 1.8438 times in 8192 positions, so keeps 0.2813 of its speed and an eighth of the rest.
	wantRope(t, build(t, m, 0), 0, 5e5, 1, 1, 2.6945, 8)
}

func TestUnsupportedFoldersAreRefusedByNameAndCause(t *testing.T) {
	for more, cause := range map[string]string{
		`,"model_type":"mamba"`:                                                      `unknown architecture "mamba"`,
		`,"rope_scaling":{"type":"dynamic","factor":4}`:                              `"dynamic" is not supported`,
		`,"rope_scaling":{"type":"longrope","short_factor":[1]}`:                     "1 rope scaling factors",
		`,"partial_rotary_factor":2`:                                                 "rotated dimensions is 16",
		`,"model_type":"qwen3_moe","num_experts":4`:                                  "8 of 4 experts",
		`,"model_type":"mixtral","num_local_experts":1000000000`:                     "num_local_experts is 1000000000",
		`,"model_type":"qwen3_moe","mlp_only_layers":[0]`:                            "mlp_only_layers is [0]",
		`,"model_type":"qwen2","layer_types":["chunked_attention","full_attention"]`: `"chunked_attention"`,
		`,"model_type":"gemma3_text","query_pre_attn_scalar":0`:                      "query_pre_attn_scalar is 0",
		`,"architectures":["LlamaForSequenceClassification"]`:                        "cross-encoder",
		`,"model_type":"gemma3","text_config":[]`:                                    "text_config",
		`,"model_type":"bert","position_embedding_type":"relative_key"`:              `"relative_key"`,
		`,"rope_scaling":{"type":"linear"}`:                                          "factors must be positive",
		`,"quantization_config":{"quant_method":"awq"}`:                              `"awq"`,
		`,"hidden_act":"relu"`:                                                       `"relu"`,
		`,"num_attention_heads":0`:                                                   "num_attention_heads is 0",
		`,"num_key_value_heads":3`:                                                   "evenly",
		`,"num_hidden_layers":4000000000`:                                            "layers is 4000000000",
		`,"tie_word_embeddings":false`:                                               "no lm_head",
		`,"hidden_size":"wide"`:                                                      "is not valid",
	} {
		wantRefusal(t, llamaFolder(t, more), graph.F32, cause)
	}
	wantRefusal(t, folder(t, config(""), llamaTensors(map[string][]int64{"#self_attn.sinks": {4}})), graph.F32, `"model.layers.0.self_attn.sinks" has no place`)
	wantRefusal(t, t.TempDir(), graph.F32, "no config.json")
	wantRefusal(t, filepath.Join(t.TempDir(), "absent.gguf"), graph.F32, "does not exist")
	wantRefusal(t, filepath.Join(folder(t, config(""), nil), "model.safetensors"), graph.F32, "give its folder")
}

func TestUnsupportedGGUFsAreRefusedByNameAndCause(t *testing.T) {
	spec := synth.Tiny("llama")
	for cause, edit := range map[string]func(*gguf.Metadata){
		`unknown architecture "mamba"`: func(m *gguf.Metadata) { m.SetString("general.architecture", "mamba") },
		`"dynamic" is not supported`:   func(m *gguf.Metadata) { m.SetString("llama.rope.scaling.type", "dynamic") },
		"factors must be positive":     func(m *gguf.Metadata) { m.SetString("llama.rope.scaling.type", "yarn") },
		"0 of 8 experts":               func(m *gguf.Metadata) { m.SetUint32("llama.expert_count", 8) },
		`llama.block_count is "two"`:   func(m *gguf.Metadata) { m.SetString("llama.block_count", "two") },
		"llama.attention.head_count_kv is [2,4], and values that differ by layer": func(m *gguf.Metadata) { m.SetInt32s("llama.attention.head_count_kv", []int32{2, 4}) },
		"and there are 2 layers":         func(m *gguf.Metadata) { m.SetBools("llama.attention.sliding_window_pattern", []bool{true}) },
		`llama.rope.freq_base is "NaN"`:  func(m *gguf.Metadata) { m.SetFloat32("llama.rope.freq_base", float32(math.NaN())) },
		"cross-encoder":                  func(m *gguf.Metadata) { m.SetUint32("llama.pooling_type", 4) },
		"general.sampling.mirostat is 2": func(m *gguf.Metadata) { m.SetUint32("general.sampling.mirostat", 2) },
	} {
		wantRefusal(t, edited(t, spec, edit), graph.F32, cause)
	}
	spec.Mix = "Q8_0"
	wantRefusal(t, edited(t, spec, func(*gguf.Metadata) {}), graph.Q4_0, "quantised already")
}

// Whatever number a key has, opening must end in a model or an error.
func TestNoSettingOfAnyFamilyCanCrashOrStallOpening(t *testing.T) {
	for name := range models.TinyShapes() {
		spec := synth.Tiny(name)
		for _, key := range spec.Metadata().Keys() {
			for _, value := range []int64{0, 1, 3, math.MaxInt32} {
				changed := withKeys(spec, func(k models.Keys) { k.Int(strings.TrimPrefix(key, spec.Arch+"."), value) })
				if _, err := changed.Tensors(); err != nil && strings.Contains(err.Error(), "%!") {
					t.Errorf("%s with %s = %d: %v", name, key, value, err)
				}
			}
		}
	}
}

func TestEveryFamilyKnowsAllTheKeysOfItsOwnFiles(t *testing.T) {
	for name := range models.TinyShapes() {
		if unknown := openSpec(t, synth.Tiny(name)).UnknownSettings(); len(unknown) > 0 {
			t.Errorf("%s does not know %v", name, unknown)
		}
	}
}

func TestQuantizingSparesVectorsOddRowsAndTheLogits(t *testing.T) {
	m := open(t, folder(t, config(`,"intermediate_size":48`), llamaTensors(map[string][]int64{
		"#mlp.gate_proj.weight": {48, 32}, "#mlp.up_proj.weight": {48, 32}, "#mlp.down_proj.weight": {32, 48}, "#self_attn.rotary_emb.inv_freq": {4},
	})), graph.Q4_0)
	for name, want := range map[string]graph.Type{
		"token_embd.weight": graph.Q8_0, "output_norm.weight": graph.F32,
		"blk.1.ffn_up.weight": graph.Q4_0, "blk.1.ffn_down.weight": graph.BF16,
	} {
		if got := m.Tensors[name].Type; got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
}

func TestAnyRangeOfAConvertedTensorEqualsThatRangeOfTheWhole(t *testing.T) {
	const in, out, stack = 96, 6000, 2 // more than one tile
	values, transposed := make([]float32, in*out*stack), make([]float32, in*out*stack)
	for i := range values {
		values[i] = element(int64(i))
		transposed[i/(in*out)*in*out+i%out*in+i%(in*out)/out] = values[i]
	}
	f, err := safetensors.OpenFolder(folder(t, "", map[string][]int64{"plain": {stack, out, in}, "turned": {stack, in, out}}))
	check(t, err)
	defer f.Close()
	origins := map[graph.Origin]bool{}
	for name, values := range map[string][]float32{"plain": values, "turned": transposed} {
		stored, err := f.Tensor(name)
		if check(t, err); name == "turned" {
			stored, err = modelfile.Transpose(stored)
			check(t, err)
		}
		for _, to := range []graph.Type{graph.BF16, graph.Q8_0, graph.Q4_0} {
			tensor := modelfile.Convert(stored, to)
			origins[tensor.Source.Origin()] = true
			want := make([]byte, tensor.Bytes())
			check(t, quant.Encode(tensor.Type, want, values))
			if !slices.Equal(tensor.Shape, []int64{in, out, stack}) {
				t.Errorf("got the shape %v", tensor.Shape)
			}
			wantSameRanges(t, tensor.Source, want)
		}
	}
	if len(origins) != 6 {
		t.Errorf("six different tensors share the origins %v", origins)
	}
}

func wantSameRanges(t *testing.T, source io.ReaderAt, want []byte) {
	t.Helper()
	rng, whole := rand.New(rand.NewPCG(1, 1)), bytes.NewReader(want)
	for offset, size, i := 0, len(want), 0; i < 20; offset, size, i = rng.IntN(len(want)+9), 1+rng.IntN(len(want))>>(i%12), i+1 {
		got, expected := make([]byte, size), make([]byte, size)
		n, err := source.ReadAt(got, int64(offset))
		wantN, wantErr := whole.ReadAt(expected, int64(offset))
		if n != wantN || (err == nil) != (wantErr == nil) || !bytes.Equal(got, expected) {
			t.Fatalf("%d bytes at %d: got %d (%v), want %d (%v), or the bytes differ", size, offset, n, err, wantN, wantErr)
		}
	}
}
