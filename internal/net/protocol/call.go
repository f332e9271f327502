package protocol

import (
	"context"
	"io"
	"runtime/debug"

	"github.com/weft/weft/rpc"
)

// Open starts a stream with a request. The stream is aborted when ctx ends,
// until release is called, which closes it.
func Open(ctx context.Context, conn *rpc.Conn, request Request) (s *rpc.Stream, release func(), err error) {
	if s, err = conn.Open(ctx); err != nil {
		return nil, nil, err
	}
	stop := s.AbortWith(ctx)
	release = func() {
		stop()
		_ = s.Close() // fails only on a stream that is over already
	}
	request.Version = Version
	if err := rpc.Send(s, &request); err != nil {
		release()
		return nil, nil, err
	}
	return s, release, nil
}

// Await reads a response, and returns the error in it as an *Error.
func Await(s io.Reader) (r Response, err error) {
	if err = rpc.Receive(s, &r); err == nil && r.Error != nil {
		err = r.Error
	}
	return r, err
}

// Call makes a request that has one response.
func Call(ctx context.Context, conn *rpc.Conn, request Request) (Response, error) {
	s, release, err := Open(ctx, conn, request)
	if err != nil {
		return Response{}, err
	}
	defer release()
	return Await(s)
}

// Release is this program's version, as the Go toolchain recorded it.
func Release() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
