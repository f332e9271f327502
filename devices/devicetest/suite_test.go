package devicetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
)

func sound(t *testing.T) devices.Device {
	t.Helper()
	d, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

func TestEveryOpHasACase(t *testing.T) {
	if err := checkCoverage(devices.Info{}, append(scenarios(), largeScenarios()...)); err != nil {
		t.Error(err)
	}
}

func TestAMissingCaseIsReported(t *testing.T) {
	rest := slices.DeleteFunc(scenarios(), func(s *scenario) bool { return s.name == "gather" || s.name == "copy/q5_1" })
	err := fmt.Sprint(checkCoverage(sound(t).Info(), rest))
	if !strings.Contains(err, "gather has no case") || !strings.Contains(err, "copy on q5_1") {
		t.Errorf("got %s", err)
	}
}

// narrow is a device that has only some operations, and refuses the others.
type narrow struct {
	devices.Device
	ops map[graph.Op][]graph.Type
}

func (d narrow) Info() devices.Info { return devices.Info{Name: "narrow", Ops: d.ops} }

func (d narrow) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	if err := devices.Check(d.Info(), g, placed); err != nil {
		return nil, err
	}
	return d.Device.Prepare(g, placed)
}

func TestADeviceIsAskedOnlyForWhatItAdvertises(t *testing.T) {
	Run(t, narrow{sound(t), map[graph.Op][]graph.Type{graph.OpMatMul: {graph.Q4_0}, graph.OpAttention: {graph.Q8_0}}})
}

func TestEachOpHasACaseThatNeedsNoOther(t *testing.T) {
	all := scenarios()
	for op, types := range sound(t).Info().Ops {
		if err := checkCoverage(devices.Info{Name: "a device", Ops: map[graph.Op][]graph.Type{op: types}}, all); err != nil {
			t.Error(err)
		}
	}
}

// broken is a sound device with one fault. Faults in weights last only while a
// run does, so that they show in results and not in what is read back.
type broken struct {
	devices.Device
	weights func(n *graph.Node, data []byte)
	inputs  func(n *graph.Node, data []byte)
	outputs func(n *graph.Node, data []byte)
	after   func(n *graph.Node, p devices.Placement) // for each weight and state
	result  func(err error) error
}

type brokenProgram struct {
	devices.Program
	device broken
	graph  *graph.Graph
	placed map[string]devices.Placement
}

func (d broken) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	p, err := d.Device.Prepare(g, placed)
	return brokenProgram{p, d, g, placed}, err
}

func (p brokenProgram) Compute(ctx context.Context, params []int64, ports devices.Ports) error {
	for name, at := range p.placed {
		n := p.graph.Lookup(name)
		if p.device.after != nil {
			defer p.device.after(n, at)
		}
		if p.device.weights != nil && n.Op() == graph.OpWeight {
			data := make([]byte, n.MaxBytes())
			must(at.Buffer.ReadAt(data, at.Offset))
			defer func(original []byte) { must(at.Buffer.WriteAt(original, at.Offset)) }(bytes.Clone(data))
			p.device.weights(n, data)
			must(at.Buffer.WriteAt(data, at.Offset))
		}
	}
	err := p.Program.Compute(ctx, params, brokenPorts{ports, p.device})
	if p.device.result != nil {
		return p.device.result(err)
	}
	return err
}

type brokenPorts struct {
	devices.Ports
	device broken
}

func (p brokenPorts) Receive(n *graph.Node) ([]byte, error) {
	data, err := p.Ports.Receive(n)
	return spoil(p.device.inputs, n, data), err
}

func (p brokenPorts) Send(n *graph.Node, data []byte) error {
	return p.Ports.Send(n, spoil(p.device.outputs, n, data))
}

func spoil(fault func(*graph.Node, []byte), n *graph.Node, data []byte) []byte {
	if fault != nil && len(data) > 0 {
		data = bytes.Clone(data)
		fault(n, data)
	}
	return data
}

func must(_ int, err error) {
	if err != nil {
		panic(err)
	}
}

func find(name string) *scenario {
	all := scenarios()
	return all[slices.IndexFunc(all, func(s *scenario) bool { return s.name == name })]
}

func wantFailure(t *testing.T, err error, symptom string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), symptom) {
		t.Errorf("got %v, want a failure with %q", err, symptom)
	}
}

func TestOneWrongBitOfAProductIsCaught(t *testing.T) {
	d := sound(t)
	for _, typ := range weightTypes() {
		t.Run(typ.String(), func(t *testing.T) {
			// In one lane of one block of each row: a low bit of a quantised value, or
			// the highest bit of a float's fraction.
			at, bit := typ.BlockBytes()-3, byte(1)
			switch typ {
			case graph.F32:
				at, bit = 2, 0x40
			case graph.BF16:
				at, bit = 0, 0x40
			case graph.F16:
				at, bit = 1, 2
			case graph.Q6_K:
				at = 5
			case graph.Q8_0:
				bit = 4
			}
			flip := func(n *graph.Node, data []byte) {
				for row := range slices.Chunk(data, int(n.Strides()[1])) {
					row[at] ^= bit
				}
			}
			wantFailure(t, find("matmul/"+typ.String()+"/many_rows").check(broken{Device: d, weights: flip}, ownBuffers), "are wrong")
		})
	}
}

