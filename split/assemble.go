package split

import (
	"fmt"
	"strconv"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/shard"
)

// assembler builds each device's graph from its fragments. All keep the order of the
// original, and each sends what it owes before it waits, so none can deadlock.
type assembler struct {
	*sharing
	plan   *Plan
	prefix string
	parts  []rankBuilder       // by rank
	inputs map[*graph.Node]int // the transfer of each of the caller's
}

// rankBuilder is the part of one device.
type rankBuilder struct {
	*graph.Builder
	part    int
	split   int
	working bool        // the split has begun to compute, so a wait would end it
	owed    []*fragment // computed, and not yet sent
}

func (s *sharing) assemble() (*Plan, error) {
	a := &assembler{
		sharing: s, plan: &Plan{Parallel: Tensor, Seconds: s.seconds, Gathers: s.gathers()},
		prefix: portPrefix(s.graph), parts: make([]rankBuilder, len(s.members)), inputs: map[*graph.Node]int{},
	}
	for i, n := range s.graph.Nodes() {
		for _, p := range s.fragments[i] {
			// The other fragments are made when they are first read, to wait as late as can be.
			if p.way == computed && n.Op().Family() != graph.Leaf && n.Op() != graph.OpOutput || p.sent {
				a.tensorOf(p)
			}
		}
	}
	a.answer()
	a.plan.fractions, a.plan.teamSize = s.fractions, s.teams[0].size
	for rank := range a.parts {
		a.plan.seats = append(a.plan.seats, s.members[rank].String())
		if l := &a.parts[rank]; l.Builder != nil {
			a.send(l)
			if err := a.finish(l); err != nil {
				return nil, err
			}
		}
	}
	for i := range a.plan.Transfers {
		if t := &a.plan.Transfers[i]; t.Node == nil {
			t.Node = a.plan.Parts[t.From].Graph.Lookup(t.Name).Operands()[0]
		}
	}
	return a.plan.checked()
}

func (a *assembler) finish(l *rankBuilder) error {
	part := &a.plan.Parts[l.part]
	if err := part.finish(l.Builder); err != nil {
		return err
	}
	for _, n := range part.Graph.Nodes() {
		if lacking := part.Device.Lacks(n); lacking != "" {
			return fmt.Errorf("sharing tensors takes %s, which is %w %s", lacking, devices.ErrUnsupported, part.Device)
		}
	}
	return nil
}

// answer adds the graph's outputs, together so that they go as one message.
func (a *assembler) answer() {
	l, results := a.part(a.speaker()), make([]*graph.Tensor, len(a.graph.Outputs()))
	for i, n := range a.graph.Outputs() {
		if results[i] = a.tensorOf(a.fragments[n.Index()][0].sources[0]); !n.Dense() {
			results[i] = results[i].Copy(n.Type())
		}
	}
	for i, n := range a.graph.Outputs() {
		t := Transfer{Name: a.portName(), Node: n, From: l.part, To: []int{Caller}}
		a.plan.Transfers = append(a.plan.Transfers, t)
		l.Output(t.Name, results[i])
		a.note(l, n)
	}
}

func (a *assembler) portName() string { return a.prefix + strconv.Itoa(len(a.plan.Transfers)) }

func (a *assembler) part(rank int) *rankBuilder {
	l := &a.parts[rank]
	if l.Builder == nil {
		l.Builder, l.part = a.graph.Derive(), len(a.plan.Parts)
		a.plan.Parts = append(a.plan.Parts, Part{Device: a.members[rank]})
		a.beginSplit(l)
	}
	return l
}

func (a *assembler) beginSplit(l *rankBuilder) {
	l.split, l.working = len(a.plan.Splits), false
	a.plan.Splits = append(a.plan.Splits, Split{Part: l.part, Reason: "takes a share of each weight, by its speed and memory"})
}

func (a *assembler) note(l *rankBuilder, n *graph.Node) {
	s := &a.plan.Splits[l.split]
	if l.working = true; len(s.Nodes) == 0 || s.Nodes[len(s.Nodes)-1] != n {
		s.Nodes = append(s.Nodes, n)
	}
}

