package ollama

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/request"
)

// Error is the body, or the line of a stream, that carries a failure.
type Error struct {
	Error string `json:"error"`
}

// ErrorOf gives a field the name that it has here.
func ErrorOf(e *request.Error) Error {
	if e.Param == "response_format" {
		return Error{strings.TrimPrefix(e.Message, "response_")}
	}
	return Error{e.Message}
}

// Response is a whole answer, or one line of a stream. A chat's has Message, and one of generate has Text.
type Response struct {
	Model      string                `json:"model"`
	CreatedAt  time.Time             `json:"created_at"`
	Message    *Message              `json:"message,omitempty"`
	Text       *string               `json:"response,omitempty"`
	Thinking   string                `json:"thinking,omitempty"`
	Done       bool                  `json:"done"`
	DoneReason string                `json:"done_reason,omitempty"`
	Context    []int32               `json:"context,omitempty"`
	LogProbs   []openai.TokenLogProb `json:"logprobs,omitempty"`
	*Metrics
}

// Message is the assistant's, or what a line adds to it.
type Message struct {
	Role      string     `json:"role"`
	Content   string     `json:"content"`
	Thinking  string     `json:"thinking,omitempty"`
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
}

// ToolCall is always whole, in a stream too.
type ToolCall struct {
	ID       string   `json:"id"`
	Function Function `json:"function"`
}

// Function is what a ToolCall calls.
type Function struct {
	Index     int             `json:"index"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
}

// Metrics are a request's tokens, and its times in nanoseconds.
type Metrics struct {
	TotalDuration      time.Duration `json:"total_duration"`
	LoadDuration       time.Duration `json:"load_duration"`
	PromptEvalCount    int           `json:"prompt_eval_count"`
	PromptEvalDuration time.Duration `json:"prompt_eval_duration"`
	EvalCount          int           `json:"eval_count"`
	EvalDuration       time.Duration `json:"eval_duration"`
}

// MetricsOf gives no time of 0, since clients divide by them.
func MetricsOf(u request.Usage, total time.Duration) *Metrics {
	return &Metrics{
		TotalDuration: total, LoadDuration: u.Load,
		PromptEvalCount: u.Prompt, PromptEvalDuration: max(u.Prefill, 1), EvalCount: u.Generated, EvalDuration: max(u.Decode, 1),
	}
}

// Embeddings is the response of /api/embed.
type Embeddings struct {
	Model           string        `json:"model"`
	Embeddings      [][]float32   `json:"embeddings"`
	TotalDuration   time.Duration `json:"total_duration"`
	LoadDuration    time.Duration `json:"load_duration"`
	PromptEvalCount int           `json:"prompt_eval_count"`
}

// Embedding is the response of /api/embeddings.
type Embedding struct {
	Embedding []float32 `json:"embedding"`
}
