package prompt

import (
	"encoding/json"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// hugeRequests each have about size bytes, as a client would send them, in one part.
func hugeRequests(size int) map[string]Request {
	list := func(item string) string { return `{"a":[` + strings.Repeat(item+",", size/(len(item)+1)) + `0]}` }
	calling := func(arguments string) Request {
		return Request{Messages: []Message{question[0], {Role: Assistant, ToolCalls: []ToolCall{{"1", "f", arguments}}}}}
	}
	many := func(m Message) Request {
		return Request{Messages: slices.Repeat([]Message{m}, min(maxMessages, size/30))}
	}
	text := strings.Repeat("<", size)
	return map[string]Request{
		"text":           {Messages: []Message{{Role: User, Content: text}}},
		"name":           {Messages: []Message{{Role: User, Content: "hi", Name: text}}},
		"reasoning":      {Messages: []Message{question[0], {Role: Assistant, Reasoning: text}}},
		"thought":        {Messages: []Message{question[0], {Role: Assistant, Content: "<think>" + text + "</think>a"}}},
		"numbers":        calling(list("0")),
		"digits":         calling(`{"a":` + strings.Repeat("1", size) + `}`),
		"objects":        calling(list(`{"a":0}`)),
		"empty objects":  calling(list("{}")),
		"nested lists":   calling(list(strings.Repeat("[", 50) + strings.Repeat("]", 50))),
		"escapes":        calling(`{"a":"` + strings.Repeat(`\n<`, size/3) + `"}`),
		"not JSON":       calling(strings.Repeat("[", size)),
		"schema":         {Messages: question, Tools: []Tool{{Name: "f", Parameters: json.RawMessage(list("{}"))}}},
		"description":    {Messages: question, Tools: []Tool{{Name: "f", Description: text}}},
		"variable":       {Messages: question, Variables: map[string]json.RawMessage{"opening": json.RawMessage(list("{}"))}},
		"tiny messages":  many(Message{Role: User, Content: "a"}),
		"empty messages": many(Message{Role: User}),
		"tiny calls":     many(Message{Role: Assistant, ToolCalls: []ToolCall{{Name: "f"}}}),
	}
}

func TestAChatThatCannotFitIsRefusedBeforeItIsRendered(t *testing.T) {
	template := newTemplate(t, toolTemplate(`{{ f|tojson }}`))
	template.limits.Output = 4096 // a rendering of any of them would fail in another way
	for name, r := range hugeRequests(100_000) {
		r.Context = 1000
		if _, err := template.Prepare(t.Context(), r); !errors.Is(err, ErrTooLong) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestAChatThatFitsIsNotRefusedForBytesThatThePromptLacks(t *testing.T) {
	space, thought := strings.Repeat(" ", 100_000), strings.Repeat("hm ", 30_000)
	template := newTemplate(t, `{{ tools|tojson }}`+eachMessage+`{{ m.content.split('</think>')[-1]|trim }}`+showCalls+endFor)
	for name, m := range map[string]Message{
		"spaces in JSON":    {Role: Assistant, ToolCalls: []ToolCall{{"1", "f", `{"a":` + space + `[[], {}, "\u00e9"]}`}}},
		"trimmed spaces":    {Role: Assistant, Content: "a" + space},
		"dropped reasoning": {Role: Assistant, Content: "a", Reasoning: thought},
		"a dropped thought": {Role: Assistant, Content: "<think>" + thought + "</think>a"},
	} {
		r := Request{Messages: []Message{question[0], m, question[0]}}
		want := prepare(t, template, r).Tokens
		r.Context = len(want)
		if got, err := template.Prepare(t.Context(), r); err != nil || !slices.Equal(got.Tokens, want) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func FuzzJSONTokensKeepEveryString(f *testing.F) {
	f.Add(`a"\`, `{"a": [1, {}, "\"]`)
	f.Fuzz(func(t *testing.T, text, noise string) {
		for token := range jsonTokens(noise) {
			if token == "" {
				t.Fatal("an empty token")
			}
		}
		text = strings.ToValidUTF8(text, "")
		encoded, err := json.Marshal(map[string][]string{text: {text}})
		if err != nil {
			t.Fatal(err)
		}
		tokens := slices.Collect(jsonTokens(string(encoded)))
		if len(tokens) != 5 || unquote(tokens[1]) != text || unquote(tokens[4]) != text {
			t.Errorf("%s gave %q", encoded, tokens)
		}
	})
}

// BenchmarkRefusalMemory holds all that is allocated to refuse a request to 10 times its size.
// The child process is given none of these requests, only the outline of those with reasoning.
func BenchmarkRefusalMemory(b *testing.B) {
	const size, limit = 5_700 << 10, 10
	template := newTemplate(b, toolTemplate(`{{ f|tojson }}`))
	prepare(b, template, Request{Messages: question})
	for name, r := range hugeRequests(size) {
		r.Context = 32 << 10
		sent := size
		if len(r.Messages) > 2 {
			sent = len(r.Messages) * len(`{"role":"user","content":"a"},`)
		}
		b.Run(name, func(b *testing.B) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for b.Loop() {
				if _, err := template.Prepare(b.Context(), r); !errors.Is(err, ErrTooLong) {
					b.Fatal(err)
				}
			}
			runtime.ReadMemStats(&after)
			ratio := float64(after.TotalAlloc-before.TotalAlloc) / float64(b.N*sent)
			if b.ReportMetric(ratio, "x-request"); ratio > limit {
				b.Errorf("it took %.1f times the request's size, and the limit is %d", ratio, limit)
			}
		})
	}
}