// tensorOf returns p in its device's graph, and adds it if it is not there yet.
func (a *assembler) tensorOf(p *fragment) *graph.Tensor {
	if p.tensor != nil {
		return p.tensor
	}
	l := a.part(p.rank)
	switch {
	case p.node.Op().Family() == graph.Leaf:
		p.tensor = a.declare(l, p)
	case p.way == computed:
		p.tensor = a.compute(l, p)
	case p.way == sliced:
		longer := p.sources[0]
		p.tensor = a.tensorOf(longer).Slice(p.span.axis, p.span.from-longer.span.from, p.span.count())
	default:
		p.tensor = a.merge(l, p)
	}
	if p.node.Op().Family() != graph.Leaf {
		a.note(l, p.node)
	}
	if p.sent {
		p.transfer, p.split, l.owed = len(a.plan.Transfers), l.split, append(l.owed, p)
		a.plan.Transfers = append(a.plan.Transfers, Transfer{Name: a.portName(), From: l.part})
	}
	return p.tensor
}

func (a *assembler) declare(l *rankBuilder, p *fragment) *graph.Tensor {
	n, shape := p.node, p.shape()
	switch {
	case n.Op() == graph.OpInput:
		if _, ok := a.inputs[n]; !ok {
			a.inputs[n] = len(a.plan.Transfers)
			a.plan.Transfers = append(a.plan.Transfers, Transfer{Name: a.portName(), Node: n, From: Caller})
		}
		t := &a.plan.Transfers[a.inputs[n]]
		t.To = append(t.To, l.part)
		return l.Input(t.Name, n.Type(), shape[:]...)
	case p.span == all:
		return l.Import(n)
	}
	// Buffers outlive a plan by their names, so a name says which share it is.
	name := fmt.Sprintf("%s[%d:%d-%d]", n.Name(), p.span.axis, p.span.from, p.span.to)
	if n.Op() == graph.OpState {
		return l.State(name, n.Type(), shape[:]...)
	}
	return l.Weight(name, shardOf(n, p.span), n.Type(), shape[:]...)
}

func shardOf(weight *graph.Node, s span) graph.Source {
	if weight.Source() == nil {
		return nil
	}
	bytes := func(length int64) int64 {
		return weight.Type().RowBytes(length * inside(weight.Shape(), s.axis))
	}
	stride := bytes(weight.Shape()[s.axis].Max())
	return shard.Source{Whole: weight.Source(), Start: bytes(s.from), Run: bytes(s.count()), Stride: stride, Count: weight.MaxBytes() / stride}
}

func (a *assembler) compute(l *rankBuilder, p *fragment) *graph.Tensor {
	n, attrs := p.node, p.node.Attrs()
	operands := make([]*graph.Tensor, 0, len(p.sources))
	for i, from := range p.sources {
		if from == nil {
			continue
		}
		x := a.tensorOf(from)
		if a.forms[n.Index()].kind == ranked {
			return from.values
		}
		if needed := a.needs(p, i); needed != from.span && needed.count() < x.Shape()[needed.axis].Max() {
			x = x.Slice(needed.axis, needed.from, needed.count())
		}
		operands = append(operands, x)
	}
	switch {
	case p.span == all:
	case len(operands) < len(p.sources): // a sum, of which this device has one term
		return operands[0]
	case p.span == term && a.forms[n.Index()].length > 0:
		return a.termOf(l, p, operands)
	case n.Op() == graph.OpReshape:
		shape := p.shape()
		attrs.Shape = shape[:]
	case n.Op() == graph.OpSlice && attrs.Axis == p.span.axis:
		return operands[0]
	case n.Op() == graph.OpSteer:
		attrs.Start += p.span.from
	}
	return l.Apply(n.Op(), attrs, operands...)
}

// receive returns a fragment on l's device, whichever device has computed it.
func (a *assembler) receive(l *rankBuilder, from *fragment) *graph.Tensor {
	x := a.tensorOf(from)
	if &a.parts[from.rank] == l {
		return x
	}
	t, s := &a.plan.Transfers[from.transfer], &a.plan.Splits[l.split]
	t.To, s.Needs = append(t.To, l.part), append(s.Needs, from.split)
	shape := x.Shape()
	return l.Input(t.Name, x.Type(), shape[:]...)
}

// send adds the outputs that l owes, together so that they go as one message.
func (a *assembler) send(l *rankBuilder) {
	for _, p := range l.owed {
		l.Output(a.plan.Transfers[p.transfer].Name, p.tensor)
	}
	l.owed = l.owed[:0]
}
