package cluster_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

// overwriting doubles x on one worker, and on another writes two values to one state in turn.
func overwriting() (*graph.Graph, cluster.Inputs) {
	b := graph.NewBuilder()
	x, row := b.Input("x", graph.F32, 2), b.Constant("row", graph.Ints([]int32{0}))
	doubled := x.On("#0").Add(x).Named("doubled")
	first := b.On("#1").State("state", graph.F32, 2).SetRows(doubled, row).Named("first")
	b.Output("watched 2", first.SetRows(doubled.On("#1").ReLU(), row))
	return must(b.Build()), cluster.Inputs{"x": graph.Floats([]float32{-1, 2})}
}

func TestAWatcherSeesValuesAsTheyWereOnEachWorker(t *testing.T) {
	g, inputs := overwriting()
	var seen []string
	p := must(join(t, startWorkers(t, 2, 1)...).CompileWatched(t.Context(), g, cluster.Watcher{
		Choose: func(n *graph.Node) bool { return n.Name() != "" },
		See:    func(n *graph.Node, value graph.Data) { seen = append(seen, fmt.Sprint(n.Name(), value.Floats())) },
	}))
	outputs := must(p.Run(t.Context(), inputs))
	if want := []string{"x[-1 2]", "doubled[-2 4]", "first[-2 4]"}; !slices.Equal(seen, want) {
		t.Errorf("saw %v, want %v", seen, want)
	}
	if len(outputs) != 1 || !slices.Equal(outputs[0].Floats(), []float32{0, 4}) {
		t.Errorf("got the outputs %v", outputs)
	}
}

func TestATraceHasEachNodeOnItsDevicesTrack(t *testing.T) {
	g, inputs := overwriting()
	p := must(join(t, startWorkers(t, 2, 1)...).Compile(t.Context(), g))
	var text bytes.Buffer
	outputs := must(p.Trace(t.Context(), inputs, &text))
	var trace struct {
		TraceEvents []struct {
			Name, Ph string
			PID      int
			TS, Dur  float64
			Args     map[string]string
		}
	}
	if err := json.Unmarshal(text.Bytes(), &trace); err != nil {
		t.Fatal(err)
	}
	tracks, ops, ends := map[int]string{}, map[string][]string{}, map[int]float64{}
	for _, e := range trace.TraceEvents {
		if e.Ph == "M" {
			tracks[e.PID] = e.Args["name"]
			continue
		}
		if e.Ph != "X" || e.TS < ends[e.PID]-0.001 || e.Dur < 0 {
			t.Errorf("%+v is not a slice after the one before", e)
		}
		ends[e.PID] = e.TS + e.Dur
		if !strings.HasSuffix(e.Name, "put") { // inputs and outputs
			ops[tracks[e.PID]] = append(ops[tracks[e.PID]], e.Name)
		}
	}
	if got := fmt.Sprint(ops); got != "map[w0/cpu:[add] w1/cpu:[set_rows relu set_rows]]" || len(outputs) != 1 {
		t.Errorf("got %s from %s", got, &text)
	}
}
