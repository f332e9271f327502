package split

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/graph"
)

// emit turns the placement into splits, and builds each device's graph.
func (p *planner) emit() (*Plan, error) {
	e := emitter{planner: p, plan: &Plan{Parallel: Layers, homes: map[int]string{}}, splitOf: make([]int, p.graph.Len()), prefix: portPrefix(p.graph)}
	e.group()
	e.route()
	for i := range e.plan.Splits {
		e.build(i)
	}
	for i := range e.plan.Parts {
		if err := e.plan.Parts[i].finish(e.builders[i].Builder); err != nil {
			return nil, err
		}
	}
	e.plan.Seconds = e.predict()
	return e.plan, nil
}

type emitter struct {
	*planner
	plan    *Plan
	prefix  string
	splitOf []int // by task
	// By split: the tensors that it receives first, and by task: those that leave.
	receives [][]*graph.Node
	sends    map[*graph.Node][]*graph.Node
	builders []partBuilder
}

type partBuilder struct {
	*graph.Builder
	tensors map[*graph.Node]*graph.Tensor
}

// portPrefix starts the names of transfers, and none of g's own.
func portPrefix(g *graph.Graph) string {
	for n := 0; ; n++ {
		prefix := "@"
		if n > 0 {
			prefix = strconv.Itoa(n) + "@"
		}
		if !slices.ContainsFunc(g.Nodes(), func(n *graph.Node) bool { return strings.HasPrefix(n.Name(), prefix) }) {
			return prefix
		}
	}
}

func (e *emitter) port(n *graph.Node) string { return e.prefix + strconv.Itoa(n.Index()) }

// depths counts the hops on the longest way to each task. A device runs its
// tasks in that order, so none waits behind one that needs a later hop.
func (e *emitter) depths() []int {
	depth := make([]int, e.graph.Len())
	written := map[*graph.Node]bool{}
	for _, task := range e.tasks {
		if w := task.Written(); w != nil {
			written[w.Root()] = true
		}
	}
	touched := map[*graph.Node]int{} // keeps the reads and writes of one tensor in order
	for _, task := range e.tasks {
		i := task.Index()
		for _, operand := range task.Operands() {
			if base := e.base[operand.Index()]; isTask(base) {
				depth[i] = max(depth[i], depth[base.Index()]+boolToInt(e.device[base.Index()] != e.device[i]))
			}
			depth[i] = max(depth[i], touched[operand.Root()])
		}
		for _, operand := range task.Operands() {
			if written[operand.Root()] {
				touched[operand.Root()] = depth[i]
			}
		}
	}
	// A look-up that only a later stage reads waits for that stage, and is no split of its own.
	for _, task := range slices.Backward(e.tasks) {
		i, readers := task.Index(), e.readers[task.Index()]
		if op := task.Op(); op != graph.OpGetRows && op != graph.OpCopy || depth[i] > 0 || len(readers) != 1 {
			continue
		}
		changes := slices.ContainsFunc(task.Operands(), func(n *graph.Node) bool { return written[n.Root()] })
		if reader := readers[0].Index(); e.device[reader] == e.device[i] && !changes {
			depth[i] = depth[reader]
		}
	}
	return depth
}

// group makes a split of the tasks of each depth and device.
func (e *emitter) group() {
	depth := e.depths()
	compare := func(a, b *graph.Node) int {
		return cmp.Or(depth[a.Index()]-depth[b.Index()], e.device[a.Index()]-e.device[b.Index()])
	}
	partOf := map[int]int{}
	ordered := slices.SortedStableFunc(slices.Values(e.tasks), compare)
	for i, task := range ordered {
		d := e.device[task.Index()]
		if _, ok := partOf[d]; !ok {
			partOf[d] = len(e.plan.Parts)
			e.plan.Parts = append(e.plan.Parts, Part{Device: e.table[d]})
			e.builders = append(e.builders, partBuilder{e.graph.Derive(), map[*graph.Node]*graph.Tensor{}})
		}
		if i == 0 || compare(ordered[i-1], task) != 0 {
			e.plan.Splits = append(e.plan.Splits, Split{Part: partOf[d]})
		}
		last := len(e.plan.Splits) - 1
		e.splitOf[task.Index()] = last
		e.plan.Splits[last].Nodes = append(e.plan.Splits[last].Nodes, task)
		if e.isAnchor(task) {
			e.plan.homes[task.Index()] = e.table[d].String()
		}
	}
}

