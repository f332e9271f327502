package reply

import (
	"regexp"
	"slices"
	"strings"

	"github.com/weft/weft/internal/llm/grammar"
)

// Mark is text that gives a reply its structure, with these placeholders:
//
//	«a¦b»  a or b; the first is how weft writes it, and a parser tries them in order
//	~      white space or none; any that follows the ~ is how weft writes it
//	$name  the name of a tool
//	$key   the key of an argument
//	$id    an id or a number, which is passed over
type Mark string

// variants spells out each choice.
func (m Mark) variants() []string {
	start := strings.LastIndex(string(m), "«")
	if start < 0 {
		return []string{string(m)}
	}
	group, rest, _ := strings.Cut(string(m[start+len("«"):]), "»")
	var all []string
	for choice := range strings.SplitSeq(group, "¦") {
		for _, text := range (m[:start] + Mark(choice+rest)).variants() {
			if !slices.Contains(all, text) {
				all = append(all, text)
			}
		}
	}
	return all
}

// texts lists all that a mark stands for, whose only placeholder is $name.
func (m Mark) texts(names []string) (texts []string) {
	for _, text := range m.variants() {
		if !strings.Contains(text, "$name") {
			texts = append(texts, text)
			continue
		}
		for _, name := range names {
			texts = append(texts, strings.ReplaceAll(text, "$name", name))
		}
	}
	return slices.DeleteFunc(texts, func(text string) bool { return text == "" })
}

type atomKind int

const (
	textAtom atomKind = iota
	spaceAtom
	nameAtom
	keyAtom
	idAtom
)

type atom struct {
	kind atomKind
	text string
}

// pattern is a mark's variants, taken apart.
type pattern [][]atom

var (
	placeholder  = regexp.MustCompile(`~[~\s]*|\$(?:name|key|id)`)
	placeholders = map[string]atomKind{"$name": nameAtom, "$key": keyAtom, "$id": idAtom}
)

func (m Mark) pattern() (p pattern) {
	for _, text := range m.variants() {
		var atoms []atom
		for text != "" {
			next := atom{text: text}
			switch at := placeholder.FindStringIndex(text); {
			case at == nil:
			case at[0] > 0:
				next.text = text[:at[0]]
			case text[0] == '~':
				next = atom{spaceAtom, text[:at[1]]}
			default:
				next = atom{placeholders[text[:at[1]]], text[:at[1]]}
			}
			atoms, text = append(atoms, next), text[len(next.text):]
		}
		p = append(p, atoms)
	}
	return p
}

func (m Mark) write(fill map[atomKind]string) string {
	var text strings.Builder
	for _, a := range m.pattern()[0] {
		if a.kind <= spaceAtom {
			text.WriteString(strings.ReplaceAll(a.text, "~", ""))
		} else {
			text.WriteString(fill[a.kind])
		}
	}
	return text.String()
}

// cut returns the text before a mark's first placeholder, and the rest.
func (m Mark) cut() (string, Mark) {
	i := strings.IndexAny(string(m)+"~", "~$«")
	return string(m[:i]), m[i:]
}

const (
	idBytes     = "-_0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	maxIDLength = 40
)

var (
	// White space is bounded, so that a model cannot write it for ever.
	spaceExpr = grammar.Choice(grammar.Space, grammar.Sequence(grammar.Text("\n"), grammar.Repeat(grammar.Text(" "), 4, 8)))
	idExpr    = grammar.Repeat(grammar.OneOf(idBytes), 1, maxIDLength)
)

// expr is the mark's texts, with word for its name or its key.
func (p pattern) expr(word *grammar.Expr) *grammar.Expr {
	variants := make([]*grammar.Expr, len(p))
	for i, atoms := range p {
		variants[i] = atomsExpr(atoms, word)
	}
	return grammar.Choice(variants...)
}

func atomsExpr(atoms []atom, word *grammar.Expr) *grammar.Expr {
	parts := make([]*grammar.Expr, len(atoms))
	for i, a := range atoms {
		parts[i] = [...]*grammar.Expr{textAtom: grammar.Text(a.text), spaceAtom: spaceExpr, nameAtom: word, keyAtom: word, idAtom: idExpr}[a.kind]
	}
	return grammar.Sequence(parts...)
}

// named is the mark with each name, followed by what belongs to that name. The names share what comes before them.
func (p pattern) named(following map[string]*grammar.Expr) *grammar.Expr {
	variants := make([]*grammar.Expr, len(p))
	for i, atoms := range p {
		at, cases := slices.IndexFunc(atoms, func(a atom) bool { return a.kind == nameAtom }), map[string]*grammar.Expr{}
		for name, next := range following {
			cases[name] = grammar.Sequence(atomsExpr(atoms[at+1:], grammar.Text(name)), next)
		}
		variants[i] = grammar.Sequence(atomsExpr(atoms[:at], nil), grammar.Cases(cases))
	}
	return grammar.Choice(variants...)
}

// A verdict says whether a text that may grow begins with something.
type verdict int

const (
	no verdict = iota
	maybe
	yes
)

// matcher matches patterns at the start of a text.
type matcher struct {
	names, oddKeys []string // the longest first
	ended          bool     // the text will not grow
}

// match is how much of a text a pattern took, and the name or key in it.
type match struct {
	length int
	word   string
}

// first returns which pattern matches. It waits for an earlier one, so that the result does not depend on how much text has come.
func (m matcher) first(text string, patterns ...pattern) (int, match, verdict) {
	for i, p := range patterns {
		for _, atoms := range p {
			if found, v := m.atoms(atoms, text, match{}); v != no {
				return i, found, v
			}
		}
	}
	return 0, match{}, no
}

func (m matcher) prefix(text, prefix string) verdict {
	switch {
	case strings.HasPrefix(text, prefix):
		return yes
	case !m.ended && strings.HasPrefix(prefix, text):
		return maybe
	}
	return no
}

func (m matcher) atoms(atoms []atom, text string, so match) (match, verdict) {
	if len(atoms) == 0 {
		return so, yes
	}
	rest, run := text[so.length:], 0
	switch a := atoms[0]; a.kind {
	case textAtom:
		if v := m.prefix(rest, a.text); v != yes {
			return so, v
		}
		return m.atoms(atoms[1:], text, match{so.length + len(a.text), so.word})
	case nameAtom:
		if so.word != "" {
			return m.word([]string{so.word}, atoms, text, so)
		}
		return m.word(m.names, atoms, text, so)
	case keyAtom:
		if found, v := m.word(m.oddKeys, atoms, text, so); v != no {
			return found, v
		}
		if run = strings.IndexAny(rest, grammar.KeyEnds); run < 0 {
			run = len(rest)
		}
		so.word = rest[:run]
	case spaceAtom:
		run = len(rest) - len(strings.TrimLeft(rest, spaces))
	case idAtom:
		run = len(rest) - len(strings.TrimLeft(rest, idBytes))
	}
	if run == len(rest) && !m.ended {
		return so, maybe
	}
	return m.atoms(atoms[1:], text, match{so.length + run, so.word})
}

func (m matcher) word(words []string, atoms []atom, text string, so match) (match, verdict) {
	for _, word := range words {
		found, v := so, m.prefix(text[so.length:], word)
		if v == yes {
			found, v = m.atoms(atoms[1:], text, match{so.length + len(word), word})
		}
		if v != no {
			return found, v
		}
	}
	return so, no
}
