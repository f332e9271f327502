// Package openai is the wire format of OpenAI's completions, embeddings and models, and
// of reranking. It knows no model and does no I/O.
package openai

import (
	"net/http"

	"github.com/weft/weft/internal/api/request"
)

// ErrorResponse is the body, or the event of a stream, that carries an error.
type ErrorResponse struct {
	Error Error `json:"error"`
}

// Error is a failure in OpenAI's form.
type Error struct {
	Message string   `json:"message"`
	Type    string   `json:"type"`
	Param   Nullable `json:"param"`
	Code    Nullable `json:"code"`
}

// ErrorOf gives an error the type that goes with its status.
func ErrorOf(e *request.Error) ErrorResponse {
	kind := "invalid_request_error"
	if e.Status == http.StatusTooManyRequests {
		kind = "rate_limit_error"
	} else if e.Status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return ErrorResponse{Error{Message: e.Message, Type: kind, Param: Nullable(e.Param), Code: Nullable(e.Code)}}
}
