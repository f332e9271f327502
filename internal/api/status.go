package api

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/internal/llm/runner"
)

// status is what the page shows. Every user may read it, so it has nothing of any request's.
type status struct {
	Time      time.Time        `json:"time"`
	Uptime    float64          `json:"uptime_seconds"`
	Workers   []cluster.Worker `json:"workers"`
	Events    []cluster.Event  `json:"events"`
	Models    []modelStatus    `json:"models"`
	Transfers []Transfer       `json:"transfers"`
}

// Transfer is a download, or a worker's weights on their way.
type Transfer struct {
	Name  string `json:"name"`
	Done  int64  `json:"done_bytes"`
	Total int64  `json:"total_bytes"`
}

// To the pool, a model that has lost a worker is still ready. These states say more.
const (
	interrupted pool.State = "interrupted" // its next request will move it
	recovering  pool.State = "recovering"  // it is being moved
)

type modelStatus struct {
	ID    string     `json:"id"`
	State pool.State `json:"state"`
	Error string     `json:"error,omitempty"`

	// These are known once it is downloaded.
	Kind         string `json:"kind,omitempty"`
	Architecture string `json:"architecture,omitempty"`
	ReadsImages  bool   `json:"reads_images"`

	// These are known while it is loaded.
	Layers      int64        `json:"layers,omitempty"`
	Context     int          `json:"context,omitempty"`
	CacheTokens int          `json:"cache_tokens,omitempty"` // of each copy
	Copies      []copyStatus `json:"copies,omitempty"`
	layout
	EncoderParts []part `json:"encoder_parts,omitempty"` // of a model that reads images

	Active          int   `json:"active"`
	Waiting         int   `json:"waiting"`
	PromptTokens    int64 `json:"computed_prompt_tokens"`
	GeneratedTokens int64 `json:"generated_tokens"`
	Recoveries      int64 `json:"recoveries"`
	Moves           int64 `json:"moves"`

	Move *cluster.Move `json:"move,omitempty"` // while one is in progress
}

// copyStatus is the sequences in one copy of a model.
type copyStatus struct {
	Active  int `json:"active"`
	Waiting int `json:"waiting"`
}

func (s *server) status(w http.ResponseWriter, r *http.Request) error {
	workers, err := s.roll.call(r.Context(), s.Cluster)
	if err != nil {
		return err
	}
	now := status{
		Time: time.Now(), Uptime: time.Since(s.started).Seconds(), Workers: workers,
		Events: append([]cluster.Event{}, s.Cluster.Events()...), Transfers: []Transfer{},
	}
	leaving := slices.ContainsFunc(workers, func(w cluster.Worker) bool { return w.Draining })
	offered := s.offered()
	for at, m := range s.statuses() {
		if !m.Loaded && !slices.Contains(offered, at) {
			continue
		}
		d := describeModel(m, leaving)
		if f, err := s.factsOf(r.Context(), at); err == nil { // else its load will say what is wrong
			d.Kind, d.Architecture, d.ReadsImages = f.kind.name, f.architecture, f.readsImages
		}
		now.Models = append(now.Models, d)
	}
	if s.Transfers != nil {
		now.Transfers = append(now.Transfers, s.Transfers()...)
	}
	for _, worker := range workers {
		for _, d := range worker.Devices {
			trimScratch(now.Models, worker.Name, d)
		}
	}
	return writeJSON(w, http.StatusOK, now)
}

// describeModel is told if a worker is leaving, since that moves even an idle model.
func describeModel(m pool.Status[*runner.Runner], leaving bool) modelStatus {
	d := modelStatus{ID: m.Name, State: m.State, Waiting: m.Waiting, layout: layout{Parts: []part{}, Links: []link{}}}
	if m.Failure != nil {
		d.Error = m.Failure.Error()
	}
	if !m.Loaded {
		return d
	}
	model, stats, copies := m.Instance, m.Instance.Stats(), m.Instance.Copies()
	for _, c := range copies {
		d.Copies = append(d.Copies, copyStatus{c.Running, c.Waiting})
		d.Move, d.Moves = cmp.Or(d.Move, c.Program.Moving()), d.Moves+c.Program.Stats().Moves
	}
	d.Layers, d.Context, d.layout = model.Model.Config.Layers, model.Network.Limits.Context, layoutOfCopies(copies)
	d.PromptTokens, d.GeneratedTokens, d.Recoveries = stats.PromptTokens, stats.GeneratedTokens, model.Recoveries()
	if model.EncoderProgram != nil {
		d.EncoderParts = layoutOf(model.EncoderProgram).Parts
	}
	if model.Network.Embeds() {
		d.Active = m.Leases
	} else {
		d.Active, d.CacheTokens = stats.Running, model.Network.Limits.CacheTokens
		d.Waiting += stats.Waiting
	}
	if down, lost := copies[0].Program.Interrupted(); down && len(copies) == 1 && m.State == pool.Ready {
		if d.State = interrupted; m.Leases > 0 || leaving && len(lost) == 0 {
			d.State = recovering
		}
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
	events := c.Events()
	if time.Since(r.taken) > freshFor || len(events) > 0 && events[len(events)-1].Time.After(r.taken) {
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
