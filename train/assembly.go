package train

import (
	"context"
	"fmt"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

// State belongs to one program, so one graph does everything: loading, the
// passes, the optimiser and saving. Each parameter is one state tensor, with a
// row for each slot, which keeps all of them on one device.
const (
	valueSlot = iota
	gradientSlot
	firstFreeSlot
)

// prefix starts the names that this package adds to a graph.
const prefix = "train/"

// The graph's own inputs, and the stems of those that each parameter has.
const (
	firstBatch = prefix + "first batch"
	laterBatch = prefix + "later batch"
	batchShare = prefix + "share"
	loadSlot   = prefix + "load"
	loadTable  = prefix + "load table"
	saveSlot   = prefix + "save"
	valueOf    = prefix + "value/"
	loadOf     = prefix + "load/"
	saveOf     = prefix + "save/"
)

// assembly is the training graph in the making.
type assembly struct {
	*graph.Builder
	stores []store
	slots  graph.Dim
}

// store is one parameter's state.
type store struct {
	*graph.Tensor
	at        *graph.Builder // pins nodes beside it
	parameter *graph.Node
}

// gate switches nodes on and off. It is an input of indices whose length is a
// parameter: in a run where it is empty, so are the nodes that have its length.
type gate struct {
	indices *graph.Tensor
	length  graph.Dim
}

func (a *assembly) gate(name string, most graph.Dim) gate {
	length := a.Param(name, most.Max())
	return gate{a.Input(name, graph.I32, length), length}
}

// open is the value of a gate that is on.
func open(length int) graph.Data { return graph.Ints(make([]int32, length)) }

// choosing is the value of a gate that is on, and picks a slot.
func choosing(slot int) graph.Data { return graph.Ints([]int32{int32(slot)}) }

// rows views x from the given row on, with as many rows as the gate is long.
func (g gate) rows(x *graph.Tensor, length graph.Dim, first int) *graph.Tensor {
	bytes := 4 * length.Max()
	return x.View(int64(first)*bytes, []graph.Dim{length, g.length}, []int64{4, bytes})
}

func (s store) slot(g gate, slot int) *graph.Tensor {
	return g.rows(s.Tensor, length(s.parameter), slot)
}

func (s store) set(g gate, slot int, value *graph.Tensor) { s.slot(g, slot).SetRows(value, g.indices) }

// assemble builds the graph that trains g's parameters.
func assemble(ctx context.Context, c *cluster.Cluster, g *graph.Graph, want graph.Gradients, parameters []*graph.Node, m method) (*graph.Graph, error) {
	slots, _ := m.slots()
	g, err := withState(g, want.Loss, parameters, slots)
	if err != nil {
		return nil, err
	}
	want.Of = nil
	for _, p := range parameters {
		if g.Lookup(p.Name()) == nil {
			return nil, fmt.Errorf("the loss %q does not depend on %q: leave it out", want.Loss, p.Name())
		}
		want.Of = append(want.Of, valueOf+p.Name())
	}
	if g, err = pinned(ctx, c, g); err != nil {
		return nil, err
	}
	if g, err = g.Backward(want); err != nil {
		return nil, err
	}
	a := &assembly{Builder: g.Derive(), slots: graph.Dim(slots)}
	states := map[*graph.Node]*graph.Tensor{}
	for _, p := range parameters {
		n := g.Lookup(p.Name())
		states[n] = a.Import(n)
		a.stores = append(a.stores, store{states[n], a.On(n.Pin()), p})
	}
	m.before(a)
	a.addPasses(g, states)
	m.after(a)
	a.addLoadAndSave()
	return a.Build()
}

// addPasses copies the forward and backward pass. Each gradient goes into its
// slot as soon as it is complete, which frees its memory.
func (a *assembly) addPasses(g *graph.Graph, states map[*graph.Node]*graph.Tensor) {
	loss, owners := g.Outputs()[0], map[*graph.Node][]store{}
	for i, output := range g.Outputs()[1:] {
		gradient := output.Operands()[0]
		owners[gradient] = append(owners[gradient], a.stores[i])
	}
	first, later, share := a.gate(firstBatch, 1), a.gate(laterBatch, 1), a.Input(batchShare, graph.F32, 1)
	g.Rewrite(func(n *graph.Node, operands []*graph.Tensor) *graph.Tensor {
		if states[n] != nil || n.Op() == graph.OpOutput && n != loss {
			return states[n]
		}
		x := a.Import(n, operands...)
		for _, s := range owners[n] {
			part := func(g gate) *graph.Tensor {
				return s.at.Apply(graph.OpMul, graph.Attrs{}, g.rows(x, length(s.parameter), 0), share)
			}
			s.set(first, gradientSlot, part(first))
			s.set(later, gradientSlot, s.slot(later, gradientSlot).Add(part(later)))
		}
		return x
	})
}

// addLoadAndSave moves one slot in a run, so that the arena needs room for no more.
func (a *assembly) addLoadAndSave() {
	load, table, save := a.gate(loadSlot, 1), a.gate(loadTable, a.slots), a.gate(saveSlot, 1)
	for _, s := range a.stores {
		s.slot(table, 0).SetRows(a.Input(loadOf+s.parameter.Name(), graph.F32, length(s.parameter), load.length), load.indices)
	}
	for _, s := range a.stores {
		s.at.Output(saveOf+s.parameter.Name(), s.GetRows(save.indices))
	}
}
