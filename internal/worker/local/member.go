package local

import (
	"context"
	"log/slog"
	"time"

	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/internal/worker/store"
)

// leaveTimeout is how long a member has to tell the others that it is leaving.
const leaveTimeout = 2 * time.Second

// Member makes a worker a member of a cluster, as the worker program is, and not a
// private one. Its fields are that program's settings.
type Member struct {
	Listen, Advertise, ModelsDir string
	Known                        []string
	MDNS                         bool
	CacheSize                    *int64
}

// StartMember starts one worker, whose Spec has a Member.
func StartMember(ctx context.Context, spec Spec) (Group, error) {
	c, err := spawn(ctx, spec)
	if err != nil {
		return nil, err
	}
	return Group{c}, nil
}

func (m *Member) start(cfg worker.Config, notices *slog.Logger) (w *worker.Worker, err error) {
	cfg.Listen, cfg.Advertise, cfg.Known, cfg.ModelsDir = m.Listen, m.Advertise, m.Known, m.ModelsDir
	if cfg.Cache, err = store.OpenSized(cfg.CacheDir, m.CacheSize); err != nil {
		notices.Warn("weights will not be cached", "reason", err)
	}
	if w, err = worker.Start(context.Background(), cfg); err == nil && m.MDNS {
		// It ends with the process. If it fails, the coordinator still knows this worker.
		go func() { _ = w.Members().Discover(context.Background()) }()
	}
	return w, err
}
