package devices

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/weft/weft/graph"
)

// Device is a processor and its memory. Its methods, and those of its buffers
// and programs, are safe for concurrent use.
type Device interface {
	// Info describes the device, with its free memory as of now.
	Info() Info
	// Alloc returns a buffer of zeros, or an error that matches ErrOutOfMemory.
	Alloc(size int64) (Buffer, error)
	// Prepare readies g. Each of g's weights and state must be placed, by name,
	// in a buffer of this device, and already hold its value.
	Prepare(g *graph.Graph, placed map[string]Placement) (Program, error)
	// Close frees all that the device holds.
	Close() error
}

// Buffer is memory on a device. It always reads back as it was written, whatever
// form the device keeps a weight in. Access outside it is an error.
type Buffer interface {
	io.ReaderAt
	io.WriterAt
	// Size is the bytes that Alloc was asked for.
	Size() int64
	// Free releases the memory once no program is computing with it. After that,
	// using the buffer or a program placed in it gives ErrFreed.
	Free()
}

// Placement is where a densely packed tensor starts. The offset is a multiple
// of [Alignment].
type Placement struct {
	Buffer Buffer
	Offset int64
}

// Alignment divides the offset of every [Placement].
const Alignment = 32

// Program is a prepared graph.
type Program interface {
	// WorkSize is the device memory that the program holds, apart from its
	// weights and state.
	WorkSize() int64
	// Compute runs the nodes in order with the given parameter values, skipping
	// those that are empty, and calls ports for every input and output, empty or
	// not. It returns ctx's error if ctx ends first. Calls take turns. While a
	// port blocks, the device is free for other programs.
	Compute(ctx context.Context, params []int64, ports Ports) error
	// Free waits for a Compute in progress and releases the program's memory.
	// After that, Compute gives ErrFreed.
	Free()
}

// Warmer is a further interface that a [Program] may have, to use the time in which it waits for an input.
type Warmer interface {
	// Warm brings a little of what the run reads next into the caches, in some microseconds.
	// Only the goroutine that calls Compute may call it: from [Ports.Receive], or between runs.
	Warm()
}

// Ports carries a run's inputs and outputs, densely packed for the run's
// extents. It is called in the order of the graph's nodes, since an input may
// depend on an earlier output. An error from it ends the run and is returned by Compute.
type Ports interface {
	// Receive returns an input's bytes, which stay valid until the run ends.
	Receive(input *graph.Node) ([]byte, error)
	// Send takes an output's bytes, which are valid only during the call.
	Send(output *graph.Node, data []byte) error
}

// Timer is a further interface that [Ports] may have. A device that can time its
// nodes then reports them; the CPU does. Runs with other ports pay nothing for it.
type Timer interface {
	// Computed tells when some nodes, which ran as one, began and ended. It is
	// called in order, from the goroutine of Compute, and holds up the device
	// until it returns. nodes stays valid, and must not be changed.
	Computed(nodes []*graph.Node, start, end time.Time)
}

// Errors that a device's errors match, with [errors.Is].
var (
	// ErrOutOfMemory means that a buffer or a program does not fit.
	ErrOutOfMemory = errors.New("out of memory")
	// ErrFreed means that a buffer, a program or a buffer that it uses was freed.
	ErrFreed = errors.New("its memory was freed")
	// ErrIndex means that a run met an index out of range. The program still works,
	// but the run may have changed some state.
	ErrIndex = errors.New("an index is out of range")
	// ErrUnsupported means that a graph needs what [Info.Ops] or [Info.Features] does not list.
	ErrUnsupported = errors.New("not supported by the device")
	// ErrLost means that the device, and all that it held, can no longer be used.
	ErrLost = errors.New("the device was lost")
)

// Info is what a device advertises.
type Info struct {
	Name        string `json:"name"`        // unique on its machine: "cpu", "cuda:0"
	Kind        string `json:"kind"`        // "cpu", "cuda"
	Description string `json:"description"` // for people, such as the hardware's model
	// Tier names the kernels in use, such as "avx2" or "sm_90".
	Tier       string `json:"tier"`
	Threads    int    `json:"threads,omitempty"` // of the host's processor that compute
	Memory     int64  `json:"memory_bytes"`
	FreeMemory int64  `json:"free_memory_bytes"` // the planner may fill all of it
	// Unified says that a device other than the CPU uses the host's memory, as an
	// integrated GPU does. A worker then divides that memory between them.
	Unified bool `json:"unified_memory,omitempty"`
	// Ops holds, for each operation of the graph.Compute family that the device
	// runs, the types that it takes: see [OperandType].
	Ops map[graph.Op][]graph.Type `json:"ops"`
	// Features lists the options of those operations that the device has too.
	Features []graph.Feature `json:"features,omitempty"`
}

// Supports reports whether the device can hold or compute n.
func (i Info) Supports(n *graph.Node) bool {
	return i.Lacks(n) == ""
}

// Lacks names what the device lacks to compute n, such as "matmul on q4_0" or
// "attention.sinks". It is empty if the device supports n.
func (i Info) Lacks(n *graph.Node) string {
	if n.Op().Family() != graph.Compute {
		return ""
	}
	if t := OperandType(n); !slices.Contains(i.Ops[n.Op()], t) {
		return string(n.Op()) + " on " + t.String()
	}
	for _, feature := range n.Features() {
		if !slices.Contains(i.Features, feature) {
			return string(feature)
		}
	}
	return ""
}

// OperandType is the type that [Info.Ops] must list for a node of the
// graph.Compute family: that of a cache of keys, or else of the first operand.
func OperandType(n *graph.Node) graph.Type {
	switch n.Op() {
	case graph.OpAttention:
		return n.AttentionOperand(graph.AttentionCache).Type()
	case graph.OpIndexer, graph.OpSparseAttention:
		return n.Operands()[graph.PagedCache].Type()
	default:
		return n.Operands()[0].Type()
	}
}
