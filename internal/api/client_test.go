// The client is slow to compile, and the other tests cover the same server code for races.
//go:build !race

package api_test

import (
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go"
	"github.com/openai/openai-go/option"
	"github.com/tidwall/gjson"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/api"
)

// official is OpenAI's own client.
type official struct{ openai.Client }

func TestOfficialClient(t *testing.T) {
	c, err := cluster.Join(t.Context(), cluster.Config{Local: cluster.LocalWorkers{Count: 2, Threads: 1}, Timeout: patience})
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	r := newRig(t, setup{Config: api.Config{Cluster: c}, key: "a-key-for-tests"})
	o := official{openai.NewClient(option.WithBaseURL(r.url+"/v1"), option.WithAPIKey(r.key), option.WithHTTPClient(r.client))}

	t.Run("lists the models", o.listsModels)
	t.Run("streams what it would return whole", o.streams)
	t.Run("finds an earlier turn in the cache", o.reusesPrefix)
	t.Run("calls a tool and reads its result", o.callsTool)
	t.Run("keeps to a JSON schema", o.keepsToSchema)
	t.Run("embeds", o.embeds)
	t.Run("reads an error", o.readsError)
	if got := r.model(0, "parts.#.worker").Raw; got != `["local-0","local-1"]` {
		t.Errorf("the model ran on %s", got)
	}
}

func question(text string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{Model: "chat", Seed: openai.Int(7), MaxCompletionTokens: openai.Int(200), Messages: []openai.ChatCompletionMessageParamUnion{
		openai.DeveloperMessage("Be brief."),
		openai.UserMessage([]openai.ChatCompletionContentPartUnionParam{openai.TextContentPart(text)}),
	}}
}

// ask returns the answer, having checked that a stream adds up to the same.
func (o official) ask(t *testing.T, params openai.ChatCompletionNewParams) *openai.ChatCompletion {
	t.Helper()
	whole, err := o.Chat.Completions.New(t.Context(), params)
	must(t, err)
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := o.Chat.Completions.NewStreaming(t.Context(), params)
	defer stream.Close()
	var sum openai.ChatCompletionAccumulator
	for stream.Next() {
		if !sum.AddChunk(stream.Current()) {
			t.Fatalf("the client refused the chunk %s", stream.Current().RawJSON())
		}
	}
	must(t, stream.Err())
	essence := func(c openai.ChatCompletion) (all []string) {
		for _, choice := range c.Choices {
			all = append(all, string(choice.Message.Role), choice.Message.Content, choice.FinishReason)
			for _, call := range choice.Message.ToolCalls {
				all = append(all, string(call.Type), call.Function.Name, call.Function.Arguments)
			}
			for _, p := range choice.Logprobs.Content {
				all = append(all, p.Token)
			}
		}
		return all
	}
	if got, want := essence(sum.ChatCompletion), essence(*whole); !slices.Equal(got, want) || sum.Usage.TotalTokens != whole.Usage.TotalTokens {
		t.Errorf("streamed %q in %d tokens, and whole %q in %d", got, sum.Usage.TotalTokens, want, whole.Usage.TotalTokens)
	}
	return whole
}

func (o official) listsModels(t *testing.T) {
	list, err := o.Models.List(t.Context())
	must(t, err)
	one, err := o.Models.Get(t.Context(), "embed")
	must(t, err)
	if len(list.Data) != 2 || list.Data[0].ID != "chat" || one.ID != "embed" {
		t.Errorf("got %s and %s", list.RawJSON(), one.RawJSON())
	}
}

func (o official) streams(t *testing.T) {
	params := question("Why is the sky blue?")
	params.N, params.MaxCompletionTokens, params.Logprobs, params.TopLogprobs = openai.Int(2), openai.Int(12), openai.Bool(true), openai.Int(3)
	got := o.ask(t, params)
	if len(got.Choices) != 2 || got.Choices[0].Message.Content == got.Choices[1].Message.Content || got.Usage.CompletionTokens != 24 {
		t.Fatalf("want two different choices of 12 tokens: %s", got.RawJSON())
	}
	var spelled []byte
	for _, p := range got.Choices[1].Logprobs.Content {
		if len(p.TopLogprobs) != 3 || p.Logprob > p.TopLogprobs[0].Logprob || p.Logprob >= 0 {
			t.Errorf("bad logprobs: %s", p.RawJSON())
		}
		for _, b := range p.Bytes {
			spelled = append(spelled, byte(b))
		}
	}
	if c := got.Choices[1]; strings.TrimSpace(string(spelled)) != strings.TrimSpace(c.Message.Content) || c.FinishReason != "length" {
		t.Errorf("the tokens spell %q: %s", spelled, c.RawJSON())
	}
}

