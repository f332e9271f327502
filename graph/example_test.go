package graph_test

import (
	"context"
	"fmt"
	"log"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
)

func Example() {
	b := graph.NewBuilder()
	x := b.Input("x", graph.F32, 3, b.Param("rows", 8))
	w := b.Constant("w", graph.Floats([]float32{1, 0, 0, 0, 1, 1}, 3, 2))
	b.Output("y", b.MatMul(w, x).ReLU())
	g, err := b.Build()
	if err != nil {
		log.Fatal(err)
	}
	for _, n := range g.Nodes() {
		fmt.Println(n, n.Type(), n.Shape())
	}
	// Output:
	// input "x" f32 [3, ≤8]
	// weight "w" f32 [3, 2]
	// matmul #2 f32 [2, ≤8]
	// relu #3 f32 [2, ≤8]
	// output "y" f32 [2, ≤8]
}

func ExampleBuilder_Build_firstError() {
	b := graph.NewBuilder()
	sum := b.Input("a", graph.F32, 4).Add(b.Input("b", graph.F32, 5))
	b.Output("y", sum.Softmax())
	_, err := b.Build()
	fmt.Println(err)
	// Output: add #2: [4] and [5] do not broadcast: each dimension must match or be 1
}

// run computes g on this machine's processor, once for each set of inputs, and
// prints the outputs.
func run(g *graph.Graph, runs ...map[string]graph.Data) {
	device, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		panic(err)
	}
	defer device.Close()
	program, err := devices.Load(device, g)
	if err != nil {
		panic(err)
	}
	for _, inputs := range runs {
		outputs, err := program.Run(context.Background(), inputs)
		if err != nil {
			panic(err)
		}
		for i, output := range g.Outputs() {
			fmt.Println(output.Name(), outputs[i].Floats())
		}
	}
}

// A running total, in a state of one row.
func ExampleBuilder_State() {
	b := graph.NewBuilder()
	total, row := b.State("total", graph.F32, 2), b.Constant("row", graph.Ints([]int32{0}))
	b.Output("total", total.SetRows(total.Add(b.Input("x", graph.F32, 2)), row))
	g, err := b.Build()
	if err != nil {
		log.Fatal(err)
	}
	inputs := map[string]graph.Data{"x": graph.Floats([]float32{1, 10})}
	run(g, inputs, inputs) // with devices.Load
	// Output:
	// total [1 10]
	// total [2 20]
}

func ExampleGraph_Backward() {
	b := graph.NewBuilder()
	x := b.Input("x", graph.F32, 3)
	b.Output("loss", x.Mul(x).Sum())
	g, err := b.Build()
	if err != nil {
		log.Fatal(err)
	}
	if g, err = g.Backward(graph.Gradients{Loss: "loss", Of: []string{"x"}}); err != nil {
		log.Fatal(err)
	}
	run(g, map[string]graph.Data{"x": graph.Floats([]float32{1, 2, 3})}) // with devices.Load
	// Output:
	// loss [14]
	// gradient/x [2 4 6]
}

// A pass that replaces one operation with another.
func ExampleGraph_Rewrite() {
	b := graph.NewBuilder()
	b.Output("y", b.Input("x", graph.F32, 4).GELU())
	g, err := b.Build()
	if err != nil {
		log.Fatal(err)
	}

	b = g.Derive()
	g.Rewrite(func(n *graph.Node, operands []*graph.Tensor) *graph.Tensor {
		if n.Op() == graph.OpGELU {
			return operands[0].ReLU()
		}
		return b.Import(n, operands...)
	})
	if g, err = b.Build(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(g.Nodes())
	// Output: [input "x" relu #1 output "y"]
}
