package split_test

import (
	"fmt"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

func ExampleNew() {
	b := graph.NewBuilder()
	x := b.Input("x", graph.F32, 512)
	b.Output("y", x.On("cuda").ReLU().On("").Tanh())
	g, _ := b.Build()

	f32 := []graph.Type{graph.F32}
	gpu := devices.Info{Name: "cuda:0", Kind: "cuda", FreeMemory: 1 << 30, Ops: map[graph.Op][]graph.Type{graph.OpReLU: f32}}
	cpu := devices.Info{Name: "cpu", Kind: "cpu", FreeMemory: 1 << 30, Ops: map[graph.Op][]graph.Type{graph.OpTanh: f32}}
	plan, _ := split.New(g, []split.Device{{Worker: "attic", Info: gpu}, {Worker: "desk", Info: cpu}}, split.Options{})
	for _, s := range plan.Splits {
		fmt.Println(plan.Parts[s.Part].Device, s.Reason)
	}
	// Output:
	// attic/cuda:0 pinned to cuda
	// desk/cpu its neighbours' device lacks tanh on f32
}
