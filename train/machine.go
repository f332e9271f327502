package train

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

// machine is the training graph, loaded on workers.
type machine struct {
	program    *cluster.Program
	parameters []*graph.Node // of the user's graph
	slots      int
	outputs    map[string]int
	closed     cluster.Inputs // our own inputs, with every gate off
	blank      cluster.Inputs // the smallest batch, for runs that only load or save
}

func newMachine(ctx context.Context, c *cluster.Cluster, g *graph.Graph, want graph.Gradients, method method) (_ *machine, err error) {
	m := &machine{outputs: map[string]int{}, closed: cluster.Inputs{}, blank: cluster.Inputs{}}
	m.slots, _ = method.slots()
	if m.parameters, err = parametersOf(g, want.Of); err != nil {
		return nil, err
	}
	if g, err = assemble(ctx, c, g, want, m.parameters, method); err != nil {
		return nil, err
	}
	for i, n := range g.Outputs() {
		m.outputs[n.Name()] = i
	}
	for _, n := range g.Inputs() {
		inputs, size := m.blank, int64(1)
		if strings.HasPrefix(n.Name(), prefix) {
			inputs, size = m.closed, 0
		}
		params := slices.Repeat([]int64{size}, len(g.Params()))
		inputs[n.Name()] = n.Data(params, make([]byte, n.Shape().At(params).Bytes(n.Type())))
	}
	m.program, err = c.Compile(ctx, g)
	return m, err
}

// run computes the graph once. It reports any failure after a loss as lost state:
// the program cannot move by itself, since its nodes are pinned.
func (m *machine) run(ctx context.Context, batch, own cluster.Inputs) ([]graph.Data, error) {
	inputs := maps.Clone(m.closed)
	maps.Copy(inputs, batch)
	maps.Copy(inputs, own)
	outputs, err := m.program.Run(ctx, inputs)
	if err != nil && m.program.Stats().Recoveries > 0 && !errors.Is(err, graph.ErrStateLost) && !errors.Is(err, graph.ErrSourceChanged) {
		err = fmt.Errorf("%w: %w", graph.ErrStateLost, err)
	}
	return outputs, err
}

// evaluate leaves the batches' mean gradient in its slot, and returns their mean
// loss and the outputs of the last run. The first run also gets the inputs in
// before, and the last those in after.
func (m *machine) evaluate(ctx context.Context, batches []cluster.Inputs, before, after cluster.Inputs) (loss float64, outputs []graph.Data, err error) {
	for i, batch := range batches {
		own := cluster.Inputs{batchShare: graph.Floats([]float32{1 / float32(len(batches))})}
		if i == 0 {
			own[firstBatch] = open(1)
			maps.Copy(own, before)
		} else {
			own[laterBatch] = open(1)
		}
		if i == len(batches)-1 {
			maps.Copy(own, after)
		}
		if outputs, err = m.run(ctx, batch, own); err != nil {
			return 0, nil, err
		}
		loss += float64(outputs[0].Floats()[0]) / float64(len(batches))
	}
	return loss, outputs, nil
}

// write sets one slot of every parameter.
func (m *machine) write(ctx context.Context, slot int, sourceOf func(parameter *graph.Node) graph.Source) error {
	inputs := cluster.Inputs{loadSlot: choosing(slot), loadTable: open(m.slots)}
	for _, p := range m.parameters {
		raw := make([]byte, p.MaxBytes())
		if n, err := sourceOf(p).ReadAt(raw, 0); n < len(raw) {
			return fmt.Errorf("reading %s: %w", p, err)
		}
		inputs[loadOf+p.Name()] = graph.Data{Type: graph.F32, Shape: []int64{length(p).Max()}, Bytes: raw}
	}
	_, err := m.run(ctx, m.blank, inputs)
	return err
}

// read returns one slot of every parameter.
func (m *machine) read(ctx context.Context, slot int) (values [][]byte, err error) {
	outputs, err := m.run(ctx, m.blank, cluster.Inputs{saveSlot: choosing(slot)})
	if err != nil {
		return nil, err
	}
	for _, p := range m.parameters {
		d := outputs[m.outputs[saveOf+p.Name()]]
		if slices.ContainsFunc(d.Floats(), func(x float32) bool { return !finite(float64(x)) }) {
			return nil, notFinite(fmt.Sprintf("an element of %q", p.Name()))
		}
		values = append(values, d.Bytes)
	}
	return values, nil
}
