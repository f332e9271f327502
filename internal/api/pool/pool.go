// Package pool decides which models are loaded. A model loads on first use, and
// unloads when it is idle, when it has failed, or when another needs its room.
package pool

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/weft/weft/internal/llm/user"
)

// The errors of Acquire, besides those of a load.
var (
	ErrFull   = errors.New("too many requests are waiting for the model")
	ErrClosed = errors.New("the server is shutting down")
)

// Instance is a loaded model.
type Instance interface {
	// Bytes is the memory that Close gives back to the cluster.
	Bytes() int64
	// ExtraSlots is how many leases it takes for now, beyond Options.MaxUsers.
	ExtraSlots() int
	// Check returns an error if the model can no longer compute.
	Check(ctx context.Context) error
	// Err returns at once, with any failure that is known without a check.
	Err() error
	Close()
}

// Source is a model that can be loaded.
type Source[T Instance] struct {
	Name string
	// Open gets the model's files, however long that takes, and holds up no other model.
	Open func(ctx context.Context) (T, error)
	// Load puts it on the cluster. After an error the pool closes it. One that wraps a
	// *split.FitError makes the pool unload others, open it again and retry.
	Load func(ctx context.Context, instance T) error
}

// Options are the same for every model.
type Options struct {
	Idle     time.Duration // unload after this long without use; 0 is never
	MaxUsers int           // leases held or waited for, for each model; users share them as a [user.Quota]
	Logger   *slog.Logger
}

// State is where a model is in its life.
type State string

// The states. A model that is Unloading finishes its leases and gives no new ones.
const (
	Unloaded  State = "unloaded"
	Loading   State = "loading"
	Ready     State = "ready"
	Unloading State = "unloading"
)

// Pool is safe for concurrent use.
type Pool[T Instance] struct {
	options Options
	entries []*entry[T]
	ctx     context.Context
	stop    context.CancelFunc
	tasks   sync.WaitGroup
	// turn is held by the one load in progress, since two would count on the same free memory.
	turn chan struct{}

	mu      sync.Mutex
	changed chan struct{} // closed, and replaced, at every change to an entry
	// outages counts the loads that waited in vain for any worker, and outage is the last one's error.
	outages int
	outage  error
}

type entry[T Instance] struct {
	Source[T]
	state    State
	instance T
	leases   int
	places   *user.Quota // of leases and waiters
	waiters  map[*waiter[T]]struct{}
	lastUsed time.Time
	wanted   map[user.ID]time.Time // until when, by each user's last lease
	suspect  bool
	failure  error
	loads    int64
}

// A waiter is handed its lease by the load itself, so that no eviction comes between.
type waiter[T Instance] struct {
	holder holder
	lease  *Lease[T]
	err    error
}

// New returns a pool with no sources.
func New[T Instance](options Options) *Pool[T] {
	p := &Pool[T]{options: options, turn: make(chan struct{}, 1), changed: make(chan struct{})}
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p
}

// Add gives a source the next index.
func (p *Pool[T]) Add(s Source[T]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.entries = append(p.entries, &entry[T]{
		Source: s, state: Unloaded, places: user.NewQuota(int64(p.options.MaxUsers)), waiters: map[*waiter[T]]struct{}{},
		wanted: map[user.ID]time.Time{},
	})
}

// Close unloads every model, once its leases are released.
func (p *Pool[T]) Close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.tasks.Wait()
}

// Acquire returns the model of the source at an index, and loads it if it must. A load
// goes on when ctx ends, so that a client that times out finds it done next time.
func (p *Pool[T]) Acquire(ctx context.Context, index int) (*Lease[T], error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e, h := p.entries[index], p.holderOf(ctx)
	limit := p.options.MaxUsers
	if e.state == Ready {
		limit += e.instance.ExtraSlots()
	}
	switch e.places.SetLimit(int64(limit)); {
	case p.ctx.Err() != nil:
		return nil, ErrClosed
	case !e.places.Take(h.user, 1):
		return nil, ErrFull
	case e.state == Ready:
		return p.lease(e, h), nil
	}
	w := &waiter[T]{holder: h}
	e.waiters[w] = struct{}{}
	defer func() {
		if delete(e.waiters, w); w.lease == nil {
			e.places.Release(h.user, 1)
		}
	}()
	for w.lease == nil && w.err == nil {
		if p.ctx.Err() != nil {
			return nil, ErrClosed
		} else if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if e.state == Unloaded {
			e.state = Loading
			p.tasks.Go(func() { p.live(e) })
		}
		p.await(ctx.Done(), nil)
	}
	return w.lease, w.err
}

// await lets go of the lock until an entry changes, done is closed or alarm rings.
func (p *Pool[T]) await(done <-chan struct{}, alarm <-chan time.Time) {
	changed := p.changed
	p.mu.Unlock()
	defer p.mu.Lock()
	select {
	case <-changed:
	case <-done:
	case <-alarm:
	}
}

func (p *Pool[T]) announce() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// Lease keeps a model loaded.
type Lease[T Instance] struct {
	Model  T
	pool   *Pool[T]
	entry  *entry[T] // nil once released
	holder holder
}

func (p *Pool[T]) lease(e *entry[T], h holder) *Lease[T] {
	e.leases++
	return &Lease[T]{Model: e.instance, pool: p, entry: e, holder: h}
}

// Release may be repeated.
func (l *Lease[T]) Release() {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if e := l.entry; e != nil {
		l.entry, e.lastUsed = nil, time.Now()
		e.wanted[l.holder.user] = e.lastUsed.Add(l.holder.keep)
		e.places.Release(l.holder.user, 1)
		if e.leases--; e.leases == 0 {
			l.pool.announce()
		}
	}
}

// Suspect says, before Release, that a request failed. If the model has an Err or then
// fails its check, it is unloaded, so that the next request loads it afresh.
func (l *Lease[T]) Suspect() {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.entry.suspect = true
	if err := l.Model.Err(); err != nil {
		l.pool.fail(l.entry, err)
	}
	l.pool.announce()
}

// Status is a model at one moment.
type Status[T Instance] struct {
	Name     string
	State    State
	Loaded   bool
	Instance T // if Loaded; it may be closed at any time
	Leases   int
	Waiting  int
	Loads    int64
	Expires  time.Time // if Loaded, when it unloads unless it gets more requests
	Failure  error     // the last one, until a load succeeds
}

// Status describes the models in the order of their sources, and counts as no use of them.
func (p *Pool[T]) Status() []Status[T] {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := make([]Status[T], len(p.entries))
	for i, e := range p.entries {
		all[i] = Status[T]{
			Name: e.Name, State: e.state, Loaded: e.loaded(), Instance: e.instance,
			Leases: e.leases, Waiting: len(e.waiters), Loads: e.loads, Failure: e.failure, Expires: p.expiry(e),
		}
	}
	return all
}

func (e *entry[T]) loaded() bool { return e.state == Ready || e.state == Unloading }
