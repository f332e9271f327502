package reply

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/weft/weft/internal/llm/grammar"
)

const numberBytes = "0123456789+-.eE"

var (
	words = map[string]string{"true": "true", "True": "true", "false": "false", "False": "false", "null": "null", "None": "null"}

	bareKey  = Mark("$key:").pattern()
	keyColon = Mark("~:").pattern()
)

// literal turns a value into JSON. It may be JSON, Python, or have the format's own quotes and bare keys.
func (p *Parser) literal(next state) state {
	return p.skipSpace(func() state {
		if quote := p.layout.Format.Calls.Arguments.Quote; quote != "" {
			switch p.prefix(p.held, quote) {
			case maybe:
				return nil
			case yes:
				p.take(len(quote))
				return p.rawString(quote, func() state { p.take(len(quote)); return next })
			default:
			}
		}
		switch p.held[0] {
		case '"', '\'':
			return p.quoted(next)
		case '[':
			return p.container("]", p.literal, next)
		case '{':
			return p.container("}", p.entry, next)
		}
		rest := strings.TrimLeft(p.held, idBytes+"+.")
		word := p.held[:len(p.held)-len(rest)]
		switch {
		case rest == "" && !p.ended:
			return nil
		case words[word] != "":
			p.emit(Arguments, words[word])
		case json.Valid([]byte(word)):
			p.emit(Arguments, word)
		default:
			return p.broken()
		}
		p.held = rest
		return next
	})
}

// container reads a list or an object, from its opening bracket on.
func (p *Parser) container(closing string, item func(next state) state, next state) state {
	p.emit(Arguments, p.take(1))
	var more state
	first := true
	more = p.skipSpace(func() state {
		switch {
		case strings.HasPrefix(p.held, closing):
			p.emit(Arguments, p.take(1))
			return next
		case first:
			first = false
		case p.held[0] == ',':
			p.emit(Arguments, p.take(1)+" ")
		default:
			return p.broken()
		}
		return item(more)
	})
	return more
}

// entry reads a key and its value.
func (p *Parser) entry(next state) state {
	value := func() state {
		p.emit(Arguments, ": ")
		return p.literal(next)
	}
	return p.skipSpace(func() state {
		if p.layout.Format.Calls.Arguments.Quote == "" && (p.held[0] == '"' || p.held[0] == '\'') {
			return p.quoted(p.expect(keyColon, value))
		}
		switch _, key, v := p.first(p.held, bareKey); v {
		case maybe:
			return nil
		case no:
			return p.broken()
		default:
			p.take(key.length)
			p.emit(Arguments, `"`+grammar.Escape(key.word)+`"`)
			return value
		}
	})
}

var (
	wholeEscape   = regexp.MustCompile(`^\\(?:["'\\/bfnrt]|u[[:xdigit:]]{4}|x[[:xdigit:]]{2})`)
	partialEscape = regexp.MustCompile(`^\\(?:u[[:xdigit:]]{0,3}|x[[:xdigit:]]?)?$`)
	pythonEscapes = strings.NewReplacer(`\'`, `'`, `\x`, `\u00`)
)

// quoted reads a string with escapes, from its opening quote on.
func (p *Parser) quoted(next state) state {
	quote := p.take(1)
	p.emit(Arguments, `"`)
	var inside state
	inside = func() state {
		p.emit(Arguments, grammar.Escape(p.take(strings.IndexAny(p.held+quote, quote+`\`))))
		switch escape := wholeEscape.FindString(p.held); {
		case p.held == "" || partialEscape.MatchString(p.held):
			return nil
		case p.held[0] == quote[0]:
			p.take(1)
			p.emit(Arguments, `"`)
			return next
		case escape != "":
			p.emit(Arguments, pythonEscapes.Replace(p.take(len(escape))))
		default: // as in Python, the backslash stays
			p.emit(Arguments, grammar.Escape(p.take(1)))
		}
		return inside
	}
	return inside
}

// mayBeLiteral reports whether text can begin a literal of one of the types, other than a string.
func mayBeLiteral(text string, types grammar.Types) bool {
	for word, value := range words {
		if strings.HasPrefix(word, text) && (value == "null" && types.Null || value != "null" && types.Boolean) {
			return true
		}
	}
	return text == "" || text[0] == '[' && types.Array || text[0] == '{' && types.Object ||
		types.Integer && strings.Trim(text, "-0123456789") == "" || types.Fraction && strings.Trim(text, numberBytes) == ""
}

// asLiteral returns the JSON of text, if that is all one literal of one of the types.
func (p *Parser) asLiteral(text string, types grammar.Types) (value string, ok bool) {
	if !mayBeLiteral(text, types) {
		return "", false
	}
	trial := p.layout.newParser()
	trial.ended, trial.state = true, trial.literal(func() state {
		ok = trial.held == ""
		return nil
	})
	if deltas := trial.feed(text); ok {
		return deltas[0].Text, true
	}
	return "", false
}
