package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/split"
)

// maxLossesInARow stops a run that brings down whatever it is given to.
const maxLossesInARow = 8

// recoverable reports whether a new deployment would mend a run's error.
func recoverable(err error) bool {
	return isLoss(err) || errors.Is(err, graph.ErrStateLost) || errors.Is(err, errReplaced)
}

var errReplaced = errors.New("the program has moved to other workers")

// recover replaces a deployment that has failed, unless another run has. It
// returns nil if the run can simply be repeated.
func (p *Program) recover(ctx context.Context, failed *deployment, cause error) error {
	if err := p.turn.take(ctx); err != nil {
		return err
	}
	defer p.turn.give()
	if err := context.Cause(p.ctx); err != nil {
		return err
	}
	// A run from an earlier deployment must not answer for a later loss of state.
	latest := p.current.Load() == failed
	if latest && failed.ctx.Err() != nil {
		failed.close()
		if cause = failed.diagnose(ctx); p.cluster.copies.retire(p, cause) {
			return ErrRetired
		}
		if err := p.deployDespiteLosses(ctx, cause); err != nil {
			if ctx.Err() == nil {
				p.failure.Store(&err)
			}
			return err
		}
	}
	if !p.stateful {
		return nil
	}
	p.blank = p.blank && !latest
	if errors.Is(cause, graph.ErrStateLost) {
		return cause
	}
	return fmt.Errorf("%w: %w", graph.ErrStateLost, cause)
}

// diagnose returns why the deployment failed. A broken link is often the first
// sign of a dead worker, and is held against its sender only if all are alive.
func (d *deployment) diagnose(ctx context.Context) error {
	cause := context.Cause(d.ctx)
	loss, ok := errors.AsType[*lossError](cause)
	if !ok || loss.sender == nil {
		return cause
	}
	for _, s := range d.participants {
		if _, err := s.peer.call(ctx, protocol.Request{Describe: &protocol.Describe{}}); isLoss(err) {
			return err
		}
	}
	loss.sender.links.broke()
	return cause
}

// deployDespiteLosses plans and loads until that works. After a loss, which may
// be passed in, it waits for workers if those that are left will not do.
func (p *Program) deployDespiteLosses(ctx context.Context, loss error) error {
	ctx, cancel := within(ctx, p.ctx)
	defer cancel()
	if p.Err() == nil { // else this loss has been counted
		p.countRecovery(loss)
	}
	for attempts := 0; ; attempts++ {
		if p.mirror.Load() == nil {
			p.holdings.release(isState)
		}
		err := p.deployOnce(ctx, loss)
		switch _, planless := errors.AsType[*planError](err); {
		case planless || attempts == maxLossesInARow:
			return err
		case isLoss(err):
			loss = err
			p.countRecovery(loss)
		case errors.Is(err, devices.ErrOutOfMemory):
			if err := p.makeWay(ctx, err, attempts); err != nil {
				return err
			}
		default:
			return err
		}
	}
}

func (p *Program) countRecovery(cause error) {
	if cause != nil {
		p.cluster.log.Warn("planning again", "reason", cause)
		p.recoveries.Add(1)
	}
}

// makeWay gives up a plan whose memory another coordinator took after the
// survey. Two that each held half of what they need would both fail, so it frees
// everything, and pauses for a random time so that one goes first.
func (p *Program) makeWay(ctx context.Context, cause error, attempts int) error {
	p.cluster.log.Info("another client took the memory that was planned on", "reason", cause)
	p.holdings.release(func(holding) bool { return true })
	p.latest = nil
	p.cluster.evictAllCopies()
	return sleep(ctx, rand.N(time.Duration(attempts+1)*rosterRefresh))
}

// waitDeadline is when a wait for workers that begins now ends. It is never at once,
// since a worker that was only stalled, or whose device was reset, is soon back.
func (c *Cluster) waitDeadline() time.Time { return time.Now().Add(max(c.cfg.Wait, 4*rosterRefresh)) }

// isPast reports whether a wait for workers is over. It goes on for a local worker that is starting again.
func (c *Cluster) isPast(deadline time.Time) bool {
	return time.Now().After(deadline) && !c.children.Returning(c.cfg.Timeout)
}

func (p *Program) deployOnce(ctx context.Context, loss error) error {
	c := p.cluster
	deadline := c.waitDeadline()
	for told := false; ; told = true {
		err := p.planAndLoad(ctx)
		failure, planless := errors.AsType[*planError](err)
		if !planless || loss == nil && !errors.Is(err, ErrNoWorkers) {
			return err
		}
		// Runs that queued behind a wait must not each wait again.
		if p.waitedOut = p.waitedOut || c.isPast(deadline); p.waitedOut {
			if loss == nil {
				return err
			}
			return &planError{fmt.Errorf("%w, and %w: %w", loss, ErrTooFewWorkers, failure.error)}
		}
		if !told && c.cfg.Wait > 0 {
			c.log.Warn("waiting for a worker to join", "for", c.cfg.Wait, "reason", failure)
		}
		p.holdings.release(isOnLeaver)
		if err := sleep(ctx, rosterRefresh); err != nil {
			return err
		}
	}
}

// planError says that no plan exists for the workers that there are.
type planError struct{ error }

func (e *planError) Unwrap() error { return e.error }

func (p *Program) planAndLoad(ctx context.Context) error {
	if err := p.cluster.placing.take(ctx); err != nil {
		return err
	}
	defer p.cluster.placing.give()
	plan, table, err := p.replan(ctx)
	if err != nil {
		return err
	}
	return p.install(ctx, plan, table)
}

// replan plans over the workers that are staying, counting what the program
// holds on them as free, and keeping weights where they are.
func (p *Program) replan(ctx context.Context) (*split.Plan, deviceTable, error) {
	table, err := p.cluster.surveyWithoutCopies(ctx, p)
	if err != nil {
		return nil, table, err
	}
	p.creditHoldings(&table)
	if old := p.current.Load(); old != nil {
		old.creditScratch(table)
	}
	plan, err := p.cluster.plan(ctx, p.graph, table, p.latest)
	if err != nil {
		return nil, table, &planError{err}
	}
	return plan, table, nil
}

// install makes plan the one in use.
func (p *Program) install(ctx context.Context, plan *split.Plan, table deviceTable) error {
	p.latest = plan
	p.cluster.log.Debug("loading a plan", "parallel", plan.Parallel, "workers", workersOf(plan))
	p.cluster.evictCopies(plan, table)
	if err := p.restoreState(ctx, plan, table); err != nil {
		return err
	}
	p.cluster.evictMirrors(plan, table)
	if err := p.load(ctx, plan, table); err != nil {
		return err
	}
	d, err := p.deploy(ctx, plan, table)
	if err != nil {
		return err
	}
	p.goLive(d)
	return nil
}

// goLive makes d the deployment in use. The caller holds the turn, and has closed any other.
func (p *Program) goLive(d *deployment) {
	p.current.Store(d)
	p.waitedOut = false
	p.failure.Store(nil)
	p.cluster.log.Debug("the plan is live")
	p.tasks.Go(func() { p.watchLeavers(d) })
	if m := p.mirror.Load(); m != nil {
		m.follow(d)
	}
}

func workersOf(plan *split.Plan) (names []string) {
	for _, part := range plan.Parts {
		if !slices.Contains(names, part.Device.Worker) {
			names = append(names, part.Device.Worker)
		}
	}
	return names
}
