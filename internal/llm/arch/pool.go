package arch

import (
	"cmp"
	"math"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/model"
)

// OutputVectors is the one output of a network that embeds: f32 [dimensions,
// picked], each of length 1. Its inputs are InputTokens, InputPositions,
// InputSequences, InputPages and InputPicked. A run holds whole texts, and picks
// of each the row that PooledRow gives. Nothing is kept between runs.
const OutputVectors = 0

// PooledRow is the row, of a text with so many, at which its vector is read.
func (n *Network) PooledRow(rows int) int {
	if n.Pooling == model.MeanPooling {
		return rows - 1
	}
	return 0
}

// textsPerRun lets short texts fill a batch.
const textsPerRun = 32

// resolveForEmbedding makes room for the longest text in one run. A server gives
// all its models the same limits, so those that mean nothing here are dropped.
func (l Limits) resolveForEmbedding(c model.Config) (Limits, error) {
	context := min(cmp.Or(l.Context, DefaultContext), int(c.Context))
	l, err := Limits{Context: context, Batch: max(cmp.Or(l.Batch, DefaultBatch), context), Sequences: textsPerRun}.resolve(c)
	// Each text may leave its last page partly empty.
	l.CacheTokens = min(l.CacheTokens, (PagesFor(l.Batch)+l.Sequences)*graph.PageSize)
	return l, err
}

// pool reduces the last layer's rows to one for each text.
func (p *pass) pool(x *graph.Tensor) *graph.Tensor {
	if p.Pooling != model.MeanPooling {
		return x // only the picked rows are left
	}
	// With equal scores, attention gives a text's last row the mean of them all.
	// Unlike a product with a mask, it sums by position in the text rather than in
	// the batch, so the mean does not depend on the other texts.
	values := p.heads(x, p.Heads)
	zeros := values.Scale(0, 0)
	means := p.b.Attention(graph.Attention{
		Queries: zeros, Keys: zeros, Values: values, Scale: 1,
		Cache:     p.b.Cache("pool.cache", graph.F16, p.HeadDim, p.Heads, int64(p.limits.Pages())),
		Positions: p.positions, Sequences: p.sequences, Pages: p.pages,
	})
	return p.joinHeads(means).GetRows(p.picked)
}

func (p *pass) outputVectors(pooled *graph.Tensor) {
	const epsilon = 1e-24 // only so that zeros stay zeros
	unit := pooled.RMSNorm(nil, epsilon).Scale(float32(1/math.Sqrt(float64(p.Width))), 0)
	p.b.Output("vectors", unit.Named("output"))
}
