package cluster

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// ReadState fills data with some ranges of the program's state, one after another. It
// comes after every run that was started before the call, and holds up no later one, so
// the caller must keep those from writing to the ranges. If a run that has yet to be
// waited for then reports [graph.ErrStateLost], the bytes mean nothing.
//
// The order of the bytes is the devices' own: they suit [Program.WriteState] of a
// program with the same [Program.Fingerprint].
func (p *Program) ReadState(ctx context.Context, ranges []graph.StateRange, data []byte) error {
	return p.accessState(ctx, ranges, data, false)
}

// WriteState is the reverse of [Program.ReadState]. No run that uses the ranges may start
// until it returns. After an error they hold anything, but nothing is still writing to them.
func (p *Program) WriteState(ctx context.Context, ranges []graph.StateRange, data []byte) error {
	return p.accessState(ctx, ranges, data, true)
}

// extent is a range of a buffer on a worker, with its bytes at this end.
type extent struct {
	protocol.Range
	data []byte
}

// rangesPerRequest keeps a request within a frame, and its responses within a stream's window.
const rangesPerRequest = 1024

func (p *Program) accessState(ctx context.Context, ranges []graph.StateRange, data []byte, write bool) error {
	d, shares, err := p.settledState(ctx)
	if err != nil {
		return err
	}
	done := sync.OnceFunc(d.tasks.Done)
	defer done()
	extents, err := shares.locate(ranges, data, write)
	if err != nil {
		return err
	}
	if m := p.mirror.Load(); m != nil && write {
		defer m.writing(ranges)()
	}
	var group errgroup.Group
	for worker, list := range extents {
		group.Go(func() (err error) {
			for some := range slices.Chunk(list, rangesPerRequest) {
				if err = context.Cause(ctx); err == nil && write {
					// A write that was given up could still land, on what a later run has stored.
					err = writeExtents(context.WithoutCancel(ctx), worker, some)
				} else if err == nil {
					err = readExtents(ctx, worker, some)
				}
				if err != nil {
					break
				}
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	done() // closing d waits for that, with the turn
	// A move that has begun may have copied the state already. It holds the turn until d has ended.
	if err := p.turn.take(ctx); err != nil {
		return err
	}
	defer p.turn.give()
	return context.Cause(d.ctx)
}

// settledState waits for the runs in flight, and returns where the state is. Unless it fails,
// the caller must call the deployment's tasks.Done: state outlives a deployment, and an access must not.
func (p *Program) settledState(ctx context.Context) (_ *deployment, _ stateShares, err error) {
	if err := p.turn.take(ctx); err != nil {
		return nil, nil, err
	}
	d := p.current.Load()
	if err := context.Cause(d.ctx); err != nil || p.stateLost() {
		p.turn.give()
		return nil, nil, cmp.Or(err, graph.ErrStateLost)
	}
	d.tasks.Add(1)
	defer func() {
		if err != nil {
			d.tasks.Done()
		}
	}()
	shares := p.sharesOf(d)
	d.mu.Lock()
	earlier := slices.Collect(maps.Values(d.attempts))
	d.mu.Unlock()
	p.turn.give()
	for _, f := range earlier {
		select {
		case <-f.done:
		case <-d.ctx.Done():
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		}
	}
	return d, shares, context.Cause(d.ctx)
}

func rangesOf(extents []extent) []protocol.Range {
	ranges := make([]protocol.Range, len(extents))
	for i, e := range extents {
		ranges[i] = e.Range
	}
	return ranges
}

func readExtents(ctx context.Context, worker *peer, extents []extent) error {
	return worker.exchange(ctx, worker.conn, protocol.Request{Reads: rangesOf(extents)}, func(s *rpc.Stream) error {
		for _, e := range extents {
			if _, err := protocol.Await(s); err != nil {
				return err
			}
			if _, err := io.ReadFull(s, e.data); err != nil {
				return err
			}
		}
		return nil
	})
}

func writeExtents(ctx context.Context, worker *peer, extents []extent) error {
	return worker.exchange(ctx, worker.conn, protocol.Request{Writes: rangesOf(extents)}, func(s *rpc.Stream) error {
		out := bufio.NewWriterSize(s, 1<<20)
		for _, e := range extents {
			_, _ = out.Write(e.data) // it keeps its first error for Flush
		}
		sendErr := out.Flush()
		if sendErr != nil {
			_ = s.CloseWrite() // so that a worker that is still reading answers
		}
		for range extents {
			if _, err := protocol.Await(s); err != nil {
				return err
			}
		}
		return sendErr
	})
}
