package cpu

import (
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/quant"
)

func init() {
	operations[graph.OpQuantizeRows] = operation{[]graph.Type{graph.Q4_0, graph.Q8_0}, compileQuantizeRows}
}

// quantizeRows runs on one thread, so the last of a repeated index wins.
type quantizeRows struct {
	*program
	table, rows, indices tensor
}

func compileQuantizeRows(c *compiler, n *graph.Node) kernel {
	k := &quantizeRows{c.program, c.operand(n, 0), c.operand(n, 1), c.operand(n, 2)}
	c.needWork(4 * k.indices.most(0))
	return k
}

func (k *quantizeRows) run() error {
	indices, err := checkedCopy(as[int32](k.work), k.indices.ints(first), "row", k.table.n[1])
	for i := 0; i < len(indices) && err == nil; i++ {
		err = quant.Encode(k.table.typ, k.table.row(coordinates{i1: int(indices[i])}), k.rows.floats(coordinates{i1: i}))
	}
	return err
}
