package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
	"github.com/weft/weft/split"
)

const (
	// fetchesPerSource keeps another worker sending while the next weight is asked for.
	fetchesPerSource = 3
	// buffersPerConnection is how many buffers to load are worth a further handshake.
	buffersPerConnection = 4
)

// bulkConnections is how many connections carry one worker's weights, one weight on each at a
// time. QUIC costs processor time by the byte, and more where streams share a connection.
// Each runs on one core, and is idle while its next weight is hashed and asked for.
func bulkConnections() int { return min(max(runtime.NumCPU(), 4), 12) }

// load gives the workers, all at once, the weights and state that plan needs
// and they lack, and frees those that it does not need.
func (p *Program) load(ctx context.Context, plan *split.Plan, table deviceTable) error {
	all := needs(plan, table)
	wanted, missing := homesOf(all), map[*peer][]need{}
	for _, n := range all {
		if _, held := p.holdings.at(n.home); held {
			continue
		}
		// This is noted before anything is released, which forgets lost workers: a
		// state that was on one must fail to move, and not become zeros.
		if from, held := p.holdings.stateOf(n.node); held && n.state {
			n.from = &from
		}
		missing[n.peer] = append(missing[n.peer], n)
	}
	// Room is made first, but state that moves is needed until it has been copied.
	p.holdings.release(func(h holding) bool { return !wanted[h.home] && !h.state })
	defer p.holdings.release(func(h holding) bool { return !wanted[h.home] })
	p.hashes.beginLoad()
	var reporting sync.Mutex
	var failed atomic.Bool
	var group errgroup.Group
	for worker, list := range missing {
		l := &loader{program: p, peer: worker, reporting: &reporting, failed: &failed}
		group.Go(func() error { return l.loadAll(ctx, list) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return p.hashes.endLoad(ctx)
}

// loader fills one worker.
type loader struct {
	program     *Program
	peer        *peer
	reporting   *sync.Mutex // guards done, and the callback for all loaders
	done, total int64
	queue       *loadQueue
	began       time.Time
	// failed stops all loaders between tensors. Those on their way are finished,
	// so that the next plan keeps them and finds each worker's memory settled.
	failed *atomic.Bool
}

func (l *loader) loadAll(ctx context.Context, list []need) error {
	for _, n := range list {
		l.total += n.weightBytes()
	}
	if l.total == 0 {
		return l.transferAll(ctx, list, nil)
	}
	l.advance(0)
	defer l.reportFailure()
	cached, holders, err := l.findSources(ctx, list)
	if err == nil {
		err = l.peer.keeping(ctx, cached, func() error { return l.transferAll(ctx, list, holders) })
	}
	if err != nil {
		l.failed.Store(true)
	}
	return err
}

func (l *loader) transferAll(ctx context.Context, list []need, holders map[string][]*peer) error {
	var sources []*peer
	l.queue, sources = newLoadQueue(list, holders)
	l.began = time.Now()
	var group errgroup.Group
	for _, source := range sources {
		group.Go(func() error { return l.drain(ctx, source, fetchesPerSource) })
	}
	for range min(bulkConnections(), 1+len(list)/buffersPerConnection) {
		group.Go(func() error { return l.drain(ctx, nil, 1) })
	}
	return group.Wait()
}

// drain loads from the queue over a connection of its own, which leaves the
// heartbeats' connection clear. Unless source is nil, it has the worker fetch from there.
func (l *loader) drain(ctx context.Context, source *peer, streams int) error {
	ctx, cancel := within(ctx, l.peer.ctx)
	defer cancel()
	conn, err := rpc.Dial(ctx, l.peer.address, l.program.cluster.cfg.Key)
	if err != nil {
		l.failed.Store(true)
		return l.peer.blame(ctx, err)
	}
	defer conn.Close()
	var group errgroup.Group
	for range streams {
		group.Go(func() error { return l.stream(ctx, conn, source) })
	}
	return group.Wait()
}

// stream loads from the queue, one at a time.
func (l *loader) stream(ctx context.Context, conn *rpc.Conn, source *peer) error {
	for !l.failed.Load() {
		t, ok := l.queue.take(source)
		if !ok {
			break
		}
		if err := l.loadOne(ctx, conn, t); err != nil {
			l.failed.Store(true)
			return err
		}
	}
	return nil
}

func (l *loader) loadOne(ctx context.Context, conn *rpc.Conn, t transfer) (err error) {
	t.handle = protocol.Handle(l.peer.handles.Add(1))
	n := t.need
	var sent int64
	if n.state {
		err = l.loadState(ctx, n)
	} else if sent, err = l.loadWeight(ctx, conn, t); errors.Is(err, protocol.ErrResend) {
		if err = l.program.hashes.check(n.node); err == nil {
			sent, err = l.loadWeight(ctx, conn, transfer{need: n})
		}
	}
	if err != nil {
		// The worker may have finished just as this end gave up.
		_, _ = l.peer.call(context.WithoutCancel(ctx), protocol.Request{Free: &protocol.Free{Handles: []protocol.Handle{n.handle}}})
		return err
	}
	l.program.holdings.add(n.holding)
	l.queue.finish(t, sent, time.Since(l.began))
	if !n.state {
		l.program.cluster.log.Debug("a weight is loaded", "worker", l.peer.name, "name", n.name, "bytes", n.size)
	}
	return nil
}

func (l *loader) loadState(ctx context.Context, n need) error {
	_, err := l.peer.call(ctx, protocol.Request{Alloc: &protocol.Alloc{Handle: n.handle, Device: n.device, Size: n.size}})
	if n.from != nil && err == nil {
		return copyState(ctx, *n.from, n.holding)
	}
	return err
}

// loadWeight returns the bytes that the coordinator had to send.
func (l *loader) loadWeight(ctx context.Context, conn *rpc.Conn, t transfer) (sent int64, err error) {
	n := t.need
	source := sourceOf(n.node)
	if source == nil {
		return 0, fmt.Errorf("%s has no source for its bytes", n.node)
	}
	hash, err := l.program.hashes.of(n.node)
	if err != nil {
		return 0, err
	}
	weight := locate(source)
	if weight.Hash = hash; t.source != nil {
		weight.From = t.source.linkAddress()
	}
	rest := &meteredSource{loader: l}
	request := protocol.Request{Alloc: &protocol.Alloc{Handle: n.handle, Device: n.device, Size: n.size, Weight: &weight}}
	if n.node.Paged() {
		request.Alloc.Paging = new(devices.PagingOf(n.node))
	}
	err = l.peer.exchange(ctx, conn, request, func(s *rpc.Stream) error {
		have, err := l.awaitHave(s, t)
		if err != nil || have == n.size {
			return err
		}
		if sent = n.size - have; t.source != nil {
			l.queue.drop(t.source)
		}
		rest.Reader = io.NewSectionReader(source, have, sent)
		if err = sendThenAwait(s, rest, sent); rest.err == nil {
			return err
		}
		return nil // the fault is at this end, so the worker is not to blame
	})
	if rest.err != nil {
		return 0, fmt.Errorf("reading %s: %w", n.node, rest.err)
	}
	return sent, err
}

// awaitHave returns how much of a weight the worker has found by itself, and
// meanwhile stops a fetch that lags.
func (l *loader) awaitHave(s *rpc.Stream, t transfer) (int64, error) {
	for counted := int64(0); ; {
		response, err := protocol.Await(s)
		if err != nil {
			return 0, err
		}
		f := response.Fetching
		if f == nil {
			l.advance(response.Have - counted)
			return response.Have, nil
		}
		l.advance(f.Bytes - counted)
		counted = f.Bytes
		if err := rpc.Send(s, &protocol.Verdict{Stop: l.queue.lags(t.size, *f)}); err != nil {
			return 0, err
		}
	}
}

// sendThenAwait sends bytes and awaits the response. A worker that refuses them
// half way says why in the response, which is then the error.
func sendThenAwait(s *rpc.Stream, bytes io.Reader, size int64) error {
	sendErr := protocol.Copy(s, bytes, size)
	if sendErr != nil {
		_ = s.CloseWrite() // so that a worker that is still reading answers
	}
	_, err := protocol.Await(s)
	return cmp.Or(err, sendErr)
}

// meteredSource counts a weight's bytes as they go, and keeps its own error
// apart from the network's.
type meteredSource struct {
	io.Reader
	loader *loader
	err    error
}

func (m *meteredSource) Read(p []byte) (int, error) {
	n, err := io.ReadFull(m.Reader, p)
	m.err = err
	m.loader.program.sent.Add(int64(n))
	m.loader.advance(int64(n))
	return n, err
}

// reportFailure tells of a load that has ended before all its weights arrived.
func (l *loader) reportFailure() {
	l.reporting.Lock()
	defer l.reporting.Unlock()
	if report := l.program.cluster.cfg.Progress; report != nil && l.done < l.total {
		report(Progress{Worker: l.peer.name, Done: l.done, Total: l.total, Failed: true})
	}
}

func (l *loader) advance(bytes int64) {
	report := l.program.cluster.cfg.Progress
	if report == nil || l.total == 0 {
		return
	}
	l.reporting.Lock()
	defer l.reporting.Unlock()
	l.done = min(l.done+bytes, l.total)
	report(Progress{Worker: l.peer.name, Done: l.done, Total: l.total})
}
