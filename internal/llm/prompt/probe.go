package prompt

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/weft/weft/internal/llm/reply"
)

// abilities are what a template has a place for, and how its model replies.
type abilities struct {
	habits
	frame   reply.Frame
	reasons bool // the template knows of reasoning
	dials   dials
}

// habits are what a template needs to be given. The zero value is what transformers gives.
type habits struct {
	Calls reply.Calls
	// ListTools has weft list the tools in the system message, since the template does not.
	ListTools bool
	// WriteCalls has weft write calls after their message's text, since the template does not.
	WriteCalls bool
	// Generic also makes the results of calls the user's, for a template that knows nothing of tools.
	Generic bool

	TextAfterCalls   bool // the template would put a turn's text after its calls, and so after their results
	ResultsInCalls   bool // the template reads results in the tool_responses of the message with the calls
	ArgumentsAsText  bool // a call's arguments are a string of JSON
	EscapeStrings    bool // the template puts an argument in single quotes as it is
	ToolsAsFunctions bool // the template reads the tools as JSON in the variable functions
	Reasoning        reasoningField
}

// reasoningField is where a message has its reasoning.
type reasoningField int

const (
	inReasoningContent reasoningField = iota
	inAllFields
	inParts  // of its content, as Mistral's templates read it
	inBlocks // of its content, as Apertus's does
)

var genericHabits = habits{Calls: reply.Hermes, ListTools: true, Generic: true, Reasoning: inAllFields}

const (
	emptyObjectSchema = `{"type": "object", "properties": {}}`
	sampleQuestion    = "sample-question"
	sampleResult      = "sample-result"
	sampleDescription = "sample-description"
)

// prober renders made-up chats. It keeps the first error that is not the template's refusal.
type prober struct {
	*Template
	ctx context.Context
	err error
	// stalled is set once the template has run out of time, which it is not given again.
	stalled bool
}

// trial is a made-up chat: a question and perhaps an answer.
type trial struct {
	habits
	answer    *Message
	result    bool // of its first call follows the answer
	tools     bool
	variables variables
}

// render returns all that the template writes, or nothing if it refuses.
func (p *prober) render(t trial) string {
	if p.stalled {
		return ""
	}
	r := Request{Messages: []Message{{Role: User, Content: sampleQuestion}}, Variables: t.variables}
	if t.answer != nil {
		r.Messages = append(r.Messages, *t.answer)
	}
	if t.result {
		r.Messages = append(r.Messages, Message{Role: ToolResult, ToolCallID: t.answer.ToolCalls[0].ID, Content: sampleResult})
	}
	for _, call := range reply.SampleCalls {
		if t.tools {
			r.Tools = append(r.Tools, Tool{Name: call.Name, Description: sampleDescription, Parameters: json.RawMessage(reply.SampleParameters)})
		}
	}
	j := p.newJob(r)
	j.Verbatim, j.Habits, j.NoOpening = true, t.habits, t.answer != nil
	start := time.Now()
	out, err := j.render(p.ctx, true)
	p.stalled = err != nil && time.Since(start) >= p.limits.Time
	if _, refused := errors.AsType[*RequestError](err); !refused && p.err == nil {
		p.err = err
	}
	return out.Text
}

// turn returns what the template writes after the question.
func (p *prober) turn(t trial) string {
	_, text, _ := strings.Cut(p.render(t), sampleQuestion)
	return text
}

func sampleCalls(count int) *Message {
	m := &Message{Role: Assistant}
	for _, call := range reply.SampleCalls[:count] {
		m.ToolCalls = append(m.ToolCalls, ToolCall(call))
	}
	return m
}

// probe learns a template's abilities from what it makes of made-up chats.
func (t *Template) probe(ctx context.Context) (abilities, error) {
	if known := t.abilities.Load(); known != nil {
		return *known, nil
	}
	p := &prober{Template: t, ctx: ctx}
	can := abilities{habits: p.learnTools()}
	p.learnReasoning(&can)
	if p.err != nil {
		return abilities{}, p.err
	}
	var ends []string
	for _, id := range t.tokenizer.EndTokens() {
		ends = append(ends, t.tokenizer.Token(id))
	}
	can.Calls = can.Calls.EndingAt(ends)
	t.abilities.Store(&can)
	return can, nil
}

