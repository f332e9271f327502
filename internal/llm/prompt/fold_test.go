package prompt

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/tokenizer"
)

// Each of these templates has a dislike that published ones have.
const (
	eachMessage = `{% for m in messages %}`
	showText    = `({{ m.role[0] }} {{ m.content }})`
	showCalls   = `{% for c in m.tool_calls %}<tool_call>{{ c.function|tojson }}</tool_call>{% endfor %}`
	showTools   = `{% if tools %}{{ tools|tojson }}{% endif %}`
	refuse      = `{{ raise_exception('no') }}{% endif %}`
	endFor      = `{% endfor %}`

	takesAnything    = showTools + eachMessage + showText + showCalls + endFor
	firstSystemOnly  = eachMessage + `{% if m.role != 'system' or loop.first %}` + showText + `{% endif %}` + endFor
	lastSystemOnly   = `{{ (messages|selectattr('role', 'eq', 'system')|list|last).content }}` + eachMessage + `{% if m.role != 'system' %}` + showText + `{% endif %}` + endFor
	strictTurns      = eachMessage + `{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}` + refuse + showText + endFor
	noEmptyTurn      = eachMessage + `{% if not m.content|trim and m.role != 'user' %}` + refuse + showText + endFor
	oneCallNoText    = showTools + eachMessage + `{% if m.tool_calls|length > 1 %}` + refuse + `{% if m.tool_calls %}` + showCalls + `{% else %}` + showText + `{% endif %}` + endFor
	noOrphans        = showTools + eachMessage + `{% if m.role == 'tool' and loop.previtem.role != 'tool' and not loop.previtem.tool_calls %}` + refuse + showText + showCalls + endFor
	objectArguments  = showTools + eachMessage + showText + `{% for c in m.tool_calls %}{% if c.function.arguments is not mapping %}` + refuse + endFor + showCalls + endFor
	userLast         = `{% if messages[-1].role != 'user' %}` + refuse + eachMessage + showText + endFor
	cutsReasoning    = eachMessage + `({{ m.role[0] }} {{ m.content.split('</think>')[-1] }})` + endFor
	lastMessageOnly  = `{{ messages[-1].content }}`
	turnsAroundCalls = `{% for m in messages if m.role in ['user', 'assistant'] and not m.tool_calls %}` +
		`{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}` + refuse + endFor + oneCallNoText
	noUntypedSchema = `{% for t in tools %}{% if not t.function.parameters.type %}` + refuse + endFor + takesAnything
)

// untidyChat has turns in any order, and returns the texts that must reach the prompt.
func untidyChat(random *rand.Rand) (r Request, texts []string) {
	word := func() string {
		texts = append(texts, fmt.Sprintf("word%dw", len(texts)))
		return texts[len(texts)-1]
	}
	pick := func(makers ...func() string) string { return makers[random.IntN(len(makers))]() }
	fixed := func(text string) func() string { return func() string { return text } }
	mention := func() string {
		switch random.IntN(5) {
		case 0:
			return "<tool_response>" + word() + "</tool_response>"
		case 1:
			return word() + " <think> " + word()
		case 2:
			return word() + " <tool_call>" + word() + "</tool_call> <response>" + word() + "</response> [BEGIN FINAL RESPONSE] " + word()
		case 3:
			return word() + " <|channel>" + word() + "<channel|> <|channel|>final<|message|>" + word()
		}
		return word() + " <think> " + word() + "</think>\n<|im_end|> " + word()
	}
	arguments := func() string {
		return pick(fixed(""), fixed("{}"),
			func() string { return `{"path": "` + word() + `"}` },
			func() string { return `{"` + word() + `": [1, {"a": "` + word() + `</think>"}], "b": null}` },
			func() string { return `{"cut": "` + word() },
			func() string { return `["` + word() + `"]` })
	}
	id := func() string { return []string{"", "call_1", "call_2", "abcDEF123"}[random.IntN(4)] }
	for range 1 + random.IntN(8) {
		m := Message{Role: []Role{System, User, User, Assistant, Assistant, ToolResult}[random.IntN(6)]}
		m.Content = pick(word, word, word, word, mention, fixed(""), fixed(" \n"))
		switch m.Role {
		case Assistant:
			m.Content = pick(fixed(""), fixed(""), fixed("<think>\nHm.\n</think>\n\n")) + m.Content
			m.Reasoning = pick(fixed(""), fixed(""), fixed("Hm."))
			for range max(0, random.IntN(5)-2) {
				m.ToolCalls = append(m.ToolCalls, ToolCall{id(), word(), arguments()})
			}
		case ToolResult:
			m.ToolCallID = id()
		default:
		}
		r.Messages = append(r.Messages, m)
		for _, call := range m.ToolCalls {
			if random.IntN(4) > 0 {
				r.Messages = append(r.Messages, Message{Role: ToolResult, ToolCallID: call.ID, Content: word()})
			}
		}
	}
	if random.IntN(2) == 0 {
		r.Tools = []Tool{
			{Name: word(), Description: word(), Parameters: json.RawMessage(`{"properties": {"` + word() + `": {"type": ["string", "null"]}, "any": {}}}`)},
			{Name: word()},
		}
	}
	return r, texts
}

