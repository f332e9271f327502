package split

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

// Device is a row of the table that a plan is made from. The plan may use all of
// its FreeMemory. Where a worker's CPU and accelerator share a memory, their rows hold
// shares of it, and the plan may move some from a Unified row to the CPU's.
type Device struct {
	devices.Info
	Worker string
	// Bandwidth is how fast it reads weights, in bytes a second; 0 if not known.
	Bandwidth float64
	// Rates has that figure for each type of weight for which it is known.
	Rates map[graph.Type]float64
	// Operations is its arithmetic in a second; 0 if not known.
	Operations float64
	// DiskBandwidth is how fast it reads the experts that are not in memory; 0 if not known.
	DiskBandwidth float64
	// Reserve is the memory that it needs for a program besides the arena.
	Reserve int64

	Host Host
	// Link is the way from its worker to another, and CallerLink to the caller.
	Link, CallerLink Link
}

// Host is the machine that a CPU device shares with those of other workers.
type Host struct {
	ID    string // empty if it shares none
	Cores []int  // those that the device may use
	// Bandwidth is how fast the host's CPU devices read when all do; 0 if not known.
	Bandwidth float64
}

// Link is what it costs to send a tensor. The zero value is free.
type Link struct {
	Latency   float64 // seconds, one way
	Bandwidth float64 // bytes a second; 0 if not known
}

// String is the device's full name, as a pin would give it.
func (d Device) String() string { return d.Worker + "/" + d.Name }

// Pin sends the tensors whose names match a pattern to a place.
type Pin struct {
	Pattern string // as in path.Match
	Place   string // as in graph.Builder.On
	// Label, if set, keeps the pin to graphs with that [graph.Graph.Label]. A pin without
	// one is for every graph, but need not match a tensor in one that has a label.
	Label string
}

// Options adjust planning.
type Options struct {
	Parallel Parallel
	// Spread uses every worker, not the fewest that fit.
	Spread bool
	// Streams is how many clients the graph may serve at once. If it is over 1, Auto weighs
	// them and long prompts too, and not only one stream.
	Streams int
	// Pins override the graph's own. The first that matches a name wins.
	Pins []Pin
	// Keep is an earlier plan of the same graph. Weights and state on devices
	// that are still in the table stay there, if the rest then fits.
	Keep *Plan
	// Follow has the layouts of other coordinators' plans with the same weights. The
	// plan is cut like the first that fits and agrees with the other options.
	Follow []*Layout
}

// Plan says what each device runs and what passes between them.
type Plan struct {
	// Parallel is Layers or Tensor.
	Parallel Parallel
	// Seconds is the predicted time of a run with every parameter at 1, such as
	// a token's at a short context. It is 0 if a device's speed is not known.
	Seconds float64
	// DiskSeconds is the part of that in which paged experts are read.
	DiskSeconds float64
	// Splits are in an order that respects their dependencies.
	Splits []Split
	// Parts has an entry for each device in use, in the order of first use.
	Parts     []Part
	Transfers []Transfer
	// Gathers counts, in a plan by tensors, the nodes of each operation that has no
	// sharding rule. The devices exchange their shares of such a node's operands.
	Gathers map[graph.Op]int

	table []Device       // that it was planned over
	opts  Options        // that it was planned with, but for Keep
	homes map[int]string // a device's full name, by the index of a node that uses weights or state
	seats []string       // of a plan by tensors: the devices' full names, in the order of their shares

	// Of a plan by tensors: see Layout.
	fractions []float64
	teamSize  int
}

// Split is a run of nodes on one device that waits only at its start. Splits on
// different devices run at once unless one needs the other.
type Split struct {
	Part   int           // an index into the plan's Parts
	Nodes  []*graph.Node // of the graph that was planned
	Needs  []int         // the splits whose results it receives
	Reason string        // why they are on that device, for people: the wording may change
}

// Part is all that one device does: its splits, joined into one graph whose
// inputs and outputs are the ends of transfers.
type Part struct {
	Device Device
	Graph  *graph.Graph
	// WeightBytes and StateBytes are the sizes of Graph's weights and state.
	WeightBytes, StateBytes int64
	// DiskBytes is the rest of its paged weights, which are not in memory.
	DiskBytes int64
	// ScratchBytes allows for the largest run's activations, and the device's Reserve.
	ScratchBytes int64
	// SharedBytes is the part of WeightBytes that another coordinator holds on the device
	// already, and OtherBytes all that its plan of the graph uses there. Package cluster
	// sets them, and counts SharedBytes in Device.FreeMemory.
	SharedBytes, OtherBytes int64
}

// Bytes is the memory that the part needs.
func (p Part) Bytes() int64 { return p.WeightBytes + p.StateBytes + p.ScratchBytes }

// SharesWeights reports whether most of p's weights are another coordinator's too.
func (p *Plan) SharesWeights() bool {
	var shared, all int64
	for _, part := range p.Parts {
		shared, all = shared+part.SharedBytes, all+part.WeightBytes
	}
	return 2*shared > all
}

// Caller stands for whoever runs the graph, at either end of a [Transfer].
const Caller = -1

