package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/runner"
)

// lease loads the model at an index if it must.
func (s *server) lease(ctx context.Context, at int) (*lease, error) {
	l, err := s.pool.Acquire(ctx, at)
	if err != nil && !errors.Is(err, pool.ErrFull) && ctx.Err() == nil {
		err = unavailable(s.model(at).ID, err)
	}
	return l, err
}

// acquire is lease for a route, which refuses a model of another kind.
func (s *server) acquire(ctx context.Context, at int, want kind) (*lease, error) {
	l, err := s.lease(ctx, at)
	if err != nil {
		return nil, err
	}
	if err := checkKind(s.model(at).ID, l.Model, want); err != nil {
		l.Release()
		return nil, err
	}
	return l, nil
}

// acquireNamed is acquire for a request's name, and also returns the model's id.
func (s *server) acquireNamed(ctx context.Context, name string, want kind) (*lease, string, error) {
	at, err := s.find(ctx, name, want)
	if err != nil {
		return nil, "", err
	}
	l, err := s.acquire(ctx, at, want)
	return l, s.model(at).ID, err
}

func unavailable(id string, err error) error {
	return request.NewError(http.StatusServiceUnavailable, "model_unavailable", fmt.Sprintf("%s cannot be loaded: %v", id, err))
}

// fetch opens a model and downloads any draft model, so that loading it waits for no download.
func (s *server) fetch(ctx context.Context, open runner.Opener) (*runner.Runner, error) {
	r, err := s.open(ctx, open)
	if err != nil || s.Loading.DraftModel == nil || r.Network.Limits.Drafts == 0 {
		return r, err
	}
	draft, err := s.Loading.DraftModel(ctx)
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("--draft-model: %w", err)
	}
	_ = draft.Close() // it was only read
	return r, nil
}

// open reads a model's headers, and loads nothing.
func (s *server) open(ctx context.Context, open runner.Opener) (*runner.Runner, error) {
	files, err := open(ctx)
	if err != nil {
		return nil, err
	}
	opts := s.Loading
	opts.Limits.Steer, opts.Copies, opts.Queue, opts.Logger = true, true, s.Queue, s.Logger
	return runner.New(files, opts)
}
