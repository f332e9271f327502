package cpu

import (
	"github.com/weft/weft/devices/cpu/internal/matmul"
	"github.com/weft/weft/graph"
)

// crowdRows is the most rows of activations in a crowd.
const crowdRows = 128

// experts computes neighbouring matmul_experts of the same activations and
// choices, in one parallel task. A choice is one row's use of one
// expert, and a crowd is choices of one expert, which share a pass over it.
type experts struct {
	*program
	bundle
	paging
	chosen tensor

	// The run in progress, in the work buffer.
	expertOf []int32 // by choice
	placeOf  []int32 // by choice: its place in order
	order    []int32 // the choices, sorted by expert
	crowds   []int32 // the first place of each, and then the number of choices
	prepared []byte  // the activations, by place
	stride   int
	groups   int // of weight rows, in all strands
}

func compileExperts(c *compiler, n *graph.Node) kernel {
	next, choices := c.product(n), int(n.Shape().Max().Rows())
	c.needWork(sortingBytes(choices, next.w.most(2)) + choices*c.preparedBytes(next))
	if last, ok := c.lastKernel().(*experts); ok {
		lead := last.strands[0].products[0]
		if lead.w.typ == next.w.typ && lead.w.shape[2] == next.w.shape[2] && (lead.pager == nil) == (next.pager == nil) && last.admit(next) {
			c.page(last, n)
			return nil
		}
	}
	k := &experts{program: c.program, bundle: c.bundle(next, false), chosen: c.operand(n, 2)}
	c.page(k, n)
	return k
}

func sortingBytes(choices, experts int) int { return wholeLines(4 * (4*choices + 1 + experts)) }

func (k *experts) run() error {
	k.chooseKernels(k.device.tier)
	lead, cols := &k.strands[0].products[0], k.x.n[0]
	if err := k.sort(lead.w.n[2]); err != nil {
		return err
	}
	k.stride, k.groups = lead.kernel.InputStride(cols), 0
	if err := k.spread((*gathering)(k), k.x.rows, callCost+3*elementCost*float64(cols)); err != nil {
		return err
	}
	for i := range k.strands {
		k.groups += k.strands[i].groups()
	}
	crowds := len(k.crowds) - 1
	cost := k.strands[0].groupCost(len(k.order) / crowds)
	if k.own != nil {
		return k.multiplyPaged(cost)
	}
	return k.spread(k, crowds*k.groups, cost)
}

// sort finds the crowds by counting.
func (k *experts) sort(experts int) error {
	used, rows, ints := k.chosen.n[0], k.chosen.n[1], as[int32](k.work)
	n := used * rows
	k.expertOf, k.placeOf, k.order, k.crowds = ints[:n], ints[n:2*n], ints[2*n:3*n], ints[3*n:3*n]
	k.prepared = k.work[sortingBytes(n, experts):]
	for row := range rows {
		if _, err := checkedCopy(k.expertOf[row*used:], k.chosen.ints(coordinates{i1: row}), "expert", experts); err != nil {
			return err
		}
	}
	next := ints[4*n+1:][:experts]
	clear(next)
	for _, expert := range k.expertOf {
		next[expert]++
	}
	var place int32
	for expert, count := range next {
		next[expert] = place
		for i, crowds := 0, ceilDiv(int(count), crowdRows); i < crowds; i++ {
			k.crowds = append(k.crowds, place+int32(i*int(count)/crowds))
		}
		place += count
	}
	k.crowds = append(k.crowds, place)
	for choice, expert := range k.expertOf {
		k.placeOf[choice], k.order[next[expert]] = next[expert], int32(choice)
		next[expert]++
	}
	return nil
}

// gathering is the task of converting each row of x once, and putting it at the
// place of every choice that reads it.
type gathering experts

func (k *gathering) Do(_, from, to int) {
	kernel, readers := k.strands[0].products[0].kernel, k.chosen.n[0]/k.x.n[1]
	for row := from; row < to; row++ {
		places := k.placeOf[row*readers:][:readers]
		prepared := k.prepared[int(places[0])*k.stride:][:k.stride]
		kernel.Prepare(prepared, k.x.floats(k.x.locate(row)))
		for _, place := range places[1:] {
			copy(k.prepared[int(place)*k.stride:], prepared)
		}
	}
}

// Do takes units that each pair a crowd with a group of weight rows.
func (k *experts) Do(thread, from, to int) {
	for from < to {
		crowd, group := from/k.groups, from%k.groups
		if k.own != nil {
			crowd = int(k.round[crowd])
		}
		for i := range k.strands {
			s := &k.strands[i]
			if n := min(s.groups()-group, to-from); n > 0 {
				k.multiplyCrowd(k.device.scratch[thread], s, crowd, group*matmul.RowStep, min((group+n)*matmul.RowStep, s.width()))
				from += n
			}
			group = max(group-s.groups(), 0)
		}
	}
}

func (k *experts) multiplyCrowd(scratch *scratch, s *strand, crowd, from, to int) {
	place := int(k.crowds[crowd])
	choices := k.order[place:k.crowds[crowd+1]]
	in := matmul.Input{Data: k.prepared[place*k.stride:], Rows: len(choices), Stride: k.stride}
	for i := range s.products {
		p := &s.products[i]
		w, err := p.expert(k.expertOf[choices[0]])
		if err != nil {
			k.fail(err)
			return
		}
		if len(choices) == 1 {
			p.kernel.Multiply(p.out.floats(k.locate(choices[0])), 0, w, from, to, in, scratch.matmul)
			continue
		}
		// The results' rows lie at uneven distances, so they go through the scratch.
		most := len(scratch.results) / len(choices) / matmul.RowStep * matmul.RowStep
		for start := from; start < to; start += most {
			n, rest := min(most, to-start), w
			rest.Data, rest.Rows = w.Data[start*w.Stride:], w.Rows-start
			p.kernel.Multiply(scratch.results[:], n, rest, 0, n, in, scratch.matmul)
			for j, choice := range choices {
				copy(p.out.floats(k.locate(choice))[start:], scratch.results[j*n:][:n])
			}
		}
	}
	for i := 0; s.then != nil && i < len(choices); i++ {
		s.then.applyTo(k.locate(choices[i]), from, to)
	}
}

func (p *product) expert(index int32) (matmul.Matrix, error) {
	if p.pager != nil {
		return p.pager.await(index)
	}
	return p.w.matrix(int(index), 0), nil
}

// locate is the row of the result that a choice fills.
func (k *experts) locate(choice int32) coordinates {
	return coordinates{i1: int(choice) % k.chosen.n[0], i2: int(choice) / k.chosen.n[0]}
}

type mix struct {
	*program
	out, x, weights tensor
}

func compileMix(c *compiler, n *graph.Node) kernel {
	return &mix{c.program, c.tensor(n), c.operand(n, 0), c.operand(n, 1)}
}

func (k *mix) run() error {
	n := k.out.n[0]
	return k.spread(k, k.out.rows*ceilDiv(n, blockLen), float64(k.x.n[1])*(callCost+elementCost*float64(min(n, blockLen))))
}

func (k *mix) Do(_, from, to int) {
	for unit := from; unit < to; unit++ {
		row, start, end := block(unit, k.out.n[0])
		dst := k.out.floats(coordinates{i1: row})[start:end]
		for i, weight := range k.weights.floats(coordinates{i1: row}) {
			if x := k.x.floats(coordinates{i1: i, i2: row})[start:end]; i == 0 {
				k.vector.Normalize(dst, x, 0, weight)
			} else {
				k.vector.Blend(dst, x, dst, weight, 1)
			}
		}
	}
}
