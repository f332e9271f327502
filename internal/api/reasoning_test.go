package api_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/synth"
)

// thinker is a model whose tokens from 300 on have the given texts, so that a bias can choose its words.
func thinker(t testing.TB, texts ...string) api.Model {
	spec, plain, path := synth.Tiny("llama"), filepath.Join(t.TempDir(), "plain.gguf"), filepath.Join(t.TempDir(), "thinker.gguf")
	spec.Template = `{% for m in messages %}{{ m.content }}{% endfor %}{% if enable_thinking %}<think>{% endif %}`
	must(t, spec.WriteFile(plain))
	f, err := gguf.Open(plain)
	must(t, err)
	defer f.Close()
	tokens, _ := f.Metadata.Strings("tokenizer.ggml.tokens")
	copy(tokens[300:], texts)
	f.Metadata.SetStrings("tokenizer.ggml.tokens", tokens)
	var file bytes.Buffer
	must(t, gguf.Write(&file, f.Metadata, f.Tensors, gguf.CopySource))
	must(t, os.WriteFile(path, file.Bytes(), 0o600))
	return api.Model{ID: "thinker", Open: func(context.Context) (*models.Model, error) { return models.Open(path, models.Options{}) }}
}

func TestReasoningIsKeptApartFromTheAnswer(t *testing.T) {
	r := newRig(t, setup{Config: api.Config{Models: []api.Model{thinker(t, "<think>hm.</think>yes.no", "hm.", "hm.</think>1")}}})
	const opened = `"chat_template_kwargs":{"enable_thinking":true},`
	for _, c := range []struct{ fields, reasoning, content, finish string }{
		{`"max_tokens":1,"logit_bias":{"300":100}`, "hm.", "yes.no", "length"},
		{`"max_tokens":9,"logit_bias":{"300":100},"stop":"."`, "hm.", "yes", "stop"},
		{`"max_tokens":2,"logit_bias":{"301":100}`, "", "hm.hm.", "length"},
		{opened + `"max_tokens":2,"logit_bias":{"301":100}`, "hm.hm.", "", "length"},
		{opened + `"logit_bias":{"302":100},"response_format":{"type":"json_object","schema":{"const":1}}`, "hm.", "1", "stop"},
	} {
		body := `{"messages":[{"role":"user","content":"hi"}],"temperature":0,` + c.fields
		whole := r.ok(chatPath, body+`}`).Get("choices.0")
		if whole.Get("message.reasoning_content").Str != c.reasoning || whole.Get("message.content").Str != c.content || whole.Get("finish_reason").Str != c.finish {
			t.Errorf("%s gave %s", c.fields, whole.Raw)
		}
		for field, want := range map[string]string{"delta.reasoning_content": c.reasoning, "delta.content": c.content, "finish_reason": c.finish} {
			if got := r.stream(chatPath, body+`,`+streamed+`}`).rest("choices.0." + field); got != want {
				t.Errorf("%s streamed the %s %q, want %q", c.fields, field, got, want)
			}
		}
	}
}
