package generate

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/arch"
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

// PerplexityOptions steer one call of Session.Perplexity.
type PerplexityOptions struct {
	MaxChunks int              // 0 takes the whole text
	OnChunk   func(Perplexity) // if set, receives the running result
}

// Perplexity measures by llama.cpp's method. The text is cut into chunks of the
// context's length, and what is left over is dropped. Each chunk starts afresh,
// with its first token replaced by BOS if the model's texts start with one. Only
// the predictions made in its second half count. The network needs Limits.Score.
func (s *Session) Perplexity(ctx context.Context, tok *tokenizer.Tokenizer, text string, opts PerplexityOptions) (Perplexity, error) {
	tokens, size := tok.Encode(text, tokenizer.Options{AddSpecial: true}), s.network.Limits.Context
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
		logProbs, err := s.LogProbs(ctx, chunk, size/2+1)
		if err != nil {
			return result, err
		}
		for _, p := range logProbs {
			sum, sumOfSquares = sum-float64(p), sumOfSquares+float64(p)*float64(p)
		}
		if !finite(sum) {
			return result, errNotFinite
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

// LogProbs returns the log-probability of each of tokens[from:], given the
// tokens before it. The network needs Limits.Score.
func (s *Session) LogProbs(ctx context.Context, tokens []int32, from int) ([]float32, error) {
	if !s.network.Limits.Score {
		return nil, errors.New("the network was built without scoring")
	}
	if err := checkTokens(tokens, s.network); err != nil {
		return nil, err
	}
	if from < 1 || from >= len(tokens) {
		return nil, fmt.Errorf("cannot score from token %d of %d", from, len(tokens))
	}
	r := scoring{tokens: tokens[:len(tokens)-1], firstPick: from - 1, targets: tokens[1:]}
	logProbs := make([]float32, len(tokens)-from)
	err := s.feed(ctx, r, func(position int, outputs []graph.Data) {
		copy(logProbs[position-r.firstPick:], outputs[arch.OutputLogProbs].Floats())
	})
	return logProbs, err
}
