package cpu

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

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
		dst, x := k.table.row(coordinates{i1: int(indices[i])}), k.rows.floats(coordinates{i1: i})
		if k.table.typ == graph.Q8_0 {
			encodeTiesToEven(dst, x)
		} else {
			err = quant.Encode(k.table.typ, dst, x)
		}
	}
	return err
}

// encodeTiesToEven makes Q8_0 blocks as ggml does while it computes. Its files,
// and so quant.Encode, round ties away from zero.
func encodeTiesToEven(dst []byte, x []float32) {
	for block := range slices.Chunk(x, int(graph.Q8_0.BlockLen())) {
		peak := max(slices.Max(block), -slices.Min(block))
		binary.LittleEndian.PutUint16(dst, quant.F32ToF16(peak/127))
		factor := 127 / max(peak, 1e-30)
		for i, v := range block {
			dst[2+i] = byte(int8(math.RoundToEven(float64(float32(v * factor)))))
		}
		dst = dst[2+len(block):]
	}
}
