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
	params  []int64
	ports   devices.Ports
	outputs []*graph.Node          // that wait for [run.deliver]
	known   map[*graph.Node][]byte // packed values that the host has too

	scratchUsed, tablesUsed int64
	uploaded                map[*table]place

	// What the layers share.
	turns   map[turnKey]*turns
	pagings map[pagingKey]*paging
	taps    map[tapsKey]*taps
}

func newRun(p *program, params []int64, ports devices.Ports) *run {
	r := &run{
		batch: batch{program: p, pending: p.spare, ids: p.spareIDs}, params: params, ports: ports,
		known: map[*graph.Node][]byte{}, uploaded: map[*table]place{},
		turns: map[turnKey]*turns{}, pagings: map[pagingKey]*paging{}, taps: map[tapsKey]*taps{},
	}
	r.restart()
	return r
}

func (r *run) view(n *graph.Node) view {
	return view{r.places[n.Index()], n.Type(), n.Shape().At(r.params), n.Strides()}
}

func (r *run) step(n *graph.Node) {
	switch n.Op() {
	case graph.OpInput:
		r.receive(n)
	case graph.OpOutput:
		if r.outputs = append(r.outputs, n); !r.private[n.Operands()[0].Root().Index()] && r.view(n).shape.Elements() > 0 {
			r.deliver()
		}
	default:
		r.compute(n)
	}
}

func (r *run) receive(n *graph.Node) {
	if r.deliver(); !r.private[n.Index()] && r.view(n).shape.Elements() > 0 {
		r.send() // so that the server works while the port blocks
	}
	if r.err == nil {
		data, err := devices.Receive(r.ports, n, r.params)
		r.fail(err)
		r.write(n, data)
	}
}

// deliver sends the outputs so far.
func (r *run) deliver() {
	for _, n := range r.outputs {
		if data := r.fetch(n.Operands()[0]); r.err == nil {
			r.fail(r.ports.Send(n, data))
		}
	}
	r.outputs = r.outputs[:0]
}

// compute gives a rule operands and a result that are packed and aligned, as most of ggml's kernels need.
func (r *run) compute(n *graph.Node) {
	if n.Op().Family() != graph.Compute || r.view(n).shape.Elements() == 0 {
		return
	}
	if written := n.Written(); written != nil {
		r.change(written.Root())
	}
	rule := rules[n.Op()]
	r.scratchUsed = 0
	in := make([]view, len(n.Operands()))
	for i, operand := range n.Operands() {
		switch in[i] = r.view(operand); {
		case i == 0 && rule.anyGaps, operand == n.Written() || operand.Type() == graph.I32 && rule.hostIndices:
		case r.needsCopy(operand):
			in[i] = r.copied(in[i])
		default:
			in[i] = in[i].reshaped(in[i].shape[:]...)
		}
	}
	switch out := r.view(n); {
	case n.Root() != n: // it changes an operand in place
		rule.lower(r, n, out, in)
	case r.needsCopy(n):
		r.into(out, func(out view) { rule.lower(r, n, out, in) })
	default:
		rule.lower(r, n, out.reshaped(out.shape[:]...), in)
	}
}

func (r *run) needsCopy(n *graph.Node) bool { return !r.fits(r.view(n)) || r.dry() && mayHaveGaps(n) }

// change comes before a node changes memory in place.
func (r *run) change(root *graph.Node) {
	if r.private[root.Index()] {
		r.deliver()
	}
	maps.DeleteFunc(r.known, func(n *graph.Node, _ []byte) bool { return n.Root() == root })
	maps.DeleteFunc(r.turns, func(key turnKey, _ *turns) bool { return key.frequencies.Root() == root })
}

// write gives an input its packed value.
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
	r.talk(func(c *wire.Client) error { return v.write(c, data) })
}

// result gives a node, whose packed memory is out, a value that the host has computed.
func (r *run) result(n *graph.Node, out view, data []byte) {
	r.send() // the pending nodes may still need what was there
	r.known[n] = data
	r.talk(func(c *wire.Client) error { return out.write(c, data) })
}

// fetch is n's packed value. In a dry run or after an error, it has the right size and no meaning.
func (r *run) fetch(n *graph.Node) []byte {
	v, root := r.view(n), n.Root()
	if data, ok := r.known[n]; ok || v.shape.Elements() == 0 {
		return data
	}
	if settled := root.Op() == graph.OpWeight || root.Op() == graph.OpInput && r.private[root.Index()]; !settled {
		r.send()
	}
	return r.download(v)
}

// download reads a tensor whose rows have no gaps. It does not wait for pending nodes.
func (r *run) download(v view) []byte {
	data := make([]byte, v.span())
	r.talk(func(c *wire.Client) error { return v.read(c, data) })
	if r.answered(); !v.hasGaps() {
		return data
	}
	packed := make([]byte, 0, v.shape.Bytes(v.typ))
	for row := range v.shape.Rows() {
		packed = append(packed, data[v.rowOffset(row):][:v.typ.RowBytes(v.shape[0])]...)
	}
	return packed
}

// read is fetch for a value that other nodes may want too, and for a weight, other runs.
func (r *run) read(n *graph.Node) graph.Data {
	if n.Op() != graph.OpWeight || r.dry() {
		r.known[n] = r.fetch(n)
		return n.Data(r.params, r.known[n])
	}
	c, writes := r.constants[n], r.holders[n].writes.Load()
	if c.data == nil || c.writes != writes {
		if c = (constant{r.fetch(n), writes}); r.err == nil {
			r.constants[n] = c
		}
	}
	return n.Data(r.params, c.data)
}

// within reports whether an index of n is below limit, and else fails the run.
func (r *run) within(n *graph.Node, what string, index int32, limit int64) bool {
	if (index < 0 || int64(index) >= limit) && !r.dry() {
		r.fail(fmt.Errorf("%s: %w: %s %d of %d", n, devices.ErrIndex, what, index, limit))
	}
	return r.err == nil
}

// indices reads an operand of n, all of whose elements must be below limit.
func (r *run) indices(n, operand *graph.Node, what string, limit int64) []int32 {
	indices := r.read(operand).Ints()
	if slices.ContainsFunc(indices, func(index int32) bool { return !r.within(n, what, index, limit) }) {
		return nil
	}
	return indices
}

// check is indices for those that only the server needs. It leaves there what the server chose itself.
func (r *run) check(n, operand *graph.Node, what string, limit int64) {
	source := operand.Root()
	for source.Op() == graph.OpCopy {
		source = source.Operands()[0].Root()
	}
	if chosen := source.Op() == graph.OpTopK || source.Op() == graph.OpArgmax; !chosen || r.view(source.Operands()[0]).shape[0] > limit {
		r.indices(n, operand, what, limit)
	}
}
