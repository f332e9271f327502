package cpu

import "github.com/weft/weft/graph"

type steer struct {
	*program
	out, x, masks, maskOfRow, places, changes tensor
	start                                     int
	maskOf                                    []int32 // by row, in the work buffer
}

func compileSteer(c *compiler, n *graph.Node) kernel {
	k := &steer{
		program: c.program, out: c.tensor(n), x: c.operand(n, graph.SteerLogits),
		masks: c.operand(n, graph.SteerMasks), maskOfRow: c.operand(n, graph.SteerMaskOfRow),
		places: c.operand(n, graph.SteerPlaces), changes: c.operand(n, graph.SteerChanges),
		start: int(n.Attrs().Start),
	}
	c.needWork(4 * k.out.most(1))
	return k
}

func (k *steer) run() error {
	k.maskOf = as[int32](k.work)[:k.out.rows]
	copy(k.maskOf, k.maskOfRow.ints(first))
	for _, mask := range k.maskOf {
		if mask < -1 || int(mask) >= k.masks.n[1] {
			return indexError("mask", mask, k.masks.n[1])
		}
	}
	n := k.out.n[0]
	if err := k.spread(k, k.out.rows*ceilDiv(n, blockLen), callCost+elementCost*float64(min(n, blockLen))); err != nil {
		return err
	}
	for i := range k.places.n[1] {
		place, change := k.places.ints(coordinates{i1: i}), k.changes.floats(coordinates{i1: i})
		k.edit(int(place[0])-k.start, int(place[1]), change[0], change[1])
	}
	return nil
}

// mask is a row's mask from the word of one of its elements on, or nil if it has none.
func (k *steer) mask(row, element int) []int32 {
	if k.maskOf[row] < 0 {
		return nil
	}
	return k.masks.ints(coordinates{i1: int(k.maskOf[row])})[(k.start+element)/32:]
}

// Do copies the logits that the masks allow.
func (k *steer) Do(_, from, to int) {
	for unit := from; unit < to; unit++ {
		row, start, end := block(unit, k.out.n[0])
		dst, x := k.out.floats(coordinates{i1: row})[start:end], k.x.floats(coordinates{i1: row})[start:end]
		if mask := k.mask(row, start); mask != nil {
			k.vector.Allow(dst, x, mask)
		} else {
			copy(dst, x)
		}
	}
}

func (k *steer) edit(element, row int, penalty, bias float32) {
	if element < 0 || element >= k.out.n[0] || row < 0 || row >= k.out.n[1] {
		return
	}
	if mask := k.mask(row, element); mask != nil && mask[0]>>(element%32)&1 == 0 {
		return
	}
	logit := k.x.floats(coordinates{i1: row})[element]
	if logit > 0 {
		logit /= penalty
	} else {
		logit = float32(logit * penalty) // the conversion forbids fusing with the sum
	}
	k.out.floats(coordinates{i1: row})[element] = logit + bias
}
