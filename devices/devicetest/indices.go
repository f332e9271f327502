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
	attention := func(rows int) func(*scenario) {
		return func(s *scenario) {
			op, dim := attending{size: 64, heads: 2, kvHeads: 1, steps: [][]int{{rows}}}.declare(s)
			op.Queries, op.Keys, op.Values = s.floats(64, 2, dim), s.floats(64, 1, dim), s.floats(64, 1, dim)
			s.out(s.Attention(op))
		}
	}
	all := []promise{
		badIndex("get_rows", 1, 7, func(s *scenario) { s.out(s.weight(graph.F32, 32, 7).GetRows(s.indices(7, 3))) }),
		badIndex("get_rows_q4_0", 1, 8, func(s *scenario) { s.out(s.weight(graph.Q4_0, 32, 8).GetRows(s.indices(8, 3))) }),
		badIndex("set_rows", 2, 7, func(s *scenario) { s.out(s.weight(graph.F16, 32, 7).SetRows(s.floats(32, 3), s.indices(7, 3))) }),
		badIndex("gather", 1, 7, func(s *scenario) { s.out(s.floats(7, 2).Gather(s.indices(7, 3, 2))) }),
	}
	for _, rows := range []int{1, 40} { // two pages, for one sequence
		all = append(all,
			badIndex(fmt.Sprint("position_of_", rows), graph.AttentionPositions, 2*graph.PageSize, attention(rows)),
			badIndex(fmt.Sprint("sequence_of_", rows), graph.AttentionSequences, 1, attention(rows)),
			badIndex(fmt.Sprint("page_of_", rows), graph.AttentionPages, 2, attention(rows)))
	}
	return all
}

// badIndex spoils the first element of an operand of the last operation. The run
// must fail, and the next must be right.
func badIndex(name string, operand int, limit int32, build func(*scenario)) promise {
	check := func(t *trial) error {
		var input string
		for _, n := range t.graph.Nodes() {
			if n.Op().Family() == graph.Compute && operand < len(n.Operands()) {
				input = n.Operands()[operand].Name()
			}
		}
		params := t.runs()[0]
		var errs []error
		for _, index := range []int32{limit, -1, math.MaxInt32, math.MinInt32} {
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
