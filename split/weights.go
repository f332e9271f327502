package split

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// placeAnchors gives every weight and state a device: first where an earlier
// plan had it, then by pins, then by speed and free memory.
func (p *planner) placeAnchors() error {
	c := newCutter(p)
	var free, followers []*graph.Node
	var places []string
	pinned := map[string][]*graph.Node{}
	for _, task := range p.tasks {
		switch place := p.pinned[task.Index()]; {
		case !p.isAnchor(task) || p.keep(task):
		case p.leaderOf(task) != task:
			followers = append(followers, task)
		case place == "" && len(p.opts.Pins) > 0 && p.readsOnlySharedTables(task): // it follows the pinned layer around it
		case place == "":
			free = append(free, task)
		default:
			if pinned[place] == nil {
				places = append(places, place)
			}
			pinned[place] = append(pinned[place], task)
		}
	}
	slices.SortStableFunc(places, func(a, b string) int { return len(p.resolve(a)) - len(p.resolve(b)) })
	for _, place := range places {
		set := p.resolve(place)
		if !c.assign(pinned[place], set, "pinned to "+place) {
			return p.shortOf(pinned[place], set)
		}
	}
	for _, run := range p.runsOf(free) {
		if !c.assign(run, p.all, "") {
			return p.shortOf(p.tasks, p.all)
		}
	}
	for _, task := range followers {
		if d := p.device[p.leaderOf(task).Index()]; d != unplaced {
			p.put(task, d, "")
		}
	}
	return nil
}

func (p *planner) keep(task *graph.Node) bool {
	if p.opts.Keep == nil {
		return false
	}
	home := p.opts.Keep.homes[task.Index()]
	d := rowOf(p.table, home)
	if d < 0 || !p.permits(p.leaderOf(task), d) {
		return false
	}
	p.put(task, d, "its weights are there already")
	return true
}

// runsOf separates anchors by the device that an earlier plan had them on, so
// that each lost device's layers go to its own neighbours.
func (p *planner) runsOf(anchors []*graph.Node) (runs [][]*graph.Node) {
	position := map[string]int{}
	for _, task := range anchors {
		var home string
		if p.opts.Keep != nil {
			home = p.opts.Keep.homes[task.Index()]
		}
		if _, seen := position[home]; !seen {
			position[home] = len(runs)
			runs = append(runs, nil)
		}
		runs[position[home]] = append(runs[position[home]], task)
	}
	return runs
}

func (p *planner) shortOf(tasks []*graph.Node, set []int) error {
	e := &FitError{Need: p.scratch + p.table[set[0]].Reserve}
	counted := map[*graph.Node]bool{}
	for _, task := range tasks {
		for r := range p.residents(task) {
			if !counted[r] {
				counted[r] = true
				e.Need += r.HeldBytes()
			}
		}
	}
	for _, d := range set {
		e.Devices = append(e.Devices, p.table[d])
	}
	return e
}

// assign places anchors on some of the devices in set.
func (c *cutter) assign(anchors []*graph.Node, set []int, why string) bool {
	before, after := c.neighbours(anchors)
	ranked := c.rank(c.useful(anchors, set), before, after)
	fewest := 1
	if c.opts.Spread {
		ranked, fewest = c.oneEachFirst(ranked, before, after)
	}
	var need, room int64
	for _, task := range anchors {
		need += c.firstUse[task.Index()]
	}
	for count, d := range ranked {
		if room += max(c.room(d), 0); count+1 < fewest || room < need && count+1 < len(ranked) {
			continue
		}
		chain := slices.Clone(ranked[:count+1])
		position := func(d int) int { return boolToInt(d == after && d != before) - boolToInt(d == before) }
		slices.SortFunc(chain, func(a, b int) int { return cmp.Or(position(a)-position(b), c.grade[a]-c.grade[b], a-b) })
		if shares, ok := c.divide(anchors, chain); ok {
			return c.commit(shares, set, cmp.Or(why, c.reason(len(chain))))
		}
	}
	return false
}

func (c *cutter) reason(devices int) string {
	switch {
	case c.opts.Keep != nil:
		return "takes over weights from a device that left"
	case c.opts.Spread:
		return "weights are spread over the workers by speed"
	case devices == 1:
		return "the fastest device that holds all the weights"
	}
	return fmt.Sprintf("one of the %d fastest devices, which together hold the weights", devices)
}

