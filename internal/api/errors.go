package api

import (
	"context"
	"errors"
	"net/http"

	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/schedule"
)

// statusHungUp is nginx's status for a client that left. Only the metrics see it.
const statusHungUp = 499

// explain says how a client is told of err.
func (s *server) explain(ctx context.Context, err error) *request.Error {
	if e, ok := errors.AsType[*request.Error](err); ok {
		return e
	}
	switch {
	case errors.Is(context.Cause(ctx), pool.ErrClosed):
		return request.NewError(http.StatusServiceUnavailable, "shutting_down", pool.ErrClosed.Error())
	case ctx.Err() != nil:
		return request.NewError(statusHungUp, "hung_up", "the client hung up")
	case errors.Is(err, schedule.ErrBusy), errors.Is(err, pool.ErrFull):
		return request.NewError(http.StatusTooManyRequests, "queue_full", "every slot is taken and the queue is full: try again shortly")
	case runner.Unavailable(err):
		return request.NewError(http.StatusServiceUnavailable, "model_unavailable", err.Error())
	}
	if e, ok := errors.AsType[*prompt.RequestError](err); ok {
		return request.Invalid(e.Field, "cannot be used: %v", e.Err)
	}
	if e, ok := errors.AsType[*reply.InvalidError](err); ok {
		return request.NewError(http.StatusInternalServerError, "invalid_reply", e.Error())
	}
	s.Logger.Error("a request failed", "error", err)
	return request.NewError(http.StatusInternalServerError, "", err.Error())
}
