package models_test

import (
	"bytes"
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

func TestAnEarlyDeepSeekGGUFGetsItsAbsorbedMatricesFromAQuantisedOne(t *testing.T) {
	const rank, heads, plain, rotated, value = 32, 4, 16, 32, 32
	spec := synth.Tiny("deepseek2-lite")
	f, err := gguf.Open(edited(t, spec, func(*gguf.Metadata) {}))
	check(t, err)
	defer f.Close()
	both := gguf.Tensor{Type: graph.Q8_0, Shape: []int64{rank, heads * (plain + value)}}
	data := make([]byte, both.Bytes())
	check(t, quant.Encode(graph.Q8_0, data, elements(both.Len(), 0)))
	both.Source = heldBytes{bytes.NewReader(data)}
	tensors := slices.DeleteFunc(slices.Clone(f.Tensors), func(t gguf.Tensor) bool { return strings.Contains(t.Name, "_b.") })
	for _, both.Name = range []string{"blk.0.attn_kv_b.weight", "blk.1.attn_kv_b.weight"} {
		tensors = append(tensors, both)
	}
	spec.KVHeads, spec.Keys = heads, func(_ models.Shape, k models.Keys) {
		k.Int("attention.key_length", plain+rotated)
		k.Int("attention.value_length", value)
		k.Int("attention.kv_lora_rank", rank)
		k.Int("rope.dimension_count", rotated)
		k.Int("expert_feed_forward_length", 32)
		k.Int("expert_shared_count", 2)
	}
	var file bytes.Buffer
	check(t, gguf.Write(&file, spec.Metadata(), tensors, gguf.CopySource))
	path := filepath.Join(t.TempDir(), "early.gguf")
	check(t, os.WriteFile(path, file.Bytes(), 0o600))

	stored, err := modelfile.Floats(both)
	check(t, err)
	var keys, values []float32
	for head := range slices.Chunk(stored, rank*(plain+value)) {
		values = append(values, head[rank*plain:]...)
		for i := range rank * plain {
			keys = append(keys, head[i%plain*rank+i/plain])
		}
	}
	m := open(t, path, graph.F32)
	wantTensor(t, m, "blk.1.attn_k_b.weight", keys, plain, rank, heads)
	wantTensor(t, m, "blk.1.attn_v_b.weight", values, rank, value, heads)
	if typ := m.Tensors["blk.1.attn_v_b.weight"].Type; typ != graph.Q8_0 {
		t.Errorf("the values' matrix became %s", typ)
	}
}

type heldBytes struct{ *bytes.Reader }

func (heldBytes) Origin() graph.Origin { return graph.Origin{} }

func TestDeepSeeksYaRNSharpensAllOfAHeadsScores(t *testing.T) {
	got := attentionOf(build(t, openSpec(t, synth.Tiny("deepseek2-lite")), 0), 0).Scale
	if want := math.Pow(1+0.0707*math.Log(4), 2) / math.Sqrt(16+32); math.Abs(float64(got)/want-1) > 1e-6 {
		t.Errorf("the scores' scale is %g, want %g", got, want)
	}
}

func TestARouterThatAGGUFDoesNotNameIsToldByItsBias(t *testing.T) {
	for name, want := range map[string]graph.Op{"deepseek2": graph.OpSigmoid, "deepseek2-lite": graph.OpSoftmax} {
		path := edited(t, synth.Tiny(name), func(meta *gguf.Metadata) { meta.SetUint32("deepseek2.expert_gating_func", 0) })
		if !slices.ContainsFunc(build(t, open(t, path, graph.F32), 0).Nodes(), func(n *graph.Node) bool { return n.Op() == want }) {
			t.Errorf("%s does not route by a %s", name, want)
		}
	}
}

func TestDeepSeekVariantsThatCannotBeComputedAreRefusedByName(t *testing.T) {
	for cause, keys := range map[string]func(k models.Keys){
		"expert_gating_func":       func(k models.Keys) { k.Int("expert_gating_func", 3) },
		"from 2 of 5 equal groups": func(k models.Keys) { k.Int("expert_group_count", 5) },
		"from 0 of 4 equal groups": func(k models.Keys) { k.Int("expert_group_used_count", 0) },
		"of which 32 rotate":       func(k models.Keys) { k.Int("attention.key_length_mla", 32) },
		"moe_every_n_layers":       func(k models.Keys) { k.Int("moe_every_n_layers", 2) },
	} {
		if _, err := withKeys(synth.Tiny("deepseek2"), keys).Tensors(); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got the error %v, want one that says %q", err, cause)
		}
	}
}

func TestRoutedPresetsHaveThePublishedParameterCounts(t *testing.T) {
	// These leave out the draft layers.
	for name, want := range map[string]int64{
		"deepseek-v3": 671_026_419_200, "deepseek-v2-lite": 15_706_484_224, "glm-4.7-flash": 29_943_393_920,
		"glm-4.5-air": 106_852_251_264, "minimax-m2": 228_689_764_864,
	} {
		spec, err := synth.Preset(name, "Q8_0")
		check(t, err)
		tensors, err := spec.Tensors()
		check(t, err)
		var got int64
		for _, tensor := range tensors {
			got += tensor.Len()
		}
		if got != want {
			t.Errorf("%s has %d parameters, want %d", name, got, want)
		}
	}
}
