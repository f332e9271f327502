// Package api serves models on a cluster over HTTP, in several dialects.
//
// A dialect parses a body into the types of package request. That takes a lease on its
// model from package pool and becomes a job, whose events the dialect's writer sends. A
// job never waits for its client: what the client has not yet read is kept for it.
package api

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/api/keys"
	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/internal/api/responses"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/user"
)

const (
	maxConnections = 4096
	maxHeaderBytes = 64 << 10
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	// defaultKeepAlive is also how long an error may take and still come as a status.
	defaultKeepAlive = 5 * time.Second
)

// Model is a model that requests may name.
type Model struct {
	ID    string
	Alias string // another name that it answers to
	// Patterns are further names, in which * stands for any text.
	Patterns []string
	// Is, if set, accepts further names of a discovered model. It must only compare.
	Is   func(name string) bool
	Open runner.Opener
	// OpenLocal is Open that never downloads, and returns ErrNotDownloaded instead. Nil is Open.
	OpenLocal runner.Opener
	// Altered is set if opening changes the weights that the files have.
	Altered bool
}

// Config describes a server.
type Config struct {
	Cluster *cluster.Cluster
	Models  []Model // the first answers requests that name none
	// Discover, if set, returns the further models to offer at this moment. Calls do not overlap.
	Discover func() []Model
	Loading  runner.Options
	Queue    int // what the engines that Loading starts were given
	// IdleUnload is how long a model stays loaded without use; 0 is for ever.
	IdleUnload time.Duration
	// Grace is how long requests in progress may go on once the server is told to stop.
	Grace time.Duration
	// KeepAlive is the longest silence of a stream; 0 is the default.
	KeepAlive time.Duration

	Keys  *keys.Ring // nil if clients need none
	Hosts []string   // names that a server with no key answers to, besides localhost
	// OwnerToken, if set, counts as a key, and is the only one that opens the routes of package owner.
	OwnerToken string

	// Transfers, if set, lists the downloads and loads in progress.
	Transfers func() []Transfer
	Logger    *slog.Logger
}

type lease = pool.Lease[*runner.Runner]

type server struct {
	Config
	guard     guard
	pool      *pool.Pool[*runner.Runner]
	patterns  []pattern
	catalog   catalog
	metrics   *metrics
	started   time.Time
	roll      roll
	room      *user.Quota // for the bytes of bodies that are arriving
	imageRoom *user.Quota // for those of images, until their requests end
	responses *responses.Store
}

// Serve answers on listener until ctx ends, and then unloads its models. The cluster stays open.
func Serve(ctx context.Context, listener net.Listener, cfg Config) error {
	s := newServer(cfg)
	defer s.pool.Close()
	// A worker measures its speed when first asked, which must not happen beside a request.
	if _, err := s.roll.call(ctx, cfg.Cluster); err != nil {
		return err
	}
	requests, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abort(pool.ErrClosed)
	web := &http.Server{
		Handler: limitBodyTime(s.routes(), bodyTimeout), BaseContext: func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelWarn),
	}
	ctx, stop := context.WithCancel(ctx)
	var stopping sync.WaitGroup
	if cfg.Keys != nil {
		stopping.Go(func() { cfg.Keys.Watch(ctx, cfg.Logger) })
	}
	stopping.Go(func() {
		<-ctx.Done()
		if !drain(web, cfg.Grace) {
			abort(pool.ErrClosed)
			drain(web, time.Second) // for the clients to be told
			_ = web.Close()
		}
	})
	err := web.Serve(netutil.LimitListener(listener, maxConnections))
	stop()
	stopping.Wait()
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func drain(web *http.Server, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return web.Shutdown(ctx) == nil
}

func newServer(cfg Config) *server {
	s := &server{Config: cfg, guard: guard{keys: cfg.Keys, hosts: cfg.Hosts, owner: cfg.OwnerToken}, started: time.Now(), room: user.NewQuota(maxArrivingBytes)}
	s.imageRoom = user.NewQuota(maxHeldImageBytes)
	s.responses = responses.NewStore(maxUserResponseBytes, maxResponseBytes)
	s.Loading.Logger, s.KeepAlive = cfg.Logger, cmp.Or(cfg.KeepAlive, defaultKeepAlive)
	s.Loading.Crowded = func() bool { return s.pool.Held() > 0 }
	s.patterns = patternsOf(cfg.Models)
	s.pool = pool.New[*runner.Runner](pool.Options{Idle: cfg.IdleUnload, MaxUsers: s.capacity(), Logger: cfg.Logger})
	var entries []entry
	for _, m := range cfg.Models {
		entries = s.enter(entries, m)
	}
	s.catalog.entries.Store(&entries)
	s.metrics = newMetrics(s.pool)
	return s
}

// capacity is how many sequences a model takes, running and queued.
func (s *server) capacity() int { return s.Loading.Limits.Sequences + s.Queue }
