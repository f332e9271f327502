package runner

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// Perplexity is a model's surprise at a text.
type Perplexity struct {
	Value         float64
	StandardError float64
	Chunks        int // done so far
	TotalChunks   int
	Scored        int // tokens
}

// PerplexityOptions steer one call of Runner.Perplexity.
type PerplexityOptions struct {
	MaxChunks int              // 0 takes the whole text
	OnChunk   func(Perplexity) // if set, receives the running result
}

// Perplexity measures by llama.cpp's method. The text is cut into chunks of the
// context's length, and what is left over is dropped. Each chunk starts afresh,
// with its first token replaced by BOS if the model's texts start with one. Only
// the predictions made in its second half count. The network needs Limits.Score.
func (r *Runner) Perplexity(ctx context.Context, text string, opts PerplexityOptions) (Perplexity, error) {
	tok := r.Tokenizer
	tokens, size := tok.Encode(text, tokenizer.Options{AddSpecial: true}), r.Network.Limits.Context
	result := Perplexity{TotalChunks: len(tokens) / size}
	switch {
	case size < 3:
		return result, fmt.Errorf("a context of %d leaves nothing to score: raise --context", size)
	case result.TotalChunks == 0:
		return result, fmt.Errorf("the text has %d tokens, and one chunk needs %d: give more text, or lower --context", len(tokens), size)
	case opts.MaxChunks > 0:
		result.TotalChunks = min(result.TotalChunks, opts.MaxChunks)
	}
	startsWithBOS := slices.Contains(tok.Encode("", tokenizer.Options{AddSpecial: true}), tokens[0]) && tokens[0] == tok.BOS()
	var sum, sumOfSquares float64
	for chunk := range slices.Chunk(tokens[:result.TotalChunks*size], size) {
		if startsWithBOS {
			chunk[0] = tok.BOS()
		}
		logProbs, err := r.values(ctx, schedule.Request{Task: schedule.Score, Prompt: chunk, ScoreFrom: size/2 + 1})
		if err != nil {
			return result, err
		}
		for _, p := range logProbs {
			sum, sumOfSquares = sum-float64(p), sumOfSquares+float64(p)*float64(p)
		}
		if math.IsNaN(sum) || math.IsInf(sum, 0) {
			return result, sample.ErrNotFinite
		}
		result.Chunks++
		result.Scored += len(logProbs)
		n := float64(result.Scored)
		result.Value = math.Exp(sum / n)
		result.StandardError = result.Value * math.Sqrt(max(sumOfSquares/n-sum*sum/(n*n), 0)/max(n-1, 1))
		if opts.OnChunk != nil {
			opts.OnChunk(result)
		}
	}
	return result, nil
}