func (o official) reusesPrefix(t *testing.T) {
	params := question(strings.Repeat("one more time, ", 30))
	params.MaxCompletionTokens = openai.Int(4)
	first := o.ask(t, params)
	params.Messages = append(params.Messages, first.Choices[0].Message.ToParam(), openai.UserMessage("And then?"))
	before, after := first.Usage, o.ask(t, params).Usage
	if half := before.PromptTokens / 2; before.PromptTokensDetails.CachedTokens > half || after.PromptTokensDetails.CachedTokens < half {
		t.Errorf("the first turn used %s, and the second %s", before.RawJSON(), after.RawJSON())
	}
}

func weatherSchema(t *testing.T) (schema openai.FunctionParameters) {
	must(t, json.Unmarshal([]byte(`{"type":"object","additionalProperties":false,"required":["city","rain"],
		"properties":{"city":{"enum":["Oslo","Lima"]},"rain":{"type":"boolean"}}}`), &schema))
	return schema
}

func isWeather(text string) bool {
	return json.Valid([]byte(text)) && slices.Contains([]string{"Oslo", "Lima"}, gjson.Get(text, "city").Str) && gjson.Get(text, "rain").IsBool()
}

func (o official) callsTool(t *testing.T) {
	params := question("Rain in Oslo?")
	params.Tools = []openai.ChatCompletionToolParam{{Function: openai.FunctionDefinitionParam{Name: "weather", Parameters: weatherSchema(t)}}}
	params.ToolChoice.OfAuto, params.ParallelToolCalls = openai.String("required"), openai.Bool(false)
	choice := o.ask(t, params).Choices[0]
	calls := choice.Message.ToolCalls
	if choice.FinishReason != "tool_calls" || len(calls) != 1 || calls[0].ID == "" || calls[0].Function.Name != "weather" || !isWeather(calls[0].Function.Arguments) {
		t.Fatalf("want one call of weather: %s", choice.RawJSON())
	}
	params.Messages = append(params.Messages, choice.Message.ToParam(), openai.ToolMessage("It rains.", calls[0].ID))
	params.ToolChoice.OfAuto, params.MaxCompletionTokens = openai.String("none"), openai.Int(5)
	if choice = o.ask(t, params).Choices[0]; choice.Message.Content == "" || len(choice.Message.ToolCalls) > 0 {
		t.Errorf("want text: %s", choice.RawJSON())
	}
}

func (o official) keepsToSchema(t *testing.T) {
	params := question("Rain in Oslo?")
	params.ResponseFormat.OfJSONSchema = &openai.ResponseFormatJSONSchemaParam{
		JSONSchema: openai.ResponseFormatJSONSchemaJSONSchemaParam{Name: "weather", Strict: openai.Bool(true), Schema: weatherSchema(t)},
	}
	if choice := o.ask(t, params).Choices[0]; choice.FinishReason != "stop" || !isWeather(choice.Message.Content) {
		t.Errorf("got %s", choice.RawJSON())
	}
}

func (o official) embeds(t *testing.T) {
	params := openai.EmbeddingNewParams{Model: "embed"}
	params.Input.OfArrayOfStrings = []string{"the sea", "a stone", "the sea"}
	for _, dimensions := range []int{64, 8} {
		got, err := o.Embeddings.New(t.Context(), params)
		must(t, err)
		if len(got.Data) != 3 || got.Usage.PromptTokens < 9 {
			t.Fatalf("got %s", got.RawJSON())
		}
		sea, squares := got.Data[0].Embedding, 0.0
		for _, v := range sea {
			squares += v * v
		}
		if len(sea) != dimensions || math.Abs(squares-1) > 1e-4 || slices.Equal(sea, got.Data[1].Embedding) || !slices.Equal(sea, got.Data[2].Embedding) {
			t.Errorf("want unit vectors of %d values, equal for equal texts: %s", dimensions, got.RawJSON())
		}
		params.Dimensions = openai.Int(8)
	}
}

func (o official) readsError(t *testing.T) {
	params := question("Hello")
	params.Temperature = openai.Float(-1)
	_, err := o.Chat.Completions.New(t.Context(), params)
	if e, ok := errors.AsType[*openai.Error](err); !ok || e.StatusCode != http.StatusBadRequest || e.Param != "temperature" || e.Type != "invalid_request_error" {
		t.Errorf("got %v", err)
	}
}
