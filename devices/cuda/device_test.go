//go:build cuda

package cuda

import (
	"errors"
	"strings"
	"testing"

	"github.com/weft/weft/devices/devicetest"
)

func openOrSkip(t testing.TB) *device {
	t.Helper()
	d, err := Open(0)
	if errors.Is(err, ErrNoDriver) || errors.Is(err, ErrNoGPU) {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Close() })
	return d.(*device)
}

func openHardwareOrSkip(t testing.TB) *device {
	t.Helper()
	d := openOrSkip(t)
	if strings.Contains(d.model, "stand-in") {
		t.Skip("this needs a real GPU")
	}
	return d
}

func TestOpSuite(t *testing.T) { devicetest.Run(t, openOrSkip(t)) }

func TestOpSuiteAtTheSizesOfRealModels(t *testing.T) { devicetest.RunLarge(t, openHardwareOrSkip(t)) }

// A newer GPU can run the kernels that are meant for older ones, within their limits.
func TestKernelsForOlderGPUsPassOnThisOne(t *testing.T) {
	for _, older := range []card{{capability: 75, sharedLimit: 64 << 10}, {capability: 86, sharedLimit: 99 << 10}} {
		t.Run(buildFor(older.capability).target, func(t *testing.T) {
			c := openHardwareOrSkip(t).card
			if c.capability <= older.capability {
				t.Skipf("%s is not newer", c)
			}
			c.capability, c.sharedLimit = older.capability, older.sharedLimit
			d, err := newDevice(c)
			if err != nil {
				t.Fatal(err)
			}
			defer d.Close()
			t.Run("small", func(t *testing.T) { devicetest.Run(t, d) })
			t.Run("large", func(t *testing.T) { devicetest.RunLarge(t, d) })
		})
	}
}
