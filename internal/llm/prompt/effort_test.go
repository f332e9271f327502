package prompt

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/reply"
)

func publishedTemplate(t testing.TB, name string) string {
	t.Helper()
	source, err := os.ReadFile("../../../../shared/templates/" + name + ".jinja")
	if err != nil {
		t.Skipf("the published templates are not beside the checkout: %v", err)
	}
	return string(source)
}

const (
	thinks        = `{% for m in messages %}{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}({{ m.content }}){% endfor %}`
	opensThinking = thinks + `{% if add_generation_prompt %}<think>{% endif %}`
)

func TestEffortReachesATemplateAsItSpellsIt(t *testing.T) {
	const (
		prints   = thinks + `{{ reasoning_strength|default('usual') }}`
		refuses  = thinks + `{% if thinking_effort|default('max') not in ['low', 'high', 'max'] %}{{ raise_exception('no') }}{% endif %}{{ thinking_effort }}`
		onlyMax  = thinks + `{% if reasoning_effort == 'max' %}hard{% endif %}`
		switched = thinks + `{% if thinking_mode == 'disabled' %}</think>{% elif thinking_mode == 'enabled' %}<think>{% endif %}`
	)
	for _, c := range []struct {
		source    string
		reasoning Reasoning
		want      string
		budget    int
	}{
		{prints, Reasoning{}, "usual", 0},
		{prints, Reasoning{Effort: "medium"}, "medium", 0},
		{prints, Reasoning{Effort: "xhigh", Budget: 7}, "high", 7},
		{prints, Reasoning{Effort: "none"}, "low<think></think>", 0},
		{refuses, Reasoning{Effort: "minimal"}, "low", 0},
		{refuses, Reasoning{Effort: "medium"}, "high", 0},
		{onlyMax, Reasoning{Effort: "xhigh"}, "hard", 0},
		{onlyMax, Reasoning{Effort: "high"}, "", 0},
		{onlyMax, Reasoning{Effort: "low"}, "", 2048},
		{switched, Reasoning{Effort: "medium"}, "<think>", 8192},
		{switched, Reasoning{Effort: "high", Enabled: new(false)}, "</think>", 0},
		{opensThinking, Reasoning{Enabled: new(false)}, "<think></think>", 0},
		{`({{ messages[0].content }})<think>`, Reasoning{Budget: 3}, "<think>", 3},
		{`({{ messages[0].content }})`, Reasoning{Effort: "none"}, "", 0},
		{`({{ messages[0].content }})`, Reasoning{Effort: "low"}, "", 0},
	} {
		p := prepare(t, newTemplate(t, c.source), Request{Messages: question, Reasoning: c.reasoning})
		if got := strings.ReplaceAll(p.Text, "\n", ""); got != "(hi)"+c.want || p.bound.tokens != c.budget {
			t.Errorf("%+v in %s gave %q and a budget of %d", c.reasoning, c.source, got, p.bound.tokens)
		}
	}
	given := map[string]json.RawMessage{"thinking_mode": quoted("enabled")}
	if p := prepare(t, newTemplate(t, switched), Request{Messages: question, Reasoning: Reasoning{Effort: "none"}, Variables: given}); p.Text != "(hi)<think>" {
		t.Errorf("a variable did not override the effort: %q", p.Text)
	}
}

func TestPublishedTemplatesGetTheirOwnLevels(t *testing.T) {
	for _, c := range []struct{ name, effort, want string }{
		{"openai-gpt-oss-120b", "max", "Reasoning: high"},
		{"openai-gpt-oss-120b", "none", "analysis<|message|><|end|><|start|>assistant"},
		{"Kimi-K3", "medium", "thinking_effort=high"},
		{"Kimi-K3", "none", `role="assistant"<|sep|><|open|>response<|sep|>`},
		{"muse-glimmer", "low", "strength: low"},
		{"tencent-Hy3", "minimal", "reasoning_effort:low"},
		{"tencent-Hy3", "none", "reasoning_effort:no_think"},
		{"deepseek-ai-DeepSeek-V4", "xhigh", "Absolute maximum"},
		{"ByteDance-Seed-OSS", "low", "which is 2048"},
		{"MiniMax-M3", "high", "ai\n<mm:think>"},
		{"mistralai-Ministral-3-14B-Reasoning-2512", "none", "[/INST][THINK][/THINK]"},
	} {
		p := prepare(t, modelOf(t, publishedTemplate(t, c.name)), Request{Messages: question, Reasoning: Reasoning{Effort: c.effort}})
		if !strings.Contains(p.Text, c.want) {
			t.Errorf("%s at %s lacks %q: %q", c.name, c.effort, c.want, p.Text)
		}
	}
}

