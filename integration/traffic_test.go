//go:build integration && linux

package integration

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/internal/llm/synth"
)

const (
	apiURL       = "http://127.0.0.1:8080"
	answerTokens = 48
)

// servedModels are one with attention alone, and one with recurrent layers too.
var servedModels = []string{"llama", "qwen35"}

func servedFile(model string) string { return filepath.Join(shared, "served-"+model+".gguf") }

var writeServedModels = sync.OnceValue(func() error {
	var errs []error
	for _, model := range servedModels {
		spec := synth.Tiny(model)
		spec.Layers = 4
		errs = append(errs, spec.WriteFile(servedFile(model)))
	}
	return errors.Join(errs...)
})

// serveFlags make the cache so small that prefixes are evicted, and prompts take many steps.
func serveFlags() []string {
	flags := []string{"serve", "--context", "256", "--kv-tokens", "768", "--batch", "16", "--parallel", "layers"}
	for _, model := range servedModels {
		flags = append(flags, "--model", model+"="+servedFile(model))
	}
	return flags
}

// completion is a request to /v1/completions.
type completion struct {
	Model       string `json:"model"`
	Prompt      []int  `json:"prompt"`
	Seed        int    `json:"seed"`
	MaxTokens   int    `json:"max_tokens"`
	Temperature int    `json:"temperature"`
	Logprobs    *int   `json:"logprobs,omitempty"`
	IgnoreEOS   bool   `json:"ignore_eos"`
	Stream      bool   `json:"stream"`

	undisturbed string
}

// completions share prefixes. Most ask for log probabilities, in which a change of one
// bit shows even where the token stays the same.
func completions(model string) (all []*completion) {
	random := rand.New(rand.NewPCG(1, 2))
	tokens := func(count int) (ids []int) {
		for range count {
			ids = append(ids, 32+random.IntN(200))
		}
		return ids
	}
	prefixes := [][]int{nil, tokens(40), tokens(100)}
	for i := range 16 {
		c := &completion{
			Model: model, Prompt: slices.Concat(prefixes[i%len(prefixes)], tokens(1+random.IntN(90))),
			Seed: i + 1, MaxTokens: answerTokens, Temperature: 1, IgnoreEOS: true, Stream: true,
		}
		if i%4 != 0 {
			c.Logprobs = new(1)
		}
		all = append(all, c)
	}
	return all
}

// web is a client for the host's own loopback ports.
func (h *host) web() *http.Client {
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
		return h.lab.namespaces().dial(ctx, h, address)
	}}}
}

func (h *host) post(ctx context.Context, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, apiURL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := h.web().Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s: %s", response.Status, text)
	}
	return response.Body, nil
}

var errHang = fmt.Errorf("no token came for %s", hangAfter)

// stream returns as much of the answer as came, and calls heard for each piece.
func (h *host) stream(ctx context.Context, c *completion, heard func()) (string, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(hangAfter, func() { cancel(errHang) })
	defer watchdog.Stop()
	request, _ := json.Marshal(c) // never fails
	body, err := h.post(ctx, "/v1/completions", request)
	if err != nil {
		return "", errors.Join(context.Cause(ctx), err)
	}
	defer body.Close()
	var answer strings.Builder
	lines := bufio.NewScanner(body)
	for lines.Scan() {
		data, isEvent := strings.CutPrefix(lines.Text(), "data: ")
		if data == "[DONE]" {
			return answer.String(), nil
		} else if !isEvent {
			continue
		}
		if err := appendEvent(&answer, data, c.Logprobs != nil); err != nil {
			return answer.String(), err
		}
		watchdog.Reset(hangAfter)
		heard()
	}
	return answer.String(), errors.Join(context.Cause(ctx), lines.Err(), io.ErrUnexpectedEOF)
}

func appendEvent(answer *strings.Builder, data string, withLogprobs bool) error {
	var event struct {
		Error   *struct{ Message string }
		Choices []struct {
			Text     string
			Logprobs struct {
				Tokens []string
				Values []json.Number `json:"token_logprobs"`
			}
		}
	}
	if err := json.Unmarshal([]byte(data), &event); err != nil {
		return err
	} else if event.Error != nil {
		return errors.New(event.Error.Message)
	}
	for _, choice := range event.Choices {
		if !withLogprobs {
			answer.WriteString(choice.Text)
		}
		for i, token := range choice.Logprobs.Tokens {
			fmt.Fprintf(answer, "%q %s\n", token, choice.Logprobs.Values[i])
		}
	}
	return nil
}

// undisturbedCompletions answers each model's requests one at a time, on one worker.
func (l *lab) undisturbedCompletions() map[string][]*completion {
	t := l.t
	must(t, writeServedModels())
	p := l.desk.start(nil, "coordinator", append(serveFlags(), "--local", "1", "--threads", "1")...)
	p.await("msg=ready")
	byModel := map[string][]*completion{}
	for _, model := range servedModels {
		byModel[model] = completions(model)
		for _, c := range byModel[model] {
			var err error
			c.undisturbed, err = l.desk.stream(t.Context(), c, func() {})
			must(t, err)
			if c.undisturbed == "" || c.Logprobs != nil && strings.Count(c.undisturbed, "\n") != answerTokens {
				t.Fatalf("an undisturbed answer of %s is not whole: %q", model, c.undisturbed)
			}
		}
	}
	p.kill()
	return byModel
}
