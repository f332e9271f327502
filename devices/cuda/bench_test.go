//go:build cuda

package cuda

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// copyRate is the best of ten copies within the device, in bytes read and written a second.
func copyRate(b testing.TB, d *device) float64 {
	size := min(2<<30, d.Info().FreeMemory/4)
	both := must(d.Alloc(2 * size)).(*buffer)
	defer both.Free()
	best := time.Hour
	for range 10 {
		check(b, d.withStaging(func(s *staging) error {
			return d.thread.do(func() error {
				start := time.Now()
				err := errors.Join(cu.MemcpyDtoDAsync(both.start, both.start+cu.DevicePtr(size), size, s.stream), s.stream.Synchronize())
				best = min(best, time.Since(start))
				return err
			})
		}))
	}
	return 2 * float64(size) / best.Seconds()
}

func BenchmarkBandwidth(b *testing.B) {
	d := openHardwareOrSkip(b)
	var best float64
	for b.Loop() {
		best = max(best, copyRate(b, d))
	}
	b.ReportMetric(best/1e9, "GB/s")
}

// shapesOf builds a generated model's graph from a file that is mostly a hole.
func shapesOf(t testing.TB, spec synth.Spec, limits nn.Limits) *graph.Graph {
	path := filepath.Join(t.TempDir(), "shapes.gguf")
	check(t, spec.WriteHollow(path))
	m := must(models.Open(path, models.Options{}))
	t.Cleanup(func() { m.Close() })
	return must(m.Build(limits)).Graph
}

// loadRandom prepares g with one stretch of random blocks repeated through its
// matrices, which is quick and costs the memory as much as any other values.
func loadRandom(t testing.TB, d *device, g *graph.Graph) *program {
	patterns, placed := map[[2]int64][]byte{}, map[string]devices.Placement{}
	for _, n := range g.Nodes() {
		if !n.Resident() {
			continue
		}
		buffer := must(d.Alloc(n.MaxBytes()))
		t.Cleanup(buffer.Free)
		if placed[n.Name()] = (devices.Placement{Buffer: buffer}); n.Op() == graph.OpState {
			continue
		}
		k := n.Shape()[0].Max()
		key := [2]int64{int64(n.Type()), k}
		if n.Shape().Rank() == 1 {
			must(buffer.WriteAt(graph.Floats(slices.Repeat([]float32{1}, int(k))).Bytes, 0))
			continue
		}
		if patterns[key] == nil {
			patterns[key] = make([]byte, n.Type().RowBytes(k)*1021)
			quant.Random(n.Type(), patterns[key], rand.New(rand.NewPCG(1, 2)), float32(1/math.Sqrt(float64(k))))
		}
		for at, pattern := int64(0), patterns[key]; at < n.MaxBytes(); at += int64(len(pattern)) {
			must(buffer.WriteAt(pattern[:min(int64(len(pattern)), n.MaxBytes()-at)], at))
		}
	}
	p := must(d.Prepare(g, placed))
	t.Cleanup(p.Free)
	return p.(*program)
}

// feeder supplies a model's inputs, and drops its outputs.
type feeder map[string]graph.Data

func (f feeder) Receive(input *graph.Node) ([]byte, error) { return f[input.Name()].Bytes, nil }
func (feeder) Send(*graph.Node, []byte) error              { return nil }

func counting(from, count int) []int32 {
	values := make([]int32, count)
	for i := range values {
		values[i] = int32(from + i)
	}
	return values
}

// feed runs rows tokens of one sequence, and predicts the next.
func feed(t testing.TB, p *program, position, rows int) {
	pages := (position+rows-1)/graph.PageSize + 1
	var b nn.Batch
	b.Add(counting(position, rows), cache.Placement{Position: position, Pages: counting(0, pages)})
	b.Pick(rows-1, nn.PickOptions{})
	inputs := feeder(b.Inputs(&nn.Network{Graph: p.graph}))
	check(t, p.Compute(context.Background(), must(p.graph.Bind(inputs)), inputs))
}

// matrixBytes is what a token must read, not counting the cache.
func matrixBytes(g *graph.Graph) (total float64) {
	for _, n := range g.Nodes() {
		if n.Op() == graph.OpMatMul {
			total += float64(n.Operands()[0].MaxBytes())
		}
	}
	return total
}

