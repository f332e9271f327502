package runner

import (
	"context"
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

type table []split.Device

func (t table) Plan(_ context.Context, g *graph.Graph) (*split.Plan, error) {
	return split.New(g, t, split.Options{Parallel: split.Layers})
}

func device(worker, kind string, gib float64) split.Device {
	ops := map[graph.Op][]graph.Type{}
	for _, op := range graph.Ops() {
		ops[op] = graph.Types()
	}
	info := devices.Info{Name: kind + ":0", Kind: kind, FreeMemory: int64(gib * (1 << 30)), Ops: ops, Features: graph.Features()}
	return split.Device{Worker: worker, Bandwidth: map[string]float64{"cpu": 40e9, "cuda": 400e9}[kind], Info: info}
}

// The model has 4.6 GiB of weights, and 1 GiB of cache for each 8,192 of its 131,072 positions.
func TestTheDefaultContextIsTheModelsOwnAsFarAsMemoryAllows(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the model's file would not be sparse")
	}
	spec, err := synth.Preset("llama-3.1-8b", "Q4_K_M")
	check(t, err)
	path := filepath.Join(t.TempDir(), "m.gguf")
	spec.Merges = 0
	check(t, spec.WriteHollow(path))
	for name, c := range map[string]struct {
		devices        table
		given          nn.Limits
		context, cache int
		advice         string
	}{
		"a large machine":                     {table{device("a", "cpu", 64)}, nn.Limits{}, 131072, 131072, ""},
		"most spare memory stays free":        {table{device("a", "cpu", 32)}, nn.Limits{}, 65536, 65536, ""},
		"an ample context takes what it must": {table{device("a", "cpu", 9)}, nn.Limits{}, 32768, 32768, ""},
		"a small machine":                     {table{device("a", "cpu", 6)}, nn.Limits{}, 8192, 8192, ""},
		"an ample context takes two machines": {table{device("a", "cpu", 6), device("b", "cpu", 6)}, nn.Limits{}, 32768, 32768, ""},
		"a longer one does not leave the GPU": {table{device("a", "cuda", 10), device("a", "cpu", 256)}, nn.Limits{}, 32768, 32768, ""},
		"nor take a second GPU's machine":     {table{device("a", "cuda", 12), device("b", "cuda", 12)}, nn.Limits{}, 32768, 32768, ""},
		"slots share several contexts":        {table{device("a", "cpu", 64)}, nn.Limits{Context: 8192, Sequences: 16}, 8192, 32768, ""},
		"a given cache bounds the context":    {table{device("a", "cpu", 64)}, nn.Limits{CacheTokens: 10000, Sequences: 16}, 10000, 10000, ""},
		"a given context is not lowered":      {table{device("a", "cpu", 6)}, nn.Limits{Context: 32768}, 32768, 32768, "lower --context from 32768 to 8192"},
		"the weights do not fit":              {table{device("a", "cpu", 4)}, nn.Limits{}, 4096, 4096, SmallerWeights},
	} {
		m, err := models.Open(path, models.Options{})
		check(t, err)
		r, err := New(m, Options{Limits: c.given})
		check(t, err)
		check(t, r.Fit(t.Context(), c.devices))
		if l := r.Network.Limits; l.Context != c.context || l.CacheTokens != c.cache {
			t.Errorf("%s: chose a context of %d and a cache of %d, want %d and %d", name, l.Context, l.CacheTokens, c.context, c.cache)
		}
		if _, err := c.devices.Plan(t.Context(), r.Network.Graph); (err == nil) != (c.advice == "") || err != nil && !strings.Contains(r.Advise(err).Error(), c.advice) {
			t.Errorf("%s: got the error %v, want the advice %q", name, r.Advise(err), c.advice)
		}
		r.Close()
	}
}
