package reply

import (
	"slices"
	"strings"

	"github.com/weft/weft/internal/llm/grammar"
)

// maxNesting bounds lists and objects in tags, whose types are looked up by their whole path.
const maxNesting = 256

// members turns the arguments in tags into JSON, up to and with a closing mark. With a
// path they are those of a nested object, or the items of a list.
func (p *Parser) members(path []grammar.Step, closing pattern, next state) state {
	count, brackets, separated := 0, "{}", true
	marks := []pattern{closing}
	for _, t := range p.layout.tags {
		marks = append(marks, t.opening)
	}
	var member state
	member = func() state {
		if !separated {
			switch which, found, v := p.first(p.held, closing, p.layout.between); {
			case v == maybe:
				return nil
			case v == yes && which == 1:
				p.take(found.length)
			}
			separated = true
		}
		p.held = strings.TrimLeft(p.held, spaces)
		which, found, v := p.first(p.held, marks...)
		switch {
		case v == maybe:
			return nil
		case v == no || len(path) > maxNesting:
			return p.broken()
		}
		p.take(found.length)
		if count == 0 {
			if path != nil && p.isList(path, found.word) {
				brackets = "[]"
			}
			p.emit(Arguments, brackets[:1])
		}
		if which == 0 {
			p.emit(Arguments, brackets[1:])
			return next
		}
		if count > 0 {
			p.emit(Arguments, ", ")
		}
		step := grammar.Step{Index: count}
		if count, separated = count+1, false; brackets == "{}" {
			step = grammar.Step{Key: found.word, Index: -1}
			p.emit(Arguments, `"`+grammar.Escape(found.word)+`": `)
		}
		return p.argument(p.layout.tags[which-1], append(slices.Clip(path), step), member)
	}
	return member
}

func (p *Parser) isList(path []grammar.Step, firstKey string) bool {
	return firstKey == p.layout.Format.Calls.Arguments.Item && p.schema.TypesAt(path).Array
}

// argument reads a value and its closing tag.
func (p *Parser) argument(t tags, path []grammar.Step, next state) state {
	closed := next
	if t.end != "" {
		closed = p.expect(t.closing, next)
	}
	switch {
	case !t.forStrings:
		return p.literal(closed)
	case !t.forLiterals:
		return p.stringOr(grammar.Types{}, t.end, closed)
	}
	types := p.schema.TypesAt(path)
	plain := p.literal(closed)
	if types.String {
		plain = p.stringOr(types, t.end, closed)
	}
	if p.layout.Format.Calls.Arguments.Item == "" {
		return plain
	}
	return func() state {
		switch isEmpty := p.prefix(p.held, firstText(p.layout.Format.Calls.Arguments.Value.Close)); {
		case isEmpty == maybe:
			return nil
		case isEmpty == no && strings.HasPrefix(p.held, t.end):
			return p.members(path, t.closing, next)
		case isEmpty == no || types.String:
			return plain
		case types.Array:
			p.emit(Arguments, "[]")
		case types.Object:
			p.emit(Arguments, "{}")
		default:
			p.emit(Arguments, "null")
		}
		return closed
	}
}

// stringOr reads up to end. The text is a string, unless it is a literal of one of the other types.
// It is held only for as long as it may be one.
func (p *Parser) stringOr(others grammar.Types, end string, next state) state {
	short, hasLine := strings.CutPrefix(end, "\n")
	searched := 0
	return func() state {
		switch isEmpty := p.prefix(p.held, short); {
		case hasLine && isEmpty == maybe:
			return nil
		case hasLine && isEmpty == yes:
			p.emit(Arguments, `""`)
			return next
		}
		length, found := p.until(end, searched)
		text := p.held[:length]
		if searched = length; !found && !p.ended && mayBeLiteral(text, others) {
			return nil
		}
		if value, ok := p.asLiteral(text, others); found && ok {
			p.take(length)
			p.emit(Arguments, value)
			return next
		}
		return p.rawString(end, next)
	}
}

// until returns how much of the held text is sure to come before end, which does not begin before from.
func (p *Parser) until(end string, from int) (length int, found bool) {
	if i := strings.Index(p.held[from:], end); i >= 0 {
		return from + i, true
	}
	for length = max(from, len(p.held)-len(end)); length < len(p.held) && p.prefix(p.held[length:], end) == no; {
		length++
	}
	return length, false
}

// rawString sends out the text before end as a JSON string.
func (p *Parser) rawString(end string, next state) state {
	p.emit(Arguments, `"`)
	return func() state {
		length, found := p.until(end, 0)
		if p.emit(Arguments, grammar.Escape(p.take(length))); !found {
			return nil
		}
		p.emit(Arguments, `"`)
		return next
	}
}
