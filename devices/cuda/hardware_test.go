//go:build cuda && !standin

package cuda_test

import (
	"errors"
	"testing"

	"github.com/weft/weft/devices/cuda"
)

// onAGPU runs body on this host's GPU. With the tag "standin", it runs on that instead.
func onAGPU(t *testing.T, body func(t *testing.T)) {
	t.Helper()
	if _, err := cuda.Count(); errors.Is(err, cuda.ErrNoDriver) || errors.Is(err, cuda.ErrNoGPU) {
		t.Skip(err)
	}
	body(t)
}

// poseAs does nothing, since a real GPU has one compute capability.
func poseAs(int) {}
