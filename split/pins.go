package split

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

// kernel is what a device advertises: nodes of one kernel run on the same devices.
type kernel struct {
	op       graph.Op
	typ      graph.Type
	features string
}

func kernelOf(n *graph.Node) kernel {
	k := kernel{op: n.Op(), typ: devices.OperandType(n)}
	for _, feature := range n.Features() {
		k.features += " with " + string(feature)
	}
	return k
}

// restrict finds the devices that each task may run on.
func (p *planner) restrict() error {
	pins, err := p.pinsByNode()
	if err != nil {
		return err
	}
	capable, places := map[kernel][]int{}, map[string][]int{}
	for _, task := range p.tasks {
		k := kernelOf(task)
		if capable[k] == nil {
			capable[k] = p.where(func(d Device) bool { return d.Supports(task) })
		}
		if len(capable[k]) == 0 {
			return fmt.Errorf("%s on %s data%s is %w on any worker", task, k.typ, k.features, devices.ErrUnsupported)
		}
		p.allowed[task.Index()] = capable[k]
		if err := p.applyPins(task, pins, places); err != nil {
			return err
		}
	}
	return p.tieWriters()
}

// nodePin is the place of one node. rank is the index of the pattern that gave it,
// and the graph's own pins come after all patterns.
type nodePin struct {
	place string
	rank  int
}

