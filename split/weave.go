package split

import (
	"fmt"
	"strconv"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/shard"
)

// weaver builds each device's graph from its pieces. All keep the order of the
// original, and each sends what it owes before it waits, so none can deadlock.
type weaver struct {
	*sharing
	plan   *Plan
	prefix string
	looms  []loom              // by rank
	inputs map[*graph.Node]int // the transfer of each of the caller's
}

// loom is the part of one device.
type loom struct {
	*graph.Builder
	part    int
	split   int
	working bool     // the split has begun to compute, so a wait would end it
	owed    []*piece // computed, and not yet sent
}

func (s *sharing) weave() (*Plan, error) {
	w := &weaver{
		sharing: s, plan: &Plan{Parallel: Tensor, Seconds: s.seconds, Gathers: s.gathers()},
		prefix: portPrefix(s.graph), looms: make([]loom, len(s.members)), inputs: map[*graph.Node]int{},
	}
	for i, n := range s.graph.Nodes() {
		for _, p := range s.pieces[i] {
			// The other pieces are made when they are first read, to wait as late as can be.
			if p.way == computed && n.Op().Family() != graph.Leaf && n.Op() != graph.OpOutput || p.sent {
				w.tensorOf(p)
			}
		}
	}
	w.answer()
	for rank := range w.looms {
		w.plan.seats = append(w.plan.seats, s.members[rank].String())
		if l := &w.looms[rank]; l.Builder != nil {
			w.send(l)
			if err := w.finish(l); err != nil {
				return nil, err
			}
		}
	}
	for i := range w.plan.Transfers {
		if t := &w.plan.Transfers[i]; t.Node == nil {
			t.Node = w.plan.Parts[t.From].Graph.Lookup(t.Name).Operands()[0]
		}
	}
	return w.plan.checked()
}

func (w *weaver) finish(l *loom) error {
	part := &w.plan.Parts[l.part]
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
func (w *weaver) answer() {
	l, results := w.loom(w.speaker()), make([]*graph.Tensor, len(w.graph.Outputs()))
	for i, n := range w.graph.Outputs() {
		if results[i] = w.tensorOf(w.pieces[n.Index()][0].sources[0]); !n.Dense() {
			results[i] = results[i].Copy(n.Type())
		}
	}
	for i, n := range w.graph.Outputs() {
		t := Transfer{Name: w.portName(), Node: n, From: l.part, To: []int{Caller}}
		w.plan.Transfers = append(w.plan.Transfers, t)
		l.Output(t.Name, results[i])
		w.note(l, n)
	}
}

func (w *weaver) portName() string { return w.prefix + strconv.Itoa(len(w.plan.Transfers)) }

func (w *weaver) loom(rank int) *loom {
	l := &w.looms[rank]
	if l.Builder == nil {
		l.Builder, l.part = w.graph.Derive(), len(w.plan.Parts)
		w.plan.Parts = append(w.plan.Parts, Part{Device: w.members[rank]})
		w.beginSplit(l)
	}
	return l
}

func (w *weaver) beginSplit(l *loom) {
	l.split, l.working = len(w.plan.Splits), false
	w.plan.Splits = append(w.plan.Splits, Split{Part: l.part, Reason: "takes a share of each weight, by its speed and memory"})
}

func (w *weaver) note(l *loom, n *graph.Node) {
	s := &w.plan.Splits[l.split]
	if l.working = true; len(s.Nodes) == 0 || s.Nodes[len(s.Nodes)-1] != n {
		s.Nodes = append(s.Nodes, n)
	}
}

// tensorOf returns p in its device's graph, and adds it if it is not there yet.
func (w *weaver) tensorOf(p *piece) *graph.Tensor {
	if p.tensor != nil {
		return p.tensor
	}
	l := w.loom(p.rank)
	switch {
	case p.node.Op().Family() == graph.Leaf:
		p.tensor = w.declare(l, p)
	case p.way == computed:
		p.tensor = w.compute(l, p)
	case p.way == sliced:
		longer := p.sources[0]
		p.tensor = w.tensorOf(longer).Slice(p.span.axis, p.span.from-longer.span.from, p.span.count())
	default:
		p.tensor = w.merge(l, p)
	}
	if p.node.Op().Family() != graph.Leaf {
		w.note(l, p.node)
	}
	if p.sent {
		p.transfer, p.split, l.owed = len(w.plan.Transfers), l.split, append(l.owed, p)
		w.plan.Transfers = append(w.plan.Transfers, Transfer{Name: w.portName(), From: l.part})
	}
	return p.tensor
}

func (w *weaver) declare(l *loom, p *piece) *graph.Tensor {
	n, shape := p.node, p.shape()
	switch {
	case n.Op() == graph.OpInput:
		if _, ok := w.inputs[n]; !ok {
			w.inputs[n] = len(w.plan.Transfers)
			w.plan.Transfers = append(w.plan.Transfers, Transfer{Name: w.portName(), Node: n, From: Caller})
		}
		t := &w.plan.Transfers[w.inputs[n]]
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

func (w *weaver) compute(l *loom, p *piece) *graph.Tensor {
	n, attrs := p.node, p.node.Attrs()
	operands := make([]*graph.Tensor, 0, len(p.sources))
	for i, from := range p.sources {
		if from == nil {
			continue
		}
		x := w.tensorOf(from)
		if w.forms[n.Index()].kind == ranked {
			return from.values
		}
		if needed := w.needs(p, i); needed != from.span && needed.count() < x.Shape()[needed.axis].Max() {
			x = x.Slice(needed.axis, needed.from, needed.count())
		}
		operands = append(operands, x)
	}
	switch {
	case p.span == all:
	case len(operands) < len(p.sources): // a sum, of which this device has one term
		return operands[0]
	case p.span == term && w.forms[n.Index()].length > 0:
		return w.termOf(l, p, operands)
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

// receive returns a piece on l's device, whichever device has computed it.
func (w *weaver) receive(l *loom, from *piece) *graph.Tensor {
	x := w.tensorOf(from)
	if &w.looms[from.rank] == l {
		return x
	}
	t, s := &w.plan.Transfers[from.transfer], &w.plan.Splits[l.split]
	t.To, s.Needs = append(t.To, l.part), append(s.Needs, from.split)
	shape := x.Shape()
	return l.Input(t.Name, x.Type(), shape[:]...)
}

// send adds the outputs that l owes, together so that they go as one message.
func (w *weaver) send(l *loom) {
	for _, p := range l.owed {
		l.Output(w.plan.Transfers[p.transfer].Name, p.tensor)
	}
	l.owed = l.owed[:0]
}
