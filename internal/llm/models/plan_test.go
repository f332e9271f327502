package models_test

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/split"
)

// hollow is the graph of a published model's shapes, with no data behind it.
func hollow(t *testing.T, preset string) *graph.Graph {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("the model's file would not be sparse")
	}
	spec, err := synth.Preset(preset, "Q4_K_M")
	check(t, err)
	path := filepath.Join(t.TempDir(), "m.gguf")
	check(t, spec.WriteHollow(path))
	m, err := models.Open(path, models.Options{})
	check(t, err)
	t.Cleanup(func() { m.Close() })
	network, err := m.Build(nn.Limits{})
	check(t, err)
	return network.Graph
}

func fakeDevice(worker, kind string, gib int64, bandwidth float64) split.Device {
	ops := map[graph.Op][]graph.Type{}
	for _, op := range graph.Ops() {
		ops[op] = graph.Types()
	}
	return split.Device{Worker: worker, Bandwidth: bandwidth, Info: devices.Info{Name: kind + ":0", Kind: kind, FreeMemory: gib << 30, Ops: ops, Features: graph.Features()}}
}

func TestBesideASmallGPUExpertsStayInRAMAndAttentionGoesToTheGPU(t *testing.T) {
	table := []split.Device{fakeDevice("desk", "cpu", 32, 40e9), fakeDevice("desk", "cuda", 4, 300e9)}
	plan, err := split.New(hollow(t, "qwen3-30b-a3b"), table, split.Options{})
	check(t, err)
	expertsInRAM := 0
	for _, part := range plan.Parts {
		for _, n := range part.Graph.Nodes() {
			switch name := n.Name(); {
			case !n.Resident() || part.Device.Kind == "cuda":
			case strings.Contains(name, "_exps"):
				expertsInRAM++
			case strings.Contains(name, ".attn_") || strings.HasSuffix(name, ".cache"):
				t.Errorf("%s is in RAM", name)
			}
		}
	}
	const layers = 48
	if expertsInRAM < 3*layers*3/4 || len(plan.Splits) > 2*layers+3 {
		t.Errorf("%d of %d stacks of experts are in RAM, and a token passes through %d splits", expertsInRAM, 3*layers, len(plan.Splits))
	}
}

func eightWorkers(gib int64) (table []split.Device) {
	for i := range 8 {
		table = append(table, fakeDevice(fmt.Sprint("host", i), "cpu", gib, 40e9))
	}
	return table
}

func TestA405BModelIsPlannedFromItsHeaderAlone(t *testing.T) {
	plan, err := split.New(hollow(t, "llama-3.1-405b"), eightWorkers(64), split.Options{})
	check(t, err)
	var weights int64
	for _, part := range plan.Parts {
		weights += part.WeightBytes
	}
	if gb := weights / 1e9; len(plan.Parts) < 4 || gb < 240 || gb > 250 {
		t.Errorf("%d GB of weights are on %d devices", gb, len(plan.Parts))
	}
}

func TestDeepSeekV3IsPlacedOnEightWorkersFromItsHeaderAlone(t *testing.T) {
	const gib = 54 // seven such workers hold less than its weights
	g := hollow(t, "deepseek-v3")
	for _, way := range []split.Parallel{split.Layers, split.Tensor} {
		plan, err := split.New(g, eightWorkers(gib), split.Options{Parallel: way})
		check(t, err)
		var weights int64
		for _, part := range plan.Parts {
			if weights += part.WeightBytes; part.WeightBytes > gib<<30 {
				t.Errorf("by %v, %s has %d bytes of weights", way, part.Device.Worker, part.WeightBytes)
			}
		}
		if gb := weights / 1e9; len(plan.Parts) != 8 || plan.Parallel != way || len(plan.Gathers) > 0 || gb < 400 || gb > 415 {
			t.Errorf("by %v, %d GB of weights are on %d devices, which gather for %v", plan.Parallel, gb, len(plan.Parts), plan.Gathers)
		}
	}
}
