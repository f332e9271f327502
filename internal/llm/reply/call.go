package reply

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// firstCall reads the calls that are held from start on. If there are none, all up to markEnd is text.
func (p *Parser) firstCall(start, markEnd int) state {
	return func() state {
		switch _, head, v := p.first(p.held[start:], p.layout.opening); v {
		case maybe:
			return nil
		case yes:
			p.take(start + head.length)
			return p.call(head.word)
		default:
		}
		if p.place == AtStart || p.place == AfterReasoning {
			p.place = inBareAnswer
		}
		p.release(markEnd)
		return p.text
	}
}

func (p *Parser) begin(name string) {
	p.out = append(p.out, Delta{Kind: Call, Text: name, Index: p.calls, ID: p.layout.Format.Calls.IDs.newID()})
	p.place, p.calls, p.schema = inCalls, p.calls+1, p.layout.Tools[name]
	p.oddKeys = p.schema.OddKeys()
}

func (p *Parser) call(name string) state {
	if p.begin(name); p.layout.Format.Calls.Arguments != nil {
		return p.members(nil, p.layout.tail, p.afterCall)
	}
	var scanner jsonScanner
	return p.skipSpace(func() state {
		result := scanner.scan(p.held)
		p.emit(Arguments, p.take(scanner.done))
		switch scanner.done = 0; result {
		case unfinished:
			return nil
		case broken:
			return p.broken()
		default:
			return p.expect(p.layout.tail, p.afterCall)
		}
	})
}

// broken gives up calls that do not keep to the grammar. The rest is text, and the check refuses unfinished arguments.
func (p *Parser) broken() state {
	if p.ended { // what is held is a mark that was cut short
		p.held = ""
	}
	return p.enter(inBareAnswer)
}

// expect passes over a mark.
func (p *Parser) expect(mark pattern, next state) state {
	return func() state {
		switch _, found, v := p.first(p.held, mark); v {
		case maybe:
			return nil
		case no:
			return p.broken()
		default:
			p.take(found.length)
			return next
		}
	}
}

func (p *Parser) afterCall() state {
	switch which, found, v := p.first(p.held, p.layout.next, p.layout.closing); {
	case v == maybe:
		return nil
	case v == no:
		return p.broken()
	case which == 0:
		p.take(found.length)
		return p.call(found.word)
	default:
		p.take(found.length)
		return p.afterCalls
	}
}

// looseCall holds an object until it proves to be a call or an answer.
func (p *Parser) looseCall() state {
	var scanner jsonScanner
	return func() state {
		text := strings.TrimLeft(p.held, spaces)
		result := scanner.scan(text)
		if result == unfinished && !p.ended && mayBeLooseCall(text) {
			return nil
		}
		object := text[:scanner.done]
		name, arguments := gjson.Get(object, "name").Str, gjson.Get(object, "parameters")
		if !arguments.Exists() {
			arguments = gjson.Get(object, "arguments")
		}
		// String also unwraps arguments that were written as a string.
		if given := arguments.String(); result != finished || !mayBeLooseCall(text) || p.layout.Tools[name] == nil ||
			!json.Valid([]byte(object)) || !strings.HasPrefix(given, "{") || !json.Valid([]byte(given)) {
			return p.enter(inBareAnswer)
		}
		p.begin(name)
		p.emit(Arguments, arguments.String())
		p.held = text[len(object):]
		return p.afterCall
	}
}

// mayBeLooseCall lets an answer in JSON flow once its first key shows that it is no call.
func mayBeLooseCall(text string) bool {
	text = strings.TrimLeft(strings.TrimPrefix(text, "{"), spaces)
	return slices.ContainsFunc([]string{`"name"`, `"type"`, `"parameters"`, `"arguments"`}, func(key string) bool {
		return strings.HasPrefix(text, key) || strings.HasPrefix(key, text)
	})
}
