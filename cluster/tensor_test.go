package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/split"
)

var (
	byTensors  = cluster.Config{Parallel: split.Tensor}
	someTokens = []int32{5, 80, 333, 101, 7, 464, 90, 12, 245, 70, 511}
)

func synthNetwork(t *testing.T, spec synth.Spec) *nn.Network {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := spec.WriteFile(path); err != nil {
		t.Fatal(err)
	}
	m := must(models.Open(path, models.Options{}))
	t.Cleanup(func() { _ = m.Close() })
	return must(m.Build(nn.Limits{Context: 128, Batch: 8, Score: true}))
}

// scores is the logits after someTokens, and then the log-probability of each.
func scores(t *testing.T, p *cluster.Program, network *nn.Network) []float32 {
	t.Helper()
	engine := schedule.NewEngine(p, network, schedule.Options{Queue: 1})
	defer engine.Close()
	results := must(engine.Compute(t.Context(),
		schedule.Request{Task: schedule.Logits, Prompt: someTokens}, schedule.Request{Task: schedule.Score, Prompt: someTokens, ScoreFrom: 1}))
	return slices.Concat(results[0].Values, results[1].Values)
}

func scoresAlone(t *testing.T, network *nn.Network) []float32 {
	t.Helper()
	p := must(join(t, startWorker(t, 0, 1, nil)).Compile(t.Context(), network.Graph))
	defer p.Close()
	return scores(t, p, network)
}

// requireClose allows each value an error of tolerance times the greatest.
func requireClose(t *testing.T, got, want []float32, tolerance float64) {
	t.Helper()
	var worst, scale float64
	for i := range want {
		if got[i] != want[i] {
			worst = max(worst, math.Abs(float64(got[i]-want[i])))
		}
		if size := math.Abs(float64(want[i])); !math.IsInf(size, 0) {
			scale = max(scale, size)
		}
	}
	if len(got) != len(want) || !(worst <= tolerance*scale) {
		t.Errorf("values of up to %g are off by %g", scale, worst)
	}
}

func TestEveryArchitectureAgreesWithOneWorkerWhenTensorsAreShared(t *testing.T) {
	workers := startWorkers(t, 5, 1)
	clusters := []*cluster.Cluster{joinWith(t, byTensors, workers[:2]...), joinWith(t, byTensors, workers...)}
	specs := map[string]synth.Spec{}
	for _, name := range synth.Decoders() {
		specs[name] = synth.Tiny(name)
	}
	ragged, blocks := synth.Tiny("llama"), synth.Tiny("llama")
	ragged.Heads, ragged.KVHeads, ragged.HeadDim, ragged.Tied, ragged.Vocab = 9, 3, 32, true, 601
	blocks.Width, blocks.FeedForward, blocks.Heads, blocks.HeadDim, blocks.Mix = 512, 768, 8, 64, "Q4_K_M"
	specs["heads that do not divide"], specs["blocks of 256"] = ragged, blocks
	for name, spec := range specs {
		t.Run(name, func(t *testing.T) {
			network, tolerance := synthNetwork(t, spec), 1e-3
			if spec.Mix != "F32" {
				tolerance = 3e-2 // a last bit can tip the rounding of an activation to 8 bits
			}
			want := scoresAlone(t, network)
			for _, c := range clusters {
				p := must(c.Compile(t.Context(), network.Graph))
				got := scores(t, p, network)
				requireClose(t, got, want, tolerance)
				if !slices.Equal(got, scores(t, p, network)) {
					t.Error("the results do not repeat")
				}
				if plan := p.Plan(); plan.Parallel != split.Tensor || len(plan.Parts) < 2 || p.Depth() != 1 {
					t.Errorf("a plan by %s with %d parts and a depth of %d", plan.Parallel, len(plan.Parts), p.Depth())
				}
				p.Close()
			}
		})
	}
}

func TestMoreWorkersThanOneTeamTakeTheLayersInTurn(t *testing.T) {
	spec := synth.Tiny("llama")
	spec.Layers, spec.FeedForward = 4, 320
	network := synthNetwork(t, spec)
	p := must(joinWith(t, byTensors, startWorkers(t, 10, 1)...).Compile(t.Context(), network.Graph))
	defer p.Close()
	requireClose(t, scores(t, p, network), scoresAlone(t, network), 1e-3)
	if parts := len(p.Plan().Parts); parts != 10 {
		t.Errorf("%d workers take part", parts)
	}
}

