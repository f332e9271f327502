package cpu

import (
	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

type input struct {
	*program
	node    *graph.Node
	out     tensor
	weights [][]byte // that follow it
}

func (k *input) run() error {
	k.warming = warming{weights: k.weights}
	data, err := devices.Receive(k.ports, k.node, k.params)
	if err == nil && len(data) > 0 {
		devices.Unpack(k.node, k.params, k.out.data, data)
	}
	return err
}

type output struct {
	*program
	node *graph.Node
	x    tensor
}

func compileOutput(c *compiler, n *graph.Node) kernel {
	// A run leaves gaps only if a parameter lies inside another dimension.
	shape := n.Shape()
	for _, d := range shape[:shape.Rank()-1] {
		if _, ok := d.Param(); ok {
			c.needWork(int(n.MaxBytes()))
		}
	}
	return &output{c.program, n, c.tensor(n)}
}

func (k *output) run() error {
	size := k.x.rows * k.x.rowBytes
	if k.x.gapless || size == 0 {
		return k.ports.Send(k.node, k.x.data[:size:size])
	}
	devices.Pack(k.node, k.params, k.work, k.x.data)
	return k.ports.Send(k.node, k.work[:size:size])
}
