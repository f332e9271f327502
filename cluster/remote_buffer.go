package cluster

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker/store"
	"github.com/weft/weft/rpc"
)

// RemoteBuffer is memory on a [Remote]. Access outside it is an error.
type RemoteBuffer struct {
	remote *Remote
	handle protocol.Handle
}

// Alloc returns a buffer of zeros.
func (r *Remote) Alloc(ctx context.Context, size int64) (*RemoteBuffer, error) {
	b := &RemoteBuffer{remote: r, handle: protocol.Handle(r.peer.handles.Add(1))}
	if _, err := r.peer.call(ctx, protocol.Request{Alloc: &protocol.Alloc{Handle: b.handle, Device: r.info.Name, Size: size}}); err != nil {
		b.Free() // the worker may have finished just as this end gave up
		return nil, err
	}
	return b, nil
}

// Free releases the buffer. Programs that are placed in it can no longer run.
func (b *RemoteBuffer) Free() {
	// This fails only with the lease, which frees it as well.
	_, _ = b.remote.peer.call(context.Background(), protocol.Request{Free: &protocol.Free{Handles: []protocol.Handle{b.handle}}})
}

func (b *RemoteBuffer) part(offset, size int64) protocol.Range {
	return protocol.Range{Handle: b.handle, Offset: offset, Size: size}
}

// Read fills data from an offset.
func (b *RemoteBuffer) Read(ctx context.Context, offset int64, data []byte) error {
	return b.remote.exchange(ctx, protocol.Request{Read: new(b.part(offset, int64(len(data))))}, func(s *rpc.Stream) error {
		_, err := protocol.Await(s)
		if err == nil {
			_, err = io.ReadFull(s, data)
		}
		return err
	})
}

// Write stores data at an offset.
func (b *RemoteBuffer) Write(ctx context.Context, offset int64, data []byte) error {
	size := int64(len(data))
	return b.remote.exchange(ctx, protocol.Request{Write: new(b.part(offset, size))}, func(s *rpc.Stream) error {
		return sendThenAwait(s, bytes.NewReader(data), size)
	})
}

// WriteWeight is Write through the worker's weight cache: bytes that the cache
// has are not sent, and others stay in it.
func (b *RemoteBuffer) WriteWeight(ctx context.Context, offset int64, data []byte) error {
	size := int64(len(data))
	hash, err := store.Sum(bytes.NewReader(data), size)
	if err != nil {
		return err
	}
	request := protocol.Request{Put: &protocol.Put{Range: b.part(offset, size), Weight: &protocol.Weight{Hash: hash}}}
	offer := func(s *rpc.Stream) error {
		response, err := protocol.Await(s)
		if err != nil || response.Have == size {
			return err
		}
		return sendThenAwait(s, io.NewSectionReader(bytes.NewReader(data), response.Have, size), size-response.Have)
	}
	if err = b.remote.exchange(ctx, request, offer); errors.Is(err, protocol.ErrResend) {
		err = b.remote.exchange(ctx, request, offer)
	}
	return err
}

// Fill sets each of size bytes from an offset to value.
func (b *RemoteBuffer) Fill(ctx context.Context, offset, size int64, value byte) error {
	_, err := b.remote.peer.call(ctx, protocol.Request{Put: &protocol.Put{Range: b.part(offset, size), Value: value}})
	return err
}
