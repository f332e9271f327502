// Image-encoder trains a small vision transformer to tell the direction of noisy
// stripes. One worker embeds the patches, and the other attends over them.
//
//	go run ./examples/image-encoder
package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"math/rand/v2"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/train"
)

const (
	side, colours, images = 16, 3, 16
	patch, across         = 4, side / patch
	width, directions     = 16, 4
)

func main() {
	losses, err := run(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("on images that it has not seen, the loss falls from %.3f to %.3f\n", losses[0], losses[len(losses)-1])
}

func run(ctx context.Context) ([]float32, error) {
	c, err := cluster.Local(ctx, 2)
	if err != nil {
		return nil, err
	}
	defer c.Close()

	b := graph.NewBuilder()
	e := &encoder{rng: rand.New(rand.NewPCG(1, 2))}
	embedding := e.attend(b.On("#1"), e.embed(b.On("#0"), b.Input("images", graph.F32, side, side, colours, images)))
	logits := b.On("#1").MatMul(e.parameter(b, width, directions), embedding)
	b.Output("loss", logits.LogSumExp().Sub(logits.Gather(b.Input("labels", graph.I32, 1, images))).Reshape(images).Mean())
	g, err := b.Build()
	if err != nil {
		return nil, err
	}
	result, err := train.Run(ctx, c, g, train.Config{
		Gradients: graph.Gradients{Loss: "loss", Of: e.names}, Optimizer: train.AdamW{Rate: 0.01}, Steps: 100, Batches: stripes,
	})
	return result.Losses, err
}

type encoder struct {
	rng   *rand.Rand
	names []string
}

// embed makes a token of each patch: [width, patches, images].
func (e *encoder) embed(b *graph.Builder, x *graph.Tensor) *graph.Tensor {
	maps := b.Conv2D(e.parameter(b, patch, patch, colours, width), x, graph.Patches{Strides: [2]int64{patch, patch}})
	positions := e.parameter(b, width, across*across)
	return maps.Permute(2, 0, 1).Reshape(width, across*across, images).Add(positions)
}

// attend is one transformer layer, and then the mean over the patches: [width, images].
func (e *encoder) attend(b *graph.Builder, x *graph.Tensor) *graph.Tensor {
	linear := func(x *graph.Tensor) *graph.Tensor { return b.MatMul(e.parameter(b, width, width), x) }
	h := x.LayerNorm(nil, nil, 1e-5)
	weights := b.MatMul(linear(h), linear(h)).Scale(float32(1/math.Sqrt(width)), 0).Softmax()
	x = b.MatMul(linear(h).Transpose(), weights).Add(x)
	x = linear(linear(x.LayerNorm(nil, nil, 1e-5)).GELUErf()).Add(x)
	grid := x.Reshape(width, across, across, images).Permute(1, 2, 0)
	return grid.AvgPool(graph.Patches{Kernel: [2]int64{across, across}}).Reshape(width, images)
}

func (e *encoder) parameter(b *graph.Builder, shape ...int64) *graph.Tensor {
	count := int64(1)
	for _, length := range shape {
		count *= length
	}
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(0.1 * e.rng.NormFloat64())
	}
	name := fmt.Sprint("parameter", len(e.names))
	e.names = append(e.names, name)
	return b.Constant(name, graph.Floats(values, shape...))
}

// stripes draws fresh images for each step.
func stripes(step int) ([]cluster.Inputs, error) {
	rng := rand.New(rand.NewPCG(uint64(step), 0))
	var pixels []float32
	var labels []int32
	for range images {
		label, phase := rng.Int32N(directions), 2*math.Pi*rng.Float64()
		sin, cos := math.Sincos(math.Pi * float64(label) / directions)
		for i := range side * side * colours {
			x, y := float64(i%side), float64(i/side%side)
			pixels = append(pixels, float32(math.Sin(x*cos+y*sin+phase)+0.5*rng.NormFloat64()))
		}
		labels = append(labels, label)
	}
	return []cluster.Inputs{{"images": graph.Floats(pixels, side, side, colours, images), "labels": graph.Ints(labels, 1, images)}}, nil
}
