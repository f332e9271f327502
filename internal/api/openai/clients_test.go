package openai

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
)

const (
	hello   = `"messages":[{"role":"user","content":"hi"}]`
	begun   = `"messages":[{"role":"user","content":"hi"},{"role":"assistant","content":"Sure,"}]`
	toolF   = `{"type":"function","function":{"name":"f"}}`
	toolG   = `{"type":"function","function":{"name":"g"}}`
	asArray = `"response_format":{"type":"json_schema","json_schema":{"schema":{"type":"array"}}}`
	asJSON  = `"response_format":{"type":"json_object"}`
)

// chatWith is the least chat, with fields added or replaced.
func chatWith(fields string) string { return "{" + strings.TrimSuffix(hello+","+fields, ",") + "}" }

func history(messages ...string) string { return `"messages":[` + strings.Join(messages, ",") + `]` }

// plainChats has fields as some client writes them, and the same in OpenAI's usual words.
var plainChats = [][2]string{
	{`"max_tokens":-1`, ``},
	{`"max_tokens":9007199254740991`, ``},
	{`"max_completion_tokens":-1`, ``},
	{`"n_predict":7,"n_cmpl":2`, `"max_tokens":7,"n":2`},
	{`"top_k":-1`, `"top_k":0`},
	{`"temperature":"0.5","max_tokens":"7","stream":"true","seed":"3"`, `"temperature":0.5,"max_tokens":7,"stream":true,"seed":3`},
	{`"stream":1,"parallel_tool_calls":0`, `"stream":true,"parallel_tool_calls":false`},
	{`"seed":3.0`, `"seed":3`},
	{`"seed":-1.0`, ``},
	{`"logit_bias":[[3,false],["4",250]]`, `"logit_bias":{"3":-100,"4":100}`},
	{`"repeat_penalty":1.1,"repeat_last_n":0`, `"repeat_penalty":1`},
	{`"functions":[],"function_call":"none"`, ``},
	{`"tools":{},"tool_choice":"","stop":{},"logit_bias":[],"stream_options":[],"chat_template_kwargs":[ ],"response_format":{}`, ``},
	{`"modalities":[ "text" ],"audio":null,"verbosity":"medium","store":true,"user":"u","metadata":{"a":"b"},"prediction":{"content":"x"}`, ``},
	{`"grammar":"","mirostat":0,"mirostat_tau":5,"typical_p":1.0,"tfs_z":1,"dry_multiplier":0,"xtc_probability":0,"dynatemp_range":0,"top_n_sigma":-1,
	"n_probs":0,"min_keep":0,"lora":[],"cache_prompt":true,"reasoning_format":"auto","samplers":"edkypmxt"`, ``},
	{`"samplers":["penalties","dry","top_k","typ_p","top_p","min_p","xtc","temperature"]`, ``},
	{`"use_beam_search":false,"stop_token_ids":[],"min_tokens":0,"skip_special_tokens":true,"include_stop_str_in_output":false,"bad_words":[],"best_of":1,
	"echo":false,"add_generation_prompt":true,"continue_final_message":false,"add_special_tokens":false,"length_penalty":1`, ``},

	{`"json_schema":{"type":"array"}`, asArray},
	{asJSON + `,"guided_json":"{\"type\":\"array\"}"`, asArray},
	{`"structured_outputs":{"json":{"type":"array"},"regex":null}`, asArray},
	{`"response_format":{"type":"json_schema","schema":{"type":"array"}}`, asArray},
	{`"response_format":{"type":"json_schema","json_schema":{"type":"array"}}`, asArray},
	{`"response_format":{"type":"json_object","schema":{}}`, asJSON},
	{`"structured_outputs":{"json_object":true}`, asJSON},
	{`"json_schema":{}`, asJSON},

	{`"reasoning":{"effort":"none"}`, `"reasoning_effort":"none"`},
	{`"thinking":{"type":"disabled"}`, `"enable_thinking":false`},
	{`"reasoning":{"enabled":false}`, `"enable_thinking":false`},
	{`"thinking":{"type":"enabled","budget_tokens":9}`, `"enable_thinking":true,"thinking_token_budget":9`},
	{`"reasoning":{"max_tokens":9}`, `"reasoning_budget_tokens":9`},
	{`"thinking_budget_tokens":0`, `"enable_thinking":false`},
	{`"thinking_token_budget":-1`, ``},
	{begun + `,"add_generation_prompt":false`, begun + `,"continue_final_message":true`},

	{`"tools":[{"type":"function","name":"f"}],"tool_choice":{"type":"function","name":"f"}`, `"tools":[` + toolF + `],"tool_choice":` + toolF},
	{`"tools":[{"function":{"name":"f","parameters":[]}}]`, `"tools":[{"function":{"name":"f","parameters":{}}}]`},
	{`"tool_choice":"any"`, `"tool_choice":"required"`},
	{`"tool_choice":{"type":"none"}`, `"tool_choice":"none"`},
	{
		`"tools":[` + toolF + `,` + toolG + `],"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"required","tools":[` + toolG + `]}}`,
		`"tools":[` + toolG + `],"tool_choice":"required"`,
	},

	{history(`{"role":"User","content":{"type":"input_text","text":"hi"}}`), ``},
	{history(`{"role":"user","content":["a",{"text":"b"},{"type":"text","text":"c"}]}`), history(`{"role":"user","content":"a\nb\nc"}`)},
	{history(`{"role":"system","content":null}`), history(`{"role":"system","content":""}`)},
	{history(`{"role":"tool","content":null}`, `{"role":"tool"}`), history(`{"role":"tool","content":""}`, `{"role":"tool","content":""}`)},
	{history(`{"role":"tool","content":{"text":"a","n":1}}`), history(`{"role":"tool","content":"{\"text\":\"a\",\"n\":1}"}`)},
	{history(`{"role":"tool","content":[{"type":"file"}]}`), history(`{"role":"tool","content":"[{\"type\":\"file\"}]"}`)},
	{history(`{"role":"tool","content":42}`), history(`{"role":"tool","content":[{"type":"text","text":"42"}]}`)},
	{history(`{"role":"assistant","content":null,"refusal":"no","audio":null,"function_call":null,"annotations":[]}`), history(`{"role":"assistant","content":"no"}`)},
	{
		history(`{"role":"assistant","content":[{"type":"thinking","thinking":"hm","signature":"s"},{"type":"redacted_thinking","data":"x"},{"type":"text","text":"a"}]}`),
		history(`{"role":"assistant","content":"a","reasoning_content":"hm"}`),
	},
	{
		history(`{"role":"assistant","reasoning":"hm","content":[{"type":"thinking","thinking":[{"type":"text","text":"hm"}]},{"type":"output_text","text":"a"}]}`),
		history(`{"role":"assistant","content":"a","reasoning_content":"hm"}`),
	},
	{history(`{"role":"user","content":[{"type":"thinking","thinking":"hi"}]}`), ``},
	{
		history(`{"role":"assistant","function_call":{"name":"f","arguments":{"a":1}}}`, `{"role":"function","name":"f","content":"r"}`),
		history(`{"role":"assistant","tool_calls":[{"id":"call_1","function":{"name":"f","arguments":"{\"a\":1}"}}]}`, `{"role":"tool","name":"f","tool_call_id":"call_1","content":"r"}`),
	},
}

