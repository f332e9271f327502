package arch

import (
	"fmt"
	"math"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/model"
)

// pass is a forward pass that is being built: the inputs, the layer that it has
// reached, and the steps that architectures share.
type pass struct {
	model.Config
	b      *graph.Builder
	limits Limits
	layer  int

	tokens, positions, sequences, pages *graph.Tensor
	picked, frequencies                 *graph.Tensor
}

func newPass(c model.Config, limits Limits) *pass {
	b := graph.NewBuilder()
	rows := b.Param("rows", int64(limits.Batch))
	return &pass{
		Config: c, b: b, limits: limits,
		tokens:      b.Input(InputTokens, graph.I32, rows),
		positions:   b.Input(InputPositions, graph.I32, rows),
		sequences:   b.Input(InputSequences, graph.I32, rows),
		pages:       b.Input(InputPages, graph.I32, b.Param("pages", int64(limits.pagesPerSequence())), b.Param("sequences", int64(limits.Sequences))),
		picked:      b.Input(InputPicked, graph.I32, b.Param("picked", int64(limits.Picked))),
		frequencies: b.Constant("rope_frequencies", graph.Floats(ropeFrequencies(c.Rope))),
	}
}

func ropeFrequencies(r model.Rope) []float32 {
	frequencies := make([]float32, max(r.Dims/2, 1))
	for i := range frequencies {
		f := math.Pow(float64(r.Base), -2*float64(i)/float64(r.Dims))
		if i < len(r.Divisors) {
			f /= float64(r.Divisors[i])
		}
		frequencies[i] = float32(f)
	}
	return frequencies
}

func (p *pass) name(part string) string { return fmt.Sprintf("blk.%d.%s", p.layer, part) }

// heads views [heads × head size, rows] as [head size, heads, rows].
func (p *pass) heads(x *graph.Tensor, heads int64) *graph.Tensor {
	return x.Reshape(graph.Dim(p.HeadDim), graph.Dim(heads), x.Shape()[1])
}

func (p *pass) rotate(x *graph.Tensor) *graph.Tensor {
	return x.RoPE(p.positions, p.frequencies, !p.Rope.Interleaved)
}

// attend is the current layer's causal attention, with its heads joined again.
func (p *pass) attend(q, k, v *graph.Tensor) *graph.Tensor {
	mixed := p.b.Attention(graph.Attention{
		Queries: q.Named(p.name("q")), Keys: k.Named(p.name("k")), Values: v.Named(p.name("v")),
		Cache:     p.b.Cache(p.name("cache"), p.limits.CacheType, p.HeadDim, p.KVHeads, int64(p.limits.Pages())),
		Positions: p.positions, Sequences: p.sequences, Pages: p.pages,
		Scale:  float32(1 / math.Sqrt(float64(p.HeadDim))),
		Window: p.Window(p.layer),
	}).Named(p.name("attention"))
	return p.needed(mixed.Reshape(graph.Dim(p.HeadDim*p.Heads), mixed.Shape()[2]))
}

// needed drops the rows that nothing will read. Once the last layer has
// attended, those are all but the picked ones.
func (p *pass) needed(x *graph.Tensor) *graph.Tensor {
	if int64(p.layer) < p.Layers-1 {
		return x
	}
	return x.GetRows(p.picked)
}
