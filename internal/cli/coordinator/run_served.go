package coordinator

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/owner"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/schedule"
)

// servedFlags are those that a server's copy can honour. Any other says where or how to load.
var servedFlags = []string{
	"config", "context", "image", "log-level", "max-tokens", "min-p", "model", "no-history", "raw", "seed", "system", "temperature", "top-k", "top-p",
}

// needsOwnCopy lets a stored setting, which the server shares, choose the workers. One that changes the answer always counts.
func needsOwnCopy(s *cli.Run, flags *pflag.FlagSet) bool {
	needs := s.JSON || s.LoRA != "" || s.Quantize != nil || s.KVType != nil || s.Vision != cli.Vision{}
	flags.Visit(func(flag *pflag.Flag) { needs = needs || !slices.Contains(servedFlags, flag.Name) })
	return needs
}

// servedModel is a model that a server of this user's has loaded.
type servedModel struct {
	server   owner.Server
	id       string
	settings *cli.Run
	// text has the model's tokenizer and template, to measure prompts with. It is never loaded.
	text *runner.Runner
}

// findServed returns nil if no server's copy will do. Loading its own then reports any fault of the model's.
func findServed(ctx context.Context, s *cli.Run, files modelFiles) *servedModel {
	server, model, found := findLoaded(ctx, s.Source.Model)
	if images := files.vision != nil; !found || s.Context > model.Context || images && !model.ReadsImages {
		return nil
	}
	files.Source.Model = cmp.Or(s.Source.Model, cli.DefaultModel)
	m, err := files.openLocal(ctx)
	if err != nil {
		return nil
	}
	text, err := runner.New(m, runner.Options{Limits: nn.Limits{Context: cmp.Or(s.Context, model.Context)}, Images: files.vision != nil})
	if err != nil {
		return nil
	}
	if text.Network.Embeds() || files.vision != nil && text.NoImages != nil {
		text.Close()
		return nil
	}
	return &servedModel{server: server, id: model.ID, settings: s, text: text}
}

// servedRequest is for OpenAI's chat completions or, with Prompt, for its text completions.
type servedRequest struct {
	Model         string          `json:"model"`
	Messages      []servedMessage `json:"messages,omitempty"`
	Prompt        []int32         `json:"prompt,omitempty"`
	MaxTokens     int             `json:"max_tokens"`
	Temperature   *float64        `json:"temperature,omitempty"`
	TopK          *int            `json:"top_k,omitempty"`
	TopP          *float64        `json:"top_p,omitempty"`
	MinP          *float64        `json:"min_p,omitempty"`
	Seed          *uint64         `json:"seed,omitempty"`
	Stream        bool            `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

type servedMessage struct {
	Role      prompt.Role  `json:"role"`
	Content   []servedPart `json:"content"`
	Reasoning string       `json:"reasoning_content,omitempty"`
}

type servedPart struct {
	Type  string  `json:"type"`
	Text  *string `json:"text,omitempty"`
	Image string  `json:"image_url,omitempty"`
}

func (m *servedModel) request(q question) (route string, r servedRequest) {
	s, room := m.settings, m.text.Network.Limits.Context-len(q.Tokens)+1 // the last token needs no place
	r = servedRequest{
		Model: m.id, MaxTokens: min(cmp.Or(s.MaxTokens, room), room), Stream: true,
		Temperature: s.Temperature, TopK: s.TopK, TopP: s.TopP, MinP: s.MinP, Seed: s.Seed,
	}
	r.StreamOptions.IncludeUsage = true
	if q.messages == nil {
		r.Prompt = q.Tokens
		return "/v1/completions", r
	}
	for _, message := range q.messages {
		var parts []servedPart
		for _, image := range message.Images {
			url := "data:" + http.DetectContentType(image.File) + ";base64," + base64.StdEncoding.EncodeToString(image.File)
			parts = append(parts, servedPart{Type: "image_url", Image: url})
		}
		r.Messages = append(r.Messages, servedMessage{message.Role, append(parts, servedPart{Type: "text", Text: &message.Content}), message.Reasoning})
	}
	return "/v1/chat/completions", r
}

func (m *servedModel) generate(ctx context.Context, q question, c *completion) error {
	route, request := m.request(q)
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	start := time.Now()
	response, err := m.server.Do(ctx, http.MethodPost, route, bytes.NewReader(body))
	if err == nil {
		defer response.Body.Close()
		err = readServed(response.Body, start, c)
	}
	if err != nil {
		return fmt.Errorf("the server at %s: %w: to do without it, give --local or --join", m.server.URL, err)
	}
	if c.Stop == schedule.StopMaxTokens && c.generated != m.settings.MaxTokens {
		c.Stop = schedule.StopContext
	}
	return nil
}

// servedChunk is an event of either route's stream, or the body of a refusal.
type servedChunk struct {
	Choices []struct {
		Text  string `json:"text"`
		Delta struct {
			Content   string `json:"content"`
			Reasoning string `json:"reasoning_content"`
		} `json:"delta"`
		Finish string `json:"finish_reason"`
	} `json:"choices"`
	Usage *openai.Usage `json:"usage"`
	Error struct {
		Message string `json:"message"`
	} `json:"error"`
}

// readServed reads a stream up to its usage, which comes last. The rates are those seen from here.
func readServed(body io.Reader, start time.Time, c *completion) error {
	var first time.Time
	lines := bufio.NewScanner(body)
	for lines.Buffer(nil, maxText); lines.Scan(); {
		var chunk servedChunk
		if json.Unmarshal(bytes.TrimPrefix(lines.Bytes(), []byte("data: ")), &chunk) != nil {
			continue // a blank line or a keep-alive
		}
		if chunk.Error.Message != "" {
			return errors.New(chunk.Error.Message)
		}
		for _, choice := range chunk.Choices {
			if choice.Finish == "length" {
				c.Stop = schedule.StopMaxTokens
			}
			deltas := []reply.Delta{{Kind: reply.Reasoning, Text: choice.Delta.Reasoning}, {Text: choice.Text + choice.Delta.Content}}
			if deltas = slices.DeleteFunc(deltas, func(d reply.Delta) bool { return d.Text == "" }); len(deltas) > 0 && first.IsZero() {
				first = time.Now()
			}
			if err := c.addText(deltas); err != nil {
				return err
			}
		}
		if u := chunk.Usage; u != nil {
			first, c.generated = cmp.Or(first, time.Now()), u.CompletionTokens
			c.Prefill.Tokens, c.Prefill.Duration = u.PromptTokens-u.PromptDetails.CachedTokens, first.Sub(start)
			c.Decode.Tokens, c.Decode.Duration = max(c.generated-1, 0), time.Since(first)
			return nil
		}
	}
	return cmp.Or(lines.Err(), errors.New("its answer broke off"))
}
