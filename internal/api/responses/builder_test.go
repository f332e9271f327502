package responses

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/reply"
)

// recorder is a builder, and the events that it sent.
type recorder struct {
	*Builder
	events []gjson.Result
}

func newRecorder(t *testing.T, h History, fields string) *recorder {
	r := &recorder{Builder: NewBuilder(parse(t, h, `{"input":"hi","tools":`+agentsTools+fields+`}`), "m", time.Now())}
	r.Emit = func(e Event) {
		text, err := json.Marshal(e)
		if err != nil || e.Sequence != len(r.events) {
			t.Fatalf("event %d is %+v: %v", len(r.events), e, err)
		}
		r.events = append(r.events, gjson.ParseBytes(text))
	}
	r.Progress()
	return r
}

func (r *recorder) add(deltas ...reply.Delta) { r.Add(deltas, nil, request.Usage{}) }

func (r *recorder) types() string {
	var types []string
	for _, e := range r.events {
		types = append(types, strings.TrimPrefix(e.Get("type").Str, "response."))
	}
	return strings.Join(types, " ")
}

func (r *recorder) last(path string) gjson.Result { return r.events[len(r.events)-1].Get(path) }

func call(name string, arguments ...string) []reply.Delta {
	deltas := []reply.Delta{{Kind: reply.Call, Text: name, ID: "call_" + name}}
	for _, text := range arguments {
		deltas = append(deltas, reply.Delta{Kind: reply.Arguments, Text: text})
	}
	return deltas
}

var (
	thought     = reply.Delta{Kind: reply.Reasoning, Text: "hm"}
	everyOutput = slices.Concat([]reply.Delta{thought, answer("a"), answer("b")},
		call("mcp__docs__run", `{"a":`, `1}`), call("apply_patch", `{"input": "x\`, `ny"}`), call("tool_search", `{"query":"q"}`))
)

func TestEventsComeInTheOrderThatClientsDemand(t *testing.T) {
	r := newRecorder(t, newHistory(), "")
	r.add(everyOutput...)
	r.Finish(false, request.Usage{Prompt: 9, Cached: 4, Generated: 5, Reasoning: 2})
	const want = "created in_progress " +
		"output_item.added content_part.added reasoning_text.delta reasoning_text.done content_part.done output_item.done " +
		"output_item.added content_part.added output_text.delta output_text.delta output_text.done content_part.done output_item.done " +
		"output_item.added function_call_arguments.delta function_call_arguments.delta function_call_arguments.done output_item.done " +
		"output_item.added custom_tool_call_input.delta custom_tool_call_input.delta custom_tool_call_input.done output_item.done " +
		"output_item.added output_item.done completed"
	if got := r.types(); got != want {
		t.Fatalf("got %s", got)
	}
	for _, e := range r.events {
		final := r.last("response.output." + e.Get("output_index").Raw)
		if id := e.Get("item_id"); id.Exists() && id.Str != final.Get("id").Str || e.Get("type").Str == "response.output_item.done" && e.Get("item").Raw != final.Raw {
			t.Errorf("%s does not fit %s", e.Raw, final.Raw)
		}
	}
	const fields = `[output.0.content.0.text,output.1.content.0.text,output.2.namespace,output.2.name,output.2.arguments,output.3.input,output.4.arguments,` +
		`usage.total_tokens,usage.input_tokens_details.cached_tokens,usage.output_tokens_details.reasoning_tokens]`
	if got := r.last("response").Get(fields).Raw; got != `["hm","ab","mcp__docs__","run","{\"a\":1}","x\ny",{"query":"q"},14,4,2]` {
		t.Errorf("got %s", got)
	}
}

func TestAnOutputIsTheSameChatHoweverItComesBack(t *testing.T) {
	h := newHistory()
	r := newRecorder(t, h, `,"reasoning":{"summary":"auto"},"include":["reasoning.encrypted_content"]`)
	r.add(everyOutput...)
	want := parse(t, h, fmt.Sprintf(`{"previous_response_id":%q}`, r.Finish(false, request.Usage{}).ID)).Chat.Chat.Messages
	if len(want) != 2 || want[1].Reasoning != "hm" || len(want[1].ToolCalls) != 3 || !strings.Contains(r.types(), "reasoning_summary_part.added reasoning_summary_text.delta") {
		t.Fatalf("%s gave %+v", r.types(), want)
	}
	output := r.last("response.output")
	rest := "," + strings.TrimPrefix(output.Get("[1,2,3,4]").Raw, "[")
	for _, items := range []string{
		output.Raw, output.Get("#.{id}").Raw,
		"[" + output.Get("0.{type,encrypted_content}").Raw + rest, "[" + output.Get("0.{type,id}").Raw + rest, "[" + output.Get("0.{type,summary}").Raw + rest,
	} {
		if got := parse(t, h, `{"input":[{"role":"user","content":"hi"},`+items[1:]+`}`).Chat.Chat.Messages; !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave\n%+v\nwant\n%+v", items, got, want)
		}
	}
}

func TestHalfACallIsNeverDone(t *testing.T) {
	for want, end := range map[string]func(*Builder){
		"incomplete":   func(b *Builder) { b.Finish(true, request.Usage{}) },
		"error failed": func(b *Builder) { b.Fail(request.NewError(503, "model_unavailable", "gone")) },
	} {
		r := newRecorder(t, newHistory(), "")
		r.add(call("apply_patch", `{"input": "half`)...)
		r.Progress()
		if got := r.last("response.output.0.input").Str; got != "half" {
			t.Errorf("a keep-alive has %q so far", got)
		}
		end(r.Builder)
		if !strings.HasSuffix(r.types(), "input.delta in_progress "+want) || r.last("response.output.0.status").Str != incomplete {
			t.Errorf("got %s, and at last %s", r.types(), r.last("response.output").Raw)
		}
	}
}

func TestLogProbsLeaveOutReasoning(t *testing.T) {
	r := newRecorder(t, newHistory(), "")
	tokens := []openai.TokenLogProb{{LogProb: openai.LogProb{Token: "hm"}}, {LogProb: openai.LogProb{Token: "a"}}}
	r.Add([]reply.Delta{thought, answer("a")}, tokens, request.Usage{Reasoning: 1})
	if got := r.last("logprobs.#.token").Raw; got != `["a"]` {
		t.Errorf("got %s", got)
	}
}

func FuzzCustomInputIsTheSameHoweverItIsCut(f *testing.F) {
	for size := range 7 {
		f.Add(`"a\n\"é\\\u00e9\ud83d\ude00\uD83D\uDE00 "`, size)
	}
	f.Add(`"\ud83d\ud83d\ude00\udc00\u0041\ud83d"`, 0)
	f.Fuzz(func(t *testing.T, quoted string, size int) {
		arguments := []rune(`{ "input" : ` + quoted + `}`)
		if !json.Valid([]byte(quoted)) {
			return
		}
		var c customInput
		var got string
		for piece := range slices.Chunk(arguments, 1+size&7) {
			got += c.add(string(piece))
		}
		if want := gjson.Get(string(arguments), "input").String(); got+c.end() != want || c.text.String() != want {
			t.Errorf("got %q, want %q", c.text.String(), want)
		}
	})
}