func promptText(t *testing.T, template *Template, r Request) (string, error) {
	t.Helper()
	template = template.forRequest(r)
	can, err := template.probe(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	out, err := template.render(t.Context(), r, can.habits)
	return out.Text, err
}

func checkUntidyChats(t *testing.T, source string, seed uint64, chats int) {
	t.Helper()
	template, random := newTemplate(t, source), rand.New(rand.NewPCG(seed, 12))
	for range chats {
		r, texts := untidyChat(random)
		got, err := promptText(t, template, r)
		if lost := slices.DeleteFunc(texts, func(text string) bool { return strings.Contains(got, text) }); err != nil || len(lost) > 0 {
			t.Fatalf("%+v with %d tools lost %q, %v:\n%s", r.Messages, len(r.Tools), lost, err, got)
		}
	}
}

func TestEveryTextOfAnyHistoryReachesThePrompt(t *testing.T) {
	for i, source := range []string{
		takesAnything, firstSystemOnly, lastSystemOnly, strictTurns, noEmptyTurn, oneCallNoText,
		noOrphans, objectArguments, userLast, cutsReasoning, lastMessageOnly, turnsAroundCalls, noUntypedSchema,
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) { checkUntidyChats(t, source, uint64(i), 100) })
	}
}

// eachPublishedTemplate runs a test for each template in the shared folder.
func eachPublishedTemplate(t *testing.T, test func(t *testing.T, i int, source string)) {
	t.Helper()
	paths, _ := filepath.Glob("../../../../shared/templates/*.jinja")
	if len(paths) == 0 {
		t.Skip("the published templates are not beside the checkout, in shared/templates")
	}
	for i, path := range paths {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		t.Run(filepath.Base(path), func(t *testing.T) { test(t, i, string(source)) })
	}
}

var chatsFlag = flag.Int("chats", 20, "how many untidy chats to give each published template")

func TestEveryTextReachesThePromptOfEachPublishedTemplate(t *testing.T) {
	eachPublishedTemplate(t, func(t *testing.T, i int, source string) { checkUntidyChats(t, source, uint64(i), *chatsFlag) })
}

func TestAChatThatATemplateKeepsWholeIsLeftAsItIs(t *testing.T) {
	r := Request{Messages: history("s be brief", "u one", "a <think>hm</think>two", "u three")}
	eachPublishedTemplate(t, func(t *testing.T, _ int, source string) {
		template := newTemplate(t, source)
		for _, r := range []Request{r, {Messages: r.Messages[1:]}} {
			want, err := template.RenderRequest(t.Context(), r)
			if err != nil || slices.ContainsFunc(r.Messages, func(m Message) bool { return !strings.Contains(want, m.Content[len(m.Content)-3:]) }) {
				continue
			}
			if got, err := promptText(t, template, r); got != want || err != nil {
				t.Errorf("got %q, %v, want %q", got, err, want)
			}
		}
	})
}

// history reads turns such as "u hi". After the text, "|f" is a call of f, or for a result the call's id.
func history(turns ...string) (messages []Message) {
	for _, text := range turns {
		parts := strings.Split(text[2:], "|")
		m := Message{Role: map[byte]Role{'s': System, 'u': User, 'a': Assistant, 't': ToolResult}[text[0]], Content: parts[0]}
		for _, name := range parts[1:] {
			if m.Role == ToolResult {
				m.ToolCallID = name
			} else {
				m.ToolCalls = append(m.ToolCalls, ToolCall{ID: name, Name: name})
			}
		}
		messages = append(messages, m)
	}
	return messages
}

