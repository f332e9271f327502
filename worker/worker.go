// Package worker is the worker program as a library, for those who add a device.
//
// Implement [devices.Device], check it with package devicetest, and pass it to
// [Main]. The folder examples/own-device does all three.
package worker

import (
	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/cli/daemon"
	"github.com/weft/weft/internal/worker"
)

// Main runs the worker program with the process's arguments, and returns its exit
// status. Besides the devices that --devices names, it offers one from each of
// open, which is called at the start and again after [devices.ErrLost].
func Main(open ...func() (devices.Device, error)) int {
	own := make([]worker.Opener, len(open))
	for i := range open {
		own[i] = open[i]
	}
	return daemon.Main(own...)
}
