package api_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/llm/models"
)

const (
	plainPath = "/plain/chat"
	greeting  = `"max_tokens":2,"messages":[{"role":"user","content":"hi"}]`
)

func TestEveryErrorOnADialectsRoutesHasItsForm(t *testing.T) {
	r := newRig(t, setup{key: "a-key-for-tests"})
	for want, got := range map[int]response{
		400: r.call(plainPath, "{"),
		401: r.call(plainPath, "{}", "Authorization", "Bearer wrong"),
		404: r.call("/plain/nothing", "{}"),
		405: r.call(plainPath, ""),
	} {
		if got.status != want || got.Get("Status").Int() != int64(want) {
			t.Errorf("got %d %s, want %d", got.status, got.text, want)
		}
	}
}

// slowModel opens when it is sent nil, and fails with any other error.
func slowModel(t *testing.T) (api.Model, chan<- error) {
	m, gate := tinyModel(t, "chat", "llama"), make(chan error, 1)
	open := m.Open
	m.Open = func(ctx context.Context) (*models.Model, error) {
		select {
		case err := <-gate:
			if err != nil {
				return nil, err
			}
			return open(ctx)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return m, gate
}

func TestAStreamIsKeptAliveThroughALoadAndAPrefill(t *testing.T) {
	m, load := slowModel(t)
	r := newRig(t, setup{Config: api.Config{Models: []api.Model{m}, KeepAlive: time.Millisecond}})
	r.gate.passes.Store(0)
	s := r.stream(chatPath, `{`+streamed+`,`+greeting+`}`)
	awaitKeepAlives := func() {
		for range 3 {
			if !s.lines.Scan() || s.lines.Text() != ":" {
				t.Fatalf("got %q, want a keep-alive", s.lines.Text())
			}
		}
	}
	awaitKeepAlives()
	load <- nil
	if first, _ := s.next(); first.Get("choices.0.delta.role").Str != "assistant" || !s.lines.Scan() {
		t.Fatalf("the stream began with %s", first.Raw)
	}
	awaitKeepAlives()
	r.gate.open()
	if finish := s.rest("choices.0.finish_reason"); finish != "length" || !s.done {
		t.Errorf("it ended with %q", finish)
	}
}

func TestAnErrorIsAStatusUntilTheFirstKeepAlive(t *testing.T) {
	const body = `{` + streamed + `,` + greeting + `}`
	m, load := slowModel(t)
	load <- errors.New("no disk")
	if got := newRig(t, setup{Config: api.Config{Models: []api.Model{m}, KeepAlive: time.Hour}}).call(chatPath, body); got.status != http.StatusServiceUnavailable {
		t.Errorf("a quick failure gave %d %s", got.status, got.text)
	}
	s := newRig(t, setup{Config: api.Config{Models: []api.Model{m}, KeepAlive: time.Millisecond}}).stream(chatPath, body)
	load <- errors.New("no disk")
	if code := s.rest("error.code"); code != "model_unavailable" || s.done {
		t.Errorf("a late failure gave %q", code)
	}
}

func TestAWriterIsCalledInOrder(t *testing.T) {
	got := newRig(t, setup{Config: api.Config{KeepAlive: time.Hour}}).ok(plainPath, `{`+streamed+`,`+greeting+`}`)
	calls := slices.Compact(strings.Fields(got.text))
	if !slices.Equal(calls, []string{`"begin"`, `"event"`, `"end"`}) || got.header.Get("Content-Type") != "application/x-ndjson" {
		t.Errorf("got %s with %v", got.text, got.header)
	}
}

func TestAWriterIsToldTheUsageAndTheStopString(t *testing.T) {
	r := newRig(t, setup{Config: api.Config{Models: []api.Model{thinker(t, "hm.")}}})
	const body = `{"temperature":0,"logit_bias":{"300":100},"stop":["x","m.h"],` + greeting
	if got := r.ok(plainPath, body+`}`); got.Get("Stop").Str != "m.h" || got.Get("Generated").Int() != 2 || got.Get("Reasoning").Int() != 0 {
		t.Errorf("an answer gave %s", got.text)
	}
	if got := r.ok(plainPath, body+`,"reasoning_effort":"low"}`); got.Get("Stop").Str != "" || got.Get("Reasoning").Int() != 2 {
		t.Errorf("reasoning gave %s", got.text)
	}
}

func TestAPromptIsCountedAndFactsAreReadWithoutALoad(t *testing.T) {
	r := newRig(t, setup{})
	count, facts := r.ok("/plain/count", `{`+greeting+`}`).Int(), r.ok("/plain/facts", "").Str
	if state := r.model(0, "state").Str; state != "unloaded" || !strings.Contains(facts, "architecture:llama") {
		t.Errorf("the model is %s, with the facts %s", state, facts)
	}
	if want := r.ok(plainPath, `{`+greeting+`}`).Get("Prompt").Int(); count != want {
		t.Errorf("counted %d tokens, and the prompt has %d", count, want)
	}
	if loaded := r.ok("/plain/facts", "").Str; loaded != facts {
		t.Errorf("loading changed the facts from %s to %s", facts, loaded)
	}
}

func TestWhichModelAnswersToAName(t *testing.T) {
	big, small, embed, remote := tinyModel(t, "big", "llama"), tinyModel(t, "small", "llama"), tinyModel(t, "embed", "bert"), tinyModel(t, "remote", "llama")
	remote.OpenLocal = func(context.Context) (*models.Model, error) { return nil, api.ErrNotDownloaded }
	small.Patterns = []string{"claude-*haiku*"}
	named := big
	named.Patterns = []string{"claude-*", "gpt-4.1*"}
	for _, c := range []struct {
		models []api.Model
		want   map[string]string // empty for a 404
	}{
		{[]api.Model{embed, big}, map[string]string{"gpt-5-codex": "big", "other.gguf": ""}},
		{[]api.Model{remote}, map[string]string{"gpt-5-codex": "remote"}},
		{[]api.Model{big, remote}, map[string]string{"gpt-5-codex": ""}},
		{[]api.Model{named, small}, map[string]string{
			"Claude-sonnet-4": "big", "claude-3-haiku-1": "small", "gpt-4.1/mini": "big", "gpt-401": "", "my-claude-1": "", "small:latest": "small",
		}},
	} {
		r := newRig(t, setup{Config: api.Config{Models: c.models}})
		for name, want := range c.want {
			got := r.call(chatPath, `{"model":"`+name+`",`+greeting+`}`)
			if got.Get("model").Str != want || want == "" && got.status != http.StatusNotFound {
				t.Errorf("%s: got %d %s, want %q", name, got.status, got.text, want)
			}
		}
	}
}
