package models_test

import (
	"math"
	"testing"

	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
)

// logitsOn gives the logits after a prompt, then those after one more token.
func logitsOn(t *testing.T, tier string, m *models.Model, cacheType graph.Type) (logits []float32) {
	t.Setenv("WEFT_CPU", tier)
	program, network := load(t, m, nn.Limits{Context: graph.PageSize, Batch: 16, CacheType: cacheType})
	state := cache.New(network.State).NewSequence()
	for _, rows := range []int{15, 1} {
		var tokens []int32
		for i := range rows {
			tokens = append(tokens, int32(state.Len()+i)*31+7)
		}
		var b nn.Batch
		b.Add(tokens, state.Reserve(tokens, 0))
		b.Pick(rows-1, nn.PickOptions{AllLogits: true})
		out, err := program.Run(t.Context(), b.Inputs(network))
		check(t, err)
		logits = append(logits, out[nn.OutputLogits].Floats()...)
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
			m := openSpec(t, spec)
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
