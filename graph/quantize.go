package graph

import (
	"errors"
	"fmt"
)

// OpQuantizeRows is defined by [Tensor.QuantizeRows].
const OpQuantizeRows Op = "quantize_rows"

func init() {
	opTable[OpQuantizeRows] = kernel(3, inferQuantizeRows).ofAnyType().writing(0).noGradient("it rounds, so train with set_rows")
}

// QuantizeRows is [Tensor.SetRows] for a matrix x of Q8_0 or Q4_0. Each block is
// rounded as ggml rounds it.
func (x *Tensor) QuantizeRows(rows, indices *Tensor) *Tensor {
	return x.apply(OpQuantizeRows, Attrs{}, rows, indices)
}

func inferQuantizeRows(n *Node) error {
	table, rows, indices := n.operands[0], n.operands[1], n.operands[2]
	n.aliasOf(table)
	if table.typ != Q8_0 && table.typ != Q4_0 {
		return fmt.Errorf("the table must be q8_0 or q4_0, not %s", table.typ)
	}
	return errors.Join(checkRowIndices(table, indices), expect("the rows", rows, F32, table.shape[0], indices.shape[0]))
}
