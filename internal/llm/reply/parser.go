// Package reply takes a model's reply apart as it is generated, into reasoning,
// the answer and calls of tools.
package reply

import (
	"strings"

	"github.com/weft/weft/internal/llm/tokenizer"
)

// Kind says what a Delta adds to.
type Kind int

// The kinds of delta.
const (
	Answer    Kind = iota
	Reasoning      // what the model wrote within <think>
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

// Options say what a reply may hold.
type Options struct {
	Syntax   Syntax
	Tools    []string // a call of any other name is text
	Thinking bool     // the prompt has opened <think>
	// CallsFirst takes a marker within the answer for text, as it is within a JSON string.
	CallsFirst bool
	// Constrained promises that a call with the Syntax's Header ends well, so its
	// arguments go out as they come. Any other call waits until it has proved whole.
	Constrained bool
}

// Parser follows one reply. Its result does not depend on how the text is cut into tokens.
type Parser struct {
	opts      Options
	tokenizer *tokenizer.Tokenizer
	decoder   *tokenizer.Decoder

	state state
	held  string // text that is not yet placed
	ended bool
	out   []Delta

	calls int
	body  int // where a call starts in held, after its marker
	json  jsonScanner
}

// A state consumes what it can of the held text, and returns the state that
// follows it, or nil to wait for more.
type state func(*Parser) state

const spaces = " \t\r\n"

// NewParser returns a parser for one reply.
func NewParser(tok *tokenizer.Tokenizer, opts Options) *Parser {
	p := &Parser{opts: opts, tokenizer: tok, decoder: tok.NewDecoder(), state: (*Parser).opening}
	if opts.Thinking {
		p.state = skipSpace((*Parser).reasoning)
	}
	return p
}

// Push returns what a token adds to the reply, which may be nothing yet.
func (p *Parser) Push(id int32) []Delta {
	switch spelling := p.tokenizer.Token(id); {
	case p.tokenizer.IsEnd(id):
		return nil
	case p.opts.Syntax.IsMarker(spelling):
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

func (p *Parser) feed(text string) []Delta {
	p.held += string([]rune(text)) // each stray byte becomes U+FFFD
	p.out = nil
	for next := p.state(p); next != nil; next = p.state(p) {
		p.state = next
	}
	return p.out
}

// release sends out the first n bytes that are held.
func (p *Parser) release(kind Kind, n int) {
	if n == 0 {
		return
	}
	delta := Delta{Kind: kind, Text: p.held[:n]}
	if kind == Arguments {
		delta.Index = p.calls - 1
	}
	p.out, p.held = append(p.out, delta), p.held[n:]
}

// mayBecome reports whether text is a marker that has not all arrived.
func (p *Parser) mayBecome(text, marker string) bool {
	return !p.ended && len(text) < len(marker) && strings.HasPrefix(marker, text)
}

// releaseUntil sends out text until marker, and reports whether it came. The
// line breaks before a marker belong to it.
func (p *Parser) releaseUntil(kind Kind, marker string) bool {
	end := strings.Index(p.held, marker)
	found := end >= 0
	if !found {
		if p.ended {
			p.release(kind, len(p.held))
			return false
		}
		for end = max(0, len(p.held)-len(marker)); !p.mayBecome(p.held[end:], marker); {
			end++
		}
	}
	p.release(kind, len(strings.TrimRight(p.held[:end], "\n")))
	return found
}

func skipSpace(next state) state {
	return func(p *Parser) state {
		if p.held = strings.TrimLeft(p.held, spaces); p.held == "" {
			return nil
		}
		return next
	}
}

func (p *Parser) opening() state {
	text := strings.TrimLeft(p.held, spaces)
	if p.mayBecome(text, ThinkOpen) {
		return nil
	}
	if rest, ok := strings.CutPrefix(text, ThinkOpen); ok {
		p.held = rest
		return skipSpace((*Parser).reasoning)
	}
	return (*Parser).answerOrCall
}

func (p *Parser) reasoning() state {
	if !p.releaseUntil(Reasoning, ThinkClose) {
		return nil
	}
	_, p.held, _ = strings.Cut(p.held, ThinkClose)
	return skipSpace((*Parser).answerOrCall)
}

func (p *Parser) answerOrCall() state {
	text, marker := strings.TrimLeft(p.held, spaces), p.opts.Syntax.Open()
	switch start := len(p.held) - len(text); {
	case marker == "":
	case p.mayBecome(text, marker):
		return nil
	case strings.HasPrefix(text, marker):
		return p.afterMarker(start + len(marker))
	case p.opts.Syntax == Llama:
		return p.afterMarker(start)
	}
	return (*Parser).answer
}

func (p *Parser) answer() state {
	if s := p.opts.Syntax; s == NoCalls || s == Llama || p.opts.CallsFirst {
		p.release(Answer, len(p.held))
		return nil
	}
	if p.releaseUntil(Answer, p.opts.Syntax.Open()) {
		return (*Parser).answerOrCall
	}
	return nil
}
