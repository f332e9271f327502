package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/split"
)

// restoration is where a state tensor that is not yet at its new home comes from.
type restoration struct {
	to, from holding
	pool     int
	replica  *replica // nil if a worker still has the tensor itself
}

// restoreState puts a mirrored program's state where plan needs it, from the workers
// that still have it or else from the replicas. If any tensor is on neither, all of the state is
// given up, since a block is of no use without all its layers. No deployment may be live.
func (p *Program) restoreState(ctx context.Context, plan *split.Plan, table deviceTable) error {
	m := p.mirror.Load()
	if m == nil {
		return nil
	}
	defer func() { p.blank = p.blank || m.ledger.hasLosses() }()
	all := needs(plan, table)
	wanted := homesOf(all)
	p.holdings.release(func(h holding) bool { return !wanted[h.home] && !h.state })
	steps, err := m.planRestore(plan, all)
	if err == nil {
		err = m.restore(ctx, steps)
	}
	switch {
	case err == nil:
		p.holdings.release(func(h holding) bool { return !wanted[h.home] })
	case isLoss(err) || ctx.Err() != nil:
		return err // the next plan may do better
	default:
		p.cluster.log.Info("the state cannot be restored, and will be computed again", "reason", err)
		m.ledger.loseAll()
		p.holdings.release(isState)
	}
	return nil
}

func (m *Mirror) planRestore(plan *split.Plan, all []need) (steps []restoration, err error) {
	// State from other shares would give later requests other tokens than a fresh cache does.
	if old := m.program.Plan(); (old.Parallel == split.Tensor || plan.Parallel == split.Tensor) && !split.SameBits(old, plan) {
		return nil, errors.New("tensors are now shared otherwise")
	}
	held := m.program.holdings
	for _, n := range all {
		if _, there := held.at(n.home); there || !n.state {
			continue
		}
		step := restoration{to: n.holding}
		var inBlocks, found bool
		if step.from, found = held.find(n.name); !found {
			if step.replica = m.replicaOf(n.name); step.replica == nil || step.replica.peer.ctx.Err() != nil {
				return nil, fmt.Errorf("%q has no mirror", n.name)
			}
			step.from = step.replica.holding
		}
		if step.pool, inBlocks = m.pool(n.node); !inBlocks || step.from.layout != n.layout {
			return nil, fmt.Errorf("worker %s lays out %q otherwise", n.peer.name, n.name)
		}
		steps = append(steps, step)
	}
	return steps, nil
}

func (m *Mirror) restore(ctx context.Context, steps []restoration) (err error) {
	// This comes first, so that no buffer is ever held with blocks that it lacks counted as live.
	for _, step := range steps {
		if step.replica != nil {
			m.ledger.keepOnly(step.replica)
		}
	}
	var fresh []holding
	defer func() {
		if err != nil {
			free(fresh)
		}
	}()
	var spans []span
	for _, step := range steps {
		if step.replica != nil && step.from.home == step.to.home {
			if len(m.detach(func(r *replica) bool { return r == step.replica })) == 0 {
				return errors.New("a mirror has just been given up")
			}
			m.program.holdings.add(step.from) // the replica becomes the state
			continue
		}
		if err := step.to.allocate(ctx); err != nil {
			return err
		}
		fresh = append(fresh, step.to)
		spans = append(spans, spansOf(step.from, step.to, m.pools[step.pool].Blocks, m.ledger.live(step.pool))...)
	}
	if err := newCopier(m.program.cluster).copy(ctx, spans); err != nil {
		return err
	}
	for _, h := range fresh {
		m.program.holdings.add(h)
	}
	if slices.ContainsFunc(steps, func(step restoration) bool { return step.replica != nil }) {
		m.program.cluster.log.Info("restored the state from its mirror", "copied_bytes", bytesOf(spans))
	}
	return nil
}
