package main

import (
	"context"
	"encoding/binary"
	"math"
	"sync"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

type program struct {
	device *abacus
	graph  *graph.Graph
	placed map[string]devices.Placement
	arena  graph.Arena
	work   *buffer // holds the arena

	turn sync.Mutex
}

func (a *abacus) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	if err := devices.Check(a.Info(), g, placed); err != nil {
		return nil, err
	}
	p := &program{device: a, graph: g, placed: placed, arena: g.Arena(devices.Alignment)}
	work, err := a.Alloc(p.arena.Size)
	if err != nil {
		return nil, err
	}
	p.work = work.(*buffer)
	if err := p.withMemory(func() {}); err != nil {
		work.Free()
		return nil, err
	}
	return p, nil
}

func (p *program) WorkSize() int64 { return p.arena.Size }

func (p *program) Free() {
	p.turn.Lock()
	defer p.turn.Unlock()
	p.work.Free()
}

func (p *program) Compute(ctx context.Context, params []int64, ports devices.Ports) error {
	p.turn.Lock()
	defer p.turn.Unlock()
	err := p.graph.CheckParams(params)
	for _, n := range p.graph.Nodes() {
		if err == nil {
			err = ctx.Err()
		}
		if err == nil {
			err = p.compute(n, params, ports)
		}
	}
	return err
}

// compute calls ports without the device's lock, since they may block.
func (p *program) compute(n *graph.Node, params []int64, ports devices.Ports) error {
	switch n.Op() {
	case graph.OpInput:
		packed, err := devices.Receive(ports, n, params)
		if err != nil {
			return err
		}
		return p.withMemory(func() { devices.Unpack(n, params, p.memory(n), packed) })
	case graph.OpOutput:
		packed := make([]byte, n.Shape().At(params).Bytes(n.Type()))
		if err := p.withMemory(func() { devices.Pack(n, params, packed, p.memory(n.Operands()[0])) }); err != nil {
			return err
		}
		return ports.Send(n, packed)
	case graph.OpAdd:
		return p.withMemory(func() { p.pairwise(n, params, func(x, y float32) float32 { return x + y }) })
	case graph.OpMul:
		return p.withMemory(func() { p.pairwise(n, params, func(x, y float32) float32 { return x * y }) })
	}
	return nil // weights, state and views need no work
}

// withMemory calls use while none of the program's buffers can be freed.
func (p *program) withMemory(use func()) error {
	p.device.mu.Lock()
	defer p.device.mu.Unlock()
	freed := p.work.bytes == nil
	for _, place := range p.placed {
		freed = freed || place.Buffer.(*buffer).bytes == nil
	}
	if freed {
		return devices.ErrFreed
	}
	use()
	return nil
}

// memory starts at n's first element.
func (p *program) memory(n *graph.Node) []byte {
	if root := n.Root(); root.Resident() {
		place := p.placed[root.Name()]
		return place.Buffer.(*buffer).bytes[place.Offset+n.Offset():]
	}
	return p.work.bytes[p.arena.Offsets[n.Index()]:]
}

func (p *program) pairwise(n *graph.Node, params []int64, combine func(x, y float32) float32) {
	extents := n.Shape().At(params)
	// element finds the result's element i in a tensor, whose axes of length 1 repeat.
	element := func(t *graph.Node, i int64) []byte {
		offset := int64(0)
		for axis, length := range t.Shape().At(params) {
			offset += i % extents[axis] % length * t.Strides()[axis]
			i /= extents[axis]
		}
		return p.memory(t)[offset:]
	}
	read := func(operand int, i int64) float32 {
		return math.Float32frombits(binary.LittleEndian.Uint32(element(n.Operands()[operand], i)))
	}
	for i := range extents.Elements() {
		binary.LittleEndian.PutUint32(element(n, i), math.Float32bits(combine(read(0, i), read(1, i))))
	}
}
