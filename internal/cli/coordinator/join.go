package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/split"
)

var errInviteLocal = errors.New("the workers of --local are private, so no machine can be invited to them: leave out --local")

// connection is a cluster, and the bars that show its loading.
type connection struct {
	*cluster.Cluster
	bars *bars
	site *site
	// moreMemory is the step by which this cluster gets more.
	moreMemory string
	// unloads is set if models that hold memory now will make room for another.
	unloads bool
}

// localWorkers is how many private workers a command starts: one if it knows of no cluster.
func localWorkers(s cli.Cluster) int {
	if s.Local != 0 || len(s.Join) > 0 || s.Invite || s.NoWorker {
		return s.Local
	}
	if known, err := s.Known(); err != nil || !known.Key.IsZero() { // locate reports the error
		return 0
	}
	return 1
}

// moreMemory knows that local workers divide one machine, so more of them add nothing.
func moreMemory(s cli.Cluster) string {
	switch {
	case localWorkers(s) == 0:
		return "add a worker"
	case s.Memory > 0:
		return "raise --memory"
	case s.Local == 0:
		return "add a machine with --invite"
	}
	return "use more machines, with --join in place of --local"
}

func join(ctx context.Context, s cli.Cluster, out cli.Output) (*connection, error) {
	return joinFor(ctx, s, out.Logger(false), 1)
}

// joinFor is join for models that are each to serve so many streams at once.
func joinFor(ctx context.Context, s cli.Cluster, log *slog.Logger, streams int) (*connection, error) {
	bars := new(bars)
	cfg := cluster.Config{
		Spread: s.Spread || s.Invite, Streams: streams, Timeout: s.WorkerTimeout, Wait: s.Wait, NoMirror: s.NoMirror, CacheDir: s.Dir(), Logger: log,
		Progress: bars.load,
	}
	cfg.RebalanceAfter = cmp.Or(s.RebalanceAfter, -1)
	if err := cfg.Parallel.UnmarshalText([]byte(cmp.Or(s.Parallel, "auto"))); err != nil {
		return nil, fmt.Errorf("--parallel: %w", err)
	}
	for _, place := range s.Place {
		pattern, device, _ := strings.Cut(place, "=")
		if pattern == "" || device == "" {
			return nil, fmt.Errorf("--place %q must be PATTERN=DEVICE, such as 'blk.0.*=cuda:0'", place)
		}
		pin := split.Pin{Pattern: pattern, Place: device}
		if inner, ok := strings.CutPrefix(pattern, nn.EncoderLabel+":"); ok {
			pin.Pattern, pin.Label = inner, nn.EncoderLabel
		}
		cfg.Pins = append(cfg.Pins, pin)
	}
	var err error
	c := &connection{bars: bars, site: new(site), moreMemory: moreMemory(s)}
	switch count := localWorkers(s); {
	case count != 0 && s.Invite:
		return nil, errInviteLocal
	case count != 0: // ahead of join, which a config file often sets
		cfg.Local = cluster.LocalWorkers{Count: count, Threads: s.Threads, Memory: int64(s.Memory), Devices: s.Devices, GGMLServer: s.GGMLServer}
	default:
		if c.site, err = locate(ctx, s, log); err != nil {
			return nil, err
		}
		cfg.Join, cfg.Key, err = c.site.workers, c.site.Key, c.site.check(log)
	}
	if err == nil {
		c.Cluster, err = cluster.Join(ctx, cfg)
	}
	if err != nil {
		c.site.close()
		return nil, err
	}
	return c, nil
}

// joinAndList joins, and has list describe the workers.
func joinAndList(ctx context.Context, s cli.Cluster, out cli.Output, list func(*cluster.Cluster, context.Context) ([]cluster.Worker, error)) (*connection, []cluster.Worker, error) {
	c, err := join(ctx, s, out)
	if err != nil {
		return nil, nil, err
	}
	workers, err := list(c.Cluster, ctx)
	if err != nil {
		c.close()
		return nil, nil, err
	}
	return c, workers, nil
}

func (c *connection) close() {
	_ = c.Close() // the command's own result is the one to tell
	c.site.close()
	c.bars.finish()
}
