package cpu

import "github.com/weft/weft/graph"

// readsPerRound bounds the experts that a prompt brings in at once. Later rounds
// replace those, so a prompt that chooses every expert pushes out only so many.
const readsPerRound = 16

// paging is what a kernel of experts has if its weights are paged.
type paging struct {
	// own has the pagers of the kernel's products, and later those of the
	// later nodes that take the same choices, whose reads may as well start now.
	own, later []*pager
	// pending lists the crowds that have yet to be multiplied, and round the leading ones that are in memory, or on their way.
	pending, round []int32
}

// page adds a node's pager to the kernel that computes it, and to those before it with the same choices.
func (c *compiler) page(k *experts, n *graph.Node) {
	p := c.pagerOf[n.Operands()[0].Index()]
	if p == nil {
		return
	}
	for _, s := range c.steps {
		if earlier, ok := s.kernel.(*experts); ok && earlier != k && earlier.own != nil && s.nodes[0].Operands()[2] == n.Operands()[2] {
			earlier.later = append(earlier.later, p)
		}
	}
	k.own, k.pending = append(k.own, p), make([]int32, 0, n.Shape().Max().Rows())
}

// multiplyPaged takes the crowds whose experts are in memory first, while the others are read.
func (k *experts) multiplyPaged(cost float64) error {
	k.pending = k.pending[:0]
	for _, inMemory := range [...]bool{true, false} {
		for crowd := range int32(len(k.crowds) - 1) {
			if k.own[0].has(k.expertOfCrowd(crowd)) == inMemory {
				k.pending = append(k.pending, crowd)
			}
		}
	}
	for _, p := range k.own {
		for _, crowd := range k.pending {
			p.count(k.expertOfCrowd(crowd), int(k.crowds[crowd+1]-k.crowds[crowd]))
		}
	}
	for left := k.pending; len(left) > 0; left = left[len(k.round):] {
		if k.round = left[:k.needRound(k.own, left)]; len(k.round) == len(k.pending) {
			k.needRound(k.later, left)
		}
		if err := k.spread(k, len(k.round)*k.groups, cost); err != nil {
			for _, p := range k.own {
				p.forgetFailures()
			}
			return err
		}
	}
	return nil
}

// needRound starts a round of the pagers with as many of the crowds as it can, which is at least one.
func (k *experts) needRound(pagers []*pager, crowds []int32) int {
	for _, p := range pagers {
		p.newRound()
	}
	reads := 0
	for n, crowd := range crowds {
		expert := k.expertOfCrowd(crowd)
		if len(pagers) > 0 && !pagers[0].has(expert) {
			if reads++; reads > max(readsPerRound, k.chosen.n[0]) {
				return n
			}
		}
		for _, p := range pagers {
			if !p.need(expert) {
				return n
			}
		}
	}
	return len(crowds)
}

func (k *experts) expertOfCrowd(crowd int32) int32 { return k.expertOf[k.order[k.crowds[crowd]]] }
