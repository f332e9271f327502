package generate

import (
	"context"
	"fmt"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// Guesser proposes how a text goes on. The model checks every guess, so a wrong
// one costs only time.
type Guesser interface {
	// Guess returns up to most tokens that might follow the given ones.
	Guess(ctx context.Context, tokens []int32, most int) []int32
}

// initialTrust is the chance of a right guess that a request starts with.
const initialTrust = 0.6

// guess asks for a prediction after each guess at s's next tokens, and returns
// those. The row of s's last token is the next of the batch.
func (c *scheduler) guess(b *batch, s *sequence) []int32 {
	roomInPages := (len(s.path)+s.lacking()+c.spare())*graph.PageSize - len(s.tokens)
	most := min(c.Guesses, s.room(c.limits.Context)-1, roomInPages, c.limits.Picked-len(b.picked), c.limits.Batch-len(b.tokens)-1)
	if most = c.pace.worthGuessing(s.trust, most); most <= 0 {
		s.trust += max(initialTrust-s.trust, 0) / 32 // the text may have changed its nature
		return nil
	}
	text := slices.Clip(s.tokens)
	for i, id := range c.Guesser.Guess(s.ctx, text, most) {
		edits := s.edits(append(text, id))
		if int(id) >= c.vocab || b.edits()+len(edits) > c.limits.Edits() {
			break
		}
		text = append(text, id)
		b.pick(len(b.tokens)+1+i, wish{edits: edits})
	}
	return text[len(s.tokens):]
}

// judge learns from a guess, and returns whether it was right.
func (s *sequence) judge(right bool) bool {
	s.trust *= 1 - smoothing
	if right {
		s.trust += smoothing
	}
	return right
}

// repetition guesses that the text repeats itself, as it does in quotations, edits and code.
type repetition struct{}

// The shortest repeat that is evidence, and the length past which a longer one is no better.
const leastRepeat, enoughRepeat = 3, 8

func (repetition) Guess(_ context.Context, tokens []int32, most int) []int32 {
	best, next := leastRepeat-1, 0
	for end := len(tokens) - 1; end > best && best < enoughRepeat; end-- {
		n := 0
		for n < min(end, enoughRepeat) && tokens[end-1-n] == tokens[len(tokens)-1-n] {
			n++
		}
		if n > best {
			best, next = n, end
		}
	}
	if next == 0 {
		return nil
	}
	// A repeat that runs into the present goes round again.
	guesses := make([]int32, most)
	for i := range guesses {
		guesses[i] = tokens[next+i%(len(tokens)-next)]
	}
	return guesses
}

// Guess makes the engine of a small model a Guesser for a large one. It has no
// guess for a text that it cannot take.
func (e *Engine) Guess(ctx context.Context, tokens []int32, most int) (guesses []int32) {
	stream, err := e.Submit(ctx, Request{Prompt: tokens, MaxTokens: most})
	if err != nil {
		return nil
	}
	for token, ok := stream.Next(); ok; token, ok = stream.Next() {
		guesses = append(guesses, token.ID)
	}
	return guesses
}

// CheckGuesser reports whether a model with the small vocabulary can guess for one
// with the large. Models of a family differ in a few added tokens, which is no harm.
func CheckGuesser(small, large *tokenizer.Tokenizer) error {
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
