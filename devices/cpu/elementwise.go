package cpu

import "github.com/weft/weft/graph"

// elementwise applies a function of one operand or two to blocks of elements.
type elementwise struct {
	*program
	out, x, y tensor
	unary     func(dst, x []float32)
	binary    func(dst, x, y []float32)
	cost      float64
	flat      bool // in this run, each tensor can be taken as one long row
}

func compileElementwise(c *compiler, n *graph.Node) kernel {
	k, v := &elementwise{program: c.program, out: c.tensor(n), x: c.operand(n, 0), cost: elementCost}, c.vector
	k.y = c.operand(n, len(n.Operands())-1)
	switch n.Op() {
	case graph.OpAdd:
		k.binary = v.Add
	case graph.OpSub:
		k.binary = v.Sub
	case graph.OpMul:
		k.binary = v.Mul
	case graph.OpDiv:
		k.binary = v.Div
	case graph.OpSwiGLU:
		k.binary, k.cost = v.SwiGLU, expCost
	case graph.OpScale:
		scale, bias := n.Attrs().Scale, n.Attrs().Bias
		k.unary = func(dst, x []float32) { v.Scale(dst, x, scale, bias) }
	case graph.OpRound:
		k.unary, k.cost = roundOf, 2
	default:
		k.unary, k.cost = unaryKernel(v, n.Op())
	}
	if k.binary != nil && c.follows(n, k) {
		return nil
	}
	return k
}

func (k *elementwise) run() error {
	n, rows := k.out.n[0], k.out.rows
	k.flat = k.out.gapless && k.x.gapless && k.y.gapless && k.x.n == k.y.n
	if k.flat {
		n, rows = n*rows, 1
	}
	return k.spread(k, rows*ceilDiv(n, blockLen), callCost+k.cost*float64(min(n, blockLen)))
}

func (k *elementwise) Do(thread, from, to int) {
	if k.flat {
		from, to = from*blockLen, min(to*blockLen, k.out.n[0]*k.out.rows)
		k.apply(as[float32](k.out.data)[from:to], as[float32](k.x.data)[from:to], as[float32](k.y.data)[from:to])
		return
	}
	s := k.device.scratch[thread]
	for unit := from; unit < to; unit++ {
		row, start, end := block(unit, k.out.n[0])
		at := k.out.locate(row)
		k.apply(k.out.floats(at)[start:end], s.stretch(k.x.repeated(at), start, end), s.stretch(k.y.repeated(at), start, end))
	}
}

func (k *elementwise) apply(dst, x, y []float32) {
	if k.binary != nil {
		k.binary(dst, x, y)
	} else {
		k.unary(dst, x)
	}
}

// stretch is row[from:to], where a row of one element repeats. At most one
// operand of a node needs that.
func (s *scratch) stretch(row []float32, from, to int) []float32 {
	if to <= len(row) {
		return row[from:to]
	}
	repeated := s.block[:to-from]
	repeated[0] = row[0]
	for n := 1; n < len(repeated); n *= 2 {
		copy(repeated[n:], repeated[:n])
	}
	return repeated
}
