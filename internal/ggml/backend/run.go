package backend

import (
	"fmt"
	"maps"
	"slices"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

// run is one walk through a program's nodes.
type run struct {
	batch
	params      []int64
	ports       devices.Ports
	scratchUsed int64
	known       map[*graph.Node][]byte // packed values that the host has too
	turns       map[turnKey]*turns
	pagings     map[pagingKey]*paging
}

func newRun(p *program, params []int64, ports devices.Ports) *run {
	return &run{
		batch: batch{program: p, ids: map[view]uint64{}, uploaded: map[*table]place{}}, params: params, ports: ports,
		known: map[*graph.Node][]byte{}, turns: map[turnKey]*turns{}, pagings: map[pagingKey]*paging{},
	}
}

func (r *run) view(n *graph.Node) view {
	return view{r.places[n.Index()], n.Type(), n.Shape().At(r.params), n.Strides()}
}

func (r *run) step(n *graph.Node) {
	switch rule := rules[n.Op()]; {
	case n.Op() == graph.OpInput:
		if r.send(); r.err == nil {
			data, err := devices.Receive(r.ports, n, r.params)
			r.fail(err)
			r.write(n, data)
		}
	case n.Op() == graph.OpOutput:
		if data := r.fetch(n.Operands()[0]); r.err == nil {
			r.fail(r.ports.Send(n, data))
		}
	case n.Op().Family() != graph.Compute || r.view(n).shape.Elements() == 0:
	case rule.onHost != nil:
		r.write(n, rule.onHost(r, n))
	default:
		r.lower(n, rule)
	}
}

// lower gives a rule operands and a result without gaps, as most of ggml's kernels need.
func (r *run) lower(n *graph.Node, rule rule) {
	r.scratchUsed = 0
	in := make([]view, len(n.Operands()))
	for i, operand := range n.Operands() {
		if in[i] = r.view(operand); slices.Contains(rule.anyGaps, i) {
			continue
		}
		packed := r.standIn(in[i])
		if packed.place != in[i].place {
			r.copy(packed, in[i])
		}
		in[i] = packed
	}
	out := r.view(n)
	if n.Root() != n { // it changes an operand in place
		rule.lower(r, n, out, in)
		return
	}
	packed := r.standIn(out)
	if rule.lower(r, n, packed, in); packed.place != out.place {
		r.copy(out, packed)
	}
}

// standIn is v's own memory if that has no gaps, and else scratch of its shape.
func (r *run) standIn(v view) view {
	if v.hasGaps() {
		return r.temporary(v.typ, v.shape[:]...)
	}
	return v.reshaped(v.shape[:]...)
}

// temporary is scratch that lasts until the next node.
func (r *run) temporary(t graph.Type, lengths ...int64) view {
	v := packedAt(r.scratch.plus(r.scratchUsed), t, lengths...)
	r.scratchUsed += r.device.aligned(v.span())
	return v
}

// write gives a node that owns its memory a packed value.
func (r *run) write(n *graph.Node, data []byte) {
	r.known[n] = data
	v := r.view(n)
	if r.err != nil || len(data) == 0 {
		return
	}
	if v.hasGaps() {
		strided := make([]byte, v.span())
		devices.Unpack(n, r.params, strided, data)
		data = strided
	}
	r.send() // the pending nodes may still need what the arena held there
	r.talk(func(c *wire.Client) error { return v.write(c, data) })
}

// fetch is n's packed value. After an error it has the right size and no meaning.
func (r *run) fetch(n *graph.Node) []byte {
	v := r.view(n)
	if data, ok := r.known[n]; ok || v.shape.Elements() == 0 {
		return data
	}
	if n.Root().Op() != graph.OpWeight {
		r.send()
	}
	data := make([]byte, v.span())
	r.talk(func(c *wire.Client) error { return v.read(c, data) })
	if r.busy = false; len(r.pending.Nodes) == 0 {
		r.effort = 0
	}
	if !v.hasGaps() {
		return data
	}
	packed := make([]byte, 0, v.shape.Bytes(v.typ))
	for row := range v.shape.Rows() {
		packed = append(packed, data[v.rowOffset(row):][:v.typ.RowBytes(v.shape[0])]...)
	}
	return packed
}

// read is fetch for a value that other nodes may want too.
func (r *run) read(n *graph.Node) graph.Data {
	r.known[n] = r.fetch(n)
	return n.Data(r.params, r.known[n])
}

// forget drops what the host knows of memory that a node changes in place.
func (r *run) forget(root *graph.Node) {
	maps.DeleteFunc(r.known, func(n *graph.Node, _ []byte) bool { return n.Root() == root })
	maps.DeleteFunc(r.turns, func(key turnKey, _ *turns) bool { return key.frequencies.Root() == root })
}

// within reports whether an index of n is below limit, and else fails the run.
func (r *run) within(n *graph.Node, what string, index int32, limit int64) bool {
	if index < 0 || int64(index) >= limit {
		r.fail(fmt.Errorf("%s: %w: %s %d of %d", n, devices.ErrIndex, what, index, limit))
	}
	return r.err == nil
}

// indices reads one of n's operands, all of whose elements must be below limit.
func (r *run) indices(n *graph.Node, operand int, what string, limit int64) []int32 {
	indices := r.read(n.Operands()[operand]).Ints()
	for _, index := range indices {
		if !r.within(n, what, index, limit) {
			return nil
		}
	}
	return indices
}
