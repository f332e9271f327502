package prompt

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/tokenizer"
)

var (
	editTool = Tool{Name: "fs.edit", Description: "Edits a file.", Parameters: json.RawMessage(`{"type": "object", "required": ["path", "text"], "properties": {
		"path": {"type": "string", "description": "Where", "minLength": 1},
		"text": {"type": "string", "description": "What"},
		"code": {"type": "string", "description": "Digits"},
		"mode": {"type": "string", "description": "How", "enum": ["it's", "true"]},
		"note": {"anyOf": [{"type": "string"}, {"type": "null"}], "description": "Or none"},
		"force": {"type": "boolean", "description": "Whether"},
		"ratio": {"type": "number", "description": "How much"},
		"spans": {"type": "array", "description": "Which", "items": {"type": "object", "properties": {
			"line": {"type": "integer"}, "tags": {"type": "array", "items": {"type": "string"}}, "wide": {"type": "boolean"}}}},
		"env": {"type": "object", "description": "More", "additionalProperties": {"type": "string"}}}}`)}
	nowTool = Tool{Name: "now", Description: "The time.", Parameters: json.RawMessage(emptyObjectSchema)}

	// hardCalls have keys out of order, strings that look like other types, and the starts of many closing marks.
	hardCalls = []ToolCall{
		{"id1", editTool.Name, `{"text": "if a < b && c:\n\tprint(\"é\\n\", 'it\\'s 中')\n</param\n</parameter </arg_val <|\"| ]]</ ]<]mini \"} </tool_", "force": true,
			"path": "a/b <c>.go", "code": "123", "mode": "it's", "note": "nullable", "ratio": -1.5,
			"spans": [{"wide": false, "line": 3, "tags": ["x, \"y\"", "7", "it's\n"]}, {"tags": []}], "env": {"A b": "1", "c": ""}}`},
		{"id2", nowTool.Name, `{}`},
		{"id3", editTool.Name, `{"path": "[1]", "text": ""}`},
	}
)

