package worker

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
)

// rawNode is a node on the wire, with no builder to check it.
type rawNode struct {
	Op    graph.Op    `msgpack:"op"`
	Name  string      `msgpack:"name,omitempty"`
	In    []int       `msgpack:"in,omitempty"`
	Attrs graph.Attrs `msgpack:"attrs,omitempty"`
}

// rawGraph makes the last of nodes the output y.
func rawGraph(nodes ...rawNode) []byte {
	return must(msgpack.Marshal(struct {
		Version int       `msgpack:"version"`
		Nodes   []rawNode `msgpack:"nodes"`
	}{1, append(nodes, rawNode{Op: graph.OpOutput, Name: "y", In: []int{len(nodes) - 1}})}))
}

func rawInput(dims ...graph.Dim) rawNode {
	return rawNode{Op: graph.OpInput, Name: "x", Attrs: graph.Attrs{Shape: dims}}
}

func rawView(offset int64, dims []graph.Dim, strides ...int64) []byte {
	return rawGraph(rawInput(12), rawNode{Op: graph.OpView, In: []int{0}, Attrs: graph.Attrs{Offset: offset, Shape: dims, Strides: strides}})
}

func TestAFaultyGraphIsRefusedBeforeItReachesTheDevice(t *testing.T) {
	w := startWorker(t, Config{})
	c := w.client(t)
	check(c.tryPrepare(planOf(rawView(16, []graph.Dim{4, 2}, 4, 16), nil))) // so the rest fail for their faults alone
	relu := func(operand int) rawNode { return rawNode{Op: graph.OpReLU, In: []int{operand}} }
	slice := rawNode{Op: graph.OpSlice, In: []int{0}, Attrs: graph.Attrs{Start: math.MaxInt64, Count: 2}}
	for name, fault := range map[string]struct {
		want    string
		encoded []byte
	}{
		"a view past the end":       {"leaves its tensor", rawView(20, []graph.Dim{4, 2}, 4, 16)},
		"a view before the start":   {"leaves its tensor", rawView(-4, []graph.Dim{2}, 4)},
		"a stride past the end":     {"leaves its tensor", rawView(0, []graph.Dim{4, 2}, 4, 36)},
		"a negative stride":         {"leaves its tensor", rawView(0, []graph.Dim{2}, -4)},
		"a stride on a length of 1": {"leaves its tensor", rawView(0, []graph.Dim{4, 1}, 4, 1<<40)},
		"strides that wrap":         {"leaves its tensor", rawView(0, []graph.Dim{1, 5}, 4, 1<<62)},
		"a slice that wraps":        {"leave axis 0", rawGraph(rawInput(4), slice)},
		"a size that wraps":         {"limit of 256 GiB", rawGraph(rawInput(1<<16, 1<<16, 1<<16, 1<<16))},
		"a negative size":           {"a dimension of -4", rawGraph(rawInput(-4, -4))},
		"a cycle":                   {"does not come before it", rawGraph(rawInput(4), relu(2), relu(1))},
		"a node that reads itself":  {"does not come before it", rawGraph(rawInput(4), relu(1))},
		"a missing operand":         {"got 0 operands", rawGraph(rawNode{Op: graph.OpMatMul})},
		"an unknown operation":      {`unknown operation "fft"`, rawGraph(rawNode{Op: "fft"})},
		"too many nodes":            {"the limit is 131072", rawGraph(make([]rawNode, graph.MaxNodes)...)},
		"no graph":                  {"malformed message", nil},
		"half a graph":              {"malformed message", lookup[:len(lookup)/2]},
	} {
		t.Run(name, func(t *testing.T) {
			w.refusesAtOnce(t, fault.want, func() error { return c.tryPrepare(planOf(fault.encoded, nil)) })
		})
	}
}

func TestAFaultyPlanIsRefusedBeforeItReachesTheDevice(t *testing.T) {
	w := startWorker(t, Config{})
	c := w.client(t)
	for want, spoil := range map[string]func(*protocol.Prepare){
		"0 parts for 1 devices":       func(r *protocol.Prepare) { r.Parts = nil },
		"2 parts for 1 devices":       func(r *protocol.Prepare) { r.Parts = append(r.Parts, r.Parts[0]) },
		`there is no device "cuda:7"`: func(r *protocol.Prepare) { r.Parts[0].Device = "cuda:7" },
		"rank -1 is beyond":           func(r *protocol.Prepare) { r.Rank = protocol.Coordinator },
		"limit of 1024 workers":       func(r *protocol.Prepare) { r.Routes["y"] = []int{maxRanks} },
		`"y" is routed beyond`:        func(r *protocol.Prepare) { r.Routes["y"] = []int{-2} },
	} {
		r := planOf(rawGraph(rawInput(4)), nil)
		spoil(r)
		w.refusesAtOnce(t, want, func() error { return c.tryPrepare(r) })
	}
	r := planOf(rawGraph(rawInput(4)), nil)
	r.Routes["y"] = []int{3}
	wantError(t, c.tryPrepare(r), "no rank 3")
}

