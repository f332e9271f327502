package backend_test

import (
	"context"
	"errors"
	"math"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
	"github.com/weft/weft/internal/ggml/backend"
	"github.com/weft/weft/internal/ggml/wire"
)

// What ggml computes from the lowered nodes is checked in package conformance.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T, d devices.Device, b *graph.Builder) *devices.Loaded {
	t.Helper()
	g, err := b.Build()
	must(t, err)
	loaded, err := devices.Load(d, g)
	must(t, err)
	t.Cleanup(loaded.Free)
	return loaded
}

const headSize, vocabulary, experts = 64, 5000, 16

// layers is a model of two layers, with a window of 3 and caches of so many pages. As in a
// real one, the head has inputs and nodes between its outputs.
func layers(cachePages int64) *graph.Builder {
	b := graph.NewBuilder()
	rows := b.Param("rows", 8)
	positions, sequences := b.Input("positions", graph.I32, rows), b.Input("sequences", graph.I32, rows)
	frequencies := b.Constant("frequencies", graph.Floats(make([]float32, 8)))
	embedding := b.State("embedding", graph.F32, 2*headSize, vocabulary)
	x, pages := embedding.GetRows(b.Input("tokens", graph.I32, rows)), b.Input("pages", graph.I32, 2, 2)
	for _, name := range []string{"a", "b"} {
		h := x.Reshape(headSize, 2, rows)
		x = b.Attention(graph.Attention{
			Queries: h.RoPE(positions, frequencies, true), Keys: h, Values: h,
			Cache: b.Cache(name, graph.F16, headSize, 2, cachePages), Positions: positions, Sequences: sequences, Pages: pages, Scale: 1, Window: 3,
		}).Reshape(2*headSize, rows)
		scores := b.MatMul(embedding.Slice(1, 0, experts), x)
		chosen := scores.TopK(2)
		x = b.MatMulExperts(b.State(name+".experts", graph.F16, 2*headSize, 2*headSize, experts), x.Reshape(2*headSize, 1, rows), chosen).Mix(scores.Gather(chosen))
	}
	logits := b.MatMul(embedding, x)
	best := logits.TopK(4)
	b.Output("best", best)
	b.Output("logits", logits.Gather(best))
	b.Output("total", logits.LogSumExp())
	return b
}

// at is rows of the first sequence, which has the pages 3 and 1.
func at(positions ...int32) map[string]graph.Data {
	zeros := graph.Ints(make([]int32, len(positions)))
	return map[string]graph.Data{
		"tokens": zeros, "sequences": zeros, "positions": graph.Ints(positions), "pages": graph.Ints([]int32{3, 1, -1, -1}, 2, 2),
	}
}

// flash runs the rows at 63 and 64, with their second page given. It returns the last
// node of flash attention with its operands, and the elements that its mask shows.
func flash(t *testing.T, s *server, model *devices.Loaded, secondPage int32) (node []wire.Tensor, seen []int) {
	t.Helper()
	inputs := at(63, 64)
	inputs["pages"] = graph.Ints([]int32{3, secondPage, -1, -1}, 2, 2)
	_, err := model.Run(t.Context(), inputs)
	must(t, err)
	if node = s.last("FLASH_ATTN_EXT"); node == nil {
		return nil, nil
	}
	mask := make([]float32, node[4].Extents().Elements())
	quant.Decode(graph.F16, mask, s.bytesOf(node[4]))
	for i, x := range mask {
		if !math.IsInf(float64(x), -1) {
			seen = append(seen, i)
		}
	}
	return node, seen
}

const pageBytes = 2 * 2 * 2 * headSize * graph.PageSize

func TestAttentionReadsItsCacheInPlaceThroughAMask(t *testing.T) {
	for _, v := range wire.Versions() {
		s := newServer(t, v)
		node, seen := flash(t, s, load(t, s.open(t, time.Minute), layers(8)), 1)
		if keys := node[2]; keys.Buffer == node[0].Buffer || keys.Address != pageBytes || keys.Type != wire.Type(graph.F16) || keys.Shape[1] != 256 {
			t.Errorf("%s: the keys are not the cache's pages 1 to 4: %+v", v, keys)
		}
		if want := []int{189, 190, 191, 256 + 0, 256 + 190, 256 + 191}; !slices.Equal(seen, want) {
			t.Errorf("%s: the mask shows %v, want %v", v, seen, want)
		}
	}
}

