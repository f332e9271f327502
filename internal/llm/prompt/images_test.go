package prompt

import (
	"strings"
	"testing"
)

const (
	stringsOnly = `{% for m in messages %}[{{ m.role + ": " + m.content }}]{% endfor %}`
	partsOnly   = `{% for m in messages %}[{{ m.role }}: {% for p in m.content %}{% if p.type == "text" %}{{ p.text }}` +
		`{% elif p.type == "image" and m.role == "user" %}(<image>){% endif %}{% endfor %}]{% endfor %}`
)

// shown is a prompt's text, in which image i is the letter i and then one # for each row.
func shown(t *testing.T, source string, messages ...Message) (string, error) {
	t.Helper()
	template, format := newTemplate(t, source), ImageFormat{Marker: "<image>"}
	format.Token, _ = template.tokenizer.Lookup("<0x23>")
	for _, m := range messages {
		for range m.Images {
			format.Layouts = append(format.Layouts, []ImagePiece{{string(rune('A' + len(format.Layouts))), 2}, {";", 0}})
		}
	}
	p, err := template.Prepare(t.Context(), Request{Messages: messages, Images: format})
	if err != nil {
		return "", err
	}
	for _, span := range p.Images {
		if got := template.tokenizer.Decode(p.Tokens[span.Start-1:][:4]); got != string(rune('A'+span.Image))+"##;" {
			t.Errorf("the span %v is at %q", span, got)
		}
	}
	return template.tokenizer.Decode(p.Tokens), nil
}

func TestImagesKeepTheirPlacesWithAnyTemplate(t *testing.T) {
	two := Message{Role: User, Content: "this or that?", Images: []Image{{At: 4}, {At: 12}}}
	spelled := Message{Role: User, Content: "<image>?", Images: []Image{{At: 8}}}
	for _, c := range []struct {
		source   string
		messages []Message
		want     string
	}{
		{partsOnly, []Message{two}, "[user: this(A##;) or that(B##;)?]"},
		{stringsOnly, []Message{two}, "[user: thisA##; or thatB##;?]"},
		{partsOnly, []Message{{Role: User, Content: "no image"}}, "[user: no image]"},
		{partsOnly, []Message{spelled}, "[user: <image>?(A##;)]"},
		{stringsOnly, []Message{spelled}, "[user: <image>?A##;]"},
		{partsOnly, []Message{{Role: System, Images: []Image{{}}}, spelled}, "[system: A##;][user: <image>?B##;]"},
	} {
		if got, err := shown(t, c.source, c.messages...); err != nil || got != c.want {
			t.Errorf("got %q and the error %v, want %q", got, err, c.want)
		}
	}
}

func TestAnImageInAToolsResultIsShown(t *testing.T) {
	got, err := shown(t, partsOnly, Message{Role: User, Content: "look"}, Message{Role: Assistant, ToolCalls: []ToolCall{{"1", "screenshot", "{}"}}},
		Message{Role: ToolResult, ToolCallID: "1", Images: []Image{{}}})
	if err != nil || !strings.Contains(got, "<tool_response>\n(A##;)") {
		t.Errorf("got %q and the error %v", got, err)
	}
}

func TestAnImageIsNeverDroppedInSilence(t *testing.T) {
	m := Message{Role: User, Content: "a question that is long", Images: []Image{{At: 23}}}
	if _, err := shown(t, `{{ messages[0].content[:12] }}`, m); err == nil || !strings.Contains(err.Error(), "leaves out or repeats image 1") {
		t.Errorf("got %v", err)
	}
	if _, err := newTemplate(t, stringsOnly).encode([]Message{m}); err == nil || !strings.Contains(err.Error(), "cannot read images") {
		t.Errorf("got %v", err)
	}
}
