// Package pool spreads ranges of work over persistent threads.
//
// The caller leads: it publishes a count of units, works on them like any
// helper, and waits only for units that others have claimed. A helper that is
// asleep or descheduled therefore delays nobody, and there is no barrier that
// every thread must reach.
package pool

import (
	"context"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/host"
)

// Task is work in independent units.
type Task interface {
	// Do works on the units from from up to to. Calls that run at once have
	// different thread numbers.
	Do(thread, from, to int)
}

// Times in nanoseconds that shape a task's chunks.
const (
	worthSharing  = 3000 // less work than this is over before a helper has seen it
	shortestChunk = 1000
	// A new chunk costs a microsecond or two before memory streams again. So a long
	// task is cut into pieces of at least shortestPiece, and a round of pieces, one
	// for each thread, holds at least shortestRound of work.
	shortestPiece = 10000
	shortestRound = 80000
	longestChunk  = 8e6 // bounds the delay of an abort
)

const (
	selfishSpin = 20 * time.Microsecond  // after this a helper offers its core to others
	idleSpin    = 100 * time.Microsecond // after this it sleeps, unless the pool is busy or the last lull was short
	busySpin    = 2 * time.Millisecond   // and after this in any case
	leaderSpin  = 100 * time.Microsecond
)

// padding keeps fields off each other's cache lines, which CPUs fetch in pairs.
type padding [128]byte

// Pool is a set of helper threads. One goroutine at a time may call Run.
type Pool struct {
	_           padding
	unclaimed   atomic.Int64
	least, most atomic.Int64 // units in a chunk
	unfinished  atomic.Int64
	// Only a thread that holds unfinished units may read task and units.
	task  Task
	units int64
	_     padding

	threads      int
	crowded      bool // the threads cannot all run at once
	seats        seats
	busy, closed atomic.Bool
	sleepers     atomic.Int64
	leaderAsleep atomic.Bool
	wake, finish chan struct{}
	helpers      sync.WaitGroup
}

// New starts a pool in which the caller of Run is one of the threads.
func New(threads int) *Pool {
	p := &Pool{
		threads: threads,
		crowded: threads > min(runtime.GOMAXPROCS(0), runtime.NumCPU()),
		seats:   newSeats(threads),
		wake:    make(chan struct{}, threads),
		finish:  make(chan struct{}, 1),
	}
	for thread := 1; thread < threads; thread++ {
		p.helpers.Go(func() { p.help(thread) })
	}
	return p
}

// Close ends the helpers. Run must not be in progress or follow.
func (p *Pool) Close() {
	p.closed.Store(true)
	for range p.threads {
		select {
		case p.wake <- struct{}{}:
		default:
		}
	}
	p.helpers.Wait()
}

// SetBusy tells whether more tasks are coming, so that helpers should stay awake. The
// goroutine that makes the pool busy must be the one to end that.
//
// It keeps its thread meanwhile, as helpers always do. Go preempts a goroutine every
// 10 ms, and it would go on in another thread, which Linux often wakes on a busy core.
func (p *Pool) SetBusy(busy bool) {
	if p.busy.Swap(busy) == busy || p.crowded || p.threads == 1 {
		return
	}
	if busy {
		runtime.LockOSThread()
		p.sit(0)
	} else {
		runtime.UnlockOSThread()
	}
}

func (p *Pool) sit(thread int) {
	if !p.crowded && p.threads > 1 {
		p.seats.take(thread)
	}
}

// Run does a task whose units take about cost nanoseconds each, on as many
// threads as pay off. If ctx ends, it may leave units undone and return its error.
func (p *Pool) Run(ctx context.Context, task Task, units int, cost float64) error {
	if float64(units)*cost < worthSharing || units == 1 {
		task.Do(0, 0, units)
		return nil
	}
	cost = max(cost, 1)
	least := p.piece(int64(units), cost)
	p.task, p.units = task, int64(units)
	p.least.Store(least)
	p.most.Store(max(int64(longestChunk/cost), least))
	p.unfinished.Store(p.units)
	p.unclaimed.Store(p.units)
	if asleep := p.sleepers.Load(); asleep > 0 {
		p.sit(0)
		p.rouse(min((p.units+least-1)/least, int64(p.threads)) - (int64(p.threads) - asleep))
	}

	var done int64
	var err error
	for n := p.work(0); n > 0; n = p.work(0) {
		done += n
		if err = ctx.Err(); err != nil {
			done += p.unclaimed.Swap(0)
		}
	}
	if p.unfinished.Add(-done) > 0 {
		p.await(leaderSpin + time.Duration(min(cost, float64(busySpin))))
	}
	return err
}