func TestPagesFarApartInACachePast4GiBAreCopiedTogether(t *testing.T) {
	const pages = 5 << 30 / pageBytes
	s := newServer(t, wire.V7)
	model := load(t, s.open(t, time.Minute), layers(pages))
	node, seen := flash(t, s, model, pages-1)
	if want := []int{61, 62, 63, 256 + 62, 256 + 63, 256 + 64}; node[2].Buffer != node[0].Buffer || !slices.Equal(seen, want) {
		t.Errorf("the mask shows %v, want %v of a copy", seen, want)
	}
}

func TestACacheWrittenFromOutsideIsMaskedOnlyIfItIsFinite(t *testing.T) {
	s := newServer(t, wire.V7)
	d := s.open(t, time.Minute)
	program, placed := prepare(t, d, layers(8))
	for _, c := range []struct {
		value  []byte
		masked bool
	}{{[]byte{0, 0x3c}, true}, {[]byte{0, 0x7e}, false}, {nil, false}, {[]byte{0, 0}, true}} {
		for _, cache := range []string{"a", "b"} {
			_, err := placed[cache].Buffer.WriteAt(c.value, 2*pageBytes+10)
			must(t, err)
		}
		must(t, program.Compute(t.Context(), []int64{1}, inputs(at(64))))
		if masked := s.last("FLASH_ATTN_EXT") != nil; masked != c.masked {
			t.Errorf("after writing %x, a mask was used: %v", c.value, masked)
		}
	}
}

func prepare(t *testing.T, d devices.Device, b *graph.Builder) (devices.Program, map[string]devices.Placement) {
	t.Helper()
	g, err := b.Build()
	must(t, err)
	placed := map[string]devices.Placement{}
	for _, n := range g.Nodes() {
		if n.Resident() {
			buffer, err := d.Alloc(n.MaxBytes())
			must(t, err)
			placed[n.Name()] = devices.Placement{Buffer: buffer}
		}
	}
	program, err := d.Prepare(g, placed)
	must(t, err)
	t.Cleanup(program.Free)
	return program, placed
}

func TestAWeightThatTheHostReadsCanBeRewritten(t *testing.T) {
	s, b := newServer(t, wire.V7), graph.NewBuilder()
	b.Output("y", b.State("x", graph.F32, 4).Clamp(b.Weight("bounds", nil, graph.F32, 2)))
	program, placed := prepare(t, s.open(t, time.Minute), b)
	for _, high := range []float32{1, 2} {
		_, err := placed["bounds"].Buffer.WriteAt(graph.Floats([]float32{0, high}).Bytes, 0)
		must(t, err)
		must(t, program.Compute(t.Context(), nil, inputs{}))
		if got := s.last("CLAMP")[0].Float(1); got != high {
			t.Errorf("the bound is %g, want %g", got, high)
		}
	}
}

type inputs map[string]graph.Data

func (in inputs) Receive(n *graph.Node) ([]byte, error) { return in[n.Name()].Bytes, nil }
func (inputs) Send(*graph.Node, []byte) error           { return nil }

func TestAResultThatOverrunsGetsRoomOfItsOwn(t *testing.T) {
	const overrun = 3 << 20
	s := newServer(t, wire.V7)
	s.overrun.Store(overrun)
	node, _ := flash(t, s, load(t, s.open(t, time.Minute), layers(8)), 1)
	result := node[0]
	span, _ := result.Span()
	for _, other := range s.graph.Tensors {
		if other.Buffer == result.Buffer && other.Address > result.Address && other.Address < result.Address+uint64(span)+overrun {
			t.Fatalf("a tensor lies %d bytes after the result", other.Address-result.Address)
		}
	}
}

func TestAttentionHasRoomForAllThatAnIndexerSelects(t *testing.T) {
	const heads, rows = 8, 4
	s, b := newServer(t, wire.V7), graph.NewBuilder()
	queries, keys := b.State("queries", graph.F32, headSize, heads, rows), b.State("keys", graph.F32, headSize, rows)
	paging := graph.Paging{
		Cache:     b.EntryCache("index", graph.F16, headSize, 1, 1),
		Positions: b.Constant("positions", graph.Ints([]int32{60, 61, 62, 63})),
		Sequences: b.Constant("sequences", graph.Ints(make([]int32, rows))), Pages: b.Constant("pages", graph.Ints([]int32{0})),
	}
	selected := b.Indexer(graph.Indexer{
		Queries: queries, Keys: keys, Weights: b.State("weights", graph.F32, heads, rows), Paging: paging, Ratio: 1, Count: graph.PageSize,
	})
	paging.Cache = b.EntryCache("entries", graph.F16, headSize, 1, 1)
	b.Output("y", b.SparseAttention(graph.SparseAttention{
		Queries: queries, Keys: keys, Paging: paging, Selected: selected, Ratio: 1, Latent: headSize, Scale: 1,
	}))
	_, err := load(t, s.open(t, time.Minute), b).Run(t.Context(), nil)
	must(t, err)
	if got := s.last("SOFT_MAX")[0].Shape[0]; got != graph.PageSize {
		t.Errorf("the rows attend to %d entries, want %d", got, graph.PageSize)
	}
}

