package worker

import (
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// fetch tries to complete dst, which has its first have bytes, from the worker that
// weight names, for as long as the client on s agrees. It returns the bytes that dst
// has then. A peer's failure is no error, since the client can send the rest.
func (w *Worker) fetch(s *rpc.Stream, dst io.WriterAt, size int64, weight *protocol.Weight, have int64) (int64, error) {
	ctx, cancel := context.WithCancel(w.ctx)
	var (
		pulling sync.WaitGroup
		source  countingReader
		peerErr error
	)
	pulling.Go(func() {
		defer cancel()
		peerErr = w.pull(ctx, dst, size, weight, have, &source)
	})
	err := reportFetch(ctx, s, &source.count)
	cancel()
	pulling.Wait()
	switch {
	case err != nil:
		return 0, err
	case peerErr == nil:
		w.counters.fromPeers.Add(size - have)
		return size, nil
	}
	w.log.Info("another worker did not supply a weight: the coordinator will", "address", weight.From, "reason", peerErr)
	return w.cfg.Cache.Load(weight.Hash, size, dst)
}

// reportFetch tells the client how a fetch goes, until ctx ends or the client stops it.
func reportFetch(ctx context.Context, s *rpc.Stream, received *atomic.Int64) (err error) {
	var report protocol.Fetching
	began := time.Now()
	heard := began
	_ = protocol.Every(ctx, protocol.BeatInterval, func() error {
		if bytes := received.Load(); bytes > report.Bytes {
			report.Bytes, heard = bytes, time.Now()
		}
		report.Elapsed, report.Idle = time.Since(began), time.Since(heard)
		var verdict protocol.Verdict
		if err = respond(s, protocol.Response{Fetching: &report}); err == nil {
			err = rpc.Receive(s, &verdict)
		}
		if verdict.Stop {
			return context.Canceled
		}
		return err
	})
	return err
}

// pull reads a weight's bytes from have on out of another worker's cache, through
// source, and checks them as it would a client's.
func (w *Worker) pull(ctx context.Context, dst io.WriterAt, size int64, weight *protocol.Weight, have int64, source *countingReader) error {
	if !w.isFellow(weight.From) {
		return fmt.Errorf("%.60q is not a member of this worker's cluster", weight.From)
	}
	conn, err := w.dial(ctx, weight.From)
	if err != nil {
		return err
	}
	defer conn.Close()
	s, release, err := protocol.Open(ctx, conn, protocol.Request{Fetch: &protocol.Fetch{Weight: protocol.Cached{Hash: weight.Hash, Size: size}, Offset: have}})
	if err != nil {
		return err
	}
	defer release()
	if _, err := protocol.Await(s); err != nil {
		return err
	}
	source.Reader = s
	return w.receive(weight.Hash, size, have, source, dst)
}

type countingReader struct {
	io.Reader
	count atomic.Int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count.Add(int64(n))
	return n, err
}

// serveFetch sends another worker a weight from the cache.
func (w *Worker) serveFetch(s *rpc.Stream, r *protocol.Fetch) error {
	defer w.counters.fetches.Add(-1)
	if w.counters.fetches.Add(1) > maxFetches {
		return fmt.Errorf("%w: it is sending %d weights already", protocol.ErrCapacity, maxFetches)
	}
	if err := respond(s, protocol.Response{}); err != nil {
		return err
	}
	// A response now would be taken for the weight's bytes.
	if err := w.cfg.Cache.Send(r.Weight.Hash, r.Weight.Size, r.Offset, s); err != nil {
		w.log.Debug("a weight was not passed on", "to", s.RemoteAddr(), "error", err)
	}
	return nil
}
