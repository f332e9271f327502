package graph

// Tensor is a value in a graph that is being built. Its methods add operations.
//
// Unless a method says otherwise its operands and result are F32. A row is a run
// of elements along the innermost dimension. An operand whose layout does not
// suit an operation, such as a transposed one, is copied first.
//
// A new node has the pin of the receiver: see [Builder.On]. Operations that have no
// natural receiver, such as [Builder.MatMul], are methods of the builder.
type Tensor struct {
	builder *Builder
	node    *Node // nil once the builder has failed
}

// Type is the type of the tensor's elements.
func (x *Tensor) Type() Type {
	if x.node == nil {
		return F32
	}
	return x.node.typ
}

// Shape is the tensor's dimensions. After an error they are all 1.
func (x *Tensor) Shape() Shape {
	if x.node == nil {
		return Shape{1, 1, 1, 1}
	}
	return x.node.shape
}

// Named gives x a name, unless it has one, and returns x. Errors, traces,
// [Gradients] and [Graph.Lookup] know it by that name, which must be unique.
func (x *Tensor) Named(name string) *Tensor {
	if x.node != nil && x.node.name == "" {
		x.builder.fail(x.builder.claim(x.node, name))
	}
	return x
}

// On returns x with methods that pin their nodes to a place; see [Builder.On].
func (x *Tensor) On(place string) *Tensor { return &Tensor{builder: x.builder.On(place), node: x.node} }

func (x *Tensor) apply(op Op, attrs Attrs, others ...*Tensor) *Tensor {
	return x.builder.Apply(op, attrs, append([]*Tensor{x}, others...)...)
}

// Reshape views x, of any type, with other dimensions. A parameter stays a
// dimension of its own, with as many elements inside it as before.
func (x *Tensor) Reshape(dims ...Dim) *Tensor { return x.apply(OpReshape, Attrs{Shape: dims}) }

// Permute views x, of any type, so that axis i is x's axis order[i].
func (x *Tensor) Permute(order ...int) *Tensor { return x.apply(OpPermute, Attrs{Order: order}) }

// Transpose swaps the two innermost axes.
func (x *Tensor) Transpose() *Tensor { return x.Permute(1, 0) }

// Slice views count elements from start along an axis of x, of any type.
func (x *Tensor) Slice(axis int, start, count int64) *Tensor {
	return x.apply(OpSlice, Attrs{Axis: axis, Start: start, Count: count})
}

// View looks at x, of any type, from an offset and with strides, both in bytes.
func (x *Tensor) View(offset int64, dims []Dim, strides []int64) *Tensor {
	return x.apply(OpView, Attrs{Offset: offset, Shape: dims, Strides: strides})
}

// Copy packs x densely as type t. Any type converts to itself and to F32; F32,
// F16 and BF16 convert to each other, rounding to nearest even.
func (x *Tensor) Copy(t Type) *Tensor { return x.apply(OpCopy, Attrs{Type: t}) }

// Concat is x followed by y along an axis.
func (x *Tensor) Concat(y *Tensor, axis int) *Tensor { return x.apply(OpConcat, Attrs{Axis: axis}, y) }

// GetRows picks rows of the matrix x, of any type but I32, by I32 indices [m] or
// [m, n], into [row length, m, n]. An index out of range fails the run.
func (x *Tensor) GetRows(indices *Tensor) *Tensor { return x.apply(OpGetRows, Attrs{}, indices) }

// SetRows is the matrix x, of a float type, with row indices[i] replaced by row
// i of rows. State is changed in place; any other x is copied first. Where an
// index repeats, the last wins. An index out of range fails the run.
func (x *Tensor) SetRows(rows, indices *Tensor) *Tensor {
	return x.apply(OpSetRows, Attrs{}, rows, indices)
}

// QuantizeRows is [Tensor.SetRows] for a matrix x of Q8_0 or Q4_0. Each block is
// rounded as ggml rounds it.
func (x *Tensor) QuantizeRows(rows, indices *Tensor) *Tensor {
	return x.apply(OpQuantizeRows, Attrs{}, rows, indices)
}

// Gather picks elements from each row of x by the same row of I32 indices. An
// index out of range fails the run.
func (x *Tensor) Gather(indices *Tensor) *Tensor { return x.apply(OpGather, Attrs{}, indices) }

// Scatter is the reverse of [Tensor.Gather]: rows of zeros of the given length,
// to which each element of x is added at its I32 index. An index out of range
// fails the run.
func (x *Tensor) Scatter(indices *Tensor, length Dim) *Tensor {
	return x.apply(OpScatter, Attrs{Shape: []Dim{length}}, indices)
}

