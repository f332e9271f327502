package grammar

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Notation is a way to write a tool's arguments other than as a JSON object: one after
// another, each with tags. A value that is not a string as it is, is a literal. That is
// JSON, in which True, False and None are also words.
type Notation struct {
	Strings []Tags // round a string as it is; if there are none, a string is a literal
	Value   Tags   // round a literal
	Between *Expr

	// Item, if set, has lists and objects written in tags too, and is the key of each item of a list.
	Item string
	// Python also allows single quotes in a literal.
	Python bool
	// Quote, if set, stands round each string in a literal, which then has no escapes, and bare keys.
	Quote string
}

// Tags stand round the value of a key.
type Tags struct {
	Open func(key *Expr) *Expr
	// The closing tag is End and then Close. A string runs to the first End, and never holds Avoid.
	End, Avoid string
	Close      func(key *Expr) *Expr
}

// KeyEnds are the characters that a bare key has only if the schema lists it.
const KeyEnds = `<>"=:,{}()`

// writing is how the value at hand is written.
type writing struct {
	tagged     bool   // a list or an object is its members in tags
	end, avoid string // if set, a string is as it is, up to and with end
}

// A valueMaker returns the texts of a value, as far as it has one of some types.
type valueMaker func(typeSet) *Expr

func (c *compiler) ofRules(set ruleSet) valueMaker {
	return func(types typeSet) *Expr {
		if types == allTypes {
			return c.compile(set)
		}
		return c.compile(c.with(set, c.ofTypes(types)))
	}
}

func (c *compiler) ofLiteral(v value) valueMaker {
	return func(types typeSet) *Expr {
		if typeOf(v)&types == 0 {
			return nothing
		}
		return c.literal(v)
	}
}

func (c *compiler) write(how writing, value valueMaker, types typeSet) *Expr {
	outer := c.writing
	defer func() { c.writing = outer }()
	c.writing = how
	return value(types)
}

// quotesAsJSON reports whether the keys and strings at hand are spelled as in JSON.
func (c *compiler) quotesAsJSON() bool {
	return c.Notation == nil || c.writing == writing{} && !c.Notation.Python && c.Notation.Quote == ""
}

func (c *compiler) hasBareKeys() bool {
	return c.Notation != nil && (c.writing.tagged || c.Notation.Quote != "")
}

// tagged is a key and its value in the notation's tags.
func (c *compiler) tagged(key *Expr, value valueMaker) *Expr {
	n, e, types := c.Notation, Choice(), allTypes
	c.spend(memberSteps)
	for _, tags := range n.Strings {
		text := c.write(writing{end: tags.End, avoid: tags.Avoid}, value, stringType)
		e.parts, types = append(e.parts, Sequence(tags.Open(key), text, tags.Close(key))), allTypes&^stringType
	}
	other := c.write(writing{tagged: n.Item != ""}, value, types)
	// Repeats are found by following JSON, which a string as it is would upset.
	if !n.Python && n.Quote == "" && n.Item == "" && !slices.ContainsFunc(e.parts, func(s *Expr) bool { return s.parts[1] != nothing }) {
		other = Sequence(valueMark, other)
	}
	e.parts = append(e.parts, Sequence(n.Value.Open(key), other, Text(n.Value.End), n.Value.Close(key)))
	return e
}

// namedMember is a member of an object. In a keyed list it begins after its opening quote.
func (c *compiler) namedMember(name string, value valueMaker) *Expr {
	if strings.ContainsAny(name, KeyEnds) {
		c.oddKeys[name] = true
	}
	switch {
	case c.quotesAsJSON():
		return c.member(Text(Escape(name)+`"`), value)
	case c.hasBareKeys():
		return c.member(Text(name), value)
	}
	return c.member(c.scalar(stringValue(name)), value)
}

func (c *compiler) member(key *Expr, value valueMaker) *Expr {
	if c.writing.tagged {
		return Sequence(c.tagged(key, value))
	}
	return Sequence(key, colon, value(allTypes))
}

// element is an item of a list.
func (c *compiler) element(value valueMaker) *Expr {
	if c.writing.tagged {
		return c.tagged(Text(c.Notation.Item), value)
	}
	return value(allTypes)
}

var bareKey = mustPattern(`^[^\x00-\x20` + KeyEnds + `][^\x00-\x1f` + KeyEnds + `]*$`)

// key is the names that fit set.
func (c *compiler) key(set ruleSet) *Expr {
	if !c.hasBareKeys() {
		return c.compile(set)
	}
	tests, excluded, length := c.stringRules(set)
	if e := c.spelled(append(tests, patternTest{pattern: bareKey}), excluded, length, c.speller.raw); e != nil {
		return e
	}
	return Repeat(OneOf(digits+"_-.abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"), 1, Unbounded)
}

func mustPattern(source string) *pattern {
	tree, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		panic(err)
	}
	return &pattern{tree: tree}
}

