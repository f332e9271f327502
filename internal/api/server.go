// Package api serves models on a cluster over OpenAI's HTTP API.
//
// A request is parsed by package openai, takes a lease on its model from package
// pool, and becomes a job, whose choices the model's engine generates. A job never
// waits for its client: what the client has not yet read is kept for it.
package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sync/semaphore"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/page"
	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/internal/llm/runner"
)

const (
	maxConnections = 4096
	maxHeaderBytes = 64 << 10
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
)

// Model is a model that requests may name.
type Model struct {
	ID    string
	Alias string // another name that it answers to
	Open  runner.Opener
}

// Config describes a server.
type Config struct {
	Cluster *cluster.Cluster
	Models  []Model // the first answers requests that name none
	Loading runner.Options
	Queue   int // what the engines that Loading starts were given
	// IdleUnload is how long a model stays loaded without use; 0 is for ever.
	IdleUnload time.Duration
	// Grace is how long requests in progress may go on once the server is told to stop.
	Grace time.Duration

	Key   string
	Hosts []string // names that a server with no key answers to, besides localhost

	// Transfers, if set, lists the downloads and loads in progress.
	Transfers func() []Transfer
	Logger    *slog.Logger
}

type lease = pool.Lease[*runner.Runner]

type server struct {
	Config
	guard     guard
	pool      *pool.Pool[*runner.Runner]
	metrics   *metrics
	started   time.Time
	roll      roll
	room      *semaphore.Weighted // for the bytes of bodies that are arriving
	imageRoom *semaphore.Weighted // for those of images, until their requests end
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
	s := &server{Config: cfg, guard: guard{key: cfg.Key, hosts: cfg.Hosts}, started: time.Now(), room: semaphore.NewWeighted(maxArrivingBytes)}
	s.imageRoom = semaphore.NewWeighted(maxHeldImageBytes)
	s.Loading.Logger = cfg.Logger
	var sources []pool.Source[*runner.Runner]
	for _, m := range cfg.Models {
		sources = append(sources, pool.Source[*runner.Runner]{Name: m.ID, Load: func(ctx context.Context) (*runner.Runner, error) {
			return s.load(ctx, m.Open)
		}})
	}
	s.pool = pool.New(sources, pool.Options{Idle: cfg.IdleUnload, MaxUsers: s.capacity(), Logger: cfg.Logger})
	s.metrics = newMetrics(s.pool)
	return s
}

// capacity is how many sequences a model takes, running and queued.
func (s *server) capacity() int { return s.Loading.Limits.Sequences + s.Queue }

// A handler returns an error only if it has written nothing.
type handler func(w http.ResponseWriter, r *http.Request) error

func (s *server) routes() http.Handler {
	mux := http.NewServeMux()
	for _, route := range []struct {
		method, path string
		serve        handler
	}{
		{http.MethodPost, "/v1/chat/completions", s.chat},
		{http.MethodPost, "/v1/completions", s.complete},
		{http.MethodPost, "/v1/embeddings", s.embed},
		{http.MethodPost, "/v1/rerank", s.rerank},
		{http.MethodGet, "/v1/models", s.listModels},
		{http.MethodGet, "/v1/models/{id...}", s.getModel},
		// llama-server answers at these too, so some clients use them.
		{http.MethodPost, "/chat/completions", s.chat},
		{http.MethodGet, "/models", s.listModels},
		{http.MethodPost, "/rerank", s.rerank},
		{http.MethodPost, "/reranking", s.rerank},
		{http.MethodPost, "/v1/reranking", s.rerank},
		{http.MethodGet, "/status", s.status},
		{http.MethodGet, "/metrics", s.metrics.serve},
	} {
		mux.Handle(route.path, s.guarded(route.path, only(route.method, route.serve)))
	}
	mux.Handle("/", s.guarded("other", notFound))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		s.pool.Status() // takes the pool's lock, so a server that is stuck does not pass
		fmt.Fprintln(w, "ok")
	})
	page.Register(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func (s *server) guarded(route string, serve handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if s.Key != "" && allowOtherSites(w, r) {
			return
		}
		status, err := http.StatusOK, s.guard.check(r)
		if err == nil {
			err = serve(w, r)
		}
		if err != nil {
			failure := s.explain(r.Context(), err)
			status = failure.Status
			writeError(w, failure)
		}
		s.metrics.count(route, status)
	}
}

func only(method string, serve handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet) {
			w.Header().Set("Allow", method)
			return openai.NewError(http.StatusMethodNotAllowed, "method_not_allowed", "this endpoint takes only "+method)
		}
		return serve(w, r)
	}
}

func notFound(_ http.ResponseWriter, r *http.Request) error {
	return openai.NewError(http.StatusNotFound, "unknown_url", fmt.Sprintf(
		"there is nothing at %q: the endpoints are /v1/chat/completions, /v1/completions, /v1/embeddings, /v1/rerank and /v1/models", openai.Excerpt(r.URL.Path)))
}