func TestPlacementsMustLieInsideTheirBuffersAndLeaveStateAlone(t *testing.T) {
	c := startWorker(t, Config{}).client(t)
	check(c.alloc(1, 256))
	g := encode(func(b *graph.Builder) *graph.Tensor {
		return b.Weight("long", nil, graph.F32, 32).Sum().Add(b.Weight("short", nil, graph.F32, 8)).Add(b.State("state", graph.F32, 8))
	})
	at := func(long, short, state int64) placed {
		return placed{"long": {Handle: 1, Offset: long}, "short": {Handle: 1, Offset: short}, "state": {Handle: 1, Offset: state}}
	}
	check(c.tryPrepare(planOf(g, at(0, 128, 224))))
	check(c.tryPrepare(planOf(g, at(32, 32, 0)))) // tied weights
	for want, faulty := range map[string]placed{
		"at offset 256 leaves its buffer of 256":     at(0, 128, 256),
		"at offset 160 leaves its buffer":            at(160, 0, 32),
		"at offset -32 leaves its buffer":            at(0, 128, -32),
		"at offset 9223372036854775776 leaves":       at(0, 128, math.MaxInt64-31),
		"not a multiple of 32":                       at(0, 128, 164),
		`state "state" overlaps weight "long"`:       at(0, 32, 96),
		"state needs memory of its own":              at(0, 128, 128),
		`weight "long" is not placed`:                nil,
		`"long": this client has no buffer with han`: {"long": {Handle: 2}},
	} {
		wantError(t, c.tryPrepare(planOf(g, faulty)), want)
	}
}

func TestAnIndexOutOfRangeFailsItsRunAndTouchesNothingElse(t *testing.T) {
	const margin, size = 32, 24
	indices := func(b *graph.Builder) *graph.Tensor { return b.Input("i", graph.I32, b.Param("rows", 4)) }
	state := func(b *graph.Builder) *graph.Tensor { return b.State("table", graph.F32, 2, 3) }
	for name, y := range map[string]func(*graph.Builder) *graph.Tensor{
		"get_rows": func(b *graph.Builder) *graph.Tensor { return state(b).GetRows(indices(b)) },
		"gather":   func(b *graph.Builder) *graph.Tensor { return state(b).Reshape(6).Slice(0, 0, 3).Gather(indices(b)) },
		"set_rows": func(b *graph.Builder) *graph.Tensor {
			i, s := indices(b), state(b)
			return s.SetRows(s.Slice(1, 0, 1).Scale(0, 7).View(0, []graph.Dim{2, i.Shape()[0]}, []int64{4, 0}), i)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := startWorker(t, Config{}).client(t)
			check(c.alloc(1, 2*margin+size))
			s := must(c.prepare(planOf(encode(y), placed{"table": {Handle: 1, Offset: margin}})))
			for _, index := range []int32{3, -1, 1 << 29, math.MaxInt32, math.MinInt32} {
				_, err := s.pick(0, index)
				if wantError(t, err, "is not from 0 to 2"); !errors.Is(err, devices.ErrIndex) {
					t.Errorf("index %d: got %v", index, err)
				}
			}
			must(s.pick(0, 2))
			memory := must(c.read(1, 0, 2*margin+size))
			if around := slices.Concat(memory[:margin], memory[margin+size:]); !bytes.Equal(around, make([]byte, 2*margin)) {
				t.Errorf("the bytes around the table are now %x", around)
			}
		})
	}
}

func TestAttentionChecksPositionsSequencesAndPages(t *testing.T) {
	c := startWorker(t, Config{}).client(t)
	check(c.alloc(1, 8*graph.PageSize*2*2))
	s := must(c.prepare(planOf(encode(attend), placed{"cache": {Handle: 1}})))
	run := func(position, sequence, page int32) error {
		s.send(s.start(), graph.Ints([]int32{position, sequence, page}).Bytes)
		return s.failure()
	}
	for _, bad := range [][3]int32{{graph.PageSize, 0, 0}, {-1, 0, 0}, {0, 1, 0}, {0, -1, 0}, {0, 0, 1}, {0, 0, -1}} {
		if err := run(bad[0], bad[1], bad[2]); !errors.Is(err, devices.ErrIndex) {
			t.Errorf("%v: got %v", bad, err)
		}
	}
	check(run(graph.PageSize-1, 0, 0))
}

// attend takes a position, a sequence and a page from the input "i".
func attend(b *graph.Builder) *graph.Tensor {
	i := b.Input("i", graph.I32, 3)
	cache := b.Cache("cache", graph.F16, 8, 1, 1)
	x := cache.Reshape(8*graph.PageSize*2).Slice(0, 0, 8).Copy(graph.F32)
	return b.Attention(graph.Attention{
		Queries: x, Keys: x, Values: x, Cache: cache, Scale: 1,
		Positions: i.Slice(0, 0, 1), Sequences: i.Slice(0, 1, 1), Pages: i.Slice(0, 2, 1),
	})
}
