//go:build conformance

package conformance

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

var finalEstimate = regexp.MustCompile(`Final estimate: PPL = ([\d.]+)`)

func TestPerplexityIsWithinHalfAPercentOfLlamaCpp(t *testing.T) {
	llamaPerplexity := filepath.Join(supplied(t, "LLAMA_BIN"), "llama-perplexity")
	text := englishText(t)
	for _, mix := range []string{"Q8_0", "Q4_0", "Q4_K_M"} {
		t.Run(mix, func(t *testing.T) {
			model := quantized(t, mix)
			// Flash attention alone moves llama.cpp's Q4_K_M result 0.4% away from that of the same weights in F32.
			out, log, err := run(t.Context(), llamaPerplexity, "-m", model, "-f", text, "-c", "512", "-b", "512",
				"--flash-attn", "off", "--no-escape", "--no-warmup")
			must(t, err)
			want := figure(t, finalEstimate, append(out, log...))

			got := perplexity(t, model, text)
			percent := 100 * (got/want - 1)
			t.Logf("weft %.4f, llama.cpp %.4f: %+.2f%%", got, want, percent)
			if math.Abs(percent) > 0.5 {
				t.Error("they differ by more than 0.5%")
			}
		})
	}
}

func perplexity(t *testing.T, model, text string, flags ...string) float64 {
	t.Helper()
	return coordinator[struct {
		Perplexity float64 `json:"perplexity"`
	}](t, append([]string{"perplexity", "--model", model, "--text", text, "--context", "512", "--local", "1"}, flags...)...).Perplexity
}

func TestAnEightBitCacheMovesPerplexityByUnderOnePercent(t *testing.T) {
	model, text := quantized(t, "Q8_0"), englishText(t)
	f16, q8 := perplexity(t, model, text), perplexity(t, model, text, "--kv-type", "q8_0")
	percent := 100 * (q8/f16 - 1)
	t.Logf("f16 %.4f, q8_0 %.4f: %+.2f%%", f16, q8, percent)
	if f16 == q8 || !(math.Abs(percent) < 1) {
		t.Error("they must differ, and by less than 1%")
	}
}

// englishText saves about eight chunks of the cgo manual, which comes with every Go.
func englishText(t *testing.T) string {
	t.Helper()
	const size = 17000
	manual, _, err := run(t.Context(), "go", "doc", "cmd/cgo")
	must(t, err)
	if len(manual) < size {
		t.Fatalf("go doc cmd/cgo gave only %d bytes", len(manual))
	}
	path := filepath.Join(t.TempDir(), "english.txt")
	must(t, os.WriteFile(path, manual[:bytes.LastIndexByte(manual[:size], '\n')], 0o600))
	return path
}
