package models_test

import (
	"bytes"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/synth"
)

func gptOSSFolder(t *testing.T, more string, gateUpRows int64) string {
	t.Helper()
	return folder(t, config(`,"model_type":"gpt_oss","head_dim":8,"num_key_value_heads":4,"num_local_experts":3,"num_experts_per_tok":2`+more),
		llamaTensors(map[string][]int64{
			"#mlp.gate_proj.weight": nil, "#mlp.up_proj.weight": nil, "#mlp.down_proj.weight": nil, "#mlp.router.weight": {3, 32}, "#self_attn.sinks": {4},
			"#mlp.experts.gate_up_proj": {3, 32, gateUpRows}, "#mlp.experts.gate_up_proj_bias": {3, gateUpRows}, "#mlp.experts.down_proj": {3, 64, 32},
		}))
}

func TestUnquantisedGPTOSSExpertsAreTransposedAndDeinterleaved(t *testing.T) {
	origins := map[graph.Origin]bool{}
	dir := gptOSSFolder(t, "", 128)
	for _, quantize := range []graph.Type{graph.F32, graph.Q8_0} {
		m := open(t, dir, quantize)
		for first, module := range []string{"blk.1.ffn_gate_exps", "blk.1.ffn_up_exps"} {
			var weights, biases []float32
			for expert := range int64(3) {
				for row := int64(first); row < 128; row += 2 {
					biases = append(biases, element(expert*128+row))
					for input := range int64(32) {
						weights = append(weights, element((expert*32+input)*128+row))
					}
				}
			}
			origins[wantTensor(t, m, module+".weight", weights, 32, 64, 3)] = true
			origins[wantTensor(t, m, module+".bias", biases, 64, 3)] = true
		}
	}
	if len(origins) != 6 {
		t.Errorf("six different tensors share the origins %v", origins)
	}
	wantRefusal(t, gptOSSFolder(t, "", 127), graph.F32, "two interleaved")
	wantRefusal(t, gptOSSFolder(t, `,"swiglu_limit":10`, 128), graph.F32, "swiglu_limit is 10")
}

// asOllamaWrites gives the tiny gpt-oss file ollama's names, its fewer keys, and its interleaved gates and ups.
func asOllamaWrites(t *testing.T, f *gguf.File, data map[string][]byte) string {
	t.Helper()
	meta := new(gguf.Metadata)
	meta.SetString("general.architecture", "gptoss")
	for _, key := range f.Metadata.Keys() {
		name := strings.Replace(key, "gpt-oss.", "gptoss.", 1)
		if n, ok := f.Metadata.Int(key); ok && !strings.HasSuffix(key, "feed_forward_length") {
			meta.SetUint32(name, uint32(n))
		} else if x, isFloat := f.Metadata.Float(key); isFloat && !ok {
			meta.SetFloat32(name, float32(x))
		}
	}
	names := strings.NewReplacer("attn_output", "attn_out", "attn_sinks.weight", "attn_sinks", "post_attention_norm", "ffn_norm", "ffn_gate_exps", "ffn_gate_up_exps")
	var tensors []gguf.Tensor
	stored := map[string][]byte{}
	for _, tensor := range f.Tensors {
		raw := data[tensor.Name]
		if strings.Contains(tensor.Name, "ffn_gate_exps") {
			axis, up := len(tensor.Shape)-2, data[strings.Replace(tensor.Name, "gate", "up", 1)]
			size := len(raw) / int(tensor.Shape[axis]*tensor.Shape[axis+1])
			raw, tensor.Shape = nil, slices.Clone(tensor.Shape)
			for at := 0; at < len(up); at += size {
				raw = append(append(raw, data[tensor.Name][at:at+size]...), up[at:at+size]...)
			}
			tensor.Shape[axis] *= 2
		}
		if tensor.Name = names.Replace(tensor.Name); !strings.Contains(tensor.Name, ".ffn_up_exps") {
			tensors, stored[tensor.Name] = append(tensors, tensor), raw
		}
	}
	var file bytes.Buffer
	check(t, gguf.Write(&file, meta, tensors, func(w io.Writer, t gguf.Tensor) error {
		_, err := w.Write(stored[t.Name])
		return err
	}))
	path := filepath.Join(t.TempDir(), "ollama.gguf")
	check(t, os.WriteFile(path, file.Bytes(), 0o600))
	return path
}

func TestOllamasGPTOSSIsTheSameModel(t *testing.T) {
	spec := synth.Tiny("gpt-oss")
	spec.Mix = "MXFP4"
	usual := openSpec(t, spec)
	f, err := gguf.Open(usual.Path)
	check(t, err)
	defer f.Close()
	data := map[string][]byte{}
	for _, tensor := range f.Tensors {
		data[tensor.Name] = make([]byte, tensor.Bytes())
		_, err := tensor.Source.ReadAt(data[tensor.Name], 0)
		check(t, err)
	}
	m := open(t, asOllamaWrites(t, f, data), graph.F32)
	for name, want := range data {
		wantSameRanges(t, m.Tensors[name].Source, want)
	}
	got, want := build(t, m, 0), build(t, usual, 0)
	if a := attentionOf(got, 0); a.Scale != attentionOf(want, 0).Scale || a.Window != 24 ||
		!slices.Equal(floatsOf(t, got.Lookup("rope_frequencies")), floatsOf(t, want.Lookup("rope_frequencies"))) {
		t.Errorf("its rope differs, or its attention %+v", a)
	}
}

func TestTheGPTOSSPresetIsAsPublished(t *testing.T) {
	g := hollow(t, "gpt-oss-20b")
	if size, experts := tenthsOfBillions(g), g.Lookup("blk.0.ffn_down_exps.weight").Type(); size != 209 || experts != graph.MXFP4 {
		t.Errorf("it has %d00 million parameters, and experts of %s", size, experts)
	}
	// The blend runs from pair 8.093 to pair 17.398. Rounded to 8 and 18, it would slow pair 17 only 7.8 times.
	if slowed := math.Pow(150000, -17.0/32) / float64(floatsOf(t, g.Lookup("rope_frequencies"))[17]); !(math.Abs(slowed-13.76) < 0.02) {
		t.Errorf("pair 17 is slowed %g times", slowed)
	}
}
