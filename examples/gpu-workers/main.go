// Gpu-workers adds two pairs of vectors on two CUDA workers at once. It starts
// both on this machine, where they may share one GPU.
//
//	go run -tags cuda ./examples/gpu-workers
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	c, err := cluster.Join(ctx, cluster.Config{Local: cluster.LocalWorkers{Count: 2, Devices: []string{"cuda"}}})
	if err != nil {
		return err
	}
	defer c.Close()

	// Neither sum needs the other, so the workers compute them at the same time.
	b := graph.NewBuilder()
	first, second := b.On("#0"), b.On("#1")
	b.Output("a+b", first.Input("a", graph.F32, 4).Add(first.Input("b", graph.F32, 4)))
	b.Output("c+d", second.Input("c", graph.F32, 4).Add(second.Input("d", graph.F32, 4)))
	g, err := b.Build()
	if err != nil {
		return err
	}
	program, err := c.Compile(ctx, g)
	if err != nil {
		return err
	}
	sums, err := program.Run(ctx, cluster.Inputs{
		"a": graph.Floats([]float32{1, 2, 3, 4}), "b": graph.Floats([]float32{10, 20, 30, 40}),
		"c": graph.Floats([]float32{5, 6, 7, 8}), "d": graph.Floats([]float32{50, 60, 70, 80}),
	})
	if err != nil {
		return err
	}
	for _, part := range program.Plan().Parts {
		fmt.Println("computed on", part.Device)
	}
	for i, output := range g.Outputs() {
		fmt.Println(output.Name(), "=", sums[i].Floats())
	}
	return nil
}
