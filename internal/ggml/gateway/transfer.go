package gateway

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/weft/weft/internal/ggml/wire"
)

// The requests that read and write buffers.

// locate finds size bytes from an offset in a tensor.
func (s *session) locate(t *wire.Tensor, offset, size uint64) (region, error) {
	b, err := s.buffer(t.Buffer)
	if err != nil {
		return region{}, fmt.Errorf("tensor %q: %w", t.Name(), err)
	}
	return b.locate(t, offset, size)
}

func (s *session) set() error {
	request, err := wire.Receive[wire.Set](s.client)
	if err != nil {
		return err
	}
	to, err := s.locate(&request.Tensor, request.Offset, uint64(s.client.Left()))
	if err != nil {
		return err
	}
	// Only what is named as a GGUF's weights are goes to the workers' disks, and so
	// never a prompt.
	store := s.hold
	if strings.HasSuffix(request.Tensor.Name(), ".weight") {
		store = s.upload
	}
	for chunk := range to.chunks() {
		data, err := s.client.Bytes(chunk.size())
		if err == nil {
			err = store(chunk, data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// upload starts a weight on its way, and does not wait for it.
func (s *session) upload(to region, data []byte) error {
	b := to.buffer
	if to.start < b.uploaded { // it might overtake an earlier write of the same bytes
		if err := s.uploads.Wait(); err != nil {
			return err
		}
	}
	b.uploaded = to.end
	b.writtenRemotely(to.extent)
	s.uploads.Go(func() error { return b.remote.WriteWeight(s.ctx, to.start, data) })
	return nil
}

// hold keeps bytes in the gateway, where most will be an input of the next run.
func (s *session) hold(to region, data []byte) error {
	to.buffer.held.put(to.start, data)
	var total int64
	for _, b := range s.buffers {
		total += b.held.cost
	}
	if total <= maxHeld {
		return nil
	}
	if err := s.uploads.Wait(); err != nil {
		return err
	}
	for _, b := range s.buffers {
		if err := b.whole().flush(s.ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) get() error {
	request, err := wire.Receive[wire.Get](s.client)
	if err != nil {
		return err
	}
	from, err := s.locate(&request.Tensor, request.Offset, request.Size)
	if err != nil {
		return err
	}
	return s.client.ReplyWith(from.size(), func(w io.Writer) error {
		for chunk := range from.chunks() {
			data, err := chunk.read(s.ctx)
			if err == nil {
				_, err = w.Write(data)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// copy declines a large tensor, which the client then moves itself.
func (s *session) copy(r wire.Copy) (bool, error) {
	size, err := r.From.Span()
	if err != nil {
		return false, err
	}
	from, err := s.locate(&r.From, 0, uint64(size))
	if err != nil {
		return false, err
	}
	to, err := s.locate(&r.To, 0, uint64(size))
	if err != nil || size > chunkSize {
		return false, err
	}
	data, err := from.read(s.ctx)
	if err != nil {
		return false, err
	}
	// A part of a held segment would keep all of that alive, and count for only itself.
	return true, s.hold(to, bytes.Clone(data))
}

func (s *session) clear(r wire.Clear) (struct{}, error) {
	b, err := s.buffer(r.Buffer)
	if err == nil {
		err = b.whole().fill(s.ctx, r.Value)
	}
	return struct{}{}, err
}

func (s *session) memset(r wire.Memset) (struct{}, error) {
	to, err := s.locate(&r.Tensor, r.Offset, r.Size)
	if err == nil {
		err = to.fill(s.ctx, r.Value)
	}
	return struct{}{}, err
}