func TestAChatInAnotherClientsWordsMeansTheSame(t *testing.T) {
	for _, c := range plainChats {
		want, err := ParseChat([]byte(chatWith(c[1])))
		if err != nil {
			t.Fatalf("%s: %v", c[1], err)
		}
		if got, err := ParseChat([]byte(chatWith(c[0]))); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v\nwant %+v", c[0], got, err, want)
		}
	}
}

func TestReasoningAndContinuationReachThePrompt(t *testing.T) {
	got, err := ParseChat([]byte(chatWith(begun + `,"continue_final_message":true,"add_generation_prompt":false,"reasoning":{"effort":"low","enabled":true,"max_tokens":9}`)))
	if want := (prompt.Reasoning{Effort: "low", Enabled: new(true), Budget: 9}); err != nil || !got.Chat.Continue || !reflect.DeepEqual(got.Chat.Reasoning, want) {
		t.Errorf("got %+v, %v", got.Chat, err)
	}
	wantFault(t, "messages", `"continue_final_message":true`, "continue_final_message")
	wantFault(t, "messages", begun+`,"continue_final_message":true,"add_generation_prompt":true`, "continue_final_message")
	wantFault(t, "messages", begun+`,"continue_final_message":false,"add_generation_prompt":false`, "add_generation_prompt")
	wantFault(t, "messages", `"thinking":{"budget_tokens":-2}`, "thinking.budget_tokens")
}

