package server

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/ggml/backend"
)

// Opener opens one of a program's devices, each time on a new server. It is not safe
// for concurrent use.
type Opener struct {
	Program  Program
	Hardware Hardware
	Threads  int    // for the back ends that compute on the CPU
	CacheDir string // where probes are remembered; may be empty
	Logger   *slog.Logger

	warned  bool
	probed  string // the identity that support is of
	support *backend.Support
}

func (o *Opener) name() string { return "ggml:" + o.Hardware.Name }

// Open starts a server, which ends when the device is closed.
func (o *Opener) Open(ctx context.Context) (devices.Device, error) {
	c, err := o.connectProbed(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.name(), err)
	}
	d, err := backend.Open(c, backend.Options{
		Name: o.name(), Description: o.Hardware.Description, Patience: backend.DefaultPatience, Support: o.support, BLAS: o.Hardware.Name == blas,
	})
	if err != nil {
		return nil, err
	}
	return &device{d, c.server, o.Hardware.Unified}, nil
}

// connectProbed checks the identity at each start, since an upgrade may replace the
// program under a running worker.
func (o *Opener) connectProbed(ctx context.Context) (*conn, error) {
	c, err := o.connect(ctx)
	if err != nil {
		return nil, err
	}
	identity := o.identity(c.server.cmd.Process.Pid)
	if identity == o.probed {
		return c, nil
	}
	remembered := o.memo(identity)
	if support, ok := remembered.read(); ok {
		o.probed, o.support = identity, support
		return c, nil
	}
	c.Close()
	support, err := remembered.fill(ctx, func() (*backend.Support, error) { return o.probe(ctx) })
	if err != nil {
		return nil, err
	}
	o.probed, o.support = identity, support
	return o.connect(ctx)
}

type device struct {
	*backend.Device
	server  *process
	unified bool
}

func (d *device) Info() devices.Info {
	info := d.Device.Info()
	info.Unified = d.unified
	return info
}

// Wait returns when the server has ended, with an error that matches [devices.ErrLost].
func (d *device) Wait(ctx context.Context) error {
	select {
	case <-d.server.exited:
		return fmt.Errorf("%w: %w", devices.ErrLost, d.server.ending())
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
