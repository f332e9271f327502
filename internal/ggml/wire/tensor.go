package wire

import (
	"bytes"
	"fmt"
	"math"

	"github.com/weft/weft/graph"
)

// TensorBytes is the size of a [Tensor] on the wire.
const TensorBytes = 296

// MaxSources is the most operands that a tensor has.
const MaxSources = 10

// The bits of [Tensor.Flags] that matter here.
const (
	FlagOutput = 2
	// FlagCompute must be set on a graph's node, or the server passes over it.
	FlagCompute = 16
)

// Tensor describes a tensor and the operation that makes it, field for field as
// on the wire. Nothing in it has been checked.
type Tensor struct {
	ID      uint64 // not 0, and unique in a graph
	Type    Type
	Buffer  uint64 // the buffer's handle, or 0 if the tensor is not on this server
	Shape   [graph.MaxRank]uint32
	Strides [graph.MaxRank]uint32 // in bytes
	Op      uint32                // see [Version.Op]
	Params  [16]int32
	Flags   int32
	Sources [MaxSources]uint64 // IDs, or 0
	// ViewOf is the ID of the tensor that owns the memory, or 0 if this one does.
	ViewOf     uint64
	ViewOffset uint64
	Address    uint64 // the buffer's base plus an offset
	Label      [64]byte
	// Uses counts the nodes that read the tensor. Version 4 leaves it 0.
	Uses int32
}

// Dense describes a tensor without gaps, of a known type and up to four lengths.
// Its strides must fit in 32 bits.
func Dense(t Type, lengths ...int64) Tensor {
	x := Tensor{Type: t, Shape: [graph.MaxRank]uint32{1, 1, 1, 1}}
	for axis, n := range lengths {
		x.Shape[axis] = uint32(n)
	}
	traits := types[t]
	x.Strides[0] = uint32(traits.blockBytes)
	x.Strides[1] = uint32(int64(x.Shape[0]) / traits.blockLen * traits.blockBytes)
	x.Strides[2] = x.Strides[1] * x.Shape[1]
	x.Strides[3] = x.Strides[2] * x.Shape[2]
	return x
}

// Name is the tensor's label as text.
func (t *Tensor) Name() string {
	name, _, _ := bytes.Cut(t.Label[:], []byte{0})
	return string(name)
}

// SetName sets the label to as much of name as fits.
func (t *Tensor) SetName(name string) {
	clear(t.Label[:])
	copy(t.Label[:len(t.Label)-1], name)
}

// Float reads a parameter that holds a float.
func (t *Tensor) Float(i int) float32 { return math.Float32frombits(uint32(t.Params[i])) }

// SetFloat is the reverse of [Tensor.Float].
func (t *Tensor) SetFloat(i int, value float32) { t.Params[i] = int32(math.Float32bits(value)) }

// Extents is the tensor's shape.
func (t *Tensor) Extents() graph.Extents {
	return graph.Extents{int64(t.Shape[0]), int64(t.Shape[1]), int64(t.Shape[2]), int64(t.Shape[3])}
}

// Empty reports whether the tensor has no elements.
func (t *Tensor) Empty() bool { return min(t.Shape[0], t.Shape[1], t.Shape[2], t.Shape[3]) == 0 }

// Span is the number of bytes from the tensor's first to its last. It refuses a
// tensor beyond graph.MaxTensorBytes, by that measure or densely packed.
func (t *Tensor) Span() (int64, error) {
	traits, known := types[t.Type]
	if !known {
		return 0, fmt.Errorf("tensor %q has the unknown %s", t.Name(), t.Type)
	}
	if t.Empty() {
		return 0, nil
	}
	counts := t.Extents()
	if counts[0]%traits.blockLen != 0 {
		return 0, fmt.Errorf("tensor %q has rows of %d, which are not whole %s blocks", t.Name(), counts[0], t.Type)
	}
	counts[0] /= traits.blockLen
	// Floats cannot overflow here, and are exact up to the limit.
	span, packed := float64(traits.blockBytes), float64(traits.blockBytes)
	for axis, count := range counts {
		span += float64(count-1) * float64(t.Strides[axis])
		packed *= float64(count)
	}
	if max(span, packed) > graph.MaxTensorBytes {
		return 0, fmt.Errorf("tensor %q is larger than the limit of %d GiB", t.Name(), graph.MaxTensorBytes>>30)
	}
	return int64(span), nil
}

// Contiguous reports whether the elements lie in order without gaps. The tensor
// must have passed [Tensor.Span].
func (t *Tensor) Contiguous() bool {
	counts, traits := t.Extents(), types[t.Type]
	counts[0] /= traits.blockLen
	stride := traits.blockBytes
	for axis, count := range counts {
		if count > 1 && int64(t.Strides[axis]) != stride {
			return false
		}
		stride *= count
	}
	return true
}
