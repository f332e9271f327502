package cpu

import (
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// widen fills dst from the start of src.
func (p *program) widen(dst []float32, t graph.Type, src []byte) {
	switch t {
	case graph.F32:
		copy(dst, as[float32](src))
	case graph.F16:
		p.vector.FromF16(dst, as[uint16](src)[:len(dst)])
	case graph.BF16:
		p.vector.FromBF16(dst, as[uint16](src)[:len(dst)])
	default:
		quant.Decode(t, dst, src)
	}
}

// narrow stores src at the start of dst, as a float type.
func (p *program) narrow(dst []byte, t graph.Type, src []float32) {
	switch t {
	case graph.F16:
		p.vector.ToF16(as[uint16](dst)[:len(src)], src)
	case graph.BF16:
		p.vector.ToBF16(as[uint16](dst)[:len(src)], src)
	default:
		copy(as[float32](dst), src)
	}
}

type copying struct {
	*program
	out, x tensor
}

func compileCopy(c *compiler, n *graph.Node) kernel {
	return &copying{c.program, c.tensor(n), c.operand(n, 0)}
}

func (k *copying) run() error {
	n := k.x.n[0]
	return k.spread(k, k.x.rows*ceilDiv(n, blockLen), callCost+2*elementCost*float64(min(n, blockLen)))
}

func (k *copying) Do(thread, from, to int) {
	s, have, want := k.device.scratch[thread], k.x.typ, k.out.typ
	for unit := from; unit < to; unit++ {
		row, start, end := block(unit, k.x.n[0])
		at, n := k.x.locate(row), end-start
		src := k.x.from(at)[start/int(have.BlockLen())*k.x.stride[0]:]
		if size := int(have.BlockBytes()); k.x.stride[0] != size {
			src = s.gather(src, n, size, k.x.stride[0])
		}
		dst := k.out.row(at)[want.RowBytes(int64(start)):want.RowBytes(int64(end))]
		switch {
		case have == want:
			copy(dst, src)
		case want == graph.F32:
			k.widen(as[float32](dst), have, src)
		case have == graph.F32:
			k.narrow(dst, want, as[float32](src)[:n])
		default:
			k.widen(s.block[:n], have, src)
			k.narrow(dst, want, s.block[:n])
		}
	}
}

// gather brings n strided elements of 2 or 4 bytes together.
func (s *scratch) gather(src []byte, n, size, stride int) []byte {
	dst := s.gathered[:n*size]
	if size == 2 {
		pickEvery(as[uint16](dst), as[uint16](src), stride/size)
	} else {
		pickEvery(as[int32](dst), as[int32](src), stride/size)
	}
	return dst
}

func pickEvery[T uint16 | int32](dst, src []T, step int) {
	for i := range dst {
		dst[i] = src[i*step]
	}
}

type concat struct {
	*program
	out, x, y tensor
	axis      int
}

func compileConcat(c *compiler, n *graph.Node) kernel {
	return &concat{c.program, c.tensor(n), c.operand(n, 0), c.operand(n, 1), n.Attrs().Axis}
}

func (k *concat) run() error {
	return k.spread(k, k.out.rows, callCost+elementCost*float64(k.out.n[0]))
}

func (k *concat) Do(_, from, to int) {
	for row := from; row < to; row++ {
		at := k.out.locate(row)
		dst, place := k.out.row(at), [graph.MaxRank]int{0, at.i1, at.i2, at.i3}
		if k.axis == 0 {
			copy(dst[copy(dst, k.x.row(at)):], k.y.row(at))
		} else if place[k.axis] -= k.x.n[k.axis]; place[k.axis] < 0 {
			copy(dst, k.x.row(at))
		} else {
			copy(dst, k.y.row(coordinates{place[1], place[2], place[3]}))
		}
	}
}
