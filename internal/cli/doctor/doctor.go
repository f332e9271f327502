// Package doctor examines a cluster's workers and the network between them, and
// says what to fix.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/net/link"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// Coordinator names this machine in a [Link]. No worker can have the name.
const Coordinator = "(coordinator)"

// Report is all that an examination found.
type Report struct {
	// OK is false if any finding is broken.
	OK       bool      `json:"ok"`
	Workers  []Worker  `json:"workers"`
	Links    []Link    `json:"links"`
	Findings []Finding `json:"findings"`
}

// Worker is a worker that answered.
type Worker struct {
	Name          string `json:"name"`
	Address       string `json:"address"` // at which it answered
	Advertised    string `json:"advertised"`
	Release       string `json:"release"`
	CPUTier       string `json:"cpu_tier"` // empty if it offers no CPU
	Draining      bool   `json:"draining"`
	ReceiveBuffer int    `json:"receive_buffer_bytes"`
	SendBuffer    int    `json:"send_buffer_bytes"`

	instance  protocol.Token
	port      protocol.Port
	members   []string // by its gossip; nil if it is private
	addresses protocol.Addresses
	devices   int
}

// Link is one direction between two machines. With an Error, it has no figures.
type Link struct {
	From      string  `json:"from"`
	To        string  `json:"to"`
	RoundTrip float64 `json:"round_trip_seconds"`
	Bandwidth float64 `json:"bytes_per_second"`
	// Relayed means that From tried and failed, so runs go through the coordinator.
	Relayed bool   `json:"relayed"`
	Error   string `json:"error,omitempty"`
}

// absentee is an address at which no worker could be examined.
type absentee struct {
	address string
	listed  bool // by gossip, and not by the user
	err     error
}

// examination is the facts, from which [examination.findings] concludes.
type examination struct {
	key       rpc.Key
	workers   []Worker
	absentees []absentee
	addresses protocol.Addresses
	links     []Link
}

// Examine tests the workers at seeds, every member that they know of, and each
// ordered pair. It fails only if ctx ends.
func Examine(ctx context.Context, seeds []string, key rpc.Key) (Report, error) {
	e := &examination{key: key, workers: []Worker{}, links: []Link{}, addresses: protocol.Addresses{}}
	e.gather(ctx, seeds)
	// One at a time, since links share cables and processors.
	for _, to := range e.workers {
		target := link.Target{Address: to.Address, Name: to.Advertised, Others: to.addresses[to.Advertised]}
		e.links = append(e.links, newLink(Coordinator, to.Name, link.Probe(ctx, target, false, key)))
	}
	for _, from := range e.workers {
		for _, to := range e.workers {
			if from.instance != to.instance && ctx.Err() == nil {
				e.links = append(e.links, e.probe(ctx, from, to))
			}
		}
	}
	findings := e.findings()
	return Report{OK: !slices.ContainsFunc(findings, isBroken), Workers: e.workers, Links: e.links, Findings: findings}, context.Cause(ctx)
}

func (e *examination) gather(ctx context.Context, seeds []string) {
	tried := map[string]bool{}
	for next, listed := slices.Clone(seeds), false; len(next) > 0; listed = true {
		slices.Sort(next)
		next = slices.Compact(next)
		e.inspectAll(ctx, next, listed)
		for _, address := range next {
			tried[address] = true
		}
		next = nil
		for _, w := range e.workers {
			tried[w.Address] = true
			maps.Copy(e.addresses, w.addresses)
			// Another machine's loopback address would lead to this machine.
			next = append(next, slices.DeleteFunc(slices.Clone(w.members), func(m string) bool { return isLoopback(m) && !isLoopback(w.Address) })...)
		}
		next = slices.DeleteFunc(next, func(address string) bool { return tried[address] })
	}
	slices.SortFunc(e.workers, func(a, b Worker) int { return cmp.Compare(a.Name, b.Name) })
}

