package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/weft/weft/split"
)

// watchLeavers moves the program when one of d's workers asks to leave. While the
// rest cannot hold it, it runs on where it is.
func (p *Program) watchLeavers(d *deployment) {
	defer p.releaseLeavers(d)
	select {
	case <-d.leaving.Done():
	case <-d.ctx.Done():
		return
	}
	for told := false; d.ctx.Err() == nil && !p.cluster.copies.retire(p, context.Cause(d.leaving)); told = true {
		err := p.handOver(d)
		if _, planless := errors.AsType[*planError](err); !planless {
			return
		}
		if !told {
			p.cluster.log.Warn("a worker is leaving, and the rest cannot take over yet", "reason", err)
		}
		_ = sleep(d.ctx, 2*rosterRefresh)
	}
}

// releaseLeavers lets workers leave while an idle program has no plan that works.
// Only its next run makes one, and they would wait for that.
func (p *Program) releaseLeavers(ended *deployment) {
	for p.current.Load() == ended && sleep(p.ctx, rosterRefresh) == nil && p.turn.take(p.ctx) == nil {
		if p.current.Load() == ended && ended.ctx.Err() != nil {
			ended.close()
			p.holdings.release(isOnLeaver)
		}
		p.turn.give()
	}
}

// handOver replaces a working deployment between runs. If that fails half way,
// the next run finds the old one ended, and recovers.
func (p *Program) handOver(old *deployment) error {
	c := p.cluster
	if err := p.turn.take(old.ctx); err != nil {
		return err
	}
	defer p.turn.give()
	if err := c.placing.take(old.ctx); err != nil {
		return err
	}
	defer c.placing.give()
	plan, table, err := p.replan(old.ctx)
	if err != nil {
		return err
	}
	if _, err := old.settle(old.ctx); err != nil {
		return err
	}
	p.countRecovery(context.Cause(old.leaving))
	old.fail(errReplaced)
	old.close()
	if !p.canCarryState(plan, table) {
		p.holdings.release(isState)
		p.blank = true
	}
	if err = p.install(p.ctx, plan, table); err != nil && p.ctx.Err() == nil {
		c.log.Warn("the handover failed", "reason", err)
	}
	return err
}

// canCarryState reports whether all state would move between devices that lay
// it out alike.
func (p *Program) canCarryState(plan *split.Plan, table deviceTable) bool {
	return !slices.ContainsFunc(needs(plan, table), func(n need) bool {
		from, held := p.holdings.stateOf(n.node)
		return n.state && (!held || from.layout != n.layout)
	})
}
