//go:build cuda

package cuda

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
)

// onBoth runs a graph on the GPU and on a CPU, and returns the first output of each run.
func onBoth(t *testing.T, b *graph.Builder, runs ...map[string]graph.Data) (got, want []graph.Data) {
	t.Helper()
	g, host := must(b.Build()), must(cpu.New(cpu.Options{Threads: 1}))
	defer host.Close()
	on := func(d devices.Device) (results []graph.Data) {
		loaded := must(devices.Load(d, g))
		defer loaded.Free()
		for _, inputs := range runs {
			results = append(results, must(loaded.Run(t.Context(), inputs))[0])
		}
		return results
	}
	return on(openOrSkip(t)), on(host)
}

// oneSequence declares the rows of a sequence with so many pages, which are all page 0 but the second.
func oneSequence(b *graph.Builder, rows graph.Dim, pages int) graph.Paging {
	table := make([]int32, pages)
	table[1] = 1
	return graph.Paging{
		Positions: b.Input("positions", graph.I32, rows), Sequences: b.Input("sequences", graph.I32, rows), Pages: b.Constant("pages", graph.Ints(table)),
	}
}

// rowsFrom is the inputs of oneSequence, and of queries "q" and keys "k".
func rowsFrom(start, rows, size, heads int64) map[string]graph.Data {
	positions := make([]int32, rows)
	for i := range positions {
		positions[i] = int32(start) + int32(i)
	}
	return map[string]graph.Data{
		"positions": graph.Ints(positions), "sequences": graph.Ints(make([]int32, rows)),
		"q": noise(graph.F32, uint64(start), size, heads, rows), "k": noise(graph.F32, uint64(start)+1, size, 1, rows),
	}
}

func TestAttentionTakesMagnitudesThatF16DoesNotHold(t *testing.T) {
	const heads, prompt = 2, 40
	for _, size := range []int64{64, 96} {
		for _, c := range []struct {
			cache            graph.Type
			queries, entries float32
		}{{graph.F16, 1e9, 1}, {graph.F16, 1e-9, 1}, {graph.Q8_0, 1, 1e6}, {graph.Q8_0, 1e9, 0.01}} {
			t.Run(fmt.Sprintf("%s/size_%d/queries_%g/entries_%g", c.cache, size, c.queries, c.entries), func(t *testing.T) {
				b := graph.NewBuilder()
				rows := b.Param("rows", prompt)
				at, k := oneSequence(b, rows, 2), b.Input("k", graph.F32, graph.Dim(size), 1, rows).Scale(c.entries, 0)
				b.Output("y", b.Attention(graph.Attention{
					Queries: b.Input("q", graph.F32, graph.Dim(size), heads, rows).Scale(c.queries, 0), Keys: k, Values: k,
					Cache: b.Cache("cache", c.cache, size, 1, 2), Positions: at.Positions, Sequences: at.Sequences, Pages: at.Pages,
					Scale: 0.2 / c.queries / c.entries,
				}))
				got, want := onBoth(t, b, rowsFrom(0, prompt, size, heads), rowsFrom(prompt, 1, size, heads))
				for run := range want {
					results := got[run].Floats()
					for i, x := range want[run].Floats() {
						if !(math.Abs(float64((results[i]-x)/c.entries)) < 0.01) {
							t.Fatalf("run %d: element %d is %g, want %g", run, i, results[i], x)
						}
					}
				}
			})
		}
	}
}

// So wide a table leaves room for the scores of four rows at a time.
func TestTheIndexerRanksALongContextInSeveralLaunches(t *testing.T) {
	const size, heads, length = 32, 2, 10
	b := graph.NewBuilder()
	rows := b.Param("rows", length)
	at := oneSequence(b, rows, mostIndexScores/4/graph.PageSize)
	at.Cache = b.EntryCache("cache", graph.F16, size, 1, 2)
	// Steps are exact in f16, and a factor past its range changes no order.
	k := b.Input("k", graph.F32, size, 1, rows).Reshape(size, rows).Step()
	b.Output("selected", b.Indexer(graph.Indexer{
		Queries: b.Input("q", graph.F32, size, heads, rows).Step().Scale(1<<30, 0), Keys: k, Weights: k.Slice(0, 0, heads).Scale(1, 1),
		Paging: at, Ratio: 1, Count: 3,
	}))
	if got, want := onBoth(t, b, rowsFrom(0, length, size, heads)); !slices.Equal(got[0].Ints(), want[0].Ints()) {
		t.Errorf("got %v, want %v", got[0].Ints(), want[0].Ints())
	}
}

func TestTheLargestHeadsFitTheSmallestGPU(t *testing.T) {
	l := entryLayout{keySize: graph.MaxHeadSize, valueSize: graph.MaxHeadSize}
	if shared := l.sharedBytes(16); shared > 64<<10 {
		t.Errorf("a block needs %d bytes of shared memory", shared)
	}
}
