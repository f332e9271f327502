package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/weft/weft/internal/net/link"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

func (w *Worker) acceptConnections() {
	for {
		conn, err := w.listener.Accept(w.ctx)
		if err != nil {
			return
		}
		if w.counters.connections.Add(1) > maxConnections {
			w.log.Warn("refused a connection: too many are open", "from", conn.RemoteAddr(), "limit", maxConnections)
			w.counters.connections.Add(-1)
			conn.CloseBecause(fmt.Sprintf("%v: it has %d connections", protocol.ErrCapacity, maxConnections))
			continue
		}
		w.tasks.Go(func() {
			defer w.counters.connections.Add(-1)
			w.serveConnection(conn)
		})
	}
}

func (w *Worker) serveConnection(conn *rpc.Conn) {
	ctx, cancel := context.WithCancel(w.ctx)
	var streams sync.WaitGroup
	defer streams.Wait()
	defer conn.Close()
	defer cancel()
	for {
		s, err := conn.Accept(ctx)
		if err != nil {
			return
		}
		streams.Go(func() {
			defer s.Close()
			if err := w.serveStream(ctx, s); err != nil {
				w.log.Debug("a request failed", "from", s.RemoteAddr(), "error", err)
				_ = rpc.Send(s, &protocol.Response{Error: protocol.Report(err)}) // the client may be gone
			}
		})
	}
}

// serveStream handles one request. An error that it returns is sent as the
// response, so a handler returns none once other messages have begun.
func (w *Worker) serveStream(ctx context.Context, s *rpc.Stream) error {
	var r protocol.Request
	_ = s.SetReadDeadline(time.Now().Add(requestTimeout))
	err := rpc.Receive(s, &r)
	_ = s.SetReadDeadline(time.Time{})
	switch {
	case r.Version != protocol.Version && (err == nil || r.Version != 0):
		return fmt.Errorf("%w: worker %s (release %s) speaks version %d and its client version %d: install the same release on both",
			protocol.ErrVersion, w.cfg.Name, protocol.Release(), protocol.Version, r.Version)
	case err != nil:
		return err
	case r.Hello != nil:
		return w.serveLease(ctx, s)
	case r.Feed != nil:
		return w.serveFeed(s, r.Feed)
	case r.Fetch != nil:
		return w.serveFetch(s, r.Fetch)
	case r.Borrow != nil:
		return w.serveBorrow(s, r.Borrow)
	case r.Inspect != nil:
		return w.serveInspect(s)
	case r.Probe != nil:
		return w.serveProbe(ctx, s, r.Probe)
	case r.Race != nil:
		return link.ServeRace(s, r.Race, w.address.String())
	case r.Echo != nil:
		return link.Echo(s, r.Echo)
	case r.Gossip != nil && w.members != nil:
		if err := respond(s, protocol.Response{}); err != nil {
			return err
		}
		w.members.Serve(ctx, s)
		return nil
	}
	l, err := w.enterLease(r.Lease)
	if err != nil {
		return err
	}
	defer l.requests.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.ctx, func() { cancel(); s.Abort() })()
	return l.serve(ctx, s, &r)
}

func (l *lease) serve(ctx context.Context, s *rpc.Stream, r *protocol.Request) error {
	switch {
	case r.Describe != nil:
		return respond(s, protocol.Response{Devices: l.worker.describe(ctx, *r.Describe)})
	case r.Strain != nil:
		return l.worker.serveStrain(ctx, s, r.Strain)
	case r.Inventory != nil:
		return l.worker.serveInventory(s, r.Inventory)
	case r.Keep != nil:
		return l.worker.serveKeep(s, r.Keep)
	case r.Alloc != nil:
		return l.serveAlloc(ctx, s, r.Alloc)
	case r.Read != nil:
		return l.serveRead(s, r.Read)
	case r.Write != nil:
		return l.serveWrite(s, r.Write)
	case len(r.Reads) > 0:
		return serveEach(s, r.Reads, l.serveRead)
	case len(r.Writes) > 0:
		return serveEach(s, r.Writes, l.serveWrite)
	case r.Lend != nil:
		return l.serveLend(ctx, s, r.Lend)
	case r.Pull != nil:
		return l.servePull(ctx, s, r.Pull)
	case r.Digests != nil:
		return l.serveDigests(ctx, s, r.Digests)
	case r.Put != nil:
		return l.servePut(s, r.Put)
	case r.Free != nil:
		l.free(r.Free.Handles...)
		return respond(s, protocol.Response{})
	case r.Shared != nil:
		return respond(s, protocol.Response{Shared: l.heldByOthers(ctx, *r.Shared)})
	case r.Turn != nil:
		return l.serveTurn(ctx, s, *r.Turn)
	case r.Prepare != nil:
		return l.servePlan(ctx, s, r.Prepare)
	}
	return errors.New("the request asks for nothing that this worker knows")
}

func respond(s io.Writer, r protocol.Response) error { return rpc.Send(s, &r) }

// awaitEnd returns when the client has no more use for a stream on which it sends nothing.
func awaitEnd(s *rpc.Stream) { _, _ = s.Read(make([]byte, 1)) }
