package backend

import (
	"context"
	"fmt"
	"sync"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

// smallPortBytes is the most that an input or an output of floats may have, to get memory of its own.
const smallPortBytes = 256 << 10

// program has one work buffer: tables, scratch for the node that is being computed,
// room for a result that overruns, and then the graph's tensors.
type program struct {
	device  *Device
	graph   *graph.Graph
	work    *buffer
	buffers []*buffer // all that it uses
	places  []place   // by node
	holders map[*graph.Node]*buffer
	// private marks the ports whose memory no other node shares. They need not cut a
	// step into several graphs, of which the server would keep only the last.
	private []bool
	routers map[*graph.Node]bool // see [lowerTopK]

	room                     *room
	tables, scratch, overrun place

	turn      sync.Mutex // guards the rest
	constants map[*graph.Node]constant
	// Memory for a batch, kept from run to run.
	spare    wire.Graph
	spareIDs map[view]uint64
}

// constant is the host's copy of a weight, as of a count of writes to its buffer.
type constant struct {
	data   []byte
	writes int64
}

// Prepare plans g's memory. The lowering waits for each run, whose extents and
// indices shape it.
func (d *Device) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	if err := devices.Check(d.Info(), g, placed); err != nil {
		return nil, err
	}
	p := &program{
		device: d, graph: g, places: make([]place, g.Len()), holders: map[*graph.Node]*buffer{}, private: privatePorts(g),
		routers: routers(g), room: newRoom(), constants: map[*graph.Node]constant{}, spareIDs: map[view]uint64{},
	}
	if err := p.placeResidents(placed); err != nil {
		return nil, err
	}
	arena := g.Arena(d.alignment)
	tensorBytes := p.placeTensors(arena, place{})
	if err := p.measure(); err != nil {
		return nil, err
	}
	scratch := p.room.tableBytes() + d.alignment // a GPU's index of a row of NaN may be −1
	overrun := scratch + p.room.scratch
	tensors := overrun + d.aligned(p.room.overrunBytes())
	var err error
	if p.work, err = d.alloc(tensors + tensorBytes); err != nil {
		return nil, err
	}
	p.buffers = append(p.buffers, p.work)
	p.tables, p.scratch, p.overrun = p.work.start, p.work.start.plus(scratch), p.work.start.plus(overrun)
	p.placeTensors(arena, p.work.start.plus(tensors))
	return p, nil
}

func privatePorts(g *graph.Graph) []bool {
	private := make([]bool, g.Len())
	for _, n := range g.Inputs() {
		private[n.Index()] = n.Type() == graph.I32 || n.MaxBytes() <= smallPortBytes
	}
	for _, n := range g.Outputs() {
		if root := n.Operands()[0].Root(); !root.Resident() && root.MaxBytes() <= smallPortBytes {
			private[root.Index()] = true
		}
	}
	return private
}

func (p *program) placeResidents(placed map[string]devices.Placement) error {
	seen := map[*buffer]bool{}
	for i, n := range p.graph.Nodes() {
		if !n.Resident() {
			continue
		}
		b, ours := placed[n.Name()].Buffer.(*buffer)
		if !ours || b.device != p.device {
			return fmt.Errorf("%s is placed in a buffer that is not of %s", n, p.device.name)
		}
		p.places[i], p.holders[n] = b.start.plus(placed[n.Name()].Offset), b
		if !seen[b] {
			seen[b], p.buffers = true, append(p.buffers, b)
		}
	}
	return p.alive()
}

// placeTensors lays out all but weights and state from start, and returns their size.
func (p *program) placeTensors(arena graph.Arena, start place) int64 {
	size := arena.Size
	for i, n := range p.graph.Nodes() {
		switch {
		case n.Root() != n:
			p.places[i] = p.places[n.Root().Index()].plus(n.Offset())
		case p.private[i]:
			p.places[i], size = start.plus(size), size+p.device.aligned(n.MaxBytes())
		case !n.Resident():
			p.places[i] = start.plus(arena.Offsets[i])
		}
	}
	return size
}

// measure lowers the graph at its least and its greatest extents, between which back ends change kernels.
func (p *program) measure() error {
	least, greatest := make([]int64, len(p.graph.Params())), make([]int64, len(p.graph.Params()))
	for i, param := range p.graph.Params() {
		least[i], greatest[i] = min(1, param.Max), param.Max
	}
	measured := newRoom()
	for _, params := range [][]int64{least, greatest} {
		r := newRun(p, params, nil)
		r.measured = measured
		for _, n := range p.graph.Nodes() {
			if r.compute(n); r.err != nil {
				return fmt.Errorf("%s: %w", n, r.err)
			}
		}
	}
	p.room = measured
	return nil
}

func (p *program) alive() error {
	return p.device.talk(p.buffers, func(*wire.Client) error { return nil })
}

func (p *program) WorkSize() int64 { return p.work.size }

func (p *program) Compute(ctx context.Context, params []int64, ports devices.Ports) error {
	if err := p.graph.CheckParams(params); err != nil {
		return err
	}
	p.turn.Lock()
	defer p.turn.Unlock()
	r := newRun(p, params, ports)
	defer func() { p.spare = r.pending }()
	r.fail(p.alive())
	for _, n := range p.graph.Nodes() {
		if r.fail(ctx.Err()); r.err != nil {
			return r.err
		}
		r.step(n)
	}
	r.deliver()
	r.wait()
	return r.err
}

func (p *program) Free() {
	p.turn.Lock()
	defer p.turn.Unlock()
	p.work.Free()
}
