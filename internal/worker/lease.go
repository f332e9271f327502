package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/internal/host"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// lease owns all that one client holds on the worker.
type lease struct {
	worker   *Worker
	token    protocol.Token
	ctx      context.Context // ends with the lease
	requests sync.WaitGroup
	began    time.Time
	heard    atomic.Pointer[time.Time] // the latest heartbeat

	mu      sync.Mutex
	buffers map[protocol.Handle]*buffer
	plans   int
}

// serveLease keeps a lease for as long as its client's heartbeats come.
func (w *Worker) serveLease(ctx context.Context, s *rpc.Stream) error {
	ctx, end := context.WithCancel(ctx)
	defer end()
	group, ctx := errgroup.WithContext(ctx)
	l := &lease{worker: w, token: protocol.NewToken(), ctx: ctx, buffers: map[protocol.Handle]*buffer{}, began: time.Now()}
	l.heard.Store(&l.began)
	if err := w.admit(l); err != nil {
		return err
	}
	var watchdog protocol.Watchdog
	group.Go(func() error {
		err := watchdog.Watch(ctx, w.cfg.LeaseTimeout)
		if errors.Is(err, protocol.ErrSilent) {
			w.log.Info("a client fell silent: freeing what it held", "client", s.RemoteAddr())
			s.Conn().CloseBecause(fmt.Sprintf("%v: %v", protocol.ErrNoLease, err))
		}
		return err
	})
	group.Go(func() error { return l.answerBeats(s, &watchdog) })
	w.log.Debug("a lease ended", "client", s.RemoteAddr(), "cause", group.Wait())
	w.dismiss(l)
	return nil
}

func (l *lease) answerBeats(s *rpc.Stream, watchdog *protocol.Watchdog) error {
	w := l.worker
	welcome := &protocol.Welcome{Lease: l.token, Instance: w.instance, Name: w.cfg.Name, Address: w.address.String(), Release: protocol.Release(), Host: host.ID(), Cores: host.UsableCores()}
	for beat := (protocol.Beat{WantMembers: true}); ; welcome = nil {
		if err := respond(s, protocol.Response{Welcome: welcome, Status: w.status(beat.WantMembers)}); err != nil {
			return err
		}
		beat = protocol.Beat{}
		if err := rpc.Receive(s, &beat); err != nil {
			return err
		}
		watchdog.Heard()
		l.heard.Store(new(time.Now()))
	}
}

func (w *Worker) status(withMembers bool) *protocol.Status {
	status := &protocol.Status{Draining: w.draining.Load()}
	if withMembers && w.members != nil {
		status.Members, status.Addresses = w.members.Members(), w.members.Addresses()
	}
	return status
}

func (w *Worker) admit(l *lease) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.leases) >= maxClients {
		return fmt.Errorf("%w: it has %d clients: try again when one has left", protocol.ErrCapacity, maxClients)
	}
	w.leases[l.token] = l
	return nil
}

// dismiss frees an ended lease, once its requests have returned.
func (w *Worker) dismiss(l *lease) {
	w.mu.Lock()
	delete(w.leases, l.token)
	w.mu.Unlock()
	l.requests.Wait()
	l.mu.Lock()
	handles := slices.Collect(maps.Keys(l.buffers))
	l.mu.Unlock()
	l.free(handles...)
}

// enterLease counts a request against a lease. The caller calls requests.Done.
func (w *Worker) enterLease(token protocol.Token) (*lease, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l := w.leases[token]
	if l == nil || l.ctx.Err() != nil {
		return nil, protocol.ErrNoLease
	}
	l.requests.Add(1)
	return l, nil
}
