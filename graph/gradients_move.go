package graph

import "math"

// The gradient rules of the operations that move elements.

func backCopy(s pullback, _ int) *Tensor { return s.g }

func backReshape(s pullback, _ int) *Tensor { return s.g.Reshape(s.n.operands[0].shape[:]...) }

func backPermute(s pullback, _ int) *Tensor {
	inverse := make([]int, len(s.n.attrs.Order))
	for to, from := range s.n.attrs.Order {
		inverse[from] = to
	}
	return s.g.Permute(inverse...)
}

func backSlice(s pullback, _ int) *Tensor {
	a, g := s.n.attrs, s.g
	zeros := func(count int64) *Tensor {
		shape := s.n.shape
		shape[a.Axis] = Dim(count)
		return repeated(filled(s.g.Slice(a.Axis, 0, 1), 0), shape)
	}
	if a.Start > 0 {
		g = zeros(a.Start).Concat(g, a.Axis)
	}
	if rest := s.shape(0)[a.Axis].Max() - a.Start - a.Count; rest > 0 {
		g = g.Concat(zeros(rest), a.Axis)
	}
	return g
}

// backView adds each element's gradient at its place in the operand, since a
// view may show one element many times.
func backView(s pullback, _ int) *Tensor {
	x, shape, strides := s.n.operands[0], s.n.shape, s.n.strides
	if x.typ.Quantized() {
		return s.refuse("a view of quantised data has none: convert it with copy first")
	}
	batch, length := Dim(1), x.shape.Max().Elements()
	for axis := range shape {
		if strides[axis] == 0 {
			shape[axis] = 1
		}
	}
	g := summed(s.g, shape)
	// A parameter can be the outermost axis of both, so that each batch is viewed alike.
	if outer, same := shape.Rank()-1, x.shape.Rank()-1; !shape[outer].fixed() && shape[outer] == x.shape[same] && strides[outer] == x.strides[same] {
		batch, shape[outer], length = shape[outer], 1, length/shape[outer].Max()
	}
	if len(shape.runs()) > 1 || max(length, shape.Max().Elements()) > maxDim {
		return s.refuse("a view needs fewer than 2³¹ elements in it and under it, and no parameter but its operand's outermost: use slice, reshape or permute")
	}
	e := shape.Max()
	places := make([]int32, e.Elements())
	for i := range e.Elements() {
		offset := s.n.attrs.Offset + i%e[0]*strides[0] + i/e[0]%e[1]*strides[1] + i/e[0]/e[1]%e[2]*strides[2] + i/e[0]/e[1]/e[2]*strides[3]
		places[i] = int32(offset / x.typ.BlockBytes())
	}
	rows := Shape{Dim(len(places)), batch, 1, 1}
	flat := g.Reshape(rows[:]...).Scatter(repeated(s.constant(Ints(places)), rows), Dim(length))
	dense := denseStrides(F32, x.shape.Max())
	return flat.View(0, x.shape[:], dense[:])
}

func backConcat(s pullback, i int) *Tensor {
	axis := s.n.attrs.Axis
	return s.g.Slice(axis, int64(i)*s.shape(0)[axis].Max(), s.shape(i)[axis].Max())
}

func backGetRows(s pullback, _ int) *Tensor {
	g, indices := s.g, s.in(1)
	if shape := s.shape(1); shape.Rank() > 1 {
		if !shape[0].fixed() || !shape[1].fixed() {
			return s.refuse("its indices are a matrix with a parameter: give a vector of them")
		}
		g, indices = g.Reshape(s.n.shape[0], shape[0]*shape[1]), indices.Reshape(shape[0]*shape[1])
	}
	columns := g.Transpose()
	return columns.Scatter(repeated(indices, columns.Shape()), s.shape(0)[1]).Transpose()
}

func backSetRows(s pullback, i int) *Tensor {
	indices := s.in(2)
	rows := s.g.GetRows(indices)
	if i == 0 {
		return s.g.SetRows(filled(rows, 0), indices)
	}
	// Where an index repeats, only the last row counts: write each row's number and see which stay.
	const exact = 1 << 24
	count := s.shape(2)[0]
	if count.Max() > exact {
		return s.refuse("it has more than 2²⁴ rows: set fewer at a time")
	}
	numbers := make([]float32, count.Max())
	for row := range numbers {
		numbers[row] = float32(row)
	}
	own := s.constant(Floats(numbers)).View(0, []Dim{1, count}, []int64{4, 4})
	last := s.g.View(0, []Dim{1, s.n.shape[1]}, []int64{4, 4}).SetRows(own, indices).GetRows(indices)
	return rows.Mul(last.Sub(own).Step().Scale(-1, 1))
}

func backGather(s pullback, _ int) *Tensor  { return s.g.Scatter(s.in(1), s.shape(0)[0]) }
func backScatter(s pullback, _ int) *Tensor { return s.g.Gather(s.in(1)) }

func backIm2Col(s pullback, _ int) *Tensor { return s.toImage(s.g) }
func backCol2Im(s pullback, _ int) *Tensor { return s.g.Im2Col(s.n.Patches(), 0) }

func (s pullback) toImage(windows *Tensor) *Tensor {
	return windows.Col2Im(s.n.Patches(), s.shape(0)[0], s.shape(0)[1])
}

// poolTaps returns the shape [taps, channels, windows, images], and the gradient
// of a pooling in that order.
func (s pullback) poolTaps() (Shape, *Tensor) {
	size, out := s.n.Patches().Kernel, s.n.shape
	taps := Shape{Dim(size[0] * size[1]), out[2], out[0] * out[1], out[3]}
	return taps, s.g.Permute(2, 0, 1).Reshape(1, taps[1], taps[2], taps[3])
}

func (s pullback) fromTaps(x *Tensor) *Tensor {
	taps, out := x.Shape(), s.n.shape
	return s.toImage(x.Reshape(taps[0]*taps[1], out[0], out[1], out[3]))
}

func backMaxPool(s pullback, _ int) *Tensor {
	taps, g := s.poolTaps()
	winners := s.in(0).Im2Col(s.n.Patches(), -math.MaxFloat32).Reshape(taps[:]...).Argmax()
	return s.fromTaps(g.Scatter(winners, taps[0]))
}

func backAvgPool(s pullback, _ int) *Tensor {
	taps, g := s.poolTaps()
	return s.fromTaps(repeated(g.Scale(1/float32(taps[0]), 0), taps))
}
