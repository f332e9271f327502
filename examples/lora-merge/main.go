// Lora-merge teaches a frozen network a new task by training a low-rank adapter
// for each layer, and then merges the adapters into the weights. The merged
// network does the task at the cost of the original.
//
//	go run ./examples/lora-merge
package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/train"
)

const width, rank, rows = 32, 2, 256

var layers = []string{"#0", "#1"} // each is named for its worker

type weights = map[string]graph.Data

func main() {
	before, adapted, merged, err := run(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("the loss is %.3g with the base weights, %.3g with the adapters and %.3g once they are merged\n", before, adapted, merged)
}

func run(ctx context.Context) (before, adapted, merged float32, err error) {
	c, err := cluster.Local(ctx, 2)
	if err != nil {
		return 0, 0, 0, err
	}
	defer c.Close()

	// The task is to imitate a teacher, whose weights differ from the base's by a low rank.
	rng, base, secret, adapter := rand.New(rand.NewPCG(1, 2)), weights{}, weights{}, weights{}
	var names []string
	for _, l := range layers {
		base[l], secret[l+".a"], secret[l+".b"] = noise(rng, width, width, 0.15), noise(rng, width, rank, 0.15), noise(rng, rank, width, 0.15)
		adapter[l+".a"], adapter[l+".b"] = noise(rng, width, rank, 0.15), noise(rng, rank, width, 0)
		names = append(names, l+".a", l+".b")
	}
	t := task{base, secret, noise(rng, width, rows, 1)}

	g, err := t.loss(base, adapter).Build()
	if err != nil {
		return 0, 0, 0, err
	}
	result, err := train.Run(ctx, c, g, train.Config{
		Gradients: graph.Gradients{Loss: "loss", Of: names}, Optimizer: train.AdamW{Rate: 0.02}, Steps: 100,
	})
	if err != nil {
		return 0, 0, 0, err
	}

	sums, err := compute(ctx, c, merge(base, result.Parameters))
	if err != nil {
		return 0, 0, 0, err
	}
	out, err := compute(ctx, c, t.loss(sums, nil))
	if err != nil {
		return 0, 0, 0, err
	}
	return result.Losses[0], result.Losses[len(result.Losses)-1], out["loss"].Floats()[0], nil
}

// network multiplies by W, and adds B·A·x if there is an adapter.
func network(b *graph.Builder, name string, base, adapter weights, x *graph.Tensor) *graph.Tensor {
	for _, l := range layers {
		on := b.On(l)
		y := on.MatMul(on.Constant(name+l, base[l]), x)
		if adapter != nil {
			y = y.Add(on.MatMul(on.Constant(name+l+".b", adapter[l+".b"]), on.MatMul(on.Constant(name+l+".a", adapter[l+".a"]), x)))
		}
		x = y.Tanh()
	}
	return x
}

// merge gives W + B·A for each layer, on the worker that has it.
func merge(base, adapter weights) *graph.Builder {
	b := graph.NewBuilder()
	for _, l := range layers {
		on := b.On(l)
		change := on.MatMul(on.Constant(l+".a", adapter[l+".a"]).Transpose(), on.Constant(l+".b", adapter[l+".b"]))
		b.Output(l, change.Add(on.Constant(l, base[l])))
	}
	return b
}

type task struct {
	base, secret weights
	inputs       graph.Data
}

func (t task) loss(base, adapter weights) *graph.Builder {
	b := graph.NewBuilder()
	x := b.Constant("inputs", t.inputs)
	miss := network(b, "", base, adapter, x).Sub(network(b, "teacher", t.base, t.secret, x)).Reshape(width * rows)
	b.Output("loss", miss.Mul(miss).Mean())
	return b
}

// compute runs a graph that has no inputs, and returns its outputs by name.
func compute(ctx context.Context, c *cluster.Cluster, b *graph.Builder) (weights, error) {
	g, err := b.Build()
	if err != nil {
		return nil, err
	}
	program, err := c.Compile(ctx, g)
	if err != nil {
		return nil, err
	}
	defer program.Close()
	values, err := program.Run(ctx, nil)
	named := weights{}
	for i, value := range values {
		named[g.Outputs()[i].Name()] = value
	}
	return named, err
}

func noise(rng *rand.Rand, columns, rows int64, deviation float64) graph.Data {
	values := make([]float32, columns*rows)
	for i := range values {
		values[i] = float32(deviation * rng.NormFloat64())
	}
	return graph.Floats(values, columns, rows)
}