var (
	controlPattern = regexp.MustCompile(`<\|[^<>\s]+>|<[^<>\s]+\|>|<｜[^<>\s]+｜>|\[/?[A-Z_]{4,}\]|｜DSML｜`)
	turnEnds       = []string{
		"</s>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "<|END_OF_TURN_TOKEN|>", "[e~[", "<seed:eos>", "<end_of_turn>",
		"<|end_of_msg|>", "<end_of_sentence>", "<SPECIAL_12>", "<sep>", "<|tool_response>", "<turn|>", "<|role_end|>", "<|call|>", "<|return|>", "<|calls|>", "<|flush|>",
		"</assistant>", "<｜hy_eos:opensource｜>", "<|tools_suffix|>",
	}
)

// modelOf gives a template a vocabulary like its model's: bytes, the control tokens in its source, and some pieces of text.
func modelOf(t testing.TB, source string, pieces ...string) *Template {
	t.Helper()
	v := testVocab(source)
	for _, control := range slices.Concat(turnEnds, controlPattern.FindAllString(source, -1)) {
		if !slices.Contains(v.Tokens, control) && (strings.Contains(source, control) || strings.Contains(control, "hy_eos") || control == "<|flush|>" && strings.Contains(source, "<|calls|>")) {
			v.Tokens, v.Kinds = append(v.Tokens, control), append(v.Kinds, tokenizer.Control)
		}
	}
	for id, token := range v.Tokens {
		if slices.Contains(turnEnds, token) {
			v.Ends = append(v.Ends, int32(id))
		}
	}
	for _, piece := range pieces {
		v.Tokens, v.Kinds = append(v.Tokens, piece), append(v.Kinds, tokenizer.Normal)
	}
	tok, err := tokenizer.New(v)
	if err != nil {
		t.Fatal(err)
	}
	template, err := New(tok)
	if err != nil {
		t.Fatal(err)
	}
	return template
}

func abilitiesOf(t testing.TB, template *Template) abilities {
	t.Helper()
	can, err := template.probe(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return can
}

// outcome is a reply as a client gets it.
type outcome struct {
	reasoning, answer string
	calls             []ToolCall
	reasoningTokens   int
}

func (o *outcome) add(deltas []reply.Delta) {
	for _, d := range deltas {
		switch d.Kind {
		case reply.Reasoning:
			o.reasoning += d.Text
		case reply.Answer:
			o.answer += d.Text
		case reply.Call:
			o.calls = append(o.calls, ToolCall{Name: d.Text})
		case reply.Arguments:
			o.calls[d.Index].Arguments += d.Text
		}
	}
}

// generate takes a model's tokens through the constraint, the parser and the check, until it chooses an end token.
func generate(p *Prompt, next func(Constraint) int32) (o outcome, err error) {
	c, parser, checker := p.NewConstraint(), p.NewParser(), p.NewChecker()
	for ended := false; !ended && err == nil; {
		id := next(c)
		if c != nil {
			if err := c.Accept(id); err != nil {
				return o, fmt.Errorf("%q: %w", p.tokenizer.Token(id), err)
			}
		}
		deltas := parser.Push(id)
		if ended = p.tokenizer.IsEnd(id); ended {
			deltas = parser.Flush()
		}
		o.add(deltas)
		err = checker.Add(deltas)
	}
	o.reasoningTokens = parser.ReasoningTokens()
	return o, errors.Join(err, checker.Finish())
}

func replay(p *Prompt, ids []int32) (outcome, error) {
	ids = append(slices.Clip(ids), p.tokenizer.EOS())
	return generate(p, func(Constraint) (id int32) {
		id, ids = ids[0], ids[1:]
		return id
	})
}

func (p *Prompt) encode(text string) []int32 {
	return p.tokenizer.Encode(text, tokenizer.Options{ParseSpecial: true})
}

func sameCalls(got, want []ToolCall) bool {
	return slices.EqualFunc(got, want, func(a, b ToolCall) bool {
		var x, y any
		return a.Name == b.Name && json.Unmarshal([]byte(a.Arguments), &x) == nil && json.Unmarshal([]byte(b.Arguments), &y) == nil && reflect.DeepEqual(x, y)
	})
}

// writtenTurn returns what a model writes after the prompt for r, if it is to give the template's own rendering of m.
func writtenTurn(t *testing.T, template *Template, r Request, m Message) string {
	t.Helper()
	can, p := abilitiesOf(t, template), prepare(t, template, r)
	r.Messages, r.Variables = append(slices.Clip(r.Messages), m), can.dials.variables(r.Reasoning, nil)
	j := template.newJob(r)
	j.Habits, j.Verbatim, j.NoOpening = can.habits, true, true
	out, err := j.render(t.Context(), true)
	if err != nil {
		t.Fatal(err)
	}
	_, opened, _ := strings.Cut(p.Text, sampleQuestion)
	_, whole, _ := strings.Cut(out.Text, sampleQuestion)
	turn, follows := strings.CutPrefix(whole, opened)
	if !follows { // the template opens a reply otherwise than a turn of the history
		start := len(whole)
		for _, mark := range append(regexp.MustCompile(`[^«¦»$]{3,}`).FindAllString(string(can.Calls.Anywhere), -1), sampleAnswer) {
			if i := strings.Index(whole, mark); i >= 0 {
				start = min(start, i)
			}
		}
		if turn = whole[start:]; p.layout.Start == reply.InReasoning {
			turn = can.frame.Leave + turn
		}
	}
	for _, id := range template.tokenizer.EndTokens() {
		turn, _, _ = strings.Cut(turn, template.tokenizer.Token(id))
	}
	turn, _, _ = strings.Cut(turn, "<|START_OF_TURN_TOKEN|>") // Command R+ ends no turn of calls
	return turn
}

const sampleAnswer = "Here it is."

// checkRoundTrip has the template write calls, and reads them back from whole marks, from bytes and from random pieces.
func checkRoundTrip(t *testing.T, template *Template, cutAnywhere bool) {
	t.Helper()
	can, calls := abilitiesOf(t, template), hardCalls
	if can.Calls.Single {
		calls = calls[:1]
	}
	r := Request{Messages: []Message{{Role: User, Content: sampleQuestion}}, Tools: []Tool{editTool, nowTool}, Reasoning: Reasoning{Enabled: new(true)}}
	turn := writtenTurn(t, template, r, Message{Role: Assistant, Reasoning: "I should edit.", ToolCalls: calls})
	check := func(p *Prompt, ids []int32) {
		t.Helper()
		got, err := replay(p, ids)
		if err != nil || !sameCalls(got.calls, calls) || strings.TrimSpace(got.answer) != "" || (got.reasoning == "I should edit.") != strings.Contains(turn, "I should") {
			t.Fatalf("tool choice %d: %q gave %+v, %v", r.ToolChoice.Mode, turn, got, err)
		}
	}
	random, pieces := rand.New(rand.NewPCG(1, 2)), []string{}
	for rest := turn; rest != ""; {
		n := min(len(rest), 1+random.IntN(9))
		if i := strings.Index(rest[:n], "▁"); i >= 0 { // in a token it would stand for a space
			n = i + 1
		}
		pieces, rest = append(pieces, rest[:n]), rest[n:]
	}
	for _, r.ToolChoice.Mode = range []ToolMode{ToolsAuto, ToolsRequired} {
		p := prepare(t, template, r)
		if check(p, p.encode(turn)); !cutAnywhere {
			continue
		}
		cut := modelOf(t, template.source, pieces...)
		cut.abilities.Store(&can)
		var inBytes, inPieces []int32
		for _, b := range []byte(turn) {
			inBytes = append(inBytes, int32(len(controls))+int32(b))
		}
		for i := range pieces {
			inPieces = append(inPieces, int32(cut.tokenizer.Len()-len(pieces)+i))
		}
		check(p, inBytes)
		check(prepare(t, cut, r), inPieces)
	}
}

// checkAnswer reads back the template's own turn of reasoning and an answer.
func checkAnswer(t *testing.T, template *Template) {
	t.Helper()
	r := Request{Messages: []Message{{Role: User, Content: sampleQuestion}}, Reasoning: Reasoning{Enabled: new(true)}}
	turn := writtenTurn(t, template, r, Message{Role: Assistant, Reasoning: "I know.", Content: sampleAnswer})
	p := prepare(t, template, r)
	if p.layout.Start == reply.InReasoning && !strings.Contains(turn, strings.TrimSpace(abilitiesOf(t, template).frame.Leave)) {
		return // the template leaves its reasoning open
	}
	got, err := replay(p, p.encode(turn))
	if err != nil || strings.TrimSpace(got.answer) != sampleAnswer || (got.reasoning == "I know.") != strings.Contains(turn, "I know.") {
		t.Errorf("%q gave %+v, %v", turn, got, err)
	}
}

// checkRandomModel has a model that knows nothing write calls and JSON, which the grammar alone must make valid.
func checkRandomModel(t *testing.T, template *Template, replies int) {
	t.Helper()
	tool := Tool{Name: "f", Description: "F.", Parameters: json.RawMessage(`{"type": "object", "required": ["n", "s"], "properties": {
		"n": {"type": "integer", "description": "N", "minimum": 1, "maximum": 20}, "s": {"type": "string", "description": "S", "pattern": "^[a-c'\"\\\\<\\n]{1,3}$"},
		"l": {"type": "array", "description": "L", "maxItems": 2, "items": {"type": "object", "required": ["b"], "properties": {"b": {"type": "boolean"}, "e": {"enum": ["x", 2]}}}}}}`)}
	random := rand.New(rand.NewPCG(3, 4))
	for _, r := range []Request{
		{Tools: []Tool{tool, nowTool}, ToolChoice: ToolChoice{Mode: ToolsRequired}},
		{Schema: tool.Parameters},
		{Schema: json.RawMessage(`{"enum": [1, "a", []]}`), Tools: []Tool{nowTool}, SingleCall: true},
	} {
		r.Messages, r.Reasoning.Budget = question, 5
		p := prepare(t, template, r)
		for range replies {
			text := ""
			got, err := generate(p, func(c Constraint) int32 {
				for mask := c.Allowed(); ; {
					if id := random.Int32N(int32(p.tokenizer.Len())); mask == nil || mask[id/32]>>(id%32)&1 != 0 {
						text += p.tokenizer.Token(id)
						return id
					}
				}
			})
			if err != nil || (len(got.calls) > 0) == (got.answer != "") || r.Schema == nil && got.answer != "" || got.reasoningTokens > 5+graceTokens+len(p.bound.leave) {
				t.Fatalf("%s gave %+v, %v", text, got, err)
			}
		}
	}
}

func TestEachPublishedTemplatesTurnsAreReadBack(t *testing.T) {
	var generic []string
	ran := 0
	eachPublishedTemplate(t, func(t *testing.T, _ int, source string) {
		template := modelOf(t, source)
		checkAnswer(t, template)
		if ran++; abilitiesOf(t, template).Generic {
			generic = append(generic, strings.TrimSuffix(filepath.Base(t.Name()), ".jinja"))
			return
		}
		checkRoundTrip(t, template, true)
		checkRandomModel(t, template, 2)
	})
	// docs/reference/chat.md names these.
	want := []string{"HuggingFaceTB-SmolLM3-3B", "google-gemma-2-2b-it", "llama-cpp-rwkv-world", "microsoft-Phi-3.5-mini-instruct"}
	if slices.ContainsFunc(generic, func(name string) bool { return !slices.Contains(want, name) }) {
		t.Errorf("of %d templates, these get the generic prompt: %q", ran, generic)
	}
}

// ownTemplate writes an assistant's calls, each c with the function f, as the given Jinja does.
func ownTemplate(opening, call, closing string) string {
	return `{% if tools %}{{ tools|tojson }}{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}:` +
		`{% if m.reasoning_content %}<plan>{{ m.reasoning_content }}</plan>{% endif %}{{ m.content }}{% if m.tool_calls %}` + opening +
		`{% for c in m.tool_calls %}{% set f = c.function %}` + call + `{% endfor %}` + closing + `{% endif %}<|im_end|>{% endfor %}` +
		`{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}`
}

func eachArgument(text string) string {
	return `{% for k, v in f.arguments.items() %}` + text + `{% endfor %}`
}

const (
	asIs  = `{{ v if v is string else v|tojson }}`
	comma = `{{ '' if loop.last else ',' }}`
)

// ownTemplates have each kind of format. Those with made-up marks are in no table, and so are derived.
var ownTemplates = map[string]string{
	"JSON":      ownTemplate("", `<tool_call>{{ f|tojson }}</tool_call>`, ""),
	"JSON list": ownTemplate("[TOOL_CALLS][", `{{ f|tojson }}`+comma, "]"),
	"tags": ownTemplate("", `{{ '<tool_call>\n<function=' + f.name + '>\n' }}`+
		eachArgument(`{{ '<parameter=' + k + '>\n' }}{{ v|tojson if v is mapping or v is sequence and v is not string else v }}{{ '\n</parameter>\n' }}`)+`{{ '</function>\n</tool_call>' }}`, ""),
	"typed tags": ownTemplate("<｜DSML｜tool_calls>", `<｜DSML｜invoke name="{{ f.name }}">`+
		eachArgument(`<｜DSML｜parameter name="{{ k }}" string="{{ (v is string)|tojson }}">`+asIs+`</｜DSML｜parameter>`)+`</｜DSML｜invoke>`, "</｜DSML｜tool_calls>"),
	"Python": ownTemplate("<|tool_call_start|>[", `{{ f.name }}(`+eachArgument(`{{ k }}={{ v|tojson if v is string else v }}`+comma)+`)`+comma, "]<|tool_call_end|>"),
	"own quotes": `{% macro w(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ '{' }}{% for k, x in v.items() %}{{ k }}:{{ w(x) }}` + comma +
		`{% endfor %}{{ '}' }}{% elif v is sequence %}[{% for x in v %}{{ w(x) }}` + comma + `{% endfor %}]{% else %}{{ v|tojson }}{% endif %}{% endmacro %}` +
		ownTemplate("", `<|tool_call>call:{{ f.name }}{{ w(f.arguments) }}<tool_call|>`, ""),
	"nested tags": `{% set n = ']<]minimax[>[' %}{% macro w(v) %}{% if v is string %}{{ v }}{% elif v is mapping %}{% for k, x in v.items() %}{{ n }}<{{ k }}>{{ w(x) }}{{ n }}</{{ k }}>` +
		`{% endfor %}{% elif v is sequence %}{% for x in v %}{{ n }}<item>{{ w(x) }}{{ n }}</item>{% endfor %}{% else %}{{ v|tojson }}{% endif %}{% endmacro %}` +
		ownTemplate("{{ n }}<tool_call>", `{{ n }}<invoke name="{{ f.name }}">{{ w(f.arguments) }}{{ n }}</invoke>`, "{{ n }}</tool_call>"),
	"channels": `{{ tools|tojson }}{% for m in messages %}<|start|>{{ m.role }}{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}<|end|><|start|>assistant{% endif %}` +
		`{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}<|channel|>commentary to=functions.{{ f.name }} <|constrain|>json<|message|>{{ f.arguments|tojson }}<|call|>` +
		`{% else %}<|channel|>final<|message|>{{ m.content }}{{ '<|end|>' if m.role == 'user' else '<|return|>' }}{% endif %}{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}`,
	"made-up JSON": ownTemplate("<acts>", `<act id="{{ c.id }}">{"do": "{{ f.name }}", "with": {{ f.arguments|tojson }}}</act>`, "</acts>"),
	"made-up list": ownTemplate("<|run|>[", `{{ f|tojson }}`+comma, "]<|ran|>"),
	"made-up tags": ownTemplate("<acts>", `<act to="{{ f.name }}">`+eachArgument(`<set key="{{ k }}">`+asIs+`</set> `)+`</act>`, "</acts>"),
}

func TestEachKindOfFormatIsLearnedAndReadBack(t *testing.T) {
	for name, source := range ownTemplates {
		t.Run(name, func(t *testing.T) {
			template := modelOf(t, source)
			if can := abilitiesOf(t, template); can.Generic || !can.reasons {
				t.Fatalf("got %+v", can)
			}
			checkAnswer(t, template)
			checkRoundTrip(t, template, true)
			checkRandomModel(t, template, 20)
		})
	}
}

func TestEachKindOfFormatHoldsACallToItsKeysAndTypes(t *testing.T) {
	r := Request{Messages: []Message{{Role: User, Content: sampleQuestion}}, Tools: []Tool{editTool}}
	for name, source := range ownTemplates {
		template := modelOf(t, source)
		p := prepare(t, template, r)
		written := func(arguments string) string {
			return writtenTurn(t, template, r, Message{Role: Assistant, ToolCalls: []ToolCall{{"1", editTool.Name, arguments}}})
		}
		for why, turn := range map[string]string{
			"lacks a key":        written(`{"path": "a"}`),
			"has a key twice":    strings.ReplaceAll(written(`{"path": "a", "text": "b", "code": "c"}`), "code", "path"),
			"has an unknown key": written(`{"path": "a", "text": "b", "other": "c"}`),
			"is too short":       written(`{"path": "", "text": "b"}`),
			"is not listed":      written(`{"path": "a", "text": "b", "mode": "c"}`),
			"has the wrong type": written(`{"path": "a", "text": "b", "ratio": "c"}`),
		} {
			if _, err := replay(p, p.encode(turn)); err == nil || !strings.Contains(err.Error(), "does not allow") {
				t.Errorf("%s: %q %s, and gave %v", name, turn, why, err)
			}
		}
	}
}

func TestArgumentsStreamAndOnlyCallsAreMasked(t *testing.T) {
	r := Request{Messages: []Message{{Role: User, Content: sampleQuestion}}, Tools: []Tool{editTool}}
	for name, source := range ownTemplates {
		template := modelOf(t, source)
		turn := writtenTurn(t, template, r, Message{Role: Assistant, Reasoning: "a < b [c] <tool", ToolCalls: []ToolCall{{"1", editTool.Name, `{"note": "so far, and more", "path": "a", "text": ""}`}}})
		begun, _, _ := strings.Cut(turn, ", and more")
		p := prepare(t, template, r)
		c, parser, got := p.NewConstraint(), p.NewParser(), outcome{}
		for _, id := range p.encode(begun) {
			if parser.IsReasoning() && c.Allowed() != nil || c.Accept(id) != nil {
				t.Fatalf("%s: masked after %+v", name, got)
			}
			got.add(parser.Push(id))
		}
		if len(got.calls) != 1 || got.calls[0].Arguments != `{"note": "so far` || c.Allowed() == nil {
			t.Errorf("%s: %q gave %+v", name, begun, got)
		}
	}
}

var vocabularies = flag.String("vocabularies", "../../../../shared/tokenizers", "a folder with llama.cpp's ggml-vocab files")

// realModel is a published template with its family's vocabulary.
func realModel(t *testing.T, vocabulary, source string) *Template {
	t.Helper()
	file, err := gguf.Open(filepath.Join(*vocabularies, "ggml-vocab-"+vocabulary+".gguf"))
	if err != nil {
		t.Skipf("give -vocabularies the models folder of llama.cpp: %v", err)
	}
	file.Metadata.SetString("tokenizer.chat_template", source)
	tok, err := tokenizer.FromGGUF(file.Metadata)
	if err = errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
	template, err := New(tok)
	if err != nil {
		t.Fatal(err)
	}
	return template
}

func TestCallsAreReadBackInTheirFamilysOwnTokens(t *testing.T) {
	for vocabulary, name := range map[string]string{"gemma-4": "google-gemma-4-31B-it", "qwen35": "Qwen3.5-4B"} {
		t.Run(name, func(t *testing.T) {
			template := realModel(t, vocabulary, publishedTemplate(t, name))
			checkAnswer(t, template)
			checkRoundTrip(t, template, false)
			if id, _ := template.tokenizer.Lookup("<|tool_response>"); vocabulary == "gemma-4" && !template.tokenizer.IsEnd(id) {
				t.Error("the token that follows Gemma's calls does not end its turn")
			}
		})
	}
}

func TestARoundOfCallsReachesPublishedTemplatesInTheirOwnMarks(t *testing.T) {
	r := Request{Tools: []Tool{nowTool}, Reasoning: Reasoning{Enabled: new(true)}, Messages: history("s Be brief.", "u When?", "a Wait.|now", "t noon|now")}
	const gemma = "<|turn>model\n" + `Wait.<|tool_call>call:now{}<tool_call|><|tool_response>response:now{value:<|"|>noon<|"|>}<tool_response|>`
	for name, ending := range map[string]string{
		"google-gemma-4-31B-it":                gemma,
		"google-gemma-4-31B-it-interleaved":    gemma,
		"mistralai-Mistral-Nemo-Instruct-2407": "[/TOOL_RESULTS]",
		"LFM2-8B-A1B":                          "Wait.<|tool_call_start|>[now()]<|tool_call_end|><|im_end|>\n<|im_start|>tool\n<|tool_response_start|>noon<|tool_response_end|><|im_end|>\n<|im_start|>assistant\n",
	} {
		if p := prepare(t, modelOf(t, publishedTemplate(t, name)), r); !strings.HasSuffix(p.Text, ending) {
			t.Errorf("%s gave %q", name, p.Text)
		}
	}
}

func TestATurnsTextStandsBeforeItsCallsAndResultsGoWhereATemplateReadsThem(t *testing.T) {
	const source = `{{ tools|tojson }}{% for m in messages %}({% for c in m.tool_calls %}<function={{ c.function.name }}>{{ c.function.arguments|tojson }}</function>{% endfor %}` +
		`{% for r in m.tool_responses %}{{ r.name }}={{ r.response }};{% endfor %}{{ m.content }}){% endfor %}`
	p := prepare(t, newTemplate(t, source), Request{Tools: []Tool{nowTool}, Messages: history("u When?", "a Wait <s>.|now", "t noon|now", "a Noon.", "u Thanks.")})
	if want := "(When?)(Wait <s>.<function=now>{}</function>now=noon;Noon.)(Thanks.)"; !strings.HasSuffix(p.tokenizer.Decode(p.Tokens), want) {
		t.Errorf("got %q", p.Text)
	}
}

func TestNoPublishedTemplateMakesAControlTokenOfAUsersText(t *testing.T) {
	eachPublishedTemplate(t, func(t *testing.T, _ int, source string) {
		template := modelOf(t, source)
		spellings := template.tokenizer.Controls()
		controlsOf := func(text string) []int32 {
			arguments := fmt.Sprintf(`{%q: %[1]q, "list": [%[1]q]}`, text)
			p := prepare(t, template, Request{Tools: []Tool{{Name: "f", Description: text, Parameters: nowTool.Parameters}}, Continue: true, Messages: []Message{
				{Role: User, Content: text},
				{Role: Assistant, Content: text, Reasoning: text, ToolCalls: []ToolCall{{"1", "f", arguments}}},
				{Role: ToolResult, ToolCallID: "1", Content: text},
				{Role: Assistant, Reasoning: text},
			}})
			return slices.DeleteFunc(p.Tokens, func(id int32) bool { return template.tokenizer.Text(id) != "" })
		}
		if got, want := controlsOf("a"+strings.Join(spellings, "")), controlsOf("a"); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}
