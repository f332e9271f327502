package grammar

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/dlclark/regexp2/v2"
)

// A pattern is a regular expression, as JavaScript reads it with the u flag.
// What Python and Rust write differently, such as (?P<name>) and \Z, is read too.
type pattern struct {
	id int
	// source is in RE2's syntax, but may have look-arounds and back-references.
	source string
	// tree stands for those with named groups. It is nil if regexp/syntax cannot read the pattern.
	tree *syntax.Regexp
	// size is about how many instructions package regexp needs, or 0 if only regexp2 can run it.
	size int
}

// The names of the groups that stand for what RE2 lacks.
const (
	ahead         = "ahead"
	notAhead      = "notAhead"
	behind        = "behind"
	notBehind     = "notBehind"
	backReference = "backReference"
)

var (
	lookArounds = map[string]string{"(?=": ahead, "(?!": notAhead, "(?<=": behind, "(?<!": notBehind}

	patternToken = regexp.MustCompile(`^(?s:\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|\\u[[:xdigit:]]{4}|\\[upP]\{[^}]*\}|` +
		`\\k<\w+>|\\[1-9]\d*|\\c[a-zA-Z]|\\.|\(\?<?[=!]|\(\?P?<\w+>|\(\?P=\w+\)|\[:\^?[a-z]+:\]|\[\^?\]?|.)`)
	classToken = regexp.MustCompile(`^(?s:\[:\^?[a-z]+:\]|[^\\])`)
	dotAllFlag = regexp.MustCompile(`\(\?[a-zA-Z]*s[a-zA-Z-]*[:)]`)

	whiteSpace  = runeSet{'\t', '\r', ' ', ' ', 0xA0, 0xA0, 0x1680, 0x1680, 0x2000, 0x200A, 0x2028, 0x2029, 0x202F, 0x202F, 0x205F, 0x205F, 0x3000, 0x3000, 0xFEFF, 0xFEFF}
	notLineEnds = allRunes.without('\n', '\n').without('\r', '\r').without(0x2028, 0x2029)
)

func (c *compiler) pattern(text string) (*pattern, error) {
	if p := c.patterns[text]; p != nil || !c.spend(2+3*len(text)) {
		return p, c.err
	}
	source, marked, backtracks := c.translate(text)
	if c.err != nil {
		return nil, c.err
	}
	p := &pattern{id: len(c.patterns), source: source}
	if tree, err := syntax.Parse(marked, syntax.Perl); err == nil {
		const maxProgram = 20_000
		if p.tree = tree; !backtracks && programSize(tree) <= maxProgram {
			p.size = programSize(tree)
		}
	}
	if p.size == 0 {
		if _, err := p.backtracker(); err != nil {
			return nil, fmt.Errorf("%.60q is not a regular expression", text)
		}
	}
	c.patterns[text] = p
	return p, nil
}

func (p *pattern) backtracker() (*regexp2.Regexp, error) {
	return regexp2.Compile(p.source, regexp2.RE2, regexp2.OptionMaintainCaptureOrder())
}

func programSize(re *syntax.Regexp) int {
	size := 1
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += programSize(sub)
	}
	return size * max(re.Min, re.Max, 1)
}

// translate returns a pattern's source, the text of its tree, and whether they differ in meaning.
func (c *compiler) translate(text string) (source, marked string, backtracks bool) {
	var plain, tree strings.Builder
	inClass, dotAll := false, dotAllFlag.MatchString(text)
	for text != "" && c.err == nil {
		token := patternToken.FindString(text)
		if inClass && text[0] != '\\' {
			token = classToken.FindString(text)
		}
		text = text[len(token):]
		out, mark := c.translateEscape(token, inClass), ""
		switch {
		case inClass:
			inClass = token != "]"
		case token == "[]" || token == "[^]":
			out, inClass = bracketClass(token, text)
		case token == "[" || token == "[^":
			inClass = true
		case token == "." && !dotAll:
			out = "[" + notLineEnds.source() + "]"
		default:
			out, mark = translateGroup(out)
		}
		plain.WriteString(out)
		if mark != "" {
			out, backtracks = mark, backtracks || mark != "("
		}
		tree.WriteString(out)
	}
	return plain.String(), tree.String(), backtracks
}

