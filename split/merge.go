package split

import (
	"fmt"
	"slices"

	"github.com/weft/weft/graph"
)

// termOf computes a device's term of a node, from its share of the operands.
func (a *assembler) termOf(l *rankBuilder, p *fragment, operands []*graph.Tensor) *graph.Tensor {
	n, x := p.node, operands[0]
	own, length := a.shareOf(n, p.rank), a.forms[n.Index()].length
	switch n.Op() {
	case graph.OpTopK, graph.OpArgmax:
		best := x.TopK(min(n.Shape()[0].Max(), own.count()))
		return x.Gather(best).Concat(best.Copy(graph.F32).Scale(1, float32(own.from)), 0)
	case graph.OpGather:
		_, nearest := localize(operands[1], own, length)
		return x.Gather(nearest.Round())
	case graph.OpGetRows:
		exact, nearest := localize(operands[1], own, length)
		off := exact.Sub(nearest)
		isOwn := off.Mul(off).Scale(-1, 1).ReLU()
		return x.GetRows(nearest.Round()).Mul(isOwn.Reshape(1, n.Shape()[1]))
	}
	return l.Apply(n.Op(), n.Attrs(), operands...)
}

// localize counts indices from the start of a share, and also gives the nearest
// that lie in it. Those outside the whole length stay outside, and fail the run.
func localize(indices *graph.Tensor, own span, length int64) (exact, nearest *graph.Tensor) {
	exact = indices.Copy(graph.F32).Scale(1, -float32(own.from))
	if nearest = exact; own.from > 0 {
		nearest = nearest.ReLU()
	}
	if last := float32(own.count() - 1); own.to < length {
		nearest = nearest.Scale(-1, last).ReLU().Scale(-1, last)
	}
	return exact, nearest
}

// merge makes a fragment from others of its node. Every device takes them in the
// order of the ranks, so all get the same bits.
func (a *assembler) merge(l *rankBuilder, p *fragment) *graph.Tensor {
	n, f := p.node, &a.forms[p.node.Index()]
	for _, from := range p.sources {
		a.tensorOf(from)
	}
	if p.indices != nil {
		a.tensorOf(p.indices)
	}
	if slices.ContainsFunc(p.sources, func(from *fragment) bool { return from.rank != p.rank }) {
		if a.send(l); l.working {
			a.beginSplit(l)
		}
	}
	var total *graph.Tensor
	for _, from := range p.sources {
		switch x := a.receive(l, from); {
		case total == nil:
			total = x
		case f.kind == summed:
			total = total.Add(x)
		default:
			total = total.Concat(x, f.axis)
		}
	}
	switch {
	case f.kind != reduced:
		return total
	case n.Op() == graph.OpLogSumExp:
		return total.LogSumExp()
	case n.Op() == graph.OpGather:
		return total.Gather(a.owners(l, p))
	}
	return a.best(p, total)
}

// best picks from lists that each hold a share's greatest values and then their
// indices. Equal values keep the order of their indices, since the shares do.
func (a *assembler) best(p *fragment, lists *graph.Tensor) *graph.Tensor {
	var values, indices *graph.Tensor
	var at int64
	for _, from := range p.sources {
		count := from.tensor.Shape()[0].Max() / 2
		v, i := lists.Slice(0, at, count), lists.Slice(0, at+count, count)
		if at > 0 {
			v, i = values.Concat(v, 0), indices.Concat(i, 0)
		}
		values, indices, at = v, i, at+2*count
	}
	best := values.TopK(p.node.Shape()[0].Max())
	p.values = values.Gather(best)
	return indices.Gather(best).Round()
}

// owners finds, for each index of a gather, its place among the joined terms: in
// the term of the device whose share holds it.
func (a *assembler) owners(l *rankBuilder, p *fragment) *graph.Tensor {
	n := p.node
	count, indices := n.Shape()[0].Max(), p.indices.tensor.Copy(graph.F32)
	inLast := make([]float32, count)
	for i := range inLast {
		inLast[i] = float32(int64(len(p.sources)-1)*count + int64(i))
	}
	place := indices.Scale(0, 0).Add(l.Constant(fmt.Sprintf("%splaces of %d among %d", a.prefix, n.Index(), len(p.sources)), graph.Floats(inLast)))
	for _, from := range p.sources[1:] {
		isBefore := indices.Scale(1, 1-float32(a.shareOf(n, from.rank).from)).ReLU().Scale(-1, 1).ReLU()
		place = place.Add(isBefore.Scale(-float32(count), 0))
	}
	return place.Round()
}