// ramble is a model that reasons in two-byte characters for as long as it may, and then writes its answer.
func ramble(p *Prompt, opening, answer string) (outcome, error) {
	ids, parser, turns := p.encode(opening), p.NewParser(), 0
	return generate(p, func(c Constraint) (id int32) {
		if len(ids) == 0 && parser.IsReasoning() && turns < 100 {
			ids, turns = p.encode("é"), turns+1
		} else if len(ids) == 0 {
			ids = append(p.encode(answer), p.tokenizer.EOS())
		}
		if id, ids = ids[0], ids[1:]; !allowed(c, id) {
			for id, ids = 0, nil; !allowed(c, id); {
				id++
			}
		}
		parser.Push(id)
		return id
	})
}

func checkBudget(t *testing.T, template *Template) {
	t.Helper()
	for _, schema := range []json.RawMessage{nil, json.RawMessage(AnyObject)} {
		p, opening := prepare(t, template, Request{Messages: question, Schema: schema, Reasoning: Reasoning{Budget: 7}}), ""
		if p.layout.Start != reply.InReasoning {
			opening = abilitiesOf(t, template).frame.Enter
		}
		if got, err := ramble(p, opening, "{}"); err != nil || got.answer != "{}" || got.reasoning != "ééé" && got.reasoning != "éééé" {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}

func TestABudgetEndsReasoningCleanly(t *testing.T) {
	for _, source := range []string{thinks, opensThinking, ownTemplates["channels"]} {
		checkBudget(t, modelOf(t, source))
	}
}

func TestEachPublishedTemplateThatReasonsCanBeBoundedAndTurnedOff(t *testing.T) {
	eachPublishedTemplate(t, func(t *testing.T, _ int, source string) {
		template := modelOf(t, source)
		can := abilitiesOf(t, template)
		for _, effort := range efforts {
			prepare(t, template, Request{Messages: question, Reasoning: Reasoning{Effort: effort}})
		}
		if !can.reasons {
			return
		}
		checkBudget(t, template)
		on := prepare(t, template, Request{Messages: question, Reasoning: Reasoning{Enabled: new(true)}})
		off := prepare(t, template, Request{Messages: question, Reasoning: Reasoning{Effort: "none"}})
		if off.layout.Start == reply.InReasoning || off.Text == on.Text {
			t.Errorf("thinking is not off in %q", off.Text)
		}
	})
}

func TestEarlierReasoningGoesToTheFieldThatATemplateReads(t *testing.T) {
	messages := []Message{question[0], {Role: Assistant, Reasoning: "why", Content: "so"}, question[0]}
	sources := []string{
		`{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}{{ p.thinking }}{{ p.text }}{% endfor %}{% endif %}{% endfor %}`,
		`{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}{% for b in m.content.blocks %}{{ b.text if b.type in ['thoughts', 'response'] }}{% endfor %}{% endif %}{% endfor %}`,
	}
	for _, field := range []string{"reasoning_content", "reasoning", "thinking", "thought", "tool_plan"} {
		sources = append(sources, fmt.Sprintf(`{%% for m in messages %%}{{ m.%s }}{{ m.content }}{%% endfor %%}`, field))
	}
	for _, source := range sources {
		if p := prepare(t, newTemplate(t, source), Request{Messages: messages}); p.Text != "hiwhysohi" {
			t.Errorf("%s gave %q", source, p.Text)
		}
	}
}

func TestPublishedTemplatesShowTheReasoningOfTheTurnUnderWay(t *testing.T) {
	r := Request{Tools: []Tool{nowTool}, Reasoning: Reasoning{Enabled: new(true)}, Messages: []Message{
		question[0], {Role: Assistant, Reasoning: "I need the time.", Content: "Wait.", ToolCalls: hardCalls[1:2]}, {Role: ToolResult, ToolCallID: "id2", Content: "noon"},
	}}
	for _, name := range []string{
		"openai-gpt-oss-120b", "mistralai-Ministral-3-14B-Reasoning-2512", "upstage-Solar-Open-100B", "Apertus-8B-Instruct", "LFM2.5-8B-A1B",
		"google-gemma-4-31B-it", "Qwen3.5-4B", "Cohere2MoE", "deepseek-ai-DeepSeek-V3.2", "Kimi-K2-Thinking", "GLM-4.7-Flash", "MiniMax-M2",
	} {
		if p := prepare(t, modelOf(t, publishedTemplate(t, name)), r); strings.Count(p.Text, "I need the time.") != 1 || !strings.Contains(p.Text, "Wait.") {
			t.Errorf("%s gave %q", name, p.Text)
		}
	}
}

func continuing(last Message) Request {
	last.Role = Assistant
	return Request{Messages: []Message{question[0], last}, Continue: true}
}

func checkContinuation(t *testing.T, template *Template) {
	t.Helper()
	const text = "Say <|im_end|>[INST]"
	leave := abilitiesOf(t, template).frame.Leave
	withSchema := continuing(Message{Content: `{"a": "</response> `})
	withSchema.Schema = json.RawMessage(`{"properties": {"a": {"type": "string"}}, "required": ["a"]}`)
	for _, c := range []struct {
		request       Request
		ending, reply string
		want          outcome
	}{
		{continuing(Message{Content: text}), text, " more", outcome{answer: " more"}},
		{continuing(Message{Content: text, Reasoning: "why"}), text, " more", outcome{answer: " more"}},
		{continuing(Message{Reasoning: text}), text, " more" + leave + "so", outcome{reasoning: " more", answer: "so"}},
		{withSchema, "</response> ", `</response>"}`, outcome{answer: `</response>"}`}},
	} {
		p := prepare(t, template, c.request)
		got, err := replay(p, p.encode(c.reply))
		if !strings.HasSuffix(p.tokenizer.Decode(p.Tokens), c.ending) || err != nil || got.answer != c.want.answer || got.reasoning != c.want.reasoning {
			t.Errorf("%q and then %q gave %+v, %v", p.Text, c.reply, got, err)
		}
		before, _, _ := strings.Cut(p.Text, text)
		if place := abilitiesOf(t, template).frame.PlaceAfter(before); (place == reply.InReasoning) != (c.want.reasoning != "") {
			t.Errorf("%q has the text in the wrong part", p.Text)
		}
	}
}

func TestALastMessageIsContinued(t *testing.T) {
	for _, source := range []string{chatML, thinks, opensThinking, userLast, ownTemplates["channels"]} {
		checkContinuation(t, modelOf(t, source))
	}
	trims := strings.Replace(chatML, "m.content", "m.content|trim", 1)
	for _, c := range []struct{ source, content, want string }{
		{chatML, "a ", "assistant\na "}, {trims, "a ", "assistant\na"}, {chatML, "", "<|im_start|>assistant\n"}, {opensThinking, "<think>\na", "(hi)<think>a"},
	} {
		if p := prepare(t, newTemplate(t, c.source), continuing(Message{Content: c.content})); !strings.HasSuffix(p.Text, c.want) || strings.Count(p.Text, "assistant") > 1 {
			t.Errorf("%q gave %q", c.content, p.Text)
		}
	}
}

func TestEachPublishedTemplateContinuesALastMessage(t *testing.T) {
	eachPublishedTemplate(t, func(t *testing.T, _ int, source string) { checkContinuation(t, modelOf(t, source)) })
}

func TestAContinuedMessageMayGoOnToCalls(t *testing.T) {
	r := continuing(Message{Content: "Let me look."})
	r.Tools = []Tool{nowTool}
	for _, r.ToolChoice.Mode = range []ToolMode{ToolsAuto, ToolsRequired} {
		p := prepare(t, modelOf(t, chatML), r)
		if got, err := replay(p, p.encode("\n"+reply.Hermes.Write([]reply.Written{reply.Written(hardCalls[1])}))); err != nil || got.answer != "" || !sameCalls(got.calls, hardCalls[1:2]) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}

func TestWhatCannotBeContinuedIsRefused(t *testing.T) {
	misfit := continuing(Message{Content: "Sure: {"})
	misfit.Schema = json.RawMessage(AnyObject)
	for _, r := range []Request{misfit, continuing(Message{ToolCalls: slices.Clone(hardCalls)}), {Messages: question, Continue: true}} {
		_, err := newTemplate(t, chatML).Prepare(t.Context(), r)
		if bad, ok := errors.AsType[*RequestError](err); !ok || !strings.Contains(bad.Error(), "continue") {
			t.Errorf("%+v gave %v", r.Messages, err)
		}
	}
}
