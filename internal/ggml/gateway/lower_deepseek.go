package gateway

import "github.com/weft/weft/graph"

// The lowerings of DeepSeek's indexer and hyper-connections.

// lowerIndexer scores each slot for each token: Σ weight × ReLU(query · key) over the
// heads, plus the mask.
func lowerIndexer(t *translator, n *node) *graph.Tensor {
	queries, keys, weights := t.floats(n.sources[0]), t.read(n.sources[1]).Permute(0, 2, 1), t.floats(n.sources[2])
	if keys.Type().Quantized() { // or a device would round the queries to 8 bits, and ggml does not
		keys = keys.Copy(graph.F32)
	}
	q, slots := queries.Shape(), keys.Shape()[1]
	scores := t.inParts(1, q[2].Max(), t.partSize/(slots*q[1]*q[3]).Max(), func(start, count int64) *graph.Tensor {
		tokens := graph.Dim(count)
		products := t.b.MatMul(keys, queries.Slice(2, start, count).Reshape(q[0], q[1]*tokens, 1, q[3])).ReLU()
		return products.Reshape(slots, q[1], tokens*q[3]).Mix(weights.Slice(1, start, count).Reshape(q[1], tokens*q[3])).Reshape(slots, tokens, 1, q[3])
	})
	return scores.Add(t.fitMask(t.floats(n.sources[3]), scores.Shape()))
}

// lowerHyperComb makes the matrix that mixes the residual streams. Its elements and
// their scale come after those of the weights before and after the layer.
func lowerHyperComb(t *translator, n *node) *graph.Tensor {
	streams := int64(n.Shape[0])
	own := func(x *tensor) *graph.Tensor { return t.floats(x).Slice(0, 2*streams, streams*streams) }
	logits := own(n.sources[0]).Mul(t.floats(n.sources[1]).Slice(0, 2, 1)).Add(own(n.sources[2]))
	return reshape(logits, n.shape()).Sinkhorn(int64(n.Params[1]), n.Float(0))
}

// lowerHyperPre sums the streams [width, streams, tokens] into a layer's input.
func lowerHyperPre(t *translator, n *node) *graph.Tensor {
	x, weights, scale := t.floats(n.sources[0]), t.floats(n.sources[1]), n.Float(0)
	if gated := n.Params[1] != 0; gated {
		x, weights = x.Mul(weights.Sigmoid()), t.filled(graph.Shape{x.Shape()[1], x.Shape()[2], 1, 1}, 1)
	}
	if n.Params[0] != 0 { // older versions have no scale
		weights = weights.Scale(scale, 0)
	}
	return x.Mix(weights)
}

// lowerHyperPost adds a layer's result [width, tokens] to each stream, after mixing those.
func lowerHyperPost(t *translator, n *node) *graph.Tensor {
	streams := t.floats(n.sources[1])
	s, mixed := streams.Shape(), streams
	if n.sources[3] != nil {
		comb := t.floats(n.sources[3])
		mixed = t.sum(s[1].Max(), func(i int64) *graph.Tensor { return streams.Slice(1, i, 1).Mul(comb.Slice(1, i, 1).Transpose()) })
	}
	return t.floats(n.sources[0]).Reshape(s[0], 1, s[2]).Mul(t.floats(n.sources[2]).Reshape(1, s[1], s[2])).Add(mixed)
}
