package devicetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

// promise is one behaviour that package devices documents.
type promise struct {
	name  string
	check func(d devices.Device) error
}

func promises() []promise {
	return slices.Concat(indexPromises(), rewritePromises(), []promise{
		{"buffers_start_as_zeros", buffersStartAsZeros},
		{"buffers_have_bounds", buffersHaveBounds},
		{"too_much_memory_is_refused", tooMuchMemoryIsRefused},
		{"bad_placements_are_refused", staged(badPlacementsAreRefused)},
		{"bad_runs_are_refused", staged(badRunsAreRefused)},
		{"a_freed_program_says_so", staged(freedProgramSaysSo)},
		{"a_freed_buffer_says_so", staged(freedBufferSaysSo)},
		{"a_run_can_be_aborted", staged(runCanBeAborted)},
		{"a_port's_error_ends_the_run", staged(portErrorEndsTheRun)},
		{"ports_are_called_in_order", staged(portsAreCalledInOrder)},
		{"the_device_is_free_while_a_port_blocks", staged(deviceIsFreeWhilePortBlocks)},
		{"calls_take_turns", staged(callsTakeTurns)},
	})
}

func expect(what string, err, want error) error {
	if errors.Is(err, want) {
		return nil
	}
	if err == nil {
		return fmt.Errorf("%s succeeded, want %q", what, want.Error())
	}
	return fmt.Errorf("%s: want %q, got: %w", what, want.Error(), err)
}

func refused(what string, err error) error {
	if err == nil {
		return fmt.Errorf("%s was not refused", what)
	}
	return nil
}

func second[T any](_ T, err error) error { return err }

func buffersStartAsZeros(d devices.Device) error {
	const size = 70001
	for range 2 { // the second buffer may reuse the first one's memory
		buffer, err := d.Alloc(size)
		if err != nil {
			return err
		}
		got := poison(size)
		err = errors.Join(second(buffer.ReadAt(got, 0)), second(buffer.WriteAt(poison(size), 0)))
		reported := buffer.Size()
		buffer.Free()
		if err != nil {
			return err
		}
		if reported != size || !bytes.Equal(got, make([]byte, size)) {
			return fmt.Errorf("a new buffer of %d bytes has the size %d, or is not all zeros", size, reported)
		}
	}
	return nil
}

func buffersHaveBounds(d devices.Device) error {
	buffer, err := d.Alloc(100)
	if err != nil {
		return err
	}
	defer buffer.Free()
	var errs []error
	for _, offset := range []int64{-1, 94, 101, math.MaxInt64 - 2} {
		errs = append(errs, refused(fmt.Sprint("a read at ", offset), second(buffer.ReadAt(make([]byte, 7), offset))),
			refused(fmt.Sprint("a write at ", offset), second(buffer.WriteAt(make([]byte, 7), offset))))
	}
	got := make([]byte, 9)
	errs = append(errs, second(buffer.WriteAt(poison(7), 93)), second(buffer.ReadAt(got, 91)))
	if want := append([]byte{0, 0}, poison(7)...); !bytes.Equal(got, want) {
		errs = append(errs, fmt.Errorf("the buffer ends in %x, want %x", got, want))
	}
	return errors.Join(errs...)
}

func tooMuchMemoryIsRefused(d devices.Device) error {
	return errors.Join(expect("allocating a pebibyte", second(d.Alloc(1<<50)), devices.ErrOutOfMemory),
		refused("a negative size", second(d.Alloc(-1))), buffersStartAsZeros(d))
}

// twoStages has an output and an input in mid-graph.
func twoStages() *scenario {
	return newScenario("two_stages", func(s *scenario) {
		rows := s.param(4, 3)
		first := s.floats(40, rows).Add(s.weight(graph.F32, 40))
		s.out(first)
		s.out(first.Add(s.floats(40, rows)).Add(first))
	})
}

// stage is twoStages on a device, without guards, which would move its inputs.
type stage struct {
	*trial
	device devices.Device
	params []int64
}

func staged(check func(stage) error) func(devices.Device) error {
	return func(d devices.Device) error {
		s := twoStages()
		g, err := s.Build()
		if err != nil {
			return err
		}
		return s.prepared(d, g, ownBuffers, func(t *trial) error { return check(stage{t, d, s.runs()[0]}) })
	}
}

func (s stage) compute(ctx context.Context, before func(*graph.Node) error) error {
	ports := s.ports(0, s.params)
	ports.before = before
	return s.program.Compute(ctx, s.params, ports)
}

func (s stage) stillWorks() error { return s.run(0, s.params) }

func badPlacementsAreRefused(s stage) error {
	errs := []error{refused("a missing placement", second(s.device.Prepare(s.graph, nil)))}
	for name, p := range s.placed {
		p.Offset = devices.Alignment
		errs = append(errs, refused("a placement that leaves its buffer",
			second(s.device.Prepare(s.graph, map[string]devices.Placement{name: p}))))
	}
	return errors.Join(errs...)
}

func badRunsAreRefused(s stage) error {
	var errs []error
	for _, params := range [][]int64{nil, {-1}, {5}, {3, 3}, {2}} { // the inputs have 3 rows
		errs = append(errs, refused(fmt.Sprint("a run with parameters ", params),
			s.program.Compute(context.Background(), params, s.ports(0, s.params))))
	}
	return errors.Join(append(errs, s.stillWorks())...)
}

