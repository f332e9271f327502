//go:build cuda && standin

package cuda_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cuda"
	"github.com/weft/weft/devices/cuda/internal/standin"
	"github.com/weft/weft/graph"
)

// On the stand-in, the process ends by listing the kernels that ran.
func TestMain(m *testing.M) {
	status := m.Run()
	if standin.Active() {
		fmt.Println(strings.Join(slices.Collect(maps.Keys(standin.Counts())), "\n"))
		if left := standin.Live(); len(left) > 0 {
			fmt.Println("left behind:", left)
			status = 1
		}
	}
	os.Exit(status)
}

// onAGPU runs a test of whole models on the stand-in once, and not again for each GPU that it poses as.
func onAGPU(t *testing.T, body func(t *testing.T)) {
	t.Helper()
	if testing.Short() {
		t.Skip("whole models take long on the stand-in")
	}
	t.Parallel()
	standin.Test(t, "", body)
}

// poseAs sets the compute capability of the GPUs that are opened from now on.
func poseAs(capability int) { standin.Configure(fmt.Sprint("arch=", capability)) }

// othersProducts matches the products that the ith of three GPUs leaves to the others.
// These types differ only in their decoders, which are the same for every GPU.
func othersProducts(i int) string {
	thirds := []string{"iq1_s|iq2_xxs|iq3_s|q1_0", "iq1_m|iq2_xs|tq1_0|q2_0", "iq2_s|iq3_xxs|tq2_0|nvfp4"}
	return "^TestOpSuite$/^matmul/^(" + strings.Join(slices.Delete(thirds, i, i+1), "|") + ")$"
}

// The package's other tests run on a GPU of each kind that has PTX of its own.
func TestStandInPassesEveryTestAndRunsEveryKernel(t *testing.T) {
	standin.Install(t)
	var outputs sync.Map
	t.Run("posing", func(t *testing.T) {
		for i, arch := range []string{"75", "86", "90"} {
			t.Run("sm_"+arch, func(t *testing.T) {
				t.Parallel()
				outputs.Store(arch, standin.Exec(t, "arch="+arch, os.Args[0], "-test.short", "-test.skip", "^TestStandIn|"+othersProducts(i)))
			})
		}
	})
	var lines []string
	for _, output := range outputs.Range {
		lines = append(lines, strings.Split(output.(string), "\n")...)
	}
	modules, err := standin.Shipped()
	if err != nil || t.Failed() {
		t.Fatal(err)
	}
	for _, m := range modules {
		for _, kernel := range m.Kernels {
			if !slices.Contains(lines, "ran:sm_"+m.Arch+":"+kernel) {
				t.Errorf("%s for sm_%s is shipped and never ran", kernel, m.Arch)
			}
		}
	}
}

func TestStandInHostsThatCannotWorkAreExplained(t *testing.T) {
	for _, c := range []struct {
		settings string
		index    int
		want     error
		mention  string
	}{
		{"version=12020", 0, cuda.ErrOldDriver, "12.4"},
		{"fail:cuInit=803", 0, cuda.ErrOldDriver, ""},
		{"fail:cuModuleLoadData=222", 0, cuda.ErrOldDriver, ""},
		{"devices=0", 0, cuda.ErrNoGPU, ""},
		{"devices=2", 2, cuda.ErrNoGPU, "2"},
		{"arch=70", 0, cuda.ErrOldGPU, "7.5"},
	} {
		t.Run(c.settings, func(t *testing.T) {
			standin.Test(t, c.settings, func(t *testing.T) {
				if _, err := cuda.Open(c.index); !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.mention) {
					t.Errorf("got %v, want %q with a mention of %q", err, c.want, c.mention)
				}
			})
		})
	}
}

// life is a device's way from opening to closing, in steps that may each be
// tried again.
type life struct {
	device  devices.Device
	program *devices.Loaded
}

func (l *life) open() (err error) {
	l.device, err = cuda.Open(0)
	return err
}

func (l *life) load() error {
	b := graph.NewBuilder()
	x := b.Input("x", graph.F32, 2, b.Param("rows", 4))
	b.Output("y", b.MatMul(b.Constant("w", graph.Floats([]float32{1, 2, -3, 1}, 2, 2)), x).ReLU().Scale(2, 1))
	g, err := b.Build()
	if err == nil {
		l.program, err = devices.Load(l.device, g)
	}
	return err
}

func (l *life) run() error {
	out, err := l.program.Run(context.Background(), map[string]graph.Data{"x": graph.Floats([]float32{3, 4})})
	if err == nil && !slices.Equal(out[0].Floats(), []float32{23, 1}) {
		err = fmt.Errorf("the result is %v", out[0].Floats())
	}
	return err
}

