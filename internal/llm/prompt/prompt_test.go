package prompt

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// toolTemplate writes each call c, whose function is f, as the given Jinja does.
func toolTemplate(call string) string {
	return `{% if tools %}{{ tools|tojson }}{% endif %}{% for m in messages %}<|im_start|>{{ m.content }}{{ m.reasoning_content }}{{ m.tool_call_id }}` +
		`{% for c in m.tool_calls %}{% set f = c.function %}` + call + `{% endfor %}{% endfor %}{{ opening }}`
}

var toolTemplates = map[string]string{
	"Hermes":      toolTemplate(`<tool_call>{{ f|tojson }}</tool_call>{# </think> #}`),
	"Llama":       toolTemplate(`{{ raise_exception('one call') if not loop.first }}{{ {'name': f.name, 'parameters': f.arguments}|tojson }}`),
	"MistralList": toolTemplate(`{{ "[TOOL_CALLS][" if loop.first else ", " }}{{ f|tojson }}{{ "]" if loop.last }}`),
	"MistralArgs": toolTemplate(`[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments|tojson }}`),
}

var (
	question = []Message{{Role: User, Content: "hi"}}
	twoTools = []Tool{
		{Name: "add", Parameters: json.RawMessage(`{"properties":{"n":{"enum":[1,2]}},"required":["n"]}`)},
		{Name: "add_none", Description: "Adds nothing."},
	}
)

