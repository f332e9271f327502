package cluster

import (
	"context"
	"errors"
	"slices"
	"time"
)

// maxEvents is how many events a cluster remembers.
const maxEvents = 100

// EventKind is what happened to a worker.
type EventKind string

// The kinds of event.
const (
	WorkerJoined   EventKind = "joined"
	WorkerReturned EventKind = "returned" // it has the name of one that was lost or left
	WorkerLost     EventKind = "lost"
	WorkerLeft     EventKind = "left" // it had asked to
	// WorkerTookShare says that a program has moved layers to a worker that joined or returned.
	WorkerTookShare EventKind = "took_share"
)

// Event is a change in the set of workers.
type Event struct {
	Time    time.Time `json:"time"`
	Kind    EventKind `json:"kind"`
	Worker  string    `json:"worker"`
	Address string    `json:"address"`
	Reason  string    `json:"reason,omitempty"` // of a loss or a move
}

// Events returns the latest 100 changes since [Join] returned, oldest first.
func (c *Cluster) Events() []Event {
	r := c.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	r.prune()
	return slices.Clone(r.events)
}

// Interrupted reports whether the plan in use has ended, so that the next run must
// make another first, and names those of its workers that have been lost. A worker
// that came back is among them, since it holds nothing.
func (p *Program) Interrupted() (interrupted bool, lost []string) {
	d := p.current.Load()
	for _, s := range d.participants {
		if s.peer.ctx.Err() != nil {
			lost = append(lost, s.peer.name)
		}
	}
	return len(lost) > 0 || d.ctx.Err() != nil, lost
}

func (r *roster) noteArrival(p *peer) {
	kind := WorkerJoined
	if slices.ContainsFunc(r.events, func(e Event) bool { return e.Worker == p.name }) {
		kind = WorkerReturned
	}
	r.note(p, kind, "")
}

func (r *roster) noteDeparture(p *peer) {
	loss, ok := errors.AsType[*lossError](context.Cause(p.ctx))
	switch {
	case !ok: // the cluster is closing
	case p.draining.Err() != nil:
		r.note(p, WorkerLeft, "")
	default:
		r.note(p, WorkerLost, loss.cause.Error())
	}
}

func (r *roster) noteShares(table deviceTable, workers []string, reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range workers {
		if p := table.peers[name]; slices.Contains(r.peers, p) { // else its loss is the latest news of it
			r.note(p, WorkerTookShare, reason)
		}
	}
}

func (r *roster) note(p *peer, kind EventKind, reason string) {
	r.events = r.events[max(len(r.events)-maxEvents+1, 0):]
	r.events = append(r.events, Event{Time: time.Now(), Kind: kind, Worker: p.name, Address: p.address, Reason: reason})
}

// forgetArrivals drops the events of the workers that were there from the start.
func (r *roster) forgetArrivals() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = nil
}
