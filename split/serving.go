package split

import (
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

const (
	// promptRows is the rows in a run of a long prompt.
	promptRows = 512
	// copiesWeighed bounds the planning that one comparison takes.
	copiesWeighed = 8
)

// servingSeconds is a plan's time for the three things that a server is asked for, as their
// geometric mean, so that halving any of them counts alike: a token of one stream, a token
// for each of opts.Streams clients, and a piece of a long prompt. Clients are divided among
// the copies that would fit, and all but the one stream among the stages of a pipeline.
func servingSeconds(g *graph.Graph, table []Device, opts Options, plan *Plan) float64 {
	copies := len(copiesOver(g, table, opts, plan, min(opts.Streams, copiesWeighed)))
	depth := float64(plan.Depth())
	clients := plan.secondsFor(math.Ceil(float64(opts.Streams) / float64(copies) / depth))
	return math.Cbrt(plan.Seconds * clients * plan.secondsFor(promptRows) / depth)
}

// secondsFor predicts a run of so many rows, from what they add to a run of one.
func (p *Plan) secondsFor(rows float64) float64 {
	var added float64
	for i, part := range p.Parts {
		d := part.Device
		if p.Parallel == Tensor {
			d = contended(d, devicesOf(p))
		}
		ones := slices.Repeat([]int64{1}, len(part.Graph.Params()))
		width := func(n *graph.Node) int64 { return n.Shape().At(ones).Bytes(n.Type()) }
		for _, n := range part.Graph.Nodes() {
			if n.Op().Family() == graph.Compute {
				one := loadOf(n, width(n))
				// More rows read the same weights, but for those that only some rows read.
				many := load{one.typ, one.weightBytes * min(rows, 1/heat(n)), one.resultBytes * rows, one.operations * rows, one.diskBytes * min(rows, 1/heat(n))}
				added += d.compute(many, 1) - d.compute(one, 1)
			}
		}
		for _, t := range p.Transfers {
			if t.From != i || t.Node.Op() == graph.OpGetRows { // a choice of rows, which does not grow with the run
				continue
			}
			for _, to := range t.To {
				if to != Caller {
					added += hop(&d, &p.Parts[to].Device, int64(rows)*width(t.Node)) - hop(&d, &p.Parts[to].Device, width(t.Node))
				}
			}
		}
	}
	return p.Seconds + added/float64(max(p.teamSize, 1)) // a team's members work at the same time
}
