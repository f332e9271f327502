package wire

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
)

// ServerConn is a server's end of a connection. It is not safe for concurrent use.
type ServerConn struct {
	version *Version
	reader  *bufio.Reader
	writer  *bufio.Writer
	command Command
	body    io.LimitedReader
}

// Accept answers a client's greeting, as a server of one version. A client of
// another hangs up without a word.
func Accept(conn io.ReadWriter, v *Version) (*ServerConn, error) {
	const buffered = 64 << 10
	s := &ServerConn{version: v, reader: bufio.NewReaderSize(conn, buffered), writer: bufio.NewWriterSize(conn, buffered)}
	s.body.R = s.reader
	switch command, err := s.Next(); {
	case err != nil:
		return nil, err
	case command != CmdHello:
		return nil, fmt.Errorf("the client starts with no greeting, as before version 1 of ggml's RPC protocol, and this server speaks %s", v)
	case s.Left() == 0:
		return nil, fmt.Errorf("the client speaks version 3 or older of ggml's RPC protocol, and this server speaks %s", v)
	}
	if _, err := Receive[Hello](s); err != nil {
		return nil, fmt.Errorf("the client's greeting is of another version of ggml's RPC protocol than %s: %w", v, err)
	}
	return s, Reply(s, Welcome{Major: v.Major, Minor: v.Minor, Patch: v.Patch})
}

// Next starts on the next request, once the last one's body has been read. It
// returns io.EOF if the client has hung up between requests.
func (s *ServerConn) Next() (Command, error) {
	var header [9]byte
	if _, err := io.ReadFull(s.reader, header[:]); err != nil {
		return 0, err
	}
	size := wire.Uint64(header[1:])
	if s.command = Command(header[0]); !s.version.Has(s.command) {
		return 0, fmt.Errorf("version %s of ggml's RPC protocol has no command %d", s.version, s.command)
	}
	if size > math.MaxInt64 {
		return 0, fmt.Errorf("command %d claims %d bytes", s.command, size)
	}
	s.body.N = int64(size)
	return s.command, nil
}

// Left is how many bytes of the request's body are unread.
func (s *ServerConn) Left() int64 { return s.body.N }

// Bytes reads the next n bytes of the body. The caller has limited n.
func (s *ServerConn) Bytes(n int64) ([]byte, error) {
	data := make([]byte, n)
	if _, err := io.ReadFull(&s.body, data); err != nil {
		return nil, fmt.Errorf("command %d is cut short: %w", s.command, err)
	}
	return data, nil
}

// Receive reads a body of fixed size, or of a [CmdSet] the part before the bytes.
func Receive[M any](s *ServerConn) (message M, err error) {
	size, flags := int64(binary.Size(&message)), 0
	if s.command == CmdSet {
		flags = s.version.setFlags
		size += int64(flags)
	}
	if s.Left() < size || s.Left() > size && s.command != CmdSet {
		return message, fmt.Errorf("command %d has %d bytes, and needs %d", s.command, s.Left(), size)
	}
	data, err := s.Bytes(size)
	if err != nil {
		return message, err
	}
	if flags > 0 {
		data = slices.Delete(data, TensorBytes, TensorBytes+flags)
	}
	_, err = binary.Decode(data, wire, &message)
	return message, err
}

// Reply sends a reply of fixed size. An empty one is struct{}, and is left out
// where the version has none.
func Reply[M any](s *ServerConn, message M) error {
	if !s.version.Answers(s.command) {
		return nil
	}
	body := encode(nil, message)
	return s.ReplyWith(int64(len(body)), func(w io.Writer) error {
		_, err := w.Write(body)
		return err
	})
}

// ReplyWith sends a reply of size bytes, which write must supply.
func (s *ServerConn) ReplyWith(size int64, write func(io.Writer) error) error {
	_, _ = s.writer.Write(wire.AppendUint64(nil, uint64(size))) // Flush reports any error
	if err := write(s.writer); err != nil {
		return err
	}
	return s.writer.Flush()
}
