package cpu_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

func TestASealedWeightKeepsTheFormOfItsFirstProgram(t *testing.T) {
	views := []func(*graph.Builder) *graph.Tensor{multiplying(64, 64, 1), multiplying(128, 32, 1), multiplying(64, 40, 1), exposing}
	for i := range views {
		for j := range views {
			s := newShared(t)
			s.buffer.(devices.Sealer).Seal()
			older, newer := must(s.prepare(views[i])), must(s.prepare(views[j]))
			olderAlone, newerAlone := must(newShared(t).prepare(views[i])), must(newShared(t).prepare(views[j]))
			if copied := newer.WorkSize() > newerAlone.WorkSize(); copied != (i != j) {
				t.Errorf("view %d after view %d: has a copy: %t", j, i, copied)
			}
			for _, r := range [][2]int{{0, len(s.weight)}, {500, 600}, {1000, 3000}, {len(s.weight) - 1, len(s.weight)}} {
				got := make([]byte, r[1]-r[0])
				if must(s.buffer.ReadAt(got, int64(r[0]))); !bytes.Equal(got, s.weight[r[0]:r[1]]) {
					t.Errorf("under view %d, bytes %v do not read back as written", i, r)
				}
			}
			if _, err := s.buffer.WriteAt([]byte{1}, 0); !errors.Is(err, devices.ErrSealed) {
				t.Errorf("a write gave %v", err)
			}
			for _, pair := range [][2]devices.Program{{older, olderAlone}, {newer, newerAlone}} {
				if !bytes.Equal(must(result(t.Context(), pair[0], nil)), must(result(t.Context(), pair[1], nil))) {
					t.Errorf("views %d and %d disturb each other", i, j)
				}
				pair[0].Free()
			}
		}
	}
}
