package cpu_test

import (
	"context"
	"errors"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu/internal/tier"
)

func TestLimitsAreRatesThatAProcessorCouldHave(t *testing.T) {
	eachTier(t, func(t *testing.T, kernels tier.Tier) {
		bytes, operations, err := open(t, kernels, 2).Limits(t.Context())
		t.Logf("%.1f GB/s, %.0f G operations a second", bytes/1e9, operations/1e9)
		// A loop that was optimised away would break the upper bounds.
		if err != nil || !(bytes > 0 && bytes < 1e12 && operations > 0 && operations < 1e14) {
			t.Errorf("got %g bytes and %g operations a second, and the error %v", bytes, operations, err)
		}
	})
}

func TestLimitsEndWithTheirContextOrDevice(t *testing.T) {
	d := open(t, tier.Best(), 2)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, err := d.Limits(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v from a cancelled context", err)
	}
	if err := d.Close(); err != nil {
		t.Fatal(err)
	}
	if _, _, err := d.Limits(t.Context()); !errors.Is(err, devices.ErrFreed) {
		t.Errorf("got %v from a closed device", err)
	}
}
