package gateway

import (
	"context"
	"fmt"
	"iter"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/ggml/wire"
)

// buffer is a client's buffer: memory on a worker, under the newer bytes that the
// gateway holds. Inputs and outputs stay here, so a token costs one round trip.
type buffer struct {
	device *device
	remote *cluster.RemoteBuffer
	base   uint64
	size   int64

	held     held
	blank    bool  // the worker's memory is still all zeros
	uploaded int64 // where the latest weight ends
}

// region is a part of a buffer.
type region struct {
	buffer *buffer
	extent
}

func (b *buffer) whole() region { return region{b, extent{0, b.size}} }

// locate finds size bytes from an offset in a tensor that claims to be in b.
func (b *buffer) locate(t *wire.Tensor, offset, size uint64) (region, error) {
	start, room := t.Address-b.base, uint64(b.size)
	if start > room || offset > room-start || size > room-start-offset {
		return region{}, fmt.Errorf("%d bytes from byte %d of tensor %q at %#x leave its buffer of %d bytes at %#x",
			size, offset, t.Name(), t.Address, b.size, b.base)
	}
	return region{b, extent{int64(start + offset), int64(start + offset + size)}}, nil
}

// writtenRemotely notes that the worker has the newest bytes of e.
func (b *buffer) writtenRemotely(e extent) {
	b.held.drop(e)
	b.blank = false
}

func (r region) chunks() iter.Seq[region] {
	return func(yield func(region) bool) {
		for at := r.start; at < r.end; at += chunkSize {
			if !yield(region{r.buffer, extent{at, min(at+chunkSize, r.end)}}) {
				return
			}
		}
	}
}

// read returns the region's bytes, which the caller must not change.
func (r region) read(ctx context.Context) ([]byte, error) {
	segments := r.buffer.held.within(r.extent)
	if len(segments) == 1 && segments[0].covers(r.extent) {
		return segments[0].bytes(r.extent), nil
	}
	data := make([]byte, r.size())
	if !r.buffer.blank && !r.buffer.held.covers(r.extent) {
		if err := r.buffer.remote.Read(ctx, r.start, data); err != nil {
			return nil, err
		}
	}
	for _, p := range segments {
		copy(data[max(p.start-r.start, 0):], p.bytes(r.extent))
	}
	return data, nil
}

// flush gives the worker what the gateway holds of the region. Segments that lie
// close go as one, since a client may write a tensor row by row.
func (r region) flush(ctx context.Context) error {
	const smallGap = 16 << 10 // costs less to fetch and send back than a round trip
	for segments := r.buffer.held.within(r.extent); len(segments) > 0; segments = r.buffer.held.within(r.extent) {
		run := region{r.buffer, segments[0].extent}
		for _, p := range segments[1:] {
			if p.start-run.end > smallGap || p.end-run.start > chunkSize {
				break
			}
			run.end = p.end
		}
		run.extent = extent{max(run.start, r.start), min(run.end, r.end)}
		data, err := run.read(ctx)
		if err == nil {
			err = r.buffer.remote.Write(ctx, run.start, data)
		}
		if err != nil {
			return err
		}
		r.buffer.writtenRemotely(run.extent)
	}
	return nil
}

func (r region) fill(ctx context.Context, value byte) error {
	b := r.buffer
	if b.held.drop(r.extent); b.blank && value == 0 {
		return nil
	}
	b.blank = value == 0 && r == b.whole()
	return b.remote.Fill(ctx, r.start, r.size(), value)
}
