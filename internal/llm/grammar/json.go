package grammar

const (
	digits = "0123456789"

	maxIndent = 32
	// maxDigits keeps a model from writing digits for ever, and has room for 256 bits.
	maxDigits         = 80
	maxExponentDigits = 3
)

// White space is bounded, so that a model cannot write it for ever.
var (
	// Space may stand before or between JSON values.
	Space = Repeat(OneOf(" \n"), 0, 4)

	quote = Text(`"`)
	minus = Text("-")
	gap   = Choice(empty, Text(" "), Sequence(Text("\n"), Repeat(OneOf(" \t"), 0, maxIndent)))
	comma = Sequence(Text(","), gap)
	colon = Sequence(Text(":"), Optional(Text(" ")))
)

var (
	digit      = OneOf(digits)
	anyInteger = Sequence(Optional(minus), Choice(Text("0"), Sequence(OneOf(digits[1:]), Repeat(digit, 0, maxDigits-1))))
	anyNumber  = Sequence(anyInteger,
		Optional(Sequence(Text("."), Repeat(digit, 1, maxDigits))),
		Optional(Sequence(OneOf("eE"), Optional(OneOf("+-")), Repeat(digit, 1, maxExponentDigits))))
	freeChars = anyChars(0, Unbounded)
	anyString = quoted(freeChars)

	anyValue = func() *Expr {
		value := Choice()
		object := enclosed(openObject, separated(Sequence(anyString, colon, value), comma, 1, Unbounded), closeObject, true)
		array := enclosed(openArray, separated(value, comma, 1, Unbounded), closeArray, true)
		value.parts = []*Expr{object, array, anyString, anyNumber, Text("true"), Text("false"), Text("null")}
		return value
	}()
)

func quoted(inside *Expr) *Expr { return Sequence(quote, inside, quote) }

// separated is from least to most items with commas between, and at least one.
func separated(item, comma *Expr, least, most int) *Expr {
	if most != Unbounded {
		most--
	}
	return Sequence(item, Repeat(Sequence(comma, item), max(least-1, 0), most))
}

var (
	openObject, closeObject = Text("{"), Text("}")
	openArray, closeArray   = Sequence(Text("["), repeatingMark), Text("]")
	openUnique              = Sequence(Text("["), uniqueMark)
)

func enclosed(opener, items, closer *Expr, mayBeEmpty bool) *Expr {
	inside := Sequence(gap, items, gap)
	if mayBeEmpty {
		inside = Optional(inside)
	}
	return Sequence(opener, inside, closer)
}
