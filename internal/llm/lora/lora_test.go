package lora_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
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
	"testing/iotest"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/format/quant"
	"github.com/weft/weft/internal/llm/lora"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/worker/store"
)

const rank, alpha = 5, 10

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// opener writes a model once, and opens it afresh for each call.
func opener(t testing.TB, spec synth.Spec) func() *models.Model {
	path := filepath.Join(t.TempDir(), "base.gguf")
	must(t, spec.WriteFile(path))
	return func() *models.Model {
		m, err := models.Open(path, models.Options{})
		must(t, err)
		t.Cleanup(func() { _ = m.Close() })
		return m
	}
}

func noise(shape ...int64) graph.Data {
	values := make([]float32, modelfile.Tensor{Shape: shape}.Len())
	rng := rand.New(rand.NewPCG(uint64(shape[0]), uint64(len(values))))
	for i := range values {
		values[i] = float32(0.1 * rng.NormFloat64())
	}
	return graph.Floats(values, shape...)
}

type tensors = map[string]graph.Data

func encodeGGUF(t testing.TB, arch string, all tensors) []byte {
	meta := &gguf.Metadata{}
	meta.SetString("general.architecture", arch)
	meta.SetString("adapter.type", "lora")
	meta.SetFloat32("adapter.lora.alpha", alpha)
	var list []gguf.Tensor
	for name, d := range all {
		list = append(list, gguf.Tensor{Name: name, Type: d.Type, Shape: d.Shape})
	}
	var file bytes.Buffer
	must(t, gguf.Write(&file, meta, list, func(w io.Writer, t gguf.Tensor) error { _, err := w.Write(all[t.Name].Bytes); return err }))
	return file.Bytes()
}

func write(t testing.TB, dir, name string, data []byte) string {
	must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	return filepath.Join(dir, name)
}

func writeGGUF(t testing.TB, arch string, all tensors) string {
	return write(t, t.TempDir(), "adapter.gguf", encodeGGUF(t, arch, all))
}

const plainConfig = `{"peft_type": "LORA", "lora_alpha": 10, "alpha_pattern": {}, "layer_replication": null}`

func writePEFT(t testing.TB, config string, all tensors) string {
	type entry struct {
		Type  string  `json:"dtype"`
		Shape []int64 `json:"shape"`
		Range [2]int  `json:"data_offsets"`
	}
	entries, data := map[string]entry{}, []byte{}
	for name, d := range all {
		shape := slices.Clone(d.Shape)
		slices.Reverse(shape)
		entries["base_model.model."+name] = entry{"F32", shape, [2]int{len(data), len(data) + len(d.Bytes)}}
		data = append(data, d.Bytes...)
	}
	header, err := json.Marshal(entries)
	must(t, err)
	dir := t.TempDir()
	write(t, dir, "adapter_config.json", []byte(config))
	write(t, dir, "adapter_model.safetensors", slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, data))
	return dir
}

func values(t testing.TB, tensor modelfile.Tensor) []float32 {
	raw, err := io.ReadAll(io.NewSectionReader(tensor.Source, 0, tensor.Bytes()))
	must(t, err)
	out := make([]float32, tensor.Len())
	quant.Decode(tensor.Type, out, raw)
	return out
}

// wantChange checks that each element of a merged tensor has moved by 2 × Σ term(row, r, column).
func wantChange(t *testing.T, before, after modelfile.Tensor, tolerance float64, term func(row, r, column int) float32) {
	t.Helper()
	old, columns := values(t, before), int(before.Shape[0])
	for i, got := range values(t, after) {
		want := old[i]
		for r := range rank {
			want += alpha / rank * term(i/columns, r, i%columns)
		}
		if !(math.Abs(float64(got-want)) < tolerance) {
			t.Fatalf("element %d of %s is %g, want %g", i, after.Name, got, want)
		}
	}
}

func product(a, b graph.Data, rowOfB func(row int) int) func(row, r, column int) float32 {
	right, left, columns, rows := a.Floats(), b.Floats(), int(a.Shape[0]), int(b.Shape[1])
	return func(row, r, column int) float32 {
		return left[rowOfB(row)*rank+r] * right[(row/rows*rank+r)*columns+column]
	}
}

func same(row int) int { return row }

