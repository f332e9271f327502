package worker

import (
	"testing"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
)

func TestAWorkerAsksForANewProcessOnlyWhereThatHelpsAndNotTooOften(t *testing.T) {
	now, longAgo := time.Now(), time.Now().Add(-2*restartWindow)
	for name, c := range map[string]struct {
		refusal error
		before  Restarts
		want    int // the restarts that the next process is told of
	}{
		"the first fault":           {errNeedsRestart, nil, 1},
		"the third":                 {errNeedsRestart, Restarts{now, now}, 3},
		"the fourth":                {errNeedsRestart, Restarts{now, now, now}, 0},
		"the fourth, much later":    {errNeedsRestart, Restarts{longAgo, longAgo, now}, 2},
		"a device that is just out": {devices.ErrOutOfMemory, nil, 0},
	} {
		var refusal error
		var asked []Restarts
		w := must(Start(t.Context(), Config{
			Name: "gpu", Listen: "127.0.0.1:0", Private: true, Restarts: c.before, Restart: func(next Restarts) { asked = append(asked, next) },
			Devices: []Opener{func() (devices.Device, error) {
				if refusal != nil {
					return nil, refusal
				}
				return cpu.New(cpu.Options{Threads: 1})
			}},
		}))
		refusal = c.refusal
		_ = w.devices[0].noting(w.devices[0].current(), devices.ErrLost) // it returns its argument
		if offered := len(w.Devices()) + len(w.Devices()); offered != 0 {
			t.Errorf("%s: the device is still offered", name)
		}
		if len(asked) != min(c.want, 1) || c.want > 0 && len(asked[0]) != c.want || w.Stats().Draining != (c.want > 0) {
			t.Errorf("%s: it asked for %v, and drains: %t", name, asked, w.Stats().Draining)
		}
		check(w.Close())
	}
}
