package split_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/split"
)

// BenchmarkPlanning405B plans Llama 3.1 405B's shapes, and the same with fewer and
// more layers, over 64 workers that it takes most of to hold them.
func BenchmarkPlanning405B(b *testing.B) {
	for _, layers := range []int64{63, 126, 252} {
		g, table := shaped(b, "llama-3.1-405b", layers), machines(64, 6*gib*layers/126+gib, 40e9, tenGigabit)
		for _, way := range []split.Parallel{split.Layers, split.Tensor, split.Auto} {
			b.Run(fmt.Sprintf("%s/%dnodes", way, g.Len()), func(b *testing.B) {
				for b.Loop() {
					plan(b, g, split.Options{Parallel: way}, table...)
				}
			})
		}
	}
}

// BenchmarkPredictions prints what the cost model predicts for machines that each
// have 32 GiB and read 40 GB/s. It times nothing of interest: use -benchtime 1x.
func BenchmarkPredictions(b *testing.B) {
	for _, preset := range []string{"llama-3.1-8b", "qwen3-30b-a3b", "llama-3.1-405b"} {
		g := shaped(b, preset, 0)
		fmt.Printf("\n%s, Q4_K_M, tokens a second\n\n| machines | layers, 1 Gbit/s | auto, 1 Gbit/s | auto, 10 Gbit/s |\n|--:|--:|--:|--:|\n", preset)
		for count := 1; count <= 64; count *= 2 {
			predict := func(way split.Parallel, link split.Link) string {
				p, err := split.New(g, machines(count, 32*gib, 40e9, link), split.Options{Parallel: way})
				if errors.Is(err, devices.ErrOutOfMemory) {
					return "too large"
				} else if err != nil {
					b.Fatal(err)
				}
				return fmt.Sprintf("%.3g on %d", 1/p.Seconds, len(p.Parts))
			}
			fmt.Printf("| %d | %s | %s | %s |\n", count, predict(split.Layers, gigabit), predict(split.Auto, gigabit), predict(split.Auto, tenGigabit))
		}
	}
}
