package api

import (
	"net/http"
	"path/filepath"
	"slices"

	"github.com/weft/weft/internal/api/owner"
	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/internal/api/request"
)

func init() {
	register(dialect{writeError: writeOpenAIError, routes: []route{
		{http.MethodGet, owner.ModelsRoute, ownerOnly((*server).ownerModels)},
		{http.MethodPost, owner.UnloadRoute, ownerOnly((*server).ownerUnload)},
		{http.MethodPost, owner.RescanRoute, ownerOnly((*server).ownerRescan)},
	}})
}

func ownerOnly(serve handler) handler {
	return func(s *server, w http.ResponseWriter, r *http.Request) error {
		if !s.guard.isOwner(r) {
			return request.NewError(http.StatusForbidden, "not_owner", "this route is for the commands of the user who started the server")
		}
		return serve(s, w, r)
	}
}

func (s *server) ownerModels(w http.ResponseWriter, _ *http.Request) error {
	list := []owner.Model{}
	for at, status := range s.statuses() {
		if !status.Loaded {
			continue
		}
		r := status.Instance
		path, err := filepath.Abs(r.Model.Path)
		if err != nil {
			return err
		}
		plan := r.Program().Plan()
		var workers []string
		for _, part := range plan.Parts {
			if !slices.Contains(workers, part.Device.Worker) {
				workers = append(workers, part.Device.Worker)
			}
		}
		list = append(list, owner.Model{
			ID: status.Name, Path: path, Altered: s.model(at).Altered, Kind: kindOf(r.Network).name, ReadsImages: r.NoImages == nil,
			Context: r.Network.Limits.Context, Bytes: bytesOf(r), GPUShare: acceleratedShare(plan), Workers: workers,
			Requests: status.Leases, Stopping: status.State == pool.Unloading, Expires: status.Expires.UTC(),
		})
	}
	return writeJSON(w, http.StatusOK, list)
}

func (s *server) ownerUnload(w http.ResponseWriter, r *http.Request) error {
	id := r.URL.Query().Get("model")
	at := slices.IndexFunc(s.entries(), func(e entry) bool { return e.ID == id })
	if at < 0 {
		return request.NewError(http.StatusNotFound, "model_not_found", "no model has that id")
	}
	s.pool.Unload(r.Context(), at, "its owner stopped it")
	return writeJSON(w, http.StatusOK, struct{}{})
}

func (s *server) ownerRescan(w http.ResponseWriter, r *http.Request) error {
	s.rescan(0)
	at := s.named(r.URL.Query().Get("model"))
	if at >= 0 {
		s.model(at).header.forget() // it may have been updated
	}
	return writeJSON(w, http.StatusOK, at >= 0 && !s.model(at).withdrawn)
}
