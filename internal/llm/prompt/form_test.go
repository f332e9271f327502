package prompt

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/reply"
)

var readTool = Tool{Name: "read", Parameters: json.RawMessage(`{"type":"object","required":["path"],"properties":{
	"path":{"type":"string"},"offset":{"type":"integer"},"limit":{"type":"integer"},"spans":{"uniqueItems":true}}}`)}

func callText(syntax, arguments string) string {
	return fmt.Sprintf(map[string]string{
		"Hermes":      `<tool_call>{"name": "read", "arguments": %s}</tool_call>`,
		"Llama":       `{"name": "read", "parameters": %s}`,
		"MistralList": `[TOOL_CALLS][{"name": "read", "arguments": %s}]`,
		"MistralArgs": `[TOOL_CALLS]read[ARGS]%s`,
	}[syntax], arguments)
}

// deliver returns the answer and arguments of a whole reply that would reach a client.
func deliver(p *Prompt, text string) (delivered string, err error) {
	parser, checker := p.NewParser(), p.NewChecker()
	for i := range len(text) + 1 {
		var deltas []reply.Delta
		if i < len(text) {
			deltas = parser.Push(int32(len(controls)) + int32(text[i]))
		} else {
			deltas = parser.Flush()
		}
		if err := checker.Add(deltas); err != nil {
			return delivered, err
		}
		for _, d := range deltas {
			if d.Kind == reply.Answer || d.Kind == reply.Arguments {
				delivered += d.Text
			}
		}
	}
	return delivered, checker.Finish()
}

func TestACallsArgumentsMayComeInAnyOrderInEverySyntax(t *testing.T) {
	const arguments = `{"path": "a.go", "limit": 20, "offset": 300}`
	for syntax, source := range toolTemplates {
		p := prepare(t, newTemplate(t, source), Request{Messages: question, Tools: []Tool{readTool}})
		text := callText(syntax, arguments)
		if got, err := deliver(p, text); !permits(p, text) || got != arguments || err != nil {
			t.Errorf("%s gave %s, %v", text, got, err)
		}
		if text := callText(syntax, `{"limit": 20}`); permits(p, text) {
			t.Errorf("%s is permitted", text)
		}
	}
}

func TestAnInvalidCallNeverReachesAClientWhole(t *testing.T) {
	const arguments = `{"path": "a.go", "spans": [[1, 2], [1, 2]]}`
	for syntax, source := range toolTemplates {
		for _, strict := range []bool{false, true} {
			tool := readTool
			tool.Strict = strict
			p := prepare(t, newTemplate(t, source), Request{Messages: question, Tools: []Tool{tool}})
			got, err := deliver(p, callText(syntax, arguments))
			if invalid, ok := errors.AsType[*reply.InvalidError](err); !ok || invalid.Tool != "read" || json.Valid([]byte(got)) {
				t.Errorf("%s gave %s, %v", syntax, got, err)
			}
		}
	}
}

func TestABareCallIsHeldToItsSchemaHoweverItIsSpelled(t *testing.T) {
	p := prepare(t, newTemplate(t, toolTemplates["Llama"]), Request{Messages: question, Tools: []Tool{readTool}})
	for _, header := range []string{`{"name":"read","parameters":`, `{"type": "function", "name": "read", "arguments": `} {
		if got, err := deliver(p, header+`{"path":"a"}}`); got != `{"path":"a"}` || err != nil || !permits(p, header+got+"}") || permits(p, header+`{}}`) {
			t.Errorf("%s gave %s, %v, or is not held", header, got, err)
		}
	}
	if got, err := deliver(p, `{"parameters": {"path": 1}, "name": "read"}`); got != "" || err == nil {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestAnAnswerIsCheckedWithoutItsReasoningAndNotWhenToolsAreCalled(t *testing.T) {
	p := prepare(t, newTemplate(t, toolTemplates["Hermes"]), Request{Messages: question, Tools: []Tool{readTool}, Schema: json.RawMessage(`{"uniqueItems":true}`)})
	for text, valid := range map[string]bool{"<think>a</think>\n [[], 1]": true, callText("Hermes", `{"path":""}`): true, "[[], []]": false} {
		if _, err := deliver(p, text); (err == nil) != valid || !valid && !strings.Contains(err.Error(), `"uniqueItems"`) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}
