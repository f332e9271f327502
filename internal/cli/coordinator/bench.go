package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/split"
)

type modelBench struct {
	rates
	Parallel    split.Parallel `json:"parallel"`
	Splits      []splitSummary `json:"splits"`
	WeightBytes int64          `json:"weight_bytes"`
	StateBytes  int64          `json:"state_bytes"`
	SentBytes   int64          `json:"sent_bytes"`
	// HeapPeak is all that the heap ever took from the system.
	HeapPeak uint64 `json:"heap_peak_bytes"`
}

func bench(ctx context.Context, s *cli.Bench, _ []string) error {
	if s.Model.Model == "" {
		return benchWorkers(ctx, s)
	}
	if min(s.PromptTokens, s.MaxTokens, s.Depth) < 0 {
		return errors.New("--prompt-tokens, --max-tokens and --depth cannot be negative")
	}
	s.Context = cmp.Or(s.Context, s.Depth+max(s.PromptTokens, s.MaxTokens)+1)
	l, err := prepare(ctx, s.Cluster, s.Model, s.Output, optionsOf(s.Cluster, s.Loading, cli.Speculation{}))
	if err != nil {
		return err
	}
	defer l.close()
	start := time.Now()
	if err := l.load(ctx); err != nil {
		return err
	}
	loadTime := time.Since(start)
	timings, err := l.Bench(ctx, s.PromptTokens, s.MaxTokens, s.Depth)
	if err != nil {
		return err
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	result := modelBench{rates: ratesOf(loadTime, timings), Splits: summarize(l.Program().Plan()), SentBytes: l.Program().Stats().SentBytes, HeapPeak: memory.HeapSys}
	result.Parallel = l.Program().Plan().Parallel
	for _, part := range l.Program().Plan().Parts {
		result.WeightBytes += part.WeightBytes
		result.StateBytes += part.StateBytes
	}
	if s.JSON {
		return cli.PrintJSON(result)
	}
	return cli.Table(os.Stdout, [][]string{
		{"load", fmt.Sprintf("%.2f s (%s of %s sent)", result.LoadSeconds, cli.Size(result.SentBytes), cli.Size(result.WeightBytes))},
		{"prefill", fmt.Sprintf("%.1f tokens/s", result.Prefill)},
		{"decode", fmt.Sprintf("%.1f tokens/s", result.Decode)},
	})
}

type deviceBench struct {
	Worker        string  `json:"worker"`
	Device        string  `json:"device"`
	Bandwidth     float64 `json:"bytes_per_second"`
	Operations    float64 `json:"operations_per_second"`
	MemoryLimit   float64 `json:"memory_bytes_per_second,omitempty"`
	MultiplyLimit float64 `json:"integer_operations_per_second,omitempty"`
	RoundTrip     float64 `json:"run_seconds"`
}

// benchWorkers gives each device's rates beside its limits, and the time of a run that
// computes next to nothing.
func benchWorkers(ctx context.Context, s *cli.Bench) error {
	// A config file may set these for models, and the empty run is pinned to its device.
	s.Parallel, s.Place = split.Layers.String(), nil
	c, workers, err := joinAndList(ctx, s.Cluster, s.Output, (*cluster.Cluster).Benchmark)
	if err != nil {
		return err
	}
	defer c.close()
	var results []deviceBench
	rows := [][]string{{"DEVICE", "READS", "MEMORY LIMIT", "MULTIPLIES", "INTEGER LIMIT", "EMPTY RUN"}}
	for _, w := range workers {
		for _, d := range w.Devices {
			took, err := timeEmptyRun(ctx, c.Cluster, w.Name+"/"+d.Name)
			if err != nil {
				return err
			}
			results = append(results, deviceBench{w.Name, d.Name, d.Bandwidth, d.Operations, d.PeakBandwidth, d.PeakOperations, took.Seconds()})
			rows = append(rows, []string{
				w.Name + "/" + d.Name, billions("%.1f GB/s", d.Bandwidth), billions("%.1f GB/s", d.PeakBandwidth),
				billions("%.0f Gop/s", d.Operations), billions("%.0f Gop/s", d.PeakOperations), took.Round(time.Microsecond).String(),
			})
		}
	}
	if s.JSON {
		return cli.PrintJSON(struct {
			Devices []deviceBench `json:"devices"`
		}{results})
	}
	return cli.Table(os.Stdout, rows)
}

// billions formats a rate, which is 0 if the device does not measure it.
func billions(format string, rate float64) string {
	if rate == 0 {
		return "-"
	}
	return fmt.Sprintf(format, rate/1e9)
}

func timeEmptyRun(ctx context.Context, c *cluster.Cluster, place string) (time.Duration, error) {
	b := graph.NewBuilder().On(place)
	b.Output("y", b.Input("x", graph.F32, 1).ReLU())
	g, err := b.Build()
	if err != nil {
		return 0, err
	}
	program, err := c.Compile(ctx, g)
	if err != nil {
		return 0, err
	}
	defer program.Close()
	times := make([]time.Duration, 101)
	for i := range times {
		start := time.Now()
		if _, err := program.Run(ctx, cluster.Inputs{"x": graph.Floats([]float32{1})}); err != nil {
			return 0, err
		}
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}