func (c *compiler) comma() *Expr {
	if c.writing.tagged {
		return c.Notation.Between
	}
	return comma
}

func (c *compiler) enclosed(opener, items, closer *Expr, mayBeEmpty bool) *Expr {
	switch {
	case !c.writing.tagged:
		return enclosed(opener, items, closer, mayBeEmpty)
	case mayBeEmpty:
		return Optional(items)
	}
	return items
}

var pythonWords = map[string]string{"true": "True", "false": "False", "null": "None"}

// scalar is the ways to write a value that is no list or object.
func (c *compiler) scalar(v value) *Expr { return Cases(c.spellings(v, map[string]*Expr{})) }

// spellings adds the ways to write a scalar to the keys of all.
func (c *compiler) spellings(v value, all map[string]*Expr) map[string]*Expr {
	switch n, w := c.Notation, c.writing; {
	case v.Type != gjson.String:
		if all[v.Raw] = empty; n != nil && pythonWords[v.Raw] != "" {
			all[pythonWords[v.Raw]] = empty
		}
		if w.tagged && v.Type == gjson.Null {
			all[""] = empty
		}
	case w.end != "":
		if !strings.Contains(v.Str, w.end) && (w.avoid == "" || !strings.Contains(v.Str, w.avoid)) {
			all[v.Str+w.end] = empty
		}
	case n != nil && n.Quote != "":
		if !strings.Contains(v.Str, n.Quote) {
			all[n.Quote+v.Str+n.Quote] = empty
		}
	default:
		if all[`"`+Escape(v.Str)+`"`] = empty; n != nil && n.Python {
			all["'"+singleQuoter.Replace(Escape(v.Str))+"'"] = empty
		}
	}
	return all
}

// singleQuoter respells the inside of a JSON string for single quotes.
var singleQuoter = strings.NewReplacer(`\\`, `\\`, `\"`, `"`, `'`, `\'`)

// string is the strings that fit set, in the notation at hand.
func (c *compiler) string(set ruleSet) *Expr {
	switch n := c.Notation; {
	case c.quotesAsJSON():
		return c.jsonString(set)
	case c.writing.end != "":
		return c.rawString(set, c.writing.end, c.writing.avoid)
	case n.Quote != "":
		return Sequence(Text(n.Quote), c.rawString(set, n.Quote, ""))
	}
	inside := anySingleQuoted
	if tests, excluded, length := c.stringRules(set); tests != nil || excluded != nil || length != anySpan {
		if e := c.spelled(tests, excluded, length, c.speller.singleQuoted); e != nil {
			inside = e
		}
	}
	return Choice(c.jsonString(set), Sequence(Text("'"), inside, Text("'")))
}

var anySingleQuoted = Repeat(Choice(speller{}.raw(allRunes.without('\'', '\'').without('\\', '\\')), Sequence(Text(`\`), speller{}.raw(allRunes))), 0, Unbounded)

// rawString is a string as it is, and then end.
func (c *compiler) rawString(set ruleSet, end, avoid string) *Expr {
	tests, excluded, length := c.stringRules(set)
	key := fmt.Sprintf("raw %q %q %s", end, avoid, stringKey(tests, excluded, length))
	if c.scalars[key] != nil {
		return c.scalars[key]
	}
	scan, marks := Scan{Anywhere: map[string]*Expr{end: empty}}, regexp.QuoteMeta(end)
	if avoid != "" {
		scan.Anywhere[avoid], marks = nothing, marks+"|"+regexp.QuoteMeta(avoid)
	}
	// Where tags have lines of their own, models leave no blank line for an empty string.
	if short, ok := strings.CutPrefix(end, "\n"); ok {
		scan.First = map[string]*Expr{short: empty}
	}
	e := scan.Expr()
	if tests != nil || excluded != nil || length != anySpan {
		if inside := c.spelled(append(tests, patternTest{pattern: mustPattern(marks), negated: true}), excluded, length, c.speller.raw); inside != nil {
			if e = Sequence(inside, Text(end)); tests == nil && excluded == nil && inside.machine != nil && scan.plainBefore() > 0 {
				inside.machine.notePlain()
			}
		}
	}
	if c.spend(5) {
		c.scalars[key] = e
	}
	return e
}

// spelled is the strings that pass some tests, or nil if those are left to the check.
func (c *compiler) spelled(tests []patternTest, excluded []string, length span, spell func(runeSet) *Expr) *Expr {
	if length.least > length.most {
		return nothing
	}
	e := c.withBudget(func(work *budget) *Expr { return intersect(tests, excluded, length, spell, work) })
	if firm := slices.DeleteFunc(slices.Clone(tests), func(test patternTest) bool { return test.yields }); (e == nil || e == nothing) && len(firm) < len(tests) {
		return c.spelled(firm, excluded, length, spell)
	}
	return e
}
