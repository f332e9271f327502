package backend

import (
	"iter"
	"math"
	"slices"
	"sort"

	"github.com/weft/weft/graph"
)

// These operations choose among logits or experts. ggml lacks some, and leaves
// the order of equal elements open, so the host computes them. It needs the
// chosen indices anyway, to check them.

var minusInfinity = float32(math.Inf(-1))

// rows yields each row of an F32 node.
func (r *run) rows(n *graph.Node) iter.Seq2[int, []float32] {
	data, size := r.read(n).Bytes, graph.F32.RowBytes(r.view(n).shape[0])
	return func(yield func(int, []float32) bool) {
		for i := range int64(len(data)) / size {
			if !yield(int(i), graph.Data{Type: graph.F32, Bytes: data[i*size:][:size]}.Floats()) {
				return
			}
		}
	}
}

func topK(r *run, n *graph.Node) []byte {
	count := int(r.view(n).shape[0])
	var all []int32
	for _, row := range r.rows(n.Operands()[0]) {
		best := make([]int32, 0, count+1)
		for i, x := range row {
			if math.IsNaN(float64(x)) {
				x, row[i] = minusInfinity, minusInfinity
			}
			if len(best) < count || x > row[best[count-1]] {
				rank := sort.Search(len(best), func(j int) bool { return x > row[best[j]] })
				best = slices.Insert(best, rank, int32(i))[:min(len(best)+1, count)]
			}
		}
		all = append(all, best...)
	}
	return graph.Ints(all).Bytes
}

func logSumExp(r *run, n *graph.Node) []byte {
	var all []float32
	for _, row := range r.rows(n.Operands()[0]) {
		top, total := slices.Max(row), 0.0
		for _, x := range row {
			total += math.Exp(float64(x - top))
		}
		all = append(all, top+float32(math.Log(total)))
	}
	return graph.Floats(all).Bytes
}

func gather(r *run, n *graph.Node) []byte {
	x := n.Operands()[0]
	length, count := r.view(x).shape[0], r.view(n).shape[0]
	data := r.read(x).Bytes
	var picked []byte
	for i, index := range r.indices(n, 1, "element", length) {
		picked = append(picked, data[4*(int64(i)/count*length+int64(index)):][:4]...)
	}
	return picked
}

func steer(r *run, n *graph.Node) []byte {
	in, e, start := n.Operands(), r.view(n).shape, n.Attrs().Start
	logits := r.read(in[graph.SteerLogits]).Floats()
	steered := slices.Clone(logits)
	places, changes := r.read(in[graph.SteerPlaces]).Ints(), r.read(in[graph.SteerChanges]).Floats()
	for i := 0; i < len(places); i += 2 {
		token, row := int64(places[i])-start, int64(places[i+1])
		if token < 0 || token >= e[0] || row < 0 || row >= e[1] {
			continue
		}
		if at, penalty, bias := row*e[0]+token, changes[i], changes[i+1]; logits[at] > 0 {
			steered[at] = logits[at]/penalty + bias
		} else {
			steered[at] = logits[at]*penalty + bias
		}
	}
	masks, shape := r.read(in[graph.SteerMasks]).Ints(), r.view(in[graph.SteerMasks]).shape
	for row, mask := range r.read(in[graph.SteerMaskOfRow]).Ints() {
		if mask == -1 || !r.within(n, "mask", mask, shape[1]) {
			continue
		}
		for i := range e[0] {
			if token := start + i; masks[int64(mask)*shape[0]+token/32]>>(token%32)&1 == 0 {
				steered[int64(row)*e[0]+i] = minusInfinity
			}
		}
	}
	return graph.Floats(steered).Bytes
}
