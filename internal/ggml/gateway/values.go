package gateway

import (
	"fmt"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

// How a client's tensors are read and written as weft's values.

// recipe names a value by how it is made, so that it is made once: all layers
// then share one converted mask and one table of angles.
type recipe struct {
	op      graph.Op
	x, y    *graph.Tensor
	shape   graph.Shape
	strides graph.Strides
	offset  int64
}

func (t *translator) once(r recipe, build func() *graph.Tensor) *graph.Tensor {
	if t.made[r] == nil {
		t.made[r] = build()
	}
	return t.made[r]
}

func (t *translator) memory(root *tensor) *graph.Tensor {
	if root.value == nil {
		root.value = t.declare(root)
	}
	return root.value
}

// read is a tensor's value at this point of the graph.
func (t *translator) read(x *tensor) *graph.Tensor {
	if x.Type == wire.I64 {
		return t.fail(unsupported("an operand of the type %s", x.Type))
	}
	return t.view(x)
}

// view is read, and of an I64 gives the low half.
func (t *translator) view(x *tensor) *graph.Tensor {
	whole := t.memory(x.root)
	if x.fillsRoot() && x.shape() == whole.Shape() {
		return whole
	}
	r := recipe{op: graph.OpView, x: whole, shape: x.shape(), offset: x.start - x.root.start}
	for axis, stride := range x.Strides {
		// ggml lets the stride of a single row or matrix be anything.
		if r.strides[axis] = int64(stride); x.Shape[axis] == 1 {
			r.strides[axis] = min(x.typ().RowBytes(int64(x.Shape[0])), x.root.size())
		}
	}
	return t.once(r, func() *graph.Tensor { return whole.View(r.offset, r.shape[:], r.strides[:]) })
}

// copied is a dense copy of a tensor, as a type.
func (t *translator) copied(x *tensor, value *graph.Tensor, to graph.Type) *graph.Tensor {
	if x.root.state { // whose value changes under the same name
		return value.Copy(to)
	}
	return t.once(recipe{op: graph.OpCopy, x: value, offset: int64(to)}, func() *graph.Tensor { return value.Copy(to) })
}

// floats reads a tensor as F32.
func (t *translator) floats(x *tensor) *graph.Tensor {
	value := t.read(x)
	if value.Type() == graph.F32 {
		return value
	}
	return t.copied(x, value, graph.F32)
}

// indices reads a tensor of I32 or I64. An index beyond 32 bits wraps, and is then
// checked like any other.
func (t *translator) indices(x *tensor) *graph.Tensor {
	if x.Type == wire.I64 {
		return t.copied(x, t.view(x), graph.I32)
	}
	return t.view(x)
}

func isFloat(t graph.Type) bool { return t == graph.F32 || t == graph.F16 || t == graph.BF16 }

// writable reports whether weft can write rows of a type.
func writable(t graph.Type) bool { return isFloat(t) || t == graph.Q8_0 || t == graph.Q4_0 }

func reshape(x *graph.Tensor, to graph.Shape) *graph.Tensor {
	if x.Shape() == to {
		return x
	}
	return x.Reshape(to[:]...)
}

// convert is x as a type, and x itself if it has that already.
func (t *translator) convert(x *graph.Tensor, to graph.Type) *graph.Tensor {
	switch from := x.Type(); {
	case from == to:
		return x
	case to == graph.F32 || isFloat(from) && isFloat(to):
		return x.Copy(to)
	case to == graph.I32 && from == graph.F32: // which holds whole numbers
		return x.Round()
	case isFloat(to):
		return x.Copy(graph.F32).Copy(to)
	case writable(to):
		return t.quantize(x, to)
	}
	return t.fail(unsupported("converting %s to %s", x.Type(), to))
}

// quantize rounds x as ggml does.
func (t *translator) quantize(x *graph.Tensor, to graph.Type) *graph.Tensor {
	shape, size := x.Shape(), to.BlockBytes()
	rows, block := product(shape[1:]), graph.Dim(to.BlockLen())
	zeros := t.constant(graph.Data{Type: to, Shape: []int64{block.Max()}, Bytes: make([]byte, size)})
	blank := zeros.View(0, []graph.Dim{block, shape[0] / block, rows}, []int64{size, 0, 0}).Reshape(shape[0], rows)
	return reshape(t.setRows(blank, x.Reshape(shape[0], rows), t.sequence(rows.Max())), shape)
}

// store makes x, which is dense and no view of state, the value of a node.
func (t *translator) store(to *tensor, x *graph.Tensor) {
	switch root := to.root; {
	case x.Shape() != to.shape():
		t.fail(fmt.Errorf("it claims the shape %s, and its operands give %s", to.shape(), x.Shape()))
	case to.Type == wire.I64:
		t.fail(unsupported("a result of the type %s", to.Type))
	case to.fillsRoot() && !root.state:
		t.assign(root, reshape(t.convert(x, to.typ()), root.memoryShape()))
	default:
		t.scatter(to, x)
	}
}

func (t *translator) assign(root *tensor, value *graph.Tensor) {
	if !root.state {
		root.value = value
		t.writes = append(t.writes, root)
	}
}

// scatter writes x to a view, as rows of the root that are as long as the view's
// offset and strides allow.
func (t *translator) scatter(to *tensor, x *graph.Tensor) {
	typ, counts := to.typ(), to.Extents()
	counts[0] /= typ.BlockLen()
	offset, width := to.start-to.root.start, typ.BlockBytes()
	step := int64(to.Strides[0])
	if step == width || counts[0] == 1 {
		step, width = width, width*counts[0]
	} else {
		width = gcd(width, step)
	}
	width = gcd(gcd(width, offset), to.root.size())
	for axis := 1; axis < graph.MaxRank; axis++ {
		if counts[axis] > 1 {
			width = gcd(width, int64(to.Strides[axis]))
		}
	}
	if width%typ.BlockBytes() != 0 || counts[0]*typ.BlockBytes()%width != 0 {
		t.fail(fmt.Errorf("its offset and strides are not whole %s blocks", typ))
		return
	}
	blocks := width / typ.BlockBytes()
	perRow := counts[0] / blocks
	places := t.table(perRow*counts.Rows(), func(i int64) int64 {
		row := i / perRow
		outer := row%counts[1]*int64(to.Strides[1]) + row/counts[1]%counts[2]*int64(to.Strides[2]) + row/counts[1]/counts[2]*int64(to.Strides[3])
		return (offset + outer + i%perRow*blocks*step) / width
	})
	length := graph.Dim(blocks * typ.BlockLen())
	table := t.memory(to.root).Reshape(length, graph.Dim(to.root.size()/width))
	t.assign(to.root, reshape(t.setRows(table, x.Reshape(length, places.Shape()[0]), places), to.root.memoryShape()))
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

func (t *translator) setRows(table, rows, indices *graph.Tensor) *graph.Tensor {
	switch rows = t.convert(rows, graph.F32); {
	case isFloat(table.Type()):
		return table.SetRows(rows, indices)
	case writable(table.Type()):
		return table.QuantizeRows(rows, indices)
	}
	return t.fail(unsupported("writing rows of %s", table.Type()))
}

// Constants travel as inputs, since nearly all are a few bytes.

func (t *translator) affords(count int64) bool {
	if t.constantBytes += 4 * min(count, maxConstants); t.constantBytes > maxConstants {
		t.fail(unsupported("a graph that needs over %d MiB of tables", maxConstants>>20))
	}
	return !t.failed()
}

func (t *translator) constant(d graph.Data) *graph.Tensor {
	key := d.Type.String() + string(d.Bytes)
	if t.constants[key] == nil {
		name := t.newName()
		t.feed[name], t.constants[key] = d, t.b.Input(name, d.Type, graph.Dim(d.Shape[0]))
	}
	return t.constants[key]
}

// table is a constant vector of I32.
func (t *translator) table(count int64, at func(int64) int64) *graph.Tensor {
	if !t.affords(count) {
		return t.fail(t.err)
	}
	values := make([]int32, count)
	for i := range values {
		values[i] = int32(at(int64(i)))
	}
	return t.constant(graph.Ints(values))
}

// sequence counts from 0. It may be as long as the context, so all layers share one.
func (t *translator) sequence(count int64) *graph.Tensor {
	return t.once(recipe{op: graph.OpInput, offset: count}, func() *graph.Tensor { return t.table(count, func(i int64) int64 { return i }) })
}

// vector is a constant vector of F32.
func (t *translator) vector(count int64, at func(int64) float64) *graph.Tensor {
	if !t.affords(count) {
		return t.fail(t.err)
	}
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(at(int64(i)))
	}
	return t.constant(graph.Floats(values))
}
