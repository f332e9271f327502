package devicetest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

func indexPromises() []promise {
	attention := func(rows int, quantized bool) func(*scenario) {
		return func(s *scenario) {
			op, dim := attending{size: 64, heads: 2, kvHeads: 1, quantized: quantized, steps: [][]int{{rows}}}.declare(s)
			op.Queries, op.Keys, op.Values = s.floats(64, 2, dim), s.floats(64, 1, dim), s.floats(64, 1, dim)
			s.out(s.Attention(op))
		}
	}
	all := []promise{
		badIndex("get_rows", 1, 7, func(s *scenario) { s.out(s.weight(graph.F32, 32, 7).GetRows(s.indices(7, 3))) }),
		badIndex("get_rows_q4_0", 1, 8, func(s *scenario) { s.out(s.weight(graph.Q4_0, 32, 8).GetRows(s.indices(8, 3))) }),
		badIndex("set_rows", 2, 7, func(s *scenario) { s.out(s.weight(graph.F16, 32, 7).SetRows(s.floats(32, 3), s.indices(7, 3))) }),
		badIndex("gather", 1, 7, func(s *scenario) { s.out(s.floats(7, 2).Gather(s.indices(7, 3, 2))) }),
		badIndex("scatter", 1, 7, func(s *scenario) { s.out(s.floats(3, 2).Scatter(s.indices(7, 3, 2), 7)) }),
		badIndex("quantize_rows", 2, 7, func(s *scenario) {
			s.out(s.weight(graph.Q8_0, 32, 7).QuantizeRows(s.floats(32, 3), s.indices(7, 3)))
		}),
		badIndex("mask", graph.SteerMaskOfRow, 3, func(s *scenario) {
			s.out(s.floats(70, 2).Steer(graph.Steering{
				Masks: s.masks(3, 3), MaskOfRow: s.indices(3, 2), Places: s.indices(2, 2, 1), Changes: s.floats(2, 1),
			}))
		}),
	}
	conv, linear := func(s *scenario) { s.causalConv(20, 4) }, recurring{size: 16, valueSize: 16, keyHeads: 1, heads: 2}.build
	all = append(all,
		badIndex("conv_load", graph.ConvLoads, slotCount, conv), badIndex("conv_store", graph.ConvStores, slotCount, conv),
		badIndex("linear_load", graph.LinearLoads, slotCount, linear), badIndex("linear_store", graph.LinearStores, slotCount, linear),
		badIndex("last", graph.AttentionPages+1, 2*graph.PageSize, func(s *scenario) {
			op, dim := attending{size: 64, heads: 2, kvHeads: 1, span: 2, steps: [][]int{{5}}}.declare(s)
			op.Queries, op.Keys, op.Values = s.floats(64, 2, dim), s.floats(64, 1, dim), s.floats(64, 1, dim)
			s.out(s.Attention(op))
		}))
	for _, rows := range []int{1, 40} { // three pages, two of them for one sequence
		all = append(all,
			badIndex(fmt.Sprint("position_of_", rows), graph.AttentionPositions, 2*graph.PageSize, attention(rows, false)),
			badIndex(fmt.Sprint("sequence_of_", rows), graph.AttentionSequences, 1, attention(rows, false)),
			badIndex(fmt.Sprint("page_of_", rows), graph.AttentionPages, 3, attention(rows, false)),
			badIndex(fmt.Sprint("q8_0_page_of_", rows), graph.AttentionPages, 3, attention(rows, true)),
			badIndex(fmt.Sprint("expert_of_", rows), 2, 5, func(s *scenario) {
				s.out(s.MatMulExperts(s.weight(graph.Q8_0, 64, 16, 5), s.floats(64, 1, graph.Dim(rows)), s.indices(5, 2, graph.Dim(rows))))
			}))
	}
	return append(all, sparsePromises()...)
}

// badIndex spoils the first element of an operand of the last operation. The run
// must fail, and the next must be right.
func badIndex(name string, operand int, limit int32, build func(*scenario)) promise {
	check := func(t *trial) error {
		var input string
		negative := int32(-1)
		for _, n := range t.graph.Nodes() {
			if n.Op().Family() == graph.Compute && operand < len(n.Operands()) {
				input = n.Operands()[operand].Name()
			}
			if n.Op() == graph.OpSteer || n.Op() == graph.OpSparseAttention && operand == graph.PagedOthers { // for which −1 means none
				negative = -2
			}
			if n.Op() == graph.OpCausalConv || n.Op() == graph.OpLinearAttention {
				negative = graph.LoadZeros - 1
			}
		}
		params := t.runs()[0]
		var errs []error
		for _, index := range []int32{limit, negative, math.MaxInt32, math.MinInt32} {
			ports := t.ports(0, params)
			binary.LittleEndian.PutUint32(ports.inputs[input], uint32(index))
			errs = append(errs, expect(fmt.Sprint("a run with the index ", index),
				t.program.Compute(context.Background(), params, ports), devices.ErrIndex))
		}
		return errors.Join(append(errs, t.run(0, params), t.checkBuffers())...)
	}
	return promise{"a_bad_index_fails_the_run/" + name, func(d devices.Device) error {
		return newScenario(name, build).with(d, oneBuffer, check)
	}}
}
