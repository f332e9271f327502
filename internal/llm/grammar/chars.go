package grammar

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// runeSet is sorted pairs of a first and a last character, as in regexp/syntax.
type runeSet []rune

var allRunes = runeSet{0, unicode.MaxRune}

// within returns the part of s from lo to hi, less base.
func (s runeSet) within(lo, hi, base rune) (part runeSet) {
	for i := 0; i < len(s) && s[i] <= hi; i += 2 {
		if first, last := max(s[i], lo), min(s[i+1], hi); first <= last {
			part = append(part, first-base, last-base)
		}
	}
	return part
}

func (s runeSet) without(lo, hi rune) runeSet {
	return append(s.within(0, lo-1, 0), s.within(hi+1, unicode.MaxRune, 0)...)
}

func (s runeSet) has(r rune) bool {
	i, found := slices.BinarySearch(s, r)
	return found || i%2 == 1
}

func (s runeSet) complement() (others runeSet) {
	next := rune(0)
	for pair := range slices.Chunk(s, 2) {
		if pair[0] > next {
			others = append(others, next, pair[0]-1)
		}
		next = pair[1] + 1
	}
	return append(others, allRunes.within(next, unicode.MaxRune, 0)...)
}

// union also takes sets whose pairs are out of order.
func union(sets []runeSet) runeSet {
	pairs := slices.SortedFunc(slices.Chunk(slices.Concat(sets...), 2), func(a, b runeSet) int { return cmp.Compare(a[0], b[0]) })
	all := runeSet{}
	for _, pair := range pairs {
		if last := len(all) - 1; last > 0 && pair[0] <= all[last]+1 {
			all[last] = max(all[last], pair[1])
		} else {
			all = append(all, pair...)
		}
	}
	return all
}

// source spells s as the inside of a class in a pattern.
func (s runeSet) source() string {
	var out strings.Builder
	for pair := range slices.Chunk(s, 2) {
		fmt.Fprintf(&out, `\x{%x}-\x{%x}`, pair[0], pair[1])
	}
	return out.String()
}

// key tells s from other sets, in a map.
func (s runeSet) key() string {
	key := make([]byte, 0, 3*len(s))
	for _, r := range s {
		key = append(key, byte(r), byte(r>>8), byte(r>>16))
	}
	return string(key)
}

// speller spells characters as a JSON string holds them. It keeps what it has
// made, so that like parts of a large class are one expression.
type speller map[string]*Expr

// unescaped is the UTF-8 of any character in set that needs no escape.
func (sp speller) unescaped(set runeSet) *Expr {
	return sp.raw(set.without(0, ' '-1).without('"', '"').without('\\', '\\'))
}

// singleQuoted is any character in set, as Python writes it between single quotes.
func (sp speller) singleQuoted(set runeSet) *Expr {
	escapes := map[string]*Expr{}
	for _, r := range "'\\\n\r\t" {
		if set.has(r) {
			escapes[singleQuoter.Replace(Escape(string(r)))] = empty
		}
	}
	return Choice(sp.raw(set.without('\'', '\'').without('\\', '\\')), Cases(escapes))
}

// raw is the UTF-8 of any character in set.
func (sp speller) raw(set runeSet) *Expr {
	set = set.without(0xD800, 0xDFFF)
	e := Choice()
	for more, form := range [utf8.UTFMax]struct {
		lead   byte
		lo, hi rune
	}{{0, 0, 0x7F}, {0xC0, 0x80, 0x7FF}, {0xE0, 0x800, 0xFFFF}, {0xF0, 0x10000, unicode.MaxRune}} {
		if part := set.within(form.lo, form.hi, 0); part != nil {
			e.parts = append(e.parts, sp.encode(part, form.lead, more).parts...)
		}
	}
	return e
}

