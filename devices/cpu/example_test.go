package cpu_test

import (
	"context"
	"fmt"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
)

func Example() {
	device, err := cpu.New(cpu.Options{})
	if err != nil {
		panic(err)
	}
	defer device.Close()

	b := graph.NewBuilder()
	w := b.Constant("w", graph.Floats([]float32{1, 2, 3, -4}, 2, 2))
	b.Output("y", b.MatMul(w, b.Input("x", graph.F32, 2)).ReLU())
	g, err := b.Build()
	if err != nil {
		panic(err)
	}
	program, err := devices.Load(device, g)
	if err != nil {
		panic(err)
	}
	out, err := program.Run(context.Background(), map[string]graph.Data{"x": graph.Floats([]float32{1, 1})})
	if err != nil {
		panic(err)
	}
	fmt.Println(out[0].Floats())
	// Output: [3 0]
}
