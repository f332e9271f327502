package generate

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/arch"
	"github.com/weft/weft/internal/llm/tokenizer"
)

func TestLogitsAreTheSameBitsAtAnyBatchSize(t *testing.T) {
	want, err := tiny(t, arch.Limits{}).session().Logits(t.Context(), prompt(150))
	check(t, err)
	for _, batch := range []int{1, 7, 64} {
		got, err := tiny(t, arch.Limits{Batch: batch}).session().Logits(t.Context(), prompt(150))
		if check(t, err); len(got) != 512 || !slices.Equal(got, want) {
			t.Errorf("batches of %d give other logits", batch)
		}
	}
}

func TestPerplexityScoresTheSecondHalfOfEachChunk(t *testing.T) {
	const size = 16
	r, text := tiny(t, arch.Limits{Context: size, Batch: 5, Score: true}), strings.Repeat("why is the sky blue? ", 4)
	tokens := r.tok.Encode(text, tokenizer.Options{AddSpecial: true})
	chunks := len(tokens) / size
	var surprise float64
	for chunk := range slices.Chunk(tokens[:chunks*size], size) {
		chunk[0] = r.tok.BOS()
		for next := size/2 + 1; next < size; next++ {
			logits, err := r.session().Logits(t.Context(), chunk[:next])
			check(t, err)
			surprise += logSumExp(logits) - float64(logits[chunk[next]])
		}
	}
	r.runs, r.before = 0, r.losingAt(3)
	got, err := r.session().Perplexity(t.Context(), r.tok, text, PerplexityOptions{})
	check(t, err)
	want := math.Exp(surprise / float64(chunks*7))
	if chunks < 2 || got.Chunks != chunks || got.Scored != chunks*7 || !(math.Abs(got.Value/want-1) < 1e-4) {
		t.Errorf("got %+v, want %g over %d chunks", got, want, chunks)
	}
	if _, err := r.session().Perplexity(t.Context(), r.tok, "hi", PerplexityOptions{}); err == nil {
		t.Error("a text shorter than a chunk was accepted")
	}
}