func TestATextCompletionHasSixteenTokensUnlessItAsksForNoLimit(t *testing.T) {
	for field, want := range map[string]int{`"max_tokens":null`: 16, `"max_tokens":-1`: 0, `"n_predict":-1`: 0, `"max_tokens":3`: 3} {
		if got, err := ParseText([]byte(`{"prompt":"hi","logprobs":false,"suffix":"",` + field + `}`)); err != nil || got.MaxTokens != want || got.LogProbs {
			t.Errorf("%s: got %+v, %v", field, got, err)
		}
	}
}

func TestAFieldThatWouldChangeTheAnswerIsRefusedByName(t *testing.T) {
	for _, c := range [][3]string{
		{"messages", `"functions":[{"name":"f"}]`, "functions"},
		{"messages", `"function_call":{"name":"f"}`, "function_call"},
		{"messages", `"modalities":["text","audio"]`, "modalities"},
		{"messages", `"web_search_options":{}`, "web_search_options"},
		{"messages", `"add_generation_prompt":false`, "add_generation_prompt"},
		{"messages", `"documents":[{"text":"a"}]`, "documents"},
		{"messages", `"mirostat":2`, "mirostat"},
		{"messages", `"typical_p":0.9`, "typical_p"},
		{"messages", `"samplers":["temperature","top_k","top_p","min_p"]`, "samplers"},
		{"messages", `"best_of":2`, "best_of"},
		{"messages", `"structured_outputs":{"choice":["a"]}`, "structured_outputs.choice"},
		{"messages", history(`{"role":"user","content":"see","images":["AAAA"]}`), "messages[0].images"},
		{"messages", history(`{"role":"assistant","content":"Sure,","prefix":true}`), "messages[0].prefix"},
		{"prompt", `"grammar":"root ::= [a]"`, "grammar"},
		{"prompt", `"json_schema":{"type":"array"}`, "json_schema"},
		{"prompt", asJSON, "response_format"},
		{"prompt", `"min_tokens":5`, "min_tokens"},
		{"prompt", `"prompt_logprobs":0`, "prompt_logprobs"},
		{"input", `"normalize":false`, "normalize"},
		{"input", `"embed_dtype":"float16"`, "embed_dtype"},
	} {
		wantFault(t, c[0], c[1], c[2])
	}
}

func TestEveryNeutralValuePassesAndNoOther(t *testing.T) {
	for _, fields := range [][]request.Lacked{lackedInGeneration, lackedInChat, lackedInOutputs, lackedInMessage, lackedInText, lackedInEmbedding} {
		for _, l := range fields {
			try := func(value string) error {
				_, err := request.Parse([]byte(`{"`+l.Name+`":`+value+`}`), func(o request.Object) bool { o.Refuse(fields); return true })
				return err
			}
			if !gjson.Valid(l.Neutral) {
				t.Errorf("%s has the values %s", l.Name, l.Neutral)
			}
			for _, value := range gjson.Parse(l.Neutral).Array() {
				if err := try(value.Raw); err != nil {
					t.Errorf("%s: %v", value.Raw, err)
				}
			}
			if e, ok := errors.AsType[*request.Error](try("7")); !ok || e.Code != "unsupported_parameter" || e.Param != l.Name {
				t.Errorf("%s: got %v", l.Name, e)
			}
		}
	}
}
