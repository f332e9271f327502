package grammar

import "strings"

const (
	digits = "0123456789"
	spaces = " \t\r\n"

	maxIndent = 32
	// maxDigits keeps an integer within 64 bits.
	maxDigits = 18
)

// White space is bounded, so that a model cannot write it for ever.
var (
	// Space may stand before or between JSON values.
	Space = Repeat(OneOf(" \n"), 0, 4)

	gap   = Choice(empty, Text(" "), Sequence(Text("\n"), Repeat(OneOf(" \t"), 0, maxIndent)))
	comma = Sequence(Text(","), gap)
	colon = Sequence(Text(":"), Optional(Text(" ")))
)

var (
	digit      = OneOf(digits)
	anyInteger = Sequence(Optional(Text("-")), Choice(Text("0"), Sequence(OneOf(digits[1:]), Repeat(digit, 0, maxDigits-1))))
	anyNumber  = Sequence(anyInteger,
		Optional(Sequence(Text("."), Repeat(digit, 1, maxDigits))),
		Optional(Sequence(OneOf("eE"), Optional(OneOf("+-")), Repeat(digit, 1, 2))))
	freeChars  = anyChars(0, Unbounded)
	anyString  = quoted(freeChars)
	anyBoolean = Choice(Text("true"), Text("false"))

	anyValue = func() *Expr {
		value := Choice()
		object := enclosed("{", separated(Sequence(anyString, colon, value), 1, Unbounded), "}", true)
		array := enclosed("[", separated(value, 1, Unbounded), "]", true)
		value.parts = []*Expr{object, array, anyString, anyNumber, anyBoolean, Text("null")}
		return value
	}()
)

func quoted(inside *Expr) *Expr { return Sequence(Text(`"`), inside, Text(`"`)) }

// separated is from least to most items with commas between, and at least one.
func separated(item *Expr, least, most int) *Expr {
	if most != Unbounded {
		most--
	}
	return Sequence(item, Repeat(Sequence(comma, item), max(least-1, 0), most))
}

func enclosed(opener string, items *Expr, closer string, mayBeEmpty bool) *Expr {
	inside := Sequence(gap, items, gap)
	if mayBeEmpty {
		inside = Optional(inside)
	}
	return Sequence(Text(opener), inside, Text(closer))
}

// spelling is how a schema's own value is written in a reply.
func (v *value) spelling() string {
	var parts []string
	for i, item := range v.items {
		if parts = append(parts, item.spelling()); v.kind == objectType {
			parts[i] = `"` + escape(v.keys[i]) + `": ` + parts[i]
		}
	}
	switch v.kind {
	case objectType:
		return "{" + strings.Join(parts, ", ") + "}"
	case arrayType:
		return "[" + strings.Join(parts, ", ") + "]"
	case stringType:
		return `"` + escape(v.text) + `"`
	default:
		return v.text
	}
}
