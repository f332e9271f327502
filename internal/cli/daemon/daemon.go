// Package daemon is the worker's command line.
package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/cli/doctor"
	"github.com/weft/weft/internal/cli/service"
	"github.com/weft/weft/internal/ggml/server"
	"github.com/weft/weft/internal/net/pair"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/internal/worker/monitor"
	"github.com/weft/weft/internal/worker/store"
)

// Main runs the worker and returns its exit status. It offers own after the
// devices that --devices names.
func Main(own ...worker.Opener) int {
	server.RunShim()
	root := cli.Command(&cobra.Command{
		Use:   "worker",
		Short: "Offer this machine's processors and memory to a weft cluster",
		Long: "Offer this machine's processors and memory to a weft cluster. To join one, paste the line that\n" +
			"`coordinator run --invite` prints on another machine. After that, no flag is needed.",
	}, func(ctx context.Context, s *cli.Worker, _ []string) error { return serve(ctx, s, own) })
	root.AddCommand(cacheCommand(), healthCommand(), service.Worker())
	return cli.Main(root)
}

func serve(ctx context.Context, s *cli.Worker, own []worker.Opener) error {
	log := s.Logger(true)
	before := earlierRestarts()
	next, err := serveOnce(ctx, s, own, before, log)
	if again, allowed := before.With(time.Now()); err != nil && len(before) > 0 && allowed && ctx.Err() == nil {
		log.Error("the worker did not come back, and tries once more", "reason", err)
		next = again
		select {
		case <-time.After(resetPause):
		case <-ctx.Done():
		}
	}
	if next == nil || ctx.Err() != nil {
		return err
	}
	return restart(next)
}

// serveOnce returns the restarts for the next process, if the worker asks for one.
func serveOnce(ctx context.Context, s *cli.Worker, own []worker.Opener, before worker.Restarts, log *slog.Logger) (_ worker.Restarts, err error) {
	var admission *pair.Admission
	if s.Pair != "" {
		if admission, err = s.Redeem(ctx, s.Pair); err != nil {
			return nil, err
		}
	}
	if admission != nil {
		defer admission.Close()
		log.Info("paired: from now on, `worker` alone joins this cluster")
	}
	cfg, err := workerConfig(ctx, s, log)
	if err != nil {
		return nil, err
	}
	cfg.Devices = append(cfg.Devices, own...)
	broken := make(chan worker.Restarts, 1)
	cfg.Restarts, cfg.Restart = before, func(next worker.Restarts) { broken <- next }
	// The port is taken first, so that a worker that cannot have it never joins.
	var endpoints *monitor.Server
	if s.HTTP != "" {
		if endpoints, err = monitor.Listen(ctx, s.HTTP, cfg.Key, log); err != nil {
			return nil, fmt.Errorf("--http: %w", err)
		}
		defer endpoints.Close()
	}
	w, err := worker.Start(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if endpoints != nil {
		endpoints.Serve(w)
	}
	logStart(w, !cfg.Key.IsZero(), log)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	serving, stop := context.WithCancel(ctx)
	defer stop()
	if admission != nil {
		tasks.Go(func() { admission.Confirm(w.Address().String()) })
	}
	tasks.Go(func() { keepInTouch(serving, s.Membership, w, cfg.Key, log) })
	select {
	case next := <-broken:
		closeSoon(w)
		return next, nil
	case <-ctx.Done():
	}
	log.Info("draining: clients are moving their work; interrupt again to stop at once")
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.DrainTimeout)
	defer cancel()
	w.Drain(grace)
	if endpoints != nil {
		endpoints.Close() // before the devices that it reads
	}
	return nil, w.Close()
}

func logStart(w *worker.Worker, hasKey bool, log *slog.Logger) {
	for _, d := range w.Devices() {
		log.Info("offering a device", "device", d.Info.Name, "model", d.Info.Description, "tier", d.Info.Tier,
			"free", cli.Size(d.Info.FreeMemory), "reads", cli.Size(int64(d.Bandwidth))+"/s")
	}
	if port, err := w.Port(); err == nil && doctor.SmallBuffers(port) {
		log.Warn("small UDP buffers will slow loading", "receive", cli.Size(int64(port.ReceiveBuffer)),
			"send", cli.Size(int64(port.SendBuffer)), "fix", doctor.BufferFix(port.System))
	}
	log.Info("ready", "name", w.Name(), "address", w.Address().String(), "key", hasKey)
}

func workerConfig(ctx context.Context, s *cli.Worker, log *slog.Logger) (cfg worker.Config, err error) {
	cfg = worker.Config{
		Name: s.Name, Advertise: s.Advertise, Join: s.Join,
		Memory: int64(s.Memory), ModelsDir: s.ModelsDir, CacheDir: s.Dir(), Logger: log,
	}
	known, err := s.Known()
	if err != nil {
		return cfg, err
	}
	cfg.Key, cfg.Known, cfg.Listen = known.Key, known.Addresses, s.ListenAddress(known.Key)
	if s.ModelsDir != "" {
		if _, err := os.ReadDir(s.ModelsDir); err != nil {
			return cfg, fmt.Errorf("--models-dir: %w", err)
		}
	}
	offering := worker.Offering{Devices: s.Devices, Threads: s.Threads, GGMLServer: s.GGMLServer, CacheDir: s.Dir()}
	if cfg.Devices, err = offering.Openers(ctx, log); err != nil {
		return cfg, err
	}
	// A worker is still of use without a cache.
	if cfg.Cache, err = store.OpenSized(s.Dir(), (*int64)(s.CacheSize)); err != nil {
		log.Warn("weights will not be cached", "reason", err)
	}
	return cfg, nil
}
