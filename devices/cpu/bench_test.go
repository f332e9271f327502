package cpu_test

import (
	"fmt"
	"math/rand/v2"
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

// reportBandwidth compares a rate in bytes a nanosecond with that of a loop that only reads.
func reportBandwidth(b *testing.B, rate float64) {
	limit, _, err := open(b, tier.Best(), runtime.GOMAXPROCS(0)).Limits(b.Context())
	must(0, err)
	b.ReportMetric(rate, "GB/s")
	b.ReportMetric(rate*1e9/limit, "of-limit")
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
	for _, c := range []struct {
		cache                                         graph.Type
		size, heads, kvHeads, rows, positions, layers int
	}{
		{graph.F16, 64, 9, 3, 1, 128, 30}, {graph.F16, 80, 32, 32, 1, 2048, 8},
		{graph.F16, 64, 32, 8, 1, 8192, 16}, {graph.Q8_0, 64, 32, 8, 1, 8192, 16}, {graph.F16, 128, 32, 8, 1, 8192, 8},
		{graph.F16, 64, 32, 8, 256, 256, 1}, {graph.F16, 64, 32, 8, 256, 4096, 1}, {graph.Q8_0, 64, 32, 8, 256, 4096, 1},
		{graph.F16, 128, 32, 8, 256, 4096, 1},
	} {
		b.Run(fmt.Sprintf("%s/%dx%d/%d/%dat%d", c.cache, c.size, c.heads, c.kvHeads, c.rows, c.positions), func(b *testing.B) {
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
				a.Cache = g.Cache(fmt.Sprint("cache", layer), c.cache, size, kvHeads, int64(pages))
				g.Attention(a)
			}
			layerRate := float64(c.layers) / float64(fastest(b, g))
			b.ReportMetric(layerRate*float64(4*c.size*c.heads*c.rows*(c.positions-c.rows/2)), "GFLOP/s")
			if c.rows == 1 {
				reportBandwidth(b, layerRate*float64(2*c.cache.RowBytes(size)*kvHeads)*float64(c.positions))
			}
		})
	}
}

// BenchmarkLatentAttention has DeepSeek's sizes.
func BenchmarkLatentAttention(b *testing.B) {
	const keySize, valueSize, positions = 576, 512, 2048
	for _, c := range []struct {
		cache               graph.Type
		heads, rows, layers int64
	}{{graph.F16, 16, 1, 16}, {graph.F16, 128, 1, 4}, {graph.Q8_0, 128, 1, 4}, {graph.F16, 16, 128, 1}, {graph.F16, 128, 64, 1}} {
		b.Run(fmt.Sprintf("%s/%dheads/%dat%d", c.cache, c.heads, c.rows, positions), func(b *testing.B) {
			g := graph.NewBuilder()
			a := graph.Attention{
				Queries:   g.Constant("q", random(2, graph.F32, keySize, c.heads, c.rows)),
				Keys:      g.Constant("k", random(1, graph.F32, keySize, 1, c.rows)),
				Positions: g.Constant("positions", count(positions-int(c.rows), int(c.rows))),
				Sequences: g.Constant("sequences", graph.Ints(make([]int32, c.rows))),
				Pages:     g.Constant("pages", count(0, positions/graph.PageSize)), Scale: 0.1, Latent: valueSize,
			}
			for layer := range c.layers {
				a.Cache = g.KVCache(fmt.Sprint("cache", layer), c.cache, keySize, 0, 1, positions/graph.PageSize)
				g.Attention(a)
			}
			b.ReportMetric(float64(2*(keySize+valueSize)*c.layers*c.heads*c.rows*(positions-c.rows/2))/float64(fastest(b, g)), "GFLOP/s")
		})
	}
}

// BenchmarkMatrixForEachHead multiplies by DeepSeek's absorbed keys.
func BenchmarkMatrixForEachHead(b *testing.B) {
	const size, rank, heads = 128, 512, 128
	for _, rows := range []int64{1, 64} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			g := graph.NewBuilder()
			x := g.Constant("x", random(1, graph.F32, size, heads, rows)).Permute(0, 2, 1)
			g.Output("y", g.MatMul(g.Weight("w", nil, graph.Q8_0, size, rank, heads), x).Slice(2, 0, 1))
			b.ReportMetric(float64(2*size*rank*heads*rows)/float64(fastest(b, g)), "GFLOP/s")
		})
	}
}

// filled places g's weights and state. Those without a source hold random values.
func filled(d devices.Device, g *graph.Graph) map[string]devices.Placement {
	placed := map[string]devices.Placement{}
	for _, n := range g.Nodes() {
		if !n.Resident() {
			continue
		}
		buffer, piece := must(d.Alloc(n.MaxBytes())), random(3, n.Type(), 1<<16).Bytes
		if n.Op() == graph.OpState { // a cache, in which any two bytes may be a scale
			piece = random(3, graph.F16, 1<<12).Bytes
		}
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

// BenchmarkExperts decodes with the shapes of Qwen3-30B-A3B. Its layers share the
// experts, and between them read each once.
func BenchmarkExperts(b *testing.B) {
	const width, hidden, experts, used = 2048, 768, 128, 8
	g := graph.NewBuilder()
	gate, up := g.Weight("gate", nil, graph.Q4_K, width, hidden, experts), g.Weight("up", nil, graph.Q4_K, width, hidden, experts)
	down := g.Weight("down", nil, graph.Q4_K, hidden, width, experts)
	x, weights := g.Constant("x", random(1, graph.F32, width)), g.Constant("weights", random(2, graph.F32, used))
	for layer, order := 0, rand.New(rand.NewPCG(1, 2)).Perm(experts); layer < experts/used; layer++ {
		var choice []int32
		for _, expert := range order[layer*used:][:used] {
			choice = append(choice, int32(expert))
		}
		chosen := g.Constant(fmt.Sprint("chosen", layer), graph.Ints(choice))
		g.Output(fmt.Sprint("y", layer), g.MatMulExperts(down, g.MatMulExperts(gate, x, chosen).SwiGLU(g.MatMulExperts(up, x, chosen)), chosen).Mix(weights))
	}
	reportBandwidth(b, float64(3*experts*hidden*graph.Q4_K.RowBytes(width))/float64(fastest(b, g)))
}

// BenchmarkPorts is the device's own cost of 32 exchanges with another machine.
func BenchmarkPorts(b *testing.B) {
	g, ports := graph.NewBuilder(), fixedPorts{}
	x := g.Constant("x", random(1, graph.F32, 2048))
	for i := range 32 {
		g.Output(fmt.Sprint("out", i), x)
		ports[fmt.Sprint("in", i)] = random(2, graph.F32, 2048)
		x = x.Add(g.Input(fmt.Sprint("in", i), graph.F32, 2048))
	}
	p, ctx := must(devices.Load(open(b, tier.Best(), 1), must(g.Build()))), b.Context()
	for b.Loop() {
		must(0, p.Compute(ctx, nil, ports))
	}
}