func (e *examination) inspectAll(ctx context.Context, addresses []string, listed bool) {
	workers, errs := make([]Worker, len(addresses)), make([]error, len(addresses))
	var calls sync.WaitGroup
	for i, address := range addresses {
		calls.Go(func() { workers[i], errs[i] = e.inspect(ctx, address) })
	}
	calls.Wait()
	for i, w := range workers {
		switch {
		case errs[i] != nil:
			e.absentees = append(e.absentees, absentee{addresses[i], listed, errs[i]})
		case !slices.ContainsFunc(e.workers, func(known Worker) bool { return known.instance == w.instance }):
			if slices.ContainsFunc(e.workers, func(known Worker) bool { return known.Name == w.Name }) {
				w.Name += "@" + w.Address
			}
			e.workers = append(e.workers, w)
		}
	}
}

func (e *examination) inspect(ctx context.Context, address string) (Worker, error) {
	r, answered, err := e.call(ctx, link.To(address, e.addresses), protocol.Request{Inspect: &struct{}{}}, link.Timeout)
	if err != nil {
		return Worker{}, err
	}
	if r.Welcome == nil || r.Status == nil || r.Port == nil {
		return Worker{}, errors.New("it does not answer as a worker")
	}
	w := Worker{
		Name: r.Welcome.Name, Address: answered, Advertised: r.Welcome.Address, Release: r.Welcome.Release,
		Draining: r.Status.Draining, ReceiveBuffer: r.Port.ReceiveBuffer, SendBuffer: r.Port.SendBuffer,
		instance: r.Welcome.Instance, port: *r.Port, members: r.Status.Members, addresses: r.Status.Addresses, devices: len(r.Devices),
	}
	for _, d := range r.Devices {
		if d.Info.Kind == "cpu" {
			w.CPUTier = d.Info.Tier
		}
	}
	return w, nil
}

func (e *examination) probe(ctx context.Context, from, to Worker) Link {
	untested := func(why string) Link { return Link{From: from.Name, To: to.Name, Error: "not tested: " + why} }
	switch {
	case e.hidesOnLoopback(to):
		return untested("it advertises a loopback address")
	case !from.knows(to):
		return untested("not a member")
	}
	// The worker may wait as long for its turn as it then measures.
	r, _, err := e.call(ctx, link.Target{Address: from.Address}, protocol.Request{Probe: &protocol.Probe{Target: to.Advertised}}, 3*link.Timeout)
	if err != nil {
		return untested(err.Error())
	} else if r.Probed == nil {
		return untested("it sent no result")
	}
	return newLink(from.Name, to.Name, *r.Probed)
}

func newLink(from, to string, p protocol.Probed) Link {
	return Link{
		From: from, To: to, RoundTrip: p.RoundTrip.Seconds(), Bandwidth: p.Bandwidth,
		Relayed: p.Failure != "" && from != Coordinator, Error: p.Failure,
	}
}

// call makes one request on a connection of its own, and tells which of the
// address's hosts answered.
func (e *examination) call(ctx context.Context, to link.Target, request protocol.Request, patience time.Duration) (protocol.Response, string, error) {
	conn, err := link.Dial(ctx, to, e.key)
	if err != nil {
		return protocol.Response{}, "", err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	response, err := protocol.Call(ctx, conn, request)
	if err != nil && ctx.Err() != nil {
		err = rpc.ErrNoAnswer
	}
	return response, conn.RemoteAddr().String(), err
}

func (w Worker) knows(other Worker) bool {
	return w.members == nil || slices.Contains(w.members, other.Advertised)
}

// hidesOnLoopback reports whether w advertises loopback though it, or its
// cluster, is meant to reach further.
func (e *examination) hidesOnLoopback(w Worker) bool {
	beyond := func(other Worker) bool { return !isLoopback(other.Advertised) }
	return isLoopback(w.Advertised) && (!isLoopback(w.port.Bound) || slices.ContainsFunc(e.workers, beyond))
}

func isLoopback(address string) bool {
	parsed, err := netip.ParseAddrPort(address)
	return err == nil && parsed.Addr().IsLoopback()
}
