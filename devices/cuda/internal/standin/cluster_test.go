//go:build cuda && linux && amd64

package standin_test

import (
	"errors"
	"log/slog"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cuda"
	"github.com/weft/weft/devices/cuda/internal/standin"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/worker"
)

const module = "github.com/weft/weft/"

func build(t *testing.T, program string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), path.Base(program))
	if output, err := exec.Command("go", "build", "-tags", "cuda", "-o", binary, module+program).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return binary
}

func TestModelsSplitOverGPUsAndCPUsGiveTheCPUsLogits(t *testing.T) {
	output := standin.Exec(t, "devices=2", build(t, "bench/gpucheck"), "models")
	t.Log(output)
	for _, workers := range []string{"[[cuda:0] [cpu]]", "[[cuda:0] [cuda:1]]", "[[cuda:0 cpu]]", "[[cuda:0 cuda:1]]"} {
		if !strings.Contains(output, workers+": logits differ") {
			t.Errorf("no model ran on %s", workers)
		}
	}
}

func TestTheExampleAddsOnTwoWorkers(t *testing.T) {
	output := standin.Exec(t, "", build(t, "examples/gpu-workers"))
	for _, line := range []string{"local-0/cuda:0", "local-1/cuda:0", "a+b = [11 22 33 44]", "c+d = [55 66 77 88]"} {
		if !strings.Contains(output, line) {
			t.Errorf("the output lacks %q:\n%s", line, output)
		}
	}
}

func TestNoProgramHoldsTheStandIn(t *testing.T) {
	output, err := exec.Command("go", "list", "-tags", "cuda", "-deps", module+"cmd/...", module+"bench/...", module+"examples/...").Output()
	if err != nil || !strings.Contains(string(output), "devices/cuda\n") || strings.Contains(string(output), "standin") {
		t.Errorf("got %v and\n%s", err, output)
	}
}

func offersTheCPUAlone(t *testing.T, want error) {
	t.Helper()
	var log strings.Builder
	offered, err := worker.Offer(nil, 1, slog.New(slog.NewTextHandler(&log, nil)))
	if err != nil || len(offered) != 1 || !strings.Contains(log.String(), want.Error()) {
		t.Errorf("got %d devices, %v and the log %q", len(offered), err, &log)
	}
	if _, err := worker.Offer([]string{"cuda"}, 1, slog.New(slog.DiscardHandler)); !errors.Is(err, want) {
		t.Errorf("asking for cuda gives %v, want %q", err, want)
	}
}

func TestAWorkerWithNoDriverOffersItsCPU(t *testing.T) {
	if _, err := cuda.Count(); err == nil {
		t.Skip("this host has a GPU")
	}
	offersTheCPUAlone(t, cuda.ErrNoDriver)
	var log strings.Builder
	if _, err := (worker.Offering{Brief: true}).Openers(t.Context(), slog.New(slog.NewTextHandler(&log, nil))); err != nil || log.Len() > 0 {
		t.Errorf("a command's own worker gives %v and logs %q", err, &log)
	}
}

func TestAWorkerWithNoGPUOffersItsCPU(t *testing.T) {
	standin.Test(t, "devices=0", func(t *testing.T) { offersTheCPUAlone(t, cuda.ErrNoGPU) })
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// double compiles a graph, and runs it once after calling before.
func double(t *testing.T, c *cluster.Cluster, before func()) error {
	b := graph.NewBuilder()
	b.Output("y", b.Input("x", graph.F32, 2).Mul(b.Constant("two", graph.Floats([]float32{2}))))
	program, err := c.Compile(t.Context(), must(b.Build()))
	if err != nil {
		return err
	}
	defer program.Close()
	before()
	out, err := program.Run(t.Context(), cluster.Inputs{"x": graph.Floats([]float32{3, 4})})
	if err == nil && !slices.Equal(out[0].Floats(), []float32{6, 8}) {
		t.Errorf("got %v", out[0].Floats())
	}
	return err
}

func TestAWorkerLivesOnAfterItsGPUFails(t *testing.T) {
	for _, c := range []struct {
		name, loading, running string
		want                   error
		recovers               bool // the cluster may hide the failure by loading again
	}{
		{name: "out_of_memory", loading: "fail:cuMemAlloc=2", want: devices.ErrOutOfMemory, recovers: true},
		{name: "failed_launch", running: "fail:cuLaunchKernelEx=701", want: cuda.ErrLaunch},
		{name: "lost_loading", loading: "lose:cuMemAlloc=719", want: devices.ErrLost, recovers: true},
		{name: "lost_running", running: "lose:cuLaunchKernelEx=719", want: devices.ErrLost, recovers: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			standin.Test(t, "", func(t *testing.T) {
				log := slog.New(slog.DiscardHandler)
				w := must(worker.Start(t.Context(), worker.Config{
					Name: "gpu", Listen: "127.0.0.1:0", Devices: must(worker.Offer([]string{"cuda"}, 1, log)), Private: true, Logger: log,
				}))
				defer w.Close()
				client := must(cluster.Join(t.Context(), cluster.Config{Join: []string{w.Address().String()}}))
				defer client.Close()
				if err := double(t, client, func() {}); err != nil {
					t.Fatal(err)
				}

				standin.Configure(c.loading)
				err := double(t, client, func() { standin.Configure(c.running) })
				if standin.Counts()["injections"] > 0 {
					t.Fatal("the failure never happened")
				}
				if err == nil && !c.recovers || err != nil && !strings.Contains(err.Error(), c.want.Error()) {
					t.Errorf("got %v, want %q", err, c.want)
				}
				if err := double(t, client, func() {}); err != nil {
					t.Errorf("after the failure: %v", err)
				}
			})
		})
	}
}

// starved is a GPU whose driver has no memory for a program while full is set.
type starved struct {
	devices.Device
	full *atomic.Bool
}

func (d starved) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	if d.full.Load() {
		standin.Configure("fail:cuMemAlloc=2")
	}
	return d.Device.Prepare(g, placed)
}

func TestAGPUThatStaysFullFailsTheLoadAndHoldsNothing(t *testing.T) {
	standin.Test(t, "", func(t *testing.T) {
		var full atomic.Bool
		open := func() (devices.Device, error) { return starved{must(cuda.Open(0)), &full}, nil }
		w := must(worker.Start(t.Context(), worker.Config{Name: "gpu", Listen: "127.0.0.1:0", Devices: []worker.Opener{open}, Private: true}))
		defer w.Close()
		client := must(cluster.Join(t.Context(), cluster.Config{Join: []string{w.Address().String()}}))
		defer client.Close()

		full.Store(true)
		if err := double(t, client, func() {}); !errors.Is(err, devices.ErrOutOfMemory) {
			t.Errorf("got %v", err)
		}
		if s := w.Stats(); s.UsedBytes != 0 {
			t.Errorf("the worker holds %+v", s)
		}
		full.Store(false)
		if err := double(t, client, func() {}); err != nil {
			t.Errorf("with memory again: %v", err)
		}
	})
}