func TestAGGUFAdapterIsAddedToABaseOfAnyType(t *testing.T) {
	const name = "blk.1.attn_q.weight"
	for mix, want := range map[string]graph.Type{"F32": graph.F32, "F16": graph.F16, "Q4_0": graph.Q8_0, "Q4_K": graph.Q8_0} {
		spec := synth.Tiny("llama")
		spec.Mix, spec.Width, spec.HeadDim, spec.FeedForward = mix, 256, 64, 256
		m := opener(t, spec)()
		before, a, b := maps.Clone(m.Tensors), noise(256, rank), noise(rank, 256)
		must(t, lora.Apply(m, writeGGUF(t, "llama", tensors{name + ".lora_a": a, name + ".lora_b": b})))
		after := m.Tensors[name]
		if after.Type != want || len(m.Tensors) != len(before) {
			t.Errorf("%s becomes %s, want %s", mix, after.Type, want)
		}
		wantChange(t, before[name], after, map[graph.Type]float64{graph.F32: 1e-6, graph.F16: 5e-4, graph.Q8_0: 3e-3}[want], product(a, b, same))

		whole, rows := make([]byte, 3*after.Type.RowBytes(256)), io.NewSectionReader(after.Source, after.Bytes()-3*after.Type.RowBytes(256), 1<<20)
		if n, err := rows.ReadAt(whole, 0); n != len(whole) {
			t.Fatal(err)
		}
		must(t, iotest.TestReader(struct{ io.Reader }{rows}, whole))
	}
}

func TestAPEFTAdapterFollowsTheRowOrderOfTheBase(t *testing.T) {
	const module = "model.layers.0.self_attn.k_proj"
	for family, rowOfB := range map[string]func(int) int{
		"llama": func(row int) int { return row/16*16 + row%2*8 + row%16/2 },
		"qwen2": same,
	} {
		m := opener(t, synth.Tiny(family))()
		before, a, b := m.Tensors["blk.0.attn_k.weight"], noise(64, rank), noise(rank, 32)
		must(t, lora.Apply(m, writePEFT(t, plainConfig, tensors{module + ".lora_A.weight": a, module + ".lora_B.weight": b})))
		wantChange(t, before, m.Tensors[before.Name], 1e-6, product(a, b, rowOfB))
	}
}

func TestAnAlphaPatternSetsTheScaleOfTheModulesThatItMatches(t *testing.T) {
	const module = "model.layers.1.self_attn.v_proj"
	for _, alphas := range []string{
		`"lora_alpha": 1, "alpha_pattern": {"v_proj": 10}`,
		`"lora_alpha": 1, "alpha_pattern": {"^model.layers.[1-3].*proj": 10, "v_proj": 2}`,
		`"lora_alpha": 10, "alpha_pattern": {"proj": 1, "layers.0.self_attn.v_proj": 2, "self_attn": 3}`,
	} {
		m := opener(t, synth.Tiny("llama"))()
		before, a, b := m.Tensors["blk.1.attn_v.weight"], noise(64, rank), noise(rank, 32)
		config := `{"peft_type": "LORA", "init_lora_weights": true, ` + alphas + `}`
		must(t, lora.Apply(m, writePEFT(t, config, tensors{module + ".lora_A.weight": a, module + ".lora_B.weight": b})))
		wantChange(t, before, m.Tensors[before.Name], 1e-6, product(a, b, same))
	}
}

func TestAnAdapterOfAFusedProjectionOrOfExpertsReachesEachPart(t *testing.T) {
	m := opener(t, synth.Tiny("phi3"))()
	before, a, qkv, up := maps.Clone(m.Tensors), noise(64, rank), noise(rank, 128), noise(rank, 256)
	must(t, lora.Apply(m, writeGGUF(t, "phi3", tensors{
		"blk.0.attn_qkv.weight.lora_a": a, "blk.0.attn_qkv.weight.lora_b": qkv, "blk.0.ffn_up.weight.lora_a": a, "blk.0.ffn_up.weight.lora_b": up,
	})))
	for name, b := range map[string]graph.Data{"blk.0.attn_qkv.weight": qkv, "blk.0.ffn_up.weight": up} {
		wantChange(t, before[name], m.Tensors[name], 1e-6, product(a, b, same))
	}

	m = opener(t, synth.Tiny("qwen3moe"))()
	stack := m.Tensors["blk.0.ffn_down_exps.weight"]
	a, b := noise(stack.Shape[0], rank, stack.Shape[2]), noise(rank, stack.Shape[1], stack.Shape[2])
	must(t, lora.Apply(m, writeGGUF(t, "qwen3moe", tensors{stack.Name + ".lora_a": a, stack.Name + ".lora_b": b})))
	wantChange(t, stack, m.Tensors[stack.Name], 1e-6, product(a, b, same))
}

