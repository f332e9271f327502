package prompt

import (
	"context"
	"crypto/rand"
	"slices"
	"sort"
	"strings"

	"github.com/weft/weft/internal/llm/reply"
)

// opening is a prompt, and where it leaves the reply.
type opening struct {
	rendering
	place     reply.Place
	continued bool   // it ends with text of the last message
	answer    string // that text, if it is an answer's
}

// open renders a request up to where the model takes over.
func (t *Template) open(ctx context.Context, r Request, can abilities) (opening, error) {
	last, asked := r.Messages[len(r.Messages)-1], r
	thought := ""
	if r.Continue {
		if thought = last.unfinishedThought(can.frame); thought != "" {
			r.Reasoning.Enabled = new(true)
		}
	}
	r.Variables = can.dials.variables(r.Reasoning, r.Variables)
	if r.Continue && thought == "" && (!isBlank(last.Content) || last.Images != nil) {
		return t.continueAnswer(ctx, r, can)
	}
	if r.Continue {
		r.Messages, r.Continue = r.Messages[:len(r.Messages)-1], false
	}
	out, err := t.render(ctx, r, can.habits)
	o := opening{rendering: out, place: can.frame.PlaceAfter(out.Text)}
	if thought != "" {
		if o.place != reply.InReasoning {
			o.Text += can.frame.Enter
		}
		o.rendering, o.place, o.continued = t.guard.appended(o.rendering, thought), reply.InReasoning, true
	} else if closing := can.closing(asked, o.place); closing != "" {
		o.Text, o.place = o.Text+closing, reply.AfterReasoning
	}
	return o, err
}

// unfinishedThought is a message's reasoning, if no answer follows it.
func (m Message) unfinishedThought(frame reply.Frame) string {
	if isBlank(m.Content) {
		return m.Reasoning
	}
	thought, opened := strings.CutPrefix(strings.TrimLeftFunc(m.Content, isPythonSpace), string(frame.Reasoning.Open))
	if !opened || strings.Contains(thought, string(frame.Reasoning.Close)) {
		return ""
	}
	if thought = strings.TrimLeft(thought, "\n"); thought == "" {
		return "\n"
	}
	return thought
}

// continueAnswer cuts the rendering off after the last message's text, as transformers does.
func (t *Template) continueAnswer(ctx context.Context, r Request, can abilities) (opening, error) {
	r.Messages = slices.Clone(r.Messages)
	last, end := &r.Messages[len(r.Messages)-1], rand.Text()
	begin, thought, closing := last.splitThought()
	o := opening{place: reply.InAnswer, continued: true, answer: last.Content[len(begin)+len(thought)+len(closing):]}
	last.Content += end + " "
	out, err := t.render(ctx, r, can.habits)
	if err != nil {
		return o, err
	}
	text, rest, found := strings.Cut(out.Text, end)
	if !found {
		return o, badRequest("messages", "the model's chat template changes the last message, so it cannot be continued")
	}
	// A template that trims its messages would have trimmed this one. In JSON the space may be within a string.
	if !strings.HasPrefix(rest, " ") && !isSet(r.Schema) && !isBlank(o.answer) {
		text = strings.TrimRightFunc(text, isPythonSpace)
	}
	out.Text, out.Guarded = text, out.Guarded[:sort.SearchInts(out.Guarded, len(text))]
	// Some templates open the reasoning of a last message that has none.
	if start := strings.LastIndex(text, strings.TrimSpace(o.answer)); start >= 0 && can.frame.PlaceAfter(text[:start]) == reply.InReasoning {
		out.Text, out.Guarded = text[:start]+can.frame.Leave, out.Guarded[:sort.SearchInts(out.Guarded, start)]
		out = t.guard.appended(out, text[start:])
	}
	o.rendering = out
	return o, nil
}

// appended returns a rendering with a user's text after it.
func (g guard) appended(out rendering, text string) rendering {
	for i, r := range text {
		if slices.Contains(g.Edges, r) {
			out.Guarded = append(out.Guarded, len(out.Text)+i)
		}
	}
	out.Text += text
	return out
}
