package api_test

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
)

func TestRequestsAsOtherServersTakeThemAreAnsweredAlike(t *testing.T) {
	r := newRig(t, setup{})
	const call = `{"role":"user","content":"hi"},{"role":"assistant","tool_calls":[{"id":"1","function":{"name":"f","arguments":"{}"}}]},`
	for _, c := range [][2]string{
		{`"top_k":-1,"functions":[]`, `"top_k":0`},
		{`"temperature":5,"top_k":1`, `"temperature":0`},
		{`"messages":[` + call + `{"role":"tool","tool_call_id":"1","content":null}]`, `"messages":[` + call + `{"role":"tool","tool_call_id":"1","content":""}]`},
		{
			`"messages":[{"role":"user","content":"a"},{"role":"assistant","content":[{"type":"thinking","thinking":"hm"},{"type":"text","text":"b"}]},{"role":"user","content":"c"}]`,
			`"messages":[{"role":"user","content":"a"},{"role":"assistant","reasoning_content":"hm","content":"b"},{"role":"user","content":"c"}]`,
		},
	} {
		answer := func(path, fields string) string {
			body := `{"messages":[{"role":"user","content":"hi"}],"seed":1,"max_tokens":8,` + fields + `}`
			return r.ok(path, body).Get("[choices,usage.prompt_tokens]").Raw
		}
		if got, want := answer("/chat/completions", c[0]), answer(chatPath, c[1]); got != want {
			t.Errorf("%s gave %s, want %s", c[0], got, want)
		}
	}
}

func TestNoLimitOnTokensFillsTheContext(t *testing.T) {
	prompt := strings.Repeat("65,", 999) + "65"
	got := newRig(t, setup{}).ok(textPath, `{"prompt":[`+prompt+`],"max_tokens":-1,"ignore_eos":true}`)
	if got.Get("usage.total_tokens").Int() < 1024 || got.Get("choices.0.finish_reason").Str != "length" {
		t.Errorf("got %s", got.text)
	}
}

func TestAStopTokenEndsTheTextAndAStopStringMayStayInIt(t *testing.T) {
	r := newRig(t, setup{})
	const bangs = `"logit_bias":{"33":100}`
	for field, want := range map[string]string{
		`"stop_token_ids":[7,33]`:                       `["","stop"]`,
		`"stop_token_ids":[7]`:                          `["!!!!!","length"]`,
		`"stop":"!!"`:                                   `["","stop"]`,
		`"stop":"!!","include_stop_str_in_output":true`: `["!!","stop"]`,
	} {
		if got := r.ok(textPath, greedy(5, bangs, field)).Get("choices.0.[text,finish_reason]").Raw; got != want {
			t.Errorf("%s gave %s, want %s", field, got, want)
		}
	}
}

func TestEmbeddingsAgreeInEveryForm(t *testing.T) {
	r := newRig(t, setup{})
	var want []float32
	for _, v := range r.ok(embedPath, `{"model":"embed","input":"tea"}`).Get("data.0.embedding").Array() {
		want = append(want, float32(v.Num))
	}
	for _, input := range []string{
		`["rain","tea"]`, `[[2,9,3],[2,119,143,3]]`, `[2,119,143,3]`, `"[CLS]tea[SEP]","add_special_tokens":false`,
	} {
		got := r.ok(embedPath, `{"model":"embed","encoding_format":"base64","input":`+input+`}`)
		packed, err := base64.StdEncoding.DecodeString(got.Get("data|@reverse|0.embedding").Str)
		if must(t, err); len(want) != 64 || !slices.Equal(packed, graph.Floats(want).Bytes) {
			t.Errorf("%s gave %v, want %v", input, packed, want)
		}
	}
}

func TestIDsThatMayBeOfAnotherVocabularyAreNotEmbedded(t *testing.T) {
	r := newRig(t, setup{})
	for input, param := range map[string]string{
		`[[15339, 1917]]`: "input[0]", `[[119,143]]`: "input[0]", `[119,143]`: "input", `[[2,9,3],[2,9]]`: "input[1]", `[[9,3]]`: "input[0]", `[2]`: "input",
	} {
		got := r.call(embedPath, `{"model":"embed","input":`+input+`}`)
		if got.status != http.StatusBadRequest || got.Get("error.param").Str != param || !strings.Contains(got.text, "check_embedding_ctx_length=False") {
			t.Errorf("%s: got %d %.200s", input, got.status, got.text)
		}
	}
	if got := r.ok(embedPath, `{"model":"embed","input":[119,143],"add_special_tokens":false}`); got.Get("usage.prompt_tokens").Int() != 2 {
		t.Errorf("ids that the client vouches for were changed: %s", got.Get("usage"))
	}
}
