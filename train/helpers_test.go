package train

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/worker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

// join starts workers in this process, and returns a function to stop each.
func join(t testing.TB, count int) (c *cluster.Cluster, stops []func()) {
	t.Helper()
	const patience = 20 * time.Second // with a busy machine
	cfg := cluster.Config{Spread: true, Timeout: patience}
	for i := range count {
		w, err := worker.Start(t.Context(), worker.Config{
			Name: fmt.Sprint("w", i), Listen: "127.0.0.1:0", Private: true, LeaseTimeout: patience,
			Devices: []worker.Opener{func() (devices.Device, error) { return cpu.New(cpu.Options{Threads: 1}) }},
		})
		must(t, err)
		stops = append(stops, sync.OnceFunc(func() { _ = w.Close() }))
		t.Cleanup(stops[i])
		cfg.Join = append(cfg.Join, w.Address().String())
	}
	c, err := cluster.Join(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c, stops
}

func finish(t testing.TB, b *graph.Builder, loss *graph.Tensor) *graph.Graph {
	t.Helper()
	b.Output("loss", loss)
	g, err := b.Build()
	must(t, err)
	return g
}

func noise(seed, count int, deviation float64) []float32 {
	rng, values := rand.New(rand.NewPCG(uint64(seed), 0)), make([]float32, count)
	for i := range values {
		values[i] = float32(deviation * rng.NormFloat64())
	}
	return values
}

const width, layers, mostRows = 8, 4, 16

// network fits a few layers, each with a frozen matrix and a trained one, to sines.
func network(t testing.TB, o Optimizer, steps int) (*graph.Graph, Config) {
	cfg := Config{Gradients: graph.Gradients{Loss: "loss"}, Optimizer: o, Steps: steps}
	b := graph.NewBuilder()
	rows := b.Param("rows", mostRows)
	x := b.Input("x", graph.F32, width, rows)
	for layer := range layers {
		matrix := func(name string, seed int) *graph.Tensor {
			return b.Constant(fmt.Sprint(name, layer), graph.Floats(noise(seed, width*width, 0.3), width, width))
		}
		h := b.MatMul(matrix("frozen", layer), x).Tanh()
		x = b.MatMul(matrix("trained", 100+layer), h).Add(x).Named(fmt.Sprint("layer", layer))
		cfg.Gradients.Of = append(cfg.Gradients.Of, fmt.Sprint("trained", layer))
	}
	miss := x.Sub(b.Input("y", graph.F32, width, rows))
	cfg.Batches = func(step int) ([]cluster.Inputs, error) {
		if _, same := o.(LBFGS); same {
			step = 0
		}
		return []cluster.Inputs{batch(noise(1000+step, width*mostRows, 1))}, nil
	}
	return finish(t, b, miss.Mul(miss).Mean().Transpose().Mean()), cfg
}

func batch(x []float32) cluster.Inputs {
	y := make([]float32, len(x))
	for i := range x {
		y[i] = float32(math.Sin(float64(x[i])))
	}
	rows := int64(len(x) / width)
	return cluster.Inputs{"x": graph.Floats(x, width, rows), "y": graph.Floats(y, width, rows)}
}

func train(t testing.TB, c *cluster.Cluster, g *graph.Graph, cfg Config) Result {
	t.Helper()
	result, err := Run(t.Context(), c, g, cfg)
	must(t, err)
	return result
}

func eachOptimizer(t *testing.T, test func(*testing.T, Optimizer)) {
	t.Run("AdamW", func(t *testing.T) { test(t, AdamW{Rate: 0.01, Decay: 0.1, Clip: 0.5}) })
	t.Run("LBFGS", func(t *testing.T) { test(t, LBFGS{History: 3}) })
}

func wantClose(t *testing.T, what string, got, want []float32, tolerance float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
	for i := range got {
		if !(math.Abs(float64(got[i]-want[i])) <= tolerance) {
			t.Fatalf("%s: got %v, want %v", what, got, want)
		}
	}
}
