package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/internal/net/link"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// connect answers Prepare, and then opens a link to each worker that this one
// sends to.
func (p *plan) connect(s *rpc.Stream, epoch protocol.Token) error {
	if err := respond(s, protocol.Response{}); err != nil {
		return err
	}
	var links protocol.Links
	if err := rpc.Receive(s, &links); err != nil {
		return err
	}
	var (
		dials   sync.WaitGroup
		mu      sync.Mutex
		relayed []int
	)
	for _, rank := range p.destinations() {
		if rank >= len(links.Addresses) {
			dials.Wait()
			return fmt.Errorf("the plan has no rank %d", rank)
		}
		dials.Go(func() {
			out, err := p.link(link.To(links.Addresses[rank], links.Others), epoch, links.Patience)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				p.worker.log.Warn("cannot reach another worker: the coordinator will relay", "address", links.Addresses[rank], "error", err)
				relayed = append(relayed, rank)
			}
			p.links[rank] = out
		})
	}
	dials.Wait()
	return respond(s, protocol.Response{Relayed: relayed})
}

func (p *plan) destinations() (ranks []int) {
	for _, route := range p.routes {
		ranks = append(ranks, route...)
	}
	slices.Sort(ranks)
	return slices.DeleteFunc(slices.Compact(ranks), func(s int) bool { return s == p.rank || s == protocol.Coordinator })
}

// link opens a link that lasts as long as the plan, or breaks the plan.
func (p *plan) link(to link.Target, epoch protocol.Token, patience time.Duration) (*protocol.Outbox, error) {
	if to.Address == "" {
		return nil, errors.New("this worker's links have kept breaking")
	}
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	conn, err := to.Fastest(ctx, p.worker.cfg.Key)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, conn.Close)
	s, _, err := protocol.Open(context.WithoutCancel(ctx), conn, protocol.Request{Feed: &protocol.Feed{Epoch: epoch}})
	if err == nil {
		_, err = protocol.Await(s)
	}
	if !stop() || err != nil {
		conn.Close()
		return nil, errors.Join(err, ctx.Err())
	}
	p.worker.log.Debug("linked to a worker", "worker", to.Name, "at", conn.RemoteAddr())
	out := protocol.NewOutbox(s)
	p.tasks.Go(func() { p.tend(conn, s, out, patience) })
	return out, nil
}

// dial connects to another worker at the fastest of its addresses.
func (w *Worker) dial(ctx context.Context, address string) (*rpc.Conn, error) {
	if w.members == nil {
		return rpc.Dial(ctx, address, w.cfg.Key)
	}
	return w.members.Dial(ctx, address)
}

// addresses is those of the members that have several.
func (w *Worker) addresses() protocol.Addresses {
	if w.members == nil {
		return nil
	}
	return w.members.Addresses()
}

// tend listens for a link's pulse until that stops or the plan ends, and then
// closes the link. The coordinator's heartbeats cannot see a cut between workers.
func (p *plan) tend(conn *rpc.Conn, s *rpc.Stream, out *protocol.Outbox, patience time.Duration) {
	group, ctx := errgroup.WithContext(p.ctx)
	var watchdog protocol.Watchdog
	group.Go(func() error {
		defer conn.Close()
		return p.broken(fmt.Errorf("%s: %w", conn.RemoteAddr(), watchdog.Watch(ctx, patience)))
	})
	group.Go(func() error {
		return protocol.Every(ctx, protocol.BeatInterval, func() error { return out.Send(protocol.Parcel{Kind: protocol.Ping}, nil) })
	})
	group.Go(func() error {
		for pulse := make([]byte, 64); ; watchdog.Heard() {
			if _, err := s.Read(pulse); err != nil {
				return err
			}
		}
	})
	_ = group.Wait() // told already
}

// broken fails the plan because a stream that it sends on has.
func (p *plan) broken(err error) error {
	err = fmt.Errorf("%w: %w", protocol.ErrLink, err)
	p.fail(err)
	return err
}

// serveFeed takes another worker's tensors for a plan.
func (w *Worker) serveFeed(s *rpc.Stream, r *protocol.Feed) error {
	w.mu.Lock()
	p := w.plans[r.Epoch]
	w.mu.Unlock()
	if p == nil {
		return errors.New("the plan is not here, or not any more")
	}
	if err := respond(s, protocol.Response{}); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(p.ctx)
	defer s.AbortWith(ctx)()
	// Each pulse answers the sender's, so that a cut one way stops it too.
	heard := &liveReader{Reader: s}
	group.Go(func() error {
		return protocol.Every(ctx, protocol.BeatInterval/2, func() (err error) {
			if heard.since.Swap(false) {
				_, err = s.Write([]byte{0})
			}
			return err
		})
	})
	group.Go(func() error { return p.take(protocol.NewInbox(heard)) })
	// If the link mattered, its sender finds it silent and says so.
	w.log.Debug("a link ended", "from", s.RemoteAddr(), "cause", group.Wait())
	return nil
}

// liveReader notes that bytes came, even in the middle of a long tensor.
type liveReader struct {
	io.Reader
	since atomic.Bool
}

func (r *liveReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.since.Store(true)
	return n, err
}

func (p *plan) take(in protocol.Inbox) error {
	for {
		parcel, err := in.Next()
		if err == nil && parcel.Kind != protocol.Ping {
			err = p.queue.receive(in, parcel)
		}
		if err != nil {
			return err
		}
	}
}