// neighbours returns the devices of the placed anchors on either side of a run.
func (c *cutter) neighbours(anchors []*graph.Node) (before, after int) {
	before, after = unplaced, unplaced
	for i := anchors[0].Index(); i >= 0 && before == unplaced; i-- {
		before = c.device[i]
	}
	for i := anchors[len(anchors)-1].Index(); i < len(c.device) && after == unplaced; i++ {
		after = c.device[i]
	}
	return before, after
}

// useful drops the devices that cannot run most of the anchors, unless all are so.
func (c *cutter) useful(anchors []*graph.Node, set []int) []int {
	able := make([]int, len(c.table))
	for _, task := range anchors {
		for _, d := range c.allowed[task.Index()] {
			able[d]++
		}
	}
	if kept := slices.DeleteFunc(slices.Clone(set), func(d int) bool { return 2*able[d] < len(anchors) }); len(kept) > 0 {
		return kept
	}
	return set
}

// rank orders devices by speed, then by the hops that they add, then by room.
func (c *cutter) rank(set []int, before, after int) []int {
	far := func(d int) int { return boolToInt(d != before && d != after) }
	// Coarse, for the reason that speeds are graded.
	roomClass := func(d int) int { return int(2 * math.Log2(float64(max(c.room(d), 1)))) }
	return slices.SortedStableFunc(slices.Values(set), func(a, b int) int {
		return cmp.Or(c.grade[a]-c.grade[b], far(a)-far(b), roomClass(b)-roomClass(a))
	})
}

// oneEachFirst moves to the front the best device of each worker that should
// take a share, and counts them. Workers that keep their layers take more only
// if they are neighbours.
func (c *cutter) oneEachFirst(ranked []int, before, after int) ([]int, int) {
	var first, rest []int
	seen := map[string]bool{}
	for _, d := range ranked {
		settled := c.opts.Keep != nil && c.stores[d].used > 0 && d != before && d != after
		if worker := c.table[d].Worker; seen[worker] || settled {
			rest = append(rest, d)
		} else {
			seen[worker] = true
			first = append(first, d)
		}
	}
	return append(first, rest...), len(first)
}

// share is the anchors that one device takes.
type share struct {
	device  int
	anchors []*graph.Node
}

// divide shares anchors along chain. Unless spreading, a faster class of devices
// is filled before the next, and first with the tensors that every run reads whole.
func (c *cutter) divide(anchors []*graph.Node, chain []int) ([]share, bool) {
	fastest := slices.MinFunc(chain, func(a, b int) int { return c.grade[a] - c.grade[b] })
	fast := slices.DeleteFunc(slices.Clone(chain), func(d int) bool { return c.grade[d] != c.grade[fastest] })
	if c.opts.Spread || len(fast) == len(chain) {
		return c.balance(anchors, chain)
	}
	slow := slices.DeleteFunc(slices.Clone(chain), func(d int) bool { return slices.Contains(fast, d) })
	shares, left := c.fillHottest(anchors, fast)
	rest, ok := c.divide(left, slow)
	return append(shares, rest...), ok
}

// commit puts each anchor on its share's device or, if that cannot run it, on
// the best one in set that can.
func (c *cutter) commit(shares []share, set []int, why string) bool {
	var misfits []*graph.Node
	for _, s := range shares {
		for _, task := range s.anchors {
			if c.permits(task, s.device) {
				c.put(task, s.device, why)
			} else {
				misfits = append(misfits, task)
			}
		}
	}
	for _, task := range misfits {
		before, after := c.neighbours([]*graph.Node{task})
		ranked := c.rank(intersect(c.allowed[task.Index()], set), before, after)
		i := slices.IndexFunc(ranked, func(d int) bool { return c.extra(task, d) <= c.room(d) })
		if i < 0 {
			return false
		}
		c.put(task, ranked[i], c.lacking(task, set))
	}
	return true
}

// lacking says why a task cannot run on some of a set of devices.
func (p *planner) lacking(task *graph.Node, set []int) string {
	for _, d := range slices.Concat(set, p.all) {
		if what := p.table[d].Lacks(task); what != "" {
			return "its neighbours' device lacks " + what
		}
	}
	return "shares its state with a node that its neighbours' device cannot run"
}
