package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"
)

// An endpoint is an engine that stays loaded behind OpenAI's API, so that all
// engines are timed alike, by their client, and can take turns every few seconds.
type endpoint struct{ name, url, model string }

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// A question is a prompt of tokens or a chat, for a greedy answer of so many tokens.
type question struct {
	Prompt    []int32   `json:"prompt,omitempty"`
	Messages  []message `json:"messages,omitempty"`
	MaxTokens int       `json:"max_tokens"`
	Choices   int       `json:"n,omitempty"`
}

// randomPrompt has tokens that every vocabulary has.
func randomPrompt(rng *rand.Rand, length int) []int32 {
	tokens := make([]int32, length)
	for i := range tokens {
		tokens[i] = 300 + rng.Int32N(20000)
	}
	return tokens
}

// A reply is an answer, and when its first and last text came.
type reply struct {
	text        string
	first, last time.Duration
	usage
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
}

func (r reply) decodeRate() float64 {
	return float64(r.CompletionTokens-1) / (r.last - r.first).Seconds()
}

var errQueueFull = errors.New("the queue is full")

// noHighBytes keeps a generated model from spelling bad UTF-8, which fails a request to llama-server.
var noHighBytes = func() map[int]int {
	biases := map[int]int{}
	for token := 128; token < 256; token++ {
		biases[token] = -100
	}
	return biases
}()

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: soakClients}}

// call returns the body of a good response.
func (e endpoint) call(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, e.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // the status says enough
	if response.StatusCode == http.StatusTooManyRequests {
		return nil, errQueueFull
	}
	return nil, fmt.Errorf("%s answered %s with %s: %s", e.name, path, response.Status, tail(text))
}

// ask streams an answer, and fails unless it is whole.
func (e endpoint) ask(ctx context.Context, q question) (reply, error) {
	type streamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	}
	body, err := json.Marshal(struct {
		question
		Model         string        `json:"model"`
		Temperature   float64       `json:"temperature"`
		IgnoreEOS     bool          `json:"ignore_eos"`
		Stream        bool          `json:"stream"`
		StreamOptions streamOptions `json:"stream_options"`
		Biases        map[int]int   `json:"logit_bias"`
	}{q, e.model, 0, true, true, streamOptions{true}, noHighBytes})
	if err != nil {
		return reply{}, err
	}
	path, began := "/v1/completions", time.Now()
	if q.Messages != nil {
		path = "/v1/chat/completions"
	}
	events, err := e.call(ctx, http.MethodPost, path, body)
	if err != nil {
		return reply{}, err
	}
	defer events.Close()
	r, err := readReply(events, func() time.Duration { return time.Since(began) })
	if err == nil && r.CompletionTokens != q.MaxTokens*max(q.Choices, 1) {
		err = fmt.Errorf("it gave %d tokens of %d", r.CompletionTokens, q.MaxTokens)
	}
	if err != nil {
		return r, fmt.Errorf("%s: %w", e.name, err)
	}
	return r, nil
}

func readReply(events io.Reader, elapsed func() time.Duration) (r reply, err error) {
	lines := bufio.NewScanner(events)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		data, isEvent := strings.CutPrefix(lines.Text(), "data: {")
		if !isEvent {
			continue
		}
		var event struct {
			Choices []struct {
				Text  string
				Delta message
			}
			Usage usage
			Error json.RawMessage
		}
		if err := json.Unmarshal([]byte("{"+data), &event); err != nil || event.Error != nil {
			return r, fmt.Errorf("it sent {%s", data)
		}
		r.usage = cmp.Or(event.Usage, r.usage)
		for _, choice := range event.Choices {
			if text := choice.Text + choice.Delta.Content; text != "" {
				r.text, r.last = r.text+text, elapsed()
				r.first = cmp.Or(r.first, r.last)
			}
		}
	}
	return r, lines.Err()
}
