package cuda

import (
	"errors"

	"github.com/weft/weft/devices"
)

// Errors that this package's errors match, besides those of package devices.
var (
	ErrNotBuilt  = errors.New(`this build has no CUDA support: on Linux, build it with "go build -tags cuda" as docs/reference/cuda.md describes`)
	ErrNoDriver  = errors.New("no NVIDIA driver was found")
	ErrNoGPU     = errors.New("no such GPU")
	ErrOldDriver = errors.New("the NVIDIA driver is too old")
	ErrOldGPU    = errors.New("the GPU is too old")
	// ErrLaunch means that the GPU refused a kernel. The device still works.
	ErrLaunch = errors.New("a kernel could not be launched")
)

// Count returns the number of GPUs. Where there is none, the error says why.
func Count() (int, error) { return count() }

// Open returns the device "cuda:index". After [devices.ErrLost], close the
// device and open it again. If that fails, only a new process can use the GPU.
func Open(index int) (devices.Device, error) { return open(index) }