// Later runs replay a CUDA graph.
func (l *life) steps() []func() error {
	return []func() error{l.open, l.load, l.run, l.run, l.run, l.run}
}

func (l *life) end(t *testing.T) {
	t.Helper()
	if l.program != nil {
		l.program.Free()
	}
	if l.device != nil {
		l.device.Close()
	}
	if left := standin.Live(); len(left) > 0 {
		t.Fatalf("a closed device left behind %v", left)
	}
}

// atEveryCall lives once for each call of an entry point, with that call failing.
func atEveryCall(t *testing.T, injection string, live func(t *testing.T, l *life)) {
	t.Run(injection, func(t *testing.T) {
		standin.Test(t, "", func(t *testing.T) {
			for call := 0; ; call++ {
				standin.Configure(fmt.Sprint(injection, "@", call))
				l := &life{}
				t.Log("failing call", call)
				live(t, l)
				missed := standin.Counts()["injections"] > 0
				standin.Configure("heal")
				l.end(t)
				if missed && call == 0 {
					t.Fatal("the device never makes this call")
				}
				if missed {
					return
				}
			}
		})
	})
}

// survives demands that a step fails only with want, holds on to nothing for it,
// and works when it is tried again.
func survives(want error) func(*testing.T, *life) {
	return func(t *testing.T, l *life) {
		for i, step := range l.steps() {
			before, due := standin.Live(), standin.Counts()["injections"]
			err := step()
			if hit := standin.Counts()["injections"] < due; !hit && err != nil || hit && !errors.Is(err, want) {
				t.Fatalf("step %d: the call failed: %t, and the error is %v; want %q", i, hit, err, want)
			}
			if err == nil {
				continue
			}
			after := standin.Live()
			for _, kept := range []string{"module", "graph_exec"} { // for the next try
				if i > 0 {
					after[kept], before[kept] = 0, 0
				}
			}
			if !maps.Equal(before, after) {
				t.Fatalf("step %d failed with %v alive, and began with %v", i, after, before)
			}
			if err := step(); err != nil {
				t.Fatalf("step %d, tried again: %v", i, err)
			}
		}
	}
}

func TestStandInRunningOutOfMemoryLosesNothing(t *testing.T) {
	for _, call := range []string{"cuCtxCreate", "cuModuleLoadData", "cuMemAlloc", "cuMemHostAlloc", "cuStreamCreate"} {
		atEveryCall(t, "fail:"+call+"=2", survives(devices.ErrOutOfMemory))
	}
	atEveryCall(t, "fail:cuGraphInstantiateWithFlags=2", survives(nil)) // a run needs no graph
}

func TestStandInAFailedLaunchLosesNothing(t *testing.T) {
	for _, call := range []string{"cuLaunchKernelEx", "cuGraphLaunch"} {
		atEveryCall(t, "fail:"+call+"=701", survives(cuda.ErrLaunch))
	}
}

func TestStandInALostDeviceSaysSoAndOpensAgain(t *testing.T) {
	for _, injection := range []string{"cuLaunchKernelEx=719", "cuGraphLaunch=700", "cuStreamQuery=214", "cuMemcpyHtoDAsync=999", "cuMemAlloc=719"} {
		atEveryCall(t, "lose:"+injection, func(t *testing.T, l *life) {
			for i, step := range l.steps() {
				err := step()
				if standin.Counts()["injections"] > 0 && err == nil {
					continue
				}
				if !errors.Is(err, devices.ErrLost) {
					t.Fatalf("step %d: got %v, want %q", i, err, devices.ErrLost)
				}
				if i > 0 && !errors.Is(step(), devices.ErrLost) {
					t.Fatalf("step %d forgot that the device is lost", i)
				}
				return
			}
		})
	}
}

func TestStandInDecodeReplaysAGraphAndAllocatesNothing(t *testing.T) {
	standin.Test(t, "", func(t *testing.T) {
		l := &life{}
		defer l.end(t)
		var before map[string]int64
		for _, step := range l.steps() {
			before = standin.Counts()
			if err := step(); err != nil {
				t.Fatal(err)
			}
		}
		after := standin.Counts()
		for call, want := range map[string]int64{"cuGraphLaunch": 1, "cuLaunchKernelEx": 0, "cuMemAlloc": 0, "cuMemHostAlloc": 0} {
			if got := after[call] - before[call]; got != want {
				t.Errorf("a run makes %d calls of %s, want %d", got, call, want)
			}
		}
	})
}
