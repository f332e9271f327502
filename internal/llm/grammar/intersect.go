package grammar

import (
	"cmp"
	"encoding/binary"
	"maps"
	"regexp/syntax"
	"slices"
	"unicode"
)

// A term says what the rest of a string must be. Terms make an alternating
// automaton: "and" and "not" let them hold several patterns at once, and
// look-aheads. The term that is left after some characters is a machine's state.
type term struct {
	op    termOp
	id    int
	set   runeSet
	parts []*term

	// What the term became in the step with this stamp, or nil while that is being found.
	stamp  int
	result *term
}

type termOp uint8

const (
	orOp termOp = iota
	andOp
	notOp
	charOp   // a character in set, and then the one part
	behindOp // the character before is in set
	loopOp   // the one part, which may lead back here
)

// termWork is what a term costs to keep, in a budget's units.
const termWork = 64

type terms struct {
	work          *budget
	count         int
	yes, no       *term
	joined        map[string]*term
	sets, behinds map[string]runeSet

	stamp          int
	cycles         int  // how often a step has come round a loop without taking a character
	previous, next rune // -1 at the string's ends
}

type termState struct {
	term     *term
	previous rune
}

var wordRunes = runeSet{'0', '9', 'A', 'Z', '_', '_', 'a', 'z'}

// intersect is the strings of a length that pass all tests and are not excluded, or nil if that takes too much work.
func intersect(tests []patternTest, excluded []string, length span, spell func(runeSet) *Expr, work *budget) *Expr {
	t := &terms{work: work, joined: map[string]*term{}, sets: map[string]runeSet{}, behinds: map[string]runeSet{}}
	t.yes, t.no = t.newTerm(andOp), t.newTerm(orOp)
	var all []*term
	for _, test := range tests {
		all = append(all, t.negateIf(test.negated, t.search(test.tree, !test.negated)))
	}
	for _, text := range excluded {
		all = append(all, t.not(t.build(&syntax.Regexp{Op: syntax.OpLiteral, Rune: []rune(text)}, t.not(t.char(allRunes, t.yes)), false)))
	}
	classes := partition(slices.Concat(slices.Collect(maps.Values(t.sets)), slices.Collect(maps.Values(t.behinds))), work)
	// A state remembers of its last character only what a look behind can tell.
	remembered, kinds := make([]rune, len(classes)), partition(slices.Collect(maps.Values(t.behinds)), work)
	if *work < 0 {
		return nil
	}
	for i, class := range classes {
		remembered[i] = kinds[slices.IndexFunc(kinds, func(kind runeSet) bool { return kind.has(class[0]) })][0]
	}
	return explorer[termState]{
		start: termState{t.join(andOp, all...), -1}, classes: classes,
		step: func(s termState, class int) (termState, bool) {
			to := t.after(s, classes[class][0])
			return termState{to, remembered[class]}, to != t.no
		},
		accepts: func(s termState) bool { return t.after(s, -1) == t.yes },
	}.explore(length, spell, work)
}

// partition splits all characters into classes that no set tells apart.
func partition(sets []runeSet, work *budget) (classes []runeSet) {
	const firstSurrogate, afterSurrogates = 0xD800, 0xE000
	starts := []rune{0, firstSurrogate, afterSurrogates, unicode.MaxRune + 1}
	for _, set := range sets {
		for i, r := range set {
			starts = append(starts, r+rune(i%2))
		}
	}
	slices.Sort(starts)
	if starts = slices.Compact(starts); !work.spend(len(starts) * len(sets)) {
		return nil
	}
	indexes, signature := map[string]int{}, make([]byte, len(sets))
	for i, r := range starts[:len(starts)-1] {
		if firstSurrogate <= r && r < afterSurrogates {
			continue
		}
		for j, set := range sets {
			if signature[j] = 0; set.has(r) {
				signature[j] = 1
			}
		}
		index, seen := indexes[string(signature)]
		if !seen {
			index, indexes[string(signature)], classes = len(classes), len(classes), append(classes, nil)
		}
		classes[index] = append(classes[index], r, starts[i+1]-1)
	}
	return classes
}

