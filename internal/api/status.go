package api

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/internal/llm/runner"
)

// status is what the page shows.
type status struct {
	Uptime    float64          `json:"uptime_seconds"`
	Workers   []cluster.Worker `json:"workers"`
	Models    []modelStatus    `json:"models"`
	Transfers []Transfer       `json:"transfers"`
}

// Transfer is a download, or a worker's weights on their way.
type Transfer struct {
	Name  string `json:"name"`
	Done  int64  `json:"done_bytes"`
	Total int64  `json:"total_bytes"`
}

type modelStatus struct {
	ID    string     `json:"id"`
	State pool.State `json:"state"`
	Error string     `json:"error,omitempty"`

	// These are known while it is loaded.
	Kind         string `json:"kind,omitempty"`
	Architecture string `json:"architecture,omitempty"`
	Layers       int64  `json:"layers,omitempty"`
	Context      int    `json:"context,omitempty"`
	CacheTokens  int    `json:"cache_tokens,omitempty"`
	layout
	EncoderParts []part `json:"encoder_parts,omitempty"` // of a model that reads images

	Active          int   `json:"active"`
	Waiting         int   `json:"waiting"`
	PromptTokens    int64 `json:"computed_prompt_tokens"`
	GeneratedTokens int64 `json:"generated_tokens"`
	Recoveries      int64 `json:"recoveries"`
}

func (s *server) status(w http.ResponseWriter, r *http.Request) error {
	workers, err := s.roll.call(r.Context(), s.Cluster)
	if err != nil {
		return err
	}
	now := status{Uptime: time.Since(s.started).Seconds(), Workers: workers, Transfers: []Transfer{}}
	for _, m := range s.pool.Status() {
		now.Models = append(now.Models, describeModel(m))
		if m.State == pool.Loading && s.Transfers != nil {
			now.Transfers = append(now.Transfers[:0], s.Transfers()...)
		}
	}
	return writeJSON(w, http.StatusOK, now)
}

func describeModel(m pool.Status[*runner.Runner]) modelStatus {
	d := modelStatus{ID: m.Name, State: m.State, Waiting: m.Waiting, layout: layout{Parts: []part{}, Links: []link{}}}
	if m.Failure != nil {
		d.Error = m.Failure.Error()
	}
	if !m.Loaded {
		return d
	}
	model, stats := m.Instance, m.Instance.Stats()
	d.Architecture, d.Layers, d.Context, d.layout = model.Model.Arch, model.Model.Config.Layers, model.Network.Limits.Context, layoutOf(model.Program)
	d.PromptTokens, d.GeneratedTokens, d.Recoveries = stats.PromptTokens, stats.GeneratedTokens, model.Program.Stats().Recoveries
	if model.EncoderProgram != nil {
		d.EncoderParts = layoutOf(model.EncoderProgram).Parts
	}
	if d.Kind = kindOf(model.Network).name; model.Network.Embeds() {
		d.Active = m.Leases
	} else {
		d.Active, d.CacheTokens = stats.Running, model.Network.Limits.CacheTokens
		d.Waiting += stats.Waiting
	}
	return d
}

// roll asks the workers about themselves, no more often for many open pages than for one.
type roll struct {
	mu      sync.Mutex
	taken   time.Time
	workers []cluster.Worker
}

func (r *roll) call(ctx context.Context, c *cluster.Cluster) ([]cluster.Worker, error) {
	const freshFor = 500 * time.Millisecond
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.taken) > freshFor {
		workers, err := c.Workers(ctx)
		if err != nil {
			return nil, err
		}
		for _, w := range workers {
			for i := range w.Devices {
				w.Devices[i].Ops = nil // long, and of no use to the page
			}
		}
		r.workers, r.taken = append([]cluster.Worker{}, workers...), time.Now()
	}
	return r.workers, nil
}
