package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

const (
	// minFetchBytes is the smallest weight that is worth a connection between workers.
	minFetchBytes = 1 << 20
	// inventoryPatience is how long a load waits to hear what other workers have.
	inventoryPatience = 500 * time.Millisecond
)

// inventory is some of the weights in a worker's cache: their hashes, by size.
type inventory map[int64]map[[32]byte]bool

// inventory asks the worker for its cached weights that have the size of one in list.
func (p *peer) inventory(ctx context.Context, list []need) (inventory, error) {
	sizes := map[int64]bool{}
	for _, n := range list {
		sizes[n.size] = true
	}
	response, err := p.call(ctx, protocol.Request{Inventory: &protocol.Inventory{Sizes: slices.Collect(maps.Keys(sizes))}})
	found := inventory{}
	for _, weight := range response.Cached {
		if found[weight.Size] == nil {
			found[weight.Size] = map[[32]byte]bool{}
		}
		found[weight.Size][weight.Hash] = true
	}
	return found, err
}

// findCached returns the hashes of the weights in list that are in stock, by name.
func (l *loader) findCached(ctx context.Context, list []need, stock inventory) (map[string][32]byte, error) {
	var mu sync.Mutex
	found := map[string][32]byte{}
	group, hashing := errgroup.WithContext(ctx)
	group.SetLimit(bulkConnections())
	for _, n := range list {
		if stock[n.size] == nil || sourceOf(n.node) == nil || hashing.Err() != nil || l.failed.Load() {
			continue
		}
		group.Go(func() error {
			hash, err := l.program.hashes.of(n.node)
			mu.Lock()
			defer mu.Unlock()
			if stock[n.size][hash] {
				found[n.name] = hash
			}
			return err
		})
	}
	return found, cmp.Or(group.Wait(), context.Cause(ctx))
}

// findSources returns the hashes of the weights that the worker has cached, and for
// the names of others, the other workers that have them.
func (l *loader) findSources(ctx context.Context, list []need) (cached [][32]byte, holders map[string][]*peer, err error) {
	list = slices.DeleteFunc(slices.Clone(list), func(n need) bool { return n.state })
	stock, err := l.peer.inventory(ctx, list)
	if err != nil {
		return nil, nil, err
	}
	own, err := l.findCached(ctx, list, stock)
	if err != nil {
		return nil, nil, err
	}
	list = slices.DeleteFunc(list, func(n need) bool {
		_, has := own[n.name]
		return has || n.size < minFetchBytes
	})
	if len(list) > 0 {
		holders, err = l.findHolders(ctx, list)
	}
	return slices.Collect(maps.Values(own)), holders, err
}

func (l *loader) findHolders(ctx context.Context, list []need) (map[string][]*peer, error) {
	others := slices.DeleteFunc(l.program.cluster.roster.living(), func(p *peer) bool { return p == l.peer })
	stocks := make([]inventory, len(others))
	asking, cancel := context.WithTimeout(ctx, inventoryPatience)
	defer cancel()
	var calls sync.WaitGroup
	for i, p := range others {
		calls.Go(func() { stocks[i], _ = p.inventory(asking, list) }) // one that does not answer has none
	}
	calls.Wait()
	holders := map[string][]*peer{}
	for i, p := range others {
		found, err := l.findCached(ctx, list, stocks[i])
		if err != nil {
			return nil, err
		}
		for name := range found {
			holders[name] = append(holders[name], p)
		}
	}
	return holders, nil
}

// keeping calls load while the worker evicts none of cached, nor anything that is loaded.
func (p *peer) keeping(ctx context.Context, cached [][32]byte, load func() error) (err error) {
	keepErr := p.exchange(ctx, p.conn, protocol.Request{Keep: &protocol.Keep{Hashes: cached}}, func(s *rpc.Stream) error {
		if _, err := protocol.Await(s); err != nil {
			return err
		}
		err = load()
		// The next load must find this one over. A worker that is lost by now is found so later.
		_ = s.CloseWrite()
		_, _ = protocol.Await(s)
		return nil
	})
	return cmp.Or(keepErr, err)
}
