package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/split"
)

// Plan returns the plan that Compile would make now, and loads nothing. If no
// worker is left, it waits for one as Compile does.
func (c *Cluster) Plan(ctx context.Context, g *graph.Graph) (*split.Plan, error) {
	table, err := c.surveyWithoutCopies(ctx, nil)
	if err == nil && len(table.devices) == 0 && c.cfg.Wait > 0 {
		c.log.Warn("waiting for a worker to join", "for", c.cfg.Wait, "reason", ErrNoWorkers)
	}
	for deadline := c.waitDeadline(); err == nil && len(table.devices) == 0 && !c.isPast(deadline); {
		if err = sleep(ctx, rosterRefresh); err == nil {
			table, err = c.surveyWithoutCopies(ctx, nil)
		}
	}
	if err != nil {
		return nil, err
	}
	return c.plan(ctx, g, table, nil)
}

// Predict is Plan after measuring the workers and their links, so that the plan's
// Seconds rests on all that can be known. That may take a few seconds.
func (c *Cluster) Predict(ctx context.Context, g *graph.Graph) (*split.Plan, error) {
	table, err := c.surveyWithoutCopies(ctx, nil)
	if err != nil {
		return nil, err
	}
	c.measure(ctx, g, table)
	return c.planWithOthers(ctx, g, table, nil, func(opts split.Options) (*split.Plan, error) { return c.planSteadily(g, table, opts, opts) })
}

// plan plans g over table.
func (c *Cluster) plan(ctx context.Context, g *graph.Graph, table deviceTable, keep *split.Plan) (*split.Plan, error) {
	if len(table.devices) == 0 {
		advice := "start one again at the address that it had"
		if len(c.children) > 0 {
			advice = "restart this program, which starts its own"
		}
		return nil, fmt.Errorf("%w: %s", ErrNoWorkers, advice)
	}
	return c.planWithOthers(ctx, g, table, keep, func(opts split.Options) (*split.Plan, error) { return c.choose(ctx, g, table, opts) })
}

// choose measures only where the figures could change the plan, since that takes time.
func (c *Cluster) choose(ctx context.Context, g *graph.Graph, table deviceTable, opts split.Options) (*split.Plan, error) {
	asked := opts
	if opts.Parallel == split.Auto && len(table.devices) > 1 {
		if hoped, err := split.New(g, table.atBest(), opts); err == nil && hoped.Parallel == split.Tensor {
			c.measure(ctx, g, table)
		} else if err == nil {
			opts.Parallel = split.Layers
		}
	}
	return c.planSteadily(g, table, asked, opts)
}

func (c *Cluster) options(keep *split.Plan) split.Options {
	return split.Options{Parallel: c.cfg.Parallel, Spread: c.cfg.Spread, Streams: c.cfg.Streams, Pins: c.cfg.Pins, Keep: keep}
}

// deviceTable is the devices that a plan may use, and their workers by name.
type deviceTable struct {
	devices []split.Device
	peers   map[string]*peer
	lent    map[string]int64 // the part of each device's free memory that spare copies hold
	program *Program         // whose holdings are counted as free, or nil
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
			d.Info.FreeMemory += c.mirrors.bytesOn(p, d.Info.Name) // see evictMirrors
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

// atBest is the table with free links, and a usual speed where none is known.
func (t deviceTable) atBest() []split.Device {
	const perThread, accelerator = 10e9, 300e9
	devices := slices.Clone(t.devices)
	for i, d := range devices {
		if d.Bandwidth == 0 && d.Kind == "cpu" {
			devices[i].Bandwidth = perThread * float64(min(d.Threads, max(len(d.Host.Cores), 1)))
		} else if d.Bandwidth == 0 {
			devices[i].Bandwidth = accelerator
		}
	}
	return devices
}
