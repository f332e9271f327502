package worker

import (
	"context"
	"io"
	"sync"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// loadTurn is one client's turn to plan and load a graph. Clients that load the same
// graph go one after another, so that each can see what the one before has done.
type loadTurn struct {
	lease   *lease
	streams int // of that lease, which hold the turn together
	over    chan struct{}
}

// serveTurn responds once the lease has the turn, and holds it until the stream ends.
func (l *lease) serveTurn(ctx context.Context, s *rpc.Stream, key protocol.GraphKey) error {
	ctx, cancel := context.WithCancel(ctx)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer s.Abort()
	reader.Go(func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, s) // any end will do
	})
	for over := l.takeTurn(key); over != nil; over = l.takeTurn(key) {
		select {
		case <-over:
		case <-ctx.Done():
			return nil
		}
	}
	defer l.giveTurn(key)
	if respond(s, protocol.Response{}) == nil {
		<-ctx.Done()
	}
	return nil
}

// takeTurn returns nil if l has the turn now, and else what to wait for.
func (l *lease) takeTurn(key protocol.GraphKey) <-chan struct{} {
	w := l.worker
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.turns[key]
	if t == nil {
		t = &loadTurn{lease: l, over: make(chan struct{})}
		w.turns[key] = t
	}
	if t.lease != l {
		return t.over
	}
	t.streams++
	return nil
}

func (l *lease) giveTurn(key protocol.GraphKey) {
	w := l.worker
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.turns[key]
	if t.streams--; t.streams == 0 {
		delete(w.turns, key)
		close(t.over)
	}
}
