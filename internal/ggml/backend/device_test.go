package backend_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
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

// layers is four layers of attention, with a window of 3.
func layers() *graph.Builder {
	b := graph.NewBuilder()
	rows := b.Param("rows", 8)
	positions, sequences := b.Input("positions", graph.I32, rows), b.Input("sequences", graph.I32, rows)
	pages, tokens := b.Input("pages", graph.I32, 2, 2), b.Input("tokens", graph.I32, rows)
	frequencies := b.Constant("frequencies", graph.Floats(make([]float32, 8)))
	x := b.State("embedding", graph.F32, 32, 50).GetRows(tokens).Reshape(16, 2, rows)
	for _, name := range []string{"a", "b", "c", "d"} {
		x = b.Attention(graph.Attention{
			Queries: x.RoPE(positions, frequencies, true), Keys: x.Slice(1, 0, 1), Values: x.Slice(1, 1, 1),
			Cache: b.Cache(name, graph.F16, 16, 1, 4), Positions: positions, Sequences: sequences, Pages: pages, Scale: 1, Window: 3,
		})
	}
	b.Output("x", x)
	return b
}

// at is rows of the first sequence, which has the pages 3 and 1.
func at(positions ...int32) map[string]graph.Data {
	zeros := graph.Ints(make([]int32, len(positions)))
	return map[string]graph.Data{
		"tokens": zeros, "sequences": zeros, "positions": graph.Ints(positions), "pages": graph.Ints([]int32{3, 1, -1, -1}, 2, 2),
	}
}

func TestAPageTableBecomesSlotsAndAMask(t *testing.T) {
	for _, v := range wire.Versions() {
		s := newServer(t, v)
		_, err := load(t, s.open(t, time.Minute), layers()).Run(t.Context(), at(63, 64))
		must(t, err)
		slots := graph.Data{Type: graph.I32, Bytes: s.lastOperand("GET_ROWS", 1)}.Ints()
		if want := append([]int32{253, 254, 255}, slices.Repeat([]int32{64}, 61)...); !slices.Equal(slots, want) {
			t.Errorf("%s: the slots are %v, want %v", v, slots, want)
		}
		mask, seen := make([]float32, 2*64), []int{}
		quant.Decode(graph.F16, mask, s.lastOperand("FLASH_ATTN_EXT", 3))
		for i, x := range mask {
			if !math.IsInf(float64(x), -1) {
				seen = append(seen, i)
			}
		}
		if want := []int{0, 1, 2, 64 + 1, 64 + 2, 64 + 3}; !slices.Equal(seen, want) {
			t.Errorf("%s: the mask shows %v, want %v", v, seen, want)
		}
	}
}

func TestDecodingSendsItsGraphOnce(t *testing.T) {
	s := newServer(t, wire.V4)
	model := load(t, s.open(t, time.Minute), layers())
	for position := range int32(5) {
		_, err := model.Run(t.Context(), at(position))
		must(t, err)
	}
	if sent, repeated := s.count(wire.CmdCompute), s.count(wire.CmdRecompute); sent != 1 || repeated != 4 {
		t.Errorf("%d graphs were sent and %d repeated, want 1 and 4", sent, repeated)
	}
}

func TestABadIndexNeverReachesTheServer(t *testing.T) {
	s := newServer(t, wire.V4)
	model := load(t, s.open(t, time.Minute), layers())
	for name, bad := range map[string]graph.Data{
		"tokens": graph.Ints([]int32{50}), "positions": graph.Ints([]int32{128}),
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

func TestTheHeadChoosesAsOnTheCPU(t *testing.T) {
	b := graph.NewBuilder()
	logits := b.Input("logits", graph.F32, 6, 2).Slice(0, 1, 5).Steer(graph.Steering{
		Masks: b.Constant("masks", graph.Ints([]int32{0b01111})), MaskOfRow: b.Constant("mask", graph.Ints([]int32{-1, 0})),
		Places: b.Constant("places", graph.Ints([]int32{3, 0})), Changes: b.Constant("changes", graph.Floats([]float32{2, -1})),
	})
	b.Output("best", logits.TopK(3))
	b.Output("logits", logits.Gather(logits.TopK(3)))
	b.Output("total", logits.LogSumExp())
	plain, err := cpu.New(cpu.Options{Threads: 1})
	must(t, err)
	t.Cleanup(func() { must(t, plain.Close()) })
	inputs := map[string]graph.Data{"logits": graph.Floats([]float32{9, 1, 3, 3, 7, 2, 9, -1, -2, 0, -1, 8}, 6, 2)}
	want, err := load(t, plain, b).Run(t.Context(), inputs)
	must(t, err)
	got, err := load(t, newServer(t, wire.V4).open(t, time.Minute), b).Run(t.Context(), inputs)
	must(t, err)
	near := func(x, y float32) bool { return math.Abs(float64(x-y)) < 1e-5 }
	for i := range want {
		if !slices.Equal(got[i].Ints(), want[i].Ints()) || !slices.EqualFunc(got[i].Floats(), want[i].Floats(), near) {
			t.Errorf("output %d is %v%v, want %v%v", i, got[i].Ints(), got[i].Floats(), want[i].Ints(), want[i].Floats())
		}
	}
}

func TestADeadServerIsALostDevice(t *testing.T) {
	s := newServer(t, wire.V4)
	d := s.open(t, time.Minute)
	model := load(t, d, layers())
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
