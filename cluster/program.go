package cluster

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

// Inputs holds a run's inputs by name. Their shapes set the graph's parameters.
type Inputs = map[string]graph.Data

// Program is a graph that is loaded on workers. It is safe for concurrent use.
// Runs take effect in the order in which they start.
type Program struct {
	cluster  *Cluster
	graph    *graph.Graph
	stateful bool
	taps     *taps // nil unless it is watched

	ctx   context.Context // ends at Close
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup

	current    atomic.Pointer[deployment]
	mirror     atomic.Pointer[Mirror] // nil unless the state is mirrored
	failure    atomic.Pointer[error]
	recoveries atomic.Int64
	sent       atomic.Int64
	moves      atomic.Int64
	move       atomic.Pointer[move] // nil unless one is in progress
	traffic    trafficLog

	// turn is held to start a run or to replace the deployment, and guards the rest.
	turn     turn
	holdings *holdings
	hashes   *weightHashes
	// latest is the plan that the holdings were last loaded for, wholly or not.
	latest *split.Plan
	// blank is set from the loss of the state until a run has reported that.
	blank bool
	// waitedOut is set from the end of a vain wait for workers until a plan goes live.
	waitedOut bool
}

// Compile plans g and loads it. The sources of its weights must stay readable
// until the program is closed, since a lost worker's share is sent again. If their
// bytes have changed by then, runs fail with [graph.ErrSourceChanged].
func (c *Cluster) Compile(ctx context.Context, g *graph.Graph) (*Program, error) {
	defer c.TakeTurn(ctx, g)()
	p, err := c.compile(ctx, g)
	if errors.Is(err, errWrongHash) { // it may have been remembered, and is now forgotten
		return c.compile(ctx, g)
	}
	return p, err
}

func (c *Cluster) compile(ctx context.Context, g *graph.Graph) (*Program, error) {
	return c.compileBy(g, func(p *Program) error { return p.deployDespiteLosses(ctx, nil) })
}

// compileBy returns a new program, which deploy has loaded while holding its turn.
func (c *Cluster) compileBy(g *graph.Graph, deploy func(*Program) error) (*Program, error) {
	p := &Program{cluster: c, graph: g, turn: newTurn(), holdings: newHoldings(), hashes: newWeightHashes(c.memo)}
	p.stateful = slices.ContainsFunc(g.Nodes(), func(n *graph.Node) bool { return n.Op() == graph.OpState })
	p.ctx, p.stop = context.WithCancelCause(c.ctx)
	founders := c.roster.living()
	p.turn <- struct{}{}
	err := deploy(p)
	p.turn.give()
	if err != nil {
		_ = p.Close() // the first error is the one to tell
		return nil, err
	}
	p.startRebalancing(founders)
	return p, nil
}

// Plan is the plan in use.
func (p *Program) Plan() *split.Plan { return p.current.Load().plan }

// Depth is how many runs the plan in use can compute at once. Keeping that many
// started keeps all its workers busy.
func (p *Program) Depth() int { return p.current.Load().depth }

// Err is why the latest recovery failed, or nil if it did not. Each further run tries again.
func (p *Program) Err() error {
	if err := p.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Stats is what a program has been through.
type Stats struct {
	// Recoveries counts the times that it moved off a worker that was lost or leaving.
	Recoveries int64
	// Moves counts the times that it moved to a better plan, for a worker that joined or returned.
	Moves int64
	// SentBytes is the weights that crossed the network, because no cache had them.
	SentBytes int64
}

// Stats returns the figures so far.
func (p *Program) Stats() Stats {
	return Stats{Recoveries: p.recoveries.Load(), Moves: p.moves.Load(), SentBytes: p.sent.Load()}
}

// Close fails any runs in progress and frees the program's memory on the workers.
// A worker that does not hear of it frees that memory when the lease ends.
func (p *Program) Close() error {
	p.stop(ErrClosed)
	p.turn <- struct{}{}
	if d := p.current.Load(); d != nil {
		d.close()
	}
	p.holdings.release(func(holding) bool { return true })
	p.turn.give()
	p.tasks.Wait()
	p.cluster.copies.forget(p)
	return nil
}

// Run computes the graph once and returns its outputs in order. If it fails on
// one worker it is cancelled on the others, and may have changed some state.
func (p *Program) Run(ctx context.Context, inputs Inputs) ([]graph.Data, error) {
	return p.Start(ctx, inputs).Wait()
}

// Run is a run in progress.
type Run struct {
	program *Program
	ctx     context.Context
	inputs  Inputs
	params  []int64
	timed   bool
	mirror  *Mirror // that it was started by, if any
	writes  []Block
	attempt *attempt
	first   *attempt // which Abandon may read while Wait replaces attempt
	err     error
}

// Start begins a run and returns once its inputs are sent. Starting several
// before waiting keeps every worker of a pipeline busy. The inputs must not
// change until Wait returns.
//
// After [graph.ErrStateLost], wait for and discard every run that was started
// before the error was seen, and only then rebuild the state.
func (p *Program) Start(ctx context.Context, inputs Inputs) *Run { return p.start(ctx, inputs, false) }

func (p *Program) start(ctx context.Context, inputs Inputs, timed bool) *Run {
	r := &Run{program: p, ctx: ctx, inputs: inputs, timed: timed}
	if p.mirror.Load() != nil {
		r.err = errNotThroughMirror
		return r
	}
	return r.begin()
}

func (r *Run) begin() *Run {
	if r.params, r.err = r.program.graph.Bind(r.inputs); r.err == nil {
		r.launch()
	}
	r.first = r.attempt
	return r
}

// Abandon tells the workers to stop a run whose results are no longer wanted. It may have
// changed any part of the state that it writes. Wait must still be called, and may then return
// neither outputs nor an error. Abandon may be called during that.
func (r *Run) Abandon() {
	if r.first != nil {
		r.first.abandon()
	}
}

func (r *Run) launch() {
	p := r.program
	if r.err = p.turn.take(r.ctx); r.err != nil {
		return
	}
	defer p.turn.give()
	if r.err = context.Cause(p.ctx); r.err != nil {
		return
	}
	d := p.current.Load()
	if p.stateLost() {
		r.attempt = d.failedAttempt(graph.ErrStateLost)
		return
	}
	if log := p.cluster.log; log.Enabled(r.ctx, slog.LevelDebug) {
		log.Debug("a run starts", "params", r.params)
	}
	r.attempt, r.err = d.launch(r.ctx, r.inputs, r.params, r.timed)
	p.traffic.note(r.params, len(d.slots))
}

// stateLost reports whether state has been lost that the caller may still count on. The caller holds the turn.
func (p *Program) stateLost() bool {
	m := p.mirror.Load()
	return p.blank || m != nil && m.ledger.hasLosses()
}

// Wait returns the run's outputs in order. It must be called once.
func (r *Run) Wait() ([]graph.Data, error) {
	outputs, err := r.wait()
	if r.mirror != nil {
		r.mirror.ledger.endRun(r.writes, err != nil)
	}
	return outputs, err
}

func (r *Run) wait() ([]graph.Data, error) {
	for losses := 0; r.err == nil; losses++ {
		outputs, err := r.attempt.wait(r.ctx)
		if !recoverable(err) || losses == maxLossesInARow {
			return r.program.taps.drain(outputs), err
		}
		if r.err = r.program.recover(r.ctx, r.attempt.deployment, err); r.err == nil {
			r.launch()
		}
	}
	return nil, r.err
}
