package graphfile

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/npy"
)

// constant adds an entry of "tensors": bare values, or a mapping with values or a file.
func (l *loader) constant(name string, n *yaml.Node) {
	o := object{node: n, fields: map[string]*yaml.Node{"values": n}}
	if n.Kind == yaml.MappingNode {
		o = l.object(n)
		l.allow(o, "values", "shape", "file", "tensor", "type", "on")
	}
	switch inline := o.get("values") != nil; {
	case inline == (o.get("file") != nil):
		l.failf(n, "tensor %.40q needs either values or a file", name)
	case inline:
		l.inline(name, o)
	default:
		l.fromFile(name, o)
	}
}

func (l *loader) inline(name string, o object) {
	l.refuse(o, "tensor", "it picks a tensor from a safetensors or GGUF file")
	var a array
	l.gather(&a, o.get("values"), 0)
	slices.Reverse(a.shape)
	if len(a.shape) == 0 {
		a.shape = []int64{1}
	}
	if n := o.get("shape"); n != nil {
		l.reshape(&a, n)
	}
	t := l.elementType(o.get("type"))
	if l.err != nil {
		return
	}
	data, err := npy.Pack(t, a.shape, func(i int64) float64 { return a.values[i] })
	if l.check(o.node, err); err == nil {
		l.define(name, o.node, l.pinned(o).Constant(name, data))
	}
}

func (l *loader) fromFile(name string, o object) {
	l.refuse(o, "shape", "the file gives the shape, and a reshape node can change it")
	want := request{path: l.text(o.get("file")), name: name}
	if n := o.get("tensor"); n != nil {
		want.name = l.text(n)
	}
	if n := o.get("type"); n != nil {
		want.as, want.convert = l.elementType(n), true
	}
	if l.err != nil {
		return
	}
	t, err := l.files.tensor(want)
	if l.check(o.node, err); err != nil {
		return
	}
	dims := make([]graph.Dim, len(t.shape))
	for i, length := range t.shape {
		dims[i] = graph.Dim(length)
	}
	l.define(name, o.node, l.pinned(o).Weight(name, t.source, t.typ, dims...))
}

func (l *loader) refuse(o object, key, why string) {
	if n := o.get(key); n != nil {
		l.failf(n, "remove %q: %s", key, why)
	}
}

// An array is what nested lists hold. The first list at each depth sets its length.
type array struct {
	shape  []int64
	values []float64
}

func (l *loader) gather(a *array, n *yaml.Node, depth int) {
	const ragged = "every list at one depth must have the same length"
	isList, length := n.Kind == yaml.SequenceNode, int64(len(n.Content))
	if isList && len(a.values) == 0 {
		a.shape = append(a.shape, length)
	}
	switch {
	case depth == len(a.shape):
		a.values = append(a.values, l.number(n))
	case !isList:
		l.failf(n, "want a list of %d, not %s: %s", a.shape[depth], describe(n), ragged)
	case depth == graph.MaxRank:
		l.failf(n, "lists nest at most %d deep", graph.MaxRank)
	case length == 0:
		l.failf(n, "the list is empty: a tensor needs at least one value")
	case length != a.shape[depth]:
		l.failf(n, "want a list of %d, not of %d: %s", a.shape[depth], length, ragged)
	default:
		for item := range l.items(n) {
			l.gather(a, item, depth+1)
		}
	}
}

// reshape gives a flat list the shape at n. Nested lists must have it already.
func (l *loader) reshape(a *array, n *yaml.Node) {
	var shape []int64
	count := 1.0 // a float cannot overflow
	for _, dim := range l.shape(n) {
		if _, isParam := dim.Param(); isParam {
			l.failf(n, "only an input's shape can have a parameter")
		}
		shape, count = append(shape, dim.Max()), count*float64(dim.Max())
	}
	switch {
	case len(a.shape) > 1 && !slices.Equal(shape, a.shape):
		l.failf(n, "the lists have the shape %v, not %v: a shape is written innermost first", a.shape, shape)
	case count != float64(len(a.values)):
		l.failf(n, "the shape %v holds %.0f values, and there are %d", shape, count, len(a.values))
	case len(shape) > 0:
		a.shape = shape
	}
}
