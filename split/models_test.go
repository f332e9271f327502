package split_test

import (
	"fmt"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/split"
)

const gib = 1 << 10 // in MiB

// shaped is the graph of a published model's shapes in Q4_K_M, with no weights
// behind it. It has the model's own layers unless others are given.
func shaped(t testing.TB, preset string, layers int64) *graph.Graph {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("the model's file would not be sparse")
	}
	spec, err := synth.Preset(preset, "Q4_K_M")
	if err != nil {
		t.Fatal(err)
	}
	if spec.Merges = 0; layers > 0 {
		spec.Layers = layers
	}
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := spec.WriteHollow(path); err != nil {
		t.Fatal(err)
	}
	m, err := models.Open(path, models.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	network, err := m.Build(nn.Limits{Steer: true})
	if err != nil {
		t.Fatal(err)
	}
	return network.Graph
}

// Links with the latency of a switched network and of QUIC at both ends, and the
// rate that is left after headers.
var (
	gigabit    = split.Link{Latency: 200e-6, Bandwidth: 112e6}
	tenGigabit = split.Link{Latency: 120e-6, Bandwidth: 1.1e9}
)

// machines describes equal workers, each on a host of its own.
func machines(count int, free int64, bandwidth float64, link split.Link) (table []split.Device) {
	for i := range count {
		d := device(fmt.Sprintf("w%d/cpu", i), free, bandwidth)
		d.Link, d.CallerLink = link, link
		table = append(table, d)
	}
	return table
}

// onOneHost puts workers, with so many threads each, on the given cores of one machine.
func onOneHost(table []split.Device, threads int, cores ...int) []split.Device {
	for i := range table {
		table[i].Threads, table[i].Host = threads, split.Host{ID: "host", Cores: cores}
	}
	return table
}