// route lists the transfers, and what each split receives and sends.
func (e *emitter) route() {
	e.receives, e.sends = make([][]*graph.Node, len(e.plan.Splits)), map[*graph.Node][]*graph.Node{}
	position := map[*graph.Node]int{}
	transfer := func(n *graph.Node, from, to int) (added bool) {
		if _, ok := position[n]; !ok {
			position[n] = len(e.plan.Transfers)
			e.plan.Transfers = append(e.plan.Transfers, Transfer{Name: e.port(n), Node: n, From: from})
			if from != Caller {
				e.sends[e.base[n.Index()]] = append(e.sends[e.base[n.Index()]], n)
			}
		}
		t := &e.plan.Transfers[position[n]]
		if added = !slices.Contains(t.To, to); added {
			t.To = append(t.To, to)
		}
		return added
	}
	for i := range e.plan.Splits {
		s := &e.plan.Splits[i]
		s.Reason = e.reasonFor(s.Nodes)
		for _, task := range s.Nodes {
			for _, operand := range task.Operands() {
				if n, from, ok := e.remote(operand, s); ok && transfer(n, from, s.Part) {
					e.receives[i] = append(e.receives[i], n)
				}
			}
			if task.Op() == graph.OpOutput {
				transfer(task, s.Part, Caller)
			}
		}
	}
}

// remote returns the tensor that must reach s for it to read operand, if any,
// and the part that sends it. It notes the dependency in s.
func (e *emitter) remote(operand *graph.Node, s *Split) (n *graph.Node, from int, ok bool) {
	base := e.base[operand.Index()]
	if !isTask(base) {
		return base, Caller, base.Op() == graph.OpInput
	}
	source := e.splitOf[base.Index()]
	from = e.plan.Splits[source].Part
	if from != s.Part && !slices.Contains(s.Needs, source) {
		s.Needs = append(s.Needs, source)
	}
	return operand, from, from != s.Part
}

// build appends a split to its part's graph. Sends come together at the end, to
// go as one message, except of tensors that a later task could still change.
func (e *emitter) build(index int) {
	s := e.plan.Splits[index]
	b := e.builders[s.Part]
	for _, n := range e.receives[index] {
		shape := n.Shape()
		b.tensors[n] = b.Input(e.port(n), n.Type(), shape[:]...)
	}
	var pending []*graph.Node
	packed := map[*graph.Node]*graph.Tensor{}
	for _, task := range s.Nodes {
		for _, n := range e.sends[task] {
			value := n
			if n.Op() == graph.OpOutput {
				value = n.Operands()[0]
			}
			packed[n] = b.tensorOf(value)
			if value.Root().Op() == graph.OpState {
				b.Output(e.port(n), packed[n])
				continue
			}
			if !value.Dense() && value == n {
				packed[n] = packed[n].Copy(n.Type())
			}
			pending = append(pending, n)
		}
		if task.Op() != graph.OpOutput {
			b.tensorOf(task)
		}
	}
	for _, n := range pending {
		b.Output(e.port(n), packed[n])
	}
}

// tensorOf adds n to the part, with the leaves and aliases under it.
func (b partBuilder) tensorOf(n *graph.Node) *graph.Tensor {
	if b.tensors[n] == nil {
		operands := make([]*graph.Tensor, len(n.Operands()))
		for i, operand := range n.Operands() {
			operands[i] = b.tensorOf(operand)
		}
		b.tensors[n] = b.Import(n, operands...)
	}
	return b.tensors[n]
}

// finish gives the part its graph, and counts the memory that it needs.
func (p *Part) finish(b *graph.Builder) (err error) {
	if p.Graph, err = b.Build(); err != nil {
		return fmt.Errorf("the part for %s: %w", p.Device, err)
	}
	p.ScratchBytes = scratchFor(p.Graph) + p.Device.Reserve
	for _, n := range p.Graph.Nodes() {
		if n.Op() == graph.OpWeight {
			p.WeightBytes, p.DiskBytes = p.WeightBytes+n.HeldBytes(), p.DiskBytes+n.MaxBytes()-n.HeldBytes()
		} else if n.Op() == graph.OpState {
			p.StateBytes += n.MaxBytes()
		}
	}
	return nil
}
