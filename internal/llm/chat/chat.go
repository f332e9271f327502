// Package chat turns a conversation into a prompt with the model's own Jinja
// template, as transformers does, and sets up the constraint and the parser
// that the reply needs.
//
// A template comes with a downloaded model, so it is not trusted. It has no way
// to reach a file, and it runs in a second copy of this program with
// limits on time, memory and output. Importing the package is all it takes for
// a program to serve as that copy.
package chat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/llm/grammar"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// ErrNoTemplate means that the model has no chat template, so its prompt is raw text.
var ErrNoTemplate = errors.New("the model has no chat template")

// Template is a model's chat template. It is safe for concurrent use.
type Template struct {
	tokenizer *tokenizer.Tokenizer
	source    string
	guard     guard
	limits    limits

	// Learned on first use.
	abilities      atomic.Pointer[abilities]
	vocabulary     *grammar.Vocabulary
	vocabularyOnce sync.Once
	grammars       grammarCache
}

// New returns the template that came with tok, or ErrNoTemplate.
func New(tok *tokenizer.Tokenizer) (*Template, error) {
	source := tok.ChatTemplate()
	if strings.TrimSpace(source) == "" {
		return nil, ErrNoTemplate
	}
	if len(source) > maxSourceBytes {
		return nil, fmt.Errorf("the model's chat template has %d bytes, and the limit is %d", len(source), maxSourceBytes)
	}
	return &Template{tokenizer: tok, source: source, guard: newGuard(source, tok.Controls()), limits: defaultLimits}, nil
}

// RenderRequest returns what the template itself makes of a request's messages,
// tools and variables. Unlike Prepare, it does not make up for what a template lacks.
func (t *Template) RenderRequest(ctx context.Context, r Request) (string, error) {
	out, err := t.render(ctx, r, asWritten, true)
	return out.Text, err
}

// Encode returns the tokens that ask the model to answer messages. The
// template's own control tokens are parsed; any spelled in a message stay text.
// It leaves no process behind, which suits a chat at a terminal.
func (t *Template) Encode(messages []Message) ([]int32, error) {
	ctx, can := context.Background(), asWritten
	if slices.ContainsFunc(messages, func(m Message) bool { return m.Role == System }) {
		probed, err := t.probe(ctx)
		if err != nil {
			return nil, err
		}
		can.system = probed.system
	}
	out, err := t.render(ctx, Request{Messages: messages}, can, false)
	if err != nil {
		return nil, err
	}
	return t.tokenizer.EncodeGuarded(out.Text, out.Guarded), nil
}

func (t *Template) render(ctx context.Context, r Request, can abilities, keepWarm bool) (rendering, error) {
	if err := r.check(); err != nil {
		return rendering{}, err
	}
	tok := t.tokenizer
	out, err := job{
		Source: t.source, BOS: tok.Token(tok.BOS()), EOS: tok.Token(tok.EOS()), Guard: t.guard, Limits: t.limits,
		Messages: r.Messages, Tools: r.Tools, Variables: r.Variables,
		ToolsAsText: !can.tools, SystemAsText: !can.system,
	}.runInChild(ctx, keepWarm && r.size() < maxWarmBytes)
	if err == nil && out.Failure != "" {
		err = &RequestError{cmp.Or(out.Field, "messages"), errors.New(out.Failure)}
	}
	return out, err
}
