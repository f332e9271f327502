package cluster

import (
	"testing"

	"github.com/weft/weft/split"
)

func TestAMoveNeedsNoMemoryForExpertsThatStayOnDisk(t *testing.T) {
	d := split.Device{Worker: "attic"}
	d.Name = "cpu"
	experts := holding{home: home{&peer{name: d.Worker}, d.Name, "experts"}, size: 100, onDisk: 75}
	m := &move{
		plan:    &split.Plan{Parts: []split.Part{{Device: d, ScratchBytes: 5}}},
		table:   deviceTable{devices: []split.Device{d}},
		missing: []need{{holding: experts}},
	}
	if got := m.gains().Parts[0].Bytes(); got != 30 {
		t.Errorf("it takes %d bytes, want 30", got)
	}
}
