//go:build cuda

package cuda

import (
	"fmt"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cuda/internal/driver"
)

const (
	stagingCount = 2
	stagingChunk = 2 << 20
	// Kernels read whole aligned pieces, and so may pass a tensor's end by less than this.
	overread = 32
)

// staging is two chunks of pinned memory: one fills while the other is copied.
type staging struct {
	stream cu.Stream
	pinned []byte
}

func newStaging() (s *staging, err error) {
	s = &staging{}
	if s.stream, err = cu.MakeStream(cu.NonBlocking); err == nil {
		s.pinned, err = driver.AllocPinned(2 * stagingChunk)
	}
	return s, err
}

func (s *staging) chunk(offset int) []byte { return s.pinned[offset%(2*stagingChunk):][:stagingChunk] }

func (d *device) withStaging(use func(*staging) error) error {
	s, ok := <-d.staging
	if !ok {
		return fmt.Errorf("%s is closed: %w", d.name, devices.ErrFreed)
	}
	defer func() { d.staging <- s }()
	return use(s)
}

type buffer struct {
	device *device
	start  cu.DevicePtr
	size   int64
	users  int // the owner until Free, and each access or run in progress
	freed  bool
}

func (d *device) Alloc(size int64) (devices.Buffer, error) {
	if size < 0 {
		return nil, fmt.Errorf("%s: a buffer cannot have %d bytes", d.name, size)
	}
	b := &buffer{device: d, size: size, users: 1}
	err := d.withStaging(func(s *staging) error {
		return d.thread.finish(&s.stream, func() (err error) {
			b.start, err = d.allocZeros(size, s.stream)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return b, nil
}

// allocZeros runs on the thread.
func (d *device) allocZeros(size int64, stream cu.Stream) (start cu.DevicePtr, err error) {
	if err = cu.OutOfMemory; size <= d.memory {
		start, err = cu.MemAlloc(size + overread)
	}
	if err != nil {
		free, _, _ := cu.MemInfo()
		return 0, fmt.Errorf("%d MiB were asked for and %d MiB are free: %w", size>>20, free>>20, err)
	}
	if err := cu.MemsetD8Async(start, 0, size+overread, stream); err != nil {
		_ = cu.MemFree(start)
		return 0, err
	}
	return start, nil
}

func (b *buffer) Size() int64 { return b.size }

func (b *buffer) Free() {
	b.device.mu.Lock()
	wasFreed := b.freed
	b.freed = true
	b.device.mu.Unlock()
	if !wasFreed {
		b.device.release(b)
	}
}

// hold keeps the buffers' memory until release.
func (d *device) hold(buffers ...*buffer) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, b := range buffers {
		if b.freed || d.closed.Load() {
			return fmt.Errorf("a buffer on %s: %w", d.name, devices.ErrFreed)
		}
	}
	for _, b := range buffers {
		b.users++
	}
	return nil
}

func (d *device) release(buffers ...*buffer) {
	var unused []*buffer
	d.mu.Lock()
	for _, b := range buffers {
		if b.users--; b.users == 0 {
			unused = append(unused, b)
		}
	}
	d.mu.Unlock()
	for _, b := range unused {
		// If the device is lost or closed, the memory goes with its context.
		_ = d.thread.do(func() error { return cu.MemFree(b.start) })
	}
}

func (b *buffer) access(size int, offset int64, move func(*staging, cu.DevicePtr) error) (int, error) {
	if err := b.device.hold(b); err != nil {
		return 0, err
	}
	defer b.device.release(b)
	if offset < 0 || offset > b.size-int64(size) {
		return 0, fmt.Errorf("%d bytes at offset %d leave a buffer of %d", size, offset, b.size)
	}
	if err := b.device.withStaging(func(s *staging) error { return move(s, b.start+cu.DevicePtr(offset)) }); err != nil {
		return 0, err
	}
	return size, nil
}

func (b *buffer) WriteAt(data []byte, offset int64) (int, error) {
	t := b.device.thread
	return b.access(len(data), offset, func(s *staging, start cu.DevicePtr) error {
		filled := copy(s.chunk(0), data)
		for at := 0; at < len(data); at += stagingChunk {
			upload := func() error {
				return cu.MemcpyHtoDAsync(start+cu.DevicePtr(at), unsafe.Pointer(&s.chunk(at)[0]), int64(filled), s.stream)
			}
			next := at + stagingChunk
			if next >= len(data) {
				return t.finish(&s.stream, upload)
			}
			if err := t.do(upload); err != nil {
				return err
			}
			filled = copy(s.chunk(next), data[next:])
			if err := t.finish(&s.stream, nil); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *buffer) ReadAt(data []byte, offset int64) (int, error) {
	return b.access(len(data), offset, func(s *staging, start cu.DevicePtr) error {
		for at := 0; at < len(data); at += len(s.pinned) {
			size := min(len(s.pinned), len(data)-at)
			err := b.device.thread.finish(&s.stream, func() error {
				return cu.MemcpyDtoHAsync(unsafe.Pointer(&s.pinned[0]), start+cu.DevicePtr(at), int64(size), s.stream)
			})
			if err != nil {
				return err
			}
			copy(data[at:], s.pinned[:size])
		}
		return nil
	})
}
