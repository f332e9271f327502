package cpu

import (
	"slices"
	"unsafe"

	"github.com/weft/weft/devices/cpu/internal/matmul"
	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
)

const maxStrands = 8

// bundle is neighbouring nodes that multiply the same activations, with the nodes
// that follow from them element by element. Every result is still written where
// the arena put it, by the routine that would write it alone.
type bundle struct {
	x       tensor
	strands []strand
	// The arena takes nodes to run one by one, so it may give a later result
	// memory that the bundle still uses.
	used [][]byte
}

// strand is what one thread does for a range of weight rows: a product or two,
// such as gate and up, and then perhaps a function of their results, which are
// still in its cache.
type strand struct {
	products []product
	then     *elementwise
}

type product struct {
	node   *graph.Node
	out, w tensor
	region *region
	pager  *pager // nil unless w is paged
	kernel matmul.Kernel
}

func (c *compiler) product(n *graph.Node) product {
	w := n.Operands()[0]
	return product{n, c.tensor(n), c.tensor(w), c.regionOf[w.Index()], c.pagerOf[w.Index()], matmul.For(c.device.tier, w.Type(), false)}
}

// fixedRows reports whether p is empty only if its activations are.
func (p product) fixedRows() bool {
	_, varies := p.w.shape[1].Param()
	return !varies
}

// preparedBytes is the room for a row of activations, whether p's weights are packed or not.
func (c *compiler) preparedBytes(p product) int {
	cols := p.w.most(0)
	return max(p.kernel.InputStride(cols), matmul.For(c.device.tier, p.w.typ, true).InputStride(cols))
}

// bundle starts with p. Unless it reads x in place, it has no more use for x by
// the time that it writes a result.
func (c *compiler) bundle(p product, inPlace bool) bundle {
	b := bundle{x: c.operand(p.node, 1), strands: []strand{{products: []product{p}}}, used: [][]byte{p.w.data, p.out.data}}
	if inPlace {
		b.used = append(b.used, b.x.data)
	}
	return b
}

func (c *compiler) lastKernel() kernel {
	if len(c.steps) == 0 {
		return nil
	}
	return c.steps[len(c.steps)-1].kernel
}

func (b *bundle) uses(memory []byte) bool {
	return slices.ContainsFunc(b.used, func(used []byte) bool { return overlap(used, memory) })
}

func overlap(a, b []byte) bool {
	if len(a) == 0 || len(b) == 0 {
		return false
	}
	at := func(s []byte) extent {
		start := int(uintptr(unsafe.Pointer(&s[0])))
		return extent{start, start + len(s)}
	}
	return at(a).overlaps(at(b))
}

// admit adds next if it can run at once with b's products, and is empty when they are.
func (b *bundle) admit(next product) bool {
	lead, operands := b.strands[0].products[0], next.node.Operands()
	if !slices.Equal(operands[1:], lead.node.Operands()[1:]) || !operands[0].Root().Resident() ||
		len(b.strands) == maxStrands || !lead.fixedRows() || !next.fixedRows() || b.uses(next.out.data) {
		return false
	}
	b.strands, b.used = append(b.strands, strand{products: []product{next}}), append(b.used, next.out.data)
	if next.kernel.Format() != lead.kernel.Format() { // x is read again after results are written
		b.used = append(b.used, b.x.data)
	}
	return true
}

// follows makes k, a function of two operands, part of the step before it if it can.
func (c *compiler) follows(n *graph.Node, k *elementwise) bool {
	last, ok := c.lastKernel().(interface {
		follow(*graph.Node, *elementwise) bool
	})
	return ok && last.follow(n, k)
}

// follow adds k if it combines the results of the last two products, or that of
// the last with something from outside the bundle.
func (b *bundle) follow(n *graph.Node, k *elementwise) bool {
	last := len(b.strands) - 1
	if b.strands[last].then != nil || b.uses(k.out.data) {
		return false
	}
	p, other := b.strands[last].products[0], n.Operands()[0]
	if other == p.node {
		other = n.Operands()[1]
	}
	if !slices.Contains(n.Operands(), p.node) || n.Shape() != p.node.Shape() || other.Shape()[0] != n.Shape()[0] {
		return false
	}
	if last > 0 && b.strands[last-1].pairsWith(other, p) {
		b.strands[last-1].products = append(b.strands[last-1].products, p)
		b.strands, last = b.strands[:last], last-1
	} else if slices.ContainsFunc(b.strands, func(s strand) bool { return s.writes(k.x.data, p) || s.writes(k.y.data, p) }) || other != p.node && other.Root() == p.node {
		return false
	}
	b.strands[last].then, b.used = k, append(b.used, k.out.data, k.x.data, k.y.data)
	return true
}

// pairsWith reports whether s only computes n, in pieces that match those of p.
func (s *strand) pairsWith(n *graph.Node, p product) bool {
	only := s.products[0]
	return s.then == nil && only.node == n && only.w.typ == p.w.typ && n.Shape() == p.node.Shape()
}

// writes reports whether a node of s, apart from one product, changes the memory.
func (s *strand) writes(memory []byte, apart product) bool {
	return s.then != nil && overlap(s.then.out.data, memory) ||
		slices.ContainsFunc(s.products, func(p product) bool { return p.node != apart.node && overlap(p.out.data, memory) })
}

func (b *bundle) chooseKernels(t tier.Tier) {
	for _, s := range b.strands {
		for i := range s.products {
			p := &s.products[i]
			p.kernel = matmul.For(t, p.w.typ, p.region.isPacked() || p.pager != nil)
		}
	}
}

func (s *strand) format() matmul.Format { return s.products[0].kernel.Format() }
func (s *strand) width() int            { return s.products[0].w.n[1] }
func (s *strand) groups() int           { return ceilDiv(s.width(), matmul.RowStep) }

// groupCost is the time that a group of weight rows takes with some rows of activations.
func (s *strand) groupCost(rows int) float64 {
	w := s.products[0].w
	rowCost := byteCost*float64(w.rowBytes) + (1+productCost*float64(w.n[0]))*float64(rows)
	return float64(matmul.RowStep*len(s.products)) * rowCost
}

// applyTo computes a piece of one row, of a function whose operands' rows are whole.
func (k *elementwise) applyTo(at coordinates, from, to int) {
	k.binary(k.out.floats(at)[from:to], k.x.repeated(at)[from:to], k.y.repeated(at)[from:to])
}
