package backend

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/dustin/go-humanize"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/ggml/wire"
)

const (
	// chunkBytes bounds what the server copies for one request. It is less than
	// what a server with --cache writes to its disk.
	chunkBytes = 8 << 20
	// padding follows each buffer, since ggml's GPU kernels read past a quantised row.
	padding = 1 << 10
	// byteType is ggml's I8.
	byteType wire.Type = 24
)

// place is an address in one of the server's buffers.
type place struct{ buffer, address uint64 }

func (p place) plus(offset int64) place { return place{p.buffer, p.address + uint64(offset)} }

func (p place) bytes(size int) wire.Tensor {
	t := wire.Dense(byteType, int64(size))
	t.ID, t.Buffer, t.Address = 1, p.buffer, p.address
	return t
}

func (p place) write(c *wire.Client, data []byte) error {
	for chunk := range slices.Chunk(data, chunkBytes) {
		if err := c.Set(wire.Set{Tensor: p.bytes(len(chunk))}, chunk); err != nil {
			return err
		}
		p = p.plus(chunkBytes)
	}
	return nil
}

func (p place) read(c *wire.Client, data []byte) error {
	for chunk := range slices.Chunk(data, chunkBytes) {
		if err := c.Get(p.bytes(len(chunk)), 0, chunk); err != nil {
			return err
		}
		p = p.plus(chunkBytes)
	}
	return nil
}

type buffer struct {
	device *Device
	start  place
	size   int64
	writes atomic.Int64
	freed  bool
	// unchecked is what has been written since it was last found finite.
	unchecked []extent
}

// Alloc returns a buffer of zeros.
func (d *Device) Alloc(size int64) (devices.Buffer, error) {
	b, err := d.alloc(size)
	if err != nil {
		return nil, err
	}
	return b, nil
}

func (d *Device) alloc(size int64) (*buffer, error) {
	if size < 0 {
		return nil, fmt.Errorf("a buffer cannot have %d bytes", size)
	}
	b := &buffer{device: d, size: size}
	err := d.talk(nil, func(c *wire.Client) error {
		// The server's own largest size is only what it prefers, so it is asked for more.
		if size > int64(d.memory.Total)-padding {
			return nil
		}
		got, err := c.Alloc(wire.Alloc{Device: serverDevice, Size: uint64(size + padding)})
		if err != nil || got.Buffer == 0 {
			return err
		}
		b.start.buffer = got.Buffer
		if b.start.address, err = c.Base(got.Buffer); err != nil {
			return err
		}
		return c.Clear(wire.Clear{Buffer: got.Buffer})
	})
	if err != nil {
		return nil, err
	}
	if b.start.buffer == 0 {
		return nil, fmt.Errorf("%w: %s has no room for a buffer of %s", devices.ErrOutOfMemory, d.name, humanize.IBytes(uint64(size)))
	}
	d.held.Add(size)
	return b, nil
}

func (b *buffer) Size() int64 { return b.size }

func (b *buffer) ReadAt(p []byte, offset int64) (int, error) { return b.access(p, offset, place.read) }

func (b *buffer) WriteAt(p []byte, offset int64) (int, error) {
	return b.access(p, offset, func(at place, c *wire.Client, data []byte) error {
		b.writes.Add(1)
		b.noteWritten(extent{offset, offset + int64(len(data))})
		return at.write(c, data)
	})
}

func (b *buffer) access(p []byte, offset int64, move func(place, *wire.Client, []byte) error) (int, error) {
	if offset < 0 || offset > b.size-int64(len(p)) {
		return 0, fmt.Errorf("%d bytes at offset %d leave a buffer of %d", len(p), offset, b.size)
	}
	if err := b.device.talk([]*buffer{b}, func(c *wire.Client) error { return move(b.start.plus(offset), c, p) }); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (b *buffer) Free() {
	d := b.device
	// If this fails, the buffer is gone already.
	_ = d.talk([]*buffer{b}, func(c *wire.Client) error {
		b.freed, d.last = true, wire.Graph{}
		d.held.Add(-b.size)
		return c.Free(b.start.buffer)
	})
}
