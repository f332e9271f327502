package graph_test

import (
	"fmt"
	"log"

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
