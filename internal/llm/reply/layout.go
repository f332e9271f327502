package reply

import (
	"maps"
	"slices"
	"strings"

	"github.com/weft/weft/internal/llm/grammar"
)

// Options say what a reply may hold.
type Options struct {
	Format Format
	// Tools has each tool's parameters, compiled in the format's Notation. A call of any other name is text.
	Tools     map[string]*grammar.Schema
	MustCall  bool
	MostCalls int
	Answer    *grammar.Schema // nil if any text will do

	Start     Place
	Continued bool // the prompt has text of the part at Start
	MayThink  bool // reasoning may come before a forced call or an Answer
}

// Layout is a format applied to a request. The grammar and the parser follow its one table of marks.
type Layout struct {
	Options
	names    []string // the longest first
	spelling string
	exits    [inCalls][]exit

	opening, next, tail, closing pattern // of calls
	tags                         []tags  // of arguments, the Value's last
	between                      pattern // of arguments
}

// An exit is a mark that leads from one place to another.
type exit struct {
	mark string
	to   Place
}

// NewLayout returns the layout of replies to a request. It is safe for concurrent use.
func NewLayout(opts Options) *Layout {
	if len(opts.Tools) == 0 && opts.Answer == nil {
		opts.Format.Calls = Calls{}
	}
	c := opts.Format.Calls
	l := &Layout{
		Options: opts, names: slices.Sorted(maps.Keys(opts.Tools)), spelling: opts.Format.Spelling(), tags: c.Arguments.tags(),
		opening: (c.Open + c.Head).pattern(), next: (c.Between + c.Head).pattern(), tail: c.Tail.pattern(), closing: c.Close.pattern(),
	}
	slices.SortStableFunc(l.names, func(a, b string) int { return len(b) - len(a) })
	if c.Arguments != nil {
		l.between = c.Arguments.Between.pattern()
	}
	l.findExits()
	return l
}

func (l *Layout) findExits() {
	frame, c := l.Format.Frame, l.Format.Calls
	add := func(from Place, m Mark, to Place) {
		if to == inCalls && len(l.names) == 0 {
			return
		}
		for _, text := range m.texts(l.names) {
			l.exits[from] = append(l.exits[from], exit{text, to})
		}
	}
	add(InReasoning, frame.Reasoning.Close, AfterReasoning)
	add(InReasoning, c.InReasoning, inCalls)

	add(InAnswer, frame.Answer.Close, AfterReasoning)
	if frame.Answer.Open == "" {
		add(inBareAnswer, frame.Answer.Close, AfterReasoning)
	}
	for _, answer := range []Place{InAnswer, inBareAnswer} {
		if l.Answer == nil {
			add(answer, c.Anywhere, inCalls)
		}
		if l.Answer == nil && frame.Reopens {
			add(answer, frame.Reasoning.Open, InReasoning)
		}
	}

	// These count only before any text.
	add(AfterReasoning, frame.Reasoning.Open, InReasoning)
	add(AfterReasoning, frame.Answer.Open, InAnswer)
	add(AfterReasoning, frame.Reasoning.Close, AfterReasoning)
	add(AfterReasoning, frame.Answer.Close, AfterReasoning)
	add(AfterReasoning, frame.Skip, AfterReasoning)
	add(AfterReasoning, c.First, inCalls)
	add(AfterReasoning, c.Anywhere, inCalls)
}

// IsMark reports whether a control token so spelled is part of a reply's text.
func (l *Layout) IsMark(spelling string) bool {
	return spelling != "" && strings.Contains(l.spelling, spelling)
}

// Expr is the replies that a model may write.
func (l *Layout) Expr() *grammar.Expr {
	calls := l.callsExpr()
	if l.MustCall || l.Answer != nil {
		return l.forcedExpr(calls)
	}
	var places [inCalls + 1]*grammar.Expr
	for _, place := range []Place{InReasoning, InAnswer, inBareAnswer} {
		places[place] = grammar.Lazy(func() *grammar.Expr {
			return grammar.Scan{Anywhere: l.cases(place, &places), Free: true}.Expr()
		})
	}
	places[AfterReasoning] = grammar.Lazy(func() *grammar.Expr {
		first := l.cases(AfterReasoning, &places)
		for _, space := range spaces {
			first[string(space)] = places[AfterReasoning]
		}
		return grammar.Scan{First: first, Anywhere: l.cases(inBareAnswer, &places), Free: true}.Expr()
	})
	places[AtStart], places[inCalls] = places[AfterReasoning], calls
	return places[l.Start]
}

// cases has what follows each mark that leads from a place to one of places.
func (l *Layout) cases(from Place, places *[inCalls + 1]*grammar.Expr) map[string]*grammar.Expr {
	cases := map[string]*grammar.Expr{}
	for _, e := range l.exits[from] {
		switch next := places[e.to]; {
		case next == nil || cases[e.mark] != nil:
		case e.to == inCalls:
			cases[e.mark] = grammar.After(e.mark, next)
		default:
			cases[e.mark] = next
		}
	}
	return cases
}

