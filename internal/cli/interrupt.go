package cli

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
)

type interruptKey struct{}

// untilSignal returns a context that the first SIGINT or SIGTERM ends. The next ends the process.
func untilSignal() (ctx context.Context, stop func()) {
	handler := new(atomic.Pointer[func()])
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), interruptKey{}, handler))
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer signal.Stop(signals)
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case s := <-signals:
				if handle := handler.Load(); handle != nil && s == os.Interrupt {
					(*handle)()
				} else {
					cancel()
				}
			}
		}
	})
	return ctx, func() {
		cancel()
		watcher.Wait()
	}
}

// OnInterrupt has Ctrl-C call handle in place of ending ctx, which is a command's. Nil undoes that.
func OnInterrupt(ctx context.Context, handle func()) {
	if handler, ok := ctx.Value(interruptKey{}).(*atomic.Pointer[func()]); ok && handle != nil {
		handler.Store(&handle)
	} else if ok {
		handler.Store(nil)
	}
}
