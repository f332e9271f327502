package train

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

// parametersOf finds the weights to train, and checks that g can be trained.
func parametersOf(g *graph.Graph, names []string) (parameters []*graph.Node, err error) {
	for _, n := range g.Nodes() {
		if n.Op() == graph.OpState {
			return nil, fmt.Errorf("the graph has %s, which a checkpoint would not hold: make it an input", n)
		}
		if strings.HasPrefix(n.Name(), prefix) {
			return nil, fmt.Errorf("%s: names that start with %q are reserved, so rename it", n, prefix)
		}
	}
	for _, name := range names {
		n := g.Lookup(name)
		if n == nil || n.Op() != graph.OpWeight || n.Type() != graph.F32 || n.Source() == nil {
			return nil, fmt.Errorf("cannot train %.40q: it must be an f32 weight or constant that the loss depends on", name)
		}
		if slices.Contains(parameters, n) {
			return nil, fmt.Errorf("%q is named twice: remove one", name)
		}
		parameters = append(parameters, n)
	}
	return parameters, nil
}

func length(parameter *graph.Node) graph.Dim { return graph.Dim(parameter.Shape().Max().Elements()) }

// byLayers names an input that nothing reads. Its pin keeps the planner from
// sharing a tensor among workers, which would leave the tensor's gradient no home.
const byLayers = prefix + "by layers"

// withState moves the parameters into state, and drops the outputs but the loss.
func withState(g *graph.Graph, loss string, parameters []*graph.Node, slots int) (*graph.Graph, error) {
	if !slices.ContainsFunc(g.Outputs(), func(n *graph.Node) bool { return n.Name() == loss }) {
		return nil, fmt.Errorf("the graph has no output %.40q: make the loss an output", loss)
	}
	b := g.Derive()
	b.On("#0").Input(byLayers, graph.F32, 1)
	g.Rewrite(func(n *graph.Node, operands []*graph.Tensor) *graph.Tensor {
		switch {
		case n.Op() == graph.OpOutput && n.Name() != loss:
			return nil
		case slices.Contains(parameters, n):
			shape := n.Shape()
			state := b.On(n.Pin()).State(n.Name(), graph.F32, length(n), graph.Dim(slots))
			return state.Slice(1, valueSlot, 1).Reshape(shape[:]...).Named(valueOf + n.Name())
		}
		return b.Import(n, operands...)
	})
	return b.Build()
}

// pinned plans the forward pass alone and pins each node to its worker, so that
// its gradient is computed there too. Planned as a whole, the backward pass would
// count as further layers, and get its own copies of the frozen weights.
func pinned(ctx context.Context, c *cluster.Cluster, g *graph.Graph) (*graph.Graph, error) {
	plan, err := c.Plan(ctx, g)
	if err != nil {
		return nil, err
	}
	homes := map[*graph.Node]string{}
	for _, s := range plan.Splits {
		for _, n := range s.Nodes {
			homes[n] = plan.Parts[s.Part].Device.Worker
			for _, operand := range n.Operands() {
				if operand.Root().Op() == graph.OpState {
					homes[operand.Root()] = homes[n]
				}
			}
		}
	}
	b := g.Derive()
	g.Rewrite(func(n *graph.Node, operands []*graph.Tensor) *graph.Tensor {
		if n.Op().Family() == graph.Alias {
			homes[n] = homes[n.Operands()[0]]
		}
		at, shape := b.On(homes[n]), n.Shape()
		switch {
		case n.Name() == byLayers:
			return nil
		case n.Pin() != "" || homes[n] == "" || n.Op() == graph.OpOutput:
			return b.Import(n, operands...)
		case n.Op() == graph.OpState:
			return at.State(n.Name(), n.Type(), shape[:]...)
		case n.Name() != "":
			return at.Apply(n.Op(), n.Attrs(), operands...).Named(n.Name())
		}
		return at.Apply(n.Op(), n.Attrs(), operands...)
	})
	return b.Build()
}
