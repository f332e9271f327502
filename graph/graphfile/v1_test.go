package graphfile_test

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/graph/graphfile"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func runVersion1(t *testing.T) map[string][]float32 {
	g, files, err := graphfile.Load("testdata/v1/graph.yaml")
	check(t, err)
	defer files.Close()
	device, err := cpu.New(cpu.Options{Threads: 1})
	check(t, err)
	defer device.Close()
	program, err := devices.Load(device, g)
	check(t, err)
	outputs, err := program.Run(t.Context(), map[string]graph.Data{"x": graph.Floats([]float32{1, -2, 3, 6, 5, -4}, 3, 2)})
	check(t, err)
	values := map[string][]float32{}
	for i, n := range g.Outputs() {
		if outputs[i].Type != graph.I32 {
			values[n.Name()] = outputs[i].Floats()
			continue
		}
		for _, v := range outputs[i].Ints() {
			values[n.Name()] = append(values[n.Name()], float32(v))
		}
	}
	return values
}

// Release 5a940c8 wrote the tensor files in testdata/v1, and outputs.json from graph.yaml.
func TestAGraphFileOfVersion1GivesTheSameOutputs(t *testing.T) {
	text, err := os.ReadFile("testdata/v1/outputs.json")
	check(t, err)
	var want map[string][]float32
	check(t, json.Unmarshal(text, &want))
	got := runVersion1(t)
	if len(got) != len(want) {
		t.Errorf("there are %d outputs, want %d", len(got), len(want))
	}
	near := func(a, b float32) bool { return math.Abs(float64(a-b)) <= 1e-4*(1+math.Abs(float64(b))) }
	for name := range want {
		if !slices.EqualFunc(got[name], want[name], near) {
			t.Errorf("%s is %v, want %v", name, got[name], want[name])
		}
	}
}