func anyOf(m Mark) *grammar.Expr {
	cases := map[string]*grammar.Expr{}
	for _, text := range m.texts(nil) {
		cases[text] = grammar.Sequence()
	}
	return grammar.Cases(cases)
}

// maxSkips is how many marks that mean nothing may stand in a row where the reply is not free.
const maxSkips = 2

// forcedExpr is a reply that is calls, or JSON, after any reasoning.
func (l *Layout) forcedExpr(calls *grammar.Expr) *grammar.Expr {
	seq, frame := grammar.Sequence, l.Format.Frame
	skip, closing := grammar.Choice(anyOf(frame.Skip), anyOf(frame.Answer.Close)), anyOf(frame.Answer.Close)
	lead := seq(grammar.Space, grammar.Repeat(seq(skip, grammar.Space), 0, maxSkips))
	places := [inCalls + 1]*grammar.Expr{inCalls: calls}
	called := grammar.Cases(l.cases(AfterReasoning, &places))

	inAnswer, bare := seq(closing, lead, called), called
	if l.Answer != nil && !l.MustCall {
		ending := grammar.Optional(seq(grammar.Space, closing, grammar.Optional(anyOf(frame.Skip))))
		inAnswer = grammar.Choice(inAnswer, seq(grammar.Space, l.Answer.Expr, ending))
		if frame.Answer.Open != "" {
			ending = seq()
		}
		bare = grammar.Choice(called, seq(l.Answer.Expr, ending))
	}
	places[AfterReasoning] = seq(lead, grammar.Choice(bare, seq(anyOf(frame.Answer.Open), inAnswer)))
	grammar.Prune(places[AfterReasoning]) // the format may lack marks, and the request tools
	reasoning := grammar.Scan{Anywhere: l.cases(InReasoning, &places)}.Expr()
	switch {
	case l.Start == InAnswer:
		grammar.Prune(inAnswer)
		return inAnswer
	case l.Start == InReasoning:
		return reasoning
	case l.Start == AtStart && l.MayThink:
		// A model that does not reason may write the closing mark alone.
		return grammar.Choice(places[AfterReasoning], seq(grammar.Space, grammar.Choice(
			seq(anyOf(frame.Reasoning.Open), reasoning), seq(anyOf(frame.Reasoning.Close), places[AfterReasoning]))))
	}
	return places[AfterReasoning]
}

// callsExpr is all the calls of a reply, and its end. It is nil without tools.
func (l *Layout) callsExpr() *grammar.Expr {
	if len(l.Tools) == 0 {
		return nil
	}
	c, frame, seq := l.Format.Calls, l.Format.Frame, grammar.Sequence
	arguments := map[string]*grammar.Expr{}
	for name, schema := range l.Tools {
		if arguments[name] = schema.Expr; c.Arguments != nil {
			arguments[name] = seq(grammar.Space, schema.Expr)
		}
	}
	call, more := seq(c.Head.pattern().named(arguments), l.tail.expr(nil)), max(l.MostCalls-1, 0)
	if c.Single {
		more = 0
	}
	return seq(c.Open.pattern().expr(nil), call, grammar.Repeat(seq(c.Between.pattern().expr(nil), call), 0, more), l.closing.expr(nil),
		grammar.Space, grammar.Optional(grammar.Choice(anyOf(frame.Skip), anyOf(frame.Answer.Close))))
}

// tags is the marks round one kind of argument.
type tags struct {
	opening, closing pattern
	end, avoid       string // as in grammar.Tags
	afterEnd         pattern
	// A value between marks that are for both is told from a string by its schema.
	forStrings, forLiterals bool
}

func (a *Members) tags() (all []tags) {
	if a == nil {
		return nil
	}
	for i, span := range append(slices.Clip(a.Strings), a.Value) {
		end, afterEnd := span.Close.cut()
		if a.Item != "" { // a string has no tag at all
			end = firstText(span.Open)
			afterEnd = span.Close[len(end):]
		}
		t := tags{
			opening: span.Open.pattern(), closing: ("~" + span.Close).pattern(), end: end, afterEnd: afterEnd.pattern(),
			forStrings: i < len(a.Strings), forLiterals: span == a.Value,
		}
		for _, earlier := range a.Strings[:i] {
			if more, ok := strings.CutPrefix(string(earlier.Open), string(span.Open)); ok {
				t.avoid = more
			}
		}
		all = append(all, t)
	}
	return all
}

// Notation is how the format writes arguments, or nil if as a JSON object.
func (c Calls) Notation() *grammar.Notation {
	a := c.Arguments
	if a == nil {
		return nil
	}
	n := &grammar.Notation{Between: a.Between.pattern().expr(nil), Item: a.Item, Python: a.Python, Quote: a.Quote}
	for _, t := range a.tags() {
		these := grammar.Tags{Open: t.opening.expr, End: t.end, Avoid: t.avoid, Close: t.afterEnd.expr}
		if n.Value = these; t.forStrings {
			n.Strings = append(n.Strings, these)
		}
	}
	return n
}