// applyPins narrows a task's devices by its own pin and those of the weights and
// state that it reads. Where they disagree, the first pattern wins.
func (p *planner) applyPins(task *graph.Node, pins []nodePin, places map[string][]int) error {
	owners := slices.AppendSeq([]*graph.Node{task}, p.residents(task))
	owners = slices.DeleteFunc(owners, func(n *graph.Node) bool { return pins[n.Index()].place == "" })
	slices.SortStableFunc(owners, func(a, b *graph.Node) int { return pins[a.Index()].rank - pins[b.Index()].rank })
	for _, owner := range owners {
		pin := pins[owner.Index()]
		if places[pin.place] == nil {
			places[pin.place] = p.resolve(pin.place)
		}
		set := places[pin.place]
		if pin.rank > pins[owners[0].Index()].rank && len(intersect(p.allowed[task.Index()], set)) == 0 {
			continue
		}
		if err := p.pin(task, owner, pin.place, set); err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) pin(task, owner *graph.Node, place string, set []int) error {
	if len(set) == 0 {
		return fmt.Errorf("%s is pinned to %q, which is not in the cluster (%s): start that worker (or raise --local), or change the pin",
			owner, place, p.names(p.all))
	}
	i := task.Index()
	both := intersect(p.allowed[i], set)
	if len(both) == 0 {
		return fmt.Errorf("%s is pinned to %q, but %s can run only on %s: change the pin", owner, place, task, p.names(p.allowed[i]))
	}
	p.allowed[i], p.pinned[i] = both, place
	return nil
}

// pinsFor leaves out the pins for other labels, and those for the main graph that match nothing in a labelled one.
func pinsFor(g *graph.Graph, pins []Pin) []Pin {
	return slices.DeleteFunc(slices.Clone(pins), func(pin Pin) bool {
		matches := func(n *graph.Node) bool {
			ok, _ := path.Match(pin.Pattern, n.Name()) // planning the main graph reports a bad pattern
			return ok && n.Name() != ""
		}
		return pin.Label != g.Label() && (pin.Label != "" || !slices.ContainsFunc(g.Nodes(), matches))
	})
}

func (p *planner) pinsByNode() ([]nodePin, error) {
	pins := make([]nodePin, p.graph.Len())
	for i, n := range p.graph.Nodes() {
		pins[i] = nodePin{n.Pin(), len(p.opts.Pins)}
	}
	for rank, pin := range slices.Backward(p.opts.Pins) {
		matches := 0
		for i, n := range p.graph.Nodes() {
			ok, err := path.Match(pin.Pattern, n.Name())
			if err != nil {
				return nil, fmt.Errorf("the pattern %q: %w", pin.Pattern, err)
			}
			if !ok || n.Name() == "" {
				continue
			}
			matches++
			pins[i] = nodePin{pin.Place, rank}
			// A catch-all would draw to itself every layer's use of a table such as RoPE's.
			if rank > 0 && pin.Pattern == "*" && p.isSharedTable(n) {
				pins[i].place = ""
			}
		}
		if matches == 0 {
			return nil, fmt.Errorf("the pattern %q matches no tensor: it must match a whole name, with * for any text", pin.Pattern)
		}
	}
	return pins, nil
}

// isSharedTable reports whether n is a small weight that several tasks read, and
// that is therefore copied to each of their devices.
func (p *planner) isSharedTable(n *graph.Node) bool {
	return n.Resident() && n.Op() != graph.OpState && n.MaxBytes() < largeWeight && len(p.readers[n.Index()]) > 1
}

func (p *planner) readsOnlySharedTables(task *graph.Node) bool {
	for r := range p.residents(task) {
		if !p.isSharedTable(r) {
			return false
		}
	}
	return true
}

// resolve lists the devices that a place stands for.
func (p *planner) resolve(place string) []int {
	var workers []string
	for _, d := range p.table {
		if !slices.Contains(workers, d.Worker) {
			workers = append(workers, d.Worker)
		}
	}
	onWorker := func(d Device, name string) bool {
		return strings.EqualFold(d.Worker, name) || name == "#"+strconv.Itoa(slices.Index(workers, d.Worker))
	}
	isDevice := func(d Device, name string) bool {
		return strings.EqualFold(d.Name, name) || strings.EqualFold(d.Kind, name)
	}
	if worker, device, both := strings.Cut(place, "/"); both {
		return p.where(func(d Device) bool { return onWorker(d, worker) && isDevice(d, device) })
	}
	return p.where(func(d Device) bool { return onWorker(d, place) || isDevice(d, place) })
}

func (p *planner) where(keep func(Device) bool) []int {
	return slices.DeleteFunc(slices.Clone(p.all), func(d int) bool { return !keep(p.table[d]) })
}

func intersect(a, b []int) []int {
	return slices.DeleteFunc(slices.Clone(a), func(d int) bool { return !slices.Contains(b, d) })
}

const largeWeight = 1 << 20

// tieWriters gives one leader to tasks that must share a device: all that touch
// the same state, and a task with the copy that it changes in place.
func (p *planner) tieWriters() error {
	for _, task := range p.tasks {
		p.leader[task.Index()] = task
	}
	for _, task := range p.tasks {
		for r := range p.residents(task) {
			if r.Op() == graph.OpState || p.thrifty && r.MaxBytes() >= largeWeight {
				p.tie(task, p.readers[r.Index()][0])
			}
		}
		if written := task.Written(); written != nil && isTask(p.base[written.Index()]) {
			p.tie(task, p.base[written.Index()])
		}
	}
	for _, task := range p.tasks {
		leader := p.leaderOf(task)
		if leader == task {
			continue
		}
		i, first := task.Index(), leader.Index()
		if p.allowed[first] = intersect(p.allowed[first], p.allowed[i]); len(p.allowed[first]) == 0 {
			return fmt.Errorf("%s and %s use the same state, and no device may run both: change their pins", leader, task)
		}
		if p.pinned[first] == "" {
			p.pinned[first] = p.pinned[i]
		}
	}
	return nil
}

func (p *planner) tie(a, b *graph.Node) {
	a, b = p.leaderOf(a), p.leaderOf(b)
	if a.Index() < b.Index() {
		a, b = b, a
	}
	p.leader[a.Index()] = b
}

func (p *planner) leaderOf(task *graph.Node) *graph.Node {
	leader := task
	for p.leader[leader.Index()] != leader {
		leader = p.leader[leader.Index()]
	}
	p.leader[task.Index()] = leader
	return leader
}