// Thinks reports whether the template knows of reasoning.
func (t *Template) Thinks(ctx context.Context) (bool, error) {
	can, err := t.probe(ctx)
	return can.reasons, err
}

func (p *prober) learnTools() habits {
	var h habits
	lists := func() bool { return strings.Contains(p.render(trial{habits: h, tools: true}), sampleDescription) }
	if !lists() {
		h.ToolsAsFunctions = true
		h.ToolsAsFunctions = strings.Contains(p.source, "functions") && lists()
		h.ListTools = !h.ToolsAsFunctions
	}
	if p.learnCalls(&h) {
		p.learnTurns(&h)
		return h
	}
	if h.Calls, h.WriteCalls = reply.CallsBySign(p.source); h.WriteCalls {
		return h
	}
	return genericHabits
}

// learnCalls reports whether the template writes calls in a way that weft can read.
func (p *prober) learnCalls(h *habits) bool {
	if !strings.Contains(p.source, "tool_calls") {
		return false
	}
	t := trial{habits: habits{ToolsAsFunctions: h.ToolsAsFunctions}, tools: true, answer: &Message{Role: Assistant, Content: reply.SampleAnswer}}
	answered := p.turn(t)
	for _, way := range []habits{{Calls: reply.Calls{IDs: reply.NamedIDs}}, {}, {ArgumentsAsText: true}} {
		t.Calls, t.ArgumentsAsText = way.Calls, way.ArgumentsAsText
		called := ""
		for count := len(reply.SampleCalls); count > 0 && called == ""; count-- {
			t.answer = sampleCalls(count)
			called = p.turn(t)
		}
		calls, ok := reply.LearnCalls(answered, called)
		if !ok || way.Calls.IDs == reply.NamedIDs && calls.IDs != reply.NamedIDs {
			continue
		}
		h.Calls, h.ArgumentsAsText = calls, way.ArgumentsAsText
		return true
	}
	return false
}

// learnTurns finds what a template that writes calls does with the rest of their turn.
func (p *prober) learnTurns(h *habits) {
	t := trial{habits: *h, tools: !h.ListTools, answer: sampleCalls(1), result: true}
	t.answer.Content, t.answer.ToolCalls[0].Arguments = reply.SampleAnswer, `{"alpha": "it's"}`
	text := p.turn(t)
	_, afterCall, _ := strings.Cut(text, reply.SampleCalls[0].Name)
	h.TextAfterCalls, h.EscapeStrings = strings.Contains(afterCall, reply.SampleAnswer), strings.Contains(text, "'it's'")
	if t.ResultsInCalls = true; strings.Contains(p.source, "tool_responses") {
		other := p.turn(t)
		h.ResultsInCalls = other != text && strings.Contains(other, sampleResult)
	}
}

func (p *prober) learnReasoning(can *abilities) {
	t := trial{habits: habits{ToolsAsFunctions: can.ToolsAsFunctions}}
	can.dials = p.learnSwitch(t)
	t.variables = can.dials.on
	renderings := p.turn(t)
	can.Reasoning = inAllFields
	calling := sampleCalls(1)
	calling.Reasoning = reply.SampleReasoning
	for _, way := range []struct {
		field reasoningField
		word  string // that a template needs in order to read it
	}{{inAllFields, ""}, {inParts, "thinking"}, {inBlocks, "thoughts"}} {
		if t.Reasoning = way.field; !strings.Contains(p.source, way.word) {
			continue
		}
		// Many templates show reasoning only beside calls.
		shown := ""
		for _, t.answer = range []*Message{{Role: Assistant, Reasoning: reply.SampleReasoning, Content: reply.SampleAnswer}, calling} {
			shown += p.turn(t)
		}
		if way.field == inAllFields {
			renderings += shown
		}
		// A template that expects a string may print the parts themselves.
		if strings.Contains(shown, reply.SampleReasoning) && (way.word == "" || !strings.Contains(shown, "type")) {
			can.Reasoning, renderings = way.field, renderings+shown
			break
		}
	}
	can.frame, can.reasons = reply.LearnFrame(p.source, renderings, p.hasToken)
	t.answer = nil
	p.learnLevels(t, &can.dials)
}

func (t *Template) hasToken(spelling string) bool {
	_, ok := t.tokenizer.Lookup(spelling)
	return ok
}
