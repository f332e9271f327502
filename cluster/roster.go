package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/internal/net/protocol"
)

const (
	// seedPatience is how long the addresses to join have to answer.
	seedPatience  = 4 * time.Second
	rosterRefresh = 250 * time.Millisecond
)

// roster keeps a lease on every worker that can be reached.
type roster struct {
	cluster *Cluster

	mu      sync.Mutex
	peers   []*peer
	aliases map[string]*peer // by each address that has led to the worker
	dialing map[string]bool
	events  []Event
}

func newRoster(c *Cluster) *roster {
	return &roster{cluster: c, aliases: map[string]*peer{}, dialing: map[string]bool{}}
}

// living returns the workers that are not lost, in the order of their names.
func (r *roster) living() []*peer {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.prune()
	return slices.Clone(r.peers)
}

func (r *roster) prune() {
	r.peers = slices.DeleteFunc(r.peers, func(p *peer) bool {
		gone := p.ctx.Err() != nil
		if gone {
			r.noteDeparture(p)
		}
		return gone
	})
}

// gather connects to the seeds, and then to every member that they know.
func (r *roster) gather(ctx context.Context) error {
	c := r.cluster
	failures := r.dialAll(ctx, c.cfg.Join, max(seedPatience, c.cfg.Timeout))
	if len(r.living()) == 0 || len(c.children) > 0 && len(failures) > 0 {
		return cmp.Or(context.Cause(ctx), errors.Join(failures...))
	}
	tried := slices.Clone(c.cfg.Join)
	for {
		untried := slices.DeleteFunc(r.missing(), func(address string) bool { return slices.Contains(tried, address) })
		if len(untried) == 0 {
			break
		}
		tried = append(tried, untried...)
		failures = append(failures, r.dialAll(ctx, untried, c.cfg.Timeout)...)
	}
	for _, err := range failures {
		c.log.Warn("going on without a worker", "reason", err)
	}
	r.forgetArrivals()
	return context.Cause(ctx)
}

func (r *roster) dialAll(ctx context.Context, addresses []string, patience time.Duration) []error {
	errs := make([]error, len(addresses))
	var dials sync.WaitGroup
	for i, address := range addresses {
		dials.Go(func() { errs[i] = r.dial(ctx, address, patience) })
	}
	dials.Wait()
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

// maintain keeps looking for workers that join or come back.
func (r *roster) maintain() {
	c := r.cluster
	_ = protocol.Every(c.ctx, rosterRefresh, func() error {
		for _, address := range r.missing() {
			r.setDialing(address, true)
			c.tasks.Go(func() {
				defer r.setDialing(address, false)
				if err := r.dial(c.ctx, address, c.cfg.Timeout); err != nil {
					c.log.Debug("a worker does not answer", "reason", err)
				}
			})
		}
		return nil
	})
}

func (r *roster) setDialing(address string, dialing bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if delete(r.dialing, address); dialing {
		r.dialing[address] = true
	}
}

// missing lists the seeds, members and former workers that have no living peer.
func (r *roster) missing() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.prune()
	wanted := slices.Clone(r.cluster.cfg.Join)
	for _, p := range r.peers {
		if members := p.members.Load(); members != nil {
			wanted = append(wanted, *members...)
		}
	}
	if len(r.peers) == 0 { // so there is nobody to ask
		for address := range r.aliases {
			wanted = append(wanted, address)
		}
	}
	slices.Sort(wanted)
	return slices.DeleteFunc(slices.Compact(wanted), func(address string) bool {
		p := r.aliases[address]
		return r.dialing[address] || p != nil && p.ctx.Err() == nil
	})
}

func (r *roster) dial(ctx context.Context, address string, patience time.Duration) error {
	p, err := r.cluster.connect(ctx, address, patience)
	if err != nil {
		return fmt.Errorf("cannot reach the worker at %s: %w", address, err)
	}
	if r.add(address, p) {
		r.cluster.log.Debug("found a worker", "name", p.name, "address", p.address)
		r.cluster.tasks.Go(p.keep)
	} else {
		p.end(nil)
		p.conn.Close()
	}
	return nil
}

// add enters a peer, unless its worker is known under another address.
func (r *roster) add(address string, p *peer) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.prune()
	if i := slices.IndexFunc(r.peers, func(q *peer) bool { return q.welcome.Instance == p.welcome.Instance }); i >= 0 {
		r.aliases[address] = r.peers[i]
		return false
	}
	if slices.ContainsFunc(r.peers, func(q *peer) bool { return q.name == p.name }) {
		p.name += "@" + p.address
	}
	r.aliases[address] = p
	r.aliases[p.welcome.Address] = p
	r.peers = append(r.peers, p)
	r.noteArrival(p)
	slices.SortFunc(r.peers, func(a, b *peer) int { return compareNames(a.name, b.name) })
	return true
}

// compareNames puts "node-2" before "node-10".
func compareNames(a, b string) int {
	stem := func(name string) string { return strings.TrimRight(name, "0123456789") }
	return cmp.Or(cmp.Compare(stem(a), stem(b)), len(a)-len(b), cmp.Compare(a, b))
}
