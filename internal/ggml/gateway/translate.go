package gateway

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

// A ggml graph writes in place, and its results take turns in one buffer. Here
// each tensor that owns memory becomes a value instead, and weft lays those out
// anew. What would be left in the client's buffers at the end is written back.

// translation is a graph, and how its tensors map to a client's buffers.
type translation struct {
	graph   *graph.Graph          // nil if there is nothing to compute
	feed    map[string]graph.Data // the inputs that never change
	inputs  []binding
	placed  []binding // weights and state
	needed  []region  // the placed tensors whose bytes matter before a run
	written []region  // the state
	outputs []region  // in the graph's order
	// scratches is state that only the graph uses, by name, at offsets in a buffer of its own.
	scratches    map[string]int64
	scratchBytes int64
}

// binding gives a region a name in the graph.
type binding struct {
	name string
	region
}

// translator keeps its first error, as its builder does.
type translator struct {
	translation
	target
	b   *graph.Builder
	err error

	names                     int
	inputBytes, constantBytes int64
	results                   map[*buffer]extents // where nodes put tensors of their own
	writes                    []*tensor           // roots that are not state, as they are written
	products                  map[*tensor][]*node // the MUL_MATs to come, by their activations
	made                      map[recipe]*graph.Tensor
	constants                 map[string]*graph.Tensor
}

func translate(g *wire.Graph, to target) (*translation, error) {
	nodes, err := resolve(g, to)
	if err != nil || len(nodes) == 0 {
		return &translation{}, err
	}
	t := &translator{
		translation: translation{feed: map[string]graph.Data{}, scratches: map[string]int64{}}, target: to, b: graph.NewBuilder(),
		results: map[*buffer]extents{}, products: map[*tensor][]*node{}, made: map[recipe]*graph.Tensor{}, constants: map[string]*graph.Tensor{},
	}
	if err := checkAliases(nodes); err != nil {
		return nil, err
	}
	t.survey(nodes)
	for _, n := range nodes {
		if x := n.lower(t, n); x != nil && !t.failed() {
			t.store(n.tensor, x)
		}
		if t.failed() {
			return nil, fmt.Errorf("%s: %w", n, t.err)
		}
	}
	if t.writeBack(); t.failed() {
		return nil, t.err
	}
	t.graph, err = t.b.Build()
	return &t.translation, err
}

// write is the bytes that a node has left in a root.
type write struct {
	extent
	root *tensor
}

// checkAliases refuses a graph that reads through one root what it wrote through
// another. ggml's allocator makes none, and separate values would not see the write.
func checkAliases(nodes []*node) error {
	latest := map[*buffer][]write{} // sorted, and none overlap
	for _, n := range nodes {
		for _, source := range n.sources {
			if source == nil {
				continue
			}
			from, to := overlapping(latest[source.buffer], source.extent)
			for _, w := range latest[source.buffer][from:to] {
				if w.root != source.root {
					return fmt.Errorf("%s: %w", n, unsupported("reading %q after writing %q, which shares its memory without being a view of it,", source.Name(), w.root.Name()))
				}
			}
		}
		// The whole root is marked, which keeps one entry for a root that is written in many parts.
		writes, whole := latest[n.buffer], n.root.extent
		from, to := overlapping(writes, whole)
		parts := []write{{whole, n.root}}
		if from < to && writes[from].start < whole.start {
			parts = slices.Insert(parts, 0, write{extent{writes[from].start, whole.start}, writes[from].root})
		}
		if from < to && writes[to-1].end > whole.end {
			parts = append(parts, write{extent{whole.end, writes[to-1].end}, writes[to-1].root})
		}
		latest[n.buffer] = slices.Replace(writes, from, to, parts...)
	}
	return nil
}

// fail returns a stand-in, so that a lowering can go on or return at once.
func (t *translator) fail(err error) *graph.Tensor {
	if !t.failed() {
		t.err = err
	}
	return t.b.Input("", graph.F32) // which stops the builder as well
}

func (t *translator) failed() bool {
	if t.err == nil {
		t.err = t.b.Err()
	}
	return t.err != nil
}

func (t *translator) supports(op graph.Op) bool { return len(t.info.Ops[op]) > 0 }