func freedProgramSaysSo(s stage) error {
	s.program.Free()
	return expect("computing", s.compute(context.Background(), nil), devices.ErrFreed)
}

func freedBufferSaysSo(s stage) error {
	errs := []error{s.stillWorks()}
	for buffer := range s.written {
		buffer.Free()
		errs = append(errs, expect("reading", second(buffer.ReadAt(make([]byte, 4), 0)), devices.ErrFreed),
			expect("writing", second(buffer.WriteAt(make([]byte, 4), 0)), devices.ErrFreed))
	}
	return errors.Join(append(errs, expect("computing", s.compute(context.Background(), nil), devices.ErrFreed),
		expect("preparing", second(s.device.Prepare(s.graph, s.placed)), devices.ErrFreed))...)
}

func runCanBeAborted(s stage) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	during := s.compute(ctx, func(port *graph.Node) error {
		if port.Op() == graph.OpOutput {
			cancel()
		}
		return nil
	})
	return errors.Join(expect("a run cancelled at its first output", during, context.Canceled),
		expect("a run cancelled before its start", s.compute(ctx, nil), context.Canceled), s.stillWorks())
}

func (s stage) allPorts() []*graph.Node {
	return slices.DeleteFunc(slices.Clone(s.graph.Nodes()), func(n *graph.Node) bool {
		return n.Op() != graph.OpInput && n.Op() != graph.OpOutput
	})
}

func portErrorEndsTheRun(s stage) error {
	broken := errors.New("the port is broken")
	var errs []error
	for _, failing := range s.allPorts() {
		err := s.compute(context.Background(), func(port *graph.Node) error {
			if port == failing {
				return broken
			}
			return nil
		})
		errs = append(errs, expect("a run that fails at "+failing.String(), err, broken), s.stillWorks())
	}
	return errors.Join(errs...)
}

// A peer may need the first output before it can supply the second input.
func portsAreCalledInOrder(s stage) error {
	var got []*graph.Node
	err := s.compute(context.Background(), func(port *graph.Node) error {
		got = append(got, port)
		return nil
	})
	if want := s.allPorts(); err == nil && !slices.Equal(got, want) {
		return fmt.Errorf("the ports were called for %v, want %v", got, want)
	}
	return err
}

func deviceIsFreeWhilePortBlocks(s stage) error {
	const patience = 30 * time.Second
	var others sync.WaitGroup
	defer others.Wait()
	return s.compute(context.Background(), func(port *graph.Node) error {
		done := make(chan error, 1)
		others.Go(func() { done <- twoStages().check(s.device, ownBuffers) })
		select {
		case err := <-done:
			return err
		case <-time.After(patience):
			return fmt.Errorf("another program made no progress while %s blocked", port)
		}
	})
}

func callsTakeTurns(s stage) error {
	errs := make([]error, 4)
	var callers sync.WaitGroup
	for i := range errs {
		ports := s.ports(0, s.params)
		want := s.reference.run(s.params, ports.inputs)
		callers.Go(func() {
			for try := 0; try < 5 && errs[i] == nil; try++ {
				ports.calls = 0
				errs[i] = s.verify(s.params, ports, want)
			}
		})
	}
	callers.Wait()
	return errors.Join(errs...)
}

// rewritePromises changes part of a weight that the device may have repacked.
func rewritePromises() []promise {
	var all []promise
	for _, typ := range weightTypes() {
		all = append(all, promise{"a_weight_can_be_rewritten/" + typ.String(), func(d devices.Device) error {
			return newScenario("rewrite", func(s *scenario) {
				s.out(s.MatMul(s.weight(typ, 512, 32), s.exact(512, s.param(10, 1))))
			}).with(d, oneBuffer, rewriteWeight)
		}})
	}
	return all
}

func rewriteWeight(t *trial) error {
	w := t.graph.Lookup("leaf0")
	p, block := t.placed[w.Name()], w.Type().BlockBytes()
	image := t.written[p.Buffer][p.Offset:][:w.MaxBytes()]
	if err := t.run(0, []int64{1}); err != nil {
		return err
	}
	for _, part := range [][2]int64{{3 * block, w.MaxBytes()/2 + block}, {0, w.MaxBytes()}} {
		from, to := part[0], part[1]
		got := make([]byte, to-from-1)
		if _, err := p.Buffer.ReadAt(got, p.Offset+from+1); err != nil || !bytes.Equal(got, image[from+1:to]) {
			return errors.Join(fmt.Errorf("bytes %d to %d do not read back as written", from+1, to), err)
		}
		copy(image[from:to], noise(w.Type(), 1)(t.rng, 0, w.Shape().Max()))
		t.reference.set(w, nil, image)
		if err := errors.Join(second(p.Buffer.WriteAt(image[from:to], p.Offset+from)),
			t.run(0, []int64{1}), t.run(0, []int64{10})); err != nil {
			return fmt.Errorf("after writing bytes %d to %d: %w", from, to, err)
		}
	}
	return t.checkBuffers()
}
