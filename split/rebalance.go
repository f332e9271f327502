package split

import (
	"cmp"
	"slices"

	"github.com/weft/weft/graph"
)

const (
	// clearGain is how much faster a plan must be predicted to be, to be moved to.
	clearGain = 1.25
	// tolerableLoss is how much slower one stream may become, for the sake of a pipeline.
	tolerableLoss = 1.15
	// leastSaving is the seconds that a pipeline must have been able to save, so that
	// one short prompt moves nothing.
	leastSaving = 1.0
)

// Situation is what [Rebalance] decides by.
type Situation struct {
	// Current is the plan in use, and Earlier has those that losses ended, oldest first.
	Current *Plan
	Earlier []*Plan
	// Table has the devices that may be used, Current's among them. Their FreeMemory is
	// what is free while Current runs.
	Table []Device
	// Newcomers names the workers in Table that have come since the graph was loaded.
	Newcomers []string
	// Traffic is the runs of late.
	Traffic []Traffic
}

// Reason is why a plan is better than the one in use.
type Reason string

// The reasons to move.
const (
	ForOneStream Reason = "it is faster for one stream"
	ForTraffic   Reason = "a pipeline is faster for the prompts and clients of late"
	AsBefore     Reason = "it is the faster plan from before a loss"
	ForSpread    Reason = "every worker is to take a share"
)

// Rebalance returns a plan that gives a share to a newcomer and is clearly better than
// the one in use, or nil. The plan has the same bits and pins, and its weights can be
// loaded while the one in use still runs.
func Rebalance(g *graph.Graph, s Situation) (*Plan, Reason) {
	if s.Current.Parallel != Layers || slices.ContainsFunc(s.Current.Parts, func(p Part) bool { return rowOf(s.Table, p.Device.String()) < 0 }) {
		return nil, ""
	}
	b := newBalancer(g, s)
	if len(b.newcomers) == 0 {
		return nil, ""
	}
	recut := recutting{graph: g, from: s.Current, pins: s.Current.opts.Pins}
	var earlier, fresh []*Plan
	for _, plan := range s.Earlier {
		back := recut
		back.keep = plan
		earlier = b.add(earlier, back.over(b.table))
	}
	wide := recut
	wide.spread = true
	for count := 1; count < 2*len(b.newcomers); count *= 2 {
		fresh = b.add(fresh, wide.over(b.widened(min(count, len(b.newcomers)))))
	}
	if s.Current.opts.Spread {
		return b.widest(slices.Concat(earlier, fresh))
	}
	return b.fastest(earlier, append(b.add(nil, recut.over(b.table)), fresh...))
}

// balancer holds what one decision needs.
type balancer struct {
	Situation
	// table is Table with steady speeds, and with what Current holds counted as free.
	table []Device
	// inUse and newcomers are its rows: the first in Current's order, the second fastest first.
	inUse, newcomers []Device
	ones, largest    []int64
}

func newBalancer(g *graph.Graph, s Situation) *balancer {
	b := &balancer{Situation: s, table: slices.Clone(s.Table)}
	for _, param := range g.Params() {
		b.ones, b.largest = append(b.ones, 1), append(b.largest, param.Max)
	}
	// Devices of one make differ mostly in how busy they were when they measured themselves.
	for i, bandwidth := range evenOutMakes(s.Table) {
		d := &b.table[i]
		d.Bandwidth, d.Rates = bandwidth, nil
		for _, other := range s.Table {
			if sameMake(*d, other) && s.Table[i].Operations >= alikeIfSameMake*other.Operations {
				d.Operations = max(d.Operations, other.Operations)
			}
		}
	}
	for _, part := range s.Current.Parts {
		d := &b.table[rowOf(b.table, part.Device.String())]
		d.FreeMemory += part.Bytes()
		b.inUse = append(b.inUse, *d)
	}
	for _, d := range b.table {
		alike := slices.ContainsFunc(b.inUse, func(used Device) bool { return used.arithmetic() == d.arithmetic() })
		if alike && slices.Contains(s.Newcomers, d.Worker) && !s.Current.uses(d.Worker) {
			b.newcomers = append(b.newcomers, d)
		}
	}
	slices.SortStableFunc(b.newcomers, func(x, y Device) int { return cmp.Compare(y.Bandwidth, x.Bandwidth) })
	return b
}