// encode is a byte that holds lead and a value's high bits, and then more bytes of six bits each.
func (sp speller) encode(set runeSet, lead byte, more int) *Expr {
	key := string([]byte{lead, byte(more)}) + set.key()
	if e := sp[key]; e != nil {
		return e
	}
	e, firsts := Choice(), map[*Expr]*Expr{}
	block := rune(1) << (6 * more)
	for high := set[0] / block; high <= set[len(set)-1]/block; high++ {
		low := set.within(high*block, (high+1)*block-1, high*block)
		if low == nil {
			continue
		}
		tail := empty
		if more > 0 {
			tail = sp.encode(low, 0x80, more-1)
		}
		if firsts[tail] == nil {
			firsts[tail] = &Expr{kind: bytesKind}
			e.parts = append(e.parts, Sequence(firsts[tail], tail))
		}
		firsts[tail].bytes.add(lead | byte(high))
	}
	sp[key] = e
	return e
}

// class is any character in set, escaped only if it must be.
func (sp speller) class(set runeSet) *Expr {
	e := sp.cached("class"+set.key(), func() *Expr { return sp.unescaped(set) })
	escaped := slices.Concat(set.within(0, ' '-1, 0), set.within('"', '"', 0), set.within('\\', '\\', 0))
	if len(escaped) == 0 {
		return e
	}
	return Choice(e, sp.cached("escapes"+escaped.key(), func() *Expr {
		escapes := map[string]*Expr{}
		for r := range rune('\\' + 1) {
			if escaped.has(r) {
				escapes[Escape(string(r))] = empty
			}
		}
		return Cases(escapes)
	}))
}

func (sp speller) cached(key string, build func() *Expr) *Expr {
	if sp[key] == nil {
		sp[key] = build()
	}
	return sp[key]
}

// Escape spells text as the inside of a JSON string, with no escape that it can do without.
func Escape(text string) string {
	var out strings.Builder
	for _, r := range text {
		if i := strings.IndexRune("\"\\\b\f\n\r\t", r); i >= 0 {
			out.WriteString(`\` + `"\bfnrt`[i:i+1])
		} else if r < ' ' {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// anyChar is one character of a JSON string, however it is spelled. A surrogate comes only in a pair.
var anyChar = func() *Expr {
	hex, d := OneOf(digits+"abcdefABCDEF"), OneOf("dD")
	code := Choice(
		Sequence(OneOf(digits+"abcefABCEF"), hex, hex, hex),
		Sequence(d, OneOf("01234567"), hex, hex),
		Sequence(d, OneOf("89abAB"), hex, hex, Text(`\u`), d, OneOf("cdefCDEF"), hex, hex),
	)
	e := speller{}.unescaped(allRunes)
	for _, form := range e.parts {
		form.parts[0].startsPlain = true
	}
	e.parts = append(e.parts, Sequence(Text(`\`), Choice(OneOf(`"\/bfnrt`), Sequence(Text("u"), code))))
	return e
}()

// anyChars is the inside of a JSON string.
func anyChars(least, most int) *Expr {
	if least > most {
		return nothing
	}
	e := Repeat(anyChar, least, most)
	e.takesPlain = true
	return e
}

// otherThan is the inside of a JSON string that is none of names. An escape
// comes only after it has left them all, since one could spell a name again.
func (sp speller) otherThan(names []string) *Expr {
	var firsts []rune
	rests, isName := map[rune][]string{}, false
	for _, name := range names {
		r, size := utf8.DecodeRuneInString(name)
		if name == "" {
			isName = true
		} else if rests[r] = append(rests[r], name[size:]); len(rests[r]) == 1 {
			firsts = append(firsts, r)
		}
	}
	e, others := Choice(), allRunes
	for _, r := range firsts {
		others = others.without(r, r)
		e.parts = append(e.parts, Sequence(Text(Escape(string(r))), sp.otherThan(rests[r])))
	}
	if !isName {
		e.parts = append(e.parts, empty)
	}
	e.parts = append(e.parts, sp.cached("leaving"+others.key(), func() *Expr { return Sequence(sp.unescaped(others), freeChars) }))
	return e
}
