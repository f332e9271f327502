// Package daemon is the worker's command line.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/store"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/rpc"
)

// Main runs the worker and returns its exit status.
func Main() int {
	root := cli.Command(&cobra.Command{
		Use:   "worker",
		Short: "Offer this machine's processors and memory to a weft cluster",
	}, serve)
	root.AddCommand(cacheCommand())
	return cli.Main(root)
}

func serve(ctx context.Context, s *cli.Worker, _ []string) error {
	log := s.Logger(true)
	cfg, err := workerConfig(s, log)
	if err != nil {
		return err
	}
	w, err := worker.Start(ctx, cfg)
	if err != nil {
		return err
	}
	for _, d := range w.Devices() {
		log.Info("offering a device", "device", d.Info.Name, "model", d.Info.Description, "tier", d.Info.Tier,
			"free", cli.Size(d.Info.FreeMemory), "reads", cli.Size(int64(d.Bandwidth))+"/s")
	}
	log.Info("ready", "name", w.Name(), "address", w.Address().String(), "key", !cfg.Key.IsZero())
	<-ctx.Done()
	log.Info("draining: clients are moving their work; interrupt again to stop at once")
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.DrainTimeout)
	defer cancel()
	w.Drain(grace)
	return w.Close()
}

func workerConfig(s *cli.Worker, log *slog.Logger) (cfg worker.Config, err error) {
	cfg = worker.Config{
		Name: s.Name, Listen: s.Listen, Advertise: s.Advertise, Join: s.Join,
		Memory: int64(s.Memory), ModelsDir: s.ModelsDir, Logger: log,
	}
	if cfg.Key, err = s.Key(); err != nil {
		return cfg, err
	}
	if cfg.Listen == "" {
		if cfg.Listen = ":" + strconv.Itoa(rpc.DefaultPort); cfg.Key.IsZero() {
			cfg.Listen = "127.0.0.1" + cfg.Listen
		}
	}
	if s.ModelsDir != "" {
		if _, err := os.ReadDir(s.ModelsDir); err != nil {
			return cfg, fmt.Errorf("--models-dir: %w", err)
		}
	}
	if cfg.Devices, err = worker.Offer(s.Devices, s.Threads, log); err != nil {
		return cfg, err
	}
	// A worker is still of use without a cache.
	if cfg.Cache, err = openCache(s.Cache, int64(s.CacheSize)); err != nil {
		log.Warn("weights will not be cached", "reason", err)
	}
	return cfg, nil
}

func openCache(s cli.Cache, capBytes int64) (*store.Store, error) {
	if s.Dir() == "" {
		return nil, errors.New("this user has no cache folder: name one with --cache-dir")
	}
	return store.Open(s.Dir(), capBytes)
}
