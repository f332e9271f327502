package llamaserver

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/api/request"
)

// ErrorResponse is the body, or the event of a stream, that carries a failure.
type ErrorResponse struct {
	Error struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
		Type    string `json:"type"`
	} `json:"error"`
}

var errorTypes = map[int]string{
	http.StatusUnauthorized: "authentication_error", http.StatusForbidden: "permission_error", http.StatusNotFound: "not_found_error",
	http.StatusTooManyRequests: "unavailable_error", http.StatusInternalServerError: "server_error",
	http.StatusNotImplemented: "not_supported_error", http.StatusServiceUnavailable: "unavailable_error",
}

// ErrorOf gives an error the type that goes with its status.
func ErrorOf(e *request.Error) (r ErrorResponse) {
	r.Error.Code, r.Error.Message, r.Error.Type = e.Status, e.Message, cmp.Or(errorTypes[e.Status], "invalid_request_error")
	if e.Code == request.ContextCode {
		r.Error.Type = "exceed_context_size_error"
	}
	return r
}

// Health is the response of /health.
type Health struct {
	Status string `json:"status"`
}

// Rendering is the response of /apply-template.
type Rendering struct {
	Prompt string `json:"prompt"`
}

// Piece is a token with its text, or with its bytes if they are not whole characters.
type Piece struct {
	ID    int32           `json:"id"`
	Piece json.RawMessage `json:"piece"`
}

// PieceOf describes a token.
func PieceOf(id int32, text string) Piece {
	if utf8.ValidString(text) {
		return Piece{id, gjson.AppendJSONString(nil, text)}
	}
	numbers := make([]int, len(text))
	for i := range len(text) {
		numbers[i] = int(text[i])
	}
	list, _ := json.Marshal(numbers) // numbers always encode
	return Piece{id, list}
}

// Props is the response of /props.
type Props struct {
	Defaults struct {
		Params  Params `json:"params"`
		Context int    `json:"n_ctx"`
	} `json:"default_generation_settings"`
	TotalSlots int    `json:"total_slots"`
	ModelAlias string `json:"model_alias"`
	ModelPath  string `json:"model_path"`
	Modalities struct {
		Vision bool `json:"vision"`
		Video  bool `json:"video"`
		Audio  bool `json:"audio"`
	} `json:"modalities"`
	ChatTemplate string `json:"chat_template"`
	ToolTemplate string `json:"chat_template_tool_use,omitempty"`
	TemplateCaps struct {
		Tools     bool `json:"supports_tools"`
		ToolCalls bool `json:"supports_tool_calls"`
		System    bool `json:"supports_system_role"`
	} `json:"chat_template_caps"`
	BOS        string `json:"bos_token"`
	EOS        string `json:"eos_token"`
	BuildInfo  string `json:"build_info"`
	IsSleeping bool   `json:"is_sleeping"`
}

// Params are the sampler's settings.
type Params struct {
	Temperature      float64 `json:"temperature"`
	TopK             int     `json:"top_k"`
	TopP             float64 `json:"top_p"`
	MinP             float64 `json:"min_p"`
	RepeatPenalty    float64 `json:"repeat_penalty"`
	PresencePenalty  float64 `json:"presence_penalty"`
	FrequencyPenalty float64 `json:"frequency_penalty"`
}

// Completion is an answer of /infill, or an event of its stream.
type Completion struct {
	Index           int     `json:"index"`
	Content         string  `json:"content"`
	Tokens          []int32 `json:"tokens"`
	Stop            bool    `json:"stop"`
	TokensPredicted int     `json:"tokens_predicted"`
	TokensEvaluated int     `json:"tokens_evaluated"`
	*Ending
}

// Ending is what the last Completion of an answer adds.
type Ending struct {
	Model        string  `json:"model"`
	Truncated    bool    `json:"truncated"`
	StopType     string  `json:"stop_type"` // eos, limit or word
	StoppingWord string  `json:"stopping_word"`
	TokensCached int     `json:"tokens_cached"`
	Timings      Timings `json:"timings"`
}

// Timings are the tokens that were cached, computed and generated, and the times of the last two.
type Timings struct {
	Cached             int     `json:"cache_n"`
	Prompt             int     `json:"prompt_n"`
	PromptMS           float64 `json:"prompt_ms"`
	PromptPerToken     float64 `json:"prompt_per_token_ms"`
	PromptPerSecond    float64 `json:"prompt_per_second"`
	Predicted          int     `json:"predicted_n"`
	PredictedMS        float64 `json:"predicted_ms"`
	PredictedPerToken  float64 `json:"predicted_per_token_ms"`
	PredictedPerSecond float64 `json:"predicted_per_second"`
}

// TimingsOf gives rates of 0 where there was no token or no time.
func TimingsOf(u request.Usage) Timings {
	rates := func(tokens int, d time.Duration) (ms, perToken, perSecond float64) {
		if ms = d.Seconds() * 1000; tokens == 0 || d <= 0 {
			return ms, 0, 0
		}
		return ms, ms / float64(tokens), float64(tokens) / d.Seconds()
	}
	t := Timings{Cached: u.Cached, Prompt: u.Prompt - u.Cached, Predicted: u.Generated}
	t.PromptMS, t.PromptPerToken, t.PromptPerSecond = rates(t.Prompt, u.Prefill)
	t.PredictedMS, t.PredictedPerToken, t.PredictedPerSecond = rates(t.Predicted, u.Decode)
	return t
}

// Select returns the fields with the given paths, such as timings/prompt_n, under those paths. No paths are all fields.
func (c Completion) Select(paths []string) json.RawMessage {
	whole, _ := json.Marshal(c) // its numbers are finite
	if len(paths) == 0 {
		return whole
	}
	selected := map[string]json.RawMessage{}
	for _, path := range paths {
		value := gjson.ParseBytes(whole)
		for key := range strings.SplitSeq(path, "/") {
			value = value.Get(gjson.Escape(key))
		}
		if value.Exists() {
			selected[path] = json.RawMessage(value.Raw)
		}
	}
	text, _ := json.Marshal(selected) // they are parts of valid JSON
	return text
}
