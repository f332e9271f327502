package cluster

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// span is some bytes to copy to the same place in another buffer.
type span struct {
	from, to     holding
	offset, size int64
}

// spansOf covers some of the blocks of a buffer that has count of them.
func spansOf(from, to holding, count int, blocks []stamp) (spans []span) {
	size := from.size / int64(count)
	for _, b := range slices.SortedFunc(slices.Values(blocks), func(a, b stamp) int { return cmp.Compare(a.index, b.index) }) {
		offset := int64(b.index) * size
		if last := len(spans) - 1; last >= 0 && spans[last].offset+spans[last].size == offset {
			spans[last].size += size
		} else {
			spans = append(spans, span{from, to, offset, size})
		}
	}
	return spans
}

func bytesOf(spans []span) (total int64) {
	for _, s := range spans {
		total += s.size
	}
	return total
}

// copier moves state from worker to worker: directly or, once that has failed for a pair, through here.
type copier struct {
	cluster *Cluster
	mu      sync.Mutex
	relayed map[workerPair]bool
}

type workerPair struct{ from, to *peer }

func newCopier(c *Cluster) *copier { return &copier{cluster: c, relayed: map[workerPair]bool{}} }

// copy returns only when no worker that is alive is still writing, even if ctx has ended:
// a write that landed later could spoil a block that had been copied anew, or computed.
func (c *copier) copy(ctx context.Context, spans []span) error {
	byPair := map[workerPair][]span{}
	for _, s := range spans {
		pair := workerPair{s.from.peer, s.to.peer}
		byPair[pair] = append(byPair[pair], s)
	}
	group, ctx := errgroup.WithContext(ctx)
	for pair, list := range byPair {
		group.Go(func() error {
			for some := range slices.Chunk(list, protocol.MaxLentRanges) {
				if err := c.copyBetween(ctx, pair, some); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (c *copier) copyBetween(ctx context.Context, pair workerPair, spans []span) error {
	ctx, cancel := within(ctx, pair.from.ctx)
	defer cancel()
	c.mu.Lock()
	relayed := c.relayed[pair]
	c.mu.Unlock()
	var direct error
	if !relayed {
		if direct = c.pull(ctx, pair, spans); direct == nil {
			return nil
		}
	}
	err := relaySpans(ctx, pair, spans)
	if err == nil && !relayed {
		c.cluster.log.Debug("state passes through here", "from", pair.from.name, "to", pair.to.name, "reason", direct)
		c.mu.Lock()
		c.relayed[pair] = true
		c.mu.Unlock()
	}
	return err
}

func (c *copier) pull(ctx context.Context, pair workerPair, spans []span) error {
	lend := protocol.Lend{Token: protocol.NewToken()}
	pull := protocol.Pull{Token: lend.Token, Address: pair.from.linkAddress(), Patience: c.cluster.cfg.Timeout}
	for _, s := range spans {
		lend.Ranges = append(lend.Ranges, protocol.Range{Handle: s.from.handle, Offset: s.offset, Size: s.size})
		pull.Ranges = append(pull.Ranges, protocol.Range{Handle: s.to.handle, Offset: s.offset, Size: s.size})
	}
	var pulled error // kept apart, so that the lender is not blamed for it
	lent := pair.from.exchange(ctx, pair.from.conn, protocol.Request{Lend: &lend}, func(s *rpc.Stream) error {
		_, err := protocol.Await(s)
		if err == nil {
			pulled = pair.to.exchange(context.WithoutCancel(ctx), pair.to.conn, protocol.Request{Pull: &pull}, func(s *rpc.Stream) error {
				defer context.AfterFunc(ctx, func() { _ = s.CloseWrite() })()
				_, err := protocol.Await(s)
				return err
			})
		}
		return err
	})
	return cmp.Or(lent, pulled)
}

func relaySpans(ctx context.Context, pair workerPair, spans []span) error {
	data, pacer := make([]byte, 1<<20), protocol.NewPacer(pair.from.conn.RoundTrip()+pair.to.conn.RoundTrip())
	for _, s := range spans {
		for done := int64(0); done < s.size; {
			size, start := min(int64(len(data)), pacer.Piece(), s.size-done), time.Now()
			piece := extent{protocol.Range{Handle: s.from.handle, Offset: s.offset + done, Size: size}, data[:size]}
			if err := cmp.Or(context.Cause(ctx), readExtents(ctx, pair.from, []extent{piece})); err != nil {
				return err
			}
			piece.Handle = s.to.handle
			if err := writeExtents(context.WithoutCancel(ctx), pair.to, []extent{piece}); err != nil {
				return err
			}
			if size == pacer.Piece() {
				pacer.Took(time.Since(start))
			}
			done += size
		}
	}
	return nil
}
