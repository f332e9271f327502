package arch

import (
	"cmp"
	"fmt"
	"math"
	"slices"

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
	picked                              *graph.Tensor
	constants                           map[string]*graph.Tensor
}

func newPass(c model.Config, limits Limits) *pass {
	b := graph.NewBuilder()
	rows := b.Param("rows", int64(limits.Batch))
	return &pass{
		Config: c, b: b, limits: limits,
		tokens:    b.Input(InputTokens, graph.I32, rows),
		positions: b.Input(InputPositions, graph.I32, rows),
		sequences: b.Input(InputSequences, graph.I32, rows),
		pages:     b.Input(InputPages, graph.I32, b.Param("pages", int64(limits.pagesPerSequence())), b.Param("sequences", int64(limits.Sequences))),
		picked:    b.Input(InputPicked, graph.I32, b.Param("picked", int64(limits.Picked))),
		constants: map[string]*graph.Tensor{},
	}
}

func (p *pass) name(part string) string { return fmt.Sprintf("blk.%d.%s", p.layer, part) }

// heads views [heads × head size, rows] as [head size, heads, rows].
func (p *pass) heads(x *graph.Tensor, heads int64) *graph.Tensor {
	return x.Reshape(graph.Dim(p.HeadDim), graph.Dim(heads), x.Shape()[1])
}

// constant declares a vector once, however many layers ask for it.
func (p *pass) constant(name string, values []float32) *graph.Tensor {
	if p.constants[name] == nil {
		p.constants[name] = p.b.Constant(name, graph.Floats(values))
	}
	return p.constants[name]
}

// rope is the current layer's, with a name that tells it from the other layers'.
func (p *pass) rope() (name string, r model.Rope) {
	if p.WindowRopeBase != 0 && p.Window(p.layer) != 0 {
		return "window_rope", model.Rope{Dims: p.Rope.Dims, Base: p.WindowRopeBase, Interleaved: p.Rope.Interleaved}
	}
	return "rope", p.Rope
}

func (p *pass) rotate(x *graph.Tensor) *graph.Tensor {
	name, r := p.rope()
	return x.RoPE(p.positions, p.constant(name+"_frequencies", r.Frequencies(int64(p.limits.Context))), !r.Interleaved)
}

// scaled returns the queries and the scale of their scores. The rope's gain on
// the keys is applied to the queries too, and costs no op if whole heads rotate.
func (p *pass) scaled(q *graph.Tensor) (*graph.Tensor, float32) {
	scale := cmp.Or(p.ScoreScale, float32(1/math.Sqrt(float64(p.HeadDim))))
	name, r := p.rope()
	switch gain := r.Gain * r.Gain; {
	case gain == 0 || gain == 1:
		return q, scale
	case r.Dims == p.HeadDim:
		return q, scale * gain
	default:
		gains := slices.Concat(slices.Repeat([]float32{gain}, int(r.Dims)), slices.Repeat([]float32{1}, int(p.HeadDim-r.Dims)))
		return q.Mul(p.constant(name+"_gains", gains)), scale
	}
}

// attend is the current layer's attention, with its heads joined again.
func (p *pass) attend(q, k, v *graph.Tensor) *graph.Tensor {
	q, scale := p.scaled(q)
	mixed := p.b.Attention(graph.Attention{
		Queries: q.Named(p.name("q")), Keys: k.Named(p.name("k")), Values: v.Named(p.name("v")),
		Cache:     p.b.Cache(p.name("cache"), p.limits.CacheType, p.HeadDim, p.KVHeads, int64(p.limits.Pages())),
		Positions: p.positions, Sequences: p.sequences, Pages: p.pages,
		Scale: scale, Window: p.Window(p.layer), Bidirectional: p.Embeds(),
	}).Named(p.name("attention"))
	return p.needed(p.joinHeads(mixed))
}

func (p *pass) joinHeads(x *graph.Tensor) *graph.Tensor {
	return x.Reshape(graph.Dim(p.HeadDim*p.Heads), x.Shape()[2])
}

// needed drops the rows that nothing will read. Once the last layer has
// attended, those are all but the picked ones, unless a mean is to be taken.
func (p *pass) needed(x *graph.Tensor) *graph.Tensor {
	if int64(p.layer) < p.Layers-1 || p.Pooling == model.MeanPooling {
		return x
	}
	return x.GetRows(p.picked)
}
