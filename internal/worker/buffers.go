package worker

import (
	"context"
	"fmt"
	"io"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker/store"
	"github.com/weft/weft/rpc"
)

// buffer is a device's buffer, charged to the device's budget.
type buffer struct {
	devices.Buffer
	device   *device
	hardware devices.Device // the opening that it was made on
	size     int64
	sealed   *sealedWeight // if set, other handles may lead to the same memory
	file     *store.Paged  // if set, size is only the part of the weight that is in memory
}

func (b *buffer) ReadAt(p []byte, offset int64) (int, error) {
	n, err := b.Buffer.ReadAt(p, offset)
	return n, b.device.explain(b.hardware, err)
}

func (b *buffer) WriteAt(p []byte, offset int64) (int, error) {
	n, err := b.Buffer.WriteAt(p, offset)
	return n, b.device.explain(b.hardware, err)
}

func (l *lease) serveAlloc(ctx context.Context, s *rpc.Stream, r *protocol.Alloc) error {
	l.mu.Lock()
	err := l.checkRoom(r.Handle)
	l.mu.Unlock()
	if err != nil {
		return err
	}
	var b *buffer
	switch {
	case r.Paging != nil:
		b, err = l.worker.loadPaged(s, r)
	case r.Weight != nil:
		b, err = l.worker.loadWeight(ctx, s, r)
	default:
		b, err = l.worker.alloc(r.Device, r.Size)
	}
	if err != nil {
		return err
	}
	// The handle comes last, so that nothing computes with a weight unchecked.
	if err := l.adopt(r.Handle, b); err != nil {
		l.worker.release(b)
		return err
	}
	if err = respond(s, protocol.Response{Have: r.Size}); err != nil {
		l.free(r.Handle) // a client that has given up does not know that it has it
	}
	return err
}

// admitBuffer returns the device for a new buffer, unless none may be made.
func (w *Worker) admitBuffer(deviceName string, size int64) (*device, error) {
	if size < 1 || size > graph.MaxTensorBytes {
		return nil, fmt.Errorf("a buffer of %d bytes: it must have from 1 to %d", size, graph.MaxTensorBytes)
	}
	if w.draining.Load() {
		return nil, protocol.ErrDraining
	}
	return w.device(deviceName)
}

func (w *Worker) alloc(deviceName string, size int64) (*buffer, error) {
	d, err := w.admitBuffer(deviceName, size)
	if err != nil {
		return nil, err
	}
	hardware, err := d.charge(size)
	if err != nil {
		return nil, err
	}
	memory, err := hardware.Alloc(size)
	if err != nil {
		d.refund(size)
		return nil, d.explain(hardware, err)
	}
	w.counters.buffers.Add(1)
	return &buffer{Buffer: memory, device: d, hardware: hardware, size: size}, nil
}

func (w *Worker) release(b *buffer) {
	if b.sealed != nil {
		if b = b.device.giveBack(b.sealed); b == nil {
			return
		}
	}
	if b.Free(); b.file != nil {
		b.file.Close()
	}
	b.device.refund(b.size)
	w.counters.buffers.Add(-1)
}

func (l *lease) adopt(h protocol.Handle, b *buffer) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.checkRoom(h)
	if err == nil {
		l.buffers[h] = b
	}
	return err
}

// checkRoom reports whether a new buffer may have handle h. The caller holds l.mu.
func (l *lease) checkRoom(h protocol.Handle) error {
	switch {
	case l.buffers[h] != nil:
		return fmt.Errorf("handle %d is in use", h)
	case len(l.buffers) >= maxBuffersInLease:
		return fmt.Errorf("%w: a client may hold %d buffers", protocol.ErrCapacity, maxBuffersInLease)
	}
	return nil
}

func (l *lease) buffer(h protocol.Handle) (*buffer, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if b := l.buffers[h]; b != nil {
		return b, nil
	}
	return nil, fmt.Errorf("this client has no buffer with handle %d", h)
}

func (l *lease) free(handles ...protocol.Handle) {
	for _, h := range handles {
		l.mu.Lock()
		b := l.buffers[h]
		delete(l.buffers, h)
		l.mu.Unlock()
		if b != nil {
			l.worker.release(b)
		}
	}
}

func (l *lease) bufferRange(r *protocol.Range) (*buffer, error) {
	b, err := l.buffer(r.Handle)
	if err == nil && (r.Offset < 0 || r.Size < 0 || r.Size > b.size || r.Offset > b.size-r.Size) {
		err = fmt.Errorf("%d bytes at offset %d leave a buffer of %d", r.Size, r.Offset, b.size)
	}
	return b, err
}

func (l *lease) serveRead(s *rpc.Stream, r *protocol.Range) error {
	b, err := l.bufferRange(r)
	if err != nil {
		return err
	}
	if err := respond(s, protocol.Response{}); err != nil {
		return err
	}
	if protocol.Copy(s, io.NewSectionReader(b, r.Offset, r.Size), r.Size) != nil {
		s.Abort() // a response now would be taken for the buffer's bytes
	}
	return nil
}

func (l *lease) serveWrite(s *rpc.Stream, r *protocol.Range) error {
	b, err := l.writableRange(r)
	if err != nil {
		return err
	}
	if err := protocol.Copy(io.NewOffsetWriter(b, r.Offset), s, r.Size); err != nil {
		return fmt.Errorf("writing %d bytes to buffer %d: %w", r.Size, r.Handle, err)
	}
	return respond(s, protocol.Response{})
}