func (t *terms) newTerm(op termOp, parts ...*term) *term {
	t.count++
	t.work.spend(termWork + 4*len(parts))
	return &term{op: op, id: t.count, parts: parts}
}

func (t *terms) withSet(op termOp, set runeSet, known map[string]runeSet, parts ...*term) *term {
	made := t.newTerm(op, parts...)
	key := set.key()
	if t.work.spend(len(set) / 8); known[key] == nil {
		known[key] = set
	}
	made.set = known[key]
	return made
}

func (t *terms) char(set runeSet, next *term) *term { return t.withSet(charOp, set, t.sets, next) }
func (t *terms) behind(set runeSet) *term           { return t.withSet(behindOp, set, t.behinds) }

// intern returns the one copy of a term, so that equal states are found equal.
func (t *terms) intern(op termOp, parts ...*term) *term {
	key := append(make([]byte, 0, 64), byte(op))
	for _, part := range parts {
		key = binary.AppendUvarint(key, uint64(part.id))
	}
	if t.joined[string(key)] == nil {
		t.joined[string(key)] = t.newTerm(op, slices.Clone(parts)...)
	}
	return t.joined[string(key)]
}

func (t *terms) not(x *term) *term {
	switch {
	case x == t.yes:
		return t.no
	case x == t.no:
		return t.yes
	case x.op == notOp:
		return x.parts[0]
	}
	return t.intern(notOp, x)
}

func (t *terms) negateIf(negated bool, x *term) *term {
	if negated {
		return t.not(x)
	}
	return x
}

// units are the term that an "and" or an "or" passes over, and the one that decides it.
func (t *terms) units(op termOp) (neutral, decisive *term) {
	if op == andOp {
		return t.yes, t.no
	}
	return t.no, t.yes
}

func (t *terms) join(op termOp, parts ...*term) *term {
	neutral, decisive := t.units(op)
	flat := make([]*term, 0, 8)
	for _, part := range parts {
		switch {
		case part == decisive:
			return decisive
		case part.op == op:
			flat = append(flat, part.parts...)
		default:
			flat = append(flat, part)
		}
	}
	t.work.spend(len(flat) / 4)
	slices.SortFunc(flat, func(a, b *term) int { return cmp.Compare(a.id, b.id) })
	switch flat = slices.Compact(flat); len(flat) {
	case 0:
		return neutral
	case 1:
		return flat[0]
	}
	return t.intern(op, flat...)
}

// loop is any number of what body makes, and then next.
func (t *terms) loop(body func(again *term) *term, next *term) *term {
	again := t.newTerm(loopOp)
	again.parts = []*term{t.join(orOp, body(again), next)}
	return again
}

func (t *terms) skip(next *term) *term {
	return t.loop(func(again *term) *term { return t.char(allRunes, again) }, next)
}

// search is the strings in which re is found.
func (t *terms) search(re *syntax.Regexp, wanted bool) *term {
	found := t.build(re, t.yes, wanted)
	if re.Op == syntax.OpConcat && re.Sub[0].Op == syntax.OpBeginText {
		return found
	}
	return t.skip(found)
}

