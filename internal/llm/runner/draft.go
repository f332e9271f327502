package runner

import (
	"context"
	"fmt"

	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// loadDrafter puts the draft model on this machine's CPU, so that a draft crosses no link.
// Its context is short, since nothing plans this machine's memory. Past it there are no drafts.
func (r *Runner) loadDrafter(ctx context.Context) (*Runner, error) {
	m, err := r.opts.DraftModel(ctx)
	if err != nil {
		return nil, err
	}
	limits := nn.Limits{Context: min(r.Network.Limits.Context, ampleContext)}
	drafter, err := New(m, Options{Limits: limits, ClipContext: true, Queue: r.Network.Limits.Sequences})
	if err != nil {
		return nil, err
	}
	r.closers = append(r.closers, drafter.Close)
	if err := drafter.Network.CheckPredicts(); err != nil {
		return nil, err
	}
	if err := drafter.ReadTokenizer(); err != nil {
		return nil, err
	}
	if err := checkVocabularies(drafter.Tokenizer, r.Tokenizer); err != nil {
		return nil, err
	}
	return drafter, drafter.LoadHere(ctx)
}

// checkVocabularies reports whether a model with the small vocabulary can draft for one
// with the large. Models of a family differ in a few added tokens, which is no harm.
func checkVocabularies(small, large *tokenizer.Tokenizer) error {
	shared, differ := min(small.Len(), large.Len()), 0
	for id := range int32(shared) {
		if small.Token(id) != large.Token(id) {
			differ++
		}
	}
	if differ > shared/20 {
		return fmt.Errorf("%d of the draft model's first %d tokens are not the model's: use a smaller model of the same family", differ, shared)
	}
	return nil
}
