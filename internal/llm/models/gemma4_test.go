package models_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/weft/weft/graph"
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
