package api_test

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
)

// repeated is count copies of a JSON value, as the items of an array.
func repeated(item string, count int) string {
	return strings.TrimSuffix(strings.Repeat(item+",", count), ",")
}

// numbered is count members or items that differ by a number.
func numbered(format string, count int) string {
	items := make([]string, count)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ",")
}

// BenchmarkMemoryOfARequest fails if the server allocates over 10 times a request's
// size, beyond a fixed allowance. All that it allocates bounds what it holds at once.
func BenchmarkMemoryOfARequest(b *testing.B) {
	const user = `{"role":"user","content":"hi"}`
	chat := func(messages, more string) string {
		return `{"max_tokens":1,"messages":[` + messages + `]` + more + `}`
	}
	calling := func(calls string) string {
		return chat(user+`,{"role":"assistant","tool_calls":[`+calls+`]},`+user, "")
	}
	arguments := func(text string) string { return calling(`{"function":{"name":"f","arguments":` + text + `}}`) }
	zeros := repeated("0", 3_000_000) // 5.7 MiB
	// The server tokenizes this much before it can tell that it is too long.
	nearly := strings.Repeat("#1 ", 40_000)
	r := rerankingRig(b)
	r.ok(rerankPath, `{"model":"rank","query":"a","documents":["a"]}`)
	r.ok(chatPath, chat(user, `,"tools":[{"name":"f"}]`))
	r.ok(embedPath, `{"model":"embed","input":"hi"}`)
	for _, c := range []struct{ name, path, body string }{
		{"arguments", chatPath, arguments(`"{\"a\":[` + zeros + `]}"`)},
		{"arguments as an object", chatPath, arguments(`{"a":[` + zeros + `]}`)},
		{"arguments that nearly fit", chatPath, arguments(`{"a":[` + zeros[:119_999] + `]}`)},
		{"calls", chatPath, chat(repeated(`{"role":"assistant","tool_calls":[`+repeated(`{"name":"f"}`, 512)+`]}`, 1000), "")},
		{"escaped text", chatPath, chat(`{"role":"user","content":"`+strings.Repeat(`a\n`, 2<<20)+`"}`, "")},
		{"text that nearly fits", chatPath, chat(`{"role":"user","content":"`+nearly+`"}`, "")},
		{"messages", chatPath, chat(repeated(`{"role":"user","content":""},{"role":"assistant"}`, 8192), "")},
		{"too many messages", chatPath, chat(repeated(`{}`, 2<<20), "")},
		{"parts", chatPath, chat(`{"role":"user","content":[`+repeated(`"a"`, 2_000_000)+`]}`, "")},
		{"reasoning", chatPath, chat(user+`,{"role":"assistant","reasoning":"`+zeros+`"}`, "")},
		{"tools", chatPath, chat(user, `,"tools":[`+numbered(`{"name":"f%d"}`, 512)+`]`)},
		{"a tool's schema", chatPath, chat(user, `,"tools":[{"name":"f","parameters":{"enum":[`+zeros+`]}}]`)},
		{"a schema", chatPath, chat(user, `,"json_schema":{"enum":[`+zeros+`]}`)},
		{"a schema's examples", chatPath, chat(user, `,"json_schema":{"examples":[`+zeros[:399_999]+`]}`)},
		{"variables", chatPath, chat(user, `,"chat_template_kwargs":{"a":[`+zeros+`]}`)},
		{"variables that nearly fit", chatPath, chat(user, `,"chat_template_kwargs":{"a":[`+zeros[:119_999]+`]}`)},
		{"unknown fields", chatPath, chat(user, `,"a":[`+zeros+`],`+numbered(`"b%d":{}`, 2000))},
		{"biases", textPath, `{"prompt":"hi","logit_bias":{` + numbered(`"%d":1`, 500_000) + `}}`},
		{"biases in pairs", textPath, `{"prompt":"hi","logit_bias":[` + repeated(`[1,1]`, 1_000_000) + `]}`},
		{"stops", textPath, `{"prompt":"hi","stop":[` + repeated(`""`, 2<<20) + `]}`},
		{"token ids", textPath, `{"prompt":[` + zeros + `]}`},
		{"a prompt that nearly fits", textPath, `{"prompt":"` + nearly + `"}`},
		{"ids to embed", embedPath, `{"model":"embed","input":[` + repeated(`[2,`+zeros[:1000]+`3]`, 2047) + `,[9]]}`},
		{"texts to embed", embedPath, `{"model":"embed","input":[` + repeated(`"\nA`+strings.Repeat("!", 500)+`"`, 2047) + `,"` + nearly + `"]}`},
		{"documents to rerank", rerankPath, `{"model":"rank","query":"a","documents":[` + repeated(`"\nA`+strings.Repeat("!", 500)+`"`, 2047) + `,"` + nearly + `"]}`},
		{"a long query", rerankPath, `{"model":"rank","query":"` + nearly[:60_000] + `","documents":[` + repeated(`""`, 100) + `]}`},
	} {
		b.Run(c.name, func(b *testing.B) { r.holdMemory(b, c.path, c.body, 1<<20) })
	}
	// A grammar is larger than its schema by nature, and is bounded by the steps of compiling it.
	for _, c := range []struct{ name, schema string }{
		{"choices", `{"enum":[` + numbered(`"c%d"`, 20_000) + `]}`},
		{"many choices", `{"enum":[` + numbered(`"c%d"`, 100_000) + `]}`},
		{"properties", `{"properties":{` + numbered(`"p%d":{}`, 80_000) + `}}`},
		{"patterns", `{"anyOf":[` + numbered(`{"type":"string","pattern":"^a{9}%d$"}`, 2000) + `]}`},
		{"many patterns", `{"anyOf":[` + numbered(`{"type":"string","pattern":"^a{9}%d$"}`, 20_000) + `]}`},
	} {
		b.Run("a grammar of "+c.name, func(b *testing.B) { r.holdMemory(b, chatPath, chat(user, `,"json_schema":`+c.schema), 32<<20) })
	}
}

func (r *rig) holdMemory(b *testing.B, path, body string, allowance float64) {
	const limit = 10
	var before, after runtime.MemStats
	var got response
	runtime.ReadMemStats(&before)
	for b.Loop() {
		if got = r.call(path, body); got.status != http.StatusOK && got.status != http.StatusBadRequest {
			b.Fatalf("got %d %.300s", got.status, got.text)
		}
	}
	runtime.ReadMemStats(&after)
	allocated := float64(after.TotalAlloc-before.TotalAlloc) / float64(b.N)
	ratio := max(allocated-allowance, 0) / float64(len(body))
	b.ReportMetric(allocated/(1<<20), "MiB")
	if b.ReportMetric(ratio, "x-body"); ratio > limit {
		b.Errorf("a body of %d bytes took %.0f, which is %.1f times as many, and got %.200s", len(body), allocated, ratio, got.text)
	}
}
