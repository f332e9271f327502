package server

import (
	"context"
	"net"

	"github.com/weft/weft/internal/ggml/backend"
)

// The fake server computes nothing, and would fail the real probe. This one asks for a
// second server, as after a crash, and then assumes the usual kernels. It is set here
// so that local workers have it too.
func init() {
	probeKernels = func(ctx context.Context, connect func(context.Context) (net.Conn, error)) (*backend.Support, error) {
		_, err := connect(ctx)
		if err == nil {
			_, err = connect(ctx)
		}
		return nil, err
	}
}
