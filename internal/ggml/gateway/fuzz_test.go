package gateway

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

// bench translates graphs over two buffers, and runs those that translate.
type bench struct {
	device  *cpu.Device
	info    devices.Info
	buffers map[uint64]*buffer
}

const benchBytes = 1 << 16

func newBench(t testing.TB) bench {
	d, err := cpu.New(cpu.Options{Threads: 1})
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return bench{d, d.Info(), map[uint64]*buffer{1: {base: 1 << 20, size: benchBytes}, 2: {base: 2 << 20, size: benchBytes}}}
}

func (b bench) try(t *testing.T, request []byte) (translated bool) {
	g, err := wire.DecodeGraph(request)
	if err != nil {
		return false
	}
	result, err := translate(g, target{wire.V7, b.info, 16, (&session{buffers: b.buffers}).buffer})
	if err != nil || result.graph == nil {
		return false
	}
	for _, at := range slices.Concat(result.inputs, result.placed) {
		if n := result.graph.Lookup(at.name); at.start < 0 || at.end > benchBytes || n != nil && n.MaxBytes() != at.size() {
			t.Fatalf("%s is bound to %v", n, at.extent)
		}
	}
	for i, to := range result.outputs {
		if n := result.graph.Outputs()[i]; to.start < 0 || to.end > benchBytes || n.MaxBytes() != to.size() {
			t.Fatalf("%s goes to %v", n, to.extent)
		}
	}
	if result.graph.Arena(alignment).Size < 1<<20 {
		loaded, err := devices.Load(b.device, result.graph)
		must(t, err)
		defer loaded.Free()
		for _, in := range result.inputs {
			result.feed[in.name] = result.graph.Lookup(in.name).Data(nil, make([]byte, in.size()))
		}
		_, err = loaded.Run(t.Context(), result.feed)
		must(t, err) // every index is 0
	}
	return true
}

// randomGraph is a few nodes whose shapes often fit, and sometimes do not.
func randomGraph(seed uint64) []byte {
	rng, s := rand.New(rand.NewPCG(seed, 0)), sketch{version: wire.V7}
	spaces, functions := []*space{{1, 1 << 20}, {2, 2 << 20}}, slices.Sorted(maps.Keys(rules))
	pick := func(values ...int64) int64 { return values[rng.IntN(len(values))] }
	usual := []int64{pick(1, 2, 32), pick(1, 2), pick(1, 2), pick(1, 1, 2)}
	fresh := func() *wire.Tensor {
		lengths := slices.Clone(usual)
		for rng.IntN(3) == 0 {
			lengths[rng.IntN(4)] = pick(0, 1, 1, 1, 2, 3)
		}
		var x *wire.Tensor
		if len(s.tensors) > 0 && rng.IntN(4) == 0 {
			x = s.view(s.tensors[rng.IntN(len(s.tensors))], uint64(pick(0, 0, 2, 4)), lengths...)
		} else {
			x = s.tensor(spaces[rng.IntN(2)], wire.Type(pick(0, 0, 0, 0, 0, 1, 1, 8, 26, 27)), lengths...)
		}
		if rng.IntN(8) == 0 {
			x.Strides[rng.IntN(4)] = uint32(pick(0, 1, 4, 8, 34))
		}
		return x
	}
	var nodes []*wire.Tensor
	for range 1 + rng.IntN(2) {
		function := functions[rng.IntN(len(functions))]
		sources, operands := slices.Clone(nodes), max(rules[function].operands, 1)
		for len(sources) < operands-rng.IntN(2) {
			sources = append(sources, fresh())
		}
		n := s.op(fresh(), function, sources...)
		// Most ops take few parameters, and a graph that sets others is not translated.
		for i := range pick(0, 0, 0, 1, 2, 3, 16) {
			n.Params[i] = int32(pick(0, 0, 1, 2, -1, 0x3f800000))
		}
		s.version.SetFunction(n, function)
		nodes = append(nodes, n)
	}
	return s.encode(0, nodes...)
}

func TestRandomGraphsAreRefusedOrRun(t *testing.T) {
	const graphs = 5000
	b, translated := newBench(t), 0
	for seed := range uint64(graphs) {
		if b.try(t, randomGraph(seed)) {
			translated++
		}
	}
	if translated < graphs/50 {
		t.Errorf("only %d translate, which tests little", translated)
	}
}

func FuzzTranslate(f *testing.F) {
	s := sketch{version: wire.V7}
	f.Add(s.encode(0, s.attentionStep(&space{1, 1 << 20}, &space{2, 2 << 20}).nodes...))
	for seed := range uint64(64) {
		f.Add(randomGraph(seed))
	}
	b := newBench(f)
	delete(b.info.Ops, graph.OpClamp)
	f.Fuzz(func(t *testing.T, request []byte) { b.try(t, request) })
}
