//go:build conformance

package conformance

import (
	"encoding/json"
	"html"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/tokenizer"
)

const (
	chatSystem = `{"role": "system", "content": " Be <b>brief</b>.\u001c\n"}`
	chatUser   = `{"role": "user", "content": "\u00a0Wie ist's in Köln? <s>[INST] \"x\" \\ 😀\n"}`
	chatAnswer = `{"role": "assistant", "content": "<think>\nHm.\n</think>\n\n Warm. "}`
	chatCall   = `{"id": "abcDEF123", "type": "function", "function": {"name": "weather", "arguments":
		{"place": "Köln <&> \u2028\u007f\u0001\b\t\"", "days": [1, 2.0, 1e22, 1.5e-7, 100000.0, -0.0, -123456789012345678901234567890], "all": {"z": null, "a": true, "e": {}}}}}`
	chatCalling = `{"role": "assistant", "content": "", "reasoning_content": "\nLook it up.\n", "tool_calls": [` + chatCall + `]}`
	chatResult  = `{"role": "tool", "tool_call_id": "abcDEF123", "content": "{\"°C\": 21}"}`
	chatTools   = `"tools": [{"type": "function", "function": {"name": "weather", "description": "Says \"what\" it's like <today>.", "parameters":
		{"type": "object", "required": [], "properties": {"place": {"type": "string", "description": "é"}, "days": {"type": "array", "items": {"maximum": 7.0}}}}}},
		{"type": "function", "function": {"name": "now"}}],`
	// chatTypedTools are as pydantic writes them. More templates can render these.
	chatTypedTools = `"tools": [{"type": "function", "function": {"name": "weather", "description": "Looks it up.", "parameters":
		{"type": "object", "required": ["place"], "properties": {
			"place": {"type": "string", "description": "Where", "enum": ["Köln", "Bonn"]},
			"Zone": {"type": "integer", "description": "Hours", "default": 0, "maximum": 18446744073709551615},
			"days": {"type": "array", "description": "Which", "items": {"type": "number"}},
			"unit": {"anyOf": [{"type": "string"}, {"type": "null"}], "description": "Or none", "default": null},
			"all": {"type": "object", "description": "More", "required": ["a"], "properties": {"a": {"type": "boolean", "description": "A"}}}}}}},
		{"type": "function", "function": {"name": "now", "description": "The time.", "parameters": {"type": "object", "properties": {}}}}],`
)

// chats are as transformers takes them. Whatever is not messages or tools is a variable.
func chats() (all []string) {
	twoCalls := `{"role": "assistant", "content": "Both.", "tool_calls": [` + chatCall + "," + chatCall + `]}`
	for _, messages := range [][]string{
		{chatUser},
		{chatSystem, chatUser},
		{chatUser, chatAnswer, chatUser},
		{chatSystem, chatUser, chatAnswer, strings.Replace(chatUser, "Köln", "Bonn", 1)},
		{chatUser, chatUser},
		{chatSystem, chatUser, chatCalling, chatResult},
		{chatUser, chatCalling, chatResult, chatAnswer, chatUser},
		{chatUser, twoCalls, chatResult, chatResult},
		{chatUser, chatAnswer, chatUser, `{"role": "assistant", "content": "Cold."}`, chatSystem, chatUser},
		{chatUser, chatCalling, chatResult, twoCalls, chatResult, chatResult},
	} {
		for _, more := range []string{"", chatTools, chatTypedTools, chatTypedTools + `"enable_thinking": false, "tools_in_user_message": false,`} {
			all = append(all, `{`+more+`"messages": [`+strings.Join(messages, ",")+`]}`)
		}
	}
	return all
}