func (p *Plan) uses(worker string) bool {
	return slices.ContainsFunc(p.Parts, func(part Part) bool { return part.Device.Worker == worker })
}

func (p *Plan) usesAllOf(other *Plan) bool {
	return !slices.ContainsFunc(other.Parts, func(part Part) bool { return !p.uses(part.Device.Worker) })
}

// widened is the devices in use with some newcomers in their midst, where they make
// the fewest layers pass from one old device to another.
func (b *balancer) widened(count int) []Device {
	return slices.Insert(slices.Clone(b.inUse), (len(b.inUse)+1)/2, b.newcomers[:count]...)
}

// add appends plan, which may be nil, if it has a newcomer and its weights and state fit
// beside Current's. Its scratch memory may take the place of Current's.
func (b *balancer) add(plans []*Plan, plan *Plan) []*Plan {
	if plan == nil || !slices.ContainsFunc(b.newcomers, func(d Device) bool { return plan.uses(d.Worker) }) {
		return plans
	}
	for _, part := range plan.Parts {
		need, held := part.WeightBytes+part.StateBytes, map[string]bool{}
		scratch := part.ScratchBytes
		for _, old := range b.Current.Parts {
			if old.Device.String() == part.Device.String() {
				scratch = max(scratch-old.ScratchBytes, 0)
				for _, name := range residentNames(old) {
					held[name] = true
				}
			}
		}
		for _, n := range part.Graph.Nodes() {
			if n.Resident() && held[n.Name()] {
				need -= n.HeldBytes()
			}
		}
		if need+scratch > b.Table[rowOf(b.Table, part.Device.String())].FreeMemory {
			return plans
		}
	}
	return append(plans, plan)
}

// widest takes the first of the plans that add the most devices and leave no worker out.
func (b *balancer) widest(plans []*Plan) (best *Plan, reason Reason) {
	for _, plan := range plans {
		if plan.usesAllOf(b.Current) && (best == nil || len(plan.Parts) > len(best.Parts)) {
			best, reason = plan, ForSpread
		}
	}
	return best, reason
}

// outlook is a plan's predicted seconds: for the smallest run, the largest, and the traffic.
type outlook struct{ single, full, traffic float64 }

func (b *balancer) outlookOf(plan *Plan) outlook {
	costs := newStageCosts(plan, b.table, b.ones)
	_, carrying := costs.work(b.ones)
	single := costs.hops + runOverhead
	for i, least := range costs.least {
		single += least + carrying[i]
	}
	return outlook{single: single, full: costs.seconds([]Traffic{{b.largest, 1, 1}}), traffic: costs.seconds(b.Traffic)}
}

// fastest takes the first plan with a reason, unless a later one is clearly better again.
// Earlier plans come first, since their weights are in the workers' caches.
func (b *balancer) fastest(earlier, fresh []*Plan) (best *Plan, reason Reason) {
	now := b.outlookOf(b.Current)
	if known(now.single) == 0 {
		return nil, ""
	}
	toBeat := now
	for i, plan := range slices.Concat(earlier, fresh) {
		next := b.outlookOf(plan)
		switch {
		case next.single > tolerableLoss*min(now.single, toBeat.single) || next.traffic > tolerableLoss*toBeat.traffic:
			continue
		case i < len(earlier) && (clearGain*next.single <= toBeat.single || clearGain*next.full <= toBeat.full):
			reason = AsBefore
		case clearGain*next.single <= toBeat.single:
			reason = ForOneStream
		case clearGain*next.traffic <= toBeat.traffic && now.traffic-next.traffic >= leastSaving:
			reason = ForTraffic
		default:
			continue
		}
		best, toBeat = plan, next
	}
	return best, reason
}