func TestDecodingSendsItsGraphOnceAndReadsBackOnlyItsOutputs(t *testing.T) {
	s := newServer(t, wire.V7)
	model := load(t, s.open(t, time.Minute), layers(8))
	for position := range int32(5) {
		_, err := model.Run(t.Context(), at(position))
		must(t, err)
	}
	if sent, repeated := s.count(wire.CmdCompute), s.count(wire.CmdRecompute); sent != 1 || repeated != 4 {
		t.Errorf("%d graphs were sent and %d repeated, want 1 and 4", sent, repeated)
	}
	const frequencies, outputs = 8, 4 + 4 + 1
	if got, want := s.bytesSent(), 4*(frequencies+5*outputs); got != want {
		t.Errorf("%d bytes were read back, want %d", got, want)
	}
}

func TestAProbeRefusesAServerThatComputesNothing(t *testing.T) {
	s := newServer(t, wire.V7)
	_, err := backend.Probe(t.Context(), func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", s.address.String())
	})
	if err == nil || !strings.Contains(err.Error(), "cannot even copy") {
		t.Errorf("probing gave %v", err)
	}
}

func TestABadIndexNeverReachesTheServer(t *testing.T) {
	s := newServer(t, wire.V4)
	model := load(t, s.open(t, time.Minute), layers(4))
	for name, bad := range map[string]graph.Data{
		"tokens": graph.Ints([]int32{vocabulary}), "positions": graph.Ints([]int32{128}),
		"sequences": graph.Ints([]int32{-1}), "pages": graph.Ints([]int32{4, 1, 2, 0}, 2, 2),
	} {
		inputs := at(0)
		inputs[name] = bad
		if _, err := model.Run(t.Context(), inputs); !errors.Is(err, devices.ErrIndex) {
			t.Errorf("bad %s gave %v", name, err)
		}
	}
	_, err := model.Run(t.Context(), at(0))
	must(t, err)
	if sent := s.count(wire.CmdCompute); sent != 1 {
		t.Errorf("%d graphs were sent, want only the good run's", sent)
	}
}

func TestADeadServerIsALostDevice(t *testing.T) {
	s := newServer(t, wire.V4)
	d := s.open(t, time.Minute)
	model := load(t, d, layers(4))
	s.dead.Store(true)
	_, running := model.Run(t.Context(), at(0))
	if _, allocating := d.Alloc(1); !errors.Is(running, devices.ErrLost) || !errors.Is(allocating, devices.ErrLost) {
		t.Errorf("running gave %v, and allocating %v", running, allocating)
	}
}

func TestASilentServerIsALostDeviceAndServesAgainLater(t *testing.T) {
	s := newServer(t, wire.V4)
	d := s.open(t, 2*time.Second)
	s.silent.Store(true)
	if _, err := d.Alloc(1); !errors.Is(err, devices.ErrLost) {
		t.Errorf("allocating gave %v", err)
	}
	s.silent.Store(false)
	_, err := s.open(t, time.Minute).Alloc(1)
	must(t, err)
}

func TestABusyServerIsExplained(t *testing.T) {
	s := newServer(t, wire.V4)
	s.open(t, time.Minute)
	if _, err := backend.Dial(s.address, 50*time.Millisecond); err == nil || !strings.Contains(err.Error(), "one client at a time") {
		t.Errorf("opening gave %v", err)
	}
}

func TestOnlyLoopbackAddressesAreTaken(t *testing.T) {
	for text, want := range map[string]string{"127.0.0.1:50053": "127.0.0.1:50053", "localhost:9": "127.0.0.1:9", "[::1]:9": "[::1]:9"} {
		if got, err := backend.ParseAddress(text); err != nil || got.String() != want {
			t.Errorf("%s gave %s, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "127.0.0.1", "127.0.0.1:0", "192.0.2.1:50053", "0.0.0.0:50053", "attic:50053"} {
		if _, err := backend.ParseAddress(text); err == nil || !strings.Contains(err.Error(), "no authentication") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
