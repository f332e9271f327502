//go:build cuda && linux && amd64

package standin_test

import (
	"errors"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices/cuda"
	"github.com/weft/weft/devices/cuda/internal/standin"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/rpc"
)

func startOffering(t *testing.T, cfg worker.Config, log *slog.Logger, names ...string) (*worker.Worker, error) {
	cfg.Name, cfg.Listen, cfg.Private, cfg.Devices = "gpu", "127.0.0.1:0", true, must(worker.Offer(names, 1, log))
	return worker.Start(t.Context(), cfg)
}

func TestAnOldGPUStopsOnlyAWorkerThatWasAskedForIt(t *testing.T) {
	standin.Test(t, "devices=2 old=1", func(t *testing.T) {
		var log strings.Builder
		logger := slog.New(slog.NewTextHandler(&log, nil))
		w := must(startOffering(t, worker.Config{}, logger))
		defer w.Close()
		var offered []string
		for _, d := range w.Devices() {
			offered = append(offered, d.Info.Name)
		}
		if !slices.Equal(offered, []string{"cpu", "cuda:1"}) || !strings.Contains(log.String(), "--devices ggml") {
			t.Errorf("it offers %v, and logs %q", offered, &log)
		}
		if _, err := startOffering(t, worker.Config{}, logger, "cuda:0"); !errors.Is(err, cuda.ErrOldGPU) {
			t.Errorf("asking for the old one gives %v", err)
		}
	})
}

func TestOnlyAnIntegratedGPUSharesTheCPUsLimit(t *testing.T) {
	const limit = 64 << 20
	for settings, want := range map[string]int64{"integrated=1": limit, "integrated=0": 2 * limit} {
		t.Run(settings, func(t *testing.T) {
			standin.Test(t, settings, func(t *testing.T) {
				w := must(startOffering(t, worker.Config{Memory: limit}, slog.Default()))
				defer w.Close()
				cpu, gpu := w.Devices()[0].Info, w.Devices()[1].Info
				if cpu.FreeMemory+gpu.FreeMemory != want || gpu.FreeMemory < cpu.FreeMemory {
					t.Errorf("the CPU has %d bytes free and the GPU %d, want %d in all", cpu.FreeMemory, gpu.FreeMemory, want)
				}
			})
		})
	}
}

// survivesPoison runs a graph during which the driver stops serving the worker's process.
func survivesPoison(t *testing.T, cfg cluster.Config, fuse string, times int) {
	t.Helper()
	cfg.Timeout = 5 * time.Second
	c := must(cluster.Join(t.Context(), cfg))
	defer c.Close()
	for i := range times {
		if err := double(t, c, func() { must(0, os.WriteFile(fuse, nil, 0o600)) }); err != nil {
			t.Fatalf("after fault %d: %v", i+1, err)
		}
		if _, err := os.Stat(fuse); err == nil {
			t.Fatal("the fault never happened")
		}
	}
}

func TestALocalWorkerStartsAgainAfterAFaultThatOutlivesItsContext(t *testing.T) {
	standin.Test(t, "", func(t *testing.T) {
		fuse := filepath.Join(t.TempDir(), "fuse")
		t.Setenv("STANDIN_SETTINGS", "fuse:"+fuse)
		survivesPoison(t, cluster.Config{Local: cluster.LocalWorkers{Count: 1, Devices: []string{"cuda"}}}, fuse, 1)
	})
}

func TestAWorkerStartsItselfAgainThreeTimesAndThenRests(t *testing.T) {
	dir := t.TempDir()
	fuse, log := filepath.Join(dir, "fuse"), must(os.Create(filepath.Join(dir, "log")))
	defer log.Close()
	// With no kernels for products, the worker spends no time on measuring its speed at each start.
	must(0, standin.Build(dir, slices.DeleteFunc(must(standin.Shipped()), func(m standin.Module) bool { return filepath.Base(m.Source) != "basic.cu" })))
	free := must(net.ListenPacket("udp", "127.0.0.1:0"))
	address := free.LocalAddr().String()
	free.Close()
	key, keyFile := rpc.NewKey(), filepath.Join(dir, "key")
	must(0, os.WriteFile(keyFile, must(key.MarshalText()), 0o600))
	cmd := exec.Command(build(t, "cmd/worker"),
		"--devices", "cuda", "--listen", address, "--key-file", keyFile, "--mdns=false", "--memory", "1MiB", "--cache-dir", dir)
	cmd.Env, cmd.Stderr = standin.Environ(dir, "fuse:"+fuse), log
	must(0, cmd.Start())
	logged := func(text string) int { return strings.Count(string(must(os.ReadFile(log.Name()))), text) }
	defer func() {
		if _, _ = cmd.Process.Kill(), cmd.Wait(); t.Failed() {
			t.Logf("the worker's log:\n%s", must(os.ReadFile(log.Name())))
		}
	}()
	for deadline := time.Now().Add(2 * time.Minute); logged("msg=ready") == 0 && time.Now().Before(deadline); {
		time.Sleep(20 * time.Millisecond)
	}
	survivesPoison(t, cluster.Config{Join: []string{address}, Key: key, Wait: 2 * time.Minute}, fuse, 3)

	c := must(cluster.Join(t.Context(), cluster.Config{Join: []string{address}, Key: key, Timeout: time.Minute, Wait: 3 * time.Second}))
	defer c.Close()
	err := double(t, c, func() { must(0, os.WriteFile(fuse, nil, 0o600)) })
	if starts := logged("msg=ready"); err == nil || starts != 4 || logged("going on without a device") != 1 {
		t.Errorf("a fourth fault gave %v, after %d starts", err, starts)
	}
}