var mixes = []string{"q8_0", "q4_k_m", "q4_0"}

func load8B(t testing.TB, d *device, mix string) *program {
	return loadRandom(t, d, shapesOf(t, must(synth.Preset("llama-3.1-8b", mix)), nn.Limits{Batch: 512}))
}

// Whole runs, from inputs on the host to candidates on the host, at positions 128 to 255.
func BenchmarkDecode(b *testing.B) {
	d := openHardwareOrSkip(b)
	bandwidth := copyRate(b, d)
	for _, mix := range mixes {
		b.Run(mix, func(b *testing.B) {
			const prompt, tokens = 128, 128
			p := load8B(b, d, mix)
			feed(b, p, 0, prompt)
			for i := 0; b.Loop(); i++ {
				feed(b, p, prompt+i%tokens, 1)
			}
			rate := float64(b.N) / b.Elapsed().Seconds()
			b.ReportMetric(rate, "tok/s")
			b.ReportMetric(rate*matrixBytes(p.graph)/1e9, "GB/s")
			b.ReportMetric(100*rate*matrixBytes(p.graph)/bandwidth, "%bandwidth")
		})
	}
}

func BenchmarkPrefill(b *testing.B) {
	d := openHardwareOrSkip(b)
	for _, mix := range mixes {
		b.Run(mix, func(b *testing.B) {
			const prompt = 512
			p := load8B(b, d, mix)
			feed(b, p, 0, prompt)
			for b.Loop() {
				feed(b, p, 0, prompt)
			}
			b.ReportMetric(prompt*float64(b.N)/b.Elapsed().Seconds(), "tok/s")
		})
	}
}

const productRepeats = 50

// repeatedProduct returns a function that queues one product many times and waits.
// Each includes the conversion of x from f32, and writes f32.
func repeatedProduct(t testing.TB, d *device, typ graph.Type, k, n, m graph.Dim) func() {
	b := graph.NewBuilder()
	b.Output("y", b.MatMul(b.Weight("w", nil, typ, k, n), b.Weight("x", nil, graph.F32, k, m)).Slice(1, 0, 1))
	p := loadRandom(t, d, must(b.Build()))
	return func() {
		check(t, d.thread.finish(&p.stream, func() error {
			q := &queue{program: p}
			for range productRepeats {
				q.multiply(p.stages[0].steps[0])
			}
			return q.err
		}))
	}
}

// The shapes are K×N×M: an 8B model's matrices, times M rows of a batch.
func BenchmarkMatMul(b *testing.B) {
	d := openHardwareOrSkip(b)
	for _, typ := range []graph.Type{graph.F16, graph.Q8_0, graph.Q4_K, graph.Q4_0} {
		for _, s := range [][3]graph.Dim{{4096, 4096, 512}, {4096, 14336, 512}, {14336, 4096, 512}, {4096, 14336, 2048}} {
			b.Run(fmt.Sprintf("%s/%dx%dx%d", typ, s[0], s[1], s[2]), func(b *testing.B) {
				run := repeatedProduct(b, d, typ, s[0], s[1], s[2])
				run()
				for b.Loop() {
					run()
				}
				b.ReportMetric(2*float64(s[0]*s[1]*s[2])*productRepeats*float64(b.N)/b.Elapsed().Seconds()/1e12, "TFLOP/s")
			})
		}
	}
}

// Each type's output matrix of an 8B model, which is too large for a GPU's cache in all but the smallest.
func BenchmarkType(b *testing.B) {
	const k, n = 4096, 128256
	d := openHardwareOrSkip(b)
	for _, typ := range slices.DeleteFunc(slices.Clone(weightTypes), func(t graph.Type) bool { return t == graph.F32 }) {
		for _, rows := range []graph.Dim{1, 128} {
			b.Run(fmt.Sprintf("%s/rows=%d", typ, rows), func(b *testing.B) {
				run := repeatedProduct(b, d, typ, k, n, rows)
				run()
				for b.Loop() {
					run()
				}
				rate := productRepeats * float64(b.N) / b.Elapsed().Seconds()
				b.ReportMetric(rate*float64(typ.RowBytes(k)*n)/1e9, "GB/s")
				b.ReportMetric(rate*2*k*n*float64(rows)/1e12, "TFLOP/s")
			})
		}
	}
}
