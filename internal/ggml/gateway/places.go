package gateway

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

var errFull = errors.New("too many are connected, so close one or start a second gateway")

// leavingTime is how long a newcomer waits for a place that may be about to come
// free. llama.cpp connects several times in a row as it starts.
const leavingTime = 500 * time.Millisecond

// guest is a client's connection, which notes how long the gateway has waited for it.
type guest struct {
	net.Conn
	waitingSince atomic.Pointer[time.Time] // nil while the gateway works
	holdsBuffers atomic.Bool
	evicted      atomic.Bool
	left         chan struct{} // closed once its place is free
}

func (g *guest) Read(p []byte) (int, error) {
	g.waitingSince.Store(new(time.Now()))
	defer g.waitingSince.Store(nil)
	return g.Conn.Read(p)
}

func (g *guest) Write(p []byte) (int, error) {
	g.waitingSince.Store(new(time.Now()))
	defer g.waitingSince.Store(nil)
	return g.Conn.Write(p)
}

func (g *guest) idle() time.Duration {
	if since := g.waitingSince.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// places admits maxClients. An idle client loses its place only to a newcomer that
// finds none, since llama.cpp cannot go on after that.
type places struct {
	idleAfter time.Duration
	taken     chan struct{}

	mu     sync.Mutex
	seated map[*guest]struct{}
}

func newPlaces(idleAfter time.Duration) *places {
	return &places{idleAfter: idleAfter, taken: make(chan struct{}, maxClients), seated: map[*guest]struct{}{}}
}

// take gives g a place if one is free, or soon comes free.
func (p *places) take(ctx context.Context, g *guest) bool {
	select {
	case p.taken <- struct{}{}:
	case <-time.After(leavingTime):
		return false
	case <-ctx.Done():
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seated[g] = struct{}{}
	return true
}

// seize gives g a place, at an idle client's cost if need be.
func (p *places) seize(ctx context.Context, g *guest) error {
	for !p.take(ctx, g) {
		victim := p.idlest()
		if victim == nil || ctx.Err() != nil {
			return errFull
		}
		victim.evicted.Store(true)
		victim.Close()
		<-victim.left
	}
	return nil
}

// idlest returns the idle client that has least to lose, or nil.
func (p *places) idlest() (victim *guest) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for g := range p.seated {
		if g.idle() >= p.idleAfter && (victim == nil || g.losesLessThan(victim)) {
			victim = g
		}
	}
	return victim
}

func (g *guest) losesLessThan(other *guest) bool {
	if holds := g.holdsBuffers.Load(); holds != other.holdsBuffers.Load() {
		return !holds
	}
	return g.idle() > other.idle()
}

// leave frees g's place, if it has one.
func (p *places) leave(g *guest) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, seated := p.seated[g]; seated {
		delete(p.seated, g)
		<-p.taken
	}
	close(g.left)
}
