package api_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
)

const rerankPath = "/v1/rerank"

// rerankingRig has a model of each kind.
func rerankingRig(t testing.TB) *rig {
	return newRig(t, setup{Config: api.Config{Models: []api.Model{tinyModel(t, "chat", "llama"), tinyModel(t, "embed", "bert"), tinyModel(t, "rank", "bert-reranker")}}})
}

func TestDocumentsAreRankedInBothForms(t *testing.T) {
	const documents = `["hot water","rain","","a long note on heat"]`
	r := rerankingRig(t)
	all := r.ok(rerankPath, `{"model":"rank","query":"tea","documents":`+documents+`}`)
	results := all.Get("results").Array()
	if len(results) != 4 || all.Get("model").Str != "rank" || all.Get("usage.total_tokens").Int() < 20 || results[0].Get("document").Exists() {
		t.Fatalf("got %s", all.text)
	}
	for i, result := range results {
		alone := r.ok("/rerank", `{"model":"rank","query":"tea","documents":[{"text":`+all.Get(fmt.Sprintf("!%s|%d", documents, result.Get("index").Int())).Raw+`}]}`)
		score := result.Get("relevance_score").Num
		if alone.Get("results.0.relevance_score").Num != score || i > 0 && score >= results[i-1].Get("relevance_score").Num {
			t.Errorf("result %d of %s is out of order, or alone is %s", i, all.text, alone.text)
		}
	}
	best := results[0]
	top := r.ok("/v1/reranking", `{"model":"rank","query":"tea","top_n":1,"return_documents":true,"documents":`+documents+`}`)
	text := top.Get("results.0.document.text")
	if top.Get("results.#").Int() != 1 || text.Raw != all.Get("!"+documents+"|"+best.Get("index").Raw).Raw {
		t.Errorf("the best is %s, and top_n gave %s", best.Raw, top.text)
	}
	tei := r.ok("/reranking", `{"model":"rank","query":"tea","top_n":9,"return_text":true,"raw_scores":false,"texts":`+documents+`}`)
	want := 1 / (1 + math.Exp(-best.Get("relevance_score").Num))
	if tei.Get("#").Int() != 4 || tei.Get("0.text").Raw != text.Raw || math.Abs(tei.Get("0.score").Num-want) > 1e-6 {
		t.Errorf("got %s, want first %s with the score %g", tei.text, text.Raw, want)
	}
	if got := r.ok("/status", "").Get("models.2.kind").Str; got != "reranking" {
		t.Errorf("its kind is %q", got)
	}
}

func TestABadRerankingIsRefusedByItsField(t *testing.T) {
	r, long := rerankingRig(t), strings.Repeat("! ", 600)
	for _, c := range []struct{ path, body, want, says string }{
		{rerankPath, `{"model":"rank","documents":["a"]}`, "query missing_required_parameter", ""},
		{rerankPath, `{"model":"rank","query":"a"}`, "documents missing_required_parameter", ""},
		{rerankPath, `{"model":"rank","query":"a","texts":[]}`, "texts invalid_value", ""},
		{rerankPath, `{"model":"rank","query":"a","documents":["a",1]}`, "documents[1] invalid_type", ""},
		{rerankPath, `{"model":"rank","query":"a","documents":[{"image":"a"}]}`, "documents[0].text missing_required_parameter", ""},
		{rerankPath, `{"model":"rank","query":"a","documents":["a"],"top_n":-2}`, "top_n invalid_value", ""},
		{rerankPath, `{"model":"rank","query":"a","documents":["a"],"max_tokens_per_doc":9}`, "max_tokens_per_doc unsupported_parameter", "truncate"},
		{rerankPath, `{"model":"rank","query":"a","documents":["a","` + long + `"]}`, "documents[1] context_length_exceeded", "truncate"},
		{rerankPath, `{"model":"rank","query":"` + long + `","documents":["a"],"truncate":true}`, "query context_length_exceeded", ""},
		{rerankPath, `{"model":"rank","query":"` + strings.Repeat("a", 5000) + `","documents":[` + repeated(`""`, 2048) + `]}`, "documents invalid_value", "several requests"},
		{rerankPath, `{"model":"embed","query":"a","documents":["a"]}`, "model invalid_value", embedPath},
		{rerankPath, `{"model":"chat","query":"a","documents":["a"]}`, "model invalid_value", chatPath},
		{embedPath, `{"model":"rank","input":"a"}`, "model invalid_value", rerankPath},
		{textPath, `{"model":"rank","prompt":"a"}`, "model invalid_value", rerankPath},
		{chatPath, `{"model":"rank","messages":[{"role":"user","content":"a"}]}`, "model invalid_value", rerankPath},
		{embedPath, `{"model":"embed","input":"a","prompt_name":"query"}`, "prompt_name invalid_value", "write the prompt"},
	} {
		got := r.call(c.path, c.body)
		if got.status != 400 || got.Get("error.param").Str+" "+got.Get("error.code").Str != c.want || !strings.Contains(got.text, c.says) {
			t.Errorf("%.80s: got %d %s, want %s with %q", c.body, got.status, got.text, c.want, c.says)
		}
	}
	if got := r.ok(rerankPath, `{"model":"rank","query":"a","truncate":true,"documents":["`+strings.Repeat(long, 100)+`"]}`); got.Get("usage.prompt_tokens").Int() != 512 {
		t.Errorf("got %s", got.text)
	}
}

func TestAnEmbeddersPromptsAndLengthsAreItsOwn(t *testing.T) {
	model := tinyModel(t, "embed", "gemma-embedding")
	open := model.Open
	model.Open = func(ctx context.Context) (*models.Model, error) {
		m, err := open(ctx)
		if err == nil {
			m.Embedder = modelfile.Embedder{Prompt: "Q: ", Prompts: map[string]string{"d": "D: ", "none": ""}, Lowercase: true, Dimensions: 8}
		}
		return m, err
	}
	r := newRig(t, setup{Config: api.Config{Models: []api.Model{model}}})
	vector := func(fields string) string { return r.ok(embedPath, "{"+fields+"}").Get("data.0.embedding").Raw }
	plain := vector(`"input":"q: tea","prompt_name":"none"`)
	if vector(`"input":"TEA"`) != plain || vector(`"input":"tea","prompt_name":"d"`) == plain || strings.Count(plain, ",") != 7 {
		t.Errorf("the default prompt, the case or the dimensions were not applied to %s", plain)
	}
}