// Transfer is a tensor that leaves or enters a device in every run.
type Transfer struct {
	Name string      // of the output and the inputs that carry it
	Node *graph.Node // of the graph that was planned; of the sender's if tensors are shared
	From int         // a part, or Caller if Node is an input
	To   []int       // parts, or Caller if Node is an output
}

// New plans g over the devices in table. Pins such as "#1" count workers in the
// order of their first rows.
func New(g *graph.Graph, table []Device, opts Options) (*Plan, error) {
	return withLending(table, func(table []Device) (*Plan, error) { return planOver(g, table, opts) })
}

func planOver(g *graph.Graph, table []Device, opts Options) (*Plan, error) {
	own := opts
	own.Pins = pinsFor(g, opts.Pins)
	p, err := planAsAsked(g, table, own)
	if err != nil && own.Parallel == Tensor && g.Label() != "" { // only the main graph must be one that can be shared
		p, err = byLayers(g, table, own)
	}
	if err == nil {
		p.table, p.opts = slices.Clone(table), opts
		p.opts.Keep, p.opts.Follow = nil, nil
	}
	return p, err
}

// Beside plans another graph in the same way, in the memory that p leaves.
func (p *Plan) Beside(g *graph.Graph) (*Plan, error) { return New(g, p.tableLeft(), p.opts) }

// tableLeft is the table that p was planned over, without the memory that p takes.
func (p *Plan) tableLeft() []Device {
	table := slices.Clone(p.table)
	for i, d := range table {
		for _, part := range p.Parts {
			if part.Device.String() == d.String() {
				table[i].FreeMemory = max(table[i].FreeMemory-part.Bytes(), 0)
			}
		}
	}
	return table
}

// CreditShared has [Plan.Beside] count as free the weights that other, a plan of the
// graph to go beside p, shares with another coordinator.
func (p *Plan) CreditShared(other *Plan) {
	for i, d := range p.table {
		for _, part := range other.Parts {
			if part.Device.String() == d.String() {
				p.table[i].FreeMemory += part.SharedBytes
			}
		}
	}
}

func planAsAsked(g *graph.Graph, table []Device, opts Options) (*Plan, error) {
	if len(table) == 0 {
		return nil, errors.New("there are no devices to run on: start a worker")
	}
	if plan := follow(g, table, opts); plan != nil {
		return plan, nil
	}
	switch opts.Parallel {
	case Auto:
		return choose(g, table, opts)
	case Layers:
		return byLayers(g, table, opts)
	case Tensor:
		return byTensors(g, table, opts)
	}
	return nil, fmt.Errorf("unknown %s", opts.Parallel)
}

func byLayers(g *graph.Graph, table []Device, opts Options) (*Plan, error) {
	if opts.Keep != nil && opts.Keep.Parallel != Layers {
		opts.Keep = nil
	}
	// When memory is short, give up the earlier plan, and then a hop.
	plan, err := attempt(g, table, opts, false)
	if isShort(err) && opts.Keep != nil {
		opts.Keep = nil
		plan, err = attempt(g, table, opts, false)
	}
	if isShort(err) {
		if thrifty, err := attempt(g, table, opts, true); err == nil {
			return thrifty, nil
		}
	}
	return plan, err
}

func isShort(err error) bool {
	_, short := errors.AsType[*FitError](err)
	return short
}

// attempt plans by layers. A part that is cut inside a layer may need more scratch
// than the whole graph does, and then a second try allows for that.
func attempt(g *graph.Graph, table []Device, opts Options, thrifty bool) (*Plan, error) {
	scratch := scratchFor(g)
	for again := true; ; again = false {
		p := newPlanner(g, table, opts)
		p.thrifty, p.scratch = thrifty, scratch
		plan, err := p.run()
		if err != nil {
			return nil, err
		}
		for _, part := range plan.Parts {
			scratch = max(scratch, part.ScratchBytes-part.Device.Reserve)
		}
		if plan, err = plan.checked(); err == nil || !again || scratch == p.scratch {
			return plan, err
		}
	}
}

func (p *planner) run() (*Plan, error) {
	if err := p.restrict(); err != nil {
		return nil, err
	}
	if err := p.placeAnchors(); err != nil {
		return nil, err
	}
	p.placeRest()
	return p.emit()
}

// checked returns p if each part fits its device.
func (p *Plan) checked() (*Plan, error) {
	for _, part := range p.Parts {
		if part.Bytes() > part.Device.FreeMemory {
			return nil, &FitError{Need: part.Bytes(), Devices: []Device{part.Device}}
		}
	}
	return p, nil
}

// DOT draws g, which must be the graph that was planned, with a box per split.
// Where tensors are shared, a node is in the box of the last device that has a share.
func (p *Plan) DOT(g *graph.Graph) string {
	labels := make([]string, g.Len())
	for i, s := range p.Splits {
		for _, n := range s.Nodes {
			labels[n.Index()] = splitLabel(i, p.Parts[s.Part].Device)
		}
	}
	return g.DOT(func(n *graph.Node) string { return labels[n.Index()] })
}

// rowOf finds a device by its full name, or returns -1.
func rowOf(table []Device, name string) int {
	return slices.IndexFunc(table, func(d Device) bool { return d.String() == name })
}
