package models_test

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
)

const gemma4Config = `,"model_type":"gemma4_text","head_dim":8,"num_key_value_heads":4,"hidden_size_per_layer_input":0,"sliding_window":5`

// gemma4Folder has a layer with a window, and then a global one with one head of 16 as both keys and values.
func gemma4Folder(t *testing.T, more string) string {
	t.Helper()
	shapes := llamaTensors(gemmaNorms)
	const global = "model.layers.1.self_attn."
	delete(shapes, global+"v_proj.weight")
	maps.Copy(shapes, map[string][]int64{
		global + "q_proj.weight": {64, 32}, global + "k_proj.weight": {16, 32}, global + "o_proj.weight": {32, 64},
		global + "q_norm.weight": {16}, global + "k_norm.weight": {16}, "model.embed_vision.embedding_projection.weight": {2, 2},
	})
	return folder(t, config(gemma4Config+`,"attention_k_eq_v":true,"global_head_dim":16,"num_global_key_value_heads":1`+more), shapes)
}

func TestGemma4sGlobalHeadsAreGivenInEitherWayAndAQuarterOfEachTurns(t *testing.T) {
	for _, more := range []string{"", `,"global_head_dim":512,"num_global_key_value_heads":null,"per_layer_config":{"01":{"head_dim":16,"num_key_value_heads":1}}`} {
		m := open(t, gemma4Folder(t, more), graph.F32)
		g := build(t, m, 0)
		if a := attentionOf(g, 0); a.Window != 5 || a.Scale != 1 || attentionOf(g, 1).Window != 0 || len(m.UnknownSettings()) > 0 {
			t.Errorf("%s gives the attention %+v and the unknown settings %v", more, a, m.UnknownSettings())
		}
		wantRope(t, g, 0, 1e4, 1, 1, 1, 1)
		want := []float32{1, float32(math.Pow(1e6, -1.0/8)), 0, 0, 0, 0, 0, 0}
		if got := floatsOf(t, g.Lookup("blk.1.k").Operands()[2]); !slices.Equal(got, want) {
			t.Errorf("%s gives the frequencies %v, want %v", more, got, want)
		}
	}
}

func TestGemma4sUnsupportedVariantsAreRefusedByName(t *testing.T) {
	for more, cause := range map[string]string{
		`,"use_bidirectional_attention":"all"`:           "use_bidirectional_attention",
		`,"per_layer_config":{"1":{"sliding_window":3}}`: `"sliding_window" in layer 1`,
		`,"per_layer_config":{"0":{"head_dim":16}}`:      `"head_dim" in layer 0`,
		`,"per_layer_config":{"1":{"head_dim":-16}}`:     "per_layer_config",
		`,"num_kv_shared_layers":1`:                      "of the kind of layer 1",
		`,"num_kv_shared_layers":9`:                      "of the kind of layer 0",
		`,"enable_moe_block":true,"num_experts":4`:       "0 of 4 experts",
		`,"attention_k_eq_v":false`:                      "blk.1.attn_k.weight",
	} {
		wantRefusal(t, gemma4Folder(t, more), graph.F32, cause)
	}
}

func TestAPromptSkipsTheLayersThatShareCaches(t *testing.T) {
	network, err := openSpec(t, synth.Tiny("gemma4-shared")).Build(nn.Limits{Batch: 50, Sequences: 3})
	check(t, err)
	for layer, rows := range []int64{50, 3, 3, 3} {
		if got := network.Graph.Lookup(fmt.Sprintf("blk.%d.out", layer)).Shape()[1].Max(); got != rows {
			t.Errorf("layer %d computes %d rows, want %d", layer, got, rows)
		}
		if hasCache := network.Graph.Lookup(fmt.Sprintf("blk.%d.cache", layer)) != nil; hasCache != (layer < 2) {
			t.Errorf("layer %d has a cache: %v", layer, hasCache)
		}
	}
}

func TestOtherConvertersGemma4FilesGiveTheSameWeights(t *testing.T) {
	spec := synth.Tiny("gemma4-shared")
	spec.Experts, spec.ExpertsUsed = 4, 2
	usual := openSpec(t, withKeys(spec, func(k models.Keys) { k.Int("expert_feed_forward_length", 32) }))
	f, err := gguf.Open(usual.Path)
	check(t, err)
	defer f.Close()
	var tensors []gguf.Tensor
	for _, tensor := range f.Tensors {
		tensor.Name = strings.Replace(tensor.Name, "ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale", 1)
		switch tensor.Name {
		case "blk.0.attn_k.weight": // a layer that shares a cache keeps keys that it never uses
			tensors = append(tensors, gguf.Tensor{Name: "blk.3.attn_k.weight", Shape: tensor.Shape, Source: tensor.Source})
		case "blk.2.attn_q.weight": // or has them, and its values, fused with its queries
			tensor, err = modelfile.Rows(tensor, "blk.2.attn_qkv.weight", 64, 0, 0)
			check(t, err)
		}
		tensors = append(tensors, tensor)
	}
	var file bytes.Buffer
	check(t, gguf.Write(&file, f.Metadata, tensors, gguf.CopySource))
	check(t, os.WriteFile(usual.Path+".other", file.Bytes(), 0o600))
	got, want := build(t, open(t, usual.Path+".other", graph.F32), 0), build(t, usual, 0)
	for _, name := range []string{"blk.1.ffn_down_exps.scale", "blk.2.attn_q.weight"} {
		if !slices.Equal(floatsOf(t, got.Lookup(name)), floatsOf(t, want.Lookup(name))) {
			t.Errorf("%s differs", name)
		}
	}
}

// tenthsOfBillions counts the parameters of a graph, to the precision with which they are published.
func tenthsOfBillions(g *graph.Graph) int64 {
	var count int64
	for _, n := range g.Nodes() {
		if shape := n.Shape().Max(); n.Op() == graph.OpWeight {
			count += shape[0] * shape[1] * shape[2] * shape[3]
		}
	}
	return (count + 5e7) / 1e8
}

func TestTheGemma4PresetHasThePublishedSize(t *testing.T) {
	if got := tenthsOfBillions(hollow(t, "gemma-4-26b-a4b")); got != 252 {
		t.Errorf("it has %d00 million parameters", got)
	}
}
