package runner

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/user"
	"github.com/weft/weft/split"
)

// replica is one copy of a model, with a scheduler, slots and a cache of its own.
type replica struct {
	program *cluster.Program // nil if it is not on a cluster
	engine  *schedule.Engine

	// The rest is guarded by the mutex of its copies.
	prefixes  prefixIndex
	speed     float64
	sequences int // that were routed to it, and have not ended
	byUser    map[user.ID]int
	prompting int // those of them that have had no token yet
	backlog   int // and the tokens that they must compute first
	lastUsed  time.Time
}

func (c *replica) retired() bool { return c.program != nil && c.program.Retired() }

// copies is a model's one or more copies, behind one queue. It is safe for concurrent use.
type copies struct {
	network *nn.Network
	queue   int
	places  *user.Quota

	mu       sync.Mutex
	replicas []*replica // oldest first
	streams  map[*stream]struct{}
	accepted int64
	// The work of the copies that are gone.
	past           schedule.Stats
	pastRecoveries int64
}

func newCopies(network *nn.Network, queue int) *copies {
	return &copies{network: network, queue: queue, places: user.NewQuota(0), streams: map[*stream]struct{}{}}
}

func (cs *copies) add(program *cluster.Program, engine *schedule.Engine) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.replicas = append(cs.replicas, &replica{
		program: program, engine: engine, speed: 1, byUser: map[user.ID]int{}, lastUsed: time.Now(),
		prefixes: prefixIndex{newLRU[struct{}](cs.network.Limits.Pages())},
	})
}

// live lists the copies that take requests. The last one never retires.
func (cs *copies) live() []*replica {
	return slices.DeleteFunc(slices.Clone(cs.replicas), (*replica).retired)
}

func (cs *copies) snapshot() []*replica {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return cs.live()
}

// submit is [schedule.Engine.Submit] for all the copies. Each stream must be read to its end, or stopped.
func (cs *copies) submit(ctx context.Context, requests ...schedule.Request) ([]*stream, error) {
	owner, streams := user.From(ctx), make([]*stream, len(requests))
	for i, request := range requests {
		if err := request.Check(cs.network); err != nil {
			return nil, err
		}
		streams[i] = &stream{copies: cs, ctx: ctx, owner: owner, request: request, prefixes: prefixesOf(owner, request)}
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	live := cs.live()
	if cs.places.SetLimit(int64(len(live)*cs.network.Limits.Sequences + cs.queue)); !cs.places.Take(owner, int64(len(streams))) {
		return nil, fmt.Errorf("%w, with %d requests: try again shortly", schedule.ErrBusy, cs.places.Total())
	}
	for _, s := range streams {
		cs.accepted++
		s.number, cs.streams[s] = cs.accepted, struct{}{}
		s.assign(s.choose(live))
	}
	for _, c := range live {
		if err := c.start(ctx, slices.DeleteFunc(slices.Clone(streams), func(s *stream) bool { return s.home != c })); err != nil {
			for _, s := range streams {
				s.leave()
			}
			return nil, err
		}
	}
	return streams, nil
}

// start hands streams to the engine together, so that they share their turns.
func (c *replica) start(ctx context.Context, streams []*stream) error {
	requests := make([]schedule.Request, len(streams))
	for i, s := range streams {
		requests[i] = s.request
	}
	started, err := c.engine.Submit(ctx, requests...)
	for i, current := range started {
		streams[i].host, streams[i].current, streams[i].moving = c, current, false
	}
	return err
}

// compute submits requests and waits for their results. It drops any tokens.
func (cs *copies) compute(ctx context.Context, requests ...schedule.Request) ([]schedule.Result, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	streams, err := cs.submit(ctx, requests...)
	if err != nil {
		return nil, err
	}
	results := make([]schedule.Result, len(streams))
	var readers errgroup.Group // one for each, since it is the reader that moves a stream
	for i, s := range streams {
		readers.Go(func() (err error) {
			for more := true; more; {
				_, more = s.Next()
			}
			if results[i], err = s.Result(); err != nil {
				cancel(err)
			}
			return err
		})
	}
	return results, readers.Wait()
}

// balance moves each sequence that another copy would finish sooner, the newest first.
func (cs *copies) balance() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	live := cs.live()
	if len(live) == 1 {
		return
	}
	var plans []*split.Plan
	for _, c := range live {
		plans = append(plans, c.program.Plan())
	}
	for i, speed := range split.Speeds(plans) {
		live[i].speed = speed
	}
	for _, s := range slices.SortedFunc(maps.Keys(cs.streams), func(a, b *stream) int { return cmp.Compare(b.number, a.number) }) {
		if s.moving || s.endsSoon() {
			continue
		}
		if better := s.choose(live); better != s.home {
			s.assign(better)
			s.moving = true
			s.current.Stop()
		}
	}
}

// sweep closes the copies that have retired, and returns their number.
func (cs *copies) sweep() (closed int) {
	cs.mu.Lock()
	all := slices.Clone(cs.replicas)
	cs.mu.Unlock()
	for _, c := range all {
		if !c.retired() {
			continue
		}
		c.close()
		cs.mu.Lock()
		cs.replicas = slices.DeleteFunc(cs.replicas, func(other *replica) bool { return other == c })
		cs.past.AddWork(c.engine.Stats())
		cs.pastRecoveries += c.program.Stats().Recoveries
		cs.mu.Unlock()
		closed++
	}
	return closed
}

func (c *replica) close() {
	if c.engine.Close(); c.program != nil {
		_ = c.program.Close() // it only frees memory
	}
}

// close must not overlap add or sweep.
func (cs *copies) close() {
	for _, c := range cs.replicas {
		c.close()
	}
}

func (cs *copies) stats() (stats schedule.Stats, recoveries int64) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	stats, recoveries = cs.past, cs.pastRecoveries
	for _, c := range cs.replicas {
		own := c.engine.Stats()
		if stats.AddWork(own); c.program != nil {
			recoveries += c.program.Stats().Recoveries
		}
		if !c.retired() {
			stats.Running, stats.Pages, stats.PagesUsed = stats.Running+own.Running, stats.Pages+own.Pages, stats.PagesUsed+own.PagesUsed
			stats.Unmirrored += own.Unmirrored
		}
	}
	stats.Running = min(stats.Running, len(cs.streams))
	stats.Waiting = len(cs.streams) - stats.Running
	return stats, recoveries
}

// Copy is one copy of a model on a cluster, at one moment.
type Copy struct {
	Program *cluster.Program
	schedule.Stats
}

// Copies lists those of a model on a cluster, oldest first. It is nil for any other model.
func (r *Runner) Copies() (all []Copy) {
	if r.copies == nil {
		return nil
	}
	for _, c := range r.copies.snapshot() {
		if c.program != nil {
			all = append(all, Copy{c.program, c.engine.Stats()})
		}
	}
	return all
}

// Program is that of the oldest copy, or nil unless the model was loaded on a cluster.
func (r *Runner) Program() *cluster.Program {
	if r.copies == nil {
		return nil
	}
	return r.copies.snapshot()[0].program
}

// ExtraSlots is the slots that its copies have, besides the first's.
func (r *Runner) ExtraSlots() int { return (len(r.copies.snapshot()) - 1) * r.Network.Limits.Sequences }

// Stats is the load of all the model's copies, and its work since it was loaded.
func (r *Runner) Stats() schedule.Stats {
	stats, _ := r.copies.stats()
	return stats
}

// Recoveries counts the times that the model's work moved off a worker that was lost or leaving.
func (r *Runner) Recoveries() int64 {
	_, recoveries := r.copies.stats()
	return recoveries
}
