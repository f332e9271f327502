package worker

import (
	"bufio"
	"context"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// serveDigests lets a client that copies a buffer find the chunks that have changed.
func (l *lease) serveDigests(ctx context.Context, s *rpc.Stream, r *protocol.Range) error {
	b, err := l.bufferRange(r)
	if err != nil {
		return err
	}
	if err := respond(s, protocol.Response{}); err != nil {
		return err
	}
	out, chunk := bufio.NewWriter(s), make([]byte, protocol.DigestChunk)
	for done := int64(0); done < r.Size && err == nil; done += protocol.DigestChunk {
		data := chunk[:min(protocol.DigestChunk, r.Size-done)]
		if _, err = b.ReadAt(data, r.Offset+done); err == nil {
			digest := protocol.DigestOf(data)
			_, err = out.Write(digest[:])
		}
		if err == nil {
			err = ctx.Err()
		}
	}
	if err != nil || out.Flush() != nil {
		s.Abort() // a response now would be taken for digests
	}
	return nil
}
