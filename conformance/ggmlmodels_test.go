//go:build conformance

package conformance

import (
	"context"
	"image"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/picture"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/synth"
)

// twins runs a graph wholly on a device and on the CPU. It returns the CPU's outputs, so
// that both get the same inputs next, and notes how far the device's were from them.
type twins struct {
	device, plain *devices.Loaded
	runs          int
	worst         float64 // as a share of an output's length
}

func newTwins(t *testing.T, d devices.Device, g *graph.Graph) *twins {
	t.Helper()
	plain, err := cpu.New(cpu.Options{Threads: 1})
	must(t, err)
	t.Cleanup(func() { must(t, plain.Close()) })
	w := new(twins)
	w.plain, err = devices.Load(plain, g)
	must(t, err)
	w.device, err = devices.Load(d, g)
	must(t, err)
	t.Cleanup(w.device.Free)
	return w
}

func (w *twins) Run(ctx context.Context, inputs map[string]graph.Data) ([]graph.Data, error) {
	got, err := w.device.Run(ctx, inputs)
	if err != nil {
		return nil, err
	}
	want, err := w.plain.Run(ctx, inputs)
	for i := range want {
		var off, length float64
		others := got[i].Floats()
		for j, x := range want[i].Floats() {
			off, length = math.Hypot(off, float64(x-others[j])), math.Hypot(length, float64(x))
		}
		w.worst = max(w.worst, off/max(length, 1e-9))
	}
	w.runs++
	return want, err
}

func (w *twins) check(t *testing.T, limit float64) {
	t.Helper()
	t.Logf("in %d runs, an output differs from the CPU's by at most %.3f%%", w.runs, 100*w.worst)
	if w.runs == 0 || !(w.worst <= limit) {
		t.Errorf("the limit is %g%%", 100*limit)
	}
}

// onEachBackEnd leaves out BLAS, which is the CPU's but for large products.
func onEachBackEnd(t *testing.T, test func(t *testing.T, d devices.Device)) {
	for name, variable := range map[string]string{"cpu": serverVariable(wire.V7), "vulkan": vulkanServer} {
		t.Run(name, func(t *testing.T) { test(t, probedDevice(t, variable)) })
	}
}

func TestEachFamilyRunsWhollyOnAGGMLBackEnd(t *testing.T) {
	onEachBackEnd(t, func(t *testing.T, d devices.Device) {
		for _, name := range slices.Sorted(maps.Keys(models.TinyShapes())) {
			t.Run(name, func(t *testing.T) {
				m, err := models.Open(randomGGUF(t, synth.Tiny(name), nil), models.Options{})
				must(t, err)
				defer m.Close()
				network, err := m.Build(nn.Limits{Context: 128, Batch: 64, Sequences: 3, Steer: true})
				must(t, err)
				w := newTwins(t, d, network.Graph)
				engine := schedule.NewEngine(w, network, schedule.Options{})
				defer engine.Close()
				tokens := make([]int32, 90)
				for i := range tokens {
					tokens[i] = int32(i * 37 % 256)
				}
				requests := []schedule.Request{
					{Prompt: tokens[:60], Task: schedule.Logits}, {Prompt: tokens[3:9], MaxTokens: 6}, {Prompt: tokens[30:], MaxTokens: 8},
				}
				for i := range requests {
					if network.Embeds() {
						requests[i].Task = schedule.Embed
					}
				}
				_, err = engine.Compute(t.Context(), requests...)
				must(t, err)
				w.check(t, 0.01)
			})
		}
	})
}

func TestEachImageEncoderRunsWhollyOnAGGMLBackEnd(t *testing.T) {
	onEachBackEnd(t, func(t *testing.T, d devices.Device) {
		for _, name := range models.TinyEncoders() {
			t.Run(name, func(t *testing.T) {
				path, err := synth.WriteTinyVision(t.TempDir(), name)
				must(t, err)
				m, err := models.Open(path, models.Options{ImageTokens: 80})
				must(t, err)
				defer m.Close()
				e, err := m.OpenEncoder()
				must(t, err)
				defer e.Close()
				size := image.Pt(300, 200)
				layout, pixels := e.Layout(size), &picture.RGB{Size: size, Pix: make([]uint8, 3*size.X*size.Y)}
				_, _ = rand.NewChaCha8([32]byte{}).Read(pixels.Pix) // it cannot fail
				w := newTwins(t, d, e.Network.Graph)
				_, err = w.Run(t.Context(), e.Inputs(layout.Tiles[0], e.Canvas(layout, pixels)))
				must(t, err)
				w.check(t, 0.01)
			})
		}
	})
}

