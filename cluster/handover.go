package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
	"github.com/weft/weft/split"
)

// watchLeavers moves the program when one of d's workers asks to leave. While the
// rest cannot hold it, it runs on where it is.
func (p *Program) watchLeavers(d *deployment) {
	defer p.releaseLeavers(d)
	select {
	case <-d.leaving.Done():
	case <-d.ctx.Done():
		return
	}
	for told := false; d.ctx.Err() == nil && !p.cluster.copies.retire(p, context.Cause(d.leaving)); told = true {
		err := p.handOver(d)
		if _, planless := errors.AsType[*planError](err); !planless {
			return
		}
		if !told {
			p.cluster.log.Warn("a worker is leaving, and the rest cannot take over yet", "reason", err)
		}
		_ = sleep(d.ctx, 2*rosterRefresh)
	}
}

// releaseLeavers lets workers leave while an idle program has no plan that works.
// Only its next run makes one, and they would wait for that.
func (p *Program) releaseLeavers(ended *deployment) {
	for p.current.Load() == ended && sleep(p.ctx, rosterRefresh) == nil && p.turn.take(p.ctx) == nil {
		if p.current.Load() == ended && ended.ctx.Err() != nil {
			ended.close()
			p.holdings.release(isOnLeaver)
		}
		p.turn.give()
	}
}

// handOver replaces a working deployment between runs. If that fails half way,
// the next run finds the old one ended, and recovers.
func (p *Program) handOver(old *deployment) error {
	c := p.cluster
	if err := p.turn.take(old.ctx); err != nil {
		return err
	}
	defer p.turn.give()
	if err := c.placing.take(old.ctx); err != nil {
		return err
	}
	defer c.placing.give()
	plan, table, err := p.replan(old.ctx)
	if err != nil {
		return err
	}
	if err := old.settle(); err != nil {
		return err
	}
	p.countRecovery(context.Cause(old.leaving))
	old.fail(errReplaced)
	old.close()
	if !p.canCarryState(plan, table) {
		p.holdings.release(isState)
		p.blank = true
	}
	if err = p.install(p.ctx, plan, table); err != nil && p.ctx.Err() == nil {
		c.log.Warn("the handover failed", "reason", err)
	}
	return err
}

// canCarryState reports whether all state would move between devices that lay
// it out alike.
func (p *Program) canCarryState(plan *split.Plan, table deviceTable) bool {
	return !slices.ContainsFunc(needs(plan, table), func(n need) bool {
		from, held := p.holdings.stateOf(n.node)
		return n.state && (!held || from.layout != n.layout)
	})
}

// copyState copies a buffer to a new one of zeros. It leaves out the stretches
// that are zeros, so that the unused part of a cache stays untouched.
func copyState(ctx context.Context, from, to holding) error {
	const stretch = 256 << 10
	zeros, chunk := make([]byte, stretch), make([]byte, stretch)
	request := protocol.Request{Read: &protocol.Range{Handle: from.handle, Size: from.size}}
	var writeErr error
	err := from.peer.exchange(ctx, from.peer.conn, request, func(s *rpc.Stream) error {
		if _, err := protocol.Await(s); err != nil {
			return err
		}
		for offset := int64(0); offset < from.size && writeErr == nil; offset += stretch {
			data := chunk[:min(stretch, from.size-offset)]
			if _, err := io.ReadFull(s, data); err != nil {
				return err
			}
			if !bytes.Equal(data, zeros[:len(data)]) {
				writeErr = to.write(ctx, offset, data)
			}
		}
		return nil
	})
	if err = errors.Join(err, writeErr); err != nil {
		return fmt.Errorf("moving state %q: %w", from.name, err)
	}
	return nil
}

func (h holding) write(ctx context.Context, offset int64, data []byte) error {
	request := protocol.Request{Write: &protocol.Range{Handle: h.handle, Offset: offset, Size: int64(len(data))}}
	return h.peer.exchange(ctx, h.peer.conn, request, func(s *rpc.Stream) error {
		return sendThenAwait(s, bytes.NewReader(data), int64(len(data)))
	})
}
