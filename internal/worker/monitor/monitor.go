// Package monitor serves a worker's health and Prometheus metrics over HTTP.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/rpc"
)

// The endpoints.
const (
	HealthPath  = "/healthz"
	ReadyPath   = "/readyz"
	MetricsPath = "/metrics"
)

const (
	requestTimeout = 5 * time.Second
	maxConnections = 64
	maxHeaderBytes = 16 << 10
	maxScrapes     = 4
)

// Server is a TCP port for the endpoints.
type Server struct {
	listener net.Listener
	log      *slog.Logger
	http     *http.Server
	serving  sync.WaitGroup
}

// Listen opens the port. Like any other, it must be on loopback without a key.
func Listen(ctx context.Context, address string, key rpc.Key, log *slog.Logger) (*Server, error) {
	if _, _, err := split(address); err != nil {
		return nil, err
	}
	local, err := rpc.Resolve(ctx, address, key)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", local[0].String())
	if err != nil {
		return nil, err
	}
	return &Server{listener: netutil.LimitListener(listener, maxConnections), log: log, http: &http.Server{
		ReadTimeout: requestTimeout, WriteTimeout: 2 * requestTimeout, IdleTimeout: requestTimeout,
		MaxHeaderBytes: maxHeaderBytes, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}}, nil
}

func split(address string) (host, port string, err error) {
	if host, port, err = net.SplitHostPort(address); err != nil {
		err = fmt.Errorf("%q is not an address: write host:port, such as 127.0.0.1:7421", address)
	}
	return host, port, err
}

// Address is where the port is bound.
func (s *Server) Address() string { return s.listener.Addr().String() }

// Serve answers for w in the background, until Close.
func (s *Server) Serve(w *worker.Worker) {
	s.http.Handler = routes(w)
	s.log.Info("serving health and metrics", "address", s.Address())
	s.serving.Go(func() {
		if err := s.http.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("health and metrics are no longer served", "error", err)
		}
	})
}

func routes(w *worker.Worker) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+HealthPath, func(out http.ResponseWriter, _ *http.Request) {
		w.Stats() // takes the worker's locks, so one that is stuck does not pass
		fmt.Fprintln(out, "ok")
	})
	mux.HandleFunc("GET "+ReadyPath, func(out http.ResponseWriter, _ *http.Request) {
		if w.Stats().Draining {
			http.Error(out, "draining", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(out, "ok")
	})
	mux.Handle("GET "+MetricsPath, promhttp.HandlerFor(newRegistry(w), promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	return mux
}

// Close frees the port, once the requests in hand are answered. It may be repeated.
func (s *Server) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
	_ = s.listener.Close() // still open if Serve was never called
	s.serving.Wait()
}

// Check asks for an endpoint of the worker that was told to listen at address.
func Check(ctx context.Context, address, path string) error {
	host, port, err := split(address)
	if err != nil {
		return err
	}
	if ip, err := netip.ParseAddr(host); host == "" || err == nil && ip.IsUnspecified() {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return err
	}
	// The default transport would send this to a proxy that the environment names.
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: requestTimeout}
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("the worker does not answer: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", request.URL, response.Status)
	}
	return nil
}
