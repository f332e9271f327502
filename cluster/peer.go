package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/net/link"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
	"github.com/weft/weft/split"
)

// peer is one lease on one worker. A worker that comes back is a new peer.
type peer struct {
	cluster *Cluster
	name    string // unique in the roster
	address string // the fastest from here
	welcome protocol.Welcome
	conn    *rpc.Conn
	beats   *rpc.Stream

	ctx      context.Context // ends when the worker is lost
	end      context.CancelCauseFunc
	draining context.Context // ends when the worker asks to leave
	drain    context.CancelFunc

	members   atomic.Pointer[[]string]
	addresses atomic.Pointer[protocol.Addresses] // of the members, this one among them
	handles   atomic.Uint64
	links     linkRecord
	link      atomic.Pointer[split.Link] // to other workers, once measured
}

// lossError says that a plan has lost something that another plan can do without.
type lossError struct {
	worker string
	cause  error
	// sender is set if the worker is well, and it is its link to another that broke.
	sender *peer
}

func (e *lossError) Error() string {
	if e.sender != nil || errors.Is(e.cause, protocol.ErrDraining) {
		return fmt.Sprintf("worker %s: %v", e.worker, e.cause)
	}
	return fmt.Sprintf("worker %s was lost: %v", e.worker, e.cause)
}

func (e *lossError) Unwrap() error { return e.cause }

func isLoss(err error) bool {
	_, lost := errors.AsType[*lossError](err)
	return lost
}

// connect takes a lease on a worker, at the fastest of its addresses. The caller
// must run keep, or close.
func (c *Cluster) connect(ctx context.Context, address string, patience time.Duration) (*peer, error) {
	to := link.To(address, c.roster.addresses())
	p, err := c.greet(ctx, to, patience)
	if err != nil {
		return nil, err
	}
	// Only the worker knows which addresses it has now. None is faster than loopback.
	others := p.knownAddresses()[p.welcome.Address]
	if dialled, _ := netip.ParseAddrPort(p.address); slices.Equal(others, to.Others) || dialled.Addr().IsLoopback() {
		return p, nil
	}
	p.end(nil)
	p.conn.Close()
	if len(to.Others) == 0 {
		address = p.address // a name may stand for several workers
	}
	return c.greet(ctx, link.Target{Address: address, Name: p.welcome.Address, Others: others}, patience)
}

func (c *Cluster) greet(ctx context.Context, to link.Target, patience time.Duration) (*peer, error) {
	if len(to.Others) > 0 {
		patience += link.RaceTime
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := to.Fastest(ctx, c.cfg.Key)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, conn.Close)
	var response protocol.Response
	beats, _, err := protocol.Open(context.WithoutCancel(ctx), conn, protocol.Request{Hello: &protocol.Hello{}})
	if err == nil {
		response, err = protocol.Await(beats)
	}
	if !stop() {
		err = rpc.ErrNoAnswer
	} else if err == nil && (response.Welcome == nil || response.Status == nil) {
		err = errors.New("it does not answer as a worker")
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	p := &peer{cluster: c, name: response.Welcome.Name, address: conn.RemoteAddr().String(), welcome: *response.Welcome, conn: conn, beats: beats}
	p.ctx, p.end = context.WithCancelCause(c.ctx)
	p.draining, p.drain = context.WithCancel(context.Background())
	p.note(response.Status)
	return p, nil
}

// linkAddress is where other workers should reach this one: at the address that
// it advertises, unless that is a loopback address and this end used another.
func (p *peer) linkAddress() string {
	if advertised, err := netip.ParseAddrPort(p.welcome.Address); err != nil || advertised.Addr().IsLoopback() {
		return p.address
	}
	return p.welcome.Address
}

func (p *peer) note(status *protocol.Status) {
	if status.Draining {
		p.drain()
	}
	if status.Members != nil {
		p.addresses.Store(&status.Addresses)
		p.members.Store(&status.Members)
	}
}

func (p *peer) knownAddresses() protocol.Addresses {
	if known := p.addresses.Load(); known != nil {
		return *known
	}
	return nil
}

// addressesOf gathers what workers know of each other's addresses. Each has the
// last word on its own.
func addressesOf(peers ...*peer) protocol.Addresses {
	all := protocol.Addresses{}
	for _, p := range peers {
		maps.Copy(all, p.knownAddresses())
	}
	for _, p := range peers {
		if all[p.welcome.Address] = p.knownAddresses()[p.welcome.Address]; all[p.welcome.Address] == nil {
			delete(all, p.welcome.Address)
		}
	}
	return all
}

// addresses is what the workers know, or knew before they were lost.
func (r *roster) addresses() protocol.Addresses {
	current := addressesOf(r.living()...)
	r.mu.Lock()
	defer r.mu.Unlock()
	all := addressesOf(slices.Collect(maps.Values(r.aliases))...)
	maps.Copy(all, current)
	return all
}

// keep exchanges heartbeats until the worker is lost or the cluster closes.
func (p *peer) keep() {
	const beatsPerMemberList = 3
	var watchdog protocol.Watchdog
	var tasks sync.WaitGroup
	tasks.Go(func() {
		count := 0
		_ = p.lose(protocol.Every(p.ctx, protocol.BeatInterval, func() error {
			count++
			return rpc.Send(p.beats, &protocol.Beat{WantMembers: count%beatsPerMemberList == 0})
		}))
	})
	tasks.Go(func() {
		for ; ; watchdog.Heard() {
			response, err := protocol.Await(p.beats)
			if err != nil {
				_ = p.lose(fmt.Errorf("its connection closed: %w", err))
				return
			}
			if response.Status != nil {
				p.note(response.Status)
			}
		}
	})
	_ = p.lose(watchdog.Watch(p.ctx, p.cluster.cfg.Timeout))
	p.conn.Close()
	tasks.Wait()
}

// lose gives the worker up, and returns the first reason for that.
func (p *peer) lose(cause error) error {
	p.end(&lossError{worker: p.name, cause: cause})
	return context.Cause(p.ctx)
}

// blame explains an error from one of the worker's streams, which ctx bounded.
func (p *peer) blame(ctx context.Context, err error) error {
	_, reported := errors.AsType[*protocol.Error](err)
	switch {
	case err == nil:
		return nil
	case p.ctx.Err() != nil:
		return context.Cause(p.ctx)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, protocol.ErrDraining):
		p.drain()
		return &lossError{worker: p.name, cause: err}
	case errors.Is(err, protocol.ErrLink):
		return &lossError{worker: p.name, cause: err, sender: p}
	case reported && !errors.Is(err, protocol.ErrNoLease) && !errors.Is(err, devices.ErrLost), errors.Is(err, rpc.ErrFrameTooLarge):
		return fmt.Errorf("worker %s: %w", p.name, err)
	}
	return p.lose(err)
}

// exchange makes a request on conn and lets talk use its stream. An error from
// talk is taken to be the worker's or the network's.
func (p *peer) exchange(ctx context.Context, conn *rpc.Conn, request protocol.Request, talk func(*rpc.Stream) error) error {
	ctx, cancel := within(ctx, p.ctx)
	defer cancel()
	request.Lease = p.welcome.Lease
	s, release, err := protocol.Open(ctx, conn, request)
	if err == nil {
		err = talk(s)
		release()
	}
	return p.blame(ctx, err)
}

func (p *peer) call(ctx context.Context, request protocol.Request) (response protocol.Response, err error) {
	err = p.exchange(ctx, p.conn, request, func(s *rpc.Stream) (err error) {
		response, err = protocol.Await(s)
		return err
	})
	return response, err
}
