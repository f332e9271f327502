package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/internal/llm/runner"
)

// find only looks a name up, so that no request can open a file or start a download of its choosing.
func (s *server) find(name string) (int, error) {
	if name == "" {
		return 0, nil
	}
	if at := slices.IndexFunc(s.Models, func(m Model) bool { return strings.EqualFold(m.ID, name) }); at >= 0 {
		return at, nil
	}
	if at := slices.IndexFunc(s.Models, func(m Model) bool { return m.Alias == name }); at >= 0 {
		return at, nil
	}
	var ids []string
	for _, m := range s.Models {
		ids = append(ids, m.ID)
	}
	e := openai.NewError(http.StatusNotFound, "model_not_found",
		fmt.Sprintf("the model %q is not served here: use one of %s", openai.Excerpt(name), strings.Join(ids, ", ")))
	e.Param = "model"
	return 0, e
}

// acquire returns a lease on the model of that name, and its id.
func (s *server) acquire(ctx context.Context, name string) (*lease, string, error) {
	at, err := s.find(name)
	if err != nil {
		return nil, "", err
	}
	l, err := s.pool.Acquire(ctx, at)
	if err != nil && !errors.Is(err, pool.ErrFull) && ctx.Err() == nil {
		err = openai.NewError(http.StatusServiceUnavailable, "model_unavailable", fmt.Sprintf("%s cannot be loaded: %v", s.Models[at].ID, err))
	}
	return l, s.Models[at].ID, err
}

func (s *server) describe(m Model) openai.Model {
	return openai.Model{ID: m.ID, Object: "model", Created: s.started.Unix(), OwnedBy: "weft"}
}

func (s *server) listModels(w http.ResponseWriter, _ *http.Request) error {
	list := openai.Models{Object: "list"}
	for _, m := range s.Models {
		list.Data = append(list.Data, s.describe(m))
	}
	return writeJSON(w, http.StatusOK, list)
}

func (s *server) getModel(w http.ResponseWriter, r *http.Request) error {
	if r.PathValue("id") == "" {
		return s.listModels(w, r)
	}
	at, err := s.find(r.PathValue("id"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, s.describe(s.Models[at]))
}

// load puts a model on the cluster.
func (s *server) load(ctx context.Context, open runner.Opener) (*runner.Runner, error) {
	files, err := open(ctx)
	if err != nil {
		return nil, err
	}
	opts := s.Loading
	opts.Limits.Steer, opts.Queue, opts.Logger = true, s.Queue, s.Logger
	r, err := runner.New(files, opts)
	if err != nil {
		return nil, err
	}
	if err := r.Load(ctx, s.Cluster); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}
