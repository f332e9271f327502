package worker

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// weightKey names a weight's bytes on one opening of a device, so that nothing
// from before the device was lost is handed out after.
type weightKey struct {
	hardware devices.Device
	hash     [32]byte
	size     int64
}

// sealedWeight is one copy of a weight, which is charged once however many handles
// lead to it. It is lent only once its bytes have matched its hash, and is never
// written again.
type sealedWeight struct {
	key     weightKey
	arrived chan struct{} // closed when its load has ended, well or not
	written atomic.Int64  // so far

	// Guarded by the device's mutex.
	memory  *buffer // nil until it is whole
	handles int
}

// loadWeight returns a handle's worth of a weight: the device's copy if it has one
// or is getting one, and else a new one.
func (w *Worker) loadWeight(ctx context.Context, s *rpc.Stream, r *protocol.Alloc) (*buffer, error) {
	d, err := w.admitBuffer(r.Device, r.Size)
	if err != nil {
		return nil, err
	}
	var stalled *sealedWeight
	for {
		hardware, err := d.charge(0)
		if err != nil {
			return nil, err
		}
		weight, b, first := d.findWeight(weightKey{hardware, r.Weight.Hash, r.Size}, stalled)
		switch {
		case b != nil:
			w.counters.fromMemory.Add(r.Size)
			return b, nil
		case first:
			return w.fillWeight(s, d, weight, r.Weight)
		}
		if err := weight.await(ctx, w.cfg.LeaseTimeout); err != nil {
			return nil, err
		}
		stalled = weight // which matters only if it is still on its way
	}
}

// findWeight lends a weight that is whole. Otherwise it returns the load to wait
// for, or with first set, one that the caller must carry out. That replaces a stalled one.
func (d *device) findWeight(key weightKey, stalled *sealedWeight) (weight *sealedWeight, b *buffer, first bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch weight = d.weights[key]; {
	case weight != nil && weight.memory != nil:
		return weight, weight.lend(), false
	case weight != nil && weight != stalled:
		return weight, nil, false
	}
	weight = &sealedWeight{key: key, arrived: make(chan struct{})}
	d.weights[key] = weight
	return weight, nil, true
}

// await returns when the weight's load has ended, or has stood still for patience.
func (sw *sealedWeight) await(ctx context.Context, patience time.Duration) error {
	for before := int64(-1); before != sw.written.Load(); {
		before = sw.written.Load()
		select {
		case <-sw.arrived:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(patience):
		}
	}
	return nil
}

func (w *Worker) fillWeight(s *rpc.Stream, d *device, weight *sealedWeight, source *protocol.Weight) (*buffer, error) {
	defer close(weight.arrived)
	memory, err := w.alloc(d.name, weight.key.size)
	if err == nil {
		err = w.fill(s, metered{memory, &weight.written}, memory.size, source)
		if err != nil {
			w.release(memory)
		} else if sealer, ok := memory.Buffer.(devices.Sealer); ok {
			sealer.Seal()
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil {
		d.forgetWeight(weight)
		return nil, err
	}
	weight.memory = memory
	return weight.lend(), nil
}

// lend counts one more handle. The caller holds the device's mutex.
func (sw *sealedWeight) lend() *buffer {
	sw.handles++
	return &buffer{Buffer: sw.memory.Buffer, device: sw.memory.device, hardware: sw.memory.hardware, size: sw.memory.size, sealed: sw}
}

// giveBack counts one handle less, and returns the memory if that was the last.
func (d *device) giveBack(weight *sealedWeight) *buffer {
	d.mu.Lock()
	defer d.mu.Unlock()
	if weight.handles--; weight.handles > 0 {
		return nil
	}
	d.forgetWeight(weight)
	return weight.memory
}

// forgetWeight keeps a weight from being lent again. The caller holds d.mu.
func (d *device) forgetWeight(weight *sealedWeight) {
	if d.weights[weight.key] == weight {
		delete(d.weights, weight.key)
	}
}

// writableRange is bufferRange for a request that writes.
func (l *lease) writableRange(r *protocol.Range) (*buffer, error) {
	b, err := l.bufferRange(r)
	if err == nil && b.sealed != nil {
		err = fmt.Errorf("buffer %d: %w: write to a buffer that was made empty", r.Handle, devices.ErrSealed)
	}
	return b, err
}

// metered is a buffer that counts the bytes written to it.
type metered struct {
	devices.Buffer
	written *atomic.Int64
}

func (m metered) WriteAt(p []byte, offset int64) (int, error) {
	m.written.Add(int64(len(p)))
	return m.Buffer.WriteAt(p, offset)
}
