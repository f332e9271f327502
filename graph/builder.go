package graph

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Builder collects a graph. It keeps its first error, which [Builder.Build]
// returns, so the calls before that need no checks. It is not safe for
// concurrent use.
type Builder struct {
	*draft
	pin string
}

// draft is what the builders returned by On share.
type draft struct {
	nodes   []*Node
	params  []Param
	named   map[string]*Node
	outputs map[string]bool
	err     error
}

// NewBuilder starts an empty graph.
func NewBuilder() *Builder {
	return &Builder{draft: &draft{named: map[string]*Node{}, outputs: map[string]bool{}}}
}

// On returns a builder of the same graph whose nodes, and those made by methods
// of their tensors, are pinned to a place: a kind of device ("cuda"), a device
// ("cuda:1"), a worker ("attic", or "#0" for the first), or a worker's device
// ("attic/cuda:1"). The empty place pins nothing.
func (b *Builder) On(place string) *Builder {
	if place != "" {
		b.fail(checkName(place))
	}
	return &Builder{draft: b.draft, pin: place}
}

// Err returns the first error so far.
func (b *Builder) Err() error { return b.err }

func (d *draft) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

func checkName(name string) error {
	if name == "" || len(name) > MaxNameLen || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("the name %.40q must be 1 to %d bytes of printable text", name, MaxNameLen)
	}
	return nil
}

// Param declares a size that may be anything from 0 to limit in a run, which
// takes it from the shapes of its inputs. Declaring it again returns the same Dim.
func (b *Builder) Param(name string, limit int64) Dim {
	i := slices.IndexFunc(b.params, func(p Param) bool { return p.Name == name })
	switch {
	case i >= 0 && b.params[i].Max == limit:
		return paramDim(i, limit)
	case i >= 0:
		b.fail(fmt.Errorf("parameter %q has two maxima, %d and %d", name, b.params[i].Max, limit))
	case limit < 1 || limit > maxDim:
		b.fail(fmt.Errorf("parameter %.40q has the maximum %d: it must be from 1 to %d", name, limit, maxDim))
	case len(b.params) == MaxParams:
		b.fail(fmt.Errorf("a graph has at most %d parameters", MaxParams))
	default:
		b.fail(checkName(name))
		b.params = append(b.params, Param{Name: name, Max: limit})
		return paramDim(len(b.params)-1, limit)
	}
	return 1
}

// Input declares a tensor that each run supplies.
func (b *Builder) Input(name string, t Type, dims ...Dim) *Tensor {
	return b.add(OpInput, name, Attrs{Type: t, Shape: dims}, nil)
}

// State declares a tensor that starts as zeros and keeps its value between runs.
// [Tensor.SetRows], [Tensor.QuantizeRows], [Builder.Attention] and the recurrent
// operations change it in place, in the order in which they were added.
// Its size must be fixed.
func (b *Builder) State(name string, t Type, dims ...Dim) *Tensor {
	return b.add(OpState, name, Attrs{Type: t, Shape: dims}, nil)
}

// Weight declares a tensor that is read from source when the graph is loaded, and
// that no run changes. Its size must be fixed. source may be nil only for a caller
// that fills a device's buffers itself.
func (b *Builder) Weight(name string, source Source, t Type, dims ...Dim) *Tensor {
	w := b.add(OpWeight, name, Attrs{Type: t, Shape: dims}, nil)
	if w.node != nil {
		w.node.source = source
	}
	return w
}

// Constant declares a weight whose value is in memory. It keeps d.Bytes.
func (b *Builder) Constant(name string, d Data) *Tensor {
	dims := make([]Dim, len(d.Shape))
	for i, length := range d.Shape {
		dims[i] = Dim(length)
	}
	w := b.Weight(name, bytes.NewReader(d.Bytes), d.Type, dims...)
	if w.node != nil {
		if err := w.node.accepts(d); err != nil {
			b.fail(fmt.Errorf("%s: %w", w.node, err))
		}
	}
	return w
}

// Output makes x a result of each run. Results come in the order of these calls.
func (b *Builder) Output(name string, x *Tensor) { b.add(OpOutput, name, Attrs{}, []*Tensor{x}) }

// Apply adds any operation of the [Alias] or [Compute] family by name. It is for
// code that reads operations from elsewhere; each also has a method of its own.
func (b *Builder) Apply(op Op, attrs Attrs, operands ...*Tensor) *Tensor {
	// Only state and copies are changed in place, so that other readers of a
	// tensor see it unchanged.
	if i, ok := opTable[op].written(attrs); ok && i < len(operands) {
		if x := operands[i]; x != nil && x.node != nil && x.node.root.op != OpState {
			operands = slices.Clone(operands)
			operands[i] = b.Apply(OpCopy, Attrs{Type: x.node.typ}, x)
		}
	}
	return b.add(op, "", attrs, operands)
}

// Import adds a node like n, with the given operands. It is for passes that
// rewrite a graph, on a builder from that graph's [Graph.Derive].
func (b *Builder) Import(n *Node, operands ...*Tensor) *Tensor {
	t := b.On(n.pin).add(n.op, n.name, n.attrs, operands)
	if t.node != nil {
		t.node.source = n.source
	}
	return t
}

