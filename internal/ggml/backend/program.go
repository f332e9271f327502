package backend

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

// program has one work buffer: the graph's arena, then scratch for the node that
// is being computed, then tables.
type program struct {
	device  *Device
	graph   *graph.Graph
	work    *buffer
	buffers []*buffer // all that it uses
	places  []place   // by node

	scratch, tables place
	tableBytes      int64

	turn sync.Mutex
}

// Prepare plans g's memory. The lowering waits for each run, whose extents and
// indices shape it.
func (d *Device) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	if err := devices.Check(d.Info(), g, placed); err != nil {
		return nil, err
	}
	p := &program{device: d, graph: g, places: make([]place, g.Len())}
	if err := p.placeResidents(placed); err != nil {
		return nil, err
	}
	arena := g.Arena(d.alignment)
	scratch, tables, err := d.room(g)
	if err != nil {
		return nil, err
	}
	if p.work, err = d.alloc(arena.Size + scratch + tables); err != nil {
		return nil, err
	}
	p.buffers = append(p.buffers, p.work)
	p.scratch, p.tables, p.tableBytes = p.work.start.plus(arena.Size), p.work.start.plus(arena.Size+scratch), tables
	for i, n := range g.Nodes() {
		if n.Root().Resident() {
			p.places[i] = p.places[n.Root().Index()].plus(n.Offset())
		} else {
			p.places[i] = p.work.start.plus(arena.Offsets[i])
		}
	}
	return p, nil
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
		p.places[i] = b.start.plus(placed[n.Name()].Offset)
		if !seen[b] {
			seen[b], p.buffers = true, append(p.buffers, b)
		}
	}
	return p.alive()
}

func (p *program) alive() error {
	return p.device.talk(p.buffers, func(*wire.Client) error { return nil })
}

// room is the bytes of scratch and of tables that suffice for any run of g.
func (d *Device) room(g *graph.Graph) (scratch, tables int64, err error) {
	tablesOf := map[graph.Op]int64{}
	for _, n := range g.Nodes() {
		rule := rules[n.Op()]
		var own needs
		if rule.needs != nil {
			own = rule.needs(n)
		}
		if max(n.MaxBytes(), own.scratch, own.tables) > math.MaxUint32 {
			return 0, 0, fmt.Errorf("%s needs a tensor of 4 GiB or more, which is %w %s: use a device of another kind or, for a model, a smaller context or batch", n, devices.ErrUnsupported, d.name)
		}
		if rule.lower == nil {
			continue
		}
		size := d.aligned(own.scratch)
		for i, x := range append(slices.Clone(n.Operands()), n) {
			if mayHaveGaps(x) && !slices.Contains(rule.anyGaps, i) {
				size += d.aligned(x.MaxBytes())
			}
		}
		scratch, tablesOf[n.Op()] = max(scratch, size), max(tablesOf[n.Op()], own.tables)
	}
	// Room for two of each lets layers that alternate keep their tables for a whole run.
	const kinds, spareAlignments = 2, 16
	for _, size := range tablesOf {
		if size > 0 {
			tables += kinds * (d.aligned(size) + spareAlignments*d.alignment)
		}
	}
	return scratch, tables, nil
}

func (d *Device) aligned(size int64) int64 {
	return (size + d.alignment - 1) / d.alignment * d.alignment
}

func (p *program) WorkSize() int64 { return p.work.size }

func (p *program) Compute(ctx context.Context, params []int64, ports devices.Ports) error {
	if err := p.graph.CheckParams(params); err != nil {
		return err
	}
	p.turn.Lock()
	defer p.turn.Unlock()
	r := newRun(p, params, ports)
	r.fail(p.alive())
	for _, n := range p.graph.Nodes() {
		if r.fail(ctx.Err()); r.err != nil {
			return r.err
		}
		r.step(n)
	}
	r.wait()
	return r.err
}

func (p *program) Free() {
	p.turn.Lock()
	defer p.turn.Unlock()
	p.work.Free()
}
