package prompt

import (
	"context"
	"strings"

	"github.com/weft/weft/internal/llm/grammar"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/tokenizer"
	"github.com/weft/weft/internal/llm/user"
)

// Constraint limits one reply, token by token. See [grammar.Matcher].
type Constraint interface {
	Allowed() []uint32
	Accept(id int32) error
}

// Prompt is all that generating replies to a request needs. It is safe for concurrent use.
type Prompt struct {
	Tokens []int32
	Images []ImageSpan

	tokenizer *tokenizer.Tokenizer
	compiledForm
	parsing reply.Options
}

// NewConstraint returns the constraint for one reply, or nil if any text will do.
func (p *Prompt) NewConstraint() Constraint {
	if p.grammar == nil {
		return nil
	}
	return p.grammar.NewMatcher()
}

// NewParser returns the parser for one reply, which must keep to NewConstraint's constraint.
func (p *Prompt) NewParser() *reply.Parser { return reply.NewParser(p.tokenizer, p.parsing) }

// NewChecker returns the checker for one reply. A reply is a success only if it passes.
func (p *Prompt) NewChecker() *reply.Checker { return reply.NewChecker(p.schemas) }

// Prepare renders a request and compiles its schemas. Where the template has no
// place for tools or for a system message, they go into the text of the other
// messages. A fault in the request is a *RequestError.
func (t *Template) Prepare(ctx context.Context, r Request) (*Prompt, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	if r.ToolChoice == (ToolChoice{Mode: ToolsNone}) {
		r.Tools = nil
	}
	t = t.forRequest(r)
	can, err := t.probe(ctx)
	if err != nil {
		return nil, err
	}
	out, err := t.render(ctx, r, can, true)
	if err != nil {
		return nil, err
	}
	f := newForm(r, can.syntax, t.thinking(out.Text))
	p, err := t.tokenize(out, r.Images)
	if err != nil {
		return nil, err
	}
	p.tokenizer, p.parsing = t.tokenizer, f.parsing()
	if len(f.Tools) > 0 || f.Schema != nil {
		f.User = user.From(ctx)
		if p.compiledForm, err = t.grammars.get(f, func() *grammar.Vocabulary { return t.tokens(can.syntax) }); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// thinking says where a prompt leaves the model's reasoning.
type thinking int

const (
	noThinking thinking = iota
	mayThink
	isThinking
)

func (t *Template) thinking(prompt string) thinking {
	_, hasToken := t.tokenizer.Lookup(reply.ThinkOpen)
	ends := func(marker string) bool { return strings.HasSuffix(strings.TrimSpace(prompt), marker) }
	switch {
	case ends(reply.ThinkOpen):
		return isThinking
	case ends(reply.ThinkClose), !hasToken && !strings.Contains(t.source, reply.ThinkClose):
		return noThinking
	}
	return mayThink
}

// tokens returns the vocabulary as a reply's parser reads it. A template has one syntax.
func (t *Template) tokens(syntax reply.Syntax) *grammar.Vocabulary {
	t.vocabularyOnce.Do(func() {
		texts := make([]string, t.tokenizer.Len())
		for i := range texts {
			if texts[i] = t.tokenizer.Token(int32(i)); !syntax.IsMarker(texts[i]) {
				texts[i] = t.tokenizer.Text(int32(i))
			}
		}
		t.vocabulary = grammar.NewVocabulary(texts, t.tokenizer.EndTokens())
	})
	return t.vocabulary
}

func newForm(r Request, syntax reply.Syntax, thinking thinking) form {
	f := form{Syntax: syntax, Thinking: thinking, MostCalls: maxCalls}
	if isSet(r.Schema) {
		f.Schema = r.Schema
	}
	for i, tool := range r.Tools {
		if name := r.ToolChoice.Name; name == "" || name == tool.Name {
			f.Tools = append(f.Tools, callable{tool.Name, tool.Parameters, tool.Strict, i})
		}
	}
	f.MustCall = r.ToolChoice.Mode == ToolsRequired || r.ToolChoice.Name != ""
	if r.SingleCall || r.ToolChoice.Name != "" {
		f.MostCalls = 1
	}
	return f
}
