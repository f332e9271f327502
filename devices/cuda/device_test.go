//go:build cuda

package cuda

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/devicetest"
	"github.com/weft/weft/graph"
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

func TestALargeWriteReadsBackAsWritten(t *testing.T) {
	want := make([]byte, 3*stagingChunk+123)
	must(rand.NewChaCha8([32]byte{}).Read(want))
	buffer := must(openOrSkip(t).Alloc(int64(len(want)) + 7))
	defer buffer.Free()
	got := make([]byte, len(want))
	must(buffer.WriteAt(want, 7))
	if must(buffer.ReadAt(got, 7)); !bytes.Equal(got, want) {
		t.Error("the bytes differ")
	}
}

func TestAClosedDeviceSaysSo(t *testing.T) {
	d := openOrSkip(t)
	b := graph.NewBuilder()
	b.Output("y", b.State("x", graph.F32, 4).ReLU())
	loaded, buffer := must(devices.Load(d, must(b.Build()))), must(d.Alloc(4))
	check(t, d.Close())
	_, allocating := d.Alloc(4)
	_, reading := buffer.ReadAt(make([]byte, 4), 0)
	_, running := loaded.Run(context.Background(), nil)
	for _, err := range []error{allocating, reading, running} {
		if !errors.Is(err, devices.ErrFreed) {
			t.Errorf("got %v, want %q", err, devices.ErrFreed)
		}
	}
	loaded.Free()
	buffer.Free()
}

func TestEveryOperationIsAdvertised(t *testing.T) {
	for _, op := range graph.Ops() {
		if op.Family() == graph.Compute && len(lowerings[op].types) == 0 {
			t.Errorf("%s is missing", op)
		}
	}
	for _, feature := range graph.Features() {
		if feature != graph.FeaturePagedExperts && !slices.Contains(features, feature) {
			t.Errorf("%s is missing", feature)
		}
	}
}
