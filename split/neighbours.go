package split

import (
	"slices"

	"github.com/weft/weft/graph"
)

// placeRest gives a device to each task that has no weights or state.
func (p *planner) placeRest() {
	var loose []*graph.Node
	tied := make([]bool, p.graph.Len())
	for _, task := range p.tasks {
		if leader := p.leaderOf(task); leader != task {
			tied[task.Index()], tied[leader.Index()] = true, true
		}
	}
	for _, task := range p.tasks {
		if p.device[task.Index()] == unplaced && !tied[task.Index()] {
			loose = append(loose, task)
		}
	}
	f := fallback{planner: p, load: make([]int, len(p.table))}
	f.grade, _ = gradeDevices(p.table, p.all)
	// Follow the operands; then, for what depends on inputs alone, the readers.
	for _, task := range p.tasks {
		f.settle(task, p.pinned[task.Index()] != "" || tied[task.Index()])
	}
	for _, task := range slices.Backward(p.tasks) {
		f.settle(task, true)
	}
	// Slide each boundary to where less crosses. A tie moves a task as well, so
	// that a boundary can pass a run of equally wide tensors.
	for _, task := range slices.Backward(loose) {
		p.improve(task, p.readers[task.Index()])
	}
	for _, task := range loose {
		p.improve(task, task.Operands())
	}
}

// fallback picks devices for tasks that have no placed neighbour to follow.
type fallback struct {
	*planner
	grade []int
	load  []int // tasks placed that way, by device
}

// settle places a task with its neighbours or, if must, anywhere it may run.
func (f *fallback) settle(task *graph.Node, must bool) {
	i := task.Index()
	if f.device[i] != unplaced {
		return
	}
	var why string
	if f.pinned[i] != "" {
		why = "pinned to " + f.pinned[i]
	}
	if leader := f.leaderOf(task); leader != task {
		f.put(task, f.device[leader.Index()], why)
		return
	}
	near := f.devicesOf(slices.Concat(task.Operands(), f.readers[i]))
	if !must && len(f.devicesOf(task.Operands())) == 0 {
		return
	}
	d := f.cheapest(task, near, unplaced)
	if d == unplaced {
		d = f.best(task, near)
		f.load[d]++
		if why == "" && len(near) > 0 {
			why = f.lacking(task, near)
		} else if why == "" {
			why = "the fastest device that is free"
		}
	}
	f.put(task, d, why)
}

// best prefers a device in a neighbour's worker, then an idle one if spreading,
// then the fastest.
func (f *fallback) best(task *graph.Node, near []int) int {
	score := func(d int) []int {
		local := slices.ContainsFunc(near, func(n int) bool { return f.table[n].Worker == f.table[d].Worker })
		return []int{boolToInt(!local), boolToInt(f.opts.Spread) * (f.load[d] + boolToInt(f.stores[d].used > 0)), f.grade[d]}
	}
	return slices.MinFunc(f.allowed[task.Index()], func(a, b int) int { return slices.Compare(score(a), score(b)) })
}

// devicesOf lists the devices of the placed tasks behind nodes, the latest last.
func (p *planner) devicesOf(nodes []*graph.Node) []int {
	var placed []int
	for _, n := range nodes {
		if base := p.base[n.Index()].Index(); p.device[base] != unplaced {
			placed = append(placed, base)
		}
	}
	slices.Sort(placed)
	for i, base := range placed {
		placed[i] = p.device[base]
	}
	return slices.Compact(placed)
}

// cheapest returns the candidate that makes the fewest bytes cross, the later of
// equals, or current if none is as good.
func (p *planner) cheapest(task *graph.Node, candidates []int, current int) int {
	for _, d := range candidates {
		if d != current && p.permits(task, d) && (current == unplaced || p.crossing(task, d) <= p.crossing(task, current)) {
			current = d
		}
	}
	return current
}

func (p *planner) improve(task *graph.Node, towards []*graph.Node) {
	i := task.Index()
	p.device[i] = p.cheapest(task, p.devicesOf(towards), p.device[i])
}

// crossing is the bytes that would move between devices on task's account if it
// ran on d.
func (p *planner) crossing(task *graph.Node, d int) (bytes int64) {
	for _, operand := range task.Operands() {
		base := p.base[operand.Index()]
		from := p.device[base.Index()]
		if from == unplaced || from == d {
			continue
		}
		sentAnyway := func(reader *graph.Node) bool { return reader != task && p.device[reader.Index()] == d }
		if !slices.ContainsFunc(p.readers[base.Index()], sentAnyway) {
			bytes += p.width(operand)
		}
	}
	readers := p.devicesOf(p.readers[task.Index()])
	slices.Sort(readers)
	for _, to := range slices.Compact(readers) {
		if to != d {
			bytes += p.width(task)
		}
	}
	return bytes
}
