package reply

import (
	"crypto/rand"
	"strings"

	"github.com/tidwall/gjson"
)

// Format is how a family of models writes a reply. A [Layout] makes both the grammar and the parser of it.
type Format struct {
	Frame Frame
	Calls Calls
}

// Span is the marks round a text.
type Span struct{ Open, Close Mark }

// Frame is how reasoning is set apart from the answer. Its marks have no placeholders.
type Frame struct {
	// Sign is text that only a template with this frame has.
	Sign              string
	Reasoning, Answer Span // an answer may also come without its marks
	Skip              Mark // means nothing, between the parts of a reply
	Reopens           bool // reasoning may begin again within the answer
	// Enter and Leave are what weft writes to open and to close the reasoning.
	Enter, Leave string
}

// Calls is how calls of tools are written: Open, then for each call Head, the
// arguments and Tail, with Between between the calls, and then Close.
type Calls struct {
	Open, Head, Tail, Between, Close Mark
	Arguments                        *Members // nil for a JSON object

	// These are beginnings of Open and Head that commit a reply to a call: anywhere in
	// the answer, only at its start, and in the reasoning. Their only placeholder is $name.
	Anywhere, First, InReasoning Mark
	// Loose also takes a JSON object that begins the answer for a call, whatever the order of its keys.
	Loose  bool
	Single bool // a turn has one call at most
	IDs    IDs
	// Sign is text by which to know a template that cannot write these calls itself.
	Sign string
}

// Members is how a call's arguments are written one by one. Its fields are as in [grammar.Notation].
type Members struct {
	Strings     []Span
	Value       Span
	Between     Mark
	Item, Quote string
	Python      bool
}

// IDs is what a template demands of the ids of calls.
type IDs int

// The kinds of id.
const (
	AnyIDs   IDs = iota
	ShortIDs     // ShortIDLength letters and digits
	NamedIDs     // functions.NAME:N, where N counts the chat's calls
)

// ShortIDLength is how many letters and digits Mistral's templates demand of an id.
const ShortIDLength = 9

// newID ignores the id that a model wrote, which may come too late for a stream and is seldom unique.
func (ids IDs) newID() string {
	if ids == ShortIDs {
		return rand.Text()[:ShortIDLength]
	}
	return "call_" + rand.Text()
}

// Place is where in a reply a text ends.
type Place int

// The places.
const (
	AtStart Place = iota
	InReasoning
	AfterReasoning // or after any other part
	InAnswer
	inBareAnswer // one that has no opening mark
	inCalls
)

// PlaceAfter returns where a prompt leaves the reply.
func (f Frame) PlaceAfter(prompt string) Place {
	ends := func(m Mark) bool {
		for _, text := range m.texts(nil) {
			if text = strings.TrimSpace(text); text != "" && strings.HasSuffix(strings.TrimSpace(prompt), text) {
				return true
			}
		}
		return false
	}
	switch {
	case ends(f.Reasoning.Open):
		return InReasoning
	case ends(f.Answer.Open):
		return InAnswer
	case ends(f.Reasoning.Close), ends(Mark(f.Enter + f.Leave)):
		return AfterReasoning
	}
	return AtStart
}

// Spelling has all the text of the format's marks. A control token that is spelled within it is part of a reply's text.
func (f Format) Spelling() string {
	c := f.Calls
	marks := []Mark{f.Frame.Reasoning.Open, f.Frame.Reasoning.Close, f.Frame.Answer.Open, f.Frame.Answer.Close, f.Frame.Skip, c.Open, c.Head, c.Tail, c.Between, c.Close}
	if a := c.Arguments; a != nil {
		marks = append(marks, a.Value.Open, a.Value.Close, Mark(a.Quote))
		for _, span := range a.Strings {
			marks = append(marks, span.Open, span.Close)
		}
	}
	var all strings.Builder
	for _, m := range marks {
		for _, text := range m.variants() {
			all.WriteString(strings.ReplaceAll(text, "~", "") + "\x00")
		}
	}
	return all.String()
}

// EndingAt returns c without the part of Close from an end token on, since no parser or grammar gets to see that.
func (c Calls) EndingAt(ends []string) Calls {
	for _, end := range ends {
		if before, _, found := strings.Cut(string(c.Close), end); found && end != "" {
			c.Close = Mark(before)
		}
	}
	return c
}

// Written is a call, with its arguments as JSON.
type Written struct{ ID, Name, Arguments string }

// Write returns calls as a model would write them. Lists and objects within the arguments stay JSON.
func (c Calls) Write(calls []Written) string {
	var text strings.Builder
	for i, call := range calls {
		before := c.Between
		if i == 0 {
			before = c.Open
		}
		fill := map[atomKind]string{nameAtom: call.Name, idAtom: call.ID}
		text.WriteString((before + c.Head).write(fill) + c.Arguments.write(call.Arguments) + c.Tail.write(fill))
	}
	return text.String() + c.Close.write(nil)
}

func (a *Members) write(arguments string) string {
	object := gjson.Parse(arguments)
	if a == nil || !object.IsObject() {
		return arguments
	}
	var members []string
	for key, value := range object.ForEach {
		span, text, fill := a.Value, value.Raw, map[atomKind]string{keyAtom: key.Str}
		if value.Type == gjson.String && a.Strings != nil {
			span, text = a.Strings[0], value.Str
		}
		members = append(members, span.Open.write(fill)+text+span.Close.write(fill))
	}
	return strings.Join(members, a.Between.write(nil))
}
