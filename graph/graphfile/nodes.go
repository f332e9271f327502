package graphfile

import (
	"math"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/suggest"
)

// node adds one operation.
func (l *loader) node(o object) {
	op := l.op(l.require(o, "op"))
	l.allow(o, append([]string{"name", "op", "args", "on"}, op.Attributes()...)...)
	name := l.text(l.require(o, "name"))
	var operands []*graph.Tensor
	for arg := range l.items(l.require(o, "args")) {
		operands = append(operands, l.lookup(arg))
	}
	if l.err != nil {
		return
	}
	attrs := defaultAttrs(op, operands)
	for field, value := range reflect.ValueOf(&attrs).Elem().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("msgpack"), ",")
		if n := o.get(key); n != nil {
			l.attribute(n, value)
		}
	}
	if l.err == nil {
		l.define(name, o.node, l.pinned(o).Apply(op, attrs, operands...).Named(name))
	}
}

// opNames lists the operations that a node may have.
func opNames() []string {
	var names []string
	for _, op := range graph.Ops() {
		if family := op.Family(); family == graph.Alias || family == graph.Compute {
			names = append(names, string(op))
		}
	}
	return names
}

func (l *loader) op(n *yaml.Node) graph.Op {
	name := strings.ToLower(l.text(n))
	if names := opNames(); l.err == nil && !slices.Contains(names, name) {
		l.failf(n, "unknown op %.40q: %s", name, suggest.Hint(name, names))
	}
	return graph.Op(name)
}

// defaultAttrs sets the attributes for which zero is not what a person means by leaving them out.
func defaultAttrs(op graph.Op, operands []*graph.Tensor) graph.Attrs {
	var attrs graph.Attrs
	if slices.Contains(op.Attributes(), "epsilon") {
		attrs.Epsilon = 1e-5
	}
	if slices.Contains(op.Attributes(), "scale") {
		attrs.Scale = 1
	}
	if slices.Contains(op.Attributes(), "ratio") {
		attrs.Ratio = 1
	}
	if (op == graph.OpAttention || op == graph.OpMaskedAttention || op == graph.OpSparseAttention) && len(operands) > 0 {
		attrs.Scale = float32(1 / math.Sqrt(float64(operands[graph.AttentionQueries].Shape()[0].Max())))
	}
	return attrs
}

// attribute reads n into a field of graph.Attrs by the field's type, so that a
// new attribute needs no code here.
func (l *loader) attribute(n *yaml.Node, field reflect.Value) {
	switch t := field.Type(); {
	case t == reflect.TypeFor[graph.Type]():
		field.Set(reflect.ValueOf(l.elementType(n)))
	case t == reflect.TypeFor[[]graph.Dim]():
		field.Set(reflect.ValueOf(l.shape(n)))
	case t.Kind() == reflect.Slice:
		for item := range l.items(n) {
			field.Set(reflect.Append(field, reflect.Zero(t.Elem())))
			l.attribute(item, field.Index(field.Len()-1))
		}
	case t.Kind() == reflect.Bool:
		field.SetBool(l.boolean(n))
	case field.CanInt():
		field.SetInt(l.integer(n))
	case field.CanFloat():
		field.SetFloat(l.number(n))
	default:
		l.failf(n, "this attribute cannot be set from a file")
	}
}
