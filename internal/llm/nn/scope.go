package nn

import (
	"fmt"
	"iter"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
)

// pass is a forward pass that is being built.
type pass struct {
	Config
	Builder           *graph.Builder
	Limits            Limits
	Tokens, Positions *graph.Tensor // i32 [rows]

	sequences, picked *graph.Tensor
	inputs            map[string]*graph.Tensor // those that only some networks have
	weights           Weights
	declared          map[string]*graph.Tensor
	constants         map[string][]constant
	state             cache.Layout
	pools             map[string]cache.Pool      // of each state tensor
	draftHead         func(logits *graph.Tensor) // set by a family that may have one
	err               error
}

func newPass(c Config, weights Weights, limits Limits) *pass {
	b := graph.NewBuilder()
	rows := b.Param("rows", int64(limits.Batch))
	return &pass{
		Config: c, Builder: b, Limits: limits, weights: weights,
		Tokens:    b.Input(InputTokens, graph.I32, rows),
		Positions: b.Input(InputPositions, graph.I32, rows),
		sequences: b.Input(inputSequences, graph.I32, rows),
		picked:    b.Input(inputPicked, graph.I32, b.Param("picked", int64(limits.Picked()))),
		inputs:    map[string]*graph.Tensor{},
		declared:  map[string]*graph.Tensor{},
		constants: map[string][]constant{},
		pools:     map[string]cache.Pool{},
		state:     cache.Layout{Pages: limits.Pages(), Bidirectional: c.Bidirectional},
	}
}

// Fail keeps the first error for Build, so that layers need not return any.
func (p *pass) Fail(err error) {
	if p.err == nil && p.Builder.Err() == nil {
		p.err = err
	}
}

// input declares an input of indices once, however many layers ask for it.
func (p *pass) input(name string, dims ...graph.Dim) *graph.Tensor {
	if p.inputs[name] == nil {
		p.inputs[name] = p.Builder.Input(name, graph.I32, dims...)
	}
	return p.inputs[name]
}

type constant struct {
	values []float32
	tensor *graph.Tensor
}

// Constant declares a vector once, however many layers ask for it.
func (p *pass) Constant(name string, values ...float32) *graph.Tensor {
	known := p.constants[name]
	if i := slices.IndexFunc(known, func(c constant) bool { return slices.Equal(c.values, values) }); i >= 0 {
		return known[i].tensor
	}
	unique := name
	if len(known) > 0 {
		unique = fmt.Sprint(name, ".", len(known))
	}
	t := p.Builder.Constant(unique, graph.Floats(values))
	p.constants[name] = append(known, constant{values, t})
	return t
}

// Scope is a place in a model: the whole, or one layer. The names that its methods
// take are within it, so "attn_q" in layer 3 is the file's "blk.3.attn_q".
type Scope struct {
	*pass
	Index  int // of the layer, or −1
	prefix string
}

// Blocks yields the scope of each layer.
func (s Scope) Blocks() iter.Seq[Scope] {
	return func(yield func(Scope) bool) {
		for i := 0; i < int(s.Layers) && s.err == nil && yield(Scope{s.pass, i, fmt.Sprintf("%sblk.%d.", s.prefix, i)}); i++ {
		}
	}
}

// Name gives x a name within the scope, by which it can be pinned and traced.
func (s Scope) Name(name string, x *graph.Tensor) *graph.Tensor { return x.Named(s.prefix + name) }

// Prune drops the rows of a matrix that nothing will read. Once the last layer has
// mixed its rows, those are all but the picked ones, unless a mean is to be taken.
// Elsewhere, and if they are gone already, it returns x.
func (s Scope) Prune(x *graph.Tensor) *graph.Tensor {
	last := s.Layers - 1
	if s.Limits.DraftHead {
		last++
	}
	if int64(s.Index) < last && s.inputs[inputPickedPositions] == nil || s.poolsByMean() {
		return x
	}
	return s.pick(x)
}

// PruneOnward says that no later layer stores any state, so that Prune may drop rows
// from here on. Positions and attention are then those of the picked rows.
func (p *pass) PruneOnward() {
	if picked := p.picked.Shape()[0]; !p.poolsByMean() && !p.Bidirectional {
		p.Positions, p.sequences = p.input(inputPickedPositions, picked), p.input(inputPickedSequences, picked)
	}
}

func (p *pass) pick(x *graph.Tensor) *graph.Tensor {
	if x.Shape()[1] == p.picked.Shape()[0] {
		return x
	}
	return x.GetRows(p.picked)
}

// Residual is x + y, of which y may have been pruned.
func (s Scope) Residual(name string, x, y *graph.Tensor) *graph.Tensor {
	if x.Shape()[1] != y.Shape()[1] {
		x = s.Prune(x)
	}
	return s.Name(name, x.Add(y))
}

// Heads views [heads × head size, rows] as [head size, heads, rows].
func Heads(x *graph.Tensor, heads int64) *graph.Tensor {
	return x.Reshape(graph.Dim(width(x)/max(heads, 1)), graph.Dim(heads), x.Shape()[1])
}

// JoinHeads is the reverse of Heads.
func JoinHeads(x *graph.Tensor) *graph.Tensor {
	return x.Reshape(graph.Dim(width(x)*x.Shape()[1].Max()), x.Shape()[2])
}

func width(x *graph.Tensor) int64 { return x.Shape()[0].Max() }
