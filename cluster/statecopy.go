package cluster

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// stateCopy brings a new buffer up to date with one that runs may be changing. Chunks of
// zeros are never sent, so the unused part of a cache stays untouched.
type stateCopy struct {
	from, to holding
	// written has the digest of each chunk of to, taken from the very bytes that were
	// sent. So a chunk that was read while a run changed it is found, and sent again.
	written []protocol.Digest
}

func newStateCopy(from, to holding) *stateCopy {
	return &stateCopy{from, to, make([]protocol.Digest, (from.size+protocol.DigestChunk-1)/protocol.DigestChunk)}
}

// copyState copies a buffer that is at rest to a new one of zeros.
func copyState(ctx context.Context, from, to holding) error {
	_, err := newStateCopy(from, to).update(ctx)
	return err
}

// update sends the chunks that differ, and counts their bytes. If nothing changed the
// source meanwhile, the two are then equal.
func (c *stateCopy) update(ctx context.Context) (sent int64, err error) {
	const chunksAtOnce = 32
	stale, err := c.staleChunks(ctx)
	data := make([]byte, min(len(stale), chunksAtOnce)*protocol.DigestChunk)
	pacer := protocol.NewPacer(c.from.peer.conn.RoundTrip() + c.to.peer.conn.RoundTrip())
	for len(stale) > 0 && err == nil {
		chunks, began := stale[:min(max(int(pacer.Piece()/protocol.DigestChunk), 1), chunksAtOnce, len(stale))], time.Now()
		stale = stale[len(chunks):]
		var source, target []extent
		for i, chunk := range chunks {
			offset := int64(chunk) * protocol.DigestChunk
			size := min(protocol.DigestChunk, c.from.size-offset)
			bytes := data[i*protocol.DigestChunk:][:size]
			source = append(source, extent{protocol.Range{Handle: c.from.handle, Offset: offset, Size: size}, bytes})
			target = append(target, extent{protocol.Range{Handle: c.to.handle, Offset: offset, Size: size}, bytes})
			sent += size
		}
		if err = readExtents(ctx, c.from.peer, source); err == nil {
			err = writeExtents(ctx, c.to.peer, target)
		}
		pacer.Took(time.Since(began))
		for i, chunk := range chunks {
			c.written[chunk] = protocol.DigestOf(target[i].data)
		}
	}
	if err != nil {
		return sent, fmt.Errorf("moving state %q: %w", c.from.name, err)
	}
	return sent, nil
}

func (c *stateCopy) staleChunks(ctx context.Context) (stale []int, err error) {
	request := protocol.Request{Digests: &protocol.Range{Handle: c.from.handle, Size: c.from.size}}
	err = c.from.peer.exchange(ctx, c.from.peer.conn, request, func(s *rpc.Stream) error {
		if _, err := protocol.Await(s); err != nil {
			return err
		}
		in := bufio.NewReader(s)
		var digest protocol.Digest
		for chunk, written := range c.written {
			if _, err := io.ReadFull(in, digest[:]); err != nil {
				return err
			}
			if digest != written {
				stale = append(stale, chunk)
			}
		}
		return nil
	})
	return stale, err
}
