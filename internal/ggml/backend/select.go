package backend

import (
	"math"
	"math/bits"

	"github.com/weft/weft/graph"
)

const (
	// longestSort is the longest row that every back end sorts.
	longestSort = 1024
	// longestSelection is the longest row whose indices an f32 holds beside a sign.
	longestSelection = 1 << 23
	// huge stands for infinity where two of them must have a difference.
	huge = math.MaxFloat32 / 2
)

// routers finds the top_k nodes that choose experts, and those that the choice is made
// from: the scores of groups of experts.
func routers(g *graph.Graph) map[*graph.Node]bool {
	found := map[*graph.Node]bool{}
	var mark func(n *graph.Node)
	mark = func(n *graph.Node) {
		if found[n] || n.Op() == graph.OpMatMul {
			return
		}
		found[n] = true
		for _, operand := range n.Operands() {
			mark(operand)
		}
	}
	for _, n := range g.Nodes() {
		if n.Op() == graph.OpMatMulExperts && n.Operands()[2].Root().Op() == graph.OpTopK {
			mark(n.Operands()[2])
		}
	}
	return found
}

// lowerTopK leaves a router's ties to ggml, since settling them takes some thirty more nodes in each layer.
func lowerTopK(r *run, n *graph.Node, out view, in []view) {
	length, count := in[0].shape[0], out.shape[0]
	if r.routers[n] && length <= longestSort {
		order := r.temporary(graph.I32, in[0].shape[:]...)
		r.sortDescending(order, in[0])
		r.copy(out, order.slice(0, 0, count))
		return
	}
	if length > longestSelection {
		r.refuse("choosing among more than 8,388,608 elements")
	}
	r.inChunks(out.shape.Rows(), 4*length+2*count*count+8*count, func(first, rows int64) {
		r.into(out.rows(first, rows), func(out view) {
			keys := r.sortKeys(r.packed(in[0].rows(first, rows)))
			if count == 1 {
				r.choose(out, keys)
				return
			}
			best := r.temporary(graph.I32, count, rows)
			r.choose(best, keys)
			r.rank(out, best, keys)
		})
	})
}

func (r *run) sortDescending(order, x view) { r.emitWith("ARGSORT", params{1}, order, x) }

// sortKeys is x with infinities made finite, and NaN made the least. Back ends differ
// in what CLAMP makes of NaN, but RELU and STEP make it 0 on all.
func (r *run) sortKeys(x view) view {
	keys := r.like(x)
	r.scope(func() {
		part := r.like(x)
		r.emit("RELU", keys, x)
		r.scale(part, x, -1, 0)
		r.emit("RELU", part, part)
		r.emit("SUB", keys, keys, part)
		r.scale(part, x, 1, math.MaxFloat32)
		r.emit("STEP", part, part)
		r.scale(part, part, math.MaxFloat32, -math.MaxFloat32)
		r.emit("ADD", keys, keys, part)
	})
	r.clamp(keys, keys, -huge, huge)
	return keys
}

// indexStep is a power of two that scales each index of a row to below 1.
func indexStep(length int64) float32 { return 1 / float32(int64(1)<<bits.Len64(uint64(length-1))) }

// choose finds the greatest keys of each row, in no order. ggml's TOP_K leaves ties open,
// so it only finds the least key to choose. A second one chooses by how each key compares
// with that, and then by its index.
func (r *run) choose(best, keys view) {
	length, rows := keys.shape[0], keys.shape[1]
	r.greatest(best, keys)
	values, last, threshold := r.like(best), r.temporary(graph.I32, rows), r.floats(1, rows)
	r.gather(values, keys, best)
	r.scale(values, values, -1, 0)
	r.emit("ARGMAX", last, values)
	r.gather(threshold, values, last.reshaped(1, rows))

	scores, ramp, step := r.like(keys), r.floats(length), indexStep(length)
	// ggml's CPU back end adds one element at a time unless the addend is a vector.
	thresholds := r.floats(min(length&-length, 256), rows)
	r.emit("REPEAT", thresholds, threshold)
	r.emit("ADD", scores, keys, thresholds)
	r.emit("SGN", scores, scores)
	r.emitWith("ARANGE", params{1: float(float32(length) * step), 2: float(step)}, ramp)
	r.emit("SUB", scores, scores, ramp)
	r.greatest(best, scores)
}

func (r *run) greatest(best, x view) {
	if best.shape[0] == 1 { // Vulkan's TOP_K of one is wrong for negative numbers
		r.emit("ARGMAX", best.reshaped(best.shape[1]), x)
	} else {
		r.emit("TOP_K", best, x)
	}
}

// rank orders the chosen indices by comparing each with every other: by key, and then by index.
func (r *run) rank(out, best, keys view) {
	count, rows := best.shape[0], best.shape[1]
	values, indices, wins, tiebreaks := r.like(best), r.like(best), r.floats(count, count, rows), r.floats(count, count, rows)
	r.gather(values, keys, best)
	r.emit("REPEAT", wins, values.reshaped(1, count, rows))
	r.emit("SUB", wins, wins, values.reshaped(count, 1, rows))
	r.emit("SGN", wins, wins)
	r.copy(indices, best)
	r.scale(indices, indices, indexStep(keys.shape[0]), 0)
	r.emit("REPEAT", tiebreaks, indices.reshaped(count, 1, rows))
	r.emit("SUB", tiebreaks, tiebreaks, indices.reshaped(1, count, rows))
	r.emit("ADD", wins, wins, tiebreaks)
	r.emit("SGN", wins, wins)
	r.emit("SUM_ROWS", values.reshaped(1, count, rows), wins)
	order := r.temporary(graph.I32, count, rows)
	r.sortDescending(order, values)
	r.gather(out, best, order)
}

// gather picks from each row of x by the same row of indices. All three are packed.
func (r *run) gather(out, x, indices view) {
	rows := out.shape.Rows()
	r.emit("GET_ROWS", out.reshaped(1, out.shape[0], rows), x.reshaped(1, x.shape[0], rows), indices.matrix())
}

func lowerGather(r *run, n *graph.Node, out view, in []view) {
	r.check(n, n.Operands()[1], "element", in[0].shape[0])
	r.gather(out, in[0], in[1])
}

func lowerLogSumExp(r *run, _ *graph.Node, out view, in []view) {
	r.inChunks(out.shape.Rows(), 2*in[0].shape[0]+4, func(first, rows int64) {
		r.into(out.rows(first, rows), func(out view) { r.logSumExp(out, r.packed(in[0].rows(first, rows))) })
	})
}

// logSumExp is a row's greatest element less the logarithm of its share of the softmax.
func (r *run) logSumExp(out, x view) {
	rows := x.shape.Rows()
	shares, top, share := r.like(x.matrix()), r.temporary(graph.I32, rows), r.like(out)
	r.clamp(shares, x.matrix(), -huge, huge) // a row may be all −∞
	r.emit("ARGMAX", top, shares)
	r.softmax(shares, shares)
	r.gather(share, shares, top.reshaped(1, rows))
	r.emit("LOG", share, share)
	r.gather(out, x, top.reshaped(1, rows))
	r.emit("SUB", out, out, share)
}
