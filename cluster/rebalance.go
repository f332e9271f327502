package cluster

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/weft/weft/split"
)

// maxEarlierPlans is how many of the plans that losses have ended are remembered.
const maxEarlierPlans = 4

// rebalancer moves a program to a better plan when workers join or return.
type rebalancer struct {
	program *Program
	pace    pace
	// founders are the workers that were there when the program was loaded.
	founders []*peer
	// current is the deployment at the last look, and earlier has the plans that losses ended.
	current *deployment
	earlier []*split.Plan
	// weighed is the newcomers that current was last weighed against, and when.
	weighed   []string
	weighedAt time.Time
}

// startRebalancing watches for workers other than founders, until the program is closed.
func (p *Program) startRebalancing(founders []*peer) {
	after := cmp.Or(p.cluster.cfg.RebalanceAfter, DefaultRebalanceAfter)
	if after < 0 {
		return
	}
	r := &rebalancer{program: p, pace: pace{after: after}, founders: founders, current: p.current.Load()}
	p.traffic.age(time.Now(), 0)
	p.tasks.Go(func() {
		const looksPerWait = 10
		for sleep(p.ctx, max(after/looksPerWait, 10*time.Millisecond)) == nil {
			p.traffic.age(time.Now(), trafficRemembered*max(after, DefaultRebalanceAfter))
			r.look(time.Now())
		}
	})
}

func (r *rebalancer) look(now time.Time) {
	p := r.program
	if d := p.current.Load(); d != r.current {
		r.earlier = append(r.earlier[max(len(r.earlier)-maxEarlierPlans+1, 0):], r.current.plan)
		r.current, r.weighed = d, nil
	}
	// A plan that has ended, or is about to, is left to recovery.
	if r.current.plan.Parallel != split.Layers || r.current.ctx.Err() != nil || r.current.leaving.Err() != nil {
		return
	}
	newcomers := r.pace.admit(now, r.newcomers(), p.cluster.Events())
	// Planning takes processor time, and its answer changes only as traffic and memory do.
	if len(newcomers) == 0 || slices.Equal(newcomers, r.weighed) && now.Sub(r.weighedAt) < r.pace.after {
		return
	}
	r.weighed, r.weighedAt = newcomers, now
	table, err := r.survey(newcomers)
	if err != nil {
		return
	}
	situation := split.Situation{Current: r.current.plan, Earlier: r.earlier, Table: table.devices, Newcomers: newcomers, Traffic: p.traffic.recent()}
	if plan, reason := split.Rebalance(p.graph, situation); plan != nil {
		r.moveTo(plan, reason, table)
	}
}

// newcomers names the workers that came after the program was loaded, and have no part in it.
func (r *rebalancer) newcomers() (names []string) {
	for _, worker := range r.program.cluster.roster.living() {
		if !slices.Contains(r.founders, worker) && !r.current.has(worker) {
			names = append(names, worker.name)
		}
	}
	return names
}

// survey lists the devices that a move may use. It times no link, which would disturb
// the runs in progress and be disturbed by them.
func (r *rebalancer) survey(admitted []string) (deviceTable, error) {
	c, ctx := r.program.cluster, r.current.ctx
	table, err := c.survey(ctx)
	if err == nil && !c.cfg.Spread && slices.ContainsFunc(table.devices, func(d split.Device) bool { return d.Bandwidth == 0 }) {
		if _, err = c.Workers(ctx); err == nil { // which measures those that have not been
			table, err = c.survey(ctx)
		}
	}
	maps.DeleteFunc(table.peers, func(name string, worker *peer) bool {
		// Another release may have other kernels, and so other bits.
		otherRelease := func(s *participant) bool { return s.peer.welcome.Release != worker.welcome.Release }
		settled := slices.Contains(admitted, name) || slices.Contains(r.founders, worker)
		return !r.current.has(worker) && (!settled || r.program.leavesToACopy(name) || worker.links.unreliable() || slices.ContainsFunc(r.current.participants, otherRelease))
	})
	table.devices = slices.DeleteFunc(table.devices, func(d split.Device) bool { return table.peers[d.Worker] == nil })
	for i, d := range table.devices {
		table.devices[i].Link = table.peers[d.Worker].likelyLink()
	}
	return table, err
}

// likelyLink is the worker's link as it was measured, or else a usual one with its delay to here.
func (p *peer) likelyLink() split.Link {
	if link := p.link.Load(); link != nil {
		return *link
	}
	return split.Link{Latency: p.callerLink().Latency, Bandwidth: gigabit}
}

func (r *rebalancer) moveTo(plan *split.Plan, reason split.Reason, table deviceTable) {
	p := r.program
	m := &move{program: p, old: r.current, plan: plan, table: table, reason: reason}
	err := m.run()
	r.current, r.weighed = cmp.Or(m.live, r.current), nil
	switch {
	case err == nil:
		r.pace.lastMove, r.pace.failures = time.Now(), 0
		if reason == split.AsBefore {
			r.earlier = nil
		}
	case p.ctx.Err() != nil || m.stage == nil: // it never began
	case errors.Is(err, errGaveWay) || m.old.ctx.Err() != nil && m.live == nil: // through no fault of its own
		p.cluster.log.Debug("a move is put off", "reason", err)
		r.pace.lastMove = time.Now()
	default:
		p.cluster.log.Warn("a move failed, and the plan in use goes on", "reason", err)
		r.pace.lastMove, r.pace.failures = time.Now(), r.pace.failures+1
	}
}
