package runner

import (
	"context"
	"errors"

	"github.com/weft/weft/internal/llm/schedule"
)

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
