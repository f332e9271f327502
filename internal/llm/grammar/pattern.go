package grammar

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

const maxPatternBytes = 4096

const (
	datePattern = `(?:[1-9]\d{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)` +
		`|(?:[1-9]\d(?:0[48]|[2468][048]|[13579][26])|(?:[2468][048]|[13579][26])00)-02-29)`
	timePattern  = `(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,9})?(?:Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)`
	octetPattern = `(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	labelPattern = `[a-zA-Z0-9](?:-?[a-zA-Z0-9]){0,15}`
	hostPattern  = `(?:` + labelPattern + `\.){0,4}[a-zA-Z](?:-?[a-zA-Z0-9]){1,11}`
	urlChar      = `(?:[\w.~!$&'()*+,;=:@/?-]|%[[:xdigit:]]{2})`
	clockPattern = `T(?:\d{1,9}H(?:\d{1,9}M(?:\d{1,9}S)?)?|\d{1,9}M(?:\d{1,9}S)?|\d{1,9}S)`
)

// formats are the common forms of each format, and not every valid one.
var formats = map[string]string{
	"date":      datePattern,
	"time":      timePattern,
	"date-time": datePattern + "T" + timePattern,
	"duration": `P(?:(?:\d{1,9}Y(?:\d{1,9}M(?:\d{1,9}D)?)?|\d{1,9}M(?:\d{1,9}D)?|\d{1,9}D)(?:` + clockPattern + `)?|` +
		clockPattern + `|\d{1,9}W)`,
	"uuid":     `[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`,
	"ipv4":     octetPattern + `(?:\.` + octetPattern + `){3}`,
	"ipv6":     `[[:xdigit:]]{1,4}(?::[[:xdigit:]]{1,4}){7}|(?:[[:xdigit:]]{1,4}(?::[[:xdigit:]]{1,4}){0,3})?::(?:[[:xdigit:]]{1,4}(?::[[:xdigit:]]{1,4}){0,2})?`,
	"hostname": hostPattern,
	"email":    `[\w+-](?:\.?[\w+-]){0,31}@` + hostPattern,
	"uri":      `[a-z][a-z0-9]{0,15}://` + hostPattern + `(?::\d{1,4})?(?:[/?]` + urlChar + `*)?(?:#` + urlChar + `*)?`,
}

// chars is the inside of a string that fits set.
func (c *compiler) chars(set ruleSet) *Expr {
	length := anySpan
	var keywords []*value
	for _, r := range set {
		length, keywords = length.and(r.length), append(keywords, r.patterns...)
	}
	// If only one is to be kept, a pattern says more than a format.
	if i := slices.IndexFunc(keywords, func(v *value) bool { return v.name == "pattern" }); i > 0 && c.lenient {
		keywords = keywords[i:]
	}
	if len(keywords) > 0 {
		for _, other := range keywords[1:] {
			if other.text != keywords[0].text {
				c.refuse(other, fmt.Sprintf("the string already has a %q: keep one of them", keywords[0].name))
			}
		}
		e, err := c.pattern(keywords[0], length)
		if err == nil {
			return e
		}
		c.refuse(keywords[0], err.Error())
	}
	if length == anySpan {
		return freeChars
	}
	return anyChars(length.least, length.most)
}

var scriptEscape = regexp.MustCompile(`\\u[[:xdigit:]]{4}|\\.`)

func (c *compiler) pattern(keyword *value, length span) (*Expr, error) {
	source := keyword.text
	if keyword.name == "format" {
		if formats[source] == "" {
			return nil, fmt.Errorf("%.40q is not one of %s", source, strings.Join(slices.Sorted(maps.Keys(formats)), ", "))
		}
		source = "^(?:" + formats[source] + ")$"
	}
	if len(source) > maxPatternBytes || !c.spend(len(source)) {
		return nil, fmt.Errorf("it is longer than %d bytes", maxPatternBytes)
	}
	re, err := syntax.Parse(scriptEscape.ReplaceAllStringFunc(source, func(escape string) string {
		if code, ok := strings.CutPrefix(escape, `\u`); ok {
			return `\x{` + code + `}`
		}
		return escape
	}), syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("%w (look-around and back-references are not supported)", err)
	}
	re = anchored(re, true, true)
	if !fit(re, length) {
		return nil, errors.New("minLength or maxLength stands beside it: put the length in a pattern")
	}
	return c.regexp(re)
}

func anything() *syntax.Regexp {
	return &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}
}

// anchored returns what a whole string must be for re to be found in it, without
// ^ and $. start and end say which of the string's ends re may touch.
func anchored(re *syntax.Regexp, start, end bool) *syntax.Regexp {
	switch re.Op {
	case syntax.OpCapture:
		return anchored(re.Sub[0], start, end)
	case syntax.OpAlternate, syntax.OpConcat:
		whole := &syntax.Regexp{Op: re.Op}
		either := re.Op == syntax.OpAlternate
		for i, sub := range re.Sub {
			whole.Sub = append(whole.Sub, anchored(sub, start && (either || i == 0), end && (either || i == len(re.Sub)-1)))
		}
		return whole
	case syntax.OpBeginText:
		if start {
			re, start = &syntax.Regexp{Op: syntax.OpEmptyMatch}, false
		}
	case syntax.OpEndText:
		if end {
			re, end = &syntax.Regexp{Op: syntax.OpEmptyMatch}, false
		}
	default:
	}
	whole := &syntax.Regexp{Op: syntax.OpConcat, Sub: []*syntax.Regexp{re}}
	if start {
		whole.Sub = slices.Insert(whole.Sub, 0, anything())
	}
	if end {
		whole.Sub = append(whole.Sub, anything())
	}
	return whole
}

// repeats returns how often re repeats its one part, if it is a repetition.
func repeats(re *syntax.Regexp) (span, bool) {
	switch {
	case re.Op == syntax.OpStar:
		return anySpan, true
	case re.Op == syntax.OpPlus:
		return span{1, Unbounded}, true
	case re.Op == syntax.OpQuest:
		return span{0, 1}, true
	case re.Op == syntax.OpRepeat && re.Max < 0:
		return span{re.Min, Unbounded}, true
	}
	return span{re.Min, re.Max}, re.Op == syntax.OpRepeat
}

// width bounds the number of characters that re matches.
func width(re *syntax.Regexp) (w span) {
	capped := func(n int64) int { return int(min(n, Unbounded)) }
	if times, ok := repeats(re); ok {
		w = width(re.Sub[0])
		return span{capped(int64(w.least) * int64(times.least)), capped(int64(w.most) * int64(times.most))}
	}
	switch re.Op {
	case syntax.OpLiteral:
		return span{len(re.Rune), len(re.Rune)}
	case syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return span{1, 1}
	default:
	}
	for i, sub := range re.Sub {
		if s := width(sub); re.Op == syntax.OpAlternate && i > 0 {
			w = span{min(w.least, s.least), max(w.most, s.most)}
		} else {
			w = span{capped(int64(w.least) + int64(s.least)), capped(int64(w.most) + int64(s.most))}
		}
	}
	return w
}

// fit keeps re within length, which it can if re is so already, or varies in one run of characters.
func fit(re *syntax.Regexp, length span) bool {
	w := width(re)
	if w.and(length) == w {
		return true
	}
	for re.Op == syntax.OpConcat || re.Op == syntax.OpCapture {
		varying := slices.DeleteFunc(slices.Clone(re.Sub), func(sub *syntax.Regexp) bool { return width(sub).least == width(sub).most })
		if len(varying) != 1 {
			return false
		}
		re = varying[0]
	}
	times, ok := repeats(re)
	if !ok || width(re.Sub[0]) != (span{1, 1}) {
		return false
	}
	fixed := w.least - times.least
	if length.least -= fixed; length.most != Unbounded {
		length.most -= fixed
	}
	times = times.and(length)
	if re.Op, re.Min, re.Max = syntax.OpRepeat, times.least, times.most; times.least > times.most {
		re.Op, re.Sub = syntax.OpNoMatch, nil
	}
	return true
}

var notLineEnds = allRunes.without('\n', '\n').without('\r', '\r').without(0x2028, 0x2029)

func (c *compiler) regexp(re *syntax.Regexp) (*Expr, error) {
	var parts []*Expr
	for _, sub := range re.Sub {
		part, err := c.regexp(sub)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	if times, ok := repeats(re); ok {
		if re.Sub[0].Op == syntax.OpAnyChar {
			return anyChars(times.least, times.most), nil
		}
		return Repeat(parts[0], times.least, times.most), nil
	}
	switch re.Op {
	case syntax.OpConcat, syntax.OpCapture, syntax.OpEmptyMatch:
		return Sequence(parts...), nil
	case syntax.OpAlternate, syntax.OpNoMatch:
		return Choice(parts...), nil
	case syntax.OpLiteral:
		return literal(re), nil
	case syntax.OpCharClass:
		c.spend(len(re.Rune) / 4)
		return c.speller.class(re.Rune), c.err
	case syntax.OpAnyChar:
		return c.speller.class(allRunes), nil
	case syntax.OpAnyCharNotNL:
		return c.speller.class(notLineEnds), nil
	default:
		return nil, fmt.Errorf("%s is not supported where it stands", re)
	}
}

func literal(re *syntax.Regexp) *Expr {
	if re.Flags&syntax.FoldCase == 0 {
		return Text(escape(string(re.Rune)))
	}
	e := Sequence()
	for _, r := range re.Rune {
		cases := Choice(Text(escape(string(r))))
		for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
			cases.parts = append(cases.parts, Text(string(other)))
		}
		e.parts = append(e.parts, cases)
	}
	return e
}
