package train_test

import (
	"context"
	"fmt"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/train"
)

// Rosenbrock's function, (1 − x)² + 100 (y − x²)², with x and y on a worker each.
func Example() {
	ctx := context.Background()
	c, err := cluster.Local(ctx, 2)
	if err != nil {
		panic(err)
	}
	defer c.Close()

	b := graph.NewBuilder()
	x := b.On("#0").Constant("x", graph.Floats([]float32{-1.2}))
	y := b.On("#1").Constant("y", graph.Floats([]float32{1}))
	along, across := x.Scale(-1, 1), y.Sub(x.Mul(x)).Scale(10, 0)
	b.Output("loss", along.Mul(along).Add(across.Mul(across)))
	g, err := b.Build()
	if err != nil {
		panic(err)
	}

	result, err := train.Run(ctx, c, g, train.Config{
		Gradients: graph.Gradients{Loss: "loss", Of: []string{"x", "y"}},
		Optimizer: train.LBFGS{},
		Steps:     50,
	})
	if err != nil {
		panic(err)
	}
	fmt.Printf("%.4f %.4f\n", result.Parameters["x"].Floats(), result.Parameters["y"].Floats())
	// Output: [1.0000] [1.0000]
}
