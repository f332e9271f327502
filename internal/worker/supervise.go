package worker

import (
	"context"
	"time"

	"github.com/weft/weft/devices"
)

// supervised is a device that is another process, whose death shows with no client's help.
type supervised interface {
	// Wait returns an error that matches [devices.ErrLost] once the process has ended.
	Wait(ctx context.Context) error
}

func asSupervised(hardware devices.Device) (supervised, bool) {
	s, ok := hardware.(*opening).Device.(supervised)
	return s, ok
}

// supervise opens the device again whenever it dies, ever more slowly while it keeps
// doing so. A client that asks for it does not wait for these pauses.
func (d *device) supervise(ctx context.Context) {
	const shortestPause, longestPause = 250 * time.Millisecond, time.Minute
	for pause := shortestPause; ctx.Err() == nil; pause = min(2*pause, longestPause) {
		began := time.Now()
		if hardware, err := d.charge(0); err != nil {
			d.log.Error("a device did not start again", "device", d.name, "error", err, "next_try", pause)
		} else if process, ok := asSupervised(hardware); ok {
			_ = d.noting(hardware, process.Wait(ctx)) // it has been logged
			if time.Since(began) > longestPause {
				pause = shortestPause
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}
