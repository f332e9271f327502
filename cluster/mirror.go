package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/graph"
)

// Pool is some state tensors whose last axis counts the same blocks, such as the pages of an attention cache.
type Pool struct {
	Tensors []string
	Blocks  int
}

// Block is one step of the last axis, in all the tensors of a pool.
type Block struct {
	Pool  int
	Index int32
}

// Mirror copies blocks of a program's state to other workers in the background, so
// that the loss of a worker takes only the blocks that were not yet copied.
// It is safe for concurrent use.
type Mirror struct {
	program *Program
	pools   []Pool
	poolOf  map[string]int // by the name of a state tensor of the whole graph
	ledger  *ledger
	news    chan struct{} // there may be something to copy

	mu       sync.Mutex
	replicas map[string]*replica // by the name of a state tensor, or of a share of one
}

var errNotThroughMirror = errors.New("the program's state is mirrored, so its runs must be started by Mirror.Start")

// Mirror reserves memory on other workers for a copy of the state, where they have
// room, and looks for room again as workers come and go. That memory is given up to
// any plan of this cluster that needs it. Each state tensor must be in one of the pools.
//
// Call it before the first run, and start every run with [Mirror.Start]. Later calls
// return the same mirror. It returns nil if the cluster keeps no mirrors: see [Config.NoMirror].
func (p *Program) Mirror(ctx context.Context, pools []Pool) (*Mirror, error) {
	if p.cluster.whyNoMirrors() != "" {
		return nil, nil
	}
	m := &Mirror{program: p, pools: pools, poolOf: map[string]int{}, ledger: newLedger(pools), news: make(chan struct{}, 1), replicas: map[string]*replica{}}
	if err := m.indexPools(); err != nil {
		return nil, err
	}
	if err := p.turn.take(ctx); err != nil {
		return nil, err
	}
	defer p.turn.give()
	if err := context.Cause(p.ctx); err != nil || !p.mirror.CompareAndSwap(nil, m) {
		return p.mirror.Load(), err
	}
	p.cluster.mirrors.add(m)
	d := p.current.Load()
	reserved := m.reserve(ctx, d)
	m.follow(d)
	p.tasks.Go(func() { m.tend(reserved) })
	return m, nil
}

func (m *Mirror) indexPools() error {
	for i, pool := range m.pools {
		for _, name := range pool.Tensors {
			n := m.program.graph.Lookup(name)
			if n == nil || n.Op() != graph.OpState || pool.Blocks < 1 || n.MaxBytes()%int64(pool.Blocks) != 0 {
				return fmt.Errorf("the graph has no state %q of %d blocks", name, pool.Blocks)
			}
			m.poolOf[name] = i
		}
	}
	for _, n := range m.program.graph.Nodes() {
		if _, known := m.poolOf[n.Name()]; n.Op() == graph.OpState && !known {
			return fmt.Errorf("the state %q is in no pool", n.Name())
		}
	}
	return nil
}

// pool returns the pool of a state tensor or of a share of one. It reports false for a
// share that is cut between blocks, which cannot be mirrored.
func (m *Mirror) pool(state *graph.Node) (int, bool) {
	if pool, whole := m.poolOf[state.Name()]; whole {
		return pool, true
	}
	name := state.Name()[:max(strings.LastIndex(state.Name(), "["), 0)] // split names a share as in "cache[2:0-4]"
	pool, known := m.poolOf[name]
	if !known {
		return 0, false
	}
	whole := m.program.graph.Lookup(name).Shape().Max()
	last := len(whole) - 1
	for last > 0 && whole[last] == 1 {
		last--
	}
	return pool, m.pools[pool].Blocks == 1 || state.Shape().Max()[last] == int64(m.pools[pool].Blocks)
}

// Start is [Program.Start] for a run that changes no state but the given blocks.
//
// After any error, wait for every run that was started, and then call [Mirror.TakeLost].
// Until then, further runs fail with [graph.ErrStateLost].
func (m *Mirror) Start(ctx context.Context, inputs Inputs, writes []Block) *Run {
	r := &Run{program: m.program, ctx: ctx, inputs: inputs}
	if i := slices.IndexFunc(writes, func(b Block) bool { return !m.ledger.has(b) }); i >= 0 {
		r.err = fmt.Errorf("pool %d has no block %d", writes[i].Pool, writes[i].Index)
		return r
	}
	r.mirror, r.writes = m, writes
	m.ledger.beginWrite(writes)
	return r.begin()
}

