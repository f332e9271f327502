package cpu_test

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

func random(seed uint64, t graph.Type, shape ...int64) graph.Data {
	extents := graph.Extents{1, 1, 1, 1}
	copy(extents[:], shape)
	d := graph.Data{Type: t, Shape: shape, Bytes: make([]byte, extents.Bytes(t))}
	quant.Random(t, d.Bytes, rand.New(rand.NewPCG(seed, 1)), 0.2)
	return d
}

// layer is a transformer layer over two sequences.
type layer struct {
	size, heads, kvHeads graph.Dim
	window               int64
	cache                graph.Type
	latent               int64 // if not 0, the layer also has sinks and a soft cap, and reads its cache twice
}

const (
	width       = 64
	length      = 280 // positions, which fill more than one segment of attention
	layerPages  = length/graph.PageSize + 1
	vocabulary  = 50
	outputBytes = 4 * width
)

func (l layer) graph() *graph.Graph {
	b := graph.NewBuilder()
	rows := b.Param("rows", 2*length)
	weight := func(name string, t graph.Type, shape ...int64) *graph.Tensor {
		return b.Constant(name, random(uint64(name[0]), t, shape...))
	}
	positions, frequencies := b.Input("positions", graph.I32, rows), weight("frequencies", graph.F32, int64(l.size/2))
	sequences, pages := b.Input("sequences", graph.I32, rows), b.Input("pages", graph.I32, layerPages, 2)
	x := weight("embedding", graph.Q8_0, width, vocabulary).GetRows(b.Input("tokens", graph.I32, rows))
	h := x.RMSNorm(nil, 1e-5)
	project := func(name string, t graph.Type, heads graph.Dim) *graph.Tensor {
		return b.MatMul(weight(name, t, width, int64(l.size*heads)), h).Reshape(l.size, heads, rows)
	}
	q, k, v := project("q", graph.Q4_0, l.heads), project("k", graph.Q8_0, l.kvHeads), project("v", graph.F16, l.kvHeads)
	attention := graph.Attention{
		Queries: q.RoPE(positions, frequencies, true), Keys: k.RoPE(positions, frequencies, true), Values: v,
		Cache:     b.Cache("cache", l.cache, int64(l.size), int64(l.kvHeads), 2*layerPages),
		Positions: positions, Sequences: sequences, Pages: pages, Scale: 0.1, Window: l.window,
	}
	if l.latent > 0 {
		attention.Values, attention.Latent, attention.Cache = nil, l.latent, b.KVCache("latent", l.cache, int64(l.size), 0, int64(l.kvHeads), 2*layerPages)
		attention.Sinks, attention.SoftCap = weight("sinks", graph.F32, int64(l.heads)), 2
	}
	attended := b.Attention(attention)
	if l.latent > 0 {
		attention.Queries, attention.Keys = q, nil
		attended = attended.Concat(b.Attention(attention), 0)
	}
	x = x.Add(b.MatMul(weight("o", graph.BF16, int64(l.size*l.heads), width), attended.Reshape(l.size*l.heads, rows)))
	scores := b.MatMul(weight("router", graph.F32, width, 3), x)
	chosen := scores.TopK(2)
	expert := func(name string, x *graph.Tensor) *graph.Tensor {
		return b.MatMulExperts(weight(name, graph.Q4_0, width, width, 3), x, chosen)
	}
	h = x.RMSNorm(nil, 1e-5).Reshape(width, 1, rows)
	x = x.Add(expert("down", expert("gate", h).SwiGLU(expert("up", h))).Mix(scores.Gather(chosen).Softmax()))
	b.Output("y", x.LayerNorm(nil, nil, 1e-5).SwiGLU(x.GELU()).Softmax())
	return must(b.Build())
}

type token struct{ sequence, position int32 }

func layerInputs(batch []token, pages []int32) map[string]graph.Data {
	var tokens, positions, sequences []int32
	for _, t := range batch {
		tokens, positions, sequences = append(tokens, t.position*t.position/3%vocabulary), append(positions, t.position), append(sequences, t.sequence)
	}
	return map[string]graph.Data{
		"tokens": graph.Ints(tokens), "positions": graph.Ints(positions), "sequences": graph.Ints(sequences),
		"pages": graph.Ints(pages, layerPages, 2),
	}
}

// schedule is one way to compute the positions of a sequence.
type schedule struct {
	threads, batch int
	mixed          bool // with a second sequence, and pages out of order
	cut            bool // into a graph for each node that computes
}

// pieces cuts g before each node that computes, unless it shares the cache of the one before.
func pieces(g *graph.Graph) (all []*graph.Graph) {
	from := 0
	for i, n := range g.Nodes() {
		if n.Op().Family() == graph.Compute && n.Op() != graph.OpGetRows && !n.Attrs().Shared {
			all, from = append(all, must(g.Excerpt(from, i))), i
		}
	}
	return append(all, must(g.Excerpt(from, g.Len())))
}

func (s schedule) results(t *testing.T, kernels tier.Tier, g *graph.Graph) (results []byte) {
	d, parts := open(t, kernels, s.threads), []*graph.Graph{g}
	if s.cut {
		parts = pieces(g)
	}
	var programs []*devices.Loaded
	for _, part := range parts {
		programs = append(programs, must(devices.Load(d, part)))
	}
	var order []token
	pages := []int32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}
	for position := range int32(length) {
		order = append(order, token{0, position})
		if s.mixed && position%9 == 0 {
			order, pages = append(order, token{1, position / 9}), []int32{7, 2, 9, 0, 4, 1, 3, 5, 6, 8}
		}
	}
	for batch := range slices.Chunk(order, s.batch) {
		known := layerInputs(batch, pages)
		for i, part := range parts {
			inputs := maps.Clone(known)
			maps.DeleteFunc(inputs, func(name string, _ graph.Data) bool {
				return !slices.Contains(part.Inputs(), part.Lookup(name))
			})
			for j, out := range must(programs[i].Run(t.Context(), inputs)) {
				known[part.Outputs()[j].Name()] = out
			}
		}
		for i, token := range batch {
			if token.sequence == 0 {
				results = append(results, known["y"].Bytes[i*outputBytes:][:outputBytes]...)
			}
		}
	}
	return results
}

