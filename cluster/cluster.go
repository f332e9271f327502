package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker/local"
	"github.com/weft/weft/internal/worker/store"
	"github.com/weft/weft/rpc"
)

var (
	// ErrClosed is returned by a cluster or a program that has been closed.
	ErrClosed = errors.New("the cluster or program is closed")
	// ErrNoWorkers is matched by the error of a plan for a cluster whose workers have all gone.
	ErrNoWorkers = errors.New("no worker is left")
	// ErrTooFewWorkers is matched by the error of a program that lost a worker, and
	// has waited in vain for another.
	ErrTooFewWorkers = errors.New("the rest cannot take over")
)

// Cluster is a connection to a set of workers. It is safe for concurrent use.
type Cluster struct {
	cfg      Config
	log      *slog.Logger
	memo     *store.Memo
	roster   *roster
	children local.Group

	ctx   context.Context // ends at Close
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup

	// placing is held from reading free memory until a plan has taken its share.
	placing      *placingTurn
	firstLayouts firstLayouts
	copies       copyRegistry
	mirrors      mirrorSet
}

// Local starts n worker processes on this machine and spreads over all of them.
// See [LocalWorkers].
func Local(ctx context.Context, n int) (*Cluster, error) {
	return Join(ctx, Config{Local: LocalWorkers{Count: n}})
}

// Join connects to workers, or starts those of [Config.Local]. The context bounds
// only that.
func Join(ctx context.Context, cfg Config) (_ *Cluster, err error) {
	if (len(cfg.Join) > 0) == (cfg.Local.Count != 0) {
		return nil, errors.New("give either a worker's address to join, or a number of local workers to start")
	}
	if cfg.Timeout = cmp.Or(cfg.Timeout, DefaultTimeout); cfg.Timeout < 2*protocol.BeatInterval {
		return nil, fmt.Errorf("a timeout of %s is too short: it must be %s or more", cfg.Timeout, 2*protocol.BeatInterval)
	}
	c := &Cluster{cfg: cfg, log: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)), memo: store.NewMemo(cfg.CacheDir), placing: newPlacingTurn()}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	c.roster = newRoster(c)
	defer func() {
		if err != nil {
			_ = c.Close() // the first error is the one to tell
		}
	}()
	if cfg.Local.Count != 0 {
		if err := c.startLocal(ctx); err != nil {
			return nil, err
		}
	}
	if err := c.roster.gather(ctx); err != nil {
		return nil, err
	}
	c.tasks.Go(c.roster.maintain)
	return c, nil
}

// Close frees all that the cluster's programs hold, and stops any local workers.
func (c *Cluster) Close() error {
	c.stop(ErrClosed)
	c.tasks.Wait()
	c.children.Stop()
	return nil
}

// startLocal starts the local workers under a key that only they are given, and
// makes them the ones to join.
func (c *Cluster) startLocal(ctx context.Context) (err error) {
	c.cfg.Key, c.cfg.Spread, c.cfg.Wait = rpc.NewKey(), true, 0
	w := c.cfg.Local
	c.children, err = local.Start(ctx, w.Count, local.Spec{
		Key: c.cfg.Key, Threads: w.Threads, Memory: w.Memory, Devices: w.Devices, GGMLServer: w.GGMLServer,
		CacheDir: c.cfg.CacheDir, Notices: c.log.Enabled(ctx, slog.LevelInfo),
	})
	c.cfg.Join = c.children.Addresses()
	return err
}
