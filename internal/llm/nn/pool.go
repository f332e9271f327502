package nn

import (
	"math"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
)

// PooledRow is the row, of a text with so many, at which its vector is read.
func (n *Network) PooledRow(rows int) int {
	if n.Pooling == modelfile.FirstPooling {
		return 0
	}
	return rows - 1
}

func (p *pass) poolsByMean() bool { return p.Pooling == modelfile.MeanPooling }

// TokenTypes is i32 [rows]: 0 in the first text of a pair, and 1 in the second.
func (s Scope) TokenTypes() *graph.Tensor { return s.input(inputTypes, s.Tokens.Shape()[0]) }

// poolHeadSize is the most values that one head averages. Any size gives the same means.
const poolHeadSize = 64

// pool reduces the last layer's rows to one for each text, and passes that through the dense layers.
func (s Scope) pool(x *graph.Tensor) *graph.Tensor {
	if s.poolsByMean() {
		x = s.mean(x)
	}
	x = s.pick(x)
	for _, d := range s.Dense {
		// They see one row of each text, so rounding them would save no time.
		x = s.Builder.MatMul(s.Weight(d.Name+".weight", Exact, width(x), d.Outputs), x)
		if bias := s.OptionalWeight(d.Name+".bias", Bias, d.Outputs); bias != nil {
			x = x.Add(bias)
		}
		if d.Tanh {
			x = x.Tanh()
		}
	}
	return x
}

// mean gives each row the mean of its text's rows up to it.
func (s Scope) mean(x *graph.Tensor) *graph.Tensor {
	size := int64(poolHeadSize)
	for width(x)%size != 0 {
		size--
	}
	// With equal scores, attention gives a text's last row the mean of them all.
	// Unlike a product with a mask, it sums by position in the text rather than in
	// the batch, so the mean does not depend on the other texts.
	values := Heads(x, width(x)/size)
	zeros, table := values.Scale(0, 0), s.pageTable(0)
	s.pools["pool.cache"] = table.pool
	return JoinHeads(s.Builder.Attention(graph.Attention{
		Queries: zeros, Keys: zeros, Values: values, Scale: 1,
		Cache:     s.Builder.Cache("pool.cache", graph.F16, size, width(x)/size, table.pages),
		Positions: s.Positions, Sequences: s.sequences, Pages: table.input,
	}))
}

func (p *pass) outputVectors(pooled *graph.Tensor) {
	const epsilon = 1e-24 // only so that zeros stay zeros
	if !p.Reranks && !p.KeepsLength {
		pooled = pooled.RMSNorm(nil, epsilon).Scale(float32(1/math.Sqrt(float64(width(pooled)))), 0)
	}
	p.Builder.Output("vectors", pooled.Named("output"))
}
