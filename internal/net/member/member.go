// Package member keeps a worker's list of the other workers, by gossip.
//
// A member is named by one of its addresses, and gossips the others and nothing
// else: coordinators ask each worker for its name and devices, and find losses by
// their own heartbeats.
package member

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

const (
	joinTimeout    = 2 * time.Second
	rejoinInterval = 2 * time.Second
	// forgetAfter is how long a vanished member is still looked for.
	forgetAfter = time.Hour
)

// Config describes a member.
type Config struct {
	Listener  *rpc.Listener
	Key       rpc.Key
	Advertise netip.AddrPort
	Seeds     []string // addresses of other members, by name or number
	Logger    *slog.Logger
	// Known is where members once were. They are tried like seeds, but may be out of
	// date, so a failure is not reported and mDNS is still used.
	Known []string
	// AllNetworks advertises every address that the port is open on, after Advertise.
	AllNetworks bool
}

// List is one member's view of the cluster.
type List struct {
	cfg       Config
	list      *memberlist.Memberlist
	transport *transport
	stop      context.CancelFunc
	rejoiner  sync.WaitGroup
	meta      atomic.Pointer[[]byte] // this member's addresses, as gossiped

	mu        sync.Mutex
	alive     map[string]bool
	vanished  map[string]time.Time
	addresses protocol.Addresses
	choices   map[string]choice
	behind    map[string]bool // members that know of fewer than this one does
}

// New starts gossiping, alone until [List.Join].
func New(cfg Config) (*List, error) {
	if cfg.Advertise.Addr().IsLoopback() { // other machines could not reach it
		cfg.Known = slices.DeleteFunc(slices.Clone(cfg.Known), func(known string) bool {
			address, _ := netip.ParseAddrPort(known)
			return !address.Addr().IsLoopback()
		})
	}
	l := &List{
		cfg: cfg, stop: func() {}, addresses: protocol.Addresses{}, choices: map[string]choice{},
		alive: map[string]bool{}, vanished: map[string]time.Time{}, behind: map[string]bool{},
	}
	l.transport = newTransport(cfg, l.Addresses)
	l.meta.Store(new(encodeAddresses(l.ownAddresses())))
	c := memberlist.DefaultLANConfig()
	c.Name = cfg.Advertise.String()
	c.Transport = l.transport
	c.SecretKey = cfg.Listener.Derive("gossip")
	c.UDPBufferSize = 1100 // with encryption and headers, within a 1280-byte MTU
	c.TCPTimeout = joinTimeout
	c.Events, c.Ping, c.Delegate = (*events)(l), (*events)(l), (*metadata)(l)
	c.Logger = slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelDebug)
	var err error
	if l.list, err = memberlist.Create(c); err != nil {
		return nil, errors.Join(fmt.Errorf("starting gossip: %w", err), l.transport.Shutdown())
	}
	return l, nil
}

// Join contacts the seeds. It fails only if one refuses this worker, since they
// may start in any order: from now on, any seed or vanished member that is not
// in the list is tried again.
func (l *List) Join(ctx context.Context) error {
	for _, seed := range l.cfg.Seeds {
		switch err := l.Contact(ctx, seed); {
		case errors.Is(err, rpc.ErrWrongKey), errors.Is(err, protocol.ErrVersion), errors.Is(err, rpc.ErrNeedsKey):
			return fmt.Errorf("cannot join %s: %w", seed, err)
		case err != nil:
			l.cfg.Logger.Warn("cannot join yet; will keep trying", "address", seed, "error", err)
		}
	}
	ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	l.rejoiner.Go(func() {
		if len(l.cfg.Known) > 0 {
			l.rejoin(ctx)
		}
		_ = protocol.Every(ctx, rejoinInterval, func() error { l.readvertise(); l.rejoin(ctx); return nil })
	})
	return nil
}

