package cpu

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/devices"
)

type buffer struct {
	device *Device
	data   []byte
	sealed atomic.Bool
	pager  *pager // if set, data has only some of the buffer's experts

	// form is held for reading while bytes are copied in or out, and for writing
	// while regions change. Repacking needs the device's turn first.
	form    sync.RWMutex
	regions []*region

	// Guarded by device.mu.
	programs map[*program]struct{}
	pins     int // copies, preparations and runs that outlast Free
	freed    bool
}

var errBufferFreed = fmt.Errorf("cannot use a buffer: %w", devices.ErrFreed)

// Alloc returns a buffer of zeros, which takes up memory only as it is used.
func (d *Device) Alloc(size int64) (devices.Buffer, error) {
	if size < 0 {
		return nil, fmt.Errorf("a buffer cannot have %d bytes", size)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	data, err := d.reserve(size)
	if err != nil {
		return nil, err
	}
	b := &buffer{device: d, data: data, programs: map[*program]struct{}{}}
	d.buffers[b] = struct{}{}
	return b, nil
}

func (b *buffer) Size() int64 {
	if b.pager != nil {
		return b.pager.Experts * b.pager.ExpertBytes
	}
	return int64(len(b.data))
}

func (b *buffer) ReadAt(p []byte, offset int64) (int, error) {
	return b.access(offset, len(p), func(at extent) (int, error) {
		if b.pager != nil {
			return b.pager.source.ReadAt(p, offset)
		}
		if b.sealed.Load() {
			return b.readSealed(p, at), nil
		}
		return b.usePlain(at, func(plain []byte) int { return copy(p, plain) })
	})
}

func (b *buffer) WriteAt(p []byte, offset int64) (int, error) {
	return b.access(offset, len(p), func(at extent) (int, error) {
		if b.sealed.Load() {
			return 0, devices.ErrSealed
		}
		return b.usePlain(at, func(plain []byte) int { return copy(plain, p) })
	})
}

// access checks a range, and keeps the buffer's memory while use has it.
func (b *buffer) access(offset int64, size int, use func(at extent) (int, error)) (int, error) {
	if err := b.pin(); err != nil {
		return 0, err
	}
	defer b.unpin()
	if offset < 0 || offset > b.Size()-int64(size) {
		return 0, fmt.Errorf("%d bytes at offset %d leave the buffer of %d", size, offset, b.Size())
	}
	return use(extent{int(offset), int(offset) + size})
}

// usePlain calls use with a range of the buffer in its plain form.
func (b *buffer) usePlain(at extent, use func(plain []byte) int) (int, error) {
	b.form.RLock()
	if !b.packedIn(at) {
		defer b.form.RUnlock()
		return use(b.data[at.start:at.end]), nil
	}
	b.form.RUnlock()

	if err := b.device.turns.take(context.Background()); err != nil {
		return 0, err
	}
	defer b.device.turns.give()
	b.form.Lock()
	defer b.form.Unlock()
	b.unpack(at)
	return use(b.data[at.start:at.end]), nil
}

func (b *buffer) pin() error {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	if b.freed {
		return errBufferFreed
	}
	b.pins++
	return nil
}

func (b *buffer) unpin() {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	b.pins--
	b.releaseIfUnused()
}

func (b *buffer) releaseIfUnused() {
	if b.freed && b.pins == 0 {
		b.device.release(b.data)
	}
}

// Free pins the buffer on behalf of runs in progress, so that starting a run
// need not visit its thousands of buffers.
func (b *buffer) Free() {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	if b.freed {
		return
	}
	b.freed = true
	delete(b.device.buffers, b)
	for p := range b.programs {
		p.freed = true
		if p.running {
			b.pins++
			p.pinned = append(p.pinned, b)
		}
	}
	b.releaseIfUnused()
}
