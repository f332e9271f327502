//go:build cuda

package cuda

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices"
)

// thread is the OS thread that owns a context and makes every call in it. It
// polls streams rather than block on one, so that programs and copies overlap.
type thread struct {
	name     string
	requests chan request
	stop     chan struct{}
	stopped  chan struct{}

	waiting []request
	lost    error
}

type request struct {
	call   func() error
	stream *cu.Stream // if set, the answer waits until it is idle
	answer chan error
	err    error
}

const (
	// The thread spins for this long after a request, which covers a token's decoding.
	spinWhileBusy = 50 * time.Millisecond
	// The next token's request usually comes within this long.
	spinWhileIdle = 200 * time.Microsecond
	pollInterval  = 200 * time.Microsecond
)

func startThread(c card) (*thread, error) {
	t := &thread{name: c.name, requests: make(chan request, 1), stop: make(chan struct{}), stopped: make(chan struct{})}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // for good: the thread ends with its context
		defer close(t.stopped)
		context, err := c.handle.MakeContext(cu.SchedAuto)
		started <- t.typed(err)
		if err == nil {
			t.serve()
			_ = context.Destroy() // a lost context reports its error once more
		}
	}()
	if err := <-started; err != nil {
		<-t.stopped
		return nil, err
	}
	return t, nil
}

// close destroys the context and all that is in it.
func (t *thread) close() {
	close(t.stop)
	<-t.stopped
}

// do runs call on the thread.
func (t *thread) do(call func() error) error { return t.finish(nil, call) }

// finish is do, but also waits for all the work on a stream, even if call fails.
func (t *thread) finish(stream *cu.Stream, call func() error) error {
	r := request{call: call, stream: stream, answer: make(chan error, 1)}
	select {
	case t.requests <- r:
	case <-t.stopped:
	}
	select {
	case err := <-r.answer:
		return err
	case <-t.stopped:
		return fmt.Errorf("%s is closed: %w", t.name, devices.ErrFreed)
	}
}

func (t *thread) serve() {
	for active := time.Now(); ; {
		if len(t.requests) == 0 && len(t.waiting) > 0 {
			if t.waiting = slices.DeleteFunc(t.waiting, t.answered); len(t.waiting) == 0 {
				active = time.Now()
			} else if time.Since(active) > spinWhileBusy {
				time.Sleep(pollInterval)
			}
			continue
		}
		if len(t.requests) == 0 && time.Since(active) < spinWhileIdle {
			continue
		}
		select {
		case r := <-t.requests:
			t.handle(r)
			active = time.Now()
		case <-t.stop:
			return
		}
	}
}

func (t *thread) handle(r request) {
	if r.err = t.lost; r.err == nil && r.call != nil {
		r.err = t.typed(r.call())
	}
	t.waiting = slices.DeleteFunc(append(t.waiting, r), t.answered)
}

func (t *thread) answered(r request) bool {
	if r.stream != nil && t.lost == nil {
		err := r.stream.Query()
		if errors.Is(err, cu.NotReady) {
			return false
		}
		if err != nil {
			r.err = t.typed(err)
		}
	}
	if t.lost != nil {
		r.err = t.lost
	}
	r.answer <- r.err
	return true
}

// typed explains a driver's error, and remembers one that ends the context.
func (t *thread) typed(err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s: %w", t.name, explain(err))
	if isFatal(err) {
		t.lost = err
	}
	return err
}
