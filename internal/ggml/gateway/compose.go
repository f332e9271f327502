package gateway

import (
	"fmt"

	"github.com/weft/weft/graph"
)

// What the lowerings build from several of weft's operations.

// exactInFloat bounds the indices that pass through F32, since weft has no arithmetic on I32.
const exactInFloat = 1 << 24

func flatten(x *graph.Tensor) *graph.Tensor {
	s := x.Shape()
	return reshape(x, graph.Shape{product(s[:]), 1, 1, 1})
}

// filled has one value in every element.
func (t *translator) filled(shape graph.Shape, value float32) *graph.Tensor {
	element := t.constant(graph.Floats([]float32{value}))
	return reshape(element.View(0, []graph.Dim{product(shape[:])}, []int64{0}).Copy(graph.F32), shape)
}

// stack joins count tensors along an axis, and makes them in order. Joining by halves
// copies each only a few times.
func (t *translator) stack(axis int, count int64, part func(i int64) *graph.Tensor) *graph.Tensor {
	switch half := count / 2; {
	case t.failed():
		return t.fail(t.err)
	case half > 0:
		first := t.stack(axis, half, part)
		return first.Concat(t.stack(axis, count-half, func(i int64) *graph.Tensor { return part(half + i) }), axis)
	}
	return part(0)
}

// inParts makes a tensor with a length along an axis, at most size of that at a time.
func (t *translator) inParts(axis int, length, size int64, part func(start, count int64) *graph.Tensor) *graph.Tensor {
	size = max(size, 1)
	return t.stack(axis, (length+size-1)/size, func(i int64) *graph.Tensor { return part(i*size, min(size, length-i*size)) })
}

func (t *translator) sum(count int64, term func(i int64) *graph.Tensor) *graph.Tensor {
	total := term(0)
	for i := int64(1); i < count && !t.failed(); i++ {
		total = total.Add(term(i))
	}
	return total
}

func (t *translator) clamp(x *graph.Tensor, low, high float32) *graph.Tensor {
	pair := t.constant(graph.Floats([]float32{low, max(low, high)}))
	if t.supports(graph.OpClamp) {
		return x.Clamp(pair)
	}
	// Pick the median of each element and the bounds. Arithmetic would round a bound
	// away beside a huge element, and make NaN of an infinite one.
	count := graph.Dim(x.Shape().Max().Elements())
	triples := x.Copy(graph.F32).Reshape(1, count).Concat(t.repeat(pair, graph.Shape{2, count, 1, 1}), 0)
	return reshape(triples.Gather(triples.TopK(2).Slice(0, 1, 1)), x.Shape())
}

// repeat tiles x along each axis up to a shape.
func (t *translator) repeat(x *graph.Tensor, to graph.Shape) *graph.Tensor {
	for axis, length := range to {
		shape := x.Shape()
		if length%shape[axis] != 0 {
			return t.fail(fmt.Errorf("%s cannot repeat to %s", shape, to))
		}
		if times := length / shape[axis]; times > 1 {
			inner, outer := product(shape[:axis+1]), product(shape[axis+1:])
			shape[axis] = length
			typ := x.Type()
			x = x.View(0, []graph.Dim{inner, times, outer}, []int64{typ.BlockBytes(), 0, typ.RowBytes(inner.Max())}).Reshape(shape[:]...)
		}
	}
	return x
}

// broadcast repeats x only along the axes that weft's operations do not: those
// that are neither 1 nor whole.
func (t *translator) broadcast(x *graph.Tensor, to graph.Shape) *graph.Tensor {
	for axis, length := range x.Shape() {
		if length == 1 {
			to[axis] = 1
		}
	}
	return t.repeat(x, to)
}

func product(dims []graph.Dim) graph.Dim {
	total := graph.Dim(1)
	for _, d := range dims {
		total *= d
	}
	return total
}
