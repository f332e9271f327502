package openai

import (
	"encoding/base64"
	"encoding/json"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/api/request"
)

// Nullable is a string that is null when it is empty.
type Nullable string

// MarshalJSON implements json.Marshaler.
func (s Nullable) MarshalJSON() ([]byte, error) {
	if s == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(s))
}

// The reasons that a choice ends.
const (
	FinishStop      Nullable = "stop"
	FinishLength    Nullable = "length"
	FinishToolCalls Nullable = "tool_calls"
)

// Completion is a whole response, or one chunk of a stream, with choices of type C.
type Completion[C any] struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	Model   string `json:"model"`
	Choices []C    `json:"choices"`
	Usage   *Usage `json:"usage,omitempty"`
}

// Usage counts a request's tokens.
type Usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"completion_tokens_details,omitzero"`
}

// UsageOf is weft's usage in OpenAI's form.
func UsageOf(u request.Usage) *Usage {
	usage := &Usage{PromptTokens: u.Prompt, CompletionTokens: u.Generated, TotalTokens: u.Prompt + u.Generated}
	usage.PromptDetails.CachedTokens, usage.CompletionDetails.ReasoningTokens = u.Cached, u.Reasoning
	return usage
}

// ChatChoice has a Message in a whole response, and a Delta in a stream.
type ChatChoice struct {
	Index        int           `json:"index"`
	Message      *Reply        `json:"message,omitempty"`
	Delta        *Delta        `json:"delta,omitempty"`
	LogProbs     *ChatLogProbs `json:"logprobs"`
	FinishReason Nullable      `json:"finish_reason"`
}

// Reply is the assistant's message.
type Reply struct {
	Role      string     `json:"role"`
	Content   *string    `json:"content"`
	Reasoning string     `json:"reasoning_content,omitempty"`
	Refusal   Nullable   `json:"refusal"`
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
}

// Delta is what a chunk adds to a Reply.
type Delta struct {
	Role      string     `json:"role,omitempty"`
	Content   *string    `json:"content,omitempty"`
	Reasoning string     `json:"reasoning_content,omitempty"`
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
}

// ToolCall is a call or, with an Index, a piece of one.
type ToolCall struct {
	Index    *int     `json:"index,omitempty"`
	ID       string   `json:"id,omitempty"`
	Type     string   `json:"type,omitempty"`
	Function Function `json:"function"`
}

// Function is what a ToolCall calls. Its arguments are JSON text.
type Function struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments"`
}

// ChatLogProbs has an entry for each token of a choice or a chunk.
type ChatLogProbs struct {
	Content []TokenLogProb `json:"content"`
}

// TokenLogProb is a chosen token and its rivals.
type TokenLogProb struct {
	LogProb
	Top []LogProb `json:"top_logprobs"`
}

// LogProb is a token, whose bytes need not be whole characters.
type LogProb struct {
	Token   string  `json:"token"`
	LogProb float32 `json:"logprob"`
	Bytes   []int   `json:"bytes"`
}

// TextChoice is a choice of /v1/completions, or a piece of one.
type TextChoice struct {
	Index        int           `json:"index"`
	Text         string        `json:"text"`
	LogProbs     *TextLogProbs `json:"logprobs"`
	FinishReason Nullable      `json:"finish_reason"`
}

// TextLogProbs has an item in each list for each token.
type TextLogProbs struct {
	Tokens   []string             `json:"tokens"`
	LogProbs []float32            `json:"token_logprobs"`
	Top      []map[string]float32 `json:"top_logprobs"`
	Offsets  []int                `json:"text_offset"`
}

// Embeddings is the response of /v1/embeddings.
type Embeddings struct {
	Object string      `json:"object"`
	Model  string      `json:"model"`
	Data   []Embedding `json:"data"`
	Usage  struct {
		PromptTokens int `json:"prompt_tokens"`
		TotalTokens  int `json:"total_tokens"`
	} `json:"usage"`
}

// Embedding is the vector of one input.
type Embedding struct {
	Object string `json:"object"`
	Index  int    `json:"index"`
	Vector Vector `json:"embedding"`
}

// Vector is written as numbers, or as little-endian floats in base64.
type Vector struct {
	Values []float32
	Base64 bool
}

// MarshalJSON implements json.Marshaler.
func (v Vector) MarshalJSON() ([]byte, error) {
	if v.Base64 {
		return json.Marshal(base64.StdEncoding.EncodeToString(graph.Floats(v.Values).Bytes))
	}
	return json.Marshal(v.Values)
}

// Model is an item of /v1/models.
type Model struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
}

// Models is the response of /v1/models.
type Models struct {
	Object string  `json:"object"`
	Data   []Model `json:"data"`
}