func (b *Builder) add(op Op, name string, attrs Attrs, operands []*Tensor) *Tensor {
	t := &Tensor{builder: b}
	if b.err != nil {
		return t
	}
	rule, known := opTable[op]
	if !known {
		b.fail(fmt.Errorf("unknown operation %.40q: use one of %v", op, Ops()))
		return t
	}
	attrs.Shape, attrs.Strides, attrs.Order = slices.Clone(attrs.Shape), slices.Clone(attrs.Strides), slices.Clone(attrs.Order)
	attrs.Kernel, attrs.Padding, attrs.Dilation = slices.Clone(attrs.Kernel), slices.Clone(attrs.Padding), slices.Clone(attrs.Dilation)
	n := &Node{index: len(b.nodes), op: op, name: name, pin: b.pin, attrs: attrs}
	err := b.complete(n, rule, operands)
	if err == nil {
		err = checkPagedWeights(n)
	}
	if err != nil {
		b.fail(fmt.Errorf("%s: %w", n, err))
		return t
	}
	n.index = len(b.nodes) // copies of operands may have been added
	b.nodes = append(b.nodes, n)
	t.node = n
	return t
}

// complete validates n and derives its type, shape and layout.
func (b *Builder) complete(n *Node, rule opRule, operands []*Tensor) error {
	if err := n.attrs.check(rule.attrs); err != nil {
		return err
	}
	if err := b.attach(n, rule, operands); err != nil {
		return err
	}
	if len(b.nodes) >= MaxNodes {
		return fmt.Errorf("a graph has at most %d nodes", MaxNodes)
	}
	if err := rule.infer(n); err != nil {
		return err
	}
	if err := checkShape(n.typ, n.shape, b.params); err != nil {
		return err
	}
	if n.root == nil {
		n.root, n.strides = n, denseStrides(n.typ, n.shape.Max())
	} else if n.shape[0] == 1 {
		n.strides[0] = n.typ.BlockBytes()
	}
	if n.name != "" || rule.family == Leaf || rule.family == Sink {
		return b.claim(n, n.name)
	}
	return nil
}

func (b *Builder) attach(n *Node, rule opRule, operands []*Tensor) error {
	if len(operands) < rule.min || len(operands) > rule.max {
		return fmt.Errorf("got %d operands, and it takes from %d to %d", len(operands), rule.min, rule.max)
	}
	for i, x := range operands {
		if x == nil || x.node == nil || x.builder.draft != b.draft || x.node.op == OpOutput {
			return fmt.Errorf("operand %d is not a tensor of this graph", i)
		}
		operand := x.node
		at, writes := rule.written(n.attrs)
		if writes && i == at && (operand.root.op != OpState && operand.op != OpCopy || !operand.contiguousRows()) {
			return errors.New("it can write only to a copy, or to state with contiguous rows")
		}
		if !rule.layout.metBy(operand) {
			if operand = b.Apply(OpCopy, Attrs{Type: operand.typ}, x).node; operand == nil {
				return b.err
			}
		}
		n.operands = append(n.operands, operand)
	}
	if len(operands) > 0 && !rule.anyType && n.operands[0].typ != F32 {
		return fmt.Errorf("the first operand must be f32, not %s: convert it with copy", n.operands[0].typ)
	}
	return nil
}

// claim gives n a name. Outputs have names of their own, apart from the rest.
func (b *Builder) claim(n *Node, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	if n.op == OpOutput && b.outputs[name] || n.op != OpOutput && b.named[name] != nil {
		return fmt.Errorf("the name %q is taken", name)
	}
	if n.name = name; n.op == OpOutput {
		b.outputs[name] = true
	} else {
		b.named[name] = n
	}
	return nil
}

// check refuses attributes that an operation does not read, or cannot use.
func (a Attrs) check(allowed []string) error {
	for _, f := range []struct {
		name string
		set  bool
	}{
		{"type", a.Type != 0}, {"shape", len(a.Shape) > 0}, {"strides", len(a.Strides) > 0},
		{"offset", a.Offset != 0}, {"order", len(a.Order) > 0}, {"axis", a.Axis != 0},
		{"start", a.Start != 0}, {"count", a.Count != 0}, {"scale", a.Scale != 0}, {"bias", a.Bias != 0},
		{"epsilon", a.Epsilon != 0}, {"halves", a.Halves}, {"window", a.Window != 0},
		{"bidirectional", a.Bidirectional}, {"kernel", len(a.Kernel) > 0}, {"padding", len(a.Padding) > 0},
		{"dilation", len(a.Dilation) > 0}, {"soft_cap", a.SoftCap != 0}, {"latent", a.Latent != 0}, {"shared", a.Shared},
		{"sinks", a.Sinks}, {"last", a.Last}, {"tiled", a.Tiled}, {"ratio", a.Ratio != 0}, {"overlap", a.Overlap},
		{"partial", a.Partial}, {"selected", a.Selected}, {"prior", a.Prior},
	} {
		if f.set && !slices.Contains(allowed, f.name) {
			return fmt.Errorf("it has no attribute %q", f.name)
		}
	}
	if sum := float64(a.Scale) + float64(a.Bias) + float64(a.Epsilon) + float64(a.SoftCap); math.IsNaN(sum) || math.IsInf(sum, 0) {
		return errors.New("its attributes must be finite numbers")
	}
	return nil
}

// Build returns the graph, without the nodes that neither an output nor any
// state depends on. Inputs always stay. The builder may go on to make a larger
// graph, which leaves this one as it is.
func (b *Builder) Build() (*Graph, error) {
	if b.err != nil {
		return nil, b.err
	}
	live := make([]bool, len(b.nodes))
	effects := 0
	for i, n := range slices.Backward(b.nodes) {
		if written := n.Written(); n.op == OpOutput || written != nil && written.root.op == OpState {
			live[i] = true
			effects++
		}
		if live[i] {
			for _, operand := range n.operands {
				live[operand.index] = true
			}
		}
	}
	if effects == 0 {
		return nil, errors.New("the graph has no outputs and changes no state: add an output")
	}
	return freeze(b.params, b.nodes, func(n *Node) bool { return live[n.index] || n.op == OpInput }), nil
}
