package split_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

const (
	mib = 1 << 20
	// width makes each matrix of a layer 4 MiB.
	width = 1024
)

// device describes "worker/name" with free MiB and a speed, able to run anything.
func device(full string, free int64, bandwidth float64) split.Device {
	worker, name, _ := strings.Cut(full, "/")
	kind, _, _ := strings.Cut(name, ":")
	ops := map[graph.Op][]graph.Type{}
	for _, op := range graph.Ops() {
		ops[op] = graph.Types()
	}
	return split.Device{Worker: worker, Bandwidth: bandwidth, Info: devices.Info{Name: name, Kind: kind, FreeMemory: free * mib, Ops: ops, Features: graph.Features()}}
}

// layered is a residual network with 8 MiB of weights a layer, which is wide
// inside each layer. A small embedding table comes first.
func layered(t testing.TB, layers int) *graph.Graph {
	t.Helper()
	b := graph.NewBuilder()
	weight := func(name string, rows graph.Dim) *graph.Tensor {
		return b.Weight(name, bytes.NewReader(nil), graph.F32, width, rows)
	}
	x := weight("table", 16).GetRows(b.Input("ids", graph.I32, b.Param("rows", 4)))
	for i := range layers {
		inner := b.MatMul(weight(fmt.Sprintf("layer.%d.up", i), width), x).ReLU()
		x = x.Add(b.MatMul(weight(fmt.Sprintf("layer.%d.down", i), width), inner))
	}
	b.Output("y", x)
	return build(t, b)
}

func build(t testing.TB, b *graph.Builder) *graph.Graph {
	t.Helper()
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func plan(t testing.TB, g *graph.Graph, opts split.Options, table ...split.Device) *split.Plan {
	t.Helper()
	p, err := split.New(g, table, opts)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// outline writes each split as its device and the weights that it starts and ends with.
func outline(p *split.Plan) string {
	var splits []string
	for _, s := range p.Splits {
		var weights []string
		for _, n := range s.Nodes {
			if first := n.Operands()[0]; first.Resident() {
				weights = append(weights, first.Name())
			}
		}
		text := p.Parts[s.Part].Device.String()
		if len(weights) > 0 {
			text += " " + weights[0] + ".." + weights[len(weights)-1]
		}
		splits = append(splits, text)
	}
	return strings.Join(splits, ", ")
}
