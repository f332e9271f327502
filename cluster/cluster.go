package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/local"
	"github.com/weft/weft/internal/protocol"
	"github.com/weft/weft/internal/store"
	"github.com/weft/weft/split"
)

// ErrClosed is returned by a cluster or a program that has been closed.
var ErrClosed = errors.New("the cluster or program is closed")

// Cluster is a connection to a set of workers. It is safe for concurrent use.
type Cluster struct {
	cfg      Config
	log      *slog.Logger
	memo     *store.Memo
	roster   *roster
	children []*local.Process

	ctx   context.Context // ends at Close
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup

	// placing is held from reading free memory until a plan has taken its share.
	placing turn
}

// Local starts n worker processes on this machine and spreads over all of them.
func Local(ctx context.Context, n int) (*Cluster, error) {
	return Join(ctx, Config{Local: LocalWorkers{Count: n}})
}

// Join connects to workers. The context bounds only that.
func Join(ctx context.Context, cfg Config) (_ *Cluster, err error) {
	if (len(cfg.Join) > 0) == (cfg.Local.Count != 0) {
		return nil, errors.New("give either a worker's address to join, or a number of local workers to start")
	}
	if cfg.Timeout = cmp.Or(cfg.Timeout, DefaultTimeout); cfg.Timeout < 2*protocol.BeatInterval {
		return nil, fmt.Errorf("a timeout of %s is too short: it must be %s or more", cfg.Timeout, 2*protocol.BeatInterval)
	}
	c := &Cluster{cfg: cfg, log: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)), memo: store.NewMemo(cfg.CacheDir), placing: newTurn()}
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
	c.stopLocal()
	return nil
}

// Worker is what a worker advertises.
type Worker struct {
	Name     string   `json:"name"`
	Address  string   `json:"address"`
	Release  string   `json:"release"`
	Draining bool     `json:"draining"`
	Devices  []Device `json:"devices"`
}

// Device is a worker's device. Its memory is what the worker's limit allows.
type Device struct {
	devices.Info
	// Bandwidth is the weight bytes that it read in a second, multiplying one row.
	Bandwidth float64 `json:"bytes_per_second"`
	// Operations is the arithmetic that it did in a second, multiplying many rows.
	Operations float64 `json:"operations_per_second"`
	// MemoryLimit and MultiplyLimit are the same two figures for loops that only
	// read and only multiply 8-bit integers. [Cluster.Benchmark] sets them for CPUs.
	MemoryLimit   float64 `json:"memory_bytes_per_second,omitempty"`
	MultiplyLimit float64 `json:"integer_operations_per_second,omitempty"`
}

// Workers returns the workers that answer, in the order that pins count them.
func (c *Cluster) Workers(ctx context.Context) ([]Worker, error) {
	return c.describe(ctx, protocol.Describe{Measure: true})
}

// Benchmark is Workers, with each device's limits measured now.
func (c *Cluster) Benchmark(ctx context.Context) ([]Worker, error) {
	return c.describe(ctx, protocol.Describe{Measure: true, Limits: true})
}

func (c *Cluster) describe(ctx context.Context, request protocol.Describe) ([]Worker, error) {
	var workers []Worker
	// One at a time, since local workers measure themselves when first asked.
	for _, p := range c.roster.living() {
		response, err := p.call(ctx, protocol.Request{Describe: &request})
		if isLoss(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		w := Worker{Name: p.name, Address: p.address, Release: p.welcome.Release, Draining: p.draining.Err() != nil}
		for _, d := range response.Devices {
			w.Devices = append(w.Devices, Device{
				Info: d.Info, Bandwidth: d.Bandwidth, Operations: d.Operations, MemoryLimit: d.MemoryLimit, MultiplyLimit: d.MultiplyLimit,
			})
		}
		workers = append(workers, w)
	}
	return workers, context.Cause(c.ctx)
}

// Plan returns the plan that Compile would make now, and loads nothing.
func (c *Cluster) Plan(ctx context.Context, g *graph.Graph) (*split.Plan, error) {
	table, err := c.survey(ctx)
	if err != nil {
		return nil, err
	}
	return c.plan(ctx, g, table, nil)
}

// Predict is Plan after measuring the workers and their links, so that the plan's
// Seconds rests on all that can be known. That may take a few seconds.
func (c *Cluster) Predict(ctx context.Context, g *graph.Graph) (*split.Plan, error) {
	table, err := c.survey(ctx)
	if err != nil {
		return nil, err
	}
	c.measure(ctx, g, table)
	return split.New(g, table.devices, c.options(nil))
}

func (c *Cluster) options(keep *split.Plan) split.Options {
	return split.Options{Parallel: c.cfg.Parallel, Spread: c.cfg.Spread, Pins: c.cfg.Pins, Keep: keep}
}

// deviceTable is the devices that a plan may use, and their workers by name.
type deviceTable struct {
	devices []split.Device
	peers   map[string]*peer
}

// survey asks every worker that is staying for its devices.
func (c *Cluster) survey(ctx context.Context) (deviceTable, error) {
	peers := slices.DeleteFunc(c.roster.living(), func(p *peer) bool { return p.draining.Err() != nil })
	responses, errs := make([]protocol.Response, len(peers)), make([]error, len(peers))
	var calls sync.WaitGroup
	for i, p := range peers {
		calls.Go(func() { responses[i], errs[i] = p.call(ctx, protocol.Request{Describe: &protocol.Describe{}}) })
	}
	calls.Wait()
	table := deviceTable{peers: map[string]*peer{}}
	for i, p := range peers {
		if errs[i] != nil && !isLoss(errs[i]) {
			return table, errs[i]
		}
		table.peers[p.name] = p
		for _, d := range responses[i].Devices {
			table.devices = append(table.devices, split.Device{
				Info: d.Info, Worker: p.name, Bandwidth: d.Bandwidth, Operations: d.Operations, Reserve: reserve(d.Info),
				Host: split.Host{ID: p.welcome.Host, Cores: p.welcome.Cores}, CallerLink: p.callerLink(),
			})
		}
	}
	return table, context.Cause(c.ctx)
}

// reserve allows for what a program holds besides its arena and work buffer.
func reserve(d devices.Info) int64 {
	const perThread, accelerator = 256 << 10, 512 << 20
	if d.Kind == "cpu" {
		return int64(d.Threads) * perThread
	}
	return min(accelerator, d.Memory/16)
}

// turn is a mutex whose wait can be cancelled.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t turn) give() { <-t }

// within returns a context that ends with ctx or with bound, with that one's cause.
func within(ctx, bound context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(bound, func() { cancel(context.Cause(bound)) })
	return ctx, func() { stop(); cancel(nil) }
}