// piece is the units in the least chunk. Pieces come in whole rounds of the
// threads, so that threads of one speed finish together.
func (p *Pool) piece(units int64, cost float64) int64 {
	total, threads := float64(units)*cost, float64(p.threads)
	rounds := max(math.Floor(total/max(threads*shortestPiece, shortestRound)), 1)
	pieces := min(threads*rounds, total/shortestChunk)
	return int64(math.Ceil(float64(units) / pieces))
}

// work does one chunk and returns its units, or 0 if none are left. Chunks
// start long, for streaming, and shrink so that the threads finish together.
func (p *Pool) work(thread int) int64 {
	for {
		left := p.unclaimed.Load()
		if left == 0 {
			return 0
		}
		least := p.least.Load()
		n := min(max(left/int64(2*p.threads-1)/least, 1)*least, p.most.Load(), left)
		if p.unclaimed.CompareAndSwap(left, left-n) {
			from := p.units - left
			p.task.Do(thread, int(from), int(from+n))
			return n
		}
	}
}

// await returns once the helpers have finished what they claimed.
func (p *Pool) await(spin time.Duration) {
	if p.finishesSoon() {
		return
	}
	for start := time.Now(); !p.crowded && time.Since(start) < spin; {
		if p.finishesSoon() {
			return
		}
	}
	for p.unfinished.Load() > 0 {
		p.leaderAsleep.Store(true)
		if p.unfinished.Load() > 0 || !p.leaderAsleep.Swap(false) {
			<-p.finish
		}
	}
}

const spinsPerClockRead = 64

func (p *Pool) finishesSoon() bool {
	for range spinsPerClockRead {
		if p.unfinished.Load() == 0 {
			return true
		}
		relax()
	}
	return false
}

func (p *Pool) workComesSoon() bool {
	for range spinsPerClockRead {
		if p.unclaimed.Load() > 0 {
			return true
		}
		relax()
	}
	return false
}

// rouse wakes up to n sleeping helpers.
func (p *Pool) rouse(n int64) {
	for n > 0 {
		asleep := p.sleepers.Load()
		if asleep == 0 {
			return
		}
		if p.sleepers.CompareAndSwap(asleep, asleep-1) {
			p.wake <- struct{}{}
			n--
		}
	}
}

func (p *Pool) help(thread int) {
	if !p.crowded {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
	}
	patience := idleSpin
	for !p.closed.Load() {
		var done int64
		for n := p.work(thread); n > 0; n = p.work(thread) {
			done += n
		}
		if done > 0 && p.unfinished.Add(-done) == 0 && p.leaderAsleep.Load() && p.leaderAsleep.Swap(false) {
			p.finish <- struct{}{}
		}
		if p.workComesSoon() {
			continue
		}
		start := time.Now()
		if p.spin(thread, start, patience) {
			continue
		}
		p.seats.vacate(thread)
		p.sleep()
		p.sit(thread)
		// Short lulls come in series, as when each layer waits for another machine.
		if patience = idleSpin; time.Since(start) < busySpin {
			patience = busySpin
		}
	}
}

// spin reports whether work came before it was time to sleep.
func (p *Pool) spin(thread int, start time.Time, patience time.Duration) bool {
	for !p.workComesSoon() {
		switch waited := time.Since(start); {
		case waited > busySpin, waited > patience && !p.busy.Load():
			return false
		case p.crowded:
			runtime.Gosched()
			host.YieldCore()
		case waited > selfishSpin:
			host.YieldCore()
			p.sit(thread)
		}
	}
	return true
}

func (p *Pool) sleep() {
	p.sleepers.Add(1)
	if p.unclaimed.Load() > 0 { // published before the leader could see this sleeper
		p.rouse(1)
	}
	<-p.wake
}
