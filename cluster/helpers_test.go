package cluster_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/split"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience keeps a busy machine from failing tests that lose no worker.
const patience = 20 * time.Second

// hook runs in place of each Compute, and calls compute to let it go on.
type hook func(ctx context.Context, compute func() error) error

type hookedDevice struct {
	devices.Device
	hook hook
}

func (d hookedDevice) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	p, err := d.Device.Prepare(g, placed)
	return hookedProgram{p, d.hook}, err
}

type hookedProgram struct {
	devices.Program
	hook hook
}

func (p hookedProgram) Compute(ctx context.Context, params []int64, ports devices.Ports) error {
	return p.hook(ctx, func() error { return p.Program.Compute(ctx, params, ports) })
}

// testWorker is a worker in this process, named w0, w1 and so on.
type testWorker struct {
	*worker.Worker
	stop func()
}

func startWorker(t testing.TB, index, threads int, h hook) testWorker {
	t.Helper()
	return startWorkerAt(t, "127.0.0.1:0", index, threads, h)
}

func startWorkerAt(t testing.TB, address string, index, threads int, h hook) testWorker {
	t.Helper()
	open := func() (devices.Device, error) {
		d, err := cpu.New(cpu.Options{Threads: threads})
		if h == nil {
			return d, err
		}
		return hookedDevice{d, h}, err
	}
	w, err := worker.Start(t.Context(), worker.Config{
		Name: "w" + strconv.Itoa(index), Listen: address, Private: true, Devices: []worker.Opener{open}, LeaseTimeout: patience,
	})
	if err != nil {
		t.Fatal(err)
	}
	stop := sync.OnceFunc(func() {
		if err := w.Close(); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return testWorker{w, stop}
}

func startWorkers(t testing.TB, count, threads int) (workers []testWorker) {
	for i := range count {
		workers = append(workers, startWorker(t, i, threads, nil))
	}
	return workers
}

func join(t testing.TB, workers ...testWorker) *cluster.Cluster {
	t.Helper()
	return joinWith(t, cluster.Config{Spread: true, Parallel: split.Layers}, workers...)
}

func joinWith(t testing.TB, cfg cluster.Config, workers ...testWorker) *cluster.Cluster {
	t.Helper()
	cfg.Timeout = patience
	for _, w := range workers {
		cfg.Join = append(cfg.Join, w.Address().String())
	}
	c, err := cluster.Join(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func compile(t testing.TB, c *cluster.Cluster, b *graph.Builder) *cluster.Program {
	t.Helper()
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	p, err := c.Compile(t.Context(), g)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func vector(values ...float32) graph.Data { return graph.Floats(values) }
