package cpu_test

import (
	"fmt"
	"testing"

	"github.com/weft/weft/graph"
)

// oneStretch carries the state in slot 0 through some rows.
func oneStretch(g *graph.Builder, rows int) (loads, stores *graph.Tensor) {
	var b recurrentBatch
	b.add(make([]int32, rows), 0, 0)
	return g.Constant("loads", graph.Ints(b.loads)), g.Constant("stores", graph.Ints(b.stores))
}

// BenchmarkDeltaRule has Qwen3.5's sizes, and for one row enough layers that their
// state comes from main memory.
func BenchmarkDeltaRule(b *testing.B) {
	const size, keyHeads, heads = 128, 16, 32
	for _, c := range []struct{ rows, layers int64 }{{1, 96}, {256, 1}} {
		b.Run(fmt.Sprint(c.rows), func(b *testing.B) {
			g := graph.NewBuilder()
			keys := g.Constant("keys", random(1, graph.F32, size, keyHeads, c.rows)).Scale(0.4, 0)
			beta := g.Constant("gates", random(2, graph.F32, heads, c.rows)).Sigmoid()
			a := graph.LinearAttention{
				Queries: keys, Keys: keys, Values: g.Constant("values", random(3, graph.F32, size, heads, c.rows)),
				Decay: beta.Scale(-0.1, 0), Beta: beta,
			}
			a.Loads, a.Stores = oneStretch(g, int(c.rows))
			for layer := range c.layers {
				a.State = g.State(fmt.Sprint("state", layer), graph.F32, size, size, heads, 1)
				g.LinearAttention(a)
			}
			rate := float64(c.layers*size*size*heads) / float64(fastest(b, g))
			if b.ReportMetric(rate*7*float64(c.rows), "GFLOP/s"); c.rows == 1 {
				reportBandwidth(b, 4*rate) // which is also written
			}
		})
	}
}

func BenchmarkCausalConv(b *testing.B) {
	const channels, kernel = 8192, 4
	for _, rows := range []int64{1, 256} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			g := graph.NewBuilder()
			c := graph.CausalConv{
				X: g.Constant("x", random(1, graph.F32, channels, rows)), Weights: g.Constant("taps", random(2, graph.F32, kernel, channels)),
				State: g.State("state", graph.F32, channels, kernel-1, 1),
			}
			c.Loads, c.Stores = oneStretch(g, int(rows))
			g.CausalConv(c)
			fastest(b, g)
		})
	}
}
