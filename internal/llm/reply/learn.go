package reply

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/weft/weft/internal/llm/grammar"
)

// A format is learned from what a template makes of these.
const (
	SampleReasoning  = "sample-reasoning"
	SampleAnswer     = "sample-answer"
	SampleParameters = `{"type": "object", "required": ["alpha"], "properties": {"alpha": {"type": "string", "description": "A"},
		"beta": {"type": "string", "description": "B"}, "gamma": {"type": "array", "description": "C", "items": {"type": "integer"}}}}`
)

// SampleCalls have their keys in order, since some templates sort them.
var SampleCalls = []Written{
	{"sampleID1", "sample_one", `{"alpha": "value1", "beta": "value2"}`},
	{"sampleID2", "sample_two", `{"alpha": "value3", "gamma": [7]}`},
}

const tag = `<[^<>\s~$]+>|\[/?[A-Z_]+\]`

var taggedReasoning = regexp.MustCompile(`((` + tag + `)\s*)` + SampleReasoning + `(\s*(` + tag + `)\s*)(` + SampleAnswer + `)?`)

// LearnFrame returns the frame of a template, given its source and its renderings of
// the samples, and reports whether the template knows of reasoning. hasToken tells
// the frame of a model whose template does not.
func LearnFrame(source, renderings string, hasToken func(string) bool) (frame Frame, known bool) {
	shown := func(f Frame) bool { return strings.Contains(renderings, f.Sign) || strings.Contains(source, f.Sign) }
	if i := slices.IndexFunc(frames, shown); i >= 0 {
		return frames[i], shown(Frame{Sign: string(frames[i].Reasoning.Close)})
	}
	// Unless the answer follows it, a tag may be that of a call or of the turn's end.
	if parts := taggedReasoning.FindStringSubmatch(renderings); parts != nil && (parts[5] != "" || parts[4][1] == '/') {
		frame = tagFrame(parts[2], parts[4])
		frame.Enter, frame.Leave = parts[1], parts[3]
		return frame, true
	}
	if i := slices.IndexFunc(tagFrames, shown); i >= 0 {
		return tagFrames[i], true
	}
	return tagFrames[max(0, slices.IndexFunc(tagFrames, func(f Frame) bool { return hasToken(f.Sign) }))], false
}

// CallsBySign returns the calls of a template that speaks of them and cannot write them.
func CallsBySign(source string) (Calls, bool) {
	for _, c := range families {
		if c.Sign != "" && strings.Contains(source, c.Sign) {
			return c, true
		}
	}
	return Calls{}, false
}

// LearnCalls returns how a template writes calls. It takes what the template writes
// after the user's text for SampleAnswer, and for the first or both of SampleCalls.
// Whether the description is a known one or derived, it reads those calls back.
func LearnCalls(answered, called string) (best Calls, ok bool) {
	samples := SampleCalls
	if !strings.Contains(called, samples[1].Name) {
		samples = samples[:1]
	}
	longest := 0
	for _, c := range families {
		if length := c.reads(called, samples); length > longest {
			best, longest = c, length
		}
	}
	// Calls without a mark of their own may be the inside of some that have one.
	derived, ok := deriveCalls(answered, called, samples)
	if ok && (longest == 0 || best.Loose && derived.Anywhere != "") && derived.reads(called, samples) > longest {
		return derived, true
	}
	return best, longest > 0
}

// reads returns the length of the calls in text, or 0 unless they are just the samples.
func (c Calls) reads(text string, samples []Written) (length int) {
	if !strings.Contains(text, firstText(c.Head)) {
		return 0
	}
	schema, err := grammar.NewCompiler().Compile([]byte(SampleParameters), grammar.SchemaOptions{Arguments: true})
	if err != nil {
		return 0
	}
	l := NewLayout(Options{Format: Format{Calls: c}, Tools: map[string]*grammar.Schema{SampleCalls[0].Name: schema, SampleCalls[1].Name: schema}})
	want := ""
	for _, call := range samples {
		want += call.Name + call.Arguments
	}
	for _, e := range l.exits[AfterReasoning] {
		start := strings.Index(text, e.mark)
		if start < 0 {
			continue
		}
		p, got, end := l.newParser(), "", 0
		p.ended, p.state, p.afterCalls = true, p.firstCall(0, len(e.mark)), func() state {
			end = len(text) - len(p.held)
			return nil
		}
		for _, d := range p.feed(text[start:]) {
			got += d.Text
		}
		if withoutSpace(got) == withoutSpace(want) {
			length = max(length, end-start)
		}
	}
	return length
}

