package llm_test

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/llm"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refuses(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}

func load(t *testing.T, family string, opts llm.Options) *llm.Model {
	t.Helper()
	spec, path := synth.Tiny(family), filepath.Join(t.TempDir(), "tiny.gguf")
	spec.Template = synth.ToolTemplate
	must(t, spec.WriteFile(path))
	c, err := cluster.Join(t.Context(), cluster.Config{Local: cluster.LocalWorkers{Count: 2, Threads: 1}, Timeout: 20 * time.Second})
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	_, err = llm.Load(t.Context(), c, path, llm.Options{Slots: -1})
	refuses(t, err, "Slots -1")
	_, err = llm.Load(t.Context(), c, path+".missing", opts)
	refuses(t, err, "tiny.gguf.missing")
	loading, loaded := context.WithCancel(t.Context())
	defer loaded() // which must not end the model
	m, err := llm.Load(loading, c, path, opts)
	must(t, err)
	t.Cleanup(m.Close)
	return m
}

func TestAdviceNamesOptionsAndNoFlag(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tiny.gguf")
	must(t, synth.Tiny("llama").WriteFile(path))
	c, err := cluster.Join(t.Context(), cluster.Config{Local: cluster.LocalWorkers{Count: 1, Threads: 1, Memory: 16 << 10}, Timeout: 20 * time.Second})
	must(t, err)
	defer c.Close()
	_, err = llm.Load(t.Context(), c, path, llm.Options{Context: 1 << 20})
	refuses(t, err, "set Options.Context from 1 to")
	_, err = llm.Load(t.Context(), c, path, llm.Options{})
	if !errors.Is(err, devices.ErrOutOfMemory) || !strings.HasSuffix(err.Error(), "add a worker, or choose a smaller quantisation") {
		t.Errorf("a model that does not fit gave %v", err)
	}
}

func ask(text string, maxTokens int) llm.Request {
	return llm.Request{Messages: []llm.Message{{Role: llm.User, Content: text}}, MaxTokens: maxTokens, Temperature: new(0.0)}
}

func TestChat(t *testing.T) {
	m := load(t, "llama", llm.Options{Slots: 2})
	var streamed string
	want, err := m.Chat(t.Context(), ask("hello", 12), func(d llm.Delta) { streamed += d.Content })
	if err != nil || streamed == "" || want.Content != streamed || want.Role != llm.Assistant || !want.Truncated || want.ReplyTokens != 12 {
		t.Fatalf("it streamed %q, and returned %+v, %v", streamed, want, err)
	}

	t.Run("more callers than slots get the same reply", func(t *testing.T) {
		var callers sync.WaitGroup
		for range 5 {
			callers.Go(func() {
				if got, err := m.Chat(t.Context(), ask("hello", 12), nil); err != nil || got.Content != want.Content {
					t.Errorf("got %q, %v, want %q", got.Content, err, want.Content)
				}
			})
		}
		callers.Wait()
	})
	t.Run("ending the context keeps the reply so far", func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		got, err := m.Chat(ctx, ask("hello", 12), func(llm.Delta) { stop() })
		if !errors.Is(err, context.Canceled) || got.Content == "" || got.ReplyTokens == 12 || !strings.HasPrefix(want.Content, got.Content) {
			t.Errorf("got %+v, %v", got, err)
		}
	})
	t.Run("a schema holds the reply", func(t *testing.T) {
		request := ask("hello", 40)
		request.Schema = json.RawMessage(`{"enum": ["yes"]}`)
		if got, err := m.Chat(t.Context(), request, nil); err != nil || strings.TrimSpace(got.Content) != `"yes"` || got.Truncated {
			t.Errorf("got %+v, %v", got, err)
		}
	})
	t.Run("bad requests are refused", func(t *testing.T) {
		for _, words := range []int{m.Context(), 1000 * m.Context()} {
			if _, err := m.Chat(t.Context(), ask(strings.Repeat("X ", words), 1), nil); !errors.Is(err, llm.ErrContextFull) {
				t.Errorf("%d words gave %v", words, err)
			}
		}
		hello := ask("hello", 1).Messages
		for want, request := range map[string]llm.Request{
			"at least one message": {},
			"MaxTokens is -1":      {Messages: hello, MaxTokens: -1},
			"temperature":          {Messages: hello, Temperature: new(-1.0)},
			"no tools":             {Messages: hello, RequireTool: true},
			"Options.Images":       {Messages: []llm.Message{{Role: llm.User, Images: [][]byte{{0}}}}},
		} {
			_, err := m.Chat(t.Context(), request, nil)
			refuses(t, err, want)
		}
		_, err := m.Embed(t.Context(), "hello")
		refuses(t, err, "choose an embedding model")
	})
	m.Close()
	_, err = m.Chat(t.Context(), ask("hello", 1), nil)
	refuses(t, err, "unloaded")
}

func TestACallAndItsResultGoBackToTheModel(t *testing.T) {
	m := load(t, "llama", llm.Options{})
	request := ask("weather?", 90)
	request.Tools = []llm.Tool{{Name: "weather", Parameters: json.RawMessage(`{"type":"object","properties":{"in":{"enum":["Oslo"]}},"required":["in"]}`)}}
	request.RequireTool = true
	first, err := m.Chat(t.Context(), request, nil)
	if err != nil || len(first.ToolCalls) == 0 {
		t.Fatalf("got %+v, %v", first, err)
	}
	call := first.ToolCalls[0]
	var arguments struct{ In string }
	if err := json.Unmarshal([]byte(call.Arguments), &arguments); err != nil || arguments.In != "Oslo" || call.Name != "weather" || call.ID == "" {
		t.Fatalf("the call is %+v: %v", call, err)
	}
	first.ToolCalls, request.RequireTool, request.MaxTokens = first.ToolCalls[:1], false, 1
	request.Messages = append(request.Messages, first.Message, llm.Message{Role: llm.ToolResult, ToolCallID: call.ID, Content: "RAIN"})
	withCall, err := m.Chat(t.Context(), request, nil)
	must(t, err)
	request.Messages[1].ToolCalls[0].Arguments = `{"in": "OSLO, NORWAY"}`
	request.Messages[2].Content += "Y"
	longer, err := m.Chat(t.Context(), request, nil)
	if err != nil || withCall.PromptTokens <= first.PromptTokens || longer.PromptTokens < withCall.PromptTokens+len(", NORWAY") {
		t.Errorf("the prompts have %d, %d and %d tokens: %v", first.PromptTokens, withCall.PromptTokens, longer.PromptTokens, err)
	}
}

func TestEmbed(t *testing.T) {
	m := load(t, "bert", llm.Options{})
	vectors, err := m.Embed(t.Context(), "the cat", "a dog", "the cat")
	if err != nil || len(vectors) != 3 || !slices.Equal(vectors[0], vectors[2]) || slices.Equal(vectors[0], vectors[1]) {
		t.Fatalf("got %v, %v", vectors, err)
	}
	var squares float64
	for _, v := range vectors[1] {
		squares += float64(v * v)
	}
	if math.Abs(squares-1) > 1e-4 {
		t.Errorf("a vector's squared length is %g", squares)
	}
	if _, err := m.Embed(t.Context(), "a", strings.Repeat("a ", m.Context())); !errors.Is(err, llm.ErrContextFull) || !strings.Contains(err.Error(), "index 1") {
		t.Errorf("a long text gave %v", err)
	}
	_, err = m.Chat(t.Context(), ask("hello", 1), nil)
	refuses(t, err, "load a chat model")
}
