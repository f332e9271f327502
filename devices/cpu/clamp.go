package cpu

import "github.com/weft/weft/graph"

func init() { operations[graph.OpClamp] = operation{onlyF32, compileClamp} }

type clamp struct {
	*program
	out, x, bounds tensor
}

func compileClamp(c *compiler, n *graph.Node) kernel {
	return &clamp{c.program, c.tensor(n), c.operand(n, 0), c.operand(n, 1)}
}

func (k *clamp) run() error { return k.spread(k, k.x.rows, callCost+float64(k.x.n[0])) }

func (k *clamp) Do(_, from, to int) {
	bounds := k.bounds.floats(first)
	for row := from; row < to; row++ {
		at := k.x.locate(row)
		dst := k.out.floats(at)
		for i, x := range k.x.floats(at) {
			dst[i] = max(min(x, bounds[1]), bounds[0])
		}
	}
}
