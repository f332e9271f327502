package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/protocol"
)

// Opener opens a device: at the start, and again if it is lost.
type Opener func() (devices.Device, error)

// usableShare of a device's memory is offered when no limit is set. The rest is
// for the system and for this process.
const usableShare = 0.92

// device is a device with the worker's account of it.
type device struct {
	name   string
	open   Opener
	log    *slog.Logger
	limit  int64
	chosen bool // the user set the limit

	measuring sync.Mutex
	speed     speed

	mu       sync.Mutex
	hardware devices.Device // nil while lost
	used     int64
}

// opening tells one opening of a device from the next, even where the device's
// own type cannot be compared.
type opening struct{ devices.Device }

func (w *Worker) openDevices(ctx context.Context) error {
	for _, open := range w.cfg.Devices {
		hardware, err := open()
		if err != nil {
			return err
		}
		info := hardware.Info()
		d := &device{name: info.Name, open: open, log: w.log, hardware: &opening{hardware}, limit: w.cfg.Memory, chosen: w.cfg.Memory > 0}
		if !d.chosen {
			d.limit = int64(usableShare*float64(info.Memory)) / int64(max(w.cfg.Sharers, 1))
		}
		_, err = w.device(d.name)
		w.devices = append(w.devices, d)
		if err == nil {
			return fmt.Errorf("the device %s is listed twice", d.name)
		}
	}
	if len(w.devices) == 0 {
		return errors.New("a worker needs at least one device")
	}
	// A private worker's siblings are starting too, and would spoil the figures.
	if !w.cfg.Private {
		w.describe(ctx, true)
	}
	return nil
}

func (w *Worker) device(name string) (*device, error) {
	for _, d := range w.devices {
		if d.name == name {
			return d, nil
		}
	}
	return nil, fmt.Errorf("there is no device %.40q", name)
}

// Devices returns what the worker advertises.
func (w *Worker) Devices() []protocol.Device { return w.describe(w.ctx, false) }

func (w *Worker) describe(ctx context.Context, measure bool) (list []protocol.Device) {
	for _, d := range w.devices {
		hardware, err := d.charge(0)
		if err != nil {
			continue
		}
		s := d.measured(ctx, hardware, measure)
		list = append(list, protocol.Device{Info: d.within(hardware.Info()), Bandwidth: s.bandwidth, Operations: s.operations})
	}
	return list
}

// within narrows a device's memory to what the limit leaves.
func (d *device) within(info devices.Info) devices.Info {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.chosen {
		info.FreeMemory = int64(usableShare * float64(info.FreeMemory))
	}
	info.Memory, info.FreeMemory = d.limit, min(d.limit-d.used, info.FreeMemory)
	return info
}

func (d *device) measured(ctx context.Context, hardware devices.Device, measure bool) speed {
	d.measuring.Lock()
	defer d.measuring.Unlock()
	if measure && d.speed == (speed{}) {
		var err error
		if d.speed, err = measureSpeed(ctx, hardware, d.within(hardware.Info()).FreeMemory); err != nil {
			d.log.Warn("cannot measure a device's speed", "device", d.name, "error", d.noting(hardware, err))
		}
	}
	return d.speed
}

// charge counts bytes against the limit, and returns the hardware, which it
// opens again if it was lost.
func (d *device) charge(bytes int64) (devices.Device, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hardware == nil {
		hardware, err := d.open()
		if err != nil {
			return nil, fmt.Errorf("%s: %w, and opening it again failed: %w", d.name, devices.ErrLost, err)
		}
		d.hardware = &opening{hardware}
	}
	if bytes > d.limit-d.used {
		return nil, fmt.Errorf("%w: %s needs %s more, and %s of its %s is free: raise the worker's --memory, or add a worker",
			devices.ErrOutOfMemory, d.name, size(bytes), size(d.limit-d.used), size(d.limit))
	}
	d.used += bytes
	return d.hardware, nil
}

func (d *device) refund(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.used -= bytes
}

// noting returns err, and closes hardware if err says that it is lost.
func (d *device) noting(hardware devices.Device, err error) error {
	if !errors.Is(err, devices.ErrLost) {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hardware == hardware {
		d.log.Error("a device was lost", "device", d.name, "error", errors.Join(err, hardware.Close()))
		d.hardware = nil
	}
	return err
}

// explain marks an error from hardware that has since been lost.
func (d *device) explain(hardware devices.Device, err error) error {
	err = d.noting(hardware, err)
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil && d.hardware != hardware && !errors.Is(err, devices.ErrLost) {
		return fmt.Errorf("%w: %w", devices.ErrLost, err)
	}
	return err
}

func (d *device) close() error {
	if d.hardware == nil {
		return nil
	}
	return d.hardware.Close()
}

func size(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
