package cpu

import (
	"slices"
	"unsafe"

	"github.com/weft/weft/devices/cpu/internal/matmul"
	"github.com/weft/weft/graph"
)

const (
	maxSiblings = 8
	// inputRows is the most rows of activations in one unit of work.
	inputRows = 512
)

// products computes neighbouring matmuls of the same activations, such as Q, K
// and V. They share one conversion of x and one spell of parallel work.
type products struct {
	*program
	x        tensor
	siblings []product
	node     *graph.Node // of x

	// The spell in progress.
	active []product // those that read x in one format
	stride int       // of converted rows, or 0 if x serves as it is
	groups int       // of weight rows, in all of active
}

type product struct {
	out, w tensor
	region *region
	kernel matmul.Kernel
}

func compileMatMul(c *compiler, n *graph.Node) kernel {
	w, x := n.Operands()[0], n.Operands()[1]
	next := product{out: c.tensor(n), w: c.tensor(w), region: c.regionOf[w.Index()]}
	for _, packed := range []bool{false, true} {
		if k := matmul.For(c.device.tier, w.Type(), packed); k.Format() != matmul.Float {
			c.needWork(int(x.Shape().Max().Rows()) * wholeLines(k.PreparedBytes(next.w.most(0))))
		}
	}
	if len(c.steps) > 0 && w.Root().Resident() {
		if last, ok := c.steps[len(c.steps)-1].kernel.(*products); ok && last.admits(x, next) {
			last.siblings = append(last.siblings, next)
			return nil
		}
	}
	return &products{program: c.program, x: c.tensor(x), node: x, siblings: []product{next}}
}

// admits reports whether next can run at once with k's products, and is empty
// when they are. The arena may have given its result memory that they still use.
func (k *products) admits(x *graph.Node, next product) bool {
	fixedRows := func(p product) bool { _, param := p.w.shape[1].Param(); return !param }
	return x == k.node && len(k.siblings) < maxSiblings && fixedRows(next) &&
		!slices.ContainsFunc(k.siblings, func(p product) bool {
			return !fixedRows(p) || overlap(p.w.data, next.out.data) || overlap(p.out.data, next.out.data)
		})
}

func overlap(a, b []byte) bool {
	at := func(s []byte) extent {
		start := int(uintptr(unsafe.Pointer(&s[0])))
		return extent{start, start + len(s)}
	}
	return at(a).overlaps(at(b))
}

func (k *products) run() error {
	for i := range k.siblings {
		p := &k.siblings[i]
		p.kernel = matmul.For(k.device.tier, p.w.typ, p.region.isPacked())
	}
	for rest := k.siblings; len(rest) > 0; rest = rest[len(k.active):] {
		n := 1
		for n < len(rest) && rest[n].kernel.Format() == rest[0].kernel.Format() {
			n++
		}
		k.active = rest[:n]
		if err := k.multiply(); err != nil {
			return err
		}
	}
	return nil
}

func (k *products) multiply() error {
	lead, cols := &k.active[0], k.x.n[0]
	if k.stride = 0; lead.kernel.Format() != matmul.Float {
		k.stride = wholeLines(lead.kernel.PreparedBytes(cols))
		if err := k.spread((*conversion)(k), k.x.rows, callCost+2*elementCost*float64(cols)); err != nil {
			return err
		}
	}
	k.groups = 0
	for i := range k.active {
		k.groups += ceilDiv(k.active[i].w.n[1], matmul.RowStep)
	}
	rowCost := byteCost*float64(lead.w.rowBytes) + (1+productCost*float64(cols))*float64(min(k.x.n[1], inputRows))
	return k.spread(k, k.x.n[2]*k.x.n[3]*ceilDiv(k.x.n[1], inputRows)*k.groups, matmul.RowStep*rowCost)
}

// conversion is the task of bringing the rows of x into the kernels' format.
type conversion products

func (k *conversion) Do(_, from, to int) {
	for row := from; row < to; row++ {
		k.active[0].kernel.Prepare(k.work[row*k.stride:][:k.stride], k.x.floats(k.x.locate(row)))
	}
}

// Do takes units that each pair a band of x's rows with a group of weight rows.
func (k *products) Do(thread, from, to int) {
	for from < to {
		band, group := from/k.groups, from%k.groups
		for i := range k.active {
			p := &k.active[i]
			groups := ceilDiv(p.w.n[1], matmul.RowStep)
			if n := min(groups-group, to-from); n > 0 {
				k.multiplyBand(thread, p, band, group*matmul.RowStep, min((group+n)*matmul.RowStep, p.w.n[1]))
				from += n
			}
			group = max(group-groups, 0)
		}
	}
}

func (k *products) multiplyBand(thread int, p *product, band, from, to int) {
	x, w := k.x, p.w.matrix(0, 0)
	var at coordinates
	if band > 0 {
		bands := ceilDiv(x.n[1], inputRows)
		at = coordinates{band % bands * inputRows, band / bands % x.n[2], band / bands / x.n[2]}
		w = p.w.matrix(at.i2/(x.n[2]/p.w.n[2]), at.i3/(x.n[3]/p.w.n[3]))
	}
	in := matmul.Input{Data: x.from(at), Rows: min(inputRows, x.n[1]-at.i1), Stride: x.stride[1]}
	if k.stride > 0 {
		in.Data, in.Stride = k.work[((at.i3*x.n[2]+at.i2)*x.n[1]+at.i1)*k.stride:], k.stride
	}
	p.kernel.Multiply(as[float32](p.out.from(at)), p.out.stride[1]/4, w, from, to, in, k.device.scratch[thread].matmul)
}
