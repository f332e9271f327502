// Tiny-llama trains a small Llama from nothing, on the bytes of a text, and saves
// it as a GGUF file that weft and llama.cpp both run.
//
//	go run ./examples/tiny-llama -out tiny.gguf
package main

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"os/signal"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/train"
)

//go:embed story.txt
var story []byte

type options struct {
	workers, steps  int
	out, checkpoint string
}

func main() {
	var o options
	flag.IntVar(&o.workers, "workers", 2, "how many workers to start")
	flag.IntVar(&o.steps, "steps", 400, "how many steps to take")
	flag.StringVar(&o.out, "out", "tiny.gguf", "where to save the model")
	flag.StringVar(&o.checkpoint, "checkpoint", "", "a file to save progress in, and to resume from")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, o)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, w io.Writer, o options) error {
	c, err := cluster.Join(ctx, cluster.Config{Local: cluster.LocalWorkers{Count: o.workers, Threads: 1}})
	if err != nil {
		return err
	}
	defer c.Close()

	model := newLlama()
	g, err := model.Build()
	if err != nil {
		return err
	}
	result, err := train.Run(ctx, c, g, train.Config{
		Gradients:  graph.Gradients{Loss: "loss", Of: model.parameters},
		Optimizer:  train.AdamW{Rate: 0.005, Decay: 0.1, Clip: 1, Schedule: schedule},
		Steps:      o.steps,
		Batches:    batches,
		Progress:   func(step int, loss float32) { fmt.Fprintln(w, "step", step, "loss", loss) },
		Checkpoint: o.checkpoint,
	})
	if err != nil {
		return err
	}
	return os.WriteFile(o.out, encodeGGUF(model.parameters, result.Parameters), 0o644)
}

// schedule rises for ten steps, and then halves every 150.
func schedule(step int) float64 { return min(float64(step)/10, 1) * math.Exp2(-float64(step)/150) }

// batches cuts windows from all over the story. Each byte's target is the next.
func batches(step int) ([]cluster.Inputs, error) {
	var tokens, targets []int32
	for i := range windows {
		start := (step*windows + i) * 7919 % (len(story) - window)
		for at := start; at < start+window; at++ {
			tokens, targets = append(tokens, int32(story[at])), append(targets, int32(story[at+1]))
		}
	}
	return []cluster.Inputs{{"tokens": graph.Ints(tokens), "targets": graph.Ints(targets, 1, rows)}}, nil
}