// build is re and then next. Where it cannot be exact it errs so that the whole
// takes more strings, for which it must know whether a match is wanted.
func (t *terms) build(re *syntax.Regexp, next *term, wanted bool) *term {
	if !t.work.spend(1) {
		return t.no
	}
	if times, ok := repeats(re); ok {
		return t.repeat(re.Sub[0], times, next, wanted)
	}
	if set := oneChar(re); set != nil {
		return t.char(set, next)
	}
	switch re.Op {
	case syntax.OpLiteral:
		for i := len(re.Rune) - 1; i >= 0 && *t.work >= 0; i-- {
			next = t.char(cases(re.Rune[i], re.Flags), next)
		}
		return next
	case syntax.OpConcat, syntax.OpEmptyMatch:
		for _, sub := range slices.Backward(re.Sub) {
			next = t.build(sub, next, wanted)
		}
		return next
	case syntax.OpAlternate, syntax.OpNoMatch:
		var ways []*term
		for _, sub := range re.Sub {
			ways = append(ways, t.build(sub, next, wanted))
		}
		return t.join(orOp, ways...)
	case syntax.OpCapture:
		return t.group(re, next, wanted)
	default:
		return t.join(andOp, t.boundary(re.Op), next)
	}
}

func (t *terms) repeat(re *syntax.Regexp, times span, next *term, wanted bool) *term {
	rest := next
	if times.most == Unbounded {
		rest = t.loop(func(again *term) *term { return t.build(re, again, wanted) }, next)
	} else {
		for range times.most - times.least {
			rest = t.join(orOp, t.build(re, rest, wanted), next)
		}
	}
	for range times.least {
		rest = t.build(re, rest, wanted)
	}
	return rest
}

func (t *terms) group(re *syntax.Regexp, next *term, wanted bool) *term {
	negated := re.Name == notAhead || re.Name == notBehind
	switch set := oneChar(re.Sub[0]); {
	case re.Name == "":
		return t.build(re.Sub[0], next, wanted)
	case re.Name == ahead || re.Name == notAhead:
		return t.join(andOp, t.negateIf(negated, t.build(re.Sub[0], t.yes, wanted != negated)), next)
	case re.Name != backReference && set != nil:
		return t.join(andOp, t.negateIf(negated, t.behind(set)), next)
	case !wanted:
		return t.no
	case re.Name == backReference:
		return t.skip(next)
	}
	return next
}

func (t *terms) boundary(op syntax.Op) *term {
	within := allRunes
	if op == syntax.OpBeginLine || op == syntax.OpEndLine {
		within = allRunes.without('\n', '\n')
	}
	switch op {
	case syntax.OpBeginText, syntax.OpBeginLine:
		return t.not(t.behind(within))
	case syntax.OpEndText, syntax.OpEndLine:
		return t.not(t.char(within, t.yes))
	default:
		before, after := t.behind(wordRunes), t.char(wordRunes, t.yes)
		return t.negateIf(op == syntax.OpNoWordBoundary, t.join(orOp, t.join(andOp, before, t.not(after)), t.join(andOp, t.not(before), after)))
	}
}

// after is what is left of s after a character. At the string's end it is yes or no.
func (t *terms) after(s termState, next rune) *term {
	t.stamp++
	t.previous, t.next = s.previous, next
	return t.step(s.term)
}

func (t *terms) step(x *term) *term {
	switch {
	case !t.work.spend(1):
		return t.no
	case x.op == charOp && x.set.has(t.next):
		return x.parts[0]
	case x.op == behindOp && x.set.has(t.previous):
		return t.yes
	case x.op == charOp || x.op == behindOp:
		return t.no
	case x.stamp == t.stamp && x.result != nil:
		return x.result
	case x.stamp == t.stamp && x.op == loopOp:
		t.cycles++
		return t.no
	}
	cycles := t.cycles
	x.stamp, x.result = t.stamp, nil
	result := t.stepParts(x)
	if x.result = result; t.cycles != cycles { // it holds only within that loop
		x.stamp = 0
	}
	return result
}

func (t *terms) stepParts(x *term) *term {
	if x.op == notOp || x.op == loopOp {
		return t.negateIf(x.op == notOp, t.step(x.parts[0]))
	}
	neutral, decisive := t.units(x.op)
	parts := make([]*term, 0, 8)
	for _, part := range x.parts {
		if result := t.step(part); result == decisive {
			return decisive
		} else if result != neutral {
			parts = append(parts, result)
		}
	}
	return t.join(x.op, parts...)
}
