package worker

import (
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"github.com/weft/weft/internal/net/link"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// probing admits one probe at a time: two would share the network, and spoil
// each other's figures.
var probing = make(chan struct{}, 1)

// Port describes the worker's UDP socket.
func (w *Worker) Port() (port protocol.Port, err error) {
	port = protocol.Port{Bound: w.listener.Addr().String(), System: runtime.GOOS}
	port.ReceiveBuffer, port.SendBuffer, err = w.listener.Buffers()
	return port, err
}

// serveInspect takes no lease, so that even a full worker can be examined.
func (w *Worker) serveInspect(s *rpc.Stream) error {
	port, err := w.Port()
	if err != nil {
		return err
	}
	return respond(s, protocol.Response{
		Welcome: &protocol.Welcome{Instance: w.instance, Name: w.cfg.Name, Address: w.address.String(), Release: protocol.Release()},
		Status:  w.status(true), Devices: w.Devices(), Port: &port,
	})
}

func (w *Worker) serveProbe(ctx context.Context, s *rpc.Stream, r *protocol.Probe) error {
	if !w.isFellow(r.Target) {
		return fmt.Errorf("%.60q is not a member of worker %s's cluster, so it is not probed", r.Target, w.cfg.Name)
	}
	select {
	case probing <- struct{}{}:
	case <-time.After(link.Timeout):
		return fmt.Errorf("%w: it is busy with other probes: try again", protocol.ErrCapacity)
	case <-ctx.Done():
		return ctx.Err()
	}
	result := link.Probe(ctx, link.To(r.Target, w.addresses()), r.Brief, w.cfg.Key)
	<-probing
	return respond(s, protocol.Response{Probed: &result})
}

// isFellow reports whether address is in this worker's cluster. Private workers
// keep no list, and all share one loopback address.
func (w *Worker) isFellow(address string) bool {
	if w.members != nil {
		return slices.Contains(w.members.Members(), address)
	}
	target, err := netip.ParseAddrPort(address)
	return err == nil && target.Addr().IsLoopback() && target.Addr() == w.address.Addr()
}
