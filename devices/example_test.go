package devices_test

import (
	"context"
	"fmt"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
)

// One prepared graph serves any number of rows up to its maximum.
func ExampleLoad() {
	b := graph.NewBuilder()
	b.Output("sums", b.Input("x", graph.F32, 2, b.Param("rows", 8)).Sum())
	g, err := b.Build()
	if err != nil {
		panic(err)
	}
	device, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		panic(err)
	}
	defer device.Close()
	program, err := devices.Load(device, g)
	if err != nil {
		panic(err)
	}
	defer program.Free()

	for _, x := range []graph.Data{graph.Floats([]float32{1, 2}), graph.Floats([]float32{1, 2, 3, 4}, 2, 2)} {
		out, err := program.Run(context.Background(), map[string]graph.Data{"x": x})
		if err != nil {
			panic(err)
		}
		fmt.Println(out[0].Floats())
	}
	// Output:
	// [3]
	// [3 7]
}
