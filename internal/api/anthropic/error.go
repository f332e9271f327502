package anthropic

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/weft/weft/internal/api/request"
)

// ErrorResponse is the body, or the event of a stream, that carries an error.
type ErrorResponse struct {
	Type  string `json:"type"`
	Error Error  `json:"error"`
}

// Error is a failure in Anthropic's form.
type Error struct {
	Type    string `json:"type"`
	Message string `json:"message"`
}

var errorTypes = map[int]string{
	http.StatusUnauthorized:          "authentication_error",
	http.StatusForbidden:             "permission_error",
	http.StatusNotFound:              "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusTooManyRequests:       "rate_limit_error",
}

// ErrorOf gives an error the type that goes with its status.
func ErrorOf(e *request.Error) ErrorResponse {
	kind := cmp.Or(errorTypes[e.Status], "invalid_request_error")
	if e.Status >= http.StatusInternalServerError {
		kind = "api_error"
	}
	return ErrorResponse{"error", Error{kind, messageOf(e)}}
}

func messageOf(e *request.Error) string {
	// Claude Code compacts its conversation at these words, and by the numbers if they are there.
	const tooLong = "prompt is too long: "
	switch {
	case e.Tokens > 0:
		return fmt.Sprintf("%s%d tokens > %d maximum: shorten it, or serve the model with more --context", tooLong, e.Tokens, e.Context)
	case e.Code == request.ContextCode:
		return tooLong + strings.TrimPrefix(e.Message, "messages ")
	case e.Param == "response_format":
		return strings.Replace(e.Message, e.Param, "output_config.format", 1)
	case strings.HasPrefix(e.Param, "tools[") && strings.Contains(e.Param, "].function."):
		// Its index is among the tools that were offered. The rest of the message names the tool.
		return strings.Replace(e.Message, e.Param, "tools", 1)
	}
	return e.Message
}
