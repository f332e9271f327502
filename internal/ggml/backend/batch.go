package backend

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/ggml/wire"
)

const (
	// firstEffort is the arithmetic after which a server must answer, until it has shown
	// that it is fast. It is silent while it computes, so only its answers tell a long run
	// from a hung server.
	firstEffort = 1 << 30
	// A server that answers within this share of its patience gets twice as much next time.
	quickShare = 30
	// maxTensors bounds the size of one request.
	maxTensors = 1 << 15
)

// batch gathers ggml's nodes, and sends them as one graph when it must. It keeps
// its first error, and sends nothing after that.
type batch struct {
	*program
	// measured, if not nil, makes this a dry run, which sends no graph and finds the room that runs need.
	measured *room
	err      error
	pending  wire.Graph
	ids      map[view]uint64 // of the tensors in pending
	busy     time.Time       // since when the server may be computing, or zero
	effort   int64           // since the server last answered
}

// params are a ggml node's constants.
type params = [16]int32

func float(x float32) int32 { return int32(math.Float32bits(x)) }

// sumInF32 asks a GPU for sums that cannot overflow where a CPU's would not.
const sumInF32 = 10

func (b *batch) dry() bool { return b.measured != nil }

func (b *batch) fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

// refuse fails a dry run, so that the graph is turned away when it is prepared.
func (b *batch) refuse(what string) {
	b.fail(fmt.Errorf("%s is %w %s: use a device of another kind", what, devices.ErrUnsupported, b.device.name))
}

func (b *batch) talk(converse func(*wire.Client) error) {
	if b.err == nil && !b.dry() {
		b.err = b.device.talk(b.buffers, converse)
	}
}

// emit adds a node that has no constants.
func (b *batch) emit(function wire.Op, out view, in ...view) {
	b.emitWith(function, params{}, out, in...)
}

// overrunning lists the functions for which some back ends work in the memory after the result.
var overrunning = []wire.Op{"FLASH_ATTN_EXT", "MUL_MAT_ID", "ARGSORT", "TOP_K"}

func (b *batch) emitWith(function wire.Op, constants params, out view, in ...view) {
	if out.shape.Elements() == 0 {
		return
	}
	result := out
	if b.room.overruns[function] > 0 {
		result = packedAt(b.overrun, out.typ, out.shape[:]...)
	}
	node := result.describe()
	node.Params, node.Flags = constants, wire.FlagCompute
	known := b.device.version.SetFunction(&node, function)
	if b.dry() {
		b.vet(function, known, node, append([]view{out}, in...))
		return
	}
	for i, operand := range in {
		if node.Sources[i] = b.ids[operand]; node.Sources[i] == 0 {
			node.Sources[i] = b.add(operand, operand.describe())
		}
	}
	b.pending.Nodes = append(b.pending.Nodes, b.add(result, node))
	if result != out {
		b.copy(out, result)
	}
	if b.effort += out.shape.Elements(); b.effort > b.device.effort.Load() || len(b.pending.Tensors) > maxTensors {
		b.pace()
	}
}

// vet checks a dry run's node, whose views are its result and then its operands, and asks how far it overruns.
func (b *batch) vet(function wire.Op, known bool, node wire.Tensor, views []view) {
	if !known {
		b.refuse(fmt.Sprintf("ggml's %s, which version %s of its protocol lacks,", function, b.device.version))
	} else if slices.ContainsFunc(views, func(v view) bool { return !v.describable() }) {
		b.refuse("a stride of 4 GiB or more")
	}
	if b.err != nil || !slices.Contains(overrunning, function) {
		return
	}
	request := wire.AllocSize{Device: serverDevice, Tensor: node}
	request.Tensor.ID, request.Tensor.Buffer = 1, 0
	for i, operand := range views[1:] {
		request.Sources[i] = operand.describe()
		request.Sources[i].ID, request.Sources[i].Buffer = uint64(i+2), 0
	}
	var size uint64
	b.err = b.device.talk(nil, func(c *wire.Client) (err error) {
		size, err = c.AllocSize(request)
		return err
	})
	b.measured.noteOverrun(function, views[0].span(), int64(min(size, mostMemory)))
}

func (b *batch) add(v view, t wire.Tensor) uint64 {
	t.ID = uint64(len(b.pending.Tensors) + 1)
	b.ids[v], b.pending.Tensors = t.ID, append(b.pending.Tensors, t)
	return t.ID
}

// readOnce says that only the next node reads the last one, which lets a back end fuse the two.
func (b *batch) readOnce() {
	if n := len(b.pending.Tensors); n > 0 {
		b.pending.Tensors[n-1].Uses = 1
	}
}

func (b *batch) copy(to, from view) { b.emit("CPY", to, from, to) }

func (b *batch) fill(out view, value float32) { b.emitWith("FILL", params{float(value)}, out, out) }

func (b *batch) scale(out, x view, scale, bias float32) {
	b.emitWith("SCALE", params{float(scale), float(bias)}, out, x)
}

func (b *batch) clamp(out, x view, low, high float32) {
	b.emitWith("CLAMP", params{float(low), float(high)}, out, x)
}

func (b *batch) softmax(out, x view) { b.emitWith("SOFT_MAX", params{float(1)}, out, x) }

func (b *batch) multiply(out, w, x view) {
	b.effort += 2 * out.shape.Elements() * w.shape[0]
	b.emitWith("MUL_MAT", params{sumInF32}, out, w, x)
}

// send starts the pending nodes. Decoding mostly repeats a graph, which the server keeps.
func (b *batch) send() {
	if len(b.pending.Nodes) == 0 {
		return
	}
	b.talk(func(c *wire.Client) (err error) {
		if last := &b.device.last; last.Device == b.pending.Device && slices.Equal(last.Tensors, b.pending.Tensors) {
			err = c.Recompute(last.Device)
		} else {
			b.device.conn.extra = b.device.conn.compiling
			err = c.Compute(b.pending.Encode())
			*last, b.pending = b.pending, *last
		}
		if err != nil {
			return err
		}
		return c.Flush()
	})
	b.restart()
	if b.busy.IsZero() {
		b.busy = time.Now()
	}
}

// restart empties pending, and keeps its memory.
func (b *batch) restart() {
	b.pending = wire.Graph{Device: serverDevice, Nodes: b.pending.Nodes[:0], Tensors: b.pending.Tensors[:0]}
	clear(b.ids)
}

// wait returns once the server has computed every node so far.
func (b *batch) wait() {
	if b.send(); !b.busy.IsZero() {
		b.talk(func(c *wire.Client) error {
			_, err := c.Devices() // any request with a reply will do
			return err
		})
	}
	b.answered()
}

// answered notes a reply, which comes after all that was sent has been computed.
func (b *batch) answered() {
	if b.busy = (time.Time{}); len(b.pending.Nodes) == 0 {
		b.effort = 0
	}
}

// pace waits for the server, and lets a fast one go on for longer next time.
func (b *batch) pace() {
	b.send()
	since, limit := b.busy, b.device.effort.Load()
	full := b.effort > limit
	if b.wait(); full && b.err == nil && time.Since(since) < b.device.conn.patience/quickShare {
		b.device.effort.Store(2 * limit)
	}
}
