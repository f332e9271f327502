package models_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/split"
)

func indexedLayers(g *graph.Graph, layers int) (indexed []int) {
	for layer := range layers {
		if g.Lookup(fmt.Sprintf("blk.%d.selected", layer)) != nil {
			indexed = append(indexed, layer)
		}
	}
	return indexed
}

func TestAGLM52FileThatDoesNotListItsIndexersHasOneInFourLayers(t *testing.T) {
	if got, want := indexedLayers(hollow(t, "glm-5.2"), 12), []int{0, 1, 2, 6, 10}; !slices.Equal(got, want) {
		t.Errorf("the layers %v have an indexer, want %v", got, want)
	}
}

func TestALayerThatSharesAnIndexerMayStillHaveItsTensors(t *testing.T) {
	path := edited(t, synth.Tiny("glm-dsa"), func(m *gguf.Metadata) { m.SetBools("glm-dsa.attention.indexer.types", []bool{true, false, false}) })
	if got := indexedLayers(build(t, open(t, path, graph.F32), 64), 3); !slices.Equal(got, []int{0}) {
		t.Errorf("the layers %v have an indexer, want the first alone", got)
	}
}

func TestEveryLayerOfDeepSeekV32HasAnIndexerWhateverItsGGUFLists(t *testing.T) {
	path := edited(t, synth.Tiny("deepseek32"), func(m *gguf.Metadata) { m.SetBools("deepseek32.attention.indexer.types", []bool{false, false}) })
	if got := indexedLayers(build(t, open(t, path, graph.F32), 64), 2); len(got) != 2 {
		t.Errorf("the layers %v have an indexer, want both", got)
	}
}

func TestADeepSeek4FileThatOnlyAnnouncesADraftLayerKeepsItsLastLayer(t *testing.T) {
	spec := synth.Tiny("deepseek4")
	m := open(t, edited(t, spec, func(m *gguf.Metadata) { m.SetUint32("deepseek4.nextn_predict_layers", 1) }), graph.F32)
	if m.Config.Layers != spec.Layers {
		t.Errorf("it has %d layers, want %d", m.Config.Layers, spec.Layers)
	}
}

func TestUnsupportedSparseModelsAreRefusedByCause(t *testing.T) {
	for _, c := range []struct {
		arch, cause string
		edit        func(*gguf.Metadata)
	}{
		{"deepseek4", "layer 1 no known kind", func(m *gguf.Metadata) { m.SetInt32s("deepseek4.attention.compress_ratios", []int32{4, 16, 0}) }},
		{"deepseek4", "3 equal groups", func(m *gguf.Metadata) { m.SetUint32("deepseek4.attention.output_group_count", 3) }},
		{"deepseek4", "cannot rotate pairs", func(m *gguf.Metadata) { m.SetUint32("deepseek4.rope.dimension_count", 7) }},
		{"deepseek32", "cannot rotate 32 of the 16", func(m *gguf.Metadata) { m.SetUint32("deepseek32.attention.indexer.key_length", 16) }},
		{"glm-dsa", "first layer has no indexer", func(m *gguf.Metadata) { m.SetBools("glm-dsa.attention.indexer.types", []bool{false, true, false}) }},
	} {
		wantRefusal(t, edited(t, synth.Tiny(c.arch), c.edit), graph.F32, c.cause)
	}
}

func TestDeepSeek4sStateGrowsOnlyByItsCompressedEntries(t *testing.T) {
	spec := synth.Tiny("deepseek4")
	spec.Context = 1 << 16
	m := open(t, edited(t, spec, func(*gguf.Metadata) {}), graph.F32)
	stateBytes := func(context int) (bytes int64) {
		network, err := m.Build(nn.Limits{Context: context})
		check(t, err)
		for _, n := range network.Graph.Nodes() {
			if n.Op() == graph.OpState {
				bytes += n.MaxBytes()
			}
		}
		return bytes
	}
	// In F16: 16 entries of 32 values and as many keys of 64 for the indexer, and one entry of the long blocks.
	const pages, perPage = 1 << 15 / graph.PageSize, 2 * (16*(32+64) + 32)
	if got := stateBytes(1<<16) - stateBytes(1<<15); got != pages*perPage {
		t.Errorf("%d more pages take %d more bytes, want %d", pages, got, pages*perPage)
	}
}

func TestThePublishedSparseModelsArePlannedBothWays(t *testing.T) {
	table := eightWorkers(96)
	for _, preset := range []string{"deepseek-v4-flash", "glm-5.2"} {
		g := hollow(t, preset)
		for _, way := range []split.Parallel{split.Layers, split.Tensor} {
			plan, err := split.New(g, table, split.Options{Parallel: way})
			check(t, err)
			if plan.Parallel != way || len(plan.Gathers) > 0 || way == split.Layers && len(plan.Splits) > len(table) {
				t.Errorf("%s by %s is planned by %s in %d splits, and gathers for %v", preset, way, plan.Parallel, len(plan.Splits), plan.Gathers)
			}
		}
	}
}
