package graph

// The gradient rules of the operations that calculate.

func backAdd(s pullback, i int) *Tensor { return summed(s.g, s.shape(i)) }
func backMul(s pullback, i int) *Tensor { return summed(s.g.Mul(s.in(1-i)), s.shape(i)) }

func backSub(s pullback, i int) *Tensor {
	if i == 0 {
		return backAdd(s, i)
	}
	return backAdd(s, i).Scale(-1, 0)
}

func backDiv(s pullback, i int) *Tensor {
	g := s.g.Div(s.in(1))
	if i == 0 {
		return summed(g, s.shape(0))
	}
	return summed(g.Mul(s.out()), s.shape(1)).Scale(-1, 0)
}

func backScale(s pullback, _ int) *Tensor { return s.g.Scale(s.n.attrs.Scale, 0) }

func squared(x *Tensor) *Tensor { return x.Mul(x) }

func backSwiGLU(s pullback, i int) *Tensor {
	if i == 0 {
		return backSiLU(s.g, s.in(0), nil).Mul(s.in(1))
	}
	return s.in(0).SwiGLU(s.g)
}

func backSum(s pullback, _ int) *Tensor       { return repeated(s.g, s.shape(0)) }
func backLogSumExp(s pullback, _ int) *Tensor { return s.in(0).Softmax().Mul(s.g) }

func backMean(s pullback, _ int) *Tensor {
	length := s.shape(0)[0]
	if length.fixed() {
		return repeated(s.g.Scale(1/float32(length), 0), s.shape(0))
	}
	return repeated(s.g.Div(repeated(filled(s.g, 1), s.shape(0)).Sum()), s.shape(0))
}

func backSoftmax(s pullback, _ int) *Tensor {
	y := s.out()
	return s.g.Sub(s.g.Mul(y).Sum()).Mul(y)
}

func backNorm(s pullback, i int) *Tensor {
	if i == 2 {
		return summed(s.g, s.shape(i))
	}
	x, g := s.in(0), s.g
	normal := s.Apply(s.n.op, s.n.attrs, x)
	if i == 1 {
		return summed(g.Mul(normal), s.shape(i))
	}
	if len(s.n.operands) > 1 {
		g = g.Mul(s.in(1))
	}
	if s.n.op == OpLayerNorm {
		x, g = x.Sub(x.Mean()), g.Sub(g.Mean())
	}
	deviation := squared(x).Mean().Scale(1, s.n.attrs.Epsilon).Sqrt()
	return g.Sub(normal.Mul(g.Mul(normal).Mean())).Div(deviation)
}

func backRoPE(s pullback, i int) *Tensor {
	if i > 0 {
		return s.refuse("its frequencies have none: keep them constant")
	}
	return s.g.RoPE(s.in(1), s.in(2).Scale(-1, 0), s.n.attrs.Halves)
}

// transposed packs each matrix of w, of any type, transposed and as F32.
func transposed(w *Tensor) *Tensor {
	if w.Type().Quantized() {
		w = w.Copy(F32)
	}
	return w.Transpose().Copy(F32)
}

func backMatMul(s pullback, i int) *Tensor {
	if i == 1 {
		return s.MatMul(transposed(s.in(0)), s.g)
	}
	w := s.shape(0)
	products := s.MatMul(transposed(stacked(s.in(1), w)), transposed(stacked(s.g, w)))
	for axis := 2; axis < MaxRank; axis++ {
		if w[axis] > 1 && w[axis] != products.Shape()[axis] {
			products = summedInRuns(products, axis, w[axis])
		}
	}
	return summed(products, w)
}

// stacked joins those matrices of x that share one of w, as far as a reshape
// can, so that one product sums over them all.
func stacked(x *Tensor, w Shape) *Tensor {
	shape := x.Shape()
	for axis := 2; axis < MaxRank && shape[1].fixed() && shape[axis].fixed(); axis++ {
		shape[1], shape[axis] = shape[1]*shape[axis]/w[axis], w[axis]
		if w[axis] != 1 {
			break
		}
	}
	if shape == x.Shape() {
		return x
	}
	return x.Reshape(shape[:]...)
}

// summedInRuns reduces an axis of x to count sums, each of a run of neighbours.
func summedInRuns(x *Tensor, axis int, count Dim) (sum *Tensor) {
	shape := x.Shape()
	strides := denseStrides(F32, shape.Max())
	run, step := int64(shape[axis]/count), strides[axis]
	shape[axis], strides[axis] = count, run*step
	sum = x.View(0, shape[:], strides[:])
	for i := int64(1); i < run && x.builder.err == nil; i++ {
		sum = sum.Add(x.View(i*step, shape[:], strides[:]))
	}
	return sum
}

func backMatMulExperts(s pullback, i int) *Tensor {
	chosen := s.in(2)
	if i == 1 {
		return summed(s.MatMulExperts(transposed(s.in(0)), s.g, chosen), s.shape(1))
	}
	var sum *Tensor
	for place := int64(0); place < s.shape(2)[0].Max() && s.err == nil; place++ {
		// Each row's gradient goes to its expert, and zeros to the rest: [experts, n, rows].
		g := s.g.Slice(1, place, 1).Transpose()
		g = g.Scatter(repeated(chosen.Slice(0, place, 1).Permute(0, 2, 1), g.Shape()), s.shape(0)[2])
		x := s.in(1).Slice(1, min(place, s.shape(1)[1].Max()-1), 1)
		if part := s.MatMul(x.Permute(2, 0, 1), g.Permute(2, 1, 0)); sum == nil {
			sum = part
		} else {
			sum = sum.Add(part)
		}
	}
	return sum
}

func backMix(s pullback, i int) *Tensor {
	g := s.g.Permute(0, 2, 1)
	if i == 0 {
		return g.Mul(s.in(1).Permute(2, 0, 1))
	}
	return g.Mul(s.in(0)).Sum().Permute(1, 2, 0)
}