const headTokens = 700

// steeredHead has small whole numbers for logits, so that many are equal.
func steeredHead() *graph.Graph {
	rng, b := rand.New(rand.NewPCG(1, 1)), graph.NewBuilder()
	weights := make([]float32, 4*headTokens)
	for i := range weights {
		weights[i] = float32(rng.IntN(4))
	}
	table := b.Constant("table", graph.Floats(weights, 4, headTokens))
	logits := b.MatMul(table, table.GetRows(b.Input("tokens", graph.I32, 2))).Steer(graph.Steering{
		Masks: b.Input("masks", graph.I32, graph.Dim((headTokens+31)/32), 1), MaskOfRow: b.Input("mask of row", graph.I32, 2),
		Places: b.Input("places", graph.I32, 2, 2), Changes: b.Input("changes", graph.F32, 2, 2),
	})
	best := logits.TopK(40)
	b.Output("best", best)
	b.Output("values", logits.Gather(best))
	b.Output("first", logits.Argmax())
	b.Output("chosen", logits.Gather(b.Input("targets", graph.I32, 3, 2)))
	b.Output("total", logits.LogSumExp())
	return must(b.Build())
}

func TestSharedLogitsAreSteeredAndRankedExactlyWhereTheyAre(t *testing.T) {
	g, device := steeredHead(), must(cpu.New(cpu.Options{Threads: 1}))
	defer device.Close()
	alone := must(devices.Load(device, g))
	defer alone.Free()
	p := must(joinWith(t, byTensors, startWorkers(t, 3, 1)...).Compile(t.Context(), g))
	defer p.Close()
	// The mask leaves two of the three workers with nothing but −∞.
	mask := make([]int32, (headTokens+31)/32)
	mask[len(mask)-2] = 0x0f0f
	inputs := cluster.Inputs{
		"tokens": graph.Ints([]int32{3, 699}), "masks": graph.Ints(mask), "mask of row": graph.Ints([]int32{-1, 0}),
		"places": graph.Ints([]int32{400, 0, 641, 1}, 2, 2), "changes": graph.Floats([]float32{1, 50, 2, -1}, 2, 2),
		"targets": graph.Ints([]int32{0, 400, 699, 641, 255, 256}, 3, 2),
	}
	got, want := must(p.Run(t.Context(), inputs)), must(alone.Run(t.Context(), inputs))
	if !reflect.DeepEqual(got[:4], want[:4]) {
		t.Errorf("got %v and %v\nwant %v and %v", got[0].Ints(), got[3].Floats(), want[0].Ints(), want[3].Floats())
	}
	requireClose(t, got[4].Floats(), want[4].Floats(), 1e-6)
	for _, transfer := range p.Plan().Transfers {
		if length := transfer.Node.Shape()[0]; length > 2*40 {
			t.Errorf("rows of %d cross", length)
		}
	}
	for name, bad := range map[string]graph.Data{
		"tokens": graph.Ints([]int32{-1, 0}), "targets": graph.Ints([]int32{0, 0, 0, 0, 0, headTokens}, 3, 2),
	} {
		good := inputs[name]
		inputs[name] = bad
		if _, err := p.Run(t.Context(), inputs); !errors.Is(err, devices.ErrIndex) {
			t.Errorf("%s out of range: %v", name, err)
		}
		inputs[name] = good
	}
}

