package api

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/weft/weft/internal/api/page"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/user"
)

// dialect is one API's routes, and its form of errors.
type dialect struct {
	routes []route
	// prefixes end in a slash. A path under one that no route has gets this dialect's 404.
	prefixes []string
	// header, if set, marks the requests for which these routes replace another dialect's.
	header     string
	writeError func(http.ResponseWriter, *request.Error) error
}

type route struct {
	method, path string
	serve        handler
}

// A handler returns an error only if it has written nothing.
type handler func(s *server, w http.ResponseWriter, r *http.Request) error

// dialects starts with weft's own routes.
var dialects = []dialect{{writeError: writeOpenAIError, routes: []route{
	{http.MethodGet, "/status", (*server).status},
	{http.MethodGet, "/metrics", (*server).serveMetrics},
}}}

// register is called by the init function in each dialect's file.
func register(d dialect) { dialects = append(dialects, d) }

func (s *server) routes() http.Handler {
	mux, byHeader := http.NewServeMux(), map[string]*http.ServeMux{}
	for _, d := range dialects {
		mux := mux
		if d.header != "" {
			mux = http.NewServeMux()
			byHeader[d.header] = mux
		}
		paths := map[string]methods{}
		for _, route := range d.routes {
			if paths[route.path] == nil {
				paths[route.path] = methods{}
			}
			paths[route.path][route.method] = route.serve
		}
		for path, m := range paths {
			mux.Handle(path, s.guarded(d, path, m.serve))
		}
		for _, prefix := range d.prefixes {
			mux.Handle(prefix, s.guarded(d, "other", d.notFound))
		}
	}
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		s.pool.Status() // takes the pool's lock, so a server that is stuck does not pass
		fmt.Fprintln(w, "ok")
	})
	for _, path := range []string{"GET /health", "GET /v1/health"} {
		mux.HandleFunc(path, s.llamaHealth)
	}
	page.Register(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		for header, own := range byHeader {
			if _, pattern := own.Handler(r); pattern != "" && r.Header.Get(header) != "" {
				own.ServeHTTP(w, r)
				return
			}
		}
		mux.ServeHTTP(w, r)
	})
}

func (s *server) guarded(d dialect, route string, serve handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if s.Keys != nil && allowOtherSites(w, r) {
			return
		}
		holder, err := s.guard.check(r)
		ctx, tokens := runner.WithMeter(user.With(r.Context(), holder.ID))
		count, status := s.counter(route, holder.ID, tokens), http.StatusOK
		if err == nil {
			err = serve(s, w, r.WithContext(ctx))
		}
		if err != nil {
			failure := s.explain(r.Context(), err)
			switch status = failure.Status; status {
			case http.StatusTooManyRequests:
				w.Header().Set("Retry-After", "1")
			case http.StatusUnauthorized:
				w.Header().Set("WWW-Authenticate", "Bearer")
			}
			_ = d.writeError(w, failure) // strings always encode
		}
		count(status)
	}
}

// methods is the handlers of one path.
type methods map[string]handler

func (m methods) serve(s *server, w http.ResponseWriter, r *http.Request) error {
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	if serve, ok := m[method]; ok {
		return serve(s, w, r)
	}
	allowed := strings.Join(slices.Sorted(maps.Keys(m)), ", ")
	w.Header().Set("Allow", allowed)
	return request.NewError(http.StatusMethodNotAllowed, "method_not_allowed", "this endpoint takes only "+allowed)
}

func (d dialect) notFound(_ *server, _ http.ResponseWriter, r *http.Request) error {
	var paths []string
	for _, route := range d.routes {
		paths = append(paths, route.path)
	}
	return request.NewError(http.StatusNotFound, "unknown_url", fmt.Sprintf(
		"there is nothing at %q: try %s", request.Excerpt(r.URL.Path), strings.Join(slices.Compact(paths), ", ")))
}
