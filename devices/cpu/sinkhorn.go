package cpu

import "github.com/weft/weft/graph"

// sinkhorn iterates in plain Go, since a usual matrix has rows of four.
type sinkhorn struct {
	*program
	out, x  tensor
	count   int
	epsilon float32
}

func compileSinkhorn(c *compiler, n *graph.Node) kernel {
	return &sinkhorn{c.program, c.tensor(n), c.operand(n, 0), int(n.Attrs().Count), n.Attrs().Epsilon}
}

func (k *sinkhorn) run() error {
	n := k.x.n[0]
	return k.spread(k, k.x.rows/n, float64(4*k.count*n*n))
}

func (k *sinkhorn) Do(_, from, to int) {
	n := k.x.n[0]
	for unit := from; unit < to; unit++ {
		for row := unit * n; row < (unit+1)*n; row++ {
			dst, x := k.out.floats(k.out.locate(row)), k.x.floats(k.x.locate(row))
			k.vector.Scale(dst, dst, 1/k.vector.ExpSum(dst, x, k.vector.Max(x)), k.epsilon)
		}
		matrix := as[float32](k.out.from(k.out.locate(unit * n)))[:n*n]
		k.normalize(matrix, n, 1, n)
		for range k.count - 1 {
			k.normalize(matrix, n, n, 1)
			k.normalize(matrix, n, 1, n)
		}
	}
}

// normalize divides each of n rows or columns by its sum. They start a stride apart,
// and their elements are a step apart.
func (k *sinkhorn) normalize(matrix []float32, n, stride, step int) {
	for i := range n {
		line, sum := matrix[i*stride:], k.epsilon
		for j := range n {
			sum += line[j*step]
		}
		factor := 1 / sum
		for j := range n {
			line[j*step] *= factor
		}
	}
}
