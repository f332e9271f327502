package worker

import (
	"errors"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/internal/host"
)

// posingGPU is a CPU that advertises itself as a GPU.
type posingGPU struct {
	devices.Device
	name    string
	unified bool
	memory  int64
}

func (g posingGPU) Info() devices.Info {
	return devices.Info{Name: g.name, Kind: "ggml", Memory: g.memory, FreeMemory: g.memory, Unified: g.unified}
}

func startWithGPUs(t *testing.T, cfg Config, gpus ...posingGPU) *Worker {
	open := func() (devices.Device, error) { return cpu.New(cpu.Options{Threads: 1}) }
	cfg.Name, cfg.Listen, cfg.Private, cfg.Devices = "mac", "127.0.0.1:0", true, []Opener{open}
	for _, g := range gpus {
		g.Device = must(open())
		cfg.Devices = append(cfg.Devices, func() (devices.Device, error) { return g, nil })
	}
	w := must(Start(t.Context(), cfg))
	t.Cleanup(func() { check(w.Close()) })
	return w
}

func TestMemoryLimitsAUnifiedMemoryAsOne(t *testing.T) {
	const mib = 1 << 20
	w := startWithGPUs(t, Config{Memory: 64 * mib}, posingGPU{name: "integrated", unified: true, memory: 1 << 30}, posingGPU{name: "card", memory: 1 << 30})
	advertises := func(want ...[2]int64) {
		t.Helper()
		for i, d := range w.Devices() {
			if got := [2]int64{d.Info.FreeMemory / mib, d.Info.Memory / mib}; got != want[i] || d.Info.Unified != (i == 1) {
				t.Errorf("%s has %v MiB free and in all, want %v; unified: %t", d.Info.Name, got, want[i], d.Info.Unified)
			}
		}
	}
	advertises([2]int64{4, 4}, [2]int64{60, 60}, [2]int64{64, 64})

	// The CPU may take more than its share, and the GPU then has less.
	held := must(w.alloc("cpu", 48*mib))
	advertises([2]int64{1, 49}, [2]int64{15, 15}, [2]int64{64, 64})
	if _, err := w.alloc("integrated", 17*mib); !errors.Is(err, devices.ErrOutOfMemory) {
		t.Errorf("65 MiB of 64 gave %v", err)
	}
	w.release(must(w.alloc("card", 64*mib)))
	w.release(held)
	w.release(must(w.alloc("integrated", 64*mib)))
	advertises([2]int64{4, 4}, [2]int64{60, 60}, [2]int64{64, 64})
}

func TestByDefaultTheDevicesOfAUnifiedMemoryAddUpToIt(t *testing.T) {
	total, installed := host.ReadMemory().Total, host.InstalledMemory()
	for name, c := range map[string]struct {
		gpu           posingGPU
		sharers       int
		memory, onGPU int64
		lendsToTheCPU bool
	}{
		"all of it":               {posingGPU{unified: true, memory: installed}, 1, total, total * 15 / 16, true},
		"a part of it":            {posingGPU{unified: true, memory: total * 3 / 4}, 1, total, total * 3 / 4, true},
		"two local workers":       {posingGPU{unified: true, memory: installed}, 2, total / 2, total * 15 / 32, true},
		"ggml's CPU, by its size": {posingGPU{memory: installed}, 1, total, total * 15 / 16, true},
		"more than the host has":  {posingGPU{unified: true, memory: 3 * installed}, 1, total + 2*installed, (total + 2*installed) * 15 / 16, false},
	} {
		c.gpu.name = "gpu"
		list := startWithGPUs(t, Config{Sharers: c.sharers}, c.gpu).Devices()
		cpu, gpu := list[0].Info, list[1].Info
		near := func(got, want int64) bool {
			return max(got-int64(usableShare*float64(want)), int64(usableShare*float64(want))-got) < total/16
		}
		if !near(cpu.Memory+gpu.Memory, c.memory) || !near(gpu.Memory, c.onGPU) || gpu.Unified != c.lendsToTheCPU {
			t.Errorf("%s: the CPU has %s and the GPU %s, of the host's %s; unified: %t", name, size(cpu.Memory), size(gpu.Memory), size(total), gpu.Unified)
		}
		if cpu.FreeMemory > cpu.Memory || gpu.FreeMemory > gpu.Memory || gpu.FreeMemory <= cpu.FreeMemory {
			t.Errorf("%s: the CPU has %s free and the GPU %s", name, size(cpu.FreeMemory), size(gpu.FreeMemory))
		}
	}
}
