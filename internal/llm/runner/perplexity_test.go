package runner

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/tokenizer"
)

func TestPerplexityScoresTheSecondHalfOfEachChunk(t *testing.T) {
	const size = 16
	r, _ := tiny(t, nn.Limits{Context: size, Batch: 5, Score: true})
	text := strings.Repeat("why is the sky blue? ", 4)
	tokens := r.Tokenizer.Encode(text, tokenizer.Options{AddSpecial: true})
	chunks := len(tokens) / size
	var surprise float64
	for chunk := range slices.Chunk(tokens[:chunks*size], size) {
		chunk[0] = r.Tokenizer.BOS()
		for next := size/2 + 1; next < size; next++ {
			logits, err := r.Logits(t.Context(), chunk[:next])
			check(t, err)
			var total float64
			for _, logit := range logits {
				total += math.Exp(float64(logit))
			}
			surprise += math.Log(total) - float64(logits[chunk[next]])
		}
	}
	got, err := r.Perplexity(t.Context(), text, PerplexityOptions{})
	check(t, err)
	want := math.Exp(surprise / float64(chunks*7))
	if chunks < 2 || got.Chunks != chunks || got.Scored != chunks*7 || !(math.Abs(got.Value/want-1) < 1e-4) {
		t.Errorf("got %+v, want %g over %d chunks", got, want, chunks)
	}
	if _, err := r.Perplexity(t.Context(), "hi", PerplexityOptions{}); err == nil {
		t.Error("a text shorter than a chunk was accepted")
	}
}
