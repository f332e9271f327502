package cpu

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu/internal/matmul"
	"github.com/weft/weft/graph"
)

// compiler turns a graph into a program's steps.
type compiler struct {
	*program
	memoryOf            [][]byte  // by the index of a root
	regionOf            []*region // by the index of a weight or state
	pagerOf             []*pager  // by the index of a weight
	written             []bool    // by the index of a root: some node changes it in place
	geometries          map[geometry]*layout
	angles              map[anglesKey]*angles
	workSize, tableSize int
	turnBegan           time.Time
}

// Prepare readies g, and repacks the weights that it only multiplies by.
func (d *Device) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	if err := devices.Check(devices.Info{Name: "cpu", Ops: supportedOps(), Features: graph.Features()}, g, placed); err != nil {
		return nil, err
	}
	c := &compiler{
		program:    &program{device: d, vector: d.vector, graph: g, idle: make(chan struct{}, 1)},
		memoryOf:   make([][]byte, g.Len()),
		regionOf:   make([]*region, g.Len()),
		pagerOf:    make([]*pager, g.Len()),
		written:    make([]bool, g.Len()),
		geometries: map[geometry]*layout{},
		angles:     map[anglesKey]*angles{},
	}
	// Preparing counts as a run, so that nothing is freed under it.
	if err := c.begin(); err != nil {
		return nil, err
	}
	err := c.compile(placed)
	c.end()
	c.idle <- struct{}{}
	if err != nil {
		c.Free()
		return nil, err
	}
	return c.program, nil
}

func (c *compiler) compile(placed map[string]devices.Placement) (err error) {
	arena := c.graph.Arena(cacheLine)
	if c.arena, err = c.reserve(arena.Size); err != nil {
		return err
	}
	reads := c.survey()
	for i, n := range c.graph.Nodes() {
		if n.Resident() {
			if err := c.place(n, placed[n.Name()], reads[i]); err != nil {
				return fmt.Errorf("%s: %w", n, err)
			}
		} else if n.Root() == n {
			c.memoryOf[i] = c.arena[arena.Offsets[i]:][:n.MaxBytes()]
		}
	}
	c.giveTurn()
	for _, n := range c.graph.Nodes() {
		c.addStep(n)
	}
	c.firstWeights = weightsAfter(c.steps)
	for i, s := range c.steps {
		if k, ok := s.kernel.(*input); ok {
			k.weights = weightsAfter(c.steps[i:])
		}
	}
	if c.shared, err = c.reserve(int64(c.tableSize + c.workSize)); err != nil {
		return err
	}
	c.table, c.work = c.shared[:c.tableSize], c.shared[c.tableSize:]
	c.size += int64(len(c.arena) + len(c.shared))
	return nil
}

func (c *compiler) reserve(size int64) ([]byte, error) {
	c.device.mu.Lock()
	defer c.device.mu.Unlock()
	return c.device.reserve(size)
}

// reads tells how a graph reads a node.
type reads struct{ multiplied, plainly bool }

func (c *compiler) survey() []reads {
	all := make([]reads, c.graph.Len())
	for _, n := range c.graph.Nodes() {
		for i, operand := range n.Operands() {
			switch r := &all[operand.Index()]; {
			case i == 0 && (n.Op() == graph.OpMatMul || n.Op() == graph.OpMatMulExperts):
				r.multiplied = true
			case i > 0 || n.Op() != graph.OpGetRows:
				r.plainly = true
			}
		}
		if written := n.Written(); written != nil {
			c.written[written.Root().Index()] = true
		}
	}
	return all
}

func (c *compiler) place(n *graph.Node, at devices.Placement, r reads) error {
	b, ok := at.Buffer.(*buffer)
	if !ok || b.device != c.device {
		return errors.New("its buffer belongs to another device")
	}
	if n.Op() == graph.OpState && b.sealed.Load() {
		return devices.ErrSealed
	}
	if err := c.attach(b); err != nil {
		return err
	}
	u := usage{extent: extent{int(at.Offset), int(at.Offset + n.MaxBytes())}}
	// A stack of matrices packs as one, if no tile would hold rows of two.
	if n.Op() == graph.OpWeight && !r.plainly && (n.Shape().Rank() <= 2 || n.Shape()[1]%matmul.RowStep == 0) {
		u.matrix, u.typ, u.cols = true, n.Type(), int(n.Shape()[0])
	}
	if err := c.keepTurn(); err != nil {
		return err
	}
	if n.Paged() || b.pager != nil {
		c.pagerOf[n.Index()] = b.pager
		return b.pager.serve(n)
	}
	pack := u.matrix && r.multiplied
	if b.clashes(u, pack) {
		var err error
		if b, err = c.copyOf(b, u.extent); err != nil {
			return err
		}
		u.extent = extent{0, len(b.data)}
	}
	region := b.claim(u, pack)
	c.regions = append(c.regions, region)
	c.regionOf[n.Index()], c.memoryOf[n.Index()] = region, b.data[u.start:u.end]
	return nil
}

// keepTurn holds the turn for many weights at a time: queueing behind a run for
// each of thousands would take minutes.
func (c *compiler) keepTurn() error {
	if c.hasTurn && time.Since(c.turnBegan) < 10*timeSlice {
		return nil
	}
	c.giveTurn()
	err := c.device.turns.take(context.Background())
	c.hasTurn, c.turnBegan = err == nil, time.Now()
	return err
}

func (c *compiler) attach(b *buffer) error {
	c.device.mu.Lock()
	defer c.device.mu.Unlock()
	if b.freed {
		return errBufferFreed
	}
	b.programs[c.program] = struct{}{}
	c.buffers = append(c.buffers, b)
	return nil
}

func (c *compiler) addStep(n *graph.Node) {
	s := step{nodes: []*graph.Node{n}}
	switch {
	case n.Op() == graph.OpInput:
		s.kernel, s.port = &input{program: c.program, node: n, out: c.tensor(n)}, true
	case n.Op() == graph.OpOutput:
		s.kernel, s.port = compileOutput(c, n), true
	case n.Op().Family() == graph.Compute:
		s.kernel, s.result = operations[n.Op()].compile(c, n), c.tensor(n).layout
	default:
		return
	}
	if s.kernel != nil {
		c.steps = append(c.steps, s)
		return
	}
	last := &c.steps[len(c.steps)-1] // which has taken the node on
	last.nodes = append(last.nodes, n)
}

func (c *compiler) tensor(n *graph.Node) tensor {
	g := geometry{n.Type(), n.Shape(), n.Strides()}
	l := c.geometries[g]
	if l == nil {
		l = &layout{geometry: g}
		c.geometries[g], c.layouts = l, append(c.layouts, l)
	}
	if n.Paged() {
		return tensor{layout: l}
	}
	counts, span := g.shape.Max(), g.typ.BlockBytes()
	counts[0] /= g.typ.BlockLen()
	for axis, count := range counts {
		span += (count - 1) * g.strides[axis]
	}
	return tensor{l, c.memoryOf[n.Root().Index()][n.Offset():][:span:span]}
}

// operand is the zero tensor if n has no operand i.
func (c *compiler) operand(n *graph.Node, i int) tensor {
	if i >= len(n.Operands()) {
		return tensor{}
	}
	return c.tensor(n.Operands()[i])
}

// needWork makes the work buffer, which steps use in turn, at least this large.
func (c *compiler) needWork(size int) { c.workSize = max(c.workSize, size) }

// most is the greatest length of an axis.
func (l *layout) most(axis int) int { return int(l.shape[axis].Max()) }
