//go:build cuda

package cuda

import (
	"github.com/weft/weft/devices/cuda/internal/driver"
	"github.com/weft/weft/graph"
)

// recurrentLowerings are the operations whose kernels are in recurrent.cu.
var recurrentLowerings = map[graph.Op]lowering{
	graph.OpCausalConv:      {onlyF32, (*queue).convolve, nil},
	graph.OpLinearAttention: {onlyF32, (*queue).attendLinearly, nil},
}

// slots takes the state, the loads and the stores, and the state's axis of slots.
func (q *queue) slots(s *step, operands []*graph.Node, axis int) slotsArgs {
	state, loads, stores := operands[0], operands[1], operands[2]
	return slotsArgs{
		state: q.address(state), slotLength: state.Strides()[axis] / 4, loads: q.address(loads), stores: q.address(stores),
		fault: q.fault(s), rows: int32(q.extents(loads)[0]), count: int32(q.extents(state)[axis]),
	}
}

// overStretches repeats the blocks for each part of a run. The host does not see where
// stretches start, so the blocks of a part in which none does just end.
func overStretches(slots slotsArgs, blocks, threads, shared int64) driver.Geometry {
	const mostParts = 128
	g := line(blocks, threads, shared)
	g.Grid[1] = int64(max(1, min(slots.rows, slots.count, mostParts)))
	return g
}

func (q *queue) convolve(s *step) {
	const threads, chunkRows = 64, 16
	weights := s.reads[graph.ConvWeights]
	taps, channels := q.extents(weights)[0], q.extents(weights)[1]
	args := convolutionArgs{
		q.slots(s, s.reads[graph.ConvState:], 2), q.rows(s.reads[graph.ConvInput]), q.rows(weights), q.address(s.node), int32(channels), int32(taps),
	}
	name := "causal_conv_4"
	if taps > 4 {
		name = "causal_conv_16"
	}
	launch(q, kernel{recurrentModule, name}, overStretches(args.slots, divideUp(channels, threads), threads, 4*chunkRows*threads), args)
}

func (q *queue) attendLinearly(s *step) {
	const threadKeys, mostThreads, mostChunkRows, chunkKeys, stepBytes = 32, 128, 16, 2048, 16
	keys, e := q.extents(s.reads[graph.LinearKeys]), q.extents(s.node)
	parts := powerOfTwo(divideUp(keys[0], threadKeys))
	threads := min(mostThreads, max(32, powerOfTwo(e[0])*parts))
	columns, chunkRows := threads/parts, min(mostChunkRows, chunkKeys/(parts*threadKeys), e[2])
	args := recurrenceArgs{
		slots: q.slots(s, s.reads[graph.LinearState:], 3), out: q.address(s.node),
		queries: q.heads(s.reads[graph.LinearQueries]), keys: q.heads(s.reads[graph.LinearKeys]),
		values: q.heads(s.reads[graph.LinearValues]), decay: q.rows(s.reads[graph.LinearDecay]),
		keySize: int32(keys[0]), valueSize: int32(e[0]), heads: int32(e[1]), keyHeads: int32(keys[1]),
		tiled: flag(s.node.Attrs().Tiled), parts: int32(parts), chunkRows: int32(chunkRows),
	}
	if len(s.reads) > graph.LinearBeta {
		args.beta = q.rows(s.reads[graph.LinearBeta])
	}
	shared := chunkRows * (stepBytes + 4*(2*parts*threadKeys+columns))
	launch(q, kernel{recurrentModule, "linear_attention"}, overStretches(args.slots, e[1]*divideUp(e[0], columns), threads, shared), args)
}