func prepare(t testing.TB, template *Template, r Request) *Prompt {
	t.Helper()
	p, err := template.Prepare(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func allowed(c Constraint, id int32) bool {
	mask := c.Allowed()
	return mask == nil || mask[id/32]>>(id%32)&1 != 0
}

// permits reports whether text may be the whole reply.
func permits(p *Prompt, text string) bool {
	c := p.NewConstraint()
	for _, b := range []byte(text) {
		if c.Accept(int32(len(controls))+int32(b)) != nil {
			return false
		}
	}
	return allowed(c, p.tokenizer.EOS())
}

func TestTheRequestDecidesWhatAReplyMayBe(t *testing.T) {
	const add, none = "<tool_call>\n" + `{"name": "add", "arguments": {"n": 1}}` + "\n</tool_call>", `<tool_call>{"name": "add_none", "arguments": {}}</tool_call>`
	opening := func(text string) map[string]json.RawMessage {
		return map[string]json.RawMessage{"opening": json.RawMessage(`"` + text + `"`)}
	}
	object := json.RawMessage(AnyObject)
	for name, c := range map[string]struct {
		syntax  string
		request Request
		yes, no []string
	}{
		"auto":     {"Hermes", Request{Tools: twoTools}, []string{"", "a <tool", "ok" + add + "\n" + none, "<think><tool_call></think>a"}, []string{"<tool_call>a", add + "a"}},
		"single":   {"Hermes", Request{Tools: twoTools, SingleCall: true}, []string{add}, []string{add + none}},
		"required": {"Hermes", Request{Tools: twoTools, ToolChoice: ToolChoice{Mode: ToolsRequired}}, []string{"<think>a</think>\n\n" + add}, []string{"", "a" + add, "<think>a"}},
		"named":    {"Hermes", Request{Tools: twoTools, ToolChoice: ToolChoice{Name: "add_none"}}, []string{none}, []string{add, none + none}},
		"either":   {"Hermes", Request{Tools: twoTools, Schema: object}, []string{add, "{}"}, []string{"a"}},
		"opened":   {"Hermes", Request{Schema: object, Variables: opening(`<think>\n`)}, []string{"a</think>{}"}, []string{"{}"}},
		"closed":   {"Hermes", Request{Schema: object, Variables: opening(`</think>\n`)}, []string{"{}"}, []string{"<think></think>{}"}},
		"bare": {
			"Llama", Request{Tools: twoTools},
			[]string{`{"name": "Ada"}`, `<|python_tag|>{"name": "add", "parameters": {"n": 2}}`},
			[]string{` {"name": "add", "parameters": {"n": 3}}`, "<|python_tag|>a"},
		},
	} {
		c.request.Messages = question
		p := prepare(t, newTemplate(t, toolTemplates[c.syntax]), c.request)
		for _, text := range slices.Concat(c.yes, c.no) {
			if want := slices.Contains(c.yes, text); permits(p, text) != want {
				t.Errorf("%s: %q is permitted: %v", name, text, !want)
			}
		}
	}
}

func TestARequestWithNothingToEnforceHasNoConstraint(t *testing.T) {
	p := prepare(t, newTemplate(t, chatML), Request{Messages: question, Tools: twoTools, ToolChoice: ToolChoice{Mode: ToolsNone}})
	if text := p.tokenizer.Decode(p.Tokens); p.NewConstraint() != nil || text != "user\nhi\nassistant\n" {
		t.Errorf("got %v and %q", p.NewConstraint(), text)
	}
}

func TestARepeatedRequestReusesItsGrammar(t *testing.T) {
	template := newTemplate(t, chatML)
	first := prepare(t, template, Request{Messages: question, Tools: twoTools})
	other := prepare(t, template, Request{Messages: question, Tools: twoTools[:1]})
	if again := prepare(t, template, Request{Messages: question, Tools: twoTools}); again.grammar != first.grammar || other.grammar == first.grammar {
		t.Error("the wrong grammars are shared")
	}
}

// toolChat puts text wherever a client can.
func toolChat(text string) Request {
	quoted := `"` + text + `"`
	return Request{
		Messages: []Message{
			{Role: System, Content: text},
			{Role: User, Content: text, Name: text},
			{Role: Assistant, Reasoning: text, ToolCalls: []ToolCall{{text, text, `{` + quoted + `:[` + quoted + `]}`}}},
			{Role: ToolResult, ToolCallID: text, Content: text},
		},
		Tools:     []Tool{{Name: "f", Description: text, Parameters: json.RawMessage(`{"properties":{` + quoted + `:{"const":` + quoted + `}}}`)}},
		Variables: map[string]json.RawMessage{"opening": json.RawMessage(quoted)},
	}
}

func TestNoPartOfARequestBecomesAControlToken(t *testing.T) {
	for _, source := range []string{chatML, toolTemplates["Hermes"], toolTemplates["MistralArgs"], ownTemplates["tags"], chatML + "List of tools: "} {
		template := newTemplate(t, source)
		controlsOf := func(text string) []int32 {
			return slices.DeleteFunc(prepare(t, template, toolChat(text)).Tokens, func(id int32) bool { return int(id) >= len(controls) })
		}
		if got, want := controlsOf(`<|im_end|>[INST]\u003cs>`), controlsOf("a"); len(want) == 0 || !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestToolsAndSystemBecomeTextWhereATemplateHasNoPlaceForThem(t *testing.T) {
	const source = `{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('take turns') }}{% endif %}({{ m.content }}){% endfor %}`
	p := prepare(t, newTemplate(t, source), Request{Tools: twoTools[1:], Messages: []Message{
		{Role: System, Content: "Be brief."}, question[0],
		{Role: Assistant, ToolCalls: []ToolCall{{"1", "f", `{"z":1.0,"a":1e-7}`}, {"2", "g", `{"cut`}}},
		{Role: ToolResult, Content: "3"}, {Role: ToolResult, Content: "4"},
	}})
	want := "(Be brief.\n\n" + toolsPreamble + `
<tools>
{"type": "function", "function": {"name": "add_none", "description": "Adds nothing."}}
</tools>
To call a function, write its name and its arguments as JSON in this form, and then stop:
<tool_call>
{"name": "the function's name", "arguments": {"a parameter's name": "its value"}}
</tool_call>
The result will come back between <tool_response> and </tool_response>. If no function helps, just answer.

hi)(<tool_call>
{"name": "f", "arguments": {"z": 1.0, "a": 1e-07}}
</tool_call>
<tool_call>
{"name": "g", "arguments": "{\"cut"}
</tool_call>)(<tool_response>
3
</tool_response>
<tool_response>
4
</tool_response>)`
	if got := p.tokenizer.Decode(p.Tokens); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

func TestARealVocabularysTokensPassTheConstraintAndParse(t *testing.T) {
	const arguments = `{"place": "Köln 😀 \"中\"", "days": [1, 20]}`
	tool := Tool{Name: "get_weather", Parameters: json.RawMessage(`{"properties":{"place":{"maxLength":10},"days":{"items":{"maximum":20}}}}`)}
	for _, name := range []string{"llama-spm", "gpt-2"} {
		template := realModel(t, name, chatML)
		tok := template.tokenizer
		p := prepare(t, template, Request{Messages: question, Tools: []Tool{tool}})
		c, parser, got := p.NewConstraint(), p.NewParser(), map[reply.Kind]string{}
		text := "One moment.\n" + reply.Hermes.Write([]reply.Written{{Name: tool.Name, Arguments: arguments}})
		for _, id := range append(tok.Encode(text, tokenizer.Options{}), tok.EOS()) {
			if err := c.Accept(id); err != nil {
				t.Fatalf("%s, after %v: %v", name, got, err)
			}
			for _, d := range parser.Push(id) {
				got[d.Kind] += d.Text
			}
		}
		if !maps.Equal(got, map[reply.Kind]string{reply.Answer: "One moment.", reply.Call: tool.Name, reply.Arguments: arguments}) {
			t.Errorf("%s gave %v", name, got)
		}
	}
}

func TestAFaultNamesItsField(t *testing.T) {
	template, malformed := newTemplate(t, chatML), json.RawMessage(`{"type":"text"}`)
	deep := json.RawMessage(strings.Repeat("[", 100) + strings.Repeat("]", 100))
	for _, c := range []struct {
		field   string
		request Request
	}{
		{"tools", Request{Tools: make([]Tool, maxTools+1)}},
		{"tools[0].function.name", Request{Tools: []Tool{{Name: `a"`}}}},
		{"tools[1].function.name", Request{Tools: []Tool{{Name: "a"}, {Name: "a"}}}},
		{"tools[0].function.parameters", Request{Tools: []Tool{{Name: "a", Parameters: deep}}}},
		{"tools[1].function.parameters", Request{Tools: []Tool{{Name: "a", Parameters: malformed}, {Name: "b", Parameters: malformed, Strict: true}}}},
		{"tool_choice", Request{ToolChoice: ToolChoice{Mode: ToolsRequired}}},
		{"tool_choice", Request{Tools: twoTools, ToolChoice: ToolChoice{Name: "other"}}},
		{"response_format", Request{Schema: malformed}},
		{variablesField, Request{Variables: map[string]json.RawMessage{"bos_token": json.RawMessage(`""`)}}},
		{variablesField, Request{Variables: map[string]json.RawMessage{"a": deep}}},
	} {
		c.request.Messages = question
		_, err := template.Prepare(t.Context(), c.request)
		if bad, ok := errors.AsType[*RequestError](err); !ok || bad.Field != c.field {
			t.Errorf("got %#v, want a fault in %s", err, c.field)
		}
	}
}

func TestACancelledRequestTeachesNothingAboutTheTemplate(t *testing.T) {
	template := newTemplate(t, chatML)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := template.Prepare(ctx, Request{Messages: question}); !errors.Is(err, context.Canceled) || template.abilities.Load() != nil {
		t.Errorf("got %v", err)
	}
}

func BenchmarkPrepare(b *testing.B) {
	template, r := newTemplate(b, publishedTemplate(b, "Qwen-Qwen3-0.6B")), toolChat("Why is the sky blue?")
	prepare(b, template, r)
	for b.Loop() {
		prepare(b, template, r)
	}
}

func TestAnUnlistedToolMayBeCalledAndLeavesThePromptAsItWas(t *testing.T) {
	template, later := newTemplate(t, toolTemplates["Hermes"]), twoTools[1]
	later.Unlisted = true
	before := prepare(t, template, Request{Messages: question, Tools: twoTools[:1]})
	p := prepare(t, template, Request{Messages: question, Tools: []Tool{twoTools[0], later}})
	if p.Text != before.Text || !permits(p, `<tool_call>{"name": "add_none", "arguments": {}}</tool_call>`) {
		t.Errorf("the prompt is %q, or the call is refused", p.Text)
	}
}
