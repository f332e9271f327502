package cpu

import (
	"fmt"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

// slots is what the rows of a recurrent op load from and store to its state.
type slots struct {
	loadsOperand, storesOperand tensor
	count                       int
	indexBytes                  int // of the work buffer

	// The run in progress, in the work buffer.
	loads, stores []int32
	stretches     []int32 // the first row of each, and then the number of rows
}

// slots takes the position of the loads among n's operands. The stores follow them.
func (c *compiler) slots(n *graph.Node, loads, count int) slots {
	s := slots{loadsOperand: c.operand(n, loads), storesOperand: c.operand(n, loads+1), count: count}
	s.indexBytes = wholeLines(4 * (3*s.loadsOperand.most(0) + 1 + count))
	c.needWork(s.indexBytes)
	return s
}

// readSlots copies and checks a run's indices, before any state changes.
func (s *slots) readSlots(work []byte) error {
	rows, ints := s.loadsOperand.n[0], as[int32](work)
	s.loads, s.stores, s.stretches = ints[:rows], ints[rows:][:rows], ints[2*rows:][:0]
	copy(s.loads, s.loadsOperand.ints(first))
	copy(s.stores, s.storesOperand.ints(first))
	for row, load := range s.loads {
		switch store := s.stores[row]; {
		case load < graph.LoadZeros || int(load) >= s.count:
			return indexError("slot", load, s.count)
		case store < graph.StoreNone || int(store) >= s.count:
			return indexError("slot", store, s.count)
		case load != graph.LoadPrevious:
			s.stretches = append(s.stretches, int32(row))
		case row == 0:
			return fmt.Errorf("%w: the first row has no row before it to carry on from", devices.ErrIndex)
		}
	}
	if s.stretches = append(s.stretches, int32(rows)); len(s.stretches) == 2 {
		return nil
	}
	return s.checkApart(ints[3*rows+1:][:s.count])
}

// checkApart refuses stretches that would race for a slot.
func (s *slots) checkApart(writers []int32) error {
	clear(writers) // by slot: 1 + the first row of a stretch that stores to it
	for pass := range 2 {
		var stretch int32
		for row, load := range s.loads {
			if load != graph.LoadPrevious {
				stretch = int32(row) + 1
			}
			if store := s.stores[row]; pass == 0 && store >= 0 {
				writers[store] = stretch
			}
			for _, slot := range [...]int32{load, s.stores[row]} {
				if pass == 1 && slot >= 0 && writers[slot] != 0 && writers[slot] != stretch {
					return fmt.Errorf("%w: slot %d is stored by one stretch of rows and used by another", devices.ErrIndex, slot)
				}
			}
		}
	}
	return nil
}

func (s *slots) stretchCount() int { return len(s.stretches) - 1 }

func (s *slots) stretch(i int) (from, to int) { return int(s.stretches[i]), int(s.stretches[i+1]) }
