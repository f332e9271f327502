// Matmul-speed times one matrix in F32 and in Q4_0, with half of its rows on each
// of two workers. The times include the round trip.
//
//	go run ./examples/matmul-speed
package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

var batches = []int64{1, 64}

type result struct {
	weights graph.Type
	rows    int64
	best    time.Duration
	product []float32
}

func main() {
	const size = 4096
	results, err := run(context.Background(), size, 20)
	if err != nil {
		log.Fatal(err)
	}
	for i, r := range results {
		fmt.Printf("%-4s × %2d rows: %6.2f ms, %6.1f GFLOP/s, %.1f%% from F32\n", r.weights, r.rows, 1e3*r.best.Seconds(),
			float64(2*size*size*r.rows)/r.best.Seconds()/1e9, 100*difference(r.product, results[i%len(batches)].product))
	}
}

func run(ctx context.Context, size int64, repeats int) (results []result, err error) {
	c, err := cluster.Local(ctx, 2)
	if err != nil {
		return nil, err
	}
	defer c.Close()

	top, bottom := noise(1, size, size/2), noise(2, size, size/2)
	for _, halves := range [][2]graph.Data{{top, bottom}, {quantize(top), quantize(bottom)}} {
		b := graph.NewBuilder()
		x := b.Input("x", graph.F32, graph.Dim(size), b.Param("rows", slices.Max(batches)))
		for i, worker := range []string{"#0", "#1"} {
			b.Output(worker, b.On(worker).MatMul(b.Constant(worker, halves[i]), x))
		}
		g, err := b.Build()
		if err != nil {
			return nil, err
		}
		program, err := c.Compile(ctx, g)
		if err != nil {
			return nil, err
		}
		for _, rows := range batches {
			r, inputs := result{weights: halves[0].Type, rows: rows, best: time.Hour}, cluster.Inputs{"x": noise(3, size, rows)}
			for range repeats {
				start := time.Now()
				out, err := program.Run(ctx, inputs)
				if err != nil {
					return nil, err
				}
				r.best = min(r.best, time.Since(start))
				r.product = append(out[0].Floats(), out[1].Floats()...)
			}
			results = append(results, r)
		}
		program.Close()
	}
	return results, nil
}

// quantize packs values from −1 to 1 as Q4_0. A block is an F16 step, here always
// 1/8, and then 32 numbers of four bits: each is 8 more than its value in steps.
func quantize(d graph.Data) graph.Data {
	const eighth = 0x3000
	nibble := func(x float32) byte { return byte(min(x*8+8.5, 15)) }
	var blocks []byte
	for block := range slices.Chunk(d.Floats(), 32) {
		blocks = binary.LittleEndian.AppendUint16(blocks, eighth)
		for i := range 16 {
			blocks = append(blocks, nibble(block[i])|nibble(block[i+16])<<4)
		}
	}
	return graph.Data{Type: graph.Q4_0, Shape: d.Shape, Bytes: blocks}
}

func noise(seed uint64, columns, rows int64) graph.Data {
	rng, values := rand.New(rand.NewPCG(seed, 0)), make([]float32, columns*rows)
	for i := range values {
		values[i] = 2*rng.Float32() - 1
	}
	return graph.Floats(values, columns, rows)
}

// difference is the distance from exact to got, relative to the length of exact.
func difference(got, exact []float32) float64 {
	var miss, length float64
	for i, x := range exact {
		miss, length = miss+float64((got[i]-x)*(got[i]-x)), length+float64(x*x)
	}
	return math.Sqrt(miss / length)
}