var closesClass = regexp.MustCompile(`^(?:[^\\\[\]]|\\.)*\]`)

// bracketClass reads [] and [^]. To JavaScript they are no character and any.
// To Python they begin a class that holds ], which a later ] gives away.
func bracketClass(token, rest string) (out string, inClass bool) {
	switch {
	case closesClass.MatchString(rest):
		return token[:len(token)-1] + `\]`, true
	case token == "[]":
		return "[^" + allRunes.source() + "]", false
	}
	return "[" + allRunes.source() + "]", false
}

// translateGroup returns a token as the source has it, and as the tree does if that differs.
func translateGroup(token string) (out, mark string) {
	const reference = "(?P<" + backReference + ">)"
	switch {
	case lookArounds[token] != "":
		return token, "(?P<" + lookArounds[token] + ">"
	case strings.HasPrefix(token, "(?P="):
		return `\k<` + token[len("(?P="):len(token)-1] + ">", reference
	case strings.HasPrefix(token, "(?"):
		return token, "("
	case strings.HasPrefix(token, `\k<`), len(token) > 1 && token[0] == '\\' && '1' <= token[1] && token[1] <= '9':
		return token, reference
	}
	return token, ""
}

func (c *compiler) translateEscape(token string, inClass bool) string {
	if len(token) < 2 || token[0] != '\\' {
		return token
	}
	var set runeSet
	switch letter, rest := token[1], token[2:]; {
	case letter == 'Z':
		return `\z`
	case letter == 'b' && inClass:
		return `\x08`
	case letter == 'c' && rest != "":
		return fmt.Sprintf(`\x{%x}`, rest[0]%32)
	case letter == 'u' && rest != "":
		return codeEscape(rest)
	case letter == 's' || letter == 'S':
		set = whiteSpace
	case letter == 'p' || letter == 'P':
		if c.spend(200); rest == "" {
			return token
		}
		name := rest[strings.IndexByte(rest, '=')+1:]
		if native := token[:2] + "{" + strings.TrimPrefix(name, "{"); isNativeProperty(native) {
			return native
		}
		if set = c.propertyRunes(rest); set == nil {
			return token
		}
	default:
		return token
	}
	if unicode.IsUpper(rune(token[1])) {
		set = set.complement()
	}
	if c.spend(len(set) / 4); inClass {
		return set.source()
	}
	return "[" + set.source() + "]"
}

// codeEscape reads what follows \u: {1F600}, 00E9, or a surrogate pair.
func codeEscape(code string) string {
	first, second, isPair := strings.Cut(strings.Trim(code, "{}"), `\u`)
	if isPair {
		high, _ := strconv.ParseInt(first, 16, 32) // patternToken has checked both
		low, _ := strconv.ParseInt(second, 16, 32)
		first = fmt.Sprintf("%x", utf16.DecodeRune(rune(high), rune(low)))
	}
	return `\x{` + first + `}`
}

func isNativeProperty(escape string) bool {
	name := strings.Trim(escape[2:], "{}")
	return unicode.Categories[name] != nil || unicode.Scripts[name] != nil
}

// propertyRunes returns the characters of Unicode properties that package unicode
// lacks, such as {Emoji}. They are found by trying every character.
func (c *compiler) propertyRunes(braced string) runeSet {
	if set, ok := c.properties[braced]; ok {
		return set
	}
	re, err := regexp2.Compile(`\p`+braced+`+`, regexp2.ECMAScript|regexp2.Unicode)
	if err != nil || !c.spend(maxSteps/20) {
		return nil
	}
	set, block := runeSet{}, make([]rune, 1<<12)
	for base := rune(0); base <= unicode.MaxRune; base += rune(len(block)) {
		for i := range block {
			block[i] = base + rune(i)
		}
		// Only a timeout is an error, and there is none.
		for m, _ := re.FindRunesMatch(block); m != nil; m, _ = re.FindNextMatch(m) {
			set = append(set, base+rune(m.RuneIndex), base+rune(m.RuneIndex+m.RuneLength-1))
		}
	}
	set = union([]runeSet{set})
	c.properties[braced] = set
	return set
}