func TestAnAdapterOfATiedEmbeddingLeavesTheHeadAlone(t *testing.T) {
	const module = "model.embed_tokens"
	spec := synth.Tiny("llama")
	spec.Tied = true
	m := opener(t, spec)()
	before, a, b := m.Tensors["token_embd.weight"], noise(512, rank), noise(rank, 64)
	must(t, lora.Apply(m, writePEFT(t, plainConfig, tensors{
		module + ".lora_embedding_A": a, module + ".lora_embedding_B": b, module + ".base_layer.weight": noise(64, 512),
	})))
	term := product(a, b, same)
	wantChange(t, before, m.Tensors[before.Name], 1e-6, func(row, r, column int) float32 { return term(column, r, row) })
	network, err := m.Build(nn.Limits{})
	must(t, err)
	if head := network.Graph.Lookup("output.weight"); head == nil || head.Source() != graph.Source(before.Source) {
		t.Error("the head is not the plain embedding")
	}
}

func TestRememberedHashesTellAdaptersApart(t *testing.T) {
	const name = "blk.0.attn_v.weight"
	open, memo, dir := opener(t, synth.Tiny("llama")), store.NewMemo(t.TempDir()), t.TempDir()
	seen := map[store.Hash]bool{}
	for version := range 3 { // none, and then two at one path
		m := open()
		if a := noise(64, rank); version > 0 {
			a.Bytes[2] += byte(version)
			must(t, lora.Apply(m, write(t, dir, "adapter.gguf", encodeGGUF(t, "llama", tensors{name + ".lora_a": a, name + ".lora_b": noise(rank, 32)}))))
		}
		hash, err := memo.Hash(m.Tensors[name].Source, m.Tensors[name].Bytes())
		must(t, err)
		seen[hash] = true
	}
	if len(seen) != 3 {
		t.Errorf("three versions of a weight have %d hashes", len(seen))
	}
}

func TestAnAdapterThatDoesNotFitIsRefusedAndChangesNothing(t *testing.T) {
	m := opener(t, synth.Tiny("llama"))()
	before, a, b := maps.Clone(m.Tensors), noise(64, rank), noise(rank, 64)
	with := func(name string, a, b graph.Data) string {
		return writeGGUF(t, "llama", tensors{"blk.0.attn_q.weight.lora_a": noise(64, 1), "blk.0.attn_q.weight.lora_b": noise(1, 64), name + ".lora_a": a, name + ".lora_b": b})
	}
	for want, path := range map[string]string{
		"give a GGUF adapter":       filepath.Join(t.TempDir(), "absent"),
		"no adapter_config.json":    t.TempDir(),
		"give its folder":           write(t, t.TempDir(), "adapter_model.SafeTensors", nil),
		"not a LoRA adapter":        m.Path,
		`the architecture "qwen2"`:  writeGGUF(t, "qwen2", nil),
		"changes no weights":        writeGGUF(t, "llama", nil),
		`no tensor "x.lora_a"`:      writeGGUF(t, "llama", tensors{"x.lora_b": b}),
		`no tensor "x.lora_b"`:      writeGGUF(t, "llama", tensors{"x.lora_a": a}),
		"which the model lacks":     with("blk.9.attn_q.weight", a, b),
		"model's matrix is 32 × 64": with("blk.0.attn_k.weight", a, b),
		"are 64 × 5 and 4 × 64":     with("blk.1.attn_q.weight", noise(64, 4), b),
		"not finite":                with("blk.1.attn_q.weight", graph.Floats([]float32{float32(math.NaN())}, 1, 1), b),
		`peft_type is "IA3"`:        writePEFT(t, `{"peft_type": "IA3"}`, nil),
		"layer_replication":         writePEFT(t, strings.Replace(plainConfig, "null", `[[0, 2]]`, 1), nil),
		`is "pissa_niter_4"`:        writePEFT(t, strings.Replace(plainConfig, "null", `null, "init_lora_weights": "pissa_niter_4"`, 1), nil),
		"lora_magnitude_vector":     writePEFT(t, plainConfig, tensors{"model.layers.0.mlp.up_proj.lora_magnitude_vector": noise(128)}),
		"base_layer":                writePEFT(t, plainConfig, tensors{"lm_head.base_layer.weight": noise(64, 513)}),
	} {
		if err := lora.Apply(m, path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
	}
	if !reflect.DeepEqual(m.Tensors, before) {
		t.Error("the model has changed")
	}
}

func FuzzAnyAdapterIsRefusedOrReadable(f *testing.F) {
	for name, rows := range map[string]int64{"blk.0.attn_qkv.weight": 128, "blk.0.attn_k.weight": 32} {
		f.Add(encodeGGUF(f, "llama", tensors{name + ".lora_a": noise(64, 1), name + ".lora_b": noise(1, rows)}))
	}
	base, dir := opener(f, synth.Tiny("llama"))(), f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte) {
		m := *base
		m.Tensors = maps.Clone(base.Tensors)
		if lora.Apply(&m, write(t, dir, "adapter.gguf", data)) == nil {
			for _, tensor := range m.Tensors {
				values(t, tensor)
			}
		}
	})
}
