package cpu_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/devices/devicetest"
	"github.com/weft/weft/graph"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(tb testing.TB, t tier.Tier, threads int) *cpu.Device {
	d := must(cpu.New(cpu.Options{Threads: threads, Tier: t.String()}))
	tb.Cleanup(func() { d.Close() })
	return d
}

func eachTier(t *testing.T, test func(*testing.T, tier.Tier)) {
	for _, kernels := range tier.Supported() {
		t.Run(kernels.String(), func(t *testing.T) { test(t, kernels) })
	}
}

func TestEveryTierPassesTheDeviceSuite(t *testing.T) {
	eachTier(t, func(t *testing.T, kernels tier.Tier) { devicetest.Run(t, open(t, kernels, 3)) })
}

// The suite skips what a device does not advertise.
func TestEveryOperationIsAdvertised(t *testing.T) {
	ops := open(t, tier.Best(), 1).Info().Ops
	for _, op := range graph.Ops() {
		if op.Family() == graph.Compute && len(ops[op]) == 0 {
			t.Errorf("%s needs a row in kernels.go", op)
		}
	}
}