// TakeLost returns the blocks that were lost, or written by a run that failed, since
// it was last called. Every other block holds what it held.
func (m *Mirror) TakeLost() []Block { return m.ledger.takeLost() }

// Want says which blocks are worth copying from now on, the most urgent first: those that are in use
// and not about to change. It returns the ones that have yet to be copied, and whether there is any mirror.
func (m *Mirror) Want(blocks []Block) (behind []Block, mirrored bool) {
	replicas := m.allReplicas()
	if behind = m.ledger.want(blocks, replicas); len(behind) > 0 {
		m.nudge()
	}
	return behind, len(replicas) > 0
}

func (m *Mirror) nudge() {
	select {
	case m.news <- struct{}{}:
	default:
	}
}

func (m *Mirror) allReplicas() []*replica {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.replicas))
}

func (m *Mirror) replicaOf(name string) *replica {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.replicas[name]
}

// writing tells the ledger that some ranges are written without a run, until done is called.
func (m *Mirror) writing(ranges []graph.StateRange) (done func()) {
	var blocks []Block
	for _, r := range ranges {
		pool := m.poolOf[r.Name]
		size := m.program.graph.Lookup(r.Name).MaxBytes() / int64(m.pools[pool].Blocks)
		for i := r.Offset / size; i*size < r.Offset+r.Size; i++ {
			blocks = append(blocks, Block{pool, int32(i)})
		}
	}
	m.ledger.beginWrite(blocks)
	return func() { m.ledger.endWrite(blocks) }
}

// follow copies from a deployment for as long as that lasts. Closing it waits for
// the copying, so nothing is writing to a replica while state is restored from it.
// The caller holds the program's turn.
func (m *Mirror) follow(d *deployment) {
	if d.ctx.Err() != nil {
		return
	}
	sources := m.sources(d)
	c := newCopier(m.program.cluster)
	d.tasks.Go(func() {
		for d.ctx.Err() == nil {
			start := time.Now()
			switch copied, err := m.copySome(d.ctx, c, sources); {
			case err != nil:
				m.program.cluster.log.Debug("mirroring failed, and will be tried again", "reason", err, "took", time.Since(start))
				_ = sleep(d.ctx, rosterRefresh)
			case !copied:
				select {
				case <-m.news:
				case <-d.ctx.Done():
				}
			}
		}
	})
}

// roundBytes is about the most that is copied before progress is recorded.
const roundBytes = 32 << 20

func (m *Mirror) copySome(ctx context.Context, c *copier, sources map[string]holding) (bool, error) {
	replicas := slices.DeleteFunc(m.allReplicas(), func(r *replica) bool { return !r.suits(sources[r.name]) })
	due := m.ledger.due(replicas, roundBytes)
	if len(due) == 0 {
		return false, nil
	}
	var spans []span
	for r, blocks := range due {
		spans = append(spans, spansOf(sources[r.name], r.holding, len(r.versions), blocks)...)
	}
	start := time.Now()
	if err := c.copy(ctx, spans); err != nil {
		return false, err
	}
	for r, blocks := range due {
		m.ledger.copied(r, blocks)
	}
	m.program.cluster.log.Debug("state is mirrored", "bytes", bytesOf(spans), "took", time.Since(start))
	return true, nil
}

// sources gives the buffer of each state tensor of a deployment, or the first of its copies.
func (m *Mirror) sources(d *deployment) map[string]holding {
	sources := map[string]holding{}
	for _, part := range slices.Backward(d.plan.Parts) {
		for _, n := range statesOf(part) {
			if h, held := m.program.holdings.at(home{d.peerNamed(part.Device.Worker), part.Device.Name, n.Name()}); held {
				sources[n.Name()] = h
			}
		}
	}
	return sources
}

// suits reports whether a replica can stand in for a buffer whose worker is lost.
func (r *replica) suits(source holding) bool {
	return r.peer.ctx.Err() == nil && r.peer != source.peer && r.layout == source.layout && r.size == source.size
}
