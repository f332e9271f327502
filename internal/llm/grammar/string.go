package grammar

import (
	"fmt"
	"regexp/syntax"
	"slices"
	"unicode"
)

// stringRules gathers what set asks of a string.
func (c *compiler) stringRules(set ruleSet) (tests []patternTest, excluded []string, length span) {
	length, excluded = anySpan, set.excludedStrings()
	for _, r := range set {
		length = length.and(r.length)
		for _, test := range r.patterns {
			if c.spend(1+len(tests)/16) && test.tree != nil && !slices.Contains(tests, test) {
				tests = append(tests, test)
			}
		}
	}
	for _, text := range excluded {
		c.spend(1 + len(text)/32)
	}
	return tests, excluded, length
}

// jsonString is a JSON string that fits set.
func (c *compiler) jsonString(set ruleSet) *Expr {
	tests, excluded, length := c.stringRules(set)
	switch {
	case length.least > length.most || c.err != nil:
		return nothing
	case tests == nil && excluded == nil && length == anySpan:
		return anyString
	}
	key := stringKey(tests, excluded, length)
	e := c.scalars[key]
	if e == nil {
		if e = quoted(c.chars(tests, excluded, length)); c.spend(5) {
			c.scalars[key] = e
		}
	}
	return e
}

func stringKey(tests []patternTest, excluded []string, length span) string {
	key := fmt.Sprintf("%v %q", length, excluded)
	for _, test := range tests {
		key += fmt.Sprint(" ", test.id, test.negated, test.yields)
	}
	return key
}

// chars is the inside of a string. If it cannot hold all that is asked, it holds one pattern, or the length.
func (c *compiler) chars(tests []patternTest, excluded []string, length span) *Expr {
	switch {
	case tests == nil && excluded == nil:
		return anyChars(length.least, length.most)
	case tests == nil && length == anySpan:
		for _, text := range excluded {
			c.spend(4 * len(text))
		}
		if c.err != nil {
			return nothing
		}
		return c.speller.otherThan(excluded)
	case len(tests) == 1 && !tests[0].negated && excluded == nil && length == anySpan:
		if e := c.direct(tests[0].tree); e != nil {
			return e
		}
	}
	e := c.withBudget(func(work *budget) *Expr { return intersect(tests, excluded, length, c.speller.class, work) })
	firm := slices.DeleteFunc(slices.Clone(tests), func(test patternTest) bool { return test.yields })
	if (e == nil || e == nothing) && len(firm) < len(tests) {
		return c.chars(append([]patternTest(nil), firm...), excluded, length)
	}
	for i := 0; e == nil && i < len(tests); i++ {
		if !tests[i].negated {
			e = c.direct(withoutLooking(tests[i].tree))
		}
	}
	if e == nil {
		return anyChars(length.least, length.most)
	}
	return e
}

// direct turns a pattern into an Expr part by part, which costs little however
// many states a machine would need. It is nil if the pattern looks around.
func (c *compiler) direct(re *syntax.Regexp) *Expr { return c.regexp(anchored(re, true, true)) }

// withoutLooking matches all that re does, and has no look-arounds or back-references.
func withoutLooking(re *syntax.Regexp) *syntax.Regexp {
	switch {
	case re.Name == backReference:
		return anything()
	case re.Name != "" || re.Op == syntax.OpWordBoundary || re.Op == syntax.OpNoWordBoundary:
		return &syntax.Regexp{Op: syntax.OpEmptyMatch}
	}
	plain := *re
	plain.Sub = nil
	for _, sub := range re.Sub {
		plain.Sub = append(plain.Sub, withoutLooking(sub))
	}
	return &plain
}

func anything() *syntax.Regexp {
	return &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}
}

// anchored returns what a whole string must be for re to be found in it, without
// ^ and $. start and end say which of the string's ends re may touch.
func anchored(re *syntax.Regexp, start, end bool) *syntax.Regexp {
	switch re.Op {
	case syntax.OpCapture:
		if re.Name == "" {
			return anchored(re.Sub[0], start, end)
		}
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

func (c *compiler) regexp(re *syntax.Regexp) *Expr {
	if re.Name != "" || !c.spend(1) {
		return nil
	}
	var parts []*Expr
	for _, sub := range re.Sub {
		part := c.regexp(sub)
		if part == nil {
			return nil
		}
		parts = append(parts, part)
	}
	if times, ok := repeats(re); ok {
		if slices.Equal(oneChar(re.Sub[0]), allRunes) {
			return anyChars(times.least, times.most)
		}
		return Repeat(parts[0], times.least, times.most)
	}
	if set := oneChar(re); set != nil {
		return c.class(set)
	}
	switch re.Op {
	case syntax.OpConcat, syntax.OpCapture, syntax.OpEmptyMatch:
		return Sequence(parts...)
	case syntax.OpAlternate, syntax.OpNoMatch:
		return Choice(parts...)
	case syntax.OpLiteral:
		if re.Flags&syntax.FoldCase == 0 {
			return Text(Escape(string(re.Rune)))
		}
		for _, r := range re.Rune {
			parts = append(parts, c.class(cases(r, re.Flags)))
		}
		return Sequence(parts...)
	default:
		return nil
	}
}

func (c *compiler) class(set runeSet) *Expr {
	known := len(c.speller)
	e := c.speller.class(set)
	c.spend(len(set)/32 + 8*(len(c.speller)-known))
	return e
}

// oneChar is the characters that re matches, or nil if it does not match exactly one.
func oneChar(re *syntax.Regexp) runeSet {
	switch {
	case re.Op == syntax.OpCharClass:
		return append(runeSet{}, re.Rune...)
	case re.Op == syntax.OpAnyChar:
		return allRunes
	case re.Op == syntax.OpAnyCharNotNL:
		return allRunes.without('\n', '\n')
	case re.Op == syntax.OpLiteral && len(re.Rune) == 1:
		return cases(re.Rune[0], re.Flags)
	}
	return nil
}

// cases is r and, if flags say so, its other cases.
func cases(r rune, flags syntax.Flags) runeSet {
	set := runeSet{r, r}
	for other := unicode.SimpleFold(r); flags&syntax.FoldCase != 0 && other != r; other = unicode.SimpleFold(other) {
		set = append(set, other, other)
	}
	return union([]runeSet{set})
}
