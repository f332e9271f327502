//go:build cuda

package cuda

import (
	"errors"
	"fmt"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cuda/internal/driver"
)

const (
	oldestDriver     = 12040 // the CUDA version of the nvcc that made the PTX
	oldestCapability = 75
)

func count() (int, error) {
	const install = "install NVIDIA's driver, version 550 or later (under WSL2, on Windows)"
	if err := driver.Load(); err != nil {
		return 0, fmt.Errorf("%w (%w): %s", ErrNoDriver, err, install)
	}
	err := driver.Init()
	if errors.Is(err, driver.ErrStub) {
		return 0, fmt.Errorf("%w, only the CUDA toolkit's stub: take its folder off LD_LIBRARY_PATH, or %s", ErrNoDriver, install)
	}
	if version := cu.Version(); version > 0 && version < oldestDriver {
		return 0, fmt.Errorf("%w: it supports CUDA %d.%d, and weft needs 12.4: %s", ErrOldDriver, version/1000, version%1000/10, install)
	}
	if errors.Is(err, cu.SystemDriverMismatch) {
		return 0, fmt.Errorf("%w: its library and its kernel module differ (%w): reboot if it was just updated, or %s", ErrOldDriver, err, install)
	}
	n := 0
	if err == nil {
		n, err = cu.NumDevices()
	}
	switch {
	case errors.Is(err, cu.NoDevice) || err == nil && n == 0:
		return 0, fmt.Errorf("%w: the NVIDIA driver sees none: check nvidia-smi and CUDA_VISIBLE_DEVICES", ErrNoGPU)
	case err != nil:
		return 0, fmt.Errorf("%w: the NVIDIA driver did not start (%w): check nvidia-smi", ErrNoGPU, err)
	}
	return n, nil
}

func open(index int) (devices.Device, error) {
	n, err := count()
	if err != nil {
		return nil, err
	}
	if index < 0 || index >= n {
		return nil, fmt.Errorf("cuda:%d: %w: this host has cuda:0 to cuda:%d", index, ErrNoGPU, n-1)
	}
	c, err := describe(index)
	if err != nil {
		return nil, fmt.Errorf("cuda:%d: %w", index, explain(err))
	}
	if c.capability < oldestCapability {
		return nil, fmt.Errorf("cuda:%d: %w: %s, and weft needs 7.5 (GTX 16, RTX 20, T4) or later: "+
			"ggml can use this card, with --devices ggml and llama.cpp's CUDA or Vulkan build", index, ErrOldGPU, c)
	}
	d, err := newDevice(c)
	if err != nil {
		return nil, err
	}
	return d, nil
}

// card is what the driver says of a GPU.
type card struct {
	handle          cu.Device
	name, model     string
	capability      int64 // 86 for 8.6
	multiprocessors int64
	sharedLimit     int64 // for one block
	integrated      bool  // its memory is the host's
}

func (c card) String() string {
	return fmt.Sprintf("%s, compute capability %d.%d", c.model, c.capability/10, c.capability%10)
}

func describe(index int) (c card, err error) {
	const sharedMemoryOptIn cu.DeviceAttribute = 97 // the binding has no name for it
	c.name = fmt.Sprintf("cuda:%d", index)
	if c.handle, err = cu.GetDevice(index); err != nil {
		return c, err
	}
	c.model, err = c.handle.Name()
	attribute := func(which cu.DeviceAttribute) int64 {
		value, failure := c.handle.Attribute(which)
		err = errors.Join(err, failure)
		return int64(value)
	}
	c.capability = 10*attribute(cu.ComputeCapabilityMajor) + attribute(cu.ComputeCapabilityMinor)
	c.multiprocessors, c.sharedLimit = attribute(cu.MultiprocessorCount), attribute(sharedMemoryOptIn)
	c.integrated = attribute(cu.Integrated) != 0
	return c, err
}
