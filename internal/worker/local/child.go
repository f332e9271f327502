package local

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"time"

	"github.com/weft/weft/internal/ggml/server"
	"github.com/weft/weft/internal/worker"
)

func init() {
	if os.Getenv(marker) != "" {
		os.Exit(serve())
	}
}

// serve is the child's whole life.
func serve() int {
	server.RunShim()
	// Ctrl-C reaches the whole process group, and is the parent's to answer.
	signal.Ignore(os.Interrupt)
	var g greeting
	w, err := start()
	if err != nil {
		g.Error = err.Error()
	} else {
		g.Address = w.Address().String()
	}
	if err := json.NewEncoder(os.Stdout).Encode(g); err != nil || g.Error != "" {
		return 1
	}
	_, _ = io.Copy(io.Discard, os.Stdin) // any end of it is the parent's
	if members := w.Members(); members != nil {
		_ = members.Close() // so that no coordinator waits for it
	}
	return 0
}

func start() (*worker.Worker, error) {
	var spec Spec
	if err := json.NewDecoder(os.Stdin).Decode(&spec); err != nil {
		return nil, err
	}
	logFrom := func(level slog.Level) *slog.Logger {
		return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level})).With("worker", spec.label())
	}
	log, notices := logFrom(slog.LevelError), logFrom(slog.LevelError)
	if spec.Notices {
		notices = logFrom(slog.LevelInfo)
	}
	offering := worker.Offering{Devices: spec.Devices, Threads: spec.Threads, GGMLServer: spec.GGMLServer, CacheDir: spec.CacheDir, Brief: true}
	offered, err := offering.Openers(context.Background(), notices)
	if err != nil {
		return nil, err
	}
	cfg := worker.Config{
		Name: spec.Name, Key: spec.Key, Logger: log,
		Devices: offered, Memory: spec.Memory, Sharers: spec.Sharers, CacheDir: spec.CacheDir,
		Restarts: spec.Restarts, Restart: func(next worker.Restarts) {
			_ = json.NewEncoder(os.Stdout).Encode(farewell{next}) // without a parent there is nothing to do
			os.Exit(1)
		},
	}
	if spec.Member != nil {
		return spec.Member.start(cfg, notices)
	}
	// Its one client cannot vanish unnoticed, but may be stopped in a debugger.
	cfg.Listen, cfg.Private, cfg.LeaseTimeout = spec.Listen, true, 24*time.Hour
	return worker.Start(context.Background(), cfg)
}
