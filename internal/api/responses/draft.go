package responses

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/llm/reply"
)

// shape is how a type of item is streamed.
type shape struct {
	itemType, idPrefix string
	// partType and partEvents are empty for a call, which has no parts.
	partType, partEvents string
	textEvents           string // empty if the text is not streamed
}

var (
	messageShape = shape{"message", "msg", "output_text", "content_part", "output_text"}
	thoughtShape = shape{"reasoning", "rs", "reasoning_text", "content_part", "reasoning_text"}
	// summaryShape is all of the reasoning too. A client that asks for a summary shows nothing else.
	summaryShape = shape{"reasoning", "rs", "summary_text", "reasoning_summary_part", "reasoning_summary_text"}
	callShapes   = map[string]shape{
		functionCall: {itemType: functionCall, idPrefix: "fc", textEvents: "function_call_arguments"},
		customCall:   {itemType: customCall, idPrefix: "ctc", textEvents: "custom_tool_call_input"},
		searchCall:   {itemType: searchCall, idPrefix: "tsc"},
	}
)

// draft is the item that is being written.
type draft struct {
	shape
	takes    reply.Kind
	head     outputItem // the fields that are known from the start
	said     item       // without its text
	text     strings.Builder
	input    customInput
	logProbs []openai.TokenLogProb
}

func (d *draft) part() part {
	p := part{Type: d.partType, Text: d.text.String()}
	if d.shape == messageShape {
		p.Annotations, p.LogProbs = []struct{}{}, d.logProbs
	}
	return p
}

// output is the item so far.
func (d *draft) output(status string) outputItem {
	out, text := d.head, d.text.String()
	switch out.Status = status; {
	case d.shape == summaryShape:
		out.Summary = []part{d.part()}
	case d.partType != "":
		out.Content = []part{d.part()}
	case d.itemType == customCall:
		out.Input = new(d.input.text.String())
	case d.itemType == functionCall:
		out.Arguments = gjson.AppendJSONString(nil, text)
	case json.Valid([]byte(text)):
		out.Arguments = json.RawMessage(text)
	default:
		out.Arguments = json.RawMessage("{}")
	}
	return out
}

func (b *Builder) newDraft(first reply.Delta) *draft {
	switch first.Kind {
	case reply.Answer:
		return &draft{shape: messageShape, takes: reply.Answer, said: item{kind: answerItem}, head: outputItem{Role: "assistant"}, logProbs: []openai.TokenLogProb{}}
	case reply.Reasoning:
		d := &draft{shape: thoughtShape, takes: reply.Reasoning, said: item{kind: reasoningItem}, head: outputItem{Summary: []part{}}}
		if b.response.Reasoning.Summary != "" {
			d.shape = summaryShape
		}
		return d
	}
	c := callable{callType: functionCall, name: first.Text}
	if at := slices.IndexFunc(b.request.callables, func(c callable) bool { return qualified(c.namespace, c.name) == first.Text }); at >= 0 {
		c = b.request.callables[at]
	}
	d := &draft{shape: callShapes[c.callType], takes: reply.Arguments, said: item{kind: callItem, callID: first.ID, name: first.Text}}
	if d.head = (outputItem{CallID: first.ID, Name: c.name, Namespace: c.namespace}); c.callType == searchCall {
		d.head = outputItem{CallID: first.ID, Execution: "client"}
	}
	return d
}

// emitOfItem sends an event about the open item as a whole.
func (b *Builder) emitOfItem(step string, out outputItem) {
	b.emit(Event{Type: "response.output_item." + step, OutputIndex: new(len(b.response.Output)), Item: &out})
}

// emitWithin sends an event about the open item's text, or its only part.
func (b *Builder) emitWithin(family, step string, e Event) {
	if family == "" {
		return
	}
	e.Type, e.OutputIndex, e.ItemID = "response."+family+"."+step, new(len(b.response.Output)), b.open.head.ID
	if b.open.shape == summaryShape {
		e.SummaryIndex = new(0)
	} else if b.open.partType != "" {
		e.ContentIndex = new(0)
	}
	b.emit(e)
}

func (b *Builder) startItem(first reply.Delta) {
	d := b.newDraft(first)
	d.head.ID, d.head.Type, b.open = itemID(d.idPrefix, b.key, len(b.response.Output)), d.itemType, d
	empty := d.output(inProgress)
	empty.Content, empty.Summary = empty.Content[:0], empty.Summary[:0] // the part has an event of its own
	b.emitOfItem("added", empty)
	b.emitWithin(d.partEvents, "added", Event{Part: new(d.part())})
}

func (b *Builder) extendItem(text string) {
	d, e := b.open, Event{Delta: text}
	switch d.text.WriteString(text); d.itemType {
	case messageShape.itemType:
		e.LogProbs = b.takeLogProbs(len(b.logProbs))
		d.logProbs = append(d.logProbs, e.LogProbs...)
	case customCall:
		e.Delta = d.input.add(text)
	}
	if e.Delta != "" {
		b.emitWithin(d.textEvents, "delta", e)
	}
}

func (b *Builder) finishItem(status string) {
	d := b.open
	if d == nil {
		return
	}
	if d.takes == reply.Arguments && status == completed && d.text.Len() == 0 {
		b.extendItem("{}")
	}
	d.said.text = d.text.String()
	var last Event
	switch d.itemType {
	case functionCall:
		last = Event{Name: d.head.Name, Arguments: &d.said.text}
	case customCall:
		if rest := d.input.end(); rest != "" {
			b.emitWithin(d.textEvents, "delta", Event{Delta: rest})
		}
		last.Input = new(d.input.text.String())
	case messageShape.itemType:
		d.logProbs = append(d.logProbs, b.takeLogProbs(len(b.logProbs))...)
		last = Event{Text: &d.said.text, LogProbs: d.logProbs}
	case thoughtShape.itemType:
		if last.Text = &d.said.text; b.request.encrypted {
			d.head.Encrypted = packReasoning(d.said.text)
		}
	}
	out := d.output(status)
	// An agent runs a call as soon as it is done, so half of one never is.
	if status == completed || d.takes != reply.Arguments {
		b.emitWithin(d.textEvents, "done", last)
		b.emitWithin(d.partEvents, "done", Event{Part: new(d.part())})
		b.emitOfItem("done", out)
	}
	b.response.Output, b.said, b.open = append(b.response.Output, out), append(b.said, d.said), nil
}
