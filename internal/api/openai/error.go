// Package openai is the wire format of OpenAI's HTTP API: requests, checked
// field by field, and responses. It knows no model and does no I/O.
package openai

import (
	"fmt"
	"net/http"
)

// Error is a failure as a client is told it.
type Error struct {
	Status  int      `json:"-"`
	Message string   `json:"message"`
	Type    string   `json:"type"`
	Param   Nullable `json:"param"`
	Code    Nullable `json:"code"`
}

func (e *Error) Error() string { return e.Message }

// ErrorResponse is the body, or the event of a stream, that carries an Error.
type ErrorResponse struct {
	Error *Error `json:"error"`
}

// NewError returns an error of the type that goes with its status.
func NewError(status int, code, message string) *Error {
	e := &Error{Status: status, Message: message, Type: "invalid_request_error", Code: Nullable(code)}
	if status == http.StatusTooManyRequests {
		e.Type = "rate_limit_error"
	} else if status >= http.StatusInternalServerError {
		e.Type = "server_error"
	}
	return e
}

// Invalid returns a 400 whose message starts with the name of the field at fault.
func Invalid(param, format string, args ...any) *Error {
	e := NewError(http.StatusBadRequest, "invalid_value", param+" "+fmt.Sprintf(format, args...))
	e.Param = Nullable(param)
	return e
}

// WithCode replaces the error's code.
func (e *Error) WithCode(code string) *Error {
	e.Code = Nullable(code)
	return e
}

// Excerpt shortens a client's text for a message.
func Excerpt(text string) string {
	const most = 64
	if short := fmt.Sprintf("%.*s", most, text); len(short) < len(text) {
		return short + "…"
	}
	return text
}
