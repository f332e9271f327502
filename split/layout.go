package split

import (
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// Layout is how a plan divides weights among devices, in a form that can travel.
// It applies to any graph with those weights, whatever the size of its state.
type Layout struct {
	Parallel Parallel
	Spread   bool
	// Devices has full names. In a plan by tensors they are in the order of their shares.
	Devices []string
	// Homes is for a plan by layers. For each weight and state, it gives the device of
	// each node that reads it before any other, in order, as an index into Devices.
	Homes map[string][]int
	// Fractions and TeamSize are for a plan by tensors: each device's share of the
	// weights, and the most devices that share one tensor.
	Fractions []float64
	TeamSize  int
}

// Layout returns p's layout. g must be the graph that was planned.
func (p *Plan) Layout(g *graph.Graph) *Layout {
	l := &Layout{Parallel: p.Parallel, Spread: p.opts.Spread}
	if p.Parallel == Tensor {
		l.Devices, l.Fractions, l.TeamSize = p.seats, p.fractions, p.teamSize
		return l
	}
	for _, part := range p.Parts {
		l.Devices = append(l.Devices, part.Device.String())
	}
	l.Homes = map[string][]int{}
	for name, tasks := range anchorsByResident(g) {
		for _, task := range tasks {
			l.Homes[name] = append(l.Homes[name], slices.Index(l.Devices, p.homes[task.Index()]))
		}
	}
	return l
}

// anchorsByResident lists g's anchors under the name of the first weight or state
// that each reads. Unlike a node's index, that does not change with a model's options.
func anchorsByResident(g *graph.Graph) map[string][]*graph.Node {
	p, anchors := newPlanner(g, nil, Options{}), map[string][]*graph.Node{}
	for _, task := range p.tasks {
		for first := range p.residents(task) {
			anchors[first.Name()] = append(anchors[first.Name()], task)
			break
		}
	}
	return anchors
}

// follow plans by the first of opts.Follow that can be followed, or returns nil.
func follow(g *graph.Graph, table []Device, opts Options) *Plan {
	for _, l := range opts.Follow {
		members := l.members(table)
		if members == nil || !l.suits(opts) {
			continue
		}
		var plan *Plan
		var err error
		if l.Parallel == Tensor {
			plan, err = l.byTensors(g, members, opts)
		} else {
			kept := opts
			kept.Keep = l.asEarlierPlan(g, table, opts.Keep)
			plan, err = attempt(g, table, kept, false)
		}
		if err == nil {
			return plan
		}
	}
	return nil
}

// members returns the rows of l's devices, or nil unless each has one of its own.
func (l *Layout) members(table []Device) (members []Device) {
	for rank, name := range l.Devices {
		i := rowOf(table, name)
		if i < 0 || slices.Index(l.Devices, name) != rank {
			return nil
		}
		members = append(members, table[i])
	}
	return members
}

// suits reports whether l is whole, and does not go against what was asked for.
func (l *Layout) suits(opts Options) bool {
	if opts.Parallel != Auto && opts.Parallel != l.Parallel || opts.Spread && !l.Spread || opts.Keep != nil && opts.Keep.Parallel != l.Parallel {
		return false
	}
	if l.Parallel != Tensor {
		return l.Parallel == Layers
	}
	var total float64
	for _, fraction := range l.Fractions {
		total += math.Abs(fraction)
	}
	return len(l.Devices) > 1 && len(l.Fractions) == len(l.Devices) && slices.Min(l.Fractions) > 0 && math.Abs(total-1) < 1e-6 &&
		l.TeamSize > 0 && l.TeamSize <= maxTeam
}

// asEarlierPlan returns l as a plan to keep. What own, which may be nil, has on
// devices that are still there stays, since its state is there too.
func (l *Layout) asEarlierPlan(g *graph.Graph, table []Device, own *Plan) *Plan {
	homes := map[int]string{}
	for name, tasks := range anchorsByResident(g) {
		for i, d := range l.Homes[name] {
			if i < len(tasks) && d >= 0 && d < len(l.Devices) {
				homes[tasks[i].Index()] = l.Devices[d]
			}
		}
	}
	if own != nil {
		for task, home := range own.homes {
			if rowOf(table, home) >= 0 {
				homes[task] = home
			}
		}
	}
	return &Plan{Parallel: Layers, homes: homes}
}

func (l *Layout) byTensors(g *graph.Graph, members []Device, opts Options) (*Plan, error) {
	a, err := analyseFor(g, members, opts)
	if err != nil {
		return nil, err
	}
	s := formTeams(a, members, l.TeamSize)
	s.fractions = l.Fractions
	s.demand()
	s.seconds = s.predict()
	return s.assemble()
}

// Following plans g by the first of some layouts that fits and agrees with the options, or returns nil.
func Following(g *graph.Graph, table []Device, opts Options, layouts []*Layout) *Plan {
	own := opts
	own.Pins, own.Follow = pinsFor(g, opts.Pins), layouts
	p := follow(g, table, own)
	if p != nil {
		p.table, p.opts = slices.Clone(table), opts
	}
	return p
}
