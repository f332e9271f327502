package backend

import (
	"context"
	"net"
	"slices"

	"github.com/weft/weft/graph"
)

// ProbeVersion changes whenever [Probe] would answer otherwise.
const ProbeVersion = 1

// Support is what a back end lacks.
type Support struct {
	Missing []graph.Op `json:"missing"`
}

func (s *Support) ops() map[graph.Op][]graph.Type {
	ops := advertised()
	for op := range ops {
		if s != nil && slices.Contains(s.Missing, op) {
			delete(ops, op)
		}
	}
	return ops
}

// Probe finds what a server supports. After each crash it calls connect, for a fresh server.
func Probe(ctx context.Context, connect func(context.Context) (net.Conn, error)) (*Support, error) {
	conn, err := connect(ctx)
	if err != nil {
		return nil, err
	}
	d, err := Open(conn, Options{Name: "the probe", Patience: DefaultPatience})
	if err != nil {
		return nil, err
	}
	return new(Support), d.Close()
}