func TestResultsHaveTheSameBitsHoweverTheyAreComputed(t *testing.T) {
	eachTier(t, func(t *testing.T, kernels tier.Tier) {
		for _, l := range []layer{
			{64, 3, 1, 0, graph.F16, 0}, {22, 2, 2, 70, graph.F16, 0}, {16, 26, 1, 5, graph.F16, 0}, {32, 2, 1, 0, graph.Q8_0, 0},
			{64, 3, 1, 0, graph.F16, 32}, {64, 2, 2, 70, graph.Q8_0, 32},
		} {
			t.Run(fmt.Sprint(l), func(t *testing.T) {
				g := l.graph()
				want := schedule{threads: 1, batch: length}.results(t, kernels, g)
				if values := (graph.Data{Type: graph.F32, Bytes: want}).Floats(); cmp.Less(slices.Min(values), 0) {
					t.Fatal("the results hold NaN")
				}
				for _, s := range []schedule{
					{threads: 2, batch: 1}, {threads: 5, batch: 37, mixed: true}, {threads: 3, batch: 130, cut: true},
				} {
					if !bytes.Equal(s.results(t, kernels, g), want) {
						t.Errorf("%+v differs from one batch on one thread", s)
					}
				}
			})
		}
	})
}

// fixedPorts allocates nothing.
type fixedPorts map[string]graph.Data

func (p fixedPorts) Receive(input *graph.Node) ([]byte, error) { return p[input.Name()].Bytes, nil }
func (fixedPorts) Send(*graph.Node, []byte) error              { return nil }

func TestComputeAllocatesNothing(t *testing.T) {
	eachTier(t, func(t *testing.T, kernels tier.Tier) {
		p := must(devices.Load(open(t, kernels, 2), layer{64, 4, 2, 0, graph.Q8_0, 32}.graph()))
		for _, rows := range []int{1, 20} {
			ports := fixedPorts(layerInputs(slices.Repeat([]token{{1, length - 1}}, rows), make([]int32, 2*layerPages)))
			params, ctx := []int64{int64(rows)}, t.Context()
			if n := testing.AllocsPerRun(10, func() { must(0, p.Compute(ctx, params, ports)) }); n != 0 {
				t.Errorf("a run of %d rows allocates %g times", rows, n)
			}
		}
	})
}

func TestExpertsHaveTheBitsOfPlainProducts(t *testing.T) {
	const cols, n, count, used, rows = 256, 48, 3, 2, 21
	eachTier(t, func(t *testing.T, kernels tier.Tier) {
		d := open(t, kernels, 2)
		for _, typ := range slices.DeleteFunc(graph.Types(), func(t graph.Type) bool { return t == graph.I32 }) {
			b, chosen := graph.NewBuilder(), make([]int32, used*rows)
			for i := range chosen {
				chosen[i] = int32(min(i%41, i%7/6+1)) // crowds that are large, small and of two
			}
			w, x := b.Constant("w", random(1, typ, cols, n, count)), b.Constant("x", random(2, graph.F32, cols, rows))
			b.Output("experts", b.MatMulExperts(w, x.Reshape(cols, 1, rows), b.Constant("chosen", graph.Ints(chosen, used, rows))))
			b.Output("all", b.MatMul(b.Constant("plain", random(1, typ, cols, n*count)), x))
			out := must(must(devices.Load(d, must(b.Build()))).Run(t.Context(), nil))
			for i, expert := range chosen {
				if !bytes.Equal(out[0].Bytes[4*n*i:][:4*n], out[1].Bytes[4*n*(i/used*count+int(expert)):][:4*n]) {
					t.Fatalf("%s: choice %d differs", typ, i)
				}
			}
		}
	})
}

func TestBidirectionalAttentionDoesNotDependOnTheOtherSequences(t *testing.T) {
	const size, own = 32, 270
	eachTier(t, func(t *testing.T, kernels tier.Tier) {
		attend := func(threads, others int) []byte {
			b, rows := graph.NewBuilder(), int64(own+others)
			x := b.Constant("x", random(1, graph.F32, size, 1, 2*own)).Slice(2, 0, rows)
			positions := append(count(0, own).Ints(), count(0, others).Ints()...)
			sequences := append(make([]int32, own), slices.Repeat([]int32{1}, others)...)
			b.Output("y", b.Attention(graph.Attention{
				Queries: x, Keys: x, Values: x, Cache: b.Cache("cache", graph.F16, size, 1, 10), Scale: 1, Bidirectional: true,
				Positions: b.Constant("positions", graph.Ints(positions)), Sequences: b.Constant("sequences", graph.Ints(sequences)),
				Pages: b.Constant("pages", count(0, 10)).Reshape(5, 2),
			}))
			return must(must(devices.Load(open(t, kernels, threads), must(b.Build()))).Run(t.Context(), nil))[0].Bytes[:4*size*own]
		}
		if !bytes.Equal(attend(1, 0), attend(3, 100)) {
			t.Error("the results differ")
		}
	})
}
