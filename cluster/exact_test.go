package cluster_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/synth"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestTokensAndLogitsAreIdenticalOnAnyWorkersAndThreads(t *testing.T) {
	spec, path := synth.Tiny("llama"), filepath.Join(t.TempDir(), "model.gguf")
	spec.Layers, spec.Mix = 8, "Q8_0"
	if err := spec.WriteFile(path); err != nil {
		t.Fatal(err)
	}
	m := must(models.Open(path, models.Options{}))
	defer m.Close()
	network := must(m.Build(nn.Limits{Context: 128, Batch: 8}))
	prompt := []int32{5, 80, 33, 101, 7, 64, 90, 12, 45, 70, 71}
	var wantTokens []int32
	var wantLogits []float32
	for _, shape := range []struct{ workers, threads int }{{1, 1}, {1, 3}, {2, 2}, {3, 1}, {8, 1}} {
		p := must(join(t, startWorkers(t, shape.workers, shape.threads)...).Compile(t.Context(), network.Graph))
		engine := schedule.NewEngine(p, network, schedule.Options{})
		var tokens []int32
		stream := must(engine.Submit(t.Context(), schedule.Request{Prompt: prompt, MaxTokens: 24}))[0]
		for token, ok := stream.Next(); ok; token, ok = stream.Next() {
			tokens = append(tokens, token.ID)
		}
		logits := must(engine.Compute(t.Context(), schedule.Request{Task: schedule.Logits, Prompt: slices.Concat(prompt, tokens)}))[0].Values
		engine.Close()
		if wantTokens == nil {
			wantTokens, wantLogits = tokens, logits
		}
		if len(p.Plan().Parts) != shape.workers || !slices.Equal(tokens, wantTokens) || !slices.Equal(logits, wantLogits) {
			t.Errorf("%+v: %d parts gave %v, and one gave %v", shape, len(p.Plan().Parts), tokens, wantTokens)
		}
		p.Close()
	}
	if distinct := slices.Compact(slices.Sorted(slices.Values(wantTokens))); len(distinct) < 5 {
		t.Errorf("the tokens %v are too alike to prove anything", wantTokens)
	}
}

// randomGraph tangles 4×4 tensors, views and state over three workers.
func randomGraph(rng *rand.Rand) *graph.Builder {
	const side = 4
	b := graph.NewBuilder()
	state := b.State("state", graph.F32, side, side)
	rows := b.Constant("rows", graph.Ints([]int32{2, 0, 3, 1}))
	pool := []*graph.Tensor{b.Input("x", graph.F32, side, side), b.Constant("w", randomMatrix(rng))}
	pick := func() *graph.Tensor {
		return pool[rng.IntN(len(pool))].On([]string{"", "", "#0", "#1", "#2"}[rng.IntN(5)])
	}
	for i := range 5 + rng.IntN(20) {
		var next *graph.Tensor
		switch x := pick(); rng.IntN(9) {
		case 0:
			next = x.Transpose()
		case 1:
			next = x.Slice(0, 1, 1).Mul(pick())
		case 2:
			next = x.Sum().Sub(pick())
		case 3:
			next = b.MatMul(x, pick()).Tanh()
		case 4:
			next = x.SetRows(pick().Tanh(), rows)
		case 5:
			next = state.SetRows(x.Tanh(), rows).Scale(1, 0)
		case 6:
			next = state.Add(x)
		case 7:
			b.Output(fmt.Sprint("state at ", i), state)
			continue
		default:
			next = x.Add(pick())
		}
		if pool = append(pool, next); rng.IntN(4) == 0 {
			b.Output(fmt.Sprint("@", i), pick())
		}
	}
	b.Output("last", pool[len(pool)-1])
	return b
}

func randomMatrix(rng *rand.Rand) graph.Data {
	values := make([]float32, 16)
	for i := range values {
		values[i] = rng.Float32() - 0.5
	}
	return graph.Floats(values, 4, 4)
}

func TestAnyGraphGivesTheSameBytesSplitAsWhole(t *testing.T) {
	c := join(t, startWorkers(t, 3, 1)...)
	device := must(cpu.New(cpu.Options{Threads: 1}))
	defer device.Close()
	splits := 0
	const graphs = 150
	for seed := range uint64(graphs) {
		rng := rand.New(rand.NewPCG(seed, 0))
		g := must(randomGraph(rng).Build())
		whole := must(devices.Load(device, g))
		spread, err := c.Compile(t.Context(), g)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		splits += len(spread.Plan().Splits)
		for run := range 2 {
			inputs := cluster.Inputs{"x": randomMatrix(rng)}
			if got, err := spread.Run(t.Context(), inputs); err != nil || !reflect.DeepEqual(got, must(whole.Run(t.Context(), inputs))) {
				t.Fatalf("seed %d, run %d differs (%v):\n%s", seed, run, err, spread.Plan().DOT(g))
			}
		}
		spread.Close()
		whole.Free()
	}
	if splits < 3*graphs {
		t.Errorf("only %d splits in %d graphs", splits, graphs)
	}
}