func (l *List) rejoin(ctx context.Context) {
	l.mu.Lock()
	maps.DeleteFunc(l.vanished, func(_ string, since time.Time) bool { return time.Since(since) > forgetAfter })
	maps.DeleteFunc(l.addresses, func(name string, _ []string) bool { return !l.alive[name] && l.vanished[name].IsZero() })
	maps.DeleteFunc(l.choices, func(_ string, c choice) bool { return time.Since(c.made) > choiceLasts })
	missing := slices.AppendSeq(slices.Concat(l.cfg.Seeds, l.cfg.Known), maps.Keys(l.vanished))
	behind := slices.Collect(maps.Keys(l.behind))
	clear(l.behind)
	l.mu.Unlock()
	var tries sync.WaitGroup
	for _, address := range behind {
		tries.Go(func() { _, _ = l.list.Join([]string{address}) }) // if this fails, the next probe finds it behind again
	}
	for _, address := range missing {
		tries.Go(func() {
			if err := l.Contact(ctx, address); err != nil {
				l.cfg.Logger.Debug("cannot join", "address", address, "error", err)
			}
		})
	}
	tries.Wait()
}

// Contact exchanges lists with each host behind address that is not a member.
func (l *List) Contact(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	targets, err := rpc.Resolve(ctx, address, l.cfg.Key)
	if err != nil {
		return err
	}
	errs := make([]error, len(targets))
	var tries sync.WaitGroup
	for i, target := range targets {
		if target == l.cfg.Advertise {
			errs[i] = errors.New("it is this worker's own address")
		} else if !l.isMember(target.String()) {
			tries.Go(func() { errs[i] = l.exchange(ctx, target.String()) })
		}
	}
	tries.Wait()
	if slices.Contains(errs, nil) || len(targets) == 1 && targets[0] == l.cfg.Advertise {
		return nil
	}
	return errors.Join(errs...)
}

// exchange dials once itself, because memberlist flattens errors into text.
func (l *List) exchange(ctx context.Context, address string) error {
	stream, err := l.transport.dial(ctx, address)
	if err != nil {
		return err
	}
	_ = stream.Close()
	_, err = l.list.Join([]string{address})
	return err
}

// Members returns the addresses of the living members, this one among them.
func (l *List) Members() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(maps.Keys(l.alive))
}

// Serve hands memberlist a stream that another member opened, and returns when
// that is done with it.
func (l *List) Serve(ctx context.Context, s *rpc.Stream) { l.transport.serve(ctx, s) }

// Close tells the others that this member is leaving, and stops.
func (l *List) Close() error {
	l.stop()
	l.rejoiner.Wait()
	// Whoever misses this finds out by probing.
	_ = l.list.Leave(time.Second / 2)
	return l.list.Shutdown()
}

// events receives memberlist's notifications.
type events List

func (e *events) NotifyJoin(n *memberlist.Node) {
	e.NotifyUpdate(n)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.alive[n.Name] = true
	delete(e.vanished, n.Name)
	if n.Name != e.cfg.Advertise.String() {
		e.cfg.Logger.Info("a worker joined", "address", n.Name)
	}
}

func (e *events) NotifyLeave(n *memberlist.Node) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.alive, n.Name)
	if n.Name != e.cfg.Advertise.String() {
		e.vanished[n.Name] = time.Now()
		e.cfg.Logger.Info("a worker left", "address", n.Name)
	}
}

func (e *events) NotifyUpdate(n *memberlist.Node) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.addresses[n.Name] = decodeAddresses(n.Meta); e.addresses[n.Name] == nil {
		delete(e.addresses, n.Name)
	}
}

// AckPayload answers a probe with the length of this member's list. A worker that
// restarts before it is missed, and has no seed, would else be told of nobody.
func (e *events) AckPayload() []byte {
	e.mu.Lock()
	defer e.mu.Unlock()
	return binary.AppendUvarint(nil, uint64(len(e.alive)))
}

func (e *events) NotifyPingComplete(n *memberlist.Node, _ time.Duration, payload []byte) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if known, _ := binary.Uvarint(payload); known < uint64(len(e.alive)) {
		e.behind[n.Name] = true
	}
}
