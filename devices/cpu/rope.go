package cpu

import (
	"math"

	"github.com/weft/weft/graph"
)

// angles fills a table that has, for each row, the cosine and then the signed
// sine that each rotated element is multiplied by. The table has a part of the
// work buffer to itself, so it lasts until a node needs other angles: in most
// models, for the whole run.
type angles struct {
	*program
	positions, frequencies tensor
	halves                 bool
}

type anglesKey struct {
	positions, frequencies *graph.Node
	halves                 bool
}

func (c *compiler) anglesFor(n *graph.Node) *angles {
	key := anglesKey{n.Operands()[1], n.Operands()[2], n.Attrs().Halves}
	if a := c.angles[key]; a != nil {
		return a
	}
	a := &angles{c.program, c.operand(n, 1), c.operand(n, 2), key.halves}
	c.tableSize = max(c.tableSize, wholeLines(a.positions.most(0)*a.frequencies.most(0)*4*4))
	if !c.written[key.positions.Root().Index()] && !c.written[key.frequencies.Root().Index()] {
		c.angles[key] = a
	}
	return a
}

func (a *angles) row(i int) (cos, sin []float32) {
	n := 2 * a.frequencies.n[0]
	both := as[float32](a.table)[2*n*i:]
	return both[:n], both[n : 2*n]
}

func (a *angles) Do(_, from, to int) {
	frequencies := a.frequencies.floats(first)
	for row := from; row < to; row++ {
		position := float32(a.positions.ints(first)[row])
		cos, sin := a.row(row)
		for pair, frequency := range frequencies {
			i, j := 2*pair, 2*pair+1
			if a.halves {
				i, j = pair, pair+len(frequencies)
			}
			s, c := math.Sincos(float64(float32(position * frequency)))
			cos[i], cos[j], sin[i], sin[j] = float32(c), float32(c), float32(-s), float32(s)
		}
	}
}

type rope struct {
	*angles
	out, x tensor
}

func compileRoPE(c *compiler, n *graph.Node) kernel {
	return &rope{c.anglesFor(n), c.tensor(n), c.operand(n, 0)}
}

func (k *rope) run() error {
	const sincosCost = 15
	if k.anglesOf != k.angles {
		if err := k.spread(k.angles, k.x.n[2], sincosCost*float64(k.frequencies.n[0])); err != nil {
			return err
		}
		k.anglesOf = k.angles
	}
	return k.spread(k, k.x.n[2], float64(k.x.n[1])*(callCost+elementCost*float64(k.x.n[0])))
}

func (k *rope) Do(_, from, to int) {
	n := k.frequencies.n[0]
	for row := from; row < to; row++ {
		cos, sin := k.row(row)
		for head := range k.x.n[1] {
			at := coordinates{i1: head, i2: row}
			dst, x := k.out.floats(at), k.x.floats(at)
			if k.halves {
				k.vector.Rotate(dst[:n], x, x[n:], cos, sin)
				k.vector.Rotate(dst[n:2*n], x[n:], x, cos[n:], sin[n:])
			} else {
				k.vector.RotatePairs(dst[:2*n], x, cos, sin)
			}
			copy(dst[2*n:], x[2*n:])
		}
	}
}