func TestAHistoryIsChangedNoMoreThanItsTemplateNeeds(t *testing.T) {
	call := func(name string) string { return `<tool_call>{"name": "` + name + `", "arguments": {}}</tool_call>` }
	for _, c := range []struct {
		source   string
		messages []Message
		want     string
	}{
		{takesAnything, history("a 1", "s 2", "s 3", "t 4", "u ", "u 5"), "(a 1)(s 2)(s 3)(t 4)(u )(u 5)"},
		{firstSystemOnly, history("s 1", "s 2", "u 3", "u 4"), "(s 1\n\n2)(u 3)(u 4)"},
		{firstSystemOnly, history("s 1", "u 2", "a 3", "s 4", "u 5"), "(s 1)(u 2)(a 3)(u 4\n\n5)"},
		{lastSystemOnly, history("u 1", "a 2", "s 3", "u 4"), "(u 1)(a 2)(u 3\n\n4)"},
		{strictTurns, history("s 1", "u 2", "u 3", "a 4", "a 5"), "(u 1\n\n2\n\n3)(a 4\n\n5)"},
		{strictTurns, history("a Hello.", "u Hi."), "(u ...)(a Hello.)(u Hi.)"},
		{noEmptyTurn, history("u 1", "a ", "u 2"), "(u 1)(u 2)"},
		{oneCallNoText, history("u 1", "a 2|f|g", "t G|g", "t F|f"), "(u 1)(a 2)" + call("f") + "(t F)" + call("g") + "(t G)"},
		{noOrphans, history("u 1", "t 2", "a |f", "t 3|f"), "(u 1)(u <tool_response>\n2\n</tool_response>)(a )" + call("f") + "(t 3)"},
		{userLast, history("u 1", "a 2"), "(u 1)(a 2)(u ...)"},
		{cutsReasoning, history("u 1</think>2", "a <think>3</think>4</think>5", "a 6</think>7", "a Use <think></think>."), "(u 1</think>2)(a 4</think>5)(a 7)(a Use <think></think>.)"},
		{lastMessageOnly, history("s 1", "u 2", "a 3", "u 4"), "system: 1\n\nuser: 2\n\nassistant: 3\n\nuser: 4"},
	} {
		if got, err := promptText(t, newTemplate(t, c.source), Request{Messages: c.messages}); got != c.want || err != nil {
			t.Errorf("got %q, %v, want %q", got, err, c.want)
		}
	}
}

func TestAGrowingChatKeepsItsPrefix(t *testing.T) {
	messages := history("s 1", "s 2", "u 3", "u 4", "a 5|f|g", "t 6|f", "t 7|g", "a 8", "s 9", "u 10", "a 11|f", "t 12|f", "u 13", "a 14", "s 15", "u 16", "a 17", "u 18")
	for i, source := range []string{takesAnything, firstSystemOnly, lastSystemOnly, strictTurns, noEmptyTurn, oneCallNoText, noOrphans, turnsAroundCalls} {
		template, previous := newTemplate(t, source), ""
		for n := 1; n <= len(messages); n++ {
			if n < len(messages) && messages[n].Role != Assistant {
				continue
			}
			got, err := promptText(t, template, Request{Messages: messages[:n], Tools: twoTools})
			if err != nil || !strings.HasPrefix(got, previous) {
				t.Errorf("template %d: after %q came %q, %v", i, previous, got, err)
			}
			previous = got
		}
	}
}

func TestATemplateThatShowsNoMessageIsAnError(t *testing.T) {
	if _, err := newTemplate(t, "Hello").encode(question); err == nil || !strings.Contains(err.Error(), "leaves the messages") {
		t.Errorf("got %v", err)
	}
}

func TestARequestWithToolsGetsTheToolUseTemplate(t *testing.T) {
	v := testVocab("plain " + strictTurns)
	v.ToolTemplate = "tools " + takesAnything
	tok, err := tokenizer.New(v)
	if err != nil {
		t.Fatal(err)
	}
	template, err := New(tok)
	if err != nil {
		t.Fatal(err)
	}
	for want, r := range map[string]Request{
		"plain (u hi)": {Messages: question},
		"plain (u ho)": {Messages: history("u ho"), Tools: twoTools, ToolChoice: ToolChoice{Mode: ToolsNone}},
		`tools [{"type": "function", "function": {"name": "f"}}](u hi)`: {Messages: question, Tools: []Tool{{Name: "f"}}},
	} {
		if got := tok.Decode(prepare(t, template, r).Tokens); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestALaterSystemMessageDoesNotRepeatTheTools(t *testing.T) {
	source := strings.Replace(ownTemplates["JSON"], "{{ m.content }}", "{{ m.content }}{{ tools|tojson if m.role == 'system' and not loop.first }}", 1)
	got, err := promptText(t, newTemplate(t, source), Request{Tools: []Tool{nowTool}, Messages: history("s 1", "u 2", "a 3", "s 4", "u 5")})
	if err != nil || strings.Count(got, nowTool.Description) != 1 || !strings.Contains(got, "user:4") {
		t.Errorf("got %q, %v", got, err)
	}
}
