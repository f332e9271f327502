package split

import (
	"slices"

	"github.com/weft/weft/graph"
)

// The rules of the operations that keep state. Each is cut by heads or channels, and
// its state with it.

// keyHeads is how many heads of keys an attention or a linear attention has.
func keyHeads(n *graph.Node) int64 {
	if n.Op() == graph.OpAttention {
		return n.AttentionOperand(graph.AttentionCache).Shape()[2].Max()
	}
	return n.Operands()[graph.LinearKeys].Shape()[1].Max()
}

func headsPerKey(n *graph.Node) int64 { return n.Shape()[1].Max() / keyHeads(n) }

// headRun is the length of the runs of heads that read their keys alike: those of one
// key, or if the heads are tiled, one of each key.
func headRun(n *graph.Node) int64 {
	if n.Attrs().Tiled {
		return keyHeads(n)
	}
	return headsPerKey(n)
}

// keysOf is the heads of keys that one of the [stretches] of heads reads.
func keysOf(n *graph.Node, heads span) span {
	run := headRun(n)
	if n.Attrs().Tiled {
		return span{1, heads.from % run, heads.from%run + min(heads.count(), run)}
	}
	return span{1, heads.from / run, (heads.to + run - 1) / run}
}

func readsKeys(n *graph.Node) bool {
	return n.Op() == graph.OpAttention || n.Op() == graph.OpLinearAttention
}

// stretches divides a span of a cut node into those that one operation can
// compute. Attention needs as many heads for each of its keys, and so takes the
// ragged ends of a span apart.
func stretches(n *graph.Node, s span) []span {
	if !readsKeys(n) {
		return nil
	}
	run := headRun(n)
	first := min((s.from+run-1)/run*run, s.to)
	last := max(s.to/run*run, first)
	return slices.DeleteFunc([]span{{1, s.from, first}, {1, first, last}, {1, last, s.to}}, func(s span) bool { return s.count() == 0 })
}

// byHeads cuts n as its operand i is, where that is by heads.
func byHeads(a *analysis, n *graph.Node, i int) form {
	f := a.operand(n, i)
	if !f.isCutOn(1) {
		return form{}
	}
	if !n.Attrs().Tiled {
		f.group = lcm(f.group, headsPerKey(n))
	}
	return f
}

func attentionForm(a *analysis, n *graph.Node) form { return byHeads(a, n, graph.AttentionQueries) }

// attentionNeeds gives each device all of a cache that has one head, as a latent one has.
func attentionNeeds(_ *form, n *graph.Node, heads span, i int) span {
	switch n.AttentionRoles()[i] {
	case graph.AttentionQueries:
		return heads
	case graph.AttentionKeys, graph.AttentionValues:
		return keysOf(n, heads)
	case graph.AttentionCache:
		return keysOf(n, heads).on(2)
	case graph.AttentionSinks:
		return heads.on(0)
	}
	return all
}

func linearForm(a *analysis, n *graph.Node) form { return byHeads(a, n, graph.LinearValues) }

func linearNeeds(_ *form, n *graph.Node, heads span, i int) span {
	switch i {
	case graph.LinearQueries, graph.LinearKeys:
		return keysOf(n, heads)
	case graph.LinearValues:
		return heads
	case graph.LinearState:
		return heads.on(2)
	case graph.LinearDecay, graph.LinearBeta:
		return heads.on(0)
	}
	return all
}

func convForm(a *analysis, n *graph.Node) form {
	if x := a.operand(n, graph.ConvInput); x.isCutOn(0) {
		return x
	}
	return form{}
}

func convNeeds(_ *form, _ *graph.Node, channels span, i int) span {
	switch i {
	case graph.ConvInput, graph.ConvState:
		return channels
	case graph.ConvWeights:
		return channels.on(1)
	}
	return all
}

// mayShare reports whether each device can keep its own share of a state that n reads,
// after it has been read so many times before. The state must belong to one node of the
// kinds above, and later ones may only share its cache.
func mayShare(n, state *graph.Node, earlier int) bool {
	if n.Op() == graph.OpAttention && n.Attrs().Shared {
		return earlier > 0 && state == n.AttentionOperand(graph.AttentionCache)
	}
	return earlier == 0 && state == n.Written() && (readsKeys(n) || keepsEntries(n) || n.Op() == graph.OpCausalConv)
}

// fillCaches makes attention n write every share of its cache that a later one reads,
// which may be on other devices, or in other spans, than n's own results are wanted.
func (s *sharing) fillCaches(n *graph.Node) {
	cache, per := n.Written(), headsPerKey(n)
	for _, share := range s.fragments[cache.Index()] {
		if slices.ContainsFunc(s.fragments[n.Index()], func(p *fragment) bool { return slices.Contains(p.sources, share) }) {
			continue
		}
		p := &fragment{node: n, rank: share.rank, span: span{1, share.span.from * per, share.span.to * per}}
		if share.span == all {
			p.span.to = n.Shape()[1].Max()
		}
		s.fragments[n.Index()] = append(s.fragments[n.Index()], p)
		s.wantOperands(n, p)
	}
}
