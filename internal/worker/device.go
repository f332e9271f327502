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
	name    string
	open    Opener
	restart func(cause error)
	log     *slog.Logger
	limit   int64
	chosen  bool           // the user set the limit
	unified *unifiedMemory // nil if its memory is its own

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
		if errors.Is(err, errLeftOut) {
			continue
		} else if err != nil {
			return err
		}
		info := hardware.Info()
		d := &device{name: info.Name, open: open, restart: w.restart, log: w.log, hardware: &opening{hardware}, limit: w.cfg.Memory, chosen: w.cfg.Memory > 0}
		d.rates, d.figures = map[speedProbe]float64{}, store.NewFigures(w.cfg.CacheDir)
		d.weights = map[weightKey]*sealedWeight{}
		if !d.chosen {
			d.limit = w.defaultLimit(info.Memory)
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
	w.unify()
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

func (w *Worker) defaultLimit(memory int64) int64 {
	return int64(usableShare*float64(memory)) / int64(max(w.cfg.Sharers, 1))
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
		diskRate = w.diskRate()
	}
	var claims []claim
	list = make([]protocol.Device, 0, len(w.devices)) // claims point into it
	for _, d := range w.devices {
		hardware, err := d.charge(0)
		if err != nil {
			continue
		}
		described := d.speeds(ctx, hardware, r)
		described.Info, described.DiskBandwidth = d.within(hardware.Info()), diskRate
		if list = append(list, described); d.unified != nil {
			claims = append(claims, claim{&list[len(list)-1].Info, d.held()})
		}
	}
	if w.unified != nil {
		w.unified.divide(claims)
	}
	return list
}

// within narrows a device's memory to what the limit leaves.
func (d *device) within(info devices.Info) devices.Info {
	if !d.chosen {
		info.FreeMemory = int64(usableShare * float64(info.FreeMemory))
	}
	info.Memory, info.FreeMemory = d.limit, min(d.limit-d.held(), info.FreeMemory)
	if d.unified != nil {
		info.FreeMemory = min(info.FreeMemory, d.unified.free())
	}
	return info
}

func (d *device) held() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.used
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
	room, limit := d.limit-d.used, d.limit
	if d.unified != nil && bytes <= room {
		room, limit = d.unified.take(bytes), d.unified.limit
	}
	if bytes > room {
		return nil, fmt.Errorf("%w: %s needs %s more, and %s of its %s is free: raise the worker's --memory, or add a worker",
			devices.ErrOutOfMemory, d.name, size(bytes), size(room), size(limit))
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
	if errors.Is(err, errNeedsRestart) {
		d.restart(err)
	}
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
	if d.used -= bytes; d.unified != nil {
		d.unified.take(-bytes)
	}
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
