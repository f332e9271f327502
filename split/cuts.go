package split

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// cutter cuts a sequence of anchors into runs that fit devices, where the graph
// is narrow.
type cutter struct {
	*planner
	grade []int
	speed []float64
	// By node index:
	narrowest []int64   // the fewest bytes that cross between the previous anchor and this
	firstUse  []int64   // the bytes of the weights and state that no earlier task reads
	work      []float64 // the task's arithmetic in the largest run
}

func newCutter(p *planner) *cutter {
	n := p.graph.Len()
	c := &cutter{planner: p, narrowest: make([]int64, n), firstUse: make([]int64, n), work: make([]float64, n)}
	c.grade, c.speed = gradeDevices(p.table, p.all)
	expiring := make([]int64, n)
	var live, least int64
	for _, task := range p.tasks {
		i := task.Index()
		least = min(least, live)
		if p.isAnchor(task) {
			c.narrowest[i], least = least, math.MaxInt64
			c.weigh(task)
		}
		live -= expiring[i]
		if readers := p.readers[i]; len(readers) > 0 {
			live += p.width(task)
			expiring[readers[len(readers)-1].Index()] += p.width(task)
		}
	}
	return c
}

func (c *cutter) weigh(task *graph.Node) {
	i := task.Index()
	c.work[i] = 1
	for r := range c.residents(task) {
		if c.readers[r.Index()][0] == task {
			c.firstUse[i] += r.HeldBytes()
		}
	}
	// One stream takes as long wherever the cuts are. It is full batches, which
	// keep all stages busy, that need them even.
	if op := task.Op(); op == graph.OpMatMul || op == graph.OpMatMulExperts {
		c.work[i] += float64(task.Shape().Max().Elements()) * float64(task.Operands()[0].Shape()[0].Max())
	}
}

// heat is the share of its weights that a task reads in the smallest run.
func heat(task *graph.Node) float64 {
	switch in := task.Operands(); task.Op() {
	case graph.OpGetRows:
		return 1 / float64(in[0].Shape()[1].Max())
	case graph.OpMatMulExperts:
		return min(float64(in[2].Shape()[0].Max())/float64(in[0].Shape()[2].Max()), 1)
	}
	return 1
}

// fitting counts the anchors, in the order given, that d has room for, and the
// room that they leave. It adds their weights and state to taken.
func (c *cutter) fitting(anchors func(func(int, *graph.Node) bool), d int, room int64, taken map[*graph.Node]bool) (int, int64) {
	count := 0
	for _, task := range anchors {
		left := room
		for r := range c.residents(task) {
			if !c.stores[d].held[r] && !taken[r] {
				left -= r.HeldBytes()
				taken[r] = true
			}
		}
		if left < 0 {
			break
		}
		count, room = count+1, left
	}
	return count, room
}

func (c *cutter) capacity(anchors func(func(int, *graph.Node) bool), d int) int {
	count, _ := c.fitting(anchors, d, c.room(d), map[*graph.Node]bool{})
	return count
}

// balance gives each device of chain a run of anchors, with work in proportion
// to its speed as far as memory allows.
func (c *cutter) balance(anchors []*graph.Node, chain []int) ([]share, bool) {
	// The devices from k on can hold the anchors from earliest[k] on.
	earliest := make([]int, len(chain)+1)
	earliest[len(chain)] = len(anchors)
	var speedLeft, fastest float64
	for k, d := range slices.Backward(chain) {
		earliest[k] = earliest[k+1] - c.capacity(slices.Backward(anchors[:earliest[k+1]]), d)
		speedLeft, fastest = speedLeft+c.speed[d], max(fastest, c.speed[d])
	}
	if earliest[0] > 0 {
		return nil, false
	}
	// A tensor cannot be shared, so one that is more than a device's portion counts
	// as just that, and the others divide the rest. A few rounds settle the portion.
	done := c.workBefore(anchors, math.Inf(1))
	for range 4 {
		done = c.workBefore(anchors, done[len(anchors)]*fastest/speedLeft)
	}
	shares := make([]share, len(chain))
	start := 0
	for k, d := range chain {
		least := max(start, earliest[k+1])
		most := start + c.capacity(slices.All(anchors[start:]), d)
		// Leave none idle, if there are anchors enough.
		least = min(max(least, start+1), most)
		most = max(least, min(most, len(anchors)-(len(chain)-1-k)))
		portion := (done[len(anchors)] - done[start]) * c.speed[d] / speedLeft
		end := c.bestCut(anchors, done, least, most, done[start]+portion, portion/2)
		shares[k] = share{d, anchors[start:end]}
		start, speedLeft = end, speedLeft-c.speed[d]
	}
	return shares, true
}

func (c *cutter) workBefore(anchors []*graph.Node, mostEach float64) []float64 {
	done := make([]float64, len(anchors)+1)
	for i, task := range anchors {
		done[i+1] = done[i] + min(c.work[task.Index()], mostEach)
	}
	return done
}

// bestCut picks, from least to most, how many anchors come before a cut: the
// narrowest place within slack of the target, and of those the nearest.
func (c *cutter) bestCut(anchors []*graph.Node, done []float64, least, most int, target, slack float64) int {
	nearest, _ := slices.BinarySearch(done, target)
	best := min(max(nearest, least), most)
	if best == len(anchors) {
		return best
	}
	target = min(max(target, done[least]), done[most])
	width := func(cut int) int64 { return c.narrowest[anchors[cut].Index()] }
	first, _ := slices.BinarySearch(done, target-slack)
	for cut := max(first, least); cut <= most && cut < len(anchors) && done[cut] <= target+slack; cut++ {
		// Widths within a quarter of each other count as equal.
		narrower, alike := 5*width(cut) < 4*width(best), 4*width(cut) <= 5*width(best)
		if narrower || alike && math.Abs(done[cut]-target) < math.Abs(done[best]-target) {
			best = cut
		}
	}
	return best
}

// fillHottest fills each device in turn, with anchors that read all their
// weights before those that read a part, and returns the anchors left over.
func (c *cutter) fillHottest(anchors []*graph.Node, chain []int) (shares []share, left []*graph.Node) {
	var hot, cold []*graph.Node
	for _, task := range anchors {
		if heat(task) == 1 {
			hot = append(hot, task)
		} else {
			cold = append(cold, task)
		}
	}
	slices.SortStableFunc(cold, func(a, b *graph.Node) int { return cmp.Compare(heat(b), heat(a)) })
	for _, d := range chain {
		const slack = 0.1 // of a device's work, given up to cut at a narrow place
		most := c.capacity(slices.All(hot), d)
		done := c.workBefore(hot, math.Inf(1))
		end := c.bestCut(hot, done, 0, most, done[most], slack*done[most])
		taken := map[*graph.Node]bool{}
		_, room := c.fitting(slices.All(hot[:end]), d, c.room(d), taken)
		shares = append(shares, share{d, hot[:end]})
		if hot = hot[end:]; len(hot) == 0 {
			end, _ = c.fitting(slices.All(cold), d, room, taken)
			shares, cold = append(shares, share{d, cold[:end]}), cold[end:]
		}
	}
	left = slices.Concat(hot, cold)
	slices.SortFunc(left, func(a, b *graph.Node) int { return a.Index() - b.Index() })
	return shares, left
}
