// Package prompt turns a conversation into a prompt with the model's own Jinja
// template, as transformers does, and sets up the constraint and the parser
// that the reply needs.
//
// A template comes with a downloaded model, so it is not trusted. It has no way
// to reach a file, and it runs in a second copy of this program with
// limits on time, memory and output. Importing the package is all it takes for
// a program to serve as that copy.
package prompt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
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
	toolUse   *Template // for requests with tools, if the model has a template for them

	// Learned on first use.
	abilities      atomic.Pointer[abilities]
	vocabulary     *grammar.Vocabulary
	vocabularyOnce sync.Once
	grammars       grammarCache
}

// New returns the template that came with tok, or ErrNoTemplate.
func New(tok *tokenizer.Tokenizer) (*Template, error) {
	source, toolSource := tok.ChatTemplate(), tok.ToolTemplate()
	if isBlank(source) {
		source = toolSource
	}
	if isBlank(source) {
		return nil, ErrNoTemplate
	}
	if size := max(len(source), len(toolSource)); size > maxSourceBytes {
		return nil, fmt.Errorf("the model's chat template has %d bytes, and the limit is %d", size, maxSourceBytes)
	}
	from := func(source string) *Template {
		return &Template{tokenizer: tok, source: source, guard: newGuard(source, tok.Controls()), limits: defaultLimits}
	}
	t := from(source)
	if !isBlank(toolSource) {
		t.toolUse = from(toolSource)
	}
	return t, nil
}

// forRequest picks between a model's templates as transformers does.
func (t *Template) forRequest(r Request) *Template {
	if len(r.Tools) > 0 && t.toolUse != nil {
		return t.toolUse
	}
	return t
}

// RenderRequest returns what the template itself makes of a request's messages,
// tools and variables. Unlike Prepare, it does not make up for what a template lacks.
func (t *Template) RenderRequest(ctx context.Context, r Request) (string, error) {
	if err := r.check(); err != nil {
		return "", err
	}
	t = t.forRequest(r)
	if r.Reasoning != (Reasoning{}) {
		can, err := t.probe(ctx)
		if err != nil {
			return "", err
		}
		r.Variables = can.dials.variables(r.Reasoning, r.Variables)
	}
	j := t.newJob(r)
	j.Verbatim = true
	out, err := j.render(ctx, r.size() < maxWarmBytes)
	return out.Text, err
}

func (t *Template) newJob(r Request) job {
	tok := t.tokenizer
	return job{
		Source: t.source, BOS: tok.Token(tok.BOS()), EOS: tok.Token(tok.EOS()), Guard: t.guard, Limits: t.limits,
		Messages: r.Messages, Variables: r.Variables,
		Tools: slices.DeleteFunc(slices.Clone(r.Tools), func(tool Tool) bool { return tool.Unlisted }),
	}
}

// render returns a prompt that has every text of the request.
func (t *Template) render(ctx context.Context, r Request, h habits) (rendering, error) {
	if err := r.check(); err != nil {
		return rendering{}, err
	}
	j, size := t.newJob(r), r.size()
	j.Habits, j.NoOpening = h, r.Continue
	if len(r.Images.Layouts) > 0 {
		j.markImages(r.Images)
	}
	if r.Context > 0 {
		if err := j.fit(ctx, t.newBudget(r.Context, size)); err != nil {
			return rendering{}, err
		}
	}
	out, err := j.render(ctx, size < maxWarmBytes)
	if out.images = j.Images; err != nil || r.Context == 0 {
		return out, err
	}
	// A template can make much of little, as by indenting a schema.
	b := t.newBudget(r.Context, len(out.Text))
	b.text(out.Text)
	return out, b.err()
}

// render runs the job in a child process.
func (j job) render(ctx context.Context, keepWarm bool) (rendering, error) {
	out, err := j.runInChild(ctx, keepWarm)
	if err == nil && out.Failure != "" {
		err = &RequestError{cmp.Or(out.Field, "messages"), errors.New(out.Failure)}
	}
	return out, err
}
