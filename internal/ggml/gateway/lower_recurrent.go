package gateway

import (
	"fmt"
	"math"

	"github.com/weft/weft/graph"
)

// The lowerings of recurrent layers. Their state is an operand and a result, which
// other nodes move to and from the client's cache.

// lowerConv convolves each channel of [kernel − 1 + tokens, channels, sequences].
func lowerConv(t *translator, n *node) *graph.Tensor {
	x, taps := t.floats(n.sources[0]).Transpose().Copy(graph.F32), t.floats(n.sources[1]).Transpose().Copy(graph.F32)
	kernel := taps.Shape()[1].Max()
	tokens := x.Shape()[1].Max() - kernel + 1
	return t.sum(kernel, func(i int64) *graph.Tensor { return x.Slice(1, i, tokens).Mul(taps.Slice(1, i, 1)) })
}

// recurrence is the operands of [graph.Builder.LinearAttention], in ggml's layout.
type recurrence struct {
	queries, keys *graph.Tensor // [key size, key heads, tokens, sequences]
	values        *graph.Tensor // [value size, heads, tokens, sequences]
	decay         *graph.Tensor // [1 or key size, heads, tokens, sequences]
	beta          *graph.Tensor // [1, heads, tokens, sequences], or nil
	state         *graph.Tensor // [key size, value size, heads, sequences]
	tiled         bool
}

func lowerDeltaNet(t *translator, n *node) *graph.Tensor {
	values := t.floats(n.sources[2])
	v := values.Shape()
	return t.recur(n, recurrence{
		queries: t.floats(n.sources[0]).Scale(float32(1/math.Sqrt(float64(v[0]))), 0), keys: t.floats(n.sources[1]), values: values,
		decay: t.floats(n.sources[3]), beta: t.floats(n.sources[4]),
		state: t.floats(n.sources[5]).Reshape(v[0], v[0], v[1], v[3]), tiled: true,
	})
}

// lowerScan is Mamba's selective scan, whose B and C are the keys and the queries.
func lowerScan(t *translator, n *node) *graph.Tensor {
	slots, x := t.floats(n.sources[0]), t.floats(n.sources[1])
	s, v := slots.Shape(), x.Shape()
	steps := t.floats(n.sources[2]).Softplus().Reshape(1, v[1], v[2], v[3])
	return t.recur(n, recurrence{
		queries: t.floats(n.sources[5]), keys: t.floats(n.sources[4]), values: x.Mul(steps), decay: steps.Mul(t.floats(n.sources[3])),
		state: slots.Reshape(product(s[:3]), s[3]).GetRows(t.indices(n.sources[6])).Reshape(s[0], v[0], v[1], v[3]),
	})
}

// recur gives every token's result, and then the states after the last few tokens,
// the latest first. A client rolls rejected draft tokens back with those.
func (t *translator) recur(n *node, r recurrence) *graph.Tensor {
	k, v := r.keys.Shape(), r.values.Shape()
	if r.queries.Shape() != k || v[1]%k[1] != 0 || k[2] != v[2] || k[3] != v[3] {
		return t.fail(fmt.Errorf("the queries %s, keys %s and values %s do not fit each other", r.queries.Shape(), k, v))
	}
	wanted := max(int64(n.Params[0]), 1) // older versions have no such parameter
	snapshots, scan := min(wanted, v[2].Max()), t.scanFused
	// weft's operation has one decay for a head. It also keeps the state transposed,
	// which costs more than it saves on one token.
	if v[2] == 1 || r.decay.Shape()[0] != 1 || !t.supports(graph.OpLinearAttention) {
		scan = t.scanByToken
	}
	results, states := scan(r, snapshots)
	all := flatten(results).Concat(flatten(states), 0)
	if wanted > snapshots {
		all = all.Concat(t.filled(graph.Shape{flatten(r.state).Shape()[0] * graph.Dim(wanted-snapshots), 1, 1, 1}, 0), 0)
	}
	return reshape(all, n.shape())
}

func (t *translator) scanFused(r recurrence, snapshots int64) (results, states *graph.Tensor) {
	k, v := r.keys.Shape(), r.values.Shape()
	tokens, sequences, rows := v[2].Max(), v[3].Max(), v[2]*v[3]
	slots := t.scratch(graph.Shape{v[0], k[0], v[1], graph.Dim(snapshots * sequences)})
	size := v[0] * k[0] * v[1]
	slots.Reshape(size, slots.Shape()[3]).SetRows(r.state.Transpose().Reshape(size, v[3]), t.sequence(sequences))
	a := graph.LinearAttention{
		Queries: r.queries.Reshape(k[0], k[1], rows), Keys: r.keys.Reshape(k[0], k[1], rows), Values: r.values.Reshape(v[0], v[1], rows),
		State: slots, Decay: r.decay.Reshape(v[1], rows), Tiled: r.tiled,
		Loads: t.table(rows.Max(), func(row int64) int64 {
			if row%tokens == 0 {
				return row / tokens
			}
			return graph.LoadPrevious
		}),
		Stores: t.table(rows.Max(), func(row int64) int64 {
			if age := tokens - 1 - row%tokens; age < snapshots {
				return age*sequences + row/tokens
			}
			return graph.StoreNone
		}),
	}
	if r.beta != nil {
		a.Beta = r.beta.Reshape(v[1], rows)
	}
	results = t.b.LinearAttention(a)
	return results, slots.Transpose().Copy(graph.F32)
}

// scanByToken spells the recurrence out, with some twenty nodes for each token.
func (t *translator) scanByToken(r recurrence, snapshots int64) (results, states *graph.Tensor) {
	k, v := r.keys.Shape(), r.values.Shape()
	forEachHead := func(x *graph.Tensor) *graph.Tensor {
		if !r.tiled {
			x = t.repeat(x.Reshape(k[0], 1, k[1], k[2]*k[3]), graph.Shape{k[0], v[1] / k[1], k[1], k[2] * k[3]}).Reshape(k[0], v[1], k[2], k[3])
		}
		return t.repeat(x, graph.Shape{k[0], v[1], k[2], k[3]})
	}
	queries, keys, decay, state := forEachHead(r.queries), forEachHead(r.keys), r.decay.Exp(), r.state
	var history []*graph.Tensor
	results = t.stack(2, v[2].Max(), func(token int64) *graph.Tensor {
		row := func(x *graph.Tensor) *graph.Tensor { return x.Slice(2, token, 1).Permute(0, 2, 1) }
		key, value := row(keys), row(r.values)
		if state = state.Mul(row(decay)); r.beta != nil {
			value = value.Sub(t.b.MatMul(state, key)).Mul(row(r.beta))
		}
		state = state.Add(key.Mul(value.Transpose()))
		history = append(history, state)
		return t.b.MatMul(state, row(queries)).Reshape(v[0], v[1], 1, v[3])
	})
	return results, t.stack(3, snapshots, func(age int64) *graph.Tensor { return history[v[2].Max()-1-age] })
}
