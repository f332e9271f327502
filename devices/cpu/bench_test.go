package cpu_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
)

// fastest returns the shortest run of a graph without inputs, which other work
// on the machine disturbs less than the mean.
func fastest(b *testing.B, g *graph.Builder) time.Duration {
	built, d := must(g.Build()), open(b, tier.Best(), runtime.GOMAXPROCS(0))
	p, ctx, best := must(d.Prepare(built, filled(d, built))), b.Context(), time.Hour
	for b.Loop() {
		start := time.Now()
		must(0, p.Compute(ctx, nil, fixedPorts(nil)))
		best = min(best, time.Since(start))
	}
	b.ReportMetric(float64(best), "best-ns")
	return best
}

func count(from, n int) graph.Data {
	values := make([]int32, n)
	for i := range values {
		values[i] = int32(from + i)
	}
	return graph.Ints(values)
}

// BenchmarkAttention has enough layers that their caches come from main memory.
func BenchmarkAttention(b *testing.B) {
	for _, c := range []struct{ size, heads, kvHeads, rows, positions, layers int }{
		{64, 9, 3, 1, 128, 30}, {64, 32, 8, 1, 8192, 8}, {128, 32, 8, 1, 8192, 4}, {80, 32, 32, 1, 2048, 8},
		{64, 32, 8, 256, 256, 1}, {64, 32, 8, 256, 4096, 1}, {128, 32, 8, 256, 4096, 1},
	} {
		b.Run(fmt.Sprintf("%dx%d/%d/%dat%d", c.size, c.heads, c.kvHeads, c.rows, c.positions), func(b *testing.B) {
			g, pages := graph.NewBuilder(), c.positions/graph.PageSize
			size, rows, kvHeads := int64(c.size), int64(c.rows), int64(c.kvHeads)
			kv := g.Constant("kv", random(1, graph.F32, size, kvHeads, rows))
			a := graph.Attention{
				Queries: g.Constant("q", random(2, graph.F32, size, int64(c.heads), rows)), Keys: kv, Values: kv,
				Positions: g.Constant("positions", count(c.positions-c.rows, c.rows)),
				Sequences: g.Constant("sequences", graph.Ints(make([]int32, c.rows))),
				Pages:     g.Constant("pages", count(0, pages)), Scale: 1,
			}
			for layer := range c.layers {
				a.Cache = g.Cache(fmt.Sprint("cache", layer), graph.F16, size, kvHeads, int64(pages))
				g.Attention(a)
			}
			perSecond := float64(c.layers*c.size*4) / float64(fastest(b, g))
			b.ReportMetric(perSecond*float64(c.positions*c.kvHeads), "GB/s")
			b.ReportMetric(perSecond*float64(c.heads*c.rows*(c.positions-c.rows/2)), "GFLOP/s")
		})
	}
}

// filled places g's weights, and state that holds random values.
func filled(d devices.Device, g *graph.Graph) map[string]devices.Placement {
	placed, noise := map[string]devices.Placement{}, random(3, graph.F16, 1<<12).Bytes
	for _, n := range g.Nodes() {
		if !n.Resident() {
			continue
		}
		buffer, piece := must(d.Alloc(n.MaxBytes())), noise
		if n.Source() != nil {
			piece = make([]byte, n.MaxBytes())
			must(n.Source().ReadAt(piece, 0))
		}
		for at := int64(0); at < n.MaxBytes(); at += int64(len(piece)) {
			must(buffer.WriteAt(piece[:min(int64(len(piece)), n.MaxBytes()-at)], at))
		}
		placed[n.Name()] = devices.Placement{Buffer: buffer}
	}
	return placed
}

func BenchmarkLogits(b *testing.B) {
	for name, op := range map[string]func(*graph.Tensor) *graph.Tensor{
		"argmax":    (*graph.Tensor).Argmax,
		"logsumexp": (*graph.Tensor).LogSumExp,
		"top64":     func(x *graph.Tensor) *graph.Tensor { return x.TopK(64) },
	} {
		b.Run(name, func(b *testing.B) {
			g := graph.NewBuilder()
			g.Output("y", op(g.Constant("logits", random(1, graph.F32, 128256))))
			fastest(b, g)
		})
	}
}
