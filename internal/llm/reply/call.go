package reply

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

func (p *Parser) afterMarker(body int) state {
	p.body, p.json = body, jsonScanner{}
	switch p.opts.Syntax {
	case MistralList:
		return (*Parser).listOpening
	case MistralArgs:
		return (*Parser).namedCall
	default:
		return (*Parser).objectCall
	}
}

// rest is the held text from where the call starts.
func (p *Parser) rest() string { return strings.TrimLeft(p.held[p.body:], spaces) }

// notACall makes the marker text, and reads on after it.
func (p *Parser) notACall() state {
	p.release(Answer, p.body)
	return (*Parser).answer
}

// wait holds a call that may yet prove whole.
func (p *Parser) wait() state {
	if p.ended {
		return p.notACall()
	}
	return nil
}

func (p *Parser) begin(name string) {
	p.out = append(p.out, Delta{Kind: Call, Text: name, Index: p.calls, ID: p.opts.Syntax.newID()})
	p.calls++
}

func (p *Parser) listOpening() state {
	text := p.rest()
	switch {
	case text == "":
		return p.wait()
	case text[0] != '[':
		return p.notACall()
	}
	p.body = len(p.held) - len(text) + 1
	return (*Parser).objectCall
}

// objectCall reads a call that is one JSON object.
func (p *Parser) objectCall() state {
	text := p.rest()
	for _, name := range p.opts.Tools {
		if header := p.opts.Syntax.Header(name); p.opts.Constrained && strings.HasPrefix(text, header) {
			p.held = text[len(header):]
			return p.stream(name)
		}
	}
	if p.opts.Syntax == Llama && !mayBeBareCall(text) {
		return p.notACall()
	}
	switch p.json.scan(text) {
	case unfinished:
		return p.wait()
	case broken:
		return p.notACall()
	default:
	}
	name, arguments := readCall(text[:p.json.done], p.opts.Syntax != Llama)
	return p.whole(name, arguments, text[p.json.done:])
}

// mayBeBareCall lets a JSON answer flow once its first key shows that it is no call.
func mayBeBareCall(text string) bool {
	text = strings.TrimLeft(strings.TrimPrefix(text, "{"), spaces)
	return slices.ContainsFunc([]string{`"name"`, `"type"`, `"parameters"`, `"arguments"`}, func(key string) bool {
		return strings.HasPrefix(text, key) || strings.HasPrefix(key, text)
	})
}

// readCall returns no name if object is not a call.
func readCall(object string, argumentsOptional bool) (name, arguments string) {
	if !json.Valid([]byte(object)) {
		return "", ""
	}
	given := gjson.Get(object, "arguments")
	if !given.Exists() {
		given = gjson.Get(object, "parameters")
	}
	// String also unwraps arguments that were written as a string.
	if arguments = given.String(); !given.Exists() && argumentsOptional {
		arguments = "{}"
	}
	return gjson.Get(object, "name").Str, arguments
}

// whole sends out a call that has all arrived, if it is sound.
func (p *Parser) whole(name, arguments, after string) state {
	if !slices.Contains(p.opts.Tools, name) || !strings.HasPrefix(arguments, "{") || !json.Valid([]byte(arguments)) {
		return p.notACall()
	}
	p.begin(name)
	p.held = arguments + after
	p.release(Arguments, len(arguments))
	return skipSpace((*Parser).closing)
}

var namedHeader = regexp.MustCompile(`^([^\[]+)(?:\[CALL_ID\][[:alnum:]]{0,32})?\[ARGS\]`)

// maxNamedHeader is more than any name, an id and their markers take.
const maxNamedHeader = 256

// namedCall reads a call whose name stands before its JSON.
func (p *Parser) namedCall() state {
	text := p.rest()
	header := namedHeader.FindStringSubmatch(text[:min(len(text), maxNamedHeader)])
	switch {
	case header == nil && len(text) < maxNamedHeader:
		return p.wait()
	case header == nil || !slices.Contains(p.opts.Tools, header[1]):
		return p.notACall()
	}
	text = strings.TrimLeft(text[len(header[0]):], spaces)
	if p.opts.Constrained {
		p.held = text
		return p.stream(header[1])
	}
	if p.json.scan(text) == unfinished {
		return p.wait()
	}
	return p.whole(header[1], text[:p.json.done], text[p.json.done:])
}

func (p *Parser) stream(name string) state {
	p.begin(name)
	p.json = jsonScanner{}
	return skipSpace((*Parser).arguments)
}

func (p *Parser) arguments() state {
	result := p.json.scan(p.held)
	p.release(Arguments, p.json.done)
	p.json.done = 0
	switch {
	case result == unfinished:
		return nil
	case result == broken:
		return (*Parser).answer
	case p.opts.Syntax == MistralArgs:
		return skipSpace((*Parser).closing)
	}
	p.json = jsonScanner{depth: 1}
	return (*Parser).afterArguments
}

// afterArguments passes over the rest of a call's object.
func (p *Parser) afterArguments() state {
	switch p.json.scan(p.held) {
	case unfinished:
		return nil
	case broken:
		return (*Parser).answer
	default:
		p.held = p.held[p.json.done:]
		return skipSpace((*Parser).closing)
	}
}

func (p *Parser) closing() state {
	closer := syntaxes[p.opts.Syntax].close
	if len(p.held) < len(closer) && strings.HasPrefix(closer, p.held) {
		return nil
	}
	if p.opts.Syntax == MistralList && p.held[0] == ',' {
		p.body, p.json = 1, jsonScanner{}
		return (*Parser).objectCall
	}
	p.held = strings.TrimPrefix(p.held, closer)
	return skipSpace((*Parser).answerOrCall)
}

// jsonScanner finds where an object ends, in a text that grows.
type jsonScanner struct {
	done, depth       int
	inString, escaped bool
}

type scanResult int

const (
	unfinished scanResult = iota
	finished
	broken
)

func (s *jsonScanner) scan(text string) scanResult {
	for ; s.done < len(text); s.done++ {
		switch c := text[s.done]; {
		case s.depth == 0 && c != '{':
			return broken
		case s.escaped:
			s.escaped = false
		case s.inString:
			s.escaped, s.inString = c == '\\', c != '"'
		case c == '"':
			s.inString = true
		case c == '{' || c == '[':
			s.depth++
		case c == '}' || c == ']':
			if s.depth--; s.depth == 0 {
				s.done++
				return finished
			}
		case strings.IndexByte(spaces+",:+-.0123456789Etruefalsn", c) < 0:
			return broken
		}
	}
	return unfinished
}
