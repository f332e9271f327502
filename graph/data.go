package graph

import (
	"encoding/binary"
	"fmt"
	"math"
)

// Data is a tensor's value in host memory: densely packed and little-endian. It is
// what a run takes and gives. [Floats] and [Ints] make one.
type Data struct {
	Type  Type
	Shape []int64 // innermost first
	Bytes []byte
}

// Floats makes F32 data. With no shape it is a vector.
func Floats(values []float32, shape ...int64) Data {
	return encodeData(F32, values, shape, math.Float32bits)
}

// Ints makes I32 data. With no shape it is a vector.
func Ints(values []int32, shape ...int64) Data {
	return encodeData(I32, values, shape, func(v int32) uint32 { return uint32(v) })
}

// Floats returns a copy of the elements, or nil unless d is F32.
func (d Data) Floats() []float32 { return decodeData(d, F32, math.Float32frombits) }

// Ints returns a copy of the elements, or nil unless d is I32.
func (d Data) Ints() []int32 { return decodeData(d, I32, func(v uint32) int32 { return int32(v) }) }

func encodeData[T float32 | int32](t Type, values []T, shape []int64, bits func(T) uint32) Data {
	if len(shape) == 0 {
		shape = []int64{int64(len(values))}
	}
	raw := make([]byte, 4*len(values))
	for i, v := range values {
		binary.LittleEndian.PutUint32(raw[4*i:], bits(v))
	}
	return Data{Type: t, Shape: shape, Bytes: raw}
}

func decodeData[T float32 | int32](d Data, t Type, fromBits func(uint32) T) []T {
	if d.Type != t {
		return nil
	}
	values := make([]T, len(d.Bytes)/4)
	for i := range values {
		values[i] = fromBits(binary.LittleEndian.Uint32(d.Bytes[4*i:]))
	}
	return values
}

// Bind checks inputs against the graph's and returns the parameter values that
// their shapes imply. A parameter that no input has takes its maximum.
func (g *Graph) Bind(inputs map[string]Data) ([]int64, error) {
	values := make([]int64, len(g.params))
	var setBy [MaxParams]*Node
	for i, p := range g.params {
		values[i] = p.Max
	}
	for _, n := range g.inputs {
		d, ok := inputs[n.name]
		if !ok {
			return nil, fmt.Errorf("input %q is missing: supply %s %s", n.name, n.typ, n.shape)
		}
		if err := n.accepts(d); err != nil {
			return nil, fmt.Errorf("input %q: %w", n.name, err)
		}
		for axis, dim := range n.shape {
			i, ok := dim.Param()
			if !ok {
				continue
			}
			length := d.length(axis)
			if setBy[i] != nil && values[i] != length {
				return nil, fmt.Errorf("inputs %q and %q disagree on %s: %d and %d",
					setBy[i].name, n.name, g.params[i].Name, values[i], length)
			}
			values[i], setBy[i] = length, n
		}
	}
	if len(inputs) > len(g.inputs) {
		for name := range inputs {
			if n := g.named[name]; n == nil || n.op != OpInput {
				return nil, fmt.Errorf("the graph has no input %q", name)
			}
		}
	}
	return values, g.CheckParams(values)
}

func (d Data) length(axis int) int64 {
	if axis < len(d.Shape) {
		return d.Shape[axis]
	}
	return 1
}

func (n *Node) accepts(d Data) error {
	fits := d.Type == n.typ && len(d.Shape) <= MaxRank
	var extents Extents
	for axis, dim := range n.shape {
		length := d.length(axis)
		extents[axis] = length
		fits = fits && (length == dim.Max() || !dim.fixed() && length >= 0 && length < dim.Max())
	}
	if !fits {
		return fmt.Errorf("got %s %v, and the graph takes %s %s (innermost first)", d.Type, d.Shape, n.typ, n.shape)
	}
	if want := extents.Bytes(n.typ); int64(len(d.Bytes)) != want {
		return fmt.Errorf("%d bytes, and %s %v has %d", len(d.Bytes), d.Type, d.Shape, want)
	}
	return nil
}

// CheckParams reports whether a run may have these parameter values. A value
// may be 0, which skips the nodes that it empties, unless a node that is not
// empty would then read one that is. It does not allocate when they are valid.
func (g *Graph) CheckParams(values []int64) error {
	if len(values) != len(g.params) {
		return fmt.Errorf("%d parameter values for %d parameters", len(values), len(g.params))
	}
	for i, p := range g.params {
		if values[i] < 0 || values[i] > p.Max {
			return fmt.Errorf("parameter %s is %d: it must be from 0 to %d", p.Name, values[i], p.Max)
		}
	}
	for _, n := range g.shrinking {
		if n.shape.At(values).Elements() == 0 {
			continue
		}
		for _, operand := range n.operands {
			if operand.shape.At(values).Elements() == 0 {
				return fmt.Errorf("%s reads %s, which is empty in this run", n, operand)
			}
		}
	}
	return nil
}
