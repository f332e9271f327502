package prompt

import (
	"context"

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
	Text   string // with control tokens spelled out, and a mark for each image
	Tokens []int32
	Images []ImageSpan

	tokenizer *tokenizer.Tokenizer
	compiledForm
	begun string // of a continued answer in JSON
	bound reasoningBound
}

// NewConstraint returns the constraint for one reply, or nil if any text will do.
func (p *Prompt) NewConstraint() Constraint {
	var c Constraint
	if p.grammar != nil {
		m := p.grammar.NewMatcher()
		m.Skip(p.begun) // Prepare has seen that it can
		c = m
	}
	if p.bound.tokens > 0 {
		return &boundedReasoning{reasoningBound: p.bound, inner: c, parser: p.NewParser(), tokenizer: p.tokenizer}
	}
	return c
}

// NewParser returns the parser for one reply, which must keep to NewConstraint's constraint.
func (p *Prompt) NewParser() *reply.Parser { return p.layout.NewParser(p.tokenizer, p.begun) }

// NewChecker returns the checker for one reply. A reply is a success only if it passes.
func (p *Prompt) NewChecker() *reply.Checker {
	schemas := p.schemas
	schemas.Begun = p.begun
	return reply.NewChecker(schemas)
}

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
	f := newForm(r, reply.Format{Frame: can.frame, Calls: can.Calls})
	o, err := t.open(ctx, r, can)
	if err != nil {
		return nil, err
	}
	p, err := t.tokenize(o.rendering, r.Images)
	if err != nil {
		return nil, err
	}
	p.Text = o.Text
	f.User, f.Start, f.Continued, f.MayThink = user.From(ctx), o.place, o.continued, can.reasons || t.hasToken(can.frame.Sign)
	if f.MustCall && o.continued && o.place == reply.InAnswer {
		f.Start = reply.AfterReasoning // the calls follow the text
	}
	if p.compiledForm, err = t.grammars.get(f, t.tokens); err != nil {
		return nil, err
	}
	if p.tokenizer = t.tokenizer; p.schemas.Answer != nil {
		if p.begun = o.answer; !p.grammar.NewMatcher().Skip(p.begun) {
			return nil, badRequest("messages", "the message to continue is not the start of JSON that fits the response's schema, with its keys in the schema's order: mend it or leave it out")
		}
	}
	if tokens := can.dials.budget(r.Reasoning); tokens > 0 && (f.MayThink || f.Start == reply.InReasoning) {
		p.bound = reasoningBound{tokens, t.tokenizer.Encode(can.frame.Leave, tokenizer.Options{ParseSpecial: true})}
	}
	return p, nil
}

// tokens returns the vocabulary as a reply's parser reads it. A template's layouts all have the same marks.
func (t *Template) tokens(layout *reply.Layout) *grammar.Vocabulary {
	t.vocabularyOnce.Do(func() {
		texts := make([]string, t.tokenizer.Len())
		for i := range texts {
			texts[i] = t.tokenizer.Text(int32(i))
			if spelling := t.tokenizer.Token(int32(i)); texts[i] == "" && layout.IsMark(spelling) {
				texts[i] = spelling
			}
		}
		t.vocabulary = grammar.NewVocabulary(texts, t.tokenizer.EndTokens())
	})
	return t.vocabulary
}
