package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/devices/cuda"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/rpc"
	"github.com/weft/weft/split"
)

// The tolerances bound the length of the difference from the CPU's logits, as a
// share of their length. With quantised weights each device rounds activations
// in its own way.
const (
	floatTolerance     = 0.005
	quantisedTolerance = 0.05
)

const promptTokens, decodeSteps = 70, 5

// trial is a model of two layers, and the two devices that take one each.
type trial struct {
	arch, mix string
	tolerance float64
	workers   [][]string // the devices of each
	cache     graph.Type
}

func checkModels(ctx context.Context, out io.Writer) error {
	gpus, err := cuda.Count()
	if err != nil {
		return err
	}
	gpuFirst, cpuFirst := [][]string{{"cuda:0"}, {"cpu"}}, [][]string{{"cpu"}, {"cuda:0"}}
	twoGPUs := [][]string{{"cuda:0"}, {fmt.Sprint("cuda:", min(1, gpus-1))}}
	trials := []trial{
		{"llama", "Q4_K_M", quantisedTolerance, gpuFirst, graph.F16},
		{"llama", "F16", floatTolerance, twoGPUs, graph.F16},
		{"qwen2", "Q8_0", quantisedTolerance, cpuFirst, graph.Q8_0},
		{"qwen3", "Q4_0", quantisedTolerance, [][]string{{"cuda:0", "cpu"}}, graph.F16},
		{"gpt2", "F32", floatTolerance, gpuFirst, graph.F16},
		{"qwen3moe", "Q4_K_M", quantisedTolerance, cpuFirst, graph.F16},
		{"mixtral", "F16", floatTolerance, gpuFirst, graph.F16},
		{"gemma3", "IQ4_XS", quantisedTolerance, gpuFirst, graph.Q8_0},
		{"phi3", "MXFP4", quantisedTolerance, cpuFirst, graph.F16},
		{"llama", "IQ3_S", quantisedTolerance, cpuFirst, graph.F16},
		{"bert", "F16", floatTolerance, twoGPUs, graph.F16},
	}
	if gpus > 1 {
		trials = append(trials, trial{"llama", "BF16", 2 * floatTolerance, [][]string{{"cuda:0", "cuda:1"}}, graph.F16})
	}
	dir, err := os.MkdirTemp("", "gpucheck")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var errs []error
	for _, t := range trials {
		name := fmt.Sprintf("%s %s with a cache of %s on workers %v", t.arch, t.mix, t.cache, t.workers)
		distance, err := t.run(ctx, filepath.Join(dir, t.arch+t.mix+".gguf"))
		if err == nil {
			fmt.Fprintf(out, "%s: logits differ from the CPU's by %.3f%% (at most %g%%)\n", name, 100*distance, 100*t.tolerance)
			if !(distance <= t.tolerance) {
				err = errors.New("the logits are wrong")
			}
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

// run returns the greatest distance from the CPU's logits.
func (t trial) run(ctx context.Context, path string) (float64, error) {
	spec := synth.Tiny(t.arch)
	spec.Mix, spec.Width, spec.FeedForward, spec.HeadDim = t.mix, 256, 512, 64
	// With a gain, the queries' rotation has no name that a pin could match.
	spec.Shape = spec.With(func(_ models.Shape, k models.Keys) { k.Float("rope.scaling.attn_factor", 1) })
	if err := spec.WriteFile(path); err != nil {
		return 0, err
	}
	m, err := models.Open(path, models.Options{})
	if err != nil {
		return 0, err
	}
	defer m.Close()
	network, err := m.Build(nn.Limits{Context: 128, Batch: 64, CacheType: t.cache})
	if err != nil {
		return 0, err
	}
	want, err := onCPU(ctx, network)
	if err != nil {
		return 0, err
	}
	got, err := t.onWorkers(ctx, network)
	if err != nil {
		return 0, err
	}
	worst := 0.0
	for step := range want {
		worst = max(worst, distance(got[step], want[step]))
	}
	return worst, nil
}

func distance(got, want []float32) float64 {
	var difference, length float64
	for i := range want {
		difference, length = math.Hypot(difference, float64(got[i]-want[i])), math.Hypot(length, float64(want[i]))
	}
	return difference / length
}

// logits reads a prompt, and then a few tokens one by one. A model that predicts nothing
// gives the vectors of texts of several lengths at once, and then of a short one alone.
func logits(ctx context.Context, program schedule.Program, network *nn.Network) (values [][]float32, err error) {
	tokens := make([]int32, promptTokens+decodeSteps)
	for i := range tokens {
		tokens[i] = int32(i * 37 % 256)
	}
	var calls [][]schedule.Request
	if embed := func(text []int32) schedule.Request { return schedule.Request{Task: schedule.Embed, Prompt: text} }; network.Embeds() {
		calls = [][]schedule.Request{{embed(tokens[:3]), embed(tokens[:promptTokens]), embed(tokens[50:promptTokens])}, {embed(tokens[9:20])}}
	} else {
		for length := promptTokens; length <= len(tokens); length++ {
			calls = append(calls, []schedule.Request{{Task: schedule.Logits, Prompt: tokens[:length]}})
		}
	}
	engine := schedule.NewEngine(program, network, schedule.Options{})
	defer engine.Close()
	for _, requests := range calls {
		results, err := engine.Compute(ctx, requests...)
		if err != nil {
			return nil, err
		}
		for _, result := range results {
			values = append(values, result.Values)
		}
	}
	return values, nil
}

func onCPU(ctx context.Context, network *nn.Network) ([][]float32, error) {
	device, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		return nil, err
	}
	defer device.Close()
	program, err := devices.Load(device, network.Graph)
	if err != nil {
		return nil, err
	}
	defer program.Free()
	return logits(ctx, program, network)
}

func (t trial) onWorkers(ctx context.Context, network *nn.Network) ([][]float32, error) {
	config := cluster.Config{Key: rpc.NewKey()}
	var places []string
	for i, names := range t.workers {
		w, err := startWorker(ctx, fmt.Sprint("worker", i), names, config.Key)
		if err != nil {
			return nil, err
		}
		defer w.Close()
		config.Join = append(config.Join, w.Address().String())
		for _, name := range names {
			places = append(places, w.Name()+"/"+name)
		}
	}
	config.Pins = []split.Pin{
		{Pattern: "*_embd.weight", Place: places[0]}, {Pattern: "blk.0.*", Place: places[0]},
		{Pattern: "blk.1.*", Place: places[1]},
	}
	last := []string{"output*.weight"}
	if network.Embeds() {
		last = []string{"pool.cache", "output"}
	}
	for _, pattern := range last {
		config.Pins = append(config.Pins, split.Pin{Pattern: pattern, Place: places[1]})
	}
	c, err := cluster.Join(ctx, config)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	program, err := c.Compile(ctx, network.Graph)
	if err != nil {
		return nil, err
	}
	if err := checkPlan(program.Plan(), places); err != nil {
		return nil, err
	}
	return logits(ctx, program, network)
}

func startWorker(ctx context.Context, name string, deviceNames []string, key rpc.Key) (*worker.Worker, error) {
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	offered, err := worker.Offer(deviceNames, 1, log)
	if err != nil {
		return nil, err
	}
	return worker.Start(ctx, worker.Config{Name: name, Listen: "127.0.0.1:0", Key: key, Devices: offered, Private: true, Logger: log})
}

// checkPlan demands one unbroken split on each device: an operation that fell
// back to another device would cut it.
func checkPlan(plan *split.Plan, places []string) error {
	var visits []string
	for _, s := range plan.Splits {
		device := plan.Parts[s.Part].Device
		visits = append(visits, device.String())
		if !slices.ContainsFunc(s.Nodes, func(n *graph.Node) bool { return n.Op() == graph.OpAttention }) {
			return fmt.Errorf("a split on %s holds no layer: %s", device, s.Reason)
		}
	}
	if !slices.Equal(visits, places) {
		return fmt.Errorf("a token visits %s, want %s", strings.Join(visits, ", "), strings.Join(places, ", "))
	}
	return nil
}
