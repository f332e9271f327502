package cluster_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/split"
)

// otherTier is a device that claims kernels of its own.
type otherTier struct{ devices.Device }

func (d otherTier) Info() devices.Info {
	info := d.Device.Info()
	info.Tier = "other"
	return info
}

func TestALaterLoadKeepsTheFirstLoadsBitsWhateverIsMeasured(t *testing.T) {
	busy := startWorker(t, 0, 1, func(_ context.Context, compute func() error) error {
		time.Sleep(20 * time.Millisecond)
		return compute()
	})
	quick := must(worker.Start(t.Context(), worker.Config{
		Name: "w1", Listen: "127.0.0.1:0", Private: true, LeaseTimeout: patience,
		Devices: []worker.Opener{func() (devices.Device, error) { return otherTier{must(cpu.New(cpu.Options{Threads: 1}))}, nil }},
	}))
	t.Cleanup(func() { _ = quick.Close() })
	b := graph.NewBuilder()
	b.Output("y", b.Input("x", graph.F32, 1).Mul(b.Constant("three", vector(3))))
	g, dir := must(b.Build()), t.TempDir()
	connect := func(dir string) *cluster.Cluster {
		return joinWith(t, cluster.Config{Parallel: split.Layers, CacheDir: dir}, busy, testWorker{Worker: quick})
	}
	want := func(when string, c *cluster.Cluster, worker string) {
		t.Helper()
		planned, p := must(c.Plan(t.Context(), g)), must(c.Compile(t.Context(), g))
		defer p.Close()
		if planned, loaded := planned.Parts[0].Device.Worker, p.Plan().Parts[0].Device.Worker; planned != worker || loaded != worker {
			t.Errorf("%s, it is planned on %s and loaded on %s, not %s", when, planned, loaded, worker)
		}
	}
	forgetful := connect("")
	want("before any speed is known", forgetful, "w0")
	want("before any speed is known", connect(dir), "w0")
	must(forgetful.Workers(t.Context())) // which measures them
	want("in a cluster with no cache folder", forgetful, "w0")
	want("after a restart", connect(dir), "w0")

	records := must(filepath.Glob(filepath.Join(dir, "v1", "layouts", "*")))
	if len(records) != 1 || os.WriteFile(records[0], []byte(`[null`), 0o600) != nil {
		t.Fatalf("the records are %v", records)
	}
	want("once the record is spoilt", connect(dir), "w1")
}
