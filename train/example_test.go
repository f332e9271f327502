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

// Fitting y = wx + c to points on the line y = 2x + 1.
func ExampleAdamW() {
	ctx := context.Background()
	c, err := cluster.Local(ctx, 1)
	if err != nil {
		panic(err)
	}
	defer c.Close()

	b := graph.NewBuilder()
	points := b.Param("points", 16)
	slope, offset := b.Constant("w", graph.Floats([]float32{0})), b.Constant("c", graph.Floats([]float32{0}))
	miss := b.Input("x", graph.F32, points).Mul(slope).Add(offset).Sub(b.Input("y", graph.F32, points))
	b.Output("loss", miss.Mul(miss).Mean())
	g, err := b.Build()
	if err != nil {
		panic(err)
	}

	result, err := train.Run(ctx, c, g, train.Config{
		Gradients: graph.Gradients{Loss: "loss", Of: []string{"w", "c"}},
		Optimizer: train.AdamW{Rate: 0.1},
		Steps:     200,
		Batches: func(int) ([]cluster.Inputs, error) {
			return []cluster.Inputs{{"x": graph.Floats([]float32{-1, 0, 1}), "y": graph.Floats([]float32{-1, 1, 3})}}, nil
		},
	})
	if err != nil {
		panic(err)
	}
	fmt.Printf("%.2f %.2f\n", result.Parameters["w"].Floats(), result.Parameters["c"].Floats())
	// Output: [2.00] [1.00]
}
