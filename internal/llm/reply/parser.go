// Package reply takes a model's reply apart as it is generated, into reasoning,
// the answer and calls of tools. A [Format] describes how a family of models marks
// those, and gives both the parser and the grammar that a reply is held to.
package reply

import (
	"strings"

	"github.com/weft/weft/internal/llm/grammar"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// Kind says what a Delta adds to.
type Kind int

// The kinds of delta.
const (
	Answer    Kind = iota
	Reasoning      // what the model wrote before its answer
	Call           // a call begins; Text is the tool's whole name
	Arguments      // more of the latest call's JSON
)

// Delta is the next piece of a reply. Its Text is valid UTF-8, and never empty.
type Delta struct {
	Kind  Kind
	Text  string
	Index int    // which call, from 0
	ID    string // set when Kind is Call
}

// Parser follows one reply. Its result does not depend on how the text is cut into tokens.
type Parser struct {
	layout    *Layout
	tokenizer *tokenizer.Tokenizer
	decoder   *tokenizer.Decoder

	matcher
	state state
	place Place
	held  string // text that is not yet placed
	out   []Delta

	answer          quoting // of an answer in JSON
	calls           int
	schema          *grammar.Schema // of the latest call
	afterCalls      state           // follows the mark that closes calls
	reasoningTokens int
}

// A state consumes what it can of the held text, and returns the state that
// follows it, or nil to wait for more.
type state func() state

const spaces = " \t\r\n"

// NewParser returns a parser for one reply. begun is the text of a continued answer in JSON.
func (l *Layout) NewParser(tok *tokenizer.Tokenizer, begun string) *Parser {
	p := l.newParser()
	if p.tokenizer, p.decoder = tok, tok.NewDecoder(); l.Continued {
		p.decoder = tok.NewContinuation()
		p.place, p.state = l.Start, p.text
	}
	if l.Start == AfterReasoning {
		p.state = p.enter(l.Start)
	}
	for _, b := range []byte(begun) {
		p.answer.add(b)
	}
	return p
}

func (l *Layout) newParser() *Parser {
	p := &Parser{layout: l, matcher: matcher{names: l.names}}
	p.state, p.afterCalls = p.enter(l.Start), func() state { return p.enter(AfterReasoning) }
	return p
}

// Push returns what a token adds to the reply, which may be nothing yet.
func (p *Parser) Push(id int32) (deltas []Delta) {
	if p.tokenizer.IsEnd(id) {
		return nil
	}
	if p.place == InReasoning {
		p.reasoningTokens++
	}
	if spelling := p.tokenizer.Token(id); p.tokenizer.Text(id) == "" && p.layout.IsMark(spelling) {
		return p.feed(p.decoder.Flush() + spelling)
	}
	return p.feed(p.decoder.Push(id))
}

// Flush ends the reply, and returns what was held back.
func (p *Parser) Flush() []Delta {
	p.ended = true
	return p.feed(p.decoder.Flush())
}

// Calls is how many calls have begun.
func (p *Parser) Calls() int { return p.calls }

// ReasoningTokens is how many tokens have come within reasoning, with its closing mark.
func (p *Parser) ReasoningTokens() int { return p.reasoningTokens }

// IsReasoning reports whether the next token comes within reasoning.
func (p *Parser) IsReasoning() bool { return p.place == InReasoning }

// InMark reports whether the reply may have stopped within a mark.
func (p *Parser) InMark() bool { return strings.TrimLeft(p.held, spaces) != "" }

func (p *Parser) feed(text string) []Delta {
	p.held += string([]rune(text)) // each stray byte becomes U+FFFD
	p.out = nil
	for next := p.state(); next != nil; next = p.state() {
		p.state = next
	}
	return p.out
}

func (p *Parser) emit(kind Kind, text string) {
	switch last := len(p.out) - 1; {
	case text == "":
	case last >= 0 && p.out[last].Kind == kind:
		p.out[last].Text += text
	case kind == Arguments:
		p.out = append(p.out, Delta{Kind: kind, Text: text, Index: p.calls - 1})
	default:
		p.out = append(p.out, Delta{Kind: kind, Text: text})
	}
}

// take removes the first n bytes that are held, and returns them.
func (p *Parser) take(n int) (text string) {
	text, p.held = p.held[:n], p.held[n:]
	return text
}

// release sends out the first n bytes that are held, as text of the place.
func (p *Parser) release(n int) {
	if p.place == InReasoning {
		p.emit(Reasoning, p.take(n))
		return
	}
	text := p.take(n)
	for _, b := range []byte(text) {
		p.answer.add(b)
	}
	p.emit(Answer, text)
}

func (p *Parser) skipSpace(next state) state {
	return func() state {
		if p.held = strings.TrimLeft(p.held, spaces); p.held == "" {
			return nil
		}
		return next
	}
}

func (p *Parser) enter(place Place) state {
	switch p.place = place; place {
	case AtStart:
		return p.opening
	case AfterReasoning:
		return p.skipSpace(p.opening)
	case InReasoning:
		return p.skipSpace(p.text)
	default:
		return p.text
	}
}

// exitAt returns the exit whose mark begins text.
func (p *Parser) exitAt(from Place, text string) (found exit, best verdict) {
	for _, e := range p.layout.exits[from] {
		switch v := p.prefix(text, e.mark); {
		case v == yes && (best != yes || len(e.mark) < len(found.mark)):
			found, best = e, yes
		case v == maybe && best == no:
			best = maybe
		}
	}
	return found, best
}

// leave takes an exit whose mark is held from an offset on.
func (p *Parser) leave(e exit, at int) state {
	if e.to == inCalls {
		return p.firstCall(at, at+len(e.mark))
	}
	p.take(at + len(e.mark))
	return p.enter(e.to)
}

// opening finds out which part of the reply begins.
func (p *Parser) opening() state {
	text := strings.TrimLeft(p.held, spaces)
	switch e, v := p.exitAt(AfterReasoning, text); {
	case v == yes:
		return p.leave(e, len(p.held)-len(text))
	case v == maybe:
		return nil
	case p.layout.Format.Calls.Loose && len(p.names) > 0 && strings.HasPrefix(text, "{"):
		return p.looseCall()
	}
	return p.enter(inBareAnswer)
}

// text sends out reasoning or an answer until a mark. The line breaks before a mark belong to it.
func (p *Parser) text() state {
	if len(p.layout.exits[p.place]) == 0 {
		p.release(len(p.held))
		return nil
	}
	inJSON, answer := p.place != InReasoning && p.layout.Answer != nil, p.answer
	for at := range len(p.held) + 1 {
		if e, v := p.exitAt(p.place, p.held[at:]); v != no && (!inJSON || !answer.inString) {
			end := len(strings.TrimRight(p.held[:at], "\n"))
			if p.release(end); v == maybe {
				return nil
			}
			return p.leave(e, at-end)
		}
		if at < len(p.held) {
			answer.add(p.held[at])
		}
	}
	p.release(len(p.held))
	return nil
}
