package local

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
)

const maxWorkers = 64

// Group is workers that were started together.
type Group []*child

// Start starts count workers alike, named local-0 and so on. If one fails, it
// stops the others.
func Start(ctx context.Context, count int, spec Spec) (Group, error) {
	if count < 1 || count > maxWorkers {
		return nil, fmt.Errorf("cannot start %d local workers: the number must be from 1 to %d", count, maxWorkers)
	}
	g := make(Group, count)
	starts, ctx := errgroup.WithContext(ctx)
	for i := range g {
		own := spec
		own.Name, own.Sharers = "local-"+strconv.Itoa(i), count
		starts.Go(func() (err error) {
			g[i], err = spawn(ctx, own)
			return err
		})
	}
	if err := starts.Wait(); err != nil {
		slices.DeleteFunc(g, func(c *child) bool { return c == nil }).Stop()
		return nil, err
	}
	return g, nil
}

// Addresses lists where the workers listen.
func (g Group) Addresses() []string {
	addresses := make([]string, len(g))
	for i, c := range g {
		addresses[i] = c.address
	}
	return addresses
}

// Returning reports whether a worker is starting again, or has so lately that its client may not
// have found it. The client may first wait out its timeout for the process that ended.
func (g Group) Returning(timeout time.Duration) bool {
	const toBeFound = 5 * time.Second
	return slices.ContainsFunc(g, func(c *child) bool { return time.Since(*c.backAt.Load()) < timeout+toBeFound })
}

// Stop ends the workers, and waits for that.
func (g Group) Stop() {
	for _, c := range g {
		c.stop()
	}
}