// Add is x + y. In either operand, a dimension of length 1 repeats to match.
func (x *Tensor) Add(y *Tensor) *Tensor { return x.apply(OpAdd, Attrs{}, y) }

// Sub is x − y, broadcast as in [Tensor.Add].
func (x *Tensor) Sub(y *Tensor) *Tensor { return x.apply(OpSub, Attrs{}, y) }

// Mul is x × y element by element, broadcast as in [Tensor.Add].
func (x *Tensor) Mul(y *Tensor) *Tensor { return x.apply(OpMul, Attrs{}, y) }

// Div is x ÷ y element by element, broadcast as in [Tensor.Add].
func (x *Tensor) Div(y *Tensor) *Tensor { return x.apply(OpDiv, Attrs{}, y) }

// Scale is x × scale + bias.
func (x *Tensor) Scale(scale, bias float32) *Tensor {
	return x.apply(OpScale, Attrs{Scale: scale, Bias: bias})
}

// Clamp is max(min(x, bounds[1]), bounds[0]), for a vector of two bounds, which
// may be infinite.
func (x *Tensor) Clamp(bounds *Tensor) *Tensor { return x.apply(OpClamp, Attrs{}, bounds) }

// Round is the I32 nearest to each element, and the even one of two. NaN gives 0.
// With [Tensor.Copy] to F32, it lets a graph compute indices below 2²⁴ exactly.
func (x *Tensor) Round() *Tensor { return x.apply(OpRound, Attrs{}) }

// SwiGLU is SiLU(x) × up, for operands of one shape.
func (x *Tensor) SwiGLU(up *Tensor) *Tensor { return x.apply(OpSwiGLU, Attrs{}, up) }

// Sum reduces each row to its sum.
func (x *Tensor) Sum() *Tensor { return x.apply(OpSum, Attrs{}) }

// Mean reduces each row to its mean.
func (x *Tensor) Mean() *Tensor { return x.apply(OpMean, Attrs{}) }

// LogSumExp reduces each row to the logarithm of the sum of its exponentials.
func (x *Tensor) LogSumExp() *Tensor { return x.apply(OpLogSumExp, Attrs{}) }

// Argmax reduces each row to the I32 index that [Tensor.TopK] puts first.
func (x *Tensor) Argmax() *Tensor { return x.apply(OpArgmax, Attrs{}) }

// TopK is the I32 indices of each row's count greatest elements, greatest first.
// Equal elements go by index, and NaN counts as −∞. count is at most [MaxTopK].
func (x *Tensor) TopK(count int64) *Tensor { return x.apply(OpTopK, Attrs{Count: count}) }

// Softmax scales the exponentials of each row to sum to 1.
func (x *Tensor) Softmax() *Tensor { return x.apply(OpSoftmax, Attrs{}) }

// RMSNorm divides each row by √(mean square + epsilon), and multiplies it by
// the vector gain unless that is nil.
func (x *Tensor) RMSNorm(gain *Tensor, epsilon float32) *Tensor {
	return x.apply(OpRMSNorm, Attrs{Epsilon: epsilon}, present(gain)...)
}

// LayerNorm centres each row and divides it by √(variance + epsilon). Then it
// multiplies by the vector gain and adds the vector bias. The bias may be nil,
// or both.
func (x *Tensor) LayerNorm(gain, bias *Tensor, epsilon float32) *Tensor {
	return x.apply(OpLayerNorm, Attrs{Epsilon: epsilon}, present(gain, bias)...)
}

// present drops trailing operands that are nil.
func present(optional ...*Tensor) []*Tensor {
	for len(optional) > 0 && optional[len(optional)-1] == nil {
		optional = optional[:len(optional)-1]
	}
	return optional
}

// RoPE rotates x, which is [head size, heads, rows], by I32 positions [rows].
// Pair i of each head turns by the F32 product of the position and
// frequencies[i]: (a, b) becomes (a cos − b sin, a sin + b cos). Of n pairs,
// pair i is elements i and i + n if halves is set, and else 2i and 2i + 1.
// Elements from 2n on are kept.
func (x *Tensor) RoPE(positions, frequencies *Tensor, halves bool) *Tensor {
	return x.apply(OpRoPE, Attrs{Halves: halves}, positions, frequencies)
}

// MatMul multiplies w [k, n], of any type but I32, by x [k, m] into [n, m]: each
// element is the dot product of a row of w and a row of x. Each outer dimension
// of w divides x's, and a run of neighbouring matrices of x shares one of w.
// A device may round x to w's float type, or to 8 bits when w is quantised.
func (b *Builder) MatMul(w, x *Tensor) *Tensor { return b.Apply(OpMatMul, Attrs{}, w, x) }
