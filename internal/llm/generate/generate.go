package generate

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/internal/llm/tokenizer"
)

// Options steer one call of Generate.
type Options struct {
	Sampling  Sampling // the zero value is greedy
	MaxTokens int      // 0 leaves only the context as a limit
	// Continuation marks text that carries on from the prompt's, and so keeps a
	// leading space that the start of an answer would drop.
	Continuation bool
	// OnText, if set, receives the text as it is made, in whole characters. An
	// error from it ends the call.
	OnText func(text string) error
}

// StopReason is why generation ended.
type StopReason string

// The reasons to stop.
const (
	StopEnd       StopReason = "end"        // the model chose an end token
	StopMaxTokens StopReason = "max_tokens" // Options.MaxTokens was reached
	StopContext   StopReason = "context"    // the context is full
)

// Rate is a number of tokens and the time that they took.
type Rate struct {
	Tokens   int
	Duration time.Duration
}

// PerSecond is 0 if nothing was timed.
func (r Rate) PerSecond() float64 {
	if r.Duration <= 0 {
		return 0
	}
	return float64(r.Tokens) / r.Duration.Seconds()
}

// Timings are the speeds of the two phases. Prefill counts the prompt's tokens
// that had to be computed, and Decode the steps after that.
type Timings struct{ Prefill, Decode Rate }

// Result is what Generate made.
type Result struct {
	Text   string
	Tokens []int32 // without the end token
	Stop   StopReason
	Timings
}

// Generate continues the prompt. With an error, the result holds what was made before it.
func (s *Session) Generate(ctx context.Context, tok *tokenizer.Tokenizer, prompt []int32, opts Options) (Result, error) {
	if opts.MaxTokens < 0 {
		return Result{}, fmt.Errorf("max-tokens is %d, and cannot be negative", opts.MaxTokens)
	}
	if err := opts.Sampling.Check(); err != nil {
		return Result{}, err
	}
	if err := s.check(prompt); err != nil {
		return Result{}, err
	}
	decoder := tok.NewDecoder()
	if opts.Continuation {
		decoder = tok.NewContinuation()
	}
	var result Result
	var text strings.Builder
	emit := func(piece string) error {
		// A model can spell any bytes, and a limit can fall inside a character.
		piece = strings.ToValidUTF8(piece, "\uFFFD")
		text.WriteString(piece)
		if piece == "" || opts.OnText == nil {
			return nil
		}
		return opts.OnText(piece)
	}
	err := s.decode(ctx, prompt, opts.Sampling, &result.Timings, func(id int32) (more bool, err error) {
		if tok.IsEnd(id) {
			result.Stop = StopEnd
			return false, nil
		}
		result.Tokens = append(result.Tokens, id)
		if len(result.Tokens) == opts.MaxTokens {
			result.Stop = StopMaxTokens
		} else if len(prompt)+len(result.Tokens) > s.Context() {
			result.Stop = StopContext
		}
		return result.Stop == "", emit(decoder.Push(id))
	})
	if err == nil {
		err = emit(decoder.Flush())
	}
	result.Text = text.String()
	return result, err
}

// decode samples token after token, for as long as accept wants more.
func (s *Session) decode(ctx context.Context, prompt []int32, sampling Sampling, timings *Timings, accept func(id int32) (more bool, err error)) error {
	sampler, tokens := sampler{Sampling: sampling}, slices.Clone(prompt)
	phase, count := &timings.Prefill, len(prompt)-s.shared(prompt[:len(prompt)-1])
	for last := time.Now(); ; phase, count = &timings.Decode, 1 {
		outputs, err := s.predict(ctx, tokens, sampling.needsAllLogits())
		if err != nil {
			return err
		}
		id, err := sampler.choose(outputs, len(tokens))
		if err != nil {
			return err
		}
		now := time.Now()
		phase.Tokens, phase.Duration, last = phase.Tokens+count, phase.Duration+now.Sub(last), now
		if more, err := accept(id); err != nil || !more {
			return err
		}
		tokens = append(tokens, id)
	}
}
