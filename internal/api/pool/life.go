package pool

import (
	"errors"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/split"
)

// live takes a model from its load to its unloading.
func (p *Pool[T]) live(e *entry[T]) {
	if !p.load(e) {
		return
	}
	p.outlastUse(e)
	e.instance.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	e.state, e.instance, e.suspect = Unloaded, *new(T), false
	clear(e.wanted)
	p.announce()
}

func (p *Pool[T]) load(e *entry[T]) bool {
	start := time.Now()
	instance, err := e.Open(p.ctx)
	if err == nil {
		p.mu.Lock()
		outages := p.outages
		p.mu.Unlock()
		p.turn <- struct{}{}
		defer func() { <-p.turn }()
		instance, err = p.loadUnlessOutage(e, instance, outages)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if e.failure = err; err == nil {
		e.state, e.instance, e.lastUsed = Ready, instance, time.Now()
		e.loads++
		p.options.Logger.Info("loaded", "model", e.Name, "took", time.Since(start).Round(time.Millisecond))
	} else {
		e.state = Unloaded
		if p.ctx.Err() != nil {
			err = ErrClosed
		} else {
			p.options.Logger.Error("cannot load", "model", e.Name, "error", err)
		}
	}
	for w := range e.waiters {
		if w.err = err; err == nil {
			w.lease = p.lease(e, w.holder)
		}
	}
	clear(e.waiters)
	p.announce()
	return err == nil
}

// loadUnlessOutage fails a load that queued behind a vain wait for workers, so that
// its requests do not wait a second time. The caller holds the turn.
func (p *Pool[T]) loadUnlessOutage(e *entry[T], instance T, outages int) (T, error) {
	if p.outages != outages {
		instance.Close()
		return *new(T), p.outage
	}
	instance, err := p.loadMakingRoom(e, instance)
	if errors.Is(err, cluster.ErrNoWorkers) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.outages, p.outage = p.outages+1, err
	}
	return instance, err
}

func (p *Pool[T]) loadMakingRoom(e *entry[T], instance T) (T, error) {
	for {
		held := p.Held()
		err := e.Load(p.ctx, instance)
		if err == nil {
			return instance, nil
		}
		instance.Close()
		short, ok := errors.AsType[*split.FitError](err)
		// Nothing is unloaded for a model that would not fit an empty cluster.
		if !ok || held == 0 || short.Need > short.Free()+held || p.ctx.Err() != nil {
			return *new(T), err
		}
		p.makeRoom(e, held)
		if instance, err = e.Open(p.ctx); err != nil {
			return *new(T), err
		}
	}
}

// Held is the memory of the models that are loaded.
func (p *Pool[T]) Held() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.heldLocked()
}

func (p *Pool[T]) heldLocked() (bytes int64) {
	for _, e := range p.entries {
		if e.loaded() {
			bytes += e.instance.Bytes()
		}
	}
	return bytes
}

// makeRoom returns once the models hold less than they did.
func (p *Pool[T]) makeRoom(e *entry[T], held int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var victim *entry[T]
	for _, other := range p.entries {
		if other.loaded() && (victim == nil || other.cheaperToLose(victim)) {
			victim = other
		}
	}
	if victim == nil || p.heldLocked() < held {
		return
	}
	p.retire(victim, e.Name+" needs the room")
	for victim.loaded() {
		p.await(nil, nil)
	}
}

// cheaperToLose prefers a model on its way out, then an idle one, then the least recently used.
func (e *entry[T]) cheaperToLose(other *entry[T]) bool {
	if e.state != other.state {
		return e.state == Unloading
	}
	if idle := e.leases == 0; idle != (other.leases == 0) {
		return idle
	}
	return e.lastUsed.Before(other.lastUsed)
}

func (p *Pool[T]) retire(e *entry[T], why string) {
	if e.state == Ready {
		p.options.Logger.Info("unloading", "model", e.Name, "because", why)
		e.state = Unloading
		p.announce()
	}
}

// outlastUse returns when the model has been retired and has no leases.
func (p *Pool[T]) outlastUse(e *entry[T]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for e.state == Ready {
		left := time.Until(p.expiry(e))
		switch {
		case p.ctx.Err() != nil:
			p.retire(e, "the server stops")
		case e.suspect:
			p.check(e)
		case e.leases > 0:
			p.await(p.ctx.Done(), nil)
		case left <= 0:
			p.retire(e, "it is idle")
		default:
			p.await(p.ctx.Done(), time.After(left))
		}
	}
	for e.leases > 0 {
		p.await(nil, nil)
	}
}

func (p *Pool[T]) check(e *entry[T]) {
	e.suspect = false
	p.mu.Unlock()
	err := e.instance.Check(p.ctx)
	p.mu.Lock()
	if err != nil && p.ctx.Err() == nil {
		p.fail(e, err)
	}
}

func (p *Pool[T]) fail(e *entry[T], err error) {
	e.failure = err
	p.retire(e, "it failed: "+err.Error())
}