// randomNetwork tangles products, views and reductions of [128, 2] tensors.
func randomNetwork(rng *rand.Rand) (*graph.Graph, cluster.Inputs) {
	const side = 128
	noise := func(shape ...int64) graph.Data {
		values := make([]float32, shape[0]*shape[1])
		for i := range values {
			values[i] = (rng.Float32() - 0.5) / 3
		}
		return graph.Floats(values, shape...)
	}
	b := graph.NewBuilder()
	pool := []*graph.Tensor{b.Input("x", graph.F32, side, 2)}
	pick := func() *graph.Tensor { return pool[len(pool)-1-rng.IntN(min(len(pool), 3))] }
	for i := range 4 + rng.IntN(12) {
		weight := func(columns, rows int64) *graph.Tensor { return b.Constant(fmt.Sprint("w", i), noise(columns, rows)) }
		x := pick()
		switch rng.IntN(10) {
		case 0:
			x = x.Add(pick()).Scale(0.5, float32(rng.IntN(2)))
		case 1:
			x = x.Mul(weight(side, 1)).Tanh()
		case 2:
			x = x.Reshape(16, side/16, 2).Softmax().Reshape(side, 2)
		case 3:
			x = x.Reshape(8, side/8, 2).Permute(1, 0).Tanh().Reshape(side, 2)
		case 4:
			x = x.Sub(pick().LogSumExp()).Tanh()
		case 5:
			x = b.MatMul(weight(side, 5*side), x).Slice(0, rng.Int64N(4*side), side)
		case 6:
			x = x.Transpose().Reshape(side, 2).Add(pick())
		default:
			x = b.MatMul(weight(side, side), x)
		}
		pool = append(pool, x)
	}
	b.Output("y", pick())
	b.Output("z", b.MatMul(b.Constant("last", noise(side, 4*side)), pool[len(pool)-1]))
	return must(b.Build()), cluster.Inputs{"x": noise(side, 2)}
}

func TestAnyGraphGivesCloseResultsWhenTensorsAreShared(t *testing.T) {
	c, device := joinWith(t, byTensors, startWorkers(t, 3, 1)...), must(cpu.New(cpu.Options{Threads: 1}))
	defer device.Close()
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			g, inputs := randomNetwork(rand.New(rand.NewPCG(seed, 0)))
			alone, p := must(devices.Load(device, g)), must(c.Compile(t.Context(), g))
			defer alone.Free()
			defer p.Close()
			got := must(p.Run(t.Context(), inputs))
			for i, want := range must(alone.Run(t.Context(), inputs)) {
				requireClose(t, got[i].Floats(), want.Floats(), 1e-4)
			}
		})
	}
}

func TestSharedTensorsSurviveALossAndADrain(t *testing.T) {
	network, workers := synthNetwork(t, synth.Tiny("qwen3")), startWorkers(t, 4, 1)
	p := must(joinWith(t, byTensors, workers...).Compile(t.Context(), network.Graph))
	defer p.Close()
	want := scoresAlone(t, network)
	workers[0].stop()
	requireClose(t, scores(t, p, network), want, 1e-3)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	workers[2].Drain(ctx)
	requireEmpty(t, workers[2])
	requireClose(t, scores(t, p, network), want, 1e-3)
	if plan := p.Plan(); p.Stats().Recoveries != 2 || plan.Parallel != split.Tensor || len(plan.Parts) != 2 {
		t.Errorf("%+v, and a plan by %s with %d parts", p.Stats(), plan.Parallel, len(plan.Parts))
	}
}

func TestWorkersReadTheirSharesFromTheirOwnCopyOfTheFile(t *testing.T) {
	network := synthNetwork(t, synth.Tiny("mixtral"))
	p := must(joinWith(t, byTensors, startWorkers(t, 2, 1)...).Compile(t.Context(), network.Graph))
	defer p.Close()
	// Each is sent only the graph's own constants, such as RoPE's frequencies.
	if sent := p.Stats().SentBytes; sent > 256 {
		t.Errorf("%d bytes were sent", sent)
	}
}

func TestPinnedGraphsAreNotSharedByTensors(t *testing.T) {
	_, err := joinWith(t, byTensors, startWorkers(t, 2, 1)...).Compile(t.Context(), must(lookup().Build()))
	if err == nil || !strings.Contains(err.Error(), "pinned") || !strings.Contains(err.Error(), "--parallel layers") {
		t.Errorf("got %v", err)
	}
}

func TestAPredictionRestsOnMeasuredRatesAndLinks(t *testing.T) {
	network := synthNetwork(t, synth.Tiny("llama"))
	plan := must(joinWith(t, byTensors, startWorkers(t, 2, 1)...).Predict(t.Context(), network.Graph))
	for _, part := range plan.Parts {
		d := part.Device
		if !(slices.Min([]float64{plan.Seconds, d.Rates[graph.F32], d.Operations, d.Host.Bandwidth, d.Link.Latency, d.Link.Bandwidth}) > 0) {
			t.Errorf("%g s from %v, %v, %+v and %+v", plan.Seconds, d.Rates, d.Operations, d.Host, d.Link)
		}
	}
}
