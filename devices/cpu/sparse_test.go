package cpu_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
)

const (
	sparseRows  = 300
	sparsePages = 5 // for each of two sequences
)

// sparseLayer compresses an embedding of tokens, and attends to a selection of the
// entries and to a window. Its page table may be far longer than the sequences.
func sparseLayer(cache graph.Type, tableLen int64) *graph.Graph {
	const size, heads, ratio = 32, 14, 2
	b := graph.NewBuilder()
	rows := b.Param("rows", sparseRows+8)
	tokens := b.Input("tokens", graph.I32, rows)
	seed := uint64(0)
	embed := func(n graph.Dim) *graph.Tensor {
		seed++
		return b.Constant(string(rune('a'+seed)), random(seed, graph.F32, int64(n), vocabulary)).GetRows(tokens)
	}
	paging := graph.Paging{
		Positions: b.Input("positions", graph.I32, rows), Sequences: b.Input("sequences", graph.I32, rows),
		Pages: b.Input("pages", graph.I32, b.Param("pages", tableLen), 2),
	}
	in := func(name string, t graph.Type, size, ratio int64) graph.Paging {
		paging.Cache = b.EntryCache(name, t, size, ratio, 2*sparsePages)
		return paging
	}
	keys := b.Compress(graph.Compress{
		Gates: embed(2 * size), Values: embed(2 * size), Bias: b.Constant("bias", random(99, graph.F32, 2*size, ratio)),
		Paging: in("block", graph.F32, 4*size, 1), Ratio: ratio, Overlap: true,
	})
	queries := embed(size*heads).Reshape(size, heads, rows)
	a := graph.SparseAttention{Queries: queries, Keys: keys, Paging: in("entries", cache, size, ratio), Ratio: ratio, Latent: size, Scale: 0.3, Partial: true}
	a.Selected = b.Indexer(graph.Indexer{Queries: queries, Keys: keys, Weights: embed(heads), Paging: in("index", cache, size, ratio), Ratio: ratio, Count: 70})
	b.Output("y", b.SparseAttention(graph.SparseAttention{
		Queries: queries, Keys: embed(size), Paging: in("window", cache, size, 1), Prior: b.SparseAttention(a), Ratio: 1, Latent: size, Scale: 0.3, Window: 9,
	}))
	return must(b.Build())
}

type sparseBatch struct{ tokens, positions, sequences []int32 }

func (b *sparseBatch) add(sequence, start int32, tokens []int32) {
	for i, token := range tokens {
		b.tokens, b.positions, b.sequences = append(b.tokens, token), append(b.positions, start+int32(i)), append(b.sequences, sequence)
	}
}

func (b *sparseBatch) inputs() map[string]graph.Data {
	return map[string]graph.Data{
		"tokens": graph.Ints(b.tokens), "positions": graph.Ints(b.positions), "sequences": graph.Ints(b.sequences),
		"pages": graph.Ints([]int32{7, 2, 9, 0, 4, 1, 3, 5, 6, 8}, sparsePages, 2),
	}
}

// cutSparsely computes tokens in runs that also hold another sequence, and drafts which are undone.
func cutSparsely(t *testing.T, p *devices.Loaded, tokens []int32, rng *rand.Rand) (results []byte) {
	for done, other := 0, 0; done < len(tokens); {
		var b sparseBatch
		others, own := min(rng.IntN(3), len(tokens)-other), min(1+rng.IntN(1+rng.IntN(30)), len(tokens)-done)
		b.add(1, int32(other), []int32{7, 8}[:others])
		b.add(0, int32(done), tokens[done:][:own])
		b.add(0, int32(done+own), []int32{1, 2, 3}[:rng.IntN(4)])
		y := must(p.Run(t.Context(), b.inputs()))[0].Bytes
		size := len(y) / len(b.tokens)
		results, done, other = append(results, y[others*size:][:own*size]...), done+own, other+others
	}
	return results
}

func TestSparseAttentionHasTheSameBitsHoweverRowsAreCut(t *testing.T) {
	eachTier(t, func(t *testing.T, kernels tier.Tier) {
		for _, cache := range []graph.Type{graph.F16, graph.Q8_0} {
			g, rng, tokens := sparseLayer(cache, sparsePages), rand.New(rand.NewPCG(1, 2)), make([]int32, sparseRows)
			for i := range tokens {
				tokens[i] = rng.Int32N(vocabulary)
			}
			var whole sparseBatch
			whole.add(0, 0, tokens)
			want := must(must(devices.Load(open(t, kernels, 1), g)).Run(t.Context(), whole.inputs()))[0]
			if most := float64(slices.Max(want.Floats())); math.IsNaN(most) || most == 0 {
				t.Fatalf("the greatest result is %g", most)
			}
			for _, threads := range []int{1, 3} {
				if !bytes.Equal(cutSparsely(t, must(devices.Load(open(t, kernels, threads), g)), tokens, rng), want.Bytes) {
					t.Errorf("with a %s cache, cut runs on %d threads differ from one run", cache, threads)
				}
			}
		}
	})
}

func TestALongContextAddsLittleToSparseAttentionsWorkingMemory(t *testing.T) {
	const millionPositions = 1 << 20 / graph.PageSize
	size := func(tableLen int64) int64 {
		return must(devices.Load(open(t, tier.Best(), 1), sparseLayer(graph.F16, tableLen))).WorkSize()
	}
	if added := size(millionPositions) - size(sparsePages); added > 17<<20 {
		t.Errorf("it adds %d bytes", added)
	}
}

// With so long a table the scores of all rows do not fit at once. Keys grow with their
// position, and the sign of a row's weight says whether it prefers late ones or early ones.
func TestTheIndexerTakesRowsInTurnsWhenTheirScoresDoNotFit(t *testing.T) {
	const pages, rows = 1 << 14, 6
	b := graph.NewBuilder()
	positions, keys := make([]int32, rows), make([]float32, rows)
	for i := range positions {
		positions[i], keys[i] = pages*graph.PageSize-rows+int32(i), float32(i+1)
	}
	table := make([]int32, pages)
	table[pages-1] = 1
	b.Output("y", b.Indexer(graph.Indexer{
		Queries: b.Constant("queries", graph.Floats(slices.Repeat([]float32{1}, rows), 1, 1, rows)), Keys: b.Constant("keys", graph.Floats(keys, 1, rows)),
		Weights: b.Constant("weights", graph.Floats([]float32{1, -1, 1, 1, -1, 1}, 1, rows)), Ratio: 1, Count: 1,
		Paging: graph.Paging{
			Cache: b.EntryCache("cache", graph.F16, 1, 1, 2), Positions: b.Constant("positions", graph.Ints(positions)),
			Sequences: b.Constant("sequences", graph.Ints(make([]int32, rows))), Pages: b.Constant("pages", graph.Ints(table)),
		},
	}))
	got := must(must(devices.Load(open(t, tier.Best(), 2), must(b.Build()))).Run(t.Context(), nil))[0].Ints()
	if want := []int32{positions[0], 0, positions[2], positions[3], 0, positions[5]}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSparseOpsAllocateNothing(t *testing.T) {
	var b sparseBatch
	b.add(0, 200, []int32{1, 2, 3})
	p, ports, params, ctx := must(devices.Load(open(t, tier.Best(), 2), sparseLayer(graph.Q8_0, sparsePages))), fixedPorts(b.inputs()), []int64{3, sparsePages}, t.Context()
	if n := testing.AllocsPerRun(10, func() { must(0, p.Compute(ctx, params, ports)) }); n != 0 {
		t.Errorf("a run allocates %g times", n)
	}
}
