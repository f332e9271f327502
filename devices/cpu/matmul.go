package cpu

import (
	"github.com/weft/weft/devices/cpu/internal/matmul"
	"github.com/weft/weft/graph"
)

// inputRows is the most rows of activations in one unit of work.
const inputRows = 512

// products computes neighbouring matmuls of the same activations, such as Q, K
// and V. They share one conversion of x and one parallel task.
type products struct {
	*program
	bundle
	norm *rowwise // if set, it makes each row of x just before that row is converted

	// The task in progress.
	active []strand // those that read x in one format
	stride int      // of converted rows, or 0 if x serves as it is
	groups int      // of weight rows, in all of active
}

func compileMatMul(c *compiler, n *graph.Node) kernel {
	next, x := c.product(n), n.Operands()[1]
	if next.kernel.Format() != matmul.Float {
		c.needWork(int(x.Shape().Max().Rows()) * c.preparedBytes(next))
	}
	if last, ok := c.lastKernel().(*products); ok && last.admit(next) {
		return nil
	}
	k := &products{program: c.program, bundle: c.bundle(next, next.kernel.Format() == matmul.Float)}
	if norm, ok := c.lastKernel().(*rowwise); ok && next.kernel.Format() != matmul.Float && next.fixedRows() {
		if last := &c.steps[len(c.steps)-1]; last.nodes[0] == x {
			last.kernel, k.norm = k, norm
			return nil
		}
	}
	return k
}

func (k *products) run() error {
	k.chooseKernels(k.device.tier)
	for rest := k.strands; len(rest) > 0; rest = rest[len(k.active):] {
		n := 1
		for n < len(rest) && rest[n].format() == rest[0].format() {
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
	lead, cols := &k.active[0].products[0], k.x.n[0]
	if k.stride = 0; lead.kernel.Format() != matmul.Float {
		k.stride = lead.kernel.InputStride(cols)
		if err := k.spread((*conversion)(k), k.x.rows, k.conversionCost()); err != nil {
			return err
		}
	}
	k.groups = 0
	for i := range k.active {
		k.groups += k.active[i].groups()
	}
	return k.spread(k, k.x.n[2]*k.x.n[3]*ceilDiv(k.x.n[1], inputRows)*k.groups, k.active[0].groupCost(min(k.x.n[1], inputRows)))
}

// conversion is the task of bringing the rows of x into the kernels' format.
type conversion products

// normalizes reports whether the task in progress has to make x.
func (k *products) normalizes() bool { return k.norm != nil && &k.active[0] == &k.strands[0] }

func (k *products) conversionCost() float64 {
	cost := callCost + 2*elementCost*float64(k.x.n[0])
	if k.normalizes() {
		cost += k.norm.rowCost()
	}
	return cost
}

func (k *conversion) Do(thread, from, to int) {
	for row := from; row < to; row++ {
		if (*products)(k).normalizes() {
			k.norm.Do(thread, row, row+1)
		}
		k.active[0].products[0].kernel.Prepare(k.work[row*k.stride:][:k.stride], k.x.floats(k.x.locate(row)))
	}
}

// Do takes units that each pair a band of x's rows with a group of weight rows.
func (k *products) Do(thread, from, to int) {
	for from < to {
		band, group := from/k.groups, from%k.groups
		for i := range k.active {
			s := &k.active[i]
			groups := s.groups()
			if n := min(groups-group, to-from); n > 0 {
				k.multiplyBand(thread, s, band, group*matmul.RowStep, min((group+n)*matmul.RowStep, s.width()))
				from += n
			}
			group = max(group-groups, 0)
		}
	}
}

func (k *products) multiplyBand(thread int, s *strand, band, from, to int) {
	x := k.x
	var at coordinates
	if band > 0 {
		bands := ceilDiv(x.n[1], inputRows)
		at = coordinates{band % bands * inputRows, band / bands % x.n[2], band / bands / x.n[2]}
	}
	in := matmul.Input{Data: x.from(at), Rows: min(inputRows, x.n[1]-at.i1), Stride: x.stride[1]}
	if k.stride > 0 {
		in.Data, in.Stride = k.work[((at.i3*x.n[2]+at.i2)*x.n[1]+at.i1)*k.stride:], k.stride
	}
	for i := range s.products {
		p := &s.products[i]
		w := p.w.matrix(0, 0)
		if band > 0 {
			w = p.w.matrix(at.i2/(x.n[2]/p.w.n[2]), at.i3/(x.n[3]/p.w.n[3]))
		}
		p.kernel.Multiply(as[float32](p.out.from(at)), p.out.stride[1]/4, w, from, to, in, k.device.scratch[thread].matmul)
	}
	for end := at.i1 + in.Rows; s.then != nil && at.i1 < end; at.i1++ {
		s.then.applyTo(at, from, to)
	}
}
