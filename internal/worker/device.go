package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker/store"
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
	rates     map[speedProbe]float64
	figures   store.Figures
	straining atomic.Int64 // the bytes of the probes that serveStrain holds

	reopening sync.Mutex

	mu       sync.Mutex
	hardware devices.Device // nil while lost
	used     int64
	weights  map[weightKey]*sealedWeight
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
		d.rates, d.figures = map[speedProbe]float64{}, store.NewFigures(w.cfg.CacheDir)
		d.weights = map[weightKey]*sealedWeight{}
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
	for _, d := range w.devices {
		if _, ok := asSupervised(d.hardware); ok {
			w.tasks.Go(func() { d.supervise(w.ctx) })
		}
	}
	// A private worker's siblings are starting too, and would spoil the figures.
	if !w.cfg.Private {
		w.describe(ctx, protocol.Describe{Measure: true})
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
func (w *Worker) Devices() []protocol.Device { return w.describe(w.ctx, protocol.Describe{}) }

func (w *Worker) describe(ctx context.Context, r protocol.Describe) (list []protocol.Device) {
	var diskRate float64
	if r.Disk {
		var err error
		if diskRate, err = w.diskRate(); err != nil {
			w.log.Warn("cannot measure the disk's speed", "error", err)
		}
	}
	for _, d := range w.devices {
		hardware, err := d.charge(0)
		if err != nil {
			continue
		}
		described := d.speeds(ctx, hardware, r)
		described.Info, described.DiskBandwidth = d.within(hardware.Info()), diskRate
		list = append(list, described)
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

// charge counts bytes against the limit, and returns the hardware, which it
// opens again if it was lost.
func (d *device) charge(bytes int64) (devices.Device, error) {
	hardware, err := d.reopen()
	if err != nil {
		return nil, fmt.Errorf("%s: %w, and opening it again failed: %w", d.name, devices.ErrLost, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if bytes > d.limit-d.used {
		return nil, fmt.Errorf("%w: %s needs %s more, and %s of its %s is free: raise the worker's --memory, or add a worker",
			devices.ErrOutOfMemory, d.name, size(bytes), size(d.limit-d.used), size(d.limit))
	}
	d.used += bytes
	return hardware, nil
}

// reopen opens the hardware if it was lost. That may take seconds, in which health
// checks must pass, so it does not hold mu.
func (d *device) reopen() (devices.Device, error) {
	d.reopening.Lock()
	defer d.reopening.Unlock()
	if hardware := d.current(); hardware != nil {
		return hardware, nil
	}
	hardware, err := d.open()
	if err != nil {
		return nil, err
	}
	d.log.Info("a lost device is back", "device", d.name)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hardware = &opening{hardware}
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
	if err = d.noting(hardware, err); err != nil && !errors.Is(err, devices.ErrLost) && d.current() != hardware {
		return fmt.Errorf("%w: %w", devices.ErrLost, err)
	}
	return err
}

// current is the hardware, or nil while it is lost.
func (d *device) current() devices.Device {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.hardware
}

func (d *device) close() error {
	if d.hardware == nil {
		return nil
	}
	return d.hardware.Close()
}

func size(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
