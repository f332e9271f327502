package responses

import (
	"encoding/json"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/request"
)

// The states of a response, and of its items.
const (
	inProgress = "in_progress"
	completed  = "completed"
	incomplete = "incomplete"
	failed     = "failed"
)

// Response is a whole response, or one so far.
type Response struct {
	ID                string        `json:"id"`
	Object            string        `json:"object"`
	CreatedAt         int64         `json:"created_at"`
	CompletedAt       *int64        `json:"completed_at"`
	Status            string        `json:"status"`
	Error             *openai.Error `json:"error"`
	IncompleteDetails *reason       `json:"incomplete_details"`
	Model             string        `json:"model"`
	Output            []outputItem  `json:"output"`
	Usage             *usage        `json:"usage"`
	settings
}

type reason struct {
	Reason string `json:"reason"`
}

// settings is what a response repeats of its request.
type settings struct {
	Background        bool              `json:"background"`
	Instructions      openai.Nullable   `json:"instructions"`
	MaxOutputTokens   *int              `json:"max_output_tokens"`
	Metadata          map[string]string `json:"metadata"`
	ParallelToolCalls bool              `json:"parallel_tool_calls"`
	PreviousID        openai.Nullable   `json:"previous_response_id"`
	Reasoning         reasoning         `json:"reasoning"`
	Store             bool              `json:"store"`
	Temperature       *float64          `json:"temperature"`
	Text              struct {
		Format format `json:"format"`
	} `json:"text"`
	ToolChoice  json.RawMessage `json:"tool_choice"`
	Tools       []tool          `json:"tools"`
	TopLogProbs int             `json:"top_logprobs"`
	TopP        *float64        `json:"top_p"`
	Truncation  string          `json:"truncation"`
}

type reasoning struct {
	Effort  openai.Nullable `json:"effort"`
	Summary openai.Nullable `json:"summary"`
}

type format struct {
	Type   string          `json:"type"`
	Name   string          `json:"name,omitempty"`
	Schema json.RawMessage `json:"schema,omitempty"`
	Strict *bool           `json:"strict,omitempty"`
}

// outputItem has the fields of every type of item. Those of other types are nil or empty.
type outputItem struct {
	ID     string `json:"id"`
	Type   string `json:"type"`
	Status string `json:"status"`

	Role      string `json:"role,omitempty"`
	Content   []part `json:"content,omitzero"`
	Summary   []part `json:"summary,omitzero"`
	Encrypted string `json:"encrypted_content,omitempty"`

	CallID    string `json:"call_id,omitempty"`
	Name      string `json:"name,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Execution string `json:"execution,omitempty"`
	// Arguments is a string in a function's call, and an object in a search for tools.
	Arguments json.RawMessage `json:"arguments,omitempty"`
	Input     *string         `json:"input,omitempty"`
}

type part struct {
	Type        string                `json:"type"`
	Text        string                `json:"text"`
	Annotations []struct{}            `json:"annotations,omitzero"`
	LogProbs    []openai.TokenLogProb `json:"logprobs,omitzero"`
}

type usage struct {
	InputTokens  int `json:"input_tokens"`
	InputDetails struct {
		CachedTokens int `json:"cached_tokens"`
		// CacheWriteTokens is a measure for billing, and stays 0.
		CacheWriteTokens int `json:"cache_write_tokens"`
	} `json:"input_tokens_details"`
	OutputTokens  int `json:"output_tokens"`
	OutputDetails struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"output_tokens_details"`
	TotalTokens int `json:"total_tokens"`
}

func usageOf(u request.Usage) *usage {
	own := &usage{InputTokens: u.Prompt, OutputTokens: u.Generated, TotalTokens: u.Prompt + u.Generated}
	own.InputDetails.CachedTokens, own.OutputDetails.ReasoningTokens = u.Cached, u.Reasoning
	return own
}

// Event is one event of a stream. Each type has some of the fields.
type Event struct {
	Type     string    `json:"type"`
	Sequence int       `json:"sequence_number"`
	Response *Response `json:"response,omitempty"`

	OutputIndex  *int        `json:"output_index,omitempty"`
	Item         *outputItem `json:"item,omitempty"`
	ItemID       string      `json:"item_id,omitempty"`
	ContentIndex *int        `json:"content_index,omitempty"`
	SummaryIndex *int        `json:"summary_index,omitempty"`
	Part         *part       `json:"part,omitempty"`

	Delta     string                `json:"delta,omitempty"`
	Text      *string               `json:"text,omitempty"`
	LogProbs  []openai.TokenLogProb `json:"logprobs,omitzero"`
	Name      string                `json:"name,omitempty"`
	Arguments *string               `json:"arguments,omitempty"`
	Input     *string               `json:"input,omitempty"`

	// The specification has an error's fields in the event itself, but the clients raise
	// an exception only for one that has them under "error".
	Code    string        `json:"code,omitempty"`
	Message string        `json:"message,omitempty"`
	Param   string        `json:"param,omitempty"`
	Error   *openai.Error `json:"error,omitempty"`
}

// Deleted is the answer to deleting a response.
type Deleted struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Deleted bool   `json:"deleted"`
}

// TokenCount is the answer to /v1/responses/input_tokens.
type TokenCount struct {
	Object      string `json:"object"`
	InputTokens int    `json:"input_tokens"`
}
