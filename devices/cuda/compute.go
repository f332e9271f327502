//go:build cuda

package cuda

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

// stage is the steps that can be queued once its inputs have come. The GPU works
// on while the next stage's inputs arrive, and the host waits for it only if the
// stage has outputs, which a peer may need in order to supply those inputs.
type stage struct {
	steps, inputs, outputs []*step
	waits                  bool
	replays                replays
}

func (s *step) isPort() bool { return s.node.Op() == graph.OpInput || s.node.Op() == graph.OpOutput }

func stagesOf(steps []*step) []*stage {
	current := &stage{}
	stages := []*stage{current}
	for _, s := range steps {
		switch s.node.Op() {
		case graph.OpInput:
			if len(current.steps) > len(current.inputs) {
				current = &stage{}
				stages = append(stages, current)
			}
			current.inputs = append(current.inputs, s)
		case graph.OpOutput:
			current.outputs, current.waits = append(current.outputs, s), true
		}
		current.steps = append(current.steps, s)
	}
	current.waits = true
	return stages
}

func (p *program) Compute(ctx context.Context, params []int64, ports devices.Ports) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.freed {
		return fmt.Errorf("a program on %s: %w", p.device.name, devices.ErrFreed)
	}
	if err := p.graph.CheckParams(params); err != nil {
		return err
	}
	if err := p.device.hold(p.buffers...); err != nil {
		return err
	}
	defer p.device.release(p.buffers...)
	for _, s := range p.stages {
		if err := p.runStage(ctx, s, params, ports); err != nil {
			// Nothing stays queued, and the next run starts with no fault.
			failure := p.device.thread.finish(&p.stream, func() error { return cu.MemsetD8Async(p.work, 0, arenaOffset, p.stream) })
			if errors.Is(failure, devices.ErrLost) {
				return failure
			}
			return err
		}
	}
	return nil
}

func (p *program) runStage(ctx context.Context, s *stage, params []int64, ports devices.Ports) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, input := range s.inputs {
		data, err := devices.Receive(ports, input.node, params)
		if err != nil {
			return err
		}
		devices.Unpack(input.node, params, p.pinned[input.staged:], data)
	}
	var waitFor *cu.Stream
	if s.waits {
		waitFor = &p.stream
	}
	err := p.device.thread.finish(waitFor, func() error {
		return s.replays.run(params, p.stream, len(s.steps), func() error { return p.enqueue(ctx, s, params) })
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil || !s.waits {
		return err
	}
	if blamed := binary.LittleEndian.Uint32(p.pinned); blamed != 0 {
		return fmt.Errorf("%s: %w", p.graph.Node(int(blamed)-1), devices.ErrIndex)
	}
	for _, output := range s.outputs {
		if err := ports.Send(output.node, p.pack(output, params)); err != nil {
			return err
		}
	}
	return nil
}

func (p *program) pack(output *step, params []int64) []byte {
	n := output.node
	staged, size := p.pinned[output.staged:][:devices.Span(n, params)], int(n.Shape().At(params).Bytes(n.Type()))
	if len(staged) == size {
		return staged
	}
	p.packed = slices.Grow(p.packed[:0], size)[:size]
	devices.Pack(n, params, p.packed, staged)
	return p.packed
}
