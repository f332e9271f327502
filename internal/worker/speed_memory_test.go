package worker

import (
	"context"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
)

// instantCPU computes in no time, so a speed probe on it grows as far as it may.
type instantCPU struct {
	devices.Device
	total int64
}

func (*instantCPU) Info() devices.Info { return devices.Info{Kind: "cpu", FreeMemory: 1 << 40} }

func (d *instantCPU) Alloc(size int64) (devices.Buffer, error) {
	d.total += size
	return discardBuffer{}, nil
}

func (*instantCPU) Prepare(*graph.Graph, map[string]devices.Placement) (devices.Program, error) {
	return idleProgram{}, nil
}

type discardBuffer struct{ devices.Buffer }

func (discardBuffer) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }
func (discardBuffer) Free()                                  {}

type idleProgram struct{ devices.Program }

func (idleProgram) Compute(context.Context, []int64, devices.Ports) error { return nil }
func (idleProgram) Free()                                                 {}

func TestMeasuringAFastCPUTakesLittleMemory(t *testing.T) {
	d := new(instantCPU)
	probe := readProbe(graph.Q8_0, 100e6)
	if _, err := probe.measure(t.Context(), d, probe.probeBytes(d.Info(), 1<<40)); err != nil || d.total < 30e6 || d.total > 80e6 {
		t.Errorf("its buffers had %d bytes (%v)", d.total, err)
	}
}

func TestAProbeInProgressTakesNoRoomFromAModel(t *testing.T) {
	w := startWorker(t, Config{})
	c := w.client(t)
	probe := c.open(protocol.Request{Strain: &protocol.Strain{Device: "cpu"}})
	defer probe.Close()
	check(await(probe))
	if info := w.Devices()[0].Info; info.FreeMemory != info.Memory {
		t.Errorf("%d bytes of %d are free", info.FreeMemory, info.Memory)
	}
	check(c.alloc(1, 1<<20))
}
