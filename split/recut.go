package split

import (
	"slices"

	"github.com/weft/weft/graph"
)

// recutting asks for another plan with the bits of one by layers.
type recutting struct {
	graph *graph.Graph
	from  *Plan
	pins  []Pin
	// spread uses all the devices, and not the fewest that fit.
	spread bool
	// keep, if set, is a plan whose weights and state are to be where it had them.
	keep *Plan
}

// over plans over table, in the order of its rows, or returns nil if it cannot. Each
// task stays within the devices that compute as its present one does. A pinned task
// stays on that very device, since a newcomer may change what a pin such as "#1" means.
func (r recutting) over(table []Device) *Plan {
	for _, thrifty := range []bool{false, true} {
		p := newPlanner(r.graph, table, Options{Parallel: Layers, Spread: r.spread, Pins: pinsFor(r.graph, r.pins)})
		p.thrifty, p.scratch = thrifty, scratchFor(r.graph)
		for _, part := range r.from.Parts {
			p.scratch = max(p.scratch, part.ScratchBytes-part.Device.Reserve)
		}
		if !r.restrict(p) || !r.placeAnchors(p) {
			continue
		}
		p.placeRest()
		if plan, err := p.emit(); err == nil && SameBits(plan, r.from) {
			if _, err := plan.checked(); err == nil {
				plan.table, plan.opts = table, r.from.opts
				return plan
			}
		}
	}
	return nil
}

func (r recutting) restrict(p *planner) bool {
	pins, err := p.pinsByNode()
	if err != nil {
		return false
	}
	type choice struct {
		kernel
		was    *Device
		pinned bool
	}
	where, sets := r.from.devicesByTask(), map[choice][]int{}
	for _, task := range p.tasks {
		i := task.Index()
		p.pinned[i] = pins[i].place
		for resident := range p.residents(task) {
			if p.pinned[i] == "" {
				p.pinned[i] = pins[resident.Index()].place
			}
		}
		c := choice{kernelOf(task), where[i], p.pinned[i] != ""}
		if sets[c] == nil {
			sets[c] = p.where(func(d Device) bool {
				return d.String() == c.was.String() || !c.pinned && d.arithmetic() == c.was.arithmetic() && d.Supports(task)
			})
		}
		if p.allowed[i] = sets[c]; len(sets[c]) == 0 {
			return false
		}
	}
	return p.tieWriters() == nil
}

func (r recutting) placeAnchors(p *planner) bool {
	var followers []*graph.Node
	var kinds []string
	free := map[string][]*graph.Node{}
	for _, task := range p.tasks {
		i := task.Index()
		switch allowed := p.allowed[i]; {
		case !p.isAnchor(task):
		case p.leaderOf(task) != task:
			followers = append(followers, task)
		case r.keep != nil:
			at := slices.IndexFunc(allowed, func(d int) bool { return p.table[d].String() == r.keep.homes[i] })
			if at < 0 {
				return false
			}
			p.put(task, allowed[at], "where it was before a loss")
		case p.pinned[i] != "":
			p.put(task, allowed[0], "pinned to "+p.pinned[i])
		case len(allowed) == 1:
			p.put(task, allowed[0], "no other device gives the same bits")
		default:
			kind := p.table[allowed[0]].arithmetic()
			if free[kind] == nil {
				kinds = append(kinds, kind)
			}
			free[kind] = append(free[kind], task)
		}
	}
	c := newCutter(p)
	for _, kind := range kinds {
		if !c.assign(free[kind], p.where(func(d Device) bool { return d.arithmetic() == kind }), "") {
			return false
		}
	}
	for _, task := range followers {
		if d := p.device[p.leaderOf(task).Index()]; d != unplaced {
			p.put(task, d, "")
		}
	}
	return true
}
