package runner

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/weft/weft/internal/llm/schedule"
)

// MaxBytesPerToken is far past any real text's, and spares tokenizing megabytes to refuse them.
const MaxBytesPerToken = 128

// Embed returns a vector for each text, which must include the
// tokenizer's special tokens. A text's vector does not depend on the others.
func (r *Runner) Embed(ctx context.Context, texts [][]int32) ([][]float32, error) {
	if r.Network.Reranks {
		return nil, errors.New("this is a reranker, which gives no embeddings: choose an embedding model")
	}
	requests := make([]schedule.Request, len(texts))
	for i, text := range texts {
		requests[i] = schedule.Request{Task: schedule.Embed, Prompt: text}
	}
	results, err := r.compute(ctx, requests...)
	if err != nil {
		return nil, err
	}
	vectors := make([][]float32, len(results))
	for i, result := range results {
		vectors[i] = result.Values
	}
	return vectors, nil
}

// Shorten cuts a vector to so many dimensions, or for 0 to the model's own number. It has
// length 1 afterwards, unless the model keeps lengths and unit is not set.
func (r *Runner) Shorten(vector []float32, dimensions int, unit bool) []float32 {
	short := vector[:min(cmp.Or(dimensions, r.Model.Embedder.Dimensions, len(vector)), len(vector))]
	if keeps := r.Model.Embedder.KeepsLength; keeps && unit || !keeps && len(short) < len(vector) {
		normalize(short)
	}
	return short
}

// normalize scales a vector to length 1.
func normalize(vector []float32) {
	var squares float64
	for _, v := range vector {
		squares += float64(v) * float64(v)
	}
	if squares > 0 {
		for i, v := range vector {
			vector[i] = float32(float64(v) / math.Sqrt(squares))
		}
	}
}

// Logits returns the logit of every token that could follow the given ones.
func (r *Runner) Logits(ctx context.Context, tokens []int32) ([]float32, error) {
	return r.values(ctx, schedule.Request{Task: schedule.Logits, Prompt: tokens})
}

// PromptLogits is Logits for a prompt that may have images.
func (r *Runner) PromptLogits(ctx context.Context, p Prompt) ([]float32, error) {
	return r.values(ctx, schedule.Request{Task: schedule.Logits, Prompt: p.Tokens, Images: p.images})
}

func (r *Runner) values(ctx context.Context, request schedule.Request) ([]float32, error) {
	results, err := r.compute(ctx, request)
	if err != nil {
		return nil, err
	}
	return results[0].Values, nil
}
