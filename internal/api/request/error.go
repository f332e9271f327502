// Package request is what the dialects of the HTTP API share: weft's own request, its
// limits, usage and errors, and a reader of JSON that checks field by field. It knows
// no model and does no I/O.
package request

import (
	"fmt"
	"net/http"
)

// Error is a failure as a client is told it. Each dialect writes it in its own form.
type Error struct {
	Status  int
	Code    string
	Param   string // the path of the field at fault, or empty
	Message string
	// Tokens and Context are set for a prompt that was counted, and is too long.
	Tokens, Context int
}

// ContextCode is the code of a prompt that is too long for its model.
const ContextCode = "context_length_exceeded"

func (e *Error) Error() string { return e.Message }

// NewError returns an error that is no one field's fault.
func NewError(status int, code, message string) *Error {
	return &Error{Status: status, Code: code, Message: message}
}

// Invalid returns a 400 whose message starts with the name of the field at fault.
func Invalid(param, format string, args ...any) *Error {
	e := NewError(http.StatusBadRequest, "invalid_value", param+" "+fmt.Sprintf(format, args...))
	e.Param = param
	return e
}

// WithCode replaces the error's code.
func (e *Error) WithCode(code string) *Error {
	e.Code = code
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
