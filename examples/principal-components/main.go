// Principal-components finds the directions in which points vary most, by power
// iteration. Each of two workers holds half of the points, and only vectors travel.
//
//	go run ./examples/principal-components
package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

const dimensions, points, components, iterations = 4, 20000, 2, 30

func main() {
	found, variances, err := run(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	for i, variance := range variances {
		fmt.Printf("variance %.2f along %.2f\n", variance, found[i*dimensions:][:dimensions])
	}
}

// cloud has a deviation of 3 along (0.6, 0.8, 0, 0), of 2 along (0, 0, 0.8, −0.6), and a little noise.
func cloud(rng *rand.Rand, count int64) graph.Data {
	var values []float32
	for range count {
		a, b := 3*rng.NormFloat64(), 2*rng.NormFloat64()
		for _, x := range []float64{0.6 * a, 0.8 * a, 0.8 * b, -0.6 * b} {
			values = append(values, float32(x+0.1*rng.NormFloat64()))
		}
	}
	return graph.Floats(values, dimensions, count)
}

// iteration multiplies v by the covariance of points that are centred on zero, and
// removes what lies along the components found so far.
func iteration() (*graph.Graph, error) {
	b, rng := graph.NewBuilder(), rand.New(rand.NewPCG(1, 2))
	v, found := b.Input("v", graph.F32, dimensions), b.Input("found", graph.F32, dimensions, components)
	share := func(worker string) *graph.Tensor {
		on := b.On(worker)
		x := on.Constant("points on "+worker, cloud(rng, points/2))
		return on.MatMul(x.Transpose(), on.MatMul(x, v))
	}
	next := share("#0").Add(share("#1")).Scale(1.0/points, 0)
	next = next.Sub(b.MatMul(found.Transpose(), b.MatMul(found, next)))
	variance := b.MatMul(next, next).Sqrt()
	b.Output("direction", next.Div(variance))
	b.Output("variance", variance)
	return b.Build()
}

func run(ctx context.Context) (found, variances []float32, err error) {
	c, err := cluster.Local(ctx, 2)
	if err != nil {
		return nil, nil, err
	}
	defer c.Close()
	g, err := iteration()
	if err != nil {
		return nil, nil, err
	}
	program, err := c.Compile(ctx, g)
	if err != nil {
		return nil, nil, err
	}
	found = make([]float32, dimensions*components)
	for component := range components {
		out := []graph.Data{graph.Floats([]float32{1, 1, 1, 0})}
		for range iterations {
			if out, err = program.Run(ctx, cluster.Inputs{"v": out[0], "found": graph.Floats(found, dimensions, components)}); err != nil {
				return nil, nil, err
			}
		}
		copy(found[component*dimensions:], out[0].Floats())
		variances = append(variances, out[1].Floats()...)
	}
	return found, variances, nil
}
