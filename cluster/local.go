package cluster

import (
	"context"
	"fmt"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/internal/local"
	"github.com/weft/weft/rpc"
)

const maxLocalWorkers = 64

// startLocal starts the local workers under a key that only they are given, and
// makes them the ones to join.
func (c *Cluster) startLocal(ctx context.Context) error {
	spec := c.cfg.Local
	if spec.Count < 1 || spec.Count > maxLocalWorkers {
		return fmt.Errorf("cannot start %d local workers: the number must be from 1 to %d", spec.Count, maxLocalWorkers)
	}
	c.cfg.Key, c.cfg.Spread, c.cfg.Wait = rpc.NewKey(), true, 0
	c.cfg.Join, c.children = make([]string, spec.Count), make([]*local.Process, spec.Count)
	group, ctx := errgroup.WithContext(ctx)
	for i := range spec.Count {
		group.Go(func() (err error) {
			c.children[i], err = local.Start(ctx, local.Spec{
				Name: "local-" + strconv.Itoa(i), Key: c.cfg.Key, Sharers: spec.Count,
				Threads: spec.Threads, Memory: spec.Memory, Devices: spec.Devices, CacheDir: c.cfg.CacheDir,
			})
			if err == nil {
				c.cfg.Join[i] = c.children[i].Address
			}
			return err
		})
	}
	return group.Wait()
}

func (c *Cluster) stopLocal() {
	for _, child := range c.children {
		if child != nil {
			child.Stop()
		}
	}
}
