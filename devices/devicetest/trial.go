package devicetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

// layout is how a trial places weights and state.
type layout int

const (
	ownBuffers layout = iota // one each, of the exact size
	oneBuffer                // between guards, and no better aligned than they must be
)

// trial is a scenario prepared on a device, beside its reference.
type trial struct {
	*scenario
	rng       *rand.Rand
	graph     *graph.Graph
	reference *reference
	program   devices.Program
	placed    map[string]devices.Placement
	written   map[devices.Buffer][]byte // what each buffer was given
}

func (s *scenario) check(d devices.Device, l layout) error {
	return s.with(d, l, func(t *trial) error {
		for run, params := range s.runs() {
			if err := t.run(run, params); err != nil {
				return fmt.Errorf("run %d with parameters %v: %w", run, params, err)
			}
		}
		return t.checkBuffers()
	})
}

// with prepares the scenario, calls use and frees all.
func (s *scenario) with(d devices.Device, l layout, use func(*trial) error) error {
	g, err := s.Build()
	if err == nil {
		g, err = guarded(g)
	}
	if err != nil {
		return err
	}
	return s.prepared(d, g, l, use)
}

func (s *scenario) prepared(d devices.Device, g *graph.Graph, l layout, use func(*trial) error) (err error) {
	if err := advertised(d.Info(), g); err != nil {
		return err
	}
	t := &trial{scenario: s, rng: s.random(), graph: g, reference: newReference(g),
		placed: map[string]devices.Placement{}, written: map[devices.Buffer][]byte{}}
	defer func() {
		for buffer := range t.written {
			buffer.Free()
		}
	}()
	if err := t.place(d, l); err != nil {
		return err
	}
	if t.program, err = d.Prepare(g, t.placed); err != nil {
		return fmt.Errorf("prepare: %w", err)
	}
	defer t.program.Free()
	return use(t)
}

func (t *trial) place(d devices.Device, l layout) error {
	var image []byte
	offsets := map[string]int64{}
	for _, n := range t.graph.Nodes() {
		if !n.Resident() {
			continue
		}
		data := t.fills[n.Name()](t.rng, 0, n.Shape().Max())
		t.reference.set(n, nil, data)
		if pager, ok := d.(devices.Pager); ok && n.Paged() {
			buffer, err := pager.Page(bytes.NewReader(data), devices.PagingOf(n))
			if err != nil {
				return err
			}
			t.written[buffer], t.placed[n.Name()] = data, devices.Placement{Buffer: buffer}
			continue
		}
		if l == ownBuffers {
			if err := t.upload(d, data, map[string]int64{n.Name(): 0}); err != nil {
				return err
			}
			continue
		}
		image = append(image, poison(2*guardBytes+devices.Alignment-int64(len(image))%guardBytes)...)
		offsets[n.Name()] = int64(len(image))
		image = append(image, data...)
	}
	if image == nil {
		return nil
	}
	return t.upload(d, append(image, poison(guardBytes)...), offsets)
}

func (t *trial) upload(d devices.Device, image []byte, offsets map[string]int64) error {
	buffer, err := d.Alloc(int64(len(image)))
	if err != nil {
		return err
	}
	t.written[buffer] = image
	for name, offset := range offsets {
		t.placed[name] = devices.Placement{Buffer: buffer, Offset: offset}
	}
	_, err = buffer.WriteAt(image, 0)
	return err
}

func (t *trial) ports(run int, params []int64) *recorder {
	r := &recorder{inputs: map[string][]byte{}, outputs: map[string][]byte{}}
	for _, n := range t.graph.Inputs() {
		if isGuard(n) {
			r.inputs[n.Name()] = poison(n.MaxBytes())
		} else {
			r.inputs[n.Name()] = t.fills[n.Name()](t.rng, run, n.Shape().At(params))
		}
	}
	return r
}

func (t *trial) run(run int, params []int64) error {
	ports := t.ports(run, params)
	return t.verify(params, ports, t.reference.run(params, ports.inputs))
}

func (t *trial) verify(params []int64, ports *recorder, want map[string]array) error {
	if err := t.program.Compute(context.Background(), params, ports); err != nil {
		return err
	}
	if due := len(t.graph.Inputs()) + len(t.graph.Outputs()); ports.calls != due {
		return fmt.Errorf("%d calls of the ports for %d inputs and outputs", ports.calls, due)
	}
	for _, n := range t.graph.Outputs() {
		got, size := ports.outputs[n.Name()], n.Shape().At(params).Bytes(n.Type())
		switch {
		case int64(len(got)) != size:
			return fmt.Errorf("%s has %d bytes, want %d", n, len(got), size)
		case isGuard(n):
			if !bytes.Equal(got, poison(size)) {
				return errors.New("a guard beside a result was overwritten")
			}
		default:
			if err := want[n.Name()].compare(decode(n.Type(), got)); err != nil {
				return fmt.Errorf("%s of %s: %w", n, n.Root(), err)
			}
		}
	}
	return nil
}

// checkBuffers demands the reference's values in state, and every other byte as
// it was written.
func (t *trial) checkBuffers() error {
	for buffer, written := range t.written {
		got := make([]byte, len(written))
		if _, err := buffer.ReadAt(got, 0); err != nil {
			return fmt.Errorf("reading a buffer back: %w", err)
		}
		for _, n := range t.graph.Nodes() {
			if p := t.placed[n.Name()]; n.Op() == graph.OpState && p.Buffer == buffer {
				state := got[p.Offset:][:n.MaxBytes()]
				if err := t.reference.state(n).compare(decode(n.Type(), state)); err != nil {
					return fmt.Errorf("%s: %w", n, err)
				}
				copy(state, written[p.Offset:])
			}
		}
		for i := range got {
			if got[i] != written[i] {
				return fmt.Errorf("byte %d of a buffer of %d, in a weight or a guard, reads back as %#x and was written as %#x",
					i, len(got), got[i], written[i])
			}
		}
	}
	return nil
}

// recorder is ports that keep what they are sent.
type recorder struct {
	inputs, outputs map[string][]byte
	calls           int
	before          func(port *graph.Node) error // if not nil, called first
}

func (r *recorder) enter(port *graph.Node) error {
	r.calls++
	if r.before == nil {
		return nil
	}
	return r.before(port)
}

func (r *recorder) Receive(input *graph.Node) ([]byte, error) {
	if err := r.enter(input); err != nil {
		return nil, err
	}
	return r.inputs[input.Name()], nil
}

func (r *recorder) Send(output *graph.Node, data []byte) error {
	err := r.enter(output)
	r.outputs[output.Name()] = bytes.Clone(data)
	return err
}
