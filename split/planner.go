package split

import (
	"slices"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

const unplaced = -1

// planner holds the working state of one attempt. Devices are indices into
// table, and the slices after it are indexed by node.
//
// Only tasks are placed: nodes that compute, and outputs. Leaves and aliases
// are made again wherever they are read. A task that reads a weight or state is
// an anchor.
type planner struct {
	graph   *graph.Graph
	opts    Options
	table   []Device
	all     []int
	ones    []int64 // every parameter at 1: the run that a hop delays most
	scratch int64
	stores  []store
	// thrifty keeps one copy of a large weight that distant tasks read, such as a
	// tied embedding, and brings them to it.
	thrifty bool

	tasks   []*graph.Node
	base    []*graph.Node   // the node under any aliases
	readers [][]*graph.Node // of a task: the tasks that read it
	leader  []*graph.Node   // of a task: the first task that it must share a device with
	allowed [][]int
	pinned  []string
	device  []int
	why     []string
}

// store tracks the weights and state given to one device.
type store struct {
	held map[*graph.Node]bool
	used int64
}

func newPlanner(g *graph.Graph, table []Device, opts Options) *planner {
	n := g.Len()
	p := &planner{
		graph: g, opts: opts, table: table,
		ones: slices.Repeat([]int64{1}, len(g.Params())),
		base: make([]*graph.Node, n), readers: make([][]*graph.Node, n), leader: make([]*graph.Node, n),
		allowed: make([][]int, n), pinned: make([]string, n),
		device: slices.Repeat([]int{unplaced}, n), why: make([]string, n),
	}
	for d := range table {
		p.all = append(p.all, d)
		p.stores = append(p.stores, store{held: map[*graph.Node]bool{}})
	}
	for i, node := range g.Nodes() {
		p.base[i] = node
		if node.Op().Family() == graph.Alias {
			p.base[i] = p.base[node.Operands()[0].Index()]
		}
		if isTask(node) {
			p.tasks = append(p.tasks, node)
			for _, operand := range node.Operands() {
				base := p.base[operand.Index()].Index()
				p.readers[base] = append(p.readers[base], node)
			}
		}
	}
	return p
}

func isTask(n *graph.Node) bool {
	return n.Op().Family() == graph.Compute || n.Op().Family() == graph.Sink
}

// scratchFor allows half the arena again for work buffers, which mostly hold
// activations in 8 or 16 bits.
func scratchFor(g *graph.Graph) int64 { return g.Arena(2*devices.Alignment).Size * 3 / 2 }

// residents yields the weights and state that a task reads.
func (p *planner) residents(task *graph.Node) func(yield func(*graph.Node) bool) {
	return func(yield func(*graph.Node) bool) {
		for _, operand := range task.Operands() {
			if base := p.base[operand.Index()]; base.Resident() && !yield(base) {
				return
			}
		}
	}
}

func (p *planner) isAnchor(task *graph.Node) bool {
	for range p.residents(task) {
		return true
	}
	return false
}

// room is the memory left on d for weights and state.
func (p *planner) room(d int) int64 {
	return p.table[d].FreeMemory - p.table[d].Reserve - p.scratch - p.stores[d].used
}

// extra is the memory that task would add to d.
func (p *planner) extra(task *graph.Node, d int) (bytes int64) {
	for r := range p.residents(task) {
		if !p.stores[d].held[r] {
			bytes += r.HeldBytes()
		}
	}
	return bytes
}

func (p *planner) put(task *graph.Node, d int, why string) {
	p.device[task.Index()], p.why[task.Index()] = d, why
	s := &p.stores[d]
	for r := range p.residents(task) {
		if !s.held[r] {
			s.held[r] = true
			s.used += r.HeldBytes()
		}
	}
}

func (p *planner) permits(task *graph.Node, d int) bool {
	_, found := slices.BinarySearch(p.allowed[task.Index()], d)
	return found
}

// width is the size of a tensor in the smallest run.
func (p *planner) width(n *graph.Node) int64 { return n.Shape().At(p.ones).Bytes(n.Type()) }
