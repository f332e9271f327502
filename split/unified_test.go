package split_test

import (
	"errors"
	"testing"

	"github.com/weft/weft/split"
)

func TestAUnifiedMemoryIsPlannedOnceAndGoesWhereItIsNeeded(t *testing.T) {
	mac := func(unified bool) []split.Device {
		gpu := device("mac/ggml:MTL0", 90, 100e9)
		gpu.Unified = unified
		return []split.Device{device("mac/cpu", 6, 50e9), gpu}
	}
	onCPU := func(pattern string) split.Options {
		return split.Options{Pins: []split.Pin{{Pattern: pattern, Place: "cpu"}}}
	}
	for name, c := range map[string]struct {
		opts     split.Options
		cpu, gpu int64 // MiB of weights
	}{
		"all on the GPU": {split.Options{}, 0, 80},
		"half on each":   {onCPU("layer.*.up"), 40, 40},
		"all on the CPU": {onCPU("*"), 80, 0},
	} {
		p := plan(t, layered(t, 10), c.opts, mac(true)...)
		weights, free := map[string]int64{}, int64(0)
		for _, part := range p.Parts {
			weights[part.Device.Kind], free = part.WeightBytes/mib, free+part.Device.FreeMemory
		}
		if weights["cpu"] != c.cpu || weights["ggml"] != c.gpu || free > 96*mib {
			t.Errorf("%s: the weights are %v MiB, on devices with %d MiB free", name, weights, free/mib)
		}
		if _, err := p.Beside(layered(t, 3)); err == nil {
			t.Errorf("%s: 24 MiB more fit beside 80 in 96", name)
		}

		_, err := split.New(layered(t, 13), mac(true), c.opts)
		if short, ok := errors.AsType[*split.FitError](err); !ok || short.Free() != 96*mib {
			t.Errorf("%s: planning 104 MiB gave %v, want an error with 96 MiB free", name, err)
		}
	}
	if _, err := split.New(layered(t, 10), mac(false), onCPU("layer.*.up")); err == nil {
		t.Error("the CPU was lent a discrete GPU's memory")
	}
}