func (t *translator) newName() string {
	t.names++
	return strconv.Itoa(t.names)
}

// survey learns what each root is for.
func (t *translator) survey(nodes []*node) {
	for _, n := range nodes {
		for _, source := range n.sources {
			if source != nil {
				source.root.wanted = source.root.Flags&wire.FlagOutput != 0 || source.Flags&wire.FlagOutput != 0
			}
		}
		if n.root.wanted = true; n.root == n.tensor {
			n.computed = true
			t.results[n.buffer] = t.results[n.buffer].with(n.extent)
		} else {
			n.root.changed = true
		}
		if n.function == "MUL_MAT" {
			t.products[n.sources[1]] = append(t.products[n.sources[1]], n)
		}
	}
	for _, n := range nodes {
		root := n.root
		root.state = !root.computed && !t.results[root.buffer].overlaps(root.extent) && writable(root.typ())
	}
}

// declare brings in a root whose value was there before the graph.
func (t *translator) declare(root *tensor) *graph.Tensor {
	at, shape := binding{t.newName(), root.region}, root.memoryShape()
	results := t.results[root.buffer]
	switch {
	case root.computed:
		return t.fail(fmt.Errorf("tensor %q is read before it is computed", root.Name()))
	case root.size()%root.typ().BlockBytes() != 0:
		return t.fail(fmt.Errorf("the strides of tensor %q are not whole %s blocks", root.Name(), root.Type))
	case root.state:
		t.needed = append(t.needed, at.region)
		return t.declareState(root)
	case root.changed, results.overlaps(root.extent), len(results) > 0 && root.buffer.held.covers(root.extent):
		// Either the graph writes over it, or it was just set beside the results.
		if t.inputBytes += root.size(); t.inputBytes > maxInputs {
			return t.fail(fmt.Errorf("the graph's inputs are beyond the limit of %d MiB", maxInputs>>20))
		}
		t.inputs = append(t.inputs, at)
		return t.b.Input(at.name, root.typ(), shape[:]...)
	}
	t.placed, t.needed = append(t.placed, at), append(t.needed, at.region)
	return t.b.Weight(at.name, nil, root.typ(), shape[:]...)
}

func (t *translator) declareState(root *tensor) *graph.Tensor {
	at, shape := binding{t.newName(), root.region}, root.memoryShape()
	t.placed, t.written = append(t.placed, at), append(t.written, at.region)
	return t.b.State(at.name, root.typ(), shape[:]...)
}

// scratch is F32 state for an operation that works in place. Nodes that need one
// shape share it, so each must be done with it before the next.
func (t *translator) scratch(shape graph.Shape) *graph.Tensor {
	return t.once(recipe{op: graph.OpState, shape: shape}, func() *graph.Tensor {
		name := t.newName()
		t.scratches[name] = t.scratchBytes
		t.scratchBytes += (shape.Max().Bytes(graph.F32) + alignment - 1) / alignment * alignment
		return t.b.State(name, graph.F32, shape[:]...)
	})
}

// writeBack saves each result that no later one has overwritten. Those that the
// client is likely to read come back with the run, and the rest stay on the worker.
func (t *translator) writeBack() {
	overwritten := map[*buffer]extents{}
	var outputBytes int64
	for _, root := range slices.Backward(t.writes) {
		survives := !overwritten[root.buffer].overlaps(root.extent)
		overwritten[root.buffer] = overwritten[root.buffer].with(root.extent)
		fits := outputBytes+root.size() <= maxOutputs
		switch {
		case !survives:
		case isFloat(root.typ()) && (!root.wanted || !fits):
			rows := graph.Shape{root.value.Shape()[0], graph.Dim(root.value.Shape().Max().Rows()), 1, 1}
			t.setRows(reshape(t.declareState(root), rows), reshape(root.value, rows), t.sequence(int64(rows[1])))
		case fits:
			outputBytes += root.size()
			t.outputs = append(t.outputs, root.region)
			t.b.Output(t.newName(), root.value)
		default:
			t.fail(fmt.Errorf("the graph's results that are not floats are beyond the limit of %d MiB", maxOutputs>>20))
		}
	}
}
