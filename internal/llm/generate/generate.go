package generate

import (
	"context"
	"strings"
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

// Answer is what Generate made.
type Answer struct {
	Text   string
	Tokens []int32 // without the end token
	Result
}

// Generate continues the prompt as text. With an error, the answer holds what was made before it.
func (e *Engine) Generate(ctx context.Context, prompt []int32, opts Options) (answer Answer, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := e.Submit(ctx, Request{Prompt: prompt, Sampling: opts.Sampling, MaxTokens: opts.MaxTokens})
	if err != nil {
		return answer, err
	}
	decoder := e.tokenizer.NewDecoder()
	if opts.Continuation {
		decoder = e.tokenizer.NewContinuation()
	}
	var text strings.Builder
	defer func() { answer.Text = text.String() }()
	emit := func(piece string) error {
		// A model can spell any bytes, and a limit can fall inside a character.
		piece = strings.ToValidUTF8(piece, "\uFFFD")
		text.WriteString(piece)
		if piece == "" || opts.OnText == nil {
			return nil
		}
		return opts.OnText(piece)
	}
	for token, ok := stream.Next(); ok; token, ok = stream.Next() {
		answer.Tokens = append(answer.Tokens, token.ID)
		if err := emit(decoder.Push(token.ID)); err != nil {
			return answer, err
		}
	}
	if answer.Result, err = stream.Result(); err != nil {
		return answer, err
	}
	return answer, emit(decoder.Flush())
}
