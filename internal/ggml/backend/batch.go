package backend

import (
	"math"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

const (
	// maxEffort is the arithmetic after which the server must answer. It is silent
	// while it computes, so only this tells a long run from a hung server.
	maxEffort = 1 << 35
	// maxTensors bounds the size of one request.
	maxTensors = 1 << 14
)

// batch gathers ggml's nodes, and sends them as one graph when it must. It keeps
// its first error, and sends nothing after that.
type batch struct {
	*program
	err     error
	pending wire.Graph
	ids     map[view]uint64 // of the tensors in pending
	busy    bool            // the server may still be computing
	effort  int64           // since the server last answered

	tablesUsed int64
	uploaded   map[*table]place
}

// table is data that the host works out for a run's nodes to read.
type table struct {
	graph.Data
}

// params are a ggml node's constants.
type params = [16]int32

func float(x float32) int32 { return int32(math.Float32bits(x)) }

func (b *batch) fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

func (b *batch) talk(converse func(*wire.Client) error) {
	if b.err == nil {
		b.err = b.device.talk(b.buffers, converse)
	}
}

// emit adds a node that has no constants.
func (b *batch) emit(function wire.Op, out view, in ...view) {
	b.emitWith(function, params{}, out, in...)
}

func (b *batch) emitWith(function wire.Op, constants params, out view, in ...view) {
	node := out.describe(0)
	node.Params, node.Flags = constants, wire.FlagCompute
	b.device.version.SetFunction(&node, function) // every version has those of the rules
	for i, operand := range in {
		if b.ids[operand] == 0 {
			b.add(operand, operand.describe(0))
		}
		node.Sources[i] = b.ids[operand]
	}
	b.pending.Nodes = append(b.pending.Nodes, b.add(out, node))
	if b.effort += out.shape.Elements(); b.effort > maxEffort || len(b.pending.Tensors) > maxTensors {
		b.wait()
	}
}

func (b *batch) add(v view, t wire.Tensor) uint64 {
	t.ID = uint64(len(b.pending.Tensors) + 1)
	b.ids[v], b.pending.Tensors = t.ID, append(b.pending.Tensors, t)
	return t.ID
}

func (b *batch) copy(to, from view) { b.emit("CPY", to, from, to) }

// send starts the pending nodes. Decoding mostly repeats a graph, which the server keeps.
func (b *batch) send() {
	if len(b.pending.Nodes) == 0 {
		return
	}
	b.talk(func(c *wire.Client) (err error) {
		if last := &b.device.last; slices.Equal(last.Tensors, b.pending.Tensors) {
			err = c.Recompute(serverDevice)
		} else {
			*last, err = b.pending, c.Compute(b.pending.Encode())
		}
		if err != nil {
			return err
		}
		return c.Flush()
	})
	b.pending, b.busy = wire.Graph{Device: serverDevice}, true
	clear(b.ids)
}

// wait returns once the server has computed every node so far.
func (b *batch) wait() {
	if b.send(); b.busy {
		b.talk(func(c *wire.Client) error {
			_, err := c.Devices() // any request with a reply will do
			return err
		})
	}
	b.busy, b.effort = false, 0
}

// upload returns a table on the server. It is valid for the next node only.
func (b *batch) upload(t *table) view {
	at, there := b.uploaded[t]
	if !there {
		size := b.device.aligned(int64(len(t.Bytes)))
		if b.tablesUsed+size > b.tableBytes {
			b.send()
			b.tablesUsed = 0
			clear(b.uploaded)
		}
		at = b.tables.plus(b.tablesUsed)
		b.uploaded[t], b.tablesUsed = at, b.tablesUsed+size
		b.talk(func(c *wire.Client) error { return at.write(c, t.Bytes) })
	}
	return packedAt(at, t.Type, t.Shape...)
}