func firstText(m Mark) string {
	text, _ := m.cut()
	return text
}

func withoutSpace(text string) string { return strings.Join(strings.Fields(text), "") }

// deriveCalls describes calls by the text that stands between the parts of the samples.
func deriveCalls(answered, called string, samples []Written) (c Calls, ok bool) {
	before, ending, _ := strings.Cut(answered, SampleAnswer)
	called = called[len(sharedStart(before, called)):]
	called = strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(called), strings.TrimSpace(ending)))
	if strings.ContainsAny(called, "~$«") {
		return c, false
	}
	called = strings.NewReplacer(SampleCalls[0].ID, "$id", SampleCalls[1].ID, "$id").Replace(called)
	opening, rest, _ := strings.Cut(called, samples[0].Name)
	first, second, _ := strings.Cut(rest, SampleCalls[1].Name)

	var head, afterFirst, afterLast string
	if start := strings.Index(first, "{"); start >= 0 && jsonLength(first[start:]) > 0 {
		head, afterFirst = first[:start], first[start+jsonLength(first[start:]):]
		second = strings.TrimPrefix(second, head)
		afterLast = second[jsonLength(second):]
	} else if c.Arguments, head, afterFirst, afterLast = deriveArguments(first, second); c.Arguments == nil {
		return c, false
	}
	if c.Single = len(samples) == 1; c.Single {
		afterLast = afterFirst
	}
	tail := sharedStart(afterFirst, afterLast)
	c.Open, c.Head, c.Tail = Mark(opening), "$name"+Mark(strings.TrimRight(head, "\n")), loosely(tail)
	if c.Arguments == nil {
		c.Head = "$name" + Mark(head)
	}
	c.Between, c.Close = loosely(afterFirst[len(tail):]), loosely(afterLast[len(tail):])
	if c.Anywhere = Mark(leadingTag.FindString(opening)); c.Anywhere == "" {
		c.First = c.Open + c.Head
	}
	return c, !strings.Contains(string(c.First), "$id")
}

var leadingTag = regexp.MustCompile(`^(?:` + tag + `)`)

func jsonLength(text string) int {
	var scanner jsonScanner
	if scanner.scan(text) != finished || !json.Valid([]byte(text[:scanner.done])) {
		return 0
	}
	return scanner.done
}

// deriveArguments takes the text that follows each sample's name. It is nil unless the arguments are in tags.
func deriveArguments(first, second string) (a *Members, head, afterFirst, afterLast string) {
	one := regexp.MustCompile(`(?s)^(.*?)alpha(.*?)value1(.*?)beta.*?value2(.*)$`).FindStringSubmatch(first)
	if one == nil {
		return nil, "", "", ""
	}
	// Between two arguments stand the closing tag of one and the opening tag of the next.
	start := strings.LastIndex(one[3], "<")
	if start <= 0 || !strings.HasSuffix(one[1], one[3][start:]) || strings.IndexAny(one[2], grammar.KeyEnds) != 0 {
		return nil, "", "", ""
	}
	opening, closing := one[3][start:], strings.TrimRight(one[3][:start], spaces)
	a = inTags(Mark(opening+"$key"+one[2]), Mark(closing))
	if two := regexp.MustCompile(`(?s)gamma(.*?)\[7\](.*)$`).FindStringSubmatch(second); two != nil {
		a.Value.Open, afterLast = Mark(opening+"$key"+two[1]), two[2]
	}
	if closing == "" {
		return nil, "", "", ""
	}
	return a, strings.TrimSuffix(one[1], opening), strings.TrimPrefix(one[4], closing), strings.TrimPrefix(afterLast, closing)
}

// sharedStart is what two texts begin with, short of a tag in which they differ and of white space at its end.
func sharedStart(a, b string) string {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	if open := strings.LastIndex(a[:n], "<"); open > strings.LastIndex(a[:n], ">") {
		n = open
	}
	return strings.TrimRight(strings.ToValidUTF8(a[:n], ""), spaces)
}

// loosely lets a model choose the white space that a mark begins with.
func loosely(text string) Mark {
	if text == "" {
		return ""
	}
	return "~" + Mark(text)
}