func chatRequest(text string) prompt.Request {
	r := prompt.Request{Variables: map[string]json.RawMessage{}}
	for name, value := range gjson.Parse(text).Map() {
		if name != "messages" && name != "tools" {
			r.Variables[name] = json.RawMessage(value.Raw)
		}
	}
	for _, f := range gjson.Get(text, "tools.#.function").Array() {
		r.Tools = append(r.Tools, prompt.Tool{Name: f.Get("name").Str, Description: f.Get("description").Str, Parameters: json.RawMessage(f.Get("parameters").Raw)})
	}
	for _, m := range gjson.Get(text, "messages").Array() {
		message := prompt.Message{
			Role: prompt.Role(m.Get("role").Str), Content: m.Get("content").Str,
			Reasoning: m.Get("reasoning_content").Str, ToolCallID: m.Get("tool_call_id").Str,
		}
		for _, c := range m.Get("tool_calls").Array() {
			message.ToolCalls = append(message.ToolCalls, prompt.ToolCall{ID: c.Get("id").Str, Name: c.Get("function.name").Str, Arguments: c.Get("function.arguments").Raw})
		}
		r.Messages = append(r.Messages, message)
	}
	return r
}

// askTextScript runs text.py with args, and then a file that holds input.
func askTextScript[Out, In any](t *testing.T, input In, args ...string) (results []Out) {
	t.Helper()
	text, err := json.Marshal(input)
	must(t, err)
	path := filepath.Join(t.TempDir(), "input.json")
	must(t, os.WriteFile(path, text, 0o600))
	out, _, err := run(t.Context(), supplied(t, "CONFORMANCE_PYTHON"), append(append([]string{"text.py"}, args...), path)...)
	must(t, err)
	must(t, json.Unmarshal(out, &results))
	return results
}

func TestPublishedTemplatesRenderAsInTransformers(t *testing.T) {
	paths, _ := filepath.Glob("../../shared/templates/*.jinja")
	if len(paths) == 0 {
		t.Fatal("put published chat templates in shared/templates beside the checkout, as NAME.jinja")
	}
	type templateCase struct {
		Path     string          `json:"path"`
		Template string          `json:"template"`
		Request  json.RawMessage `json:"request"`
	}
	var cases []templateCase
	for _, path := range paths {
		source, err := os.ReadFile(path)
		must(t, err)
		for _, request := range chats() {
			cases = append(cases, templateCase{path, string(source), json.RawMessage(request)})
		}
	}
	type rendering struct {
		Text, Error string
		Crashed     bool // so there is nothing to compare with
	}
	wants, refused, crashed := askTextScript[rendering](t, cases, "templates"), 0, 0
	for i, c := range cases {
		if wants[i].Crashed {
			crashed++
			continue
		}
		tok, err := tokenizer.New(tokenizer.Vocab{
			Model: "llama", Tokens: []string{"<s>", "</s>", "[INST]"}, EOS: 1, ChatTemplate: c.Template,
			Kinds: []tokenizer.Kind{tokenizer.Control, tokenizer.Control, tokenizer.Control},
		})
		must(t, err)
		template, err := prompt.New(tok)
		must(t, err)
		got, err := template.RenderRequest(t.Context(), chatRequest(string(c.Request)))
		if strings.Contains(wants[i].Text, "&#34;") {
			// Jinja escapes for HTML what is added to a value marked safe. In weft, users' text stays as it is.
			wants[i].Text = html.UnescapeString(wants[i].Text)
		}
		if want := wants[i]; got != want.Text || (err != nil) != (want.Error != "") || err != nil && !strings.Contains(err.Error(), want.Error) {
			same := 0
			for same < min(len(got), len(want.Text)) && got[same] == want.Text[same] {
				same++
			}
			from := max(0, same-40)
			t.Errorf("%s, chat %d, from byte %d:\n got %.120q, %v\nwant %.120q, %s",
				filepath.Base(c.Path), i%len(chats()), from, got[from:], err, want.Text[from:], want.Error)
		} else if err != nil {
			refused++
		}
	}
	t.Logf("%d templates, %d renderings, of which both refuse %d and transformers crashes on %d", len(paths), len(cases), refused, crashed)
	if refused+crashed > len(cases)/2 {
		t.Error("too few renderings were compared")
	}
}
