//go:build cuda

package cuda_test

import (
	"context"
	"image"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/devices/cuda"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/picture"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/synth"
)

// tolerance bounds the length of the difference from the CPU's result, as a share of its length.
const tolerance = 0.005

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func openModel(t *testing.T, path string) *models.Model {
	m := must(models.Open(path, models.Options{ImageTokens: 9}))
	t.Cleanup(func() { m.Close() })
	return m
}

func networkOf(t *testing.T, spec synth.Spec, limits nn.Limits) *nn.Network {
	path := filepath.Join(t.TempDir(), "m.gguf")
	if err := spec.WriteFile(path); err != nil {
		t.Fatal(err)
	}
	return must(openModel(t, path).Build(limits))
}

func prompt(n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(i*i*17+i+40) % 250
	}
	return tokens
}

// load puts all of a graph on one device. It fails if the device lacks any of its operations.
func load(t *testing.T, d devices.Device, g *graph.Graph) *devices.Loaded {
	t.Helper()
	loaded, err := devices.Load(d, g)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(loaded.Free)
	return loaded
}

// compute gives the values of each group of requests, which are submitted together.
func compute(t *testing.T, d devices.Device, network *nn.Network, groups ...[]schedule.Request) (values [][]float32) {
	engine := schedule.NewEngine(load(t, d, network.Graph), network, schedule.Options{})
	defer engine.Close()
	for _, requests := range groups {
		for _, result := range must(engine.Compute(t.Context(), requests...)) {
			values = append(values, result.Values)
		}
	}
	return values
}

// agreesWithTheCPU compares the vectors that results gives on each device.
func agreesWithTheCPU(t *testing.T, results func(devices.Device) [][]float32) {
	t.Helper()
	gpu, host := must(cuda.Open(0)), must(cpu.New(cpu.Options{Threads: 1}))
	t.Cleanup(func() { gpu.Close(); host.Close() })
	got, worst := results(gpu), 0.0
	for i, want := range results(host) {
		var difference, length float64
		for j, x := range want {
			difference, length = math.Hypot(difference, float64(got[i][j]-x)), math.Hypot(length, float64(x))
		}
		worst = max(worst, difference/length)
	}
	if t.Logf("%d results differ by up to %.3f%%", len(got), 100*worst); len(got) == 0 || !(worst <= tolerance) {
		t.Errorf("want at most %g%%", 100*tolerance)
	}
}

func TestEveryFamilyGivesTheCPUsResultsOnAGPUAlone(t *testing.T) {
	onAGPU(t, func(t *testing.T) {
		for _, name := range slices.Sorted(maps.Keys(models.TinyShapes())) {
			t.Run(name, func(t *testing.T) {
				network := networkOf(t, synth.Tiny(name), nn.Limits{Context: 192, Batch: 80, Sequences: 2})
				task, length := schedule.Logits, graph.PageSize+3
				if network.Embeds() {
					task = schedule.Embed
				}
				if name == "deepseek4" { // one of its layers pools 128 positions
					length += graph.PageSize
				}
				text := prompt(length + 1)
				both := []schedule.Request{{Task: task, Prompt: text[:length]}, {Task: task, Prompt: text[9:15]}}
				agreesWithTheCPU(t, func(d devices.Device) [][]float32 {
					return compute(t, d, network, both, []schedule.Request{{Task: task, Prompt: text}})
				})
			})
		}
	})
}

func TestEveryImageEncoderGivesTheCPUsResultsOnAGPUAlone(t *testing.T) {
	onAGPU(t, func(t *testing.T) {
		photo := &picture.RGB{Size: image.Pt(40, 30), Pix: make([]uint8, 3*40*30)}
		for i := range photo.Pix {
			photo.Pix[i] = uint8(i * i / 7)
		}
		for _, name := range models.TinyEncoders() {
			t.Run(name, func(t *testing.T) {
				m := openModel(t, must(synth.WriteTinyVision(t.TempDir(), name)))
				encoder := must(m.OpenEncoder())
				defer encoder.Close()
				layout := encoder.Layout(photo.Size)
				tile, network := layout.Tiles[0], must(m.Build(nn.Limits{Context: 512, Images: encoder.Images}))
				agreesWithTheCPU(t, func(d devices.Device) [][]float32 {
					rows := must(load(t, d, encoder.Network.Graph).Run(t.Context(), encoder.Inputs(tile, encoder.Canvas(layout, photo))))
					encode := func(context.Context) ([]graph.Data, error) { return rows, nil }
					request := schedule.Request{
						Task: schedule.Logits, Prompt: prompt(tile.Grid.X*tile.Grid.Y + 5), Images: []schedule.Image{{Start: 2, Grid: tile.Grid, Encode: encode}},
					}
					return append(compute(t, d, network, []schedule.Request{request}), rows[0].Floats())
				})
			})
		}
	})
}
