package split

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/graph"
)

// Sharing tensors takes three passes. The first, here, gives each node a form,
// from its operands' by the rule of its operation. The second (demand.go) goes
// backwards, and finds which fragment of each node each device needs. The third
// (assemble.go) builds each device's graph from its fragments.

// kind is how a team of devices holds a tensor.
type kind int

const (
	whole   kind = iota // each device that needs it computes all of it
	cut                 // any span along one axis can be computed alone
	summed              // each device computes a term, and they add up to it
	reduced             // each device reduces a share of operand 0, and the results merge
	ranked              // it is the values that came with the indices of a reduced top_k
)

// form is a node's kind, and how the work for it may be shared out.
type form struct {
	kind kind
	// Shares are spans of an axis of this length: the node's own if it is cut, and
	// else an operand's. The length is 0 if the terms come from its operands' terms.
	axis   int
	length int64
	grain  int64 // must divide where a share starts
	group  int64 // had better divide that, or some work is done twice
	// narrow is the products behind a cut tensor that are not worth an exchange.
	narrow []*graph.Node
}

// span is a stretch of one axis of a tensor.
type span struct {
	axis     int
	from, to int64
}

var (
	all  = span{}
	term = span{axis: -1} // a device's own part of a summed or reduced node
)

func (s span) count() int64     { return s.to - s.from }
func (s span) on(axis int) span { return span{axis, s.from, s.to} }

// analysis is what is known of a graph before devices are chosen.
type analysis struct {
	graph  *graph.Graph
	forms  []form        // by node
	reads  []int         // by node
	reader []*graph.Node // by node: the last that reads it
	ones   []int64
	// indexes is set if the devices can compute indices, as it takes to share a
	// table's rows or to merge candidates.
	indexes bool
	// undivided is the products that stay whole although they could be cut.
	undivided map[*graph.Node]bool
	scratch   int64
	resident  int64 // the bytes of all weights and state
}

func analyse(g *graph.Graph, indexes bool) (*analysis, error) {
	if slices.ContainsFunc(g.Nodes(), (*graph.Node).Paged) {
		return nil, errors.New("some of its experts are read from disk")
	}
	a := &analysis{
		graph: g, forms: make([]form, g.Len()), reads: make([]int, g.Len()), reader: make([]*graph.Node, g.Len()),
		ones:    slices.Repeat([]int64{1}, len(g.Params())),
		indexes: indexes, undivided: map[*graph.Node]bool{}, scratch: scratchFor(g),
	}
	if err := a.survey(); err != nil {
		return nil, err
	}
	// A router's few scores are computed sooner than they are exchanged.
	if a.infer(); a.keepNarrowWhole() {
		a.infer()
	}
	if !slices.ContainsFunc(a.forms, func(f form) bool { return f.kind != whole }) {
		return nil, errors.New("it has no product with a weight that is large enough to share")
	}
	return a, nil
}

// survey adds up the weights and state, and refuses what cannot be shared.
func (a *analysis) survey() error {
	for _, n := range a.graph.Nodes() {
		if n.Pin() != "" {
			return fmt.Errorf("%s is pinned to one place", n)
		}
		if n.Resident() {
			a.resident += n.MaxBytes()
		}
		for _, operand := range n.Operands() {
			if operand.Op() == graph.OpState && !mayShare(n, operand, a.reads[operand.Index()]) {
				return fmt.Errorf("%s does not belong to one operation that keeps a cache or a recurrent state", operand)
			}
			a.reads[operand.Index()]++
			a.reader[operand.Index()] = n
		}
	}
	return nil
}

func (a *analysis) infer() {
	for i, n := range a.graph.Nodes() {
		a.forms[i] = form{}
		if r, ok := ruleOf(n.Op()); ok {
			a.forms[i] = r.form(a, n)
		}
		// Spans are joined by concat, which takes F32 alone.
		if a.forms[i].kind == cut && n.Type() != graph.F32 {
			a.forms[i] = form{}
		}
	}
}

// keepNarrowWhole marks the narrow products whose results would cross for any
// reason but a sum, and reports whether there are any.
func (a *analysis) keepNarrowWhole() bool {
	for i, n := range a.graph.Nodes() {
		if kind := a.forms[i].kind; kind == cut || kind == summed {
			continue
		}
		for _, operand := range n.Operands() {
			for _, product := range a.forms[operand.Index()].narrow {
				a.undivided[product] = true
			}
		}
	}
	return len(a.undivided) > 0
}

// gathers counts the nodes whose operands are cut, and which have no rule to take them so.
func (a *analysis) gathers() map[graph.Op]int {
	counts := map[graph.Op]int{}
	isCut := func(operand *graph.Node) bool { return a.forms[operand.Index()].kind == cut }
	for _, n := range a.graph.Nodes() {
		if _, ok := ruleOf(n.Op()); !ok && n.Op() != graph.OpOutput && slices.ContainsFunc(n.Operands(), isCut) {
			counts[n.Op()]++
		}
	}
	return counts
}

// operand is the form of n's operand i.
func (a *analysis) operand(n *graph.Node, i int) form { return a.forms[n.Operands()[i].Index()] }

// inTerms reports whether n's operand i is a sum that only n reads, so that adding
// its terms can wait until after n.
func (a *analysis) inTerms(n *graph.Node, i int) bool {
	return a.operand(n, i).kind == summed && a.reads[n.Operands()[i].Index()] == 1
}

// width is the size of a tensor in the smallest run.
func (a *analysis) width(n *graph.Node) int64 { return n.Shape().At(a.ones).Bytes(n.Type()) }

func (f form) isCutOn(axis int) bool { return f.kind == cut && f.axis == axis }

// as is f's way of sharing, for a node of another kind.
func (f form) as(k kind) form {
	f.kind, f.narrow = k, nil
	return f
}

// aligned is f with shares that also start at multiples of grain.
func (f form) aligned(grain int64) form {
	f.grain = lcm(f.grain, grain)
	f.group = lcm(f.group, f.grain)
	return f
}

// with is f, made to suit another tensor that is cut alike.
func (f form) with(other form) form {
	f = f.aligned(other.grain)
	f.group = lcm(f.group, other.group)
	for _, product := range other.narrow {
		if !slices.Contains(f.narrow, product) {
			f.narrow = append(slices.Clip(f.narrow), product)
		}
	}
	return f
}

func lcm(a, b int64) int64 {
	x, y := a, b
	for y != 0 {
		x, y = y, x%y
	}
	return a / x * b
}

func isParam(d graph.Dim) bool {
	_, param := d.Param()
	return param
}
