package cluster_test

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

// Two layers, each on a worker process of its own.
func Example() {
	ctx := context.Background()
	c, err := cluster.Local(ctx, 2)
	if err != nil {
		panic(err)
	}
	defer c.Close()

	b := graph.NewBuilder()
	w1 := b.Constant("w1", graph.Floats([]float32{1, 0, 0, -1}, 2, 2))
	w2 := b.Constant("w2", graph.Floats([]float32{10, 1}, 2, 1))
	x := b.Input("x", graph.F32, 2, b.Param("rows", 256))
	h := b.On("#0").MatMul(w1, x).ReLU()
	b.Output("y", b.On("#1").MatMul(w2, h))
	g, err := b.Build()
	if err != nil {
		panic(err)
	}

	program, err := c.Compile(ctx, g)
	if err != nil {
		panic(err)
	}
	out, err := program.Run(ctx, cluster.Inputs{"x": graph.Floats([]float32{1, 2, 3, -4}, 2, 2)})
	if err != nil {
		panic(err)
	}
	fmt.Println(out[0].Floats())
	// Output: [10 34]
}

// Finding where a value stops being a number.
func ExampleCluster_CompileWatched() {
	ctx := context.Background()
	c, err := cluster.Local(ctx, 1)
	if err != nil {
		panic(err)
	}
	defer c.Close()

	b := graph.NewBuilder()
	x := b.Input("x", graph.F32, 2)
	b.Output("y", x.Scale(1, -2).Named("shifted").Sqrt().Named("root").Sum())
	g, err := b.Build()
	if err != nil {
		panic(err)
	}

	program, err := c.CompileWatched(ctx, g, cluster.Watcher{
		Choose: func(n *graph.Node) bool { return n.Name() != "" },
		See: func(n *graph.Node, value graph.Data) {
			if slices.ContainsFunc(value.Floats(), func(v float32) bool { return math.IsNaN(float64(v)) }) {
				fmt.Println(n, value.Floats())
			}
		},
	})
	if err != nil {
		panic(err)
	}
	if _, err := program.Run(ctx, cluster.Inputs{"x": graph.Floats([]float32{6, 1})}); err != nil {
		panic(err)
	}
	// Output: sqrt "root" [2 NaN]
}
