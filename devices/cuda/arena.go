//go:build cuda

package cuda

import (
	"slices"

	"github.com/weft/weft/graph"
)

const arenaAlignment = 256

// layOut gives memory to what the steps write, from then until its last reader,
// and to each step's scratch. Fusion changes lifetimes, so the graph's own
// layout does not serve. It returns each root's offset by index, and the size.
func layOut(g *graph.Graph, steps []*step) (offsets []int64, size int64) {
	lastUse := make([]int, g.Len())
	for i, s := range steps {
		for _, n := range slices.Concat(s.reads, s.writes) {
			lastUse[n.Root().Index()] = i
		}
	}
	offsets = make([]int64, g.Len())
	var a arena
	for i, s := range steps {
		for _, n := range s.writes {
			if n.Root() == n {
				offsets[n.Index()] = a.take(n.MaxBytes(), lastUse[n.Index()])
			}
		}
		if s.scratchSize > 0 {
			s.scratch = a.take(s.scratchSize, i)
		}
		a.finish(i)
	}
	return offsets, a.size
}

type span struct{ start, size int64 }

type arena struct {
	gaps     []span         // in order, and never adjacent
	expiring map[int][]span // by the last step that uses them
	size     int64
}

func (a *arena) take(size int64, lastUse int) int64 {
	taken := span{a.size, roundUp(size, arenaAlignment)}
	i := slices.IndexFunc(a.gaps, func(gap span) bool { return gap.size >= taken.size || gap.start+gap.size == a.size })
	if i >= 0 {
		taken.start = a.gaps[i].start
		if a.gaps[i] = (span{taken.start + taken.size, a.gaps[i].size - taken.size}); a.gaps[i].size <= 0 {
			a.gaps = slices.Delete(a.gaps, i, i+1)
		}
	}
	a.size = max(a.size, taken.start+taken.size)
	if a.expiring == nil {
		a.expiring = map[int][]span{}
	}
	a.expiring[lastUse] = append(a.expiring[lastUse], taken)
	return taken.start
}

func (a *arena) finish(step int) {
	for _, s := range a.expiring[step] {
		from, _ := slices.BinarySearchFunc(a.gaps, s.start, func(gap span, start int64) int { return int(gap.start - start) })
		to := from
		if to < len(a.gaps) && a.gaps[to].start == s.start+s.size {
			s.size += a.gaps[to].size
			to++
		}
		if from > 0 && a.gaps[from-1].start+a.gaps[from-1].size == s.start {
			from--
			s = span{a.gaps[from].start, a.gaps[from].size + s.size}
		}
		a.gaps = slices.Replace(a.gaps, from, to, s)
	}
}

func divideUp(n, by int64) int64 { return (n + by - 1) / by }
func roundUp(n, to int64) int64  { return divideUp(n, to) * to }
