package arch

import (
	"math"
	"testing"

	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/model"
	"github.com/weft/weft/internal/llm/synth"
)

// logitsOn gives the logits after a prompt, then those after one more token.
func logitsOn(t *testing.T, tier string, m *model.Model, cache graph.Type) (logits []float32) {
	t.Setenv("WEFT_CPU", tier)
	program, position := load(t, m, Limits{Context: graph.PageSize, Batch: 16, CacheType: cache}), int32(0)
	for _, rows := range []int32{15, 1} {
		var tokens, positions []int32
		for range rows {
			tokens, positions = append(tokens, position*31+7), append(positions, position)
			position++
		}
		out, err := program.Run(t.Context(), map[string]graph.Data{
			InputTokens: graph.Ints(tokens), InputPositions: graph.Ints(positions), InputSequences: graph.Ints(make([]int32, rows)),
			InputPages: graph.Ints([]int32{0}, 1, 1), InputPicked: graph.Ints([]int32{rows - 1}), InputFull: graph.Ints([]int32{0}),
		})
		check(t, err)
		logits = append(logits, out[OutputLogits].Floats()...)
	}
	return logits
}

func TestLogitsAgreeWithTheGenericTier(t *testing.T) {
	device, err := cpu.New(cpu.Options{Threads: 1})
	check(t, err)
	chosen := device.Info().Tier
	check(t, device.Close())
	if chosen == "generic" {
		t.Skip("the tier in use is the generic one")
	}
	for _, c := range []struct {
		mix   string
		cache graph.Type
		// The logits' deviation is 3. Where activations are rounded to bytes, a last
		// bit can make one round the other way.
		tolerance float64
	}{{"F16", graph.F16, 0.01}, {"Q4_0", graph.F16, 0.3}, {"Q4_K_M", graph.F16, 0.3}, {"Q8_0", graph.Q8_0, 0.3}} {
		t.Run(c.mix, func(t *testing.T) {
			spec := synth.Tiny("llama")
			spec.Mix, spec.Width, spec.FeedForward, spec.HeadDim = c.mix, 256, 256, 64
			m := open(t, spec)
			got, want := logitsOn(t, chosen, m, c.cache), logitsOn(t, "generic", m, c.cache)
			if len(got) != 2*int(spec.Vocab) {
				t.Fatalf("got %d logits", len(got))
			}
			var worst float64
			for i := range want {
				worst = max(worst, math.Abs(float64(got[i]-want[i])))
			}
			if t.Logf("logits differ by up to %g", worst); !(worst <= c.tolerance) {
				t.Errorf("want at most %g", c.tolerance)
			}
		})
	}
}
