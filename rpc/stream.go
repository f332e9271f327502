package rpc

import (
	"context"
	"net"
	"time"

	"github.com/quic-go/quic-go"
)

// Stream is an ordered, reliable flow of bytes each way. It is a [net.Conn].
type Stream struct {
	conn *Conn
	quic *quic.Stream
}

var _ net.Conn = (*Stream)(nil)

func newStream(c *Conn, s *quic.Stream) *Stream { return &Stream{conn: c, quic: s} }

func (s *Stream) Read(p []byte) (int, error)  { return s.quic.Read(p) }
func (s *Stream) Write(p []byte) (int, error) { return s.quic.Write(p) }

// CloseWrite tells the other end that nothing follows what has been written.
func (s *Stream) CloseWrite() error { return s.quic.Close() }

// Close stops reading, and ends the stream after what has been written.
func (s *Stream) Close() error {
	s.quic.CancelRead(0)
	return s.CloseWrite()
}

// AbortWrite ends this direction at once, dropping what has not arrived. Unlike
// CloseWrite, it may be called during a Write.
func (s *Stream) AbortWrite() { s.quic.CancelWrite(0) }

// Abort ends the stream both ways at once, and unblocks its users.
func (s *Stream) Abort() {
	s.quic.CancelRead(0)
	s.AbortWrite()
}

// AbortWith aborts the stream when ctx ends, unless stop is called before.
func (s *Stream) AbortWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, s.Abort)
}

// Conn is the connection that carries the stream.
func (s *Stream) Conn() *Conn { return s.conn }

// LocalAddr is the address of this end.
func (s *Stream) LocalAddr() net.Addr { return s.conn.quic.LocalAddr() }

// RemoteAddr is the address of the other end.
func (s *Stream) RemoteAddr() net.Addr { return s.conn.RemoteAddr() }

// SetDeadline bounds reads and writes.
func (s *Stream) SetDeadline(t time.Time) error { return s.quic.SetDeadline(t) }

// SetReadDeadline bounds reads.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.quic.SetReadDeadline(t) }

// SetWriteDeadline bounds writes.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.quic.SetWriteDeadline(t) }