// The device suite fills its caches with NaN, which keeps it off ggml's flash attention.
func TestAttentionInPlaceAgreesWithTheCPU(t *testing.T) {
	type shape struct {
		size, latent, window  int64
		cache                 graph.Type
		sinks, bidirectional  bool
		softCap               float32
		pages, apart, strides int32 // the cache's size, and how the pages of sequences lie in it
	}
	cases := map[string]shape{
		"a whole ragged cache": {size: 64, cache: graph.F16, pages: 15, apart: 5, strides: 1},
		"interleaved":          {size: 128, cache: graph.F16, pages: 40, apart: 1, strides: 3},
		"scattered":            {size: 64, cache: graph.F16, pages: 400, apart: 7, strides: 90},
		"scattered q8_0":       {size: 128, cache: graph.Q8_0, pages: 400, apart: 7, strides: 90},
		"window and sinks":     {size: 64, window: 50, sinks: true, cache: graph.F16, pages: 40, apart: 12, strides: 1},
		"soft cap":             {size: 256, softCap: 2, cache: graph.F16, pages: 16, apart: 5, strides: 1},
		"latent":               {size: 576, latent: 512, cache: graph.F16, pages: 16, apart: 5, strides: 1},
		"bidirectional":        {size: 32, bidirectional: true, cache: graph.F16, pages: 16, apart: 5, strides: 1},
	}
	onEachBackEnd(t, func(t *testing.T, d devices.Device) {
		for name, c := range cases {
			t.Run(name, func(t *testing.T) {
				const heads, kvHeads, sequences, width = 4, 2, 3, 5
				b, rng := graph.NewBuilder(), rand.New(rand.NewPCG(1, 2))
				rows, valueSize := b.Param("rows", 300), c.size
				x := b.Input("x", graph.F32, graph.Dim(c.size), heads+2*kvHeads, rows)
				a := graph.Attention{
					Queries: x.Slice(1, 0, heads), Keys: x.Slice(1, heads, kvHeads), Values: x.Slice(1, heads+kvHeads, kvHeads),
					Positions: b.Input("positions", graph.I32, rows), Sequences: b.Input("sequences", graph.I32, rows),
					Scale: float32(1 / math.Sqrt(float64(c.size))), Window: c.window, Latent: c.latent, SoftCap: c.softCap, Bidirectional: c.bidirectional,
				}
				if c.latent > 0 {
					a.Values, valueSize = nil, 0
				}
				if c.sinks {
					a.Sinks = b.Constant("sinks", graph.Floats([]float32{3, -1, 0, 5}))
				}
				var pages []int32
				for i := range int32(sequences * width) {
					pages = append(pages, c.pages-1-i/width*c.apart-i%width*c.strides)
				}
				a.Pages, a.Cache = b.Constant("pages", graph.Ints(pages, width, sequences)), b.KVCache("cache", c.cache, c.size, valueSize, kvHeads, int64(c.pages))
				b.Output("y", b.Attention(a))
				g, err := b.Build()
				must(t, err)
				w, lengths := newTwins(t, d, g), [sequences]int32{}
				for _, step := range [][sequences]int{{130, 0, 3}, {1, 70, 1}, {1, 1, 1}, {160, 1, 0}, {1, 0, 0}, {1, 1, 1}} {
					var positions, owners []int32
					for s, count := range step {
						for range count {
							positions, owners = append(positions, lengths[s]), append(owners, int32(s))
							lengths[s]++
						}
					}
					values := make([]float32, c.size*(heads+2*kvHeads)*int64(len(positions)))
					for i := range values {
						values[i] = float32(rng.NormFloat64())
					}
					_, err := w.Run(t.Context(), map[string]graph.Data{
						"x": graph.Floats(values, c.size, heads+2*kvHeads, int64(len(positions))), "positions": graph.Ints(positions), "sequences": graph.Ints(owners),
					})
					must(t, err)
				}
				w.check(t, 0.01)
			})
		}
	})
}

// The last page lies past 4 GiB, where an address of 32 bits would land on the first.
func TestACacheOfMoreThan4GiBWorksOnGGMLsCPU(t *testing.T) {
	const size, kvHeads, pages = 128, 8, 1<<14 + 1
	b := graph.NewBuilder()
	x, cache := b.Input("x", graph.F32, size, kvHeads), b.Cache("cache", graph.F16, size, kvHeads, pages)
	b.Output("y", b.Attention(graph.Attention{
		Queries: x, Keys: x, Values: x, Cache: cache, Positions: b.Input("position", graph.I32, 1), Sequences: b.Input("sequence", graph.I32, 1),
		Pages: b.Constant("pages", graph.Ints([]int32{0, pages - 1}, 1, 2)),
	}))
	g, err := b.Build()
	must(t, err)
	loaded, err := devices.Load(probedDevice(t, serverVariable(wire.V7)), g)
	must(t, err)
	defer loaded.Free()
	// With a scale of 0, the result is the mean of the sequence's values.
	for _, step := range []struct {
		sequence, position int32
		value, mean        float32
	}{{0, 0, 1, 1}, {1, 0, 10, 10}, {0, 1, 3, 2}, {1, 1, 20, 15}} {
		got, err := loaded.Run(t.Context(), map[string]graph.Data{
			"x":        graph.Floats(slices.Repeat([]float32{step.value}, size*kvHeads), size, kvHeads),
			"position": graph.Ints([]int32{step.position}), "sequence": graph.Ints([]int32{step.sequence}),
		})
		must(t, err)
		if values := got[0].Floats(); slices.Min(values) != step.mean || slices.Max(values) != step.mean {
			t.Errorf("%+v gave from %g to %g", step, slices.Min(values), slices.Max(values))
		}
	}
}
