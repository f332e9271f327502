package model_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"math"
	"math/rand/v2"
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
	"github.com/weft/weft/internal/safetensors"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string, quantize graph.Type) *model.Model {
	t.Helper()
	m, err := model.Open(path, model.Options{Quantize: quantize})
	check(t, err)
	t.Cleanup(func() { m.Close() })
	return m
}

func wantRefusal(t *testing.T, path string, quantize graph.Type, cause string) {
	t.Helper()
	_, err := model.Open(path, model.Options{Quantize: quantize})
	if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), path) {
		t.Errorf("got the error %v, want one that names the file and says %q", err, cause)
	}
}

// config is a small Llama's config.json. Later keys replace earlier ones.
func config(more string) string {
	return `{"model_type":"llama","num_hidden_layers":2,"hidden_size":32,"intermediate_size":64,"num_attention_heads":4,
		"vocab_size":50,"max_position_embeddings":99,"rms_norm_eps":0.5,"rope_scaling":null` + more + `}`
}

// element is exact in BF16.
func element(i int64) float32 { return float32(i*7%251 - 125) }

// folder writes a checkpoint of BF16 tensors, with shapes outermost first.
func folder(t *testing.T, config string, shapes map[string][]int64) string {
	t.Helper()
	entries, data := map[string]safetensors.Entry{}, []byte{}
	for name, shape := range shapes {
		start := int64(len(data))
		for i := range (model.Tensor{Shape: shape}).Len() {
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
	spec.Windows, spec.Rope.Divisors = []int64{9, 9}, []float32{1, 1, 1, 2, 3, 4, 4, 4}
	m := open(t, edited(t, spec, func(meta *gguf.Metadata) {
		meta.SetFloat32("llama.rope.scaling.factor", 2)
		meta.SetFloat32("general.sampling.temp", 0.5)
		meta.SetUint32("general.sampling.top_k", 20)
	}), graph.F32)
	want := spec.Config
	want.Rope = model.Rope{Dims: 16, Base: 10000, Interleaved: true, Divisors: []float32{2, 2, 2, 4, 6, 8, 8, 8}}
	if !reflect.DeepEqual(m.Config, want) {
		t.Errorf("got %+v\nwant %+v", m.Config, want)
	}
	if want := (model.Sampling{Temperature: new(0.5), TopK: new(20)}); !reflect.DeepEqual(m.Sampling, want) {
		t.Errorf("got the suggestions %+v", m.Sampling)
	}
}

func TestAFolderGivesItsConfigurationAndSuggestions(t *testing.T) {
	dir := folder(t, "\ufeff"+config(`,"rope_parameters":{"rope_type":"default","rope_theta":5e5}`), nil)
	check(t, os.WriteFile(filepath.Join(dir, "generation_config.json"), []byte(`{"top_p":0.8}`), 0o600))
	m := open(t, dir, graph.F32)
	want := model.Config{
		Arch: "llama", Layers: 2, Width: 32, FeedForward: 64, Heads: 4, KVHeads: 4, HeadDim: 8,
		Vocab: 50, Context: 99, NormEpsilon: 0.5, Rope: model.Rope{Dims: 8, Base: 5e5},
	}
	if !reflect.DeepEqual(m.Config, want) || !reflect.DeepEqual(m.Sampling, model.Sampling{TopP: new(0.8)}) {
		t.Errorf("got %+v and %+v\nwant %+v", m.Config, m.Sampling, want)
	}
}

func TestEachFamilyPlacesItsSlidingWindow(t *testing.T) {
	const qwen = `,"model_type":"qwen2","sliding_window":5,"max_window_layers":1`
	for more, want := range map[string][]int64{
		`,"model_type":"mistral","sliding_window":5`:                                {5, 5},
		`,"model_type":"mistral","sliding_window":null`:                             nil,
		`,"model_type":"phi3","sliding_window":5`:                                   {5, 5},
		`,"model_type":"gemma3_text","sliding_window":5,"sliding_window_pattern":2`: {5, 0},
		qwen:                                nil,
		qwen + `,"use_sliding_window":true`: {0, 5},
		qwen + `,"use_sliding_window":true,"layer_types":["sliding_attention","full_attention"]`: {5, 0},
	} {
		if got := open(t, folder(t, config(more), nil), graph.F32).Config.Windows; !slices.Equal(got, want) {
			t.Errorf("%s gives the windows %v, want %v", more, got, want)
		}
	}
}

func TestLlama3ScalingSlowsOnlyTheLongWavelengths(t *testing.T) {
	m := open(t, folder(t, config(`,"rope_theta":500000,"rope_scaling":{"rope_type":"llama3","factor":8,
		"low_freq_factor":1,"high_freq_factor":4,"original_max_position_embeddings":8192}`), nil), graph.F32)
	// The third pair turns 1.8438 times in 8192 positions, so keeps 0.2813 of its speed and an eighth of the rest.
	want := []float32{1, 1, 2.6945, 8}
	if got := m.Config.Rope.Divisors; !slices.EqualFunc(got, want, func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-3 }) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestUnsupportedFoldersAreRefusedByNameAndCause(t *testing.T) {
	for more, cause := range map[string]string{
		`,"model_type":"mamba"`:                                                          `unknown architecture "mamba"`,
		`,"rope_scaling":{"type":"dynamic","factor":4}`:                                  `"dynamic" is not supported`,
		`,"rope_scaling":{"type":"yarn","factor":4,"mscale_all_dim":1}`:                  "variant of rope scaling",
		`,"rope_scaling":{"type":"longrope","short_factor":[1]}`:                         "1 rope scaling factors",
		`,"partial_rotary_factor":2`:                                                     "rotated dimensions is 16",
		`,"model_type":"qwen3_moe"`:                                                      "0 of 0 experts",
		`,"model_type":"mixtral","num_local_experts":1000000000,"num_experts_per_tok":2`: "2 of 1000000000 experts",
		`,"model_type":"qwen3_moe","mlp_only_layers":[0]`:                                "dense layers",
		`,"model_type":"gemma3_text","final_logit_softcapping":30`:                       "soft-capped",
		`,"model_type":"gemma3_text","query_pre_attn_scalar":0`:                          "attention scale",
		`,"model_type":"gemma3","text_config":[]`:                                        "text_config",
		`,"model_type":"bert","position_embedding_type":"relative_key"`:                  `"relative_key"`,
		`,"rope_scaling":{"type":"linear"}`:                                              "factors must be positive",
		`,"quantization_config":{"quant_method":"awq"}`:                                  `"awq"`,
		`,"hidden_act":"relu"`:                                                           `"relu"`,
		`,"num_attention_heads":0`:                                                       "attention heads is 0",
		`,"num_key_value_heads":3`:                                                       "evenly",
		`,"num_hidden_layers":4000000000`:                                                "layers is 4000000000",
		`,"tie_word_embeddings":false`:                                                   "no lm_head",
		`,"hidden_size":"wide"`:                                                          "is not valid",
	} {
		wantRefusal(t, folder(t, config(more), nil), graph.F32, cause)
	}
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
		"layers is 0":                  func(m *gguf.Metadata) { m.SetString("llama.block_count", "two") },
	} {
		wantRefusal(t, edited(t, spec, edit), graph.F32, cause)
	}
	spec.Mix = "Q8_0"
	wantRefusal(t, edited(t, spec, func(*gguf.Metadata) {}), graph.Q4_0, "quantised already")
}

func TestQuantizingSparesVectorsOddRowsAndTheLogits(t *testing.T) {
	m := open(t, folder(t, config(""), map[string][]int64{
		"model.embed_tokens.weight":                    {50, 32},
		"model.norm.weight":                            {32},
		"model.layers.1.mlp.up_proj.weight":            {48, 32},
		"model.layers.1.mlp.down_proj.weight":          {32, 48},
		"model.layers.1.self_attn.rotary_emb.inv_freq": {4},
	}), graph.Q4_0)
	got := map[string]graph.Type{}
	for name, tensor := range m.Tensors {
		got[name] = tensor.Type
	}
	want := map[string]graph.Type{
		"token_embd.weight": graph.Q8_0, "output_norm.weight": graph.F32,
		"blk.1.ffn_up.weight": graph.Q4_0, "blk.1.ffn_down.weight": graph.BF16,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnyRangeOfAConvertedTensorEqualsThatRangeOfTheWhole(t *testing.T) {
	const in, out = 96, 6000 // more than one tile
	values := make([]float32, in*out)
	for i := range int64(in * out) {
		values[i] = element(i)
	}
	transposed := make([]float32, in*out)
	for i, x := range values {
		transposed[i%out*in+i/out] = x
	}
	llama := folder(t, config(""), map[string][]int64{"layers.0.mlp.up_proj.weight": {out, in}})
	gpt2 := folder(t, config(`,"model_type":"gpt2"`), map[string][]int64{"transformer.h.0.mlp.c_fc.weight": {in, out}})
	origins := map[graph.Origin]bool{}
	for dir, values := range map[string][]float32{llama: values, gpt2: transposed} {
		for _, quantize := range []graph.Type{graph.F32, graph.Q8_0, graph.Q4_0} {
			tensor := open(t, dir, quantize).Tensors["blk.0.ffn_up.weight"]
			origins[tensor.Source.Origin()] = true
			want := make([]byte, tensor.Type.RowBytes(in*out))
			check(t, quant.Encode(tensor.Type, want, values))
			if !slices.Equal(tensor.Shape, []int64{in, out}) {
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