func TestOneDroppedBlockOfOneRowIsCaught(t *testing.T) {
	d := broken{Device: sound(t), weights: func(n *graph.Node, data []byte) {
		clear(data[len(data)-int(n.Type().RowBytes(32)+n.Type().BlockBytes()):])
	}}
	for _, s := range matMulScenarios() {
		if strings.HasSuffix(s.name, "/whole_tiles") || strings.HasSuffix(s.name, "/batched") {
			t.Run(s.name, func(t *testing.T) { wantFailure(t, s.check(d, ownBuffers), "are wrong") })
		}
	}
}

func TestASlightErrorInAnyOpIsCaught(t *testing.T) {
	d := sound(t)
	for _, s := range slices.Concat(elementScenarios(), moveScenarios(), rowScenarios(), attentionScenarios(), steerScenarios(),
		imageScenarios(), mathsScenarios(), maskedScenarios()) {
		factor := float32(1.0001)
		if strings.HasPrefix(s.name, "attention") {
			factor = 1.02
		}
		if strings.HasPrefix(s.name, "masked_attention") { // whose slacks add up as if all fell one way
			factor = 1.05
		}
		if s.name == "attention/large_scores" { // which magnify the rounding of queries
			factor = 1.5
		}
		off := func(n *graph.Node, data []byte) {
			switch {
			case isGuard(n):
			case n.Type() == graph.F32:
				values := graph.Data{Bytes: data}.Floats()
				for i := range values {
					values[i] *= factor
				}
				copy(data, graph.Floats(values).Bytes)
			default:
				data[0] ^= 1
			}
		}
		t.Run(s.name, func(t *testing.T) { wantFailure(t, s.check(broken{Device: d, outputs: off}, ownBuffers), "are wrong") })
	}
}

func TestOneWrongKeyAmongHundredsIsCaught(t *testing.T) {
	runs := 0
	// The third run is a single row at position 300.
	forget := func(n *graph.Node, data []byte) {
		if n.Type() == graph.F32 {
			if runs++; runs == 3 {
				clear(data[2*64*4 : 3*64*4])
			}
		}
	}
	wantFailure(t, find("attention/long").check(broken{Device: sound(t), inputs: forget}, ownBuffers), "run 2")
}

func TestStrayWritesAreCaught(t *testing.T) {
	d := sound(t)
	past := func(n *graph.Node, p devices.Placement) { must(p.Buffer.WriteAt([]byte{0}, p.Offset+n.MaxBytes())) }
	wantFailure(t, find("set_rows/f16").check(broken{Device: d, after: past}, oneBuffer), "a weight or a guard")

	unusedPages := func(n *graph.Node, p devices.Placement) {
		for page := range n.Shape()[3].Max() {
			data := make([]byte, n.Strides()[3])
			must(p.Buffer.ReadAt(data, p.Offset+page*n.Strides()[3]))
			if bytes.Equal(data, poison(n.Strides()[3])) {
				must(p.Buffer.WriteAt([]byte{0, 0}, p.Offset+page*n.Strides()[3]))
			}
		}
	}
	wantFailure(t, find("attention/size_80").check(broken{Device: d, after: unusedPages}, oneBuffer), "state")

	guards := func(n *graph.Node, data []byte) {
		if isGuard(n) {
			data[0] = 0
		}
	}
	wantFailure(t, find("relu").check(broken{Device: d, outputs: guards}, oneBuffer), "a guard beside a result")
}

func TestResultsLieBetweenGuards(t *testing.T) {
	g, err := newScenario("one", func(s *scenario) { s.out(s.floats(1024).ReLU()) }).Build()
	if err == nil {
		g, err = guarded(g)
	}
	if err != nil {
		t.Fatal(err)
	}
	arena := g.Arena(64)
	relu := slices.IndexFunc(g.Nodes(), func(n *graph.Node) bool { return n.Op() == graph.OpReLU })
	for _, offset := range []int64{arena.Offsets[relu] - guardBytes, arena.Offsets[relu] + 4096} {
		i := slices.Index(arena.Offsets, offset)
		reads := func(n *graph.Node) bool { return slices.Contains(n.Operands(), g.Node(i)) }
		if i < 0 || !isGuard(g.Node(i)) || !slices.ContainsFunc(g.Nodes()[relu:], reads) {
			t.Errorf("no guard lives at %d of %v", offset, arena.Offsets)
		}
	}
}

func TestSwallowedErrorsAreCaught(t *testing.T) {
	d := sound(t)
	for prefix, swallowed := range map[string]error{
		"a_bad_index": devices.ErrIndex, "a_freed": devices.ErrFreed, "a_run_can_be_aborted": context.Canceled,
	} {
		swallow := func(err error) error {
			if errors.Is(err, swallowed) {
				return nil
			}
			return err
		}
		for _, p := range promises() {
			if strings.HasPrefix(p.name, prefix) {
				t.Run(p.name, func(t *testing.T) { wantFailure(t, p.check(broken{Device: d, result: swallow}), "succeeded") })
			}
		}
	}
}
