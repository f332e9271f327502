// Package local starts workers as child processes of the running program, which
// needs no second binary: importing this package makes any program able to be one.
package local

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/rpc"
)

// marker, in the environment, turns the program into a worker before its main.
const marker = "_WEFT_LOCAL_WORKER"

// restartPatience is how long clients should wait for a worker that is starting again.
const restartPatience = time.Minute

// Spec describes a worker. It goes by a pipe, which keeps the key from others.
type Spec struct {
	Name       string // set by [Start], as Sharers is
	Key        rpc.Key
	Threads    int
	Memory     int64
	Sharers    int
	Devices    []string
	GGMLServer string
	CacheDir   string
	// Notices has it say which devices it leaves out, and why a start is slow.
	Notices bool
	// Member is nil for a private worker, on loopback.
	Member *Member

	// [Start] sets these too.
	Listen   string
	Restarts worker.Restarts
}

// label is never empty, though a member's name may be, which stands for the host's.
func (s Spec) label() string { return cmp.Or(s.Name, "on this machine") }

// greeting is the child's first message.
type greeting struct{ Address, Error string }

// farewell is its only other, by which it asks to be started again.
type farewell struct{ Restarts worker.Restarts }

// child is a running worker, which may be one process after another.
type child struct {
	address string
	cancel  context.CancelFunc
	exited  chan struct{}
	// backAt is when its latest restart ended, or is far ahead during one.
	backAt atomic.Pointer[time.Time]
}

// spawn starts a worker. The context bounds only that.
func spawn(ctx context.Context, spec Spec) (*child, error) {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	c := &child{cancel: cancel, exited: make(chan struct{})}
	c.backAt.Store(new(time.Time))
	greeted := make(chan error, 1)
	go func() {
		defer close(c.exited)
		// On Linux the child dies with the thread that started it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		c.supervise(life, spec, greeted)
	}()
	var err error
	select {
	case err = <-greeted:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		c.stop()
		return nil, fmt.Errorf("worker %s did not start: %w", spec.label(), err)
	}
	return c, nil
}

// supervise runs the worker, and again at the same address for as long as it asks for that.
func (c *child) supervise(ctx context.Context, spec Spec, greeted chan<- error) {
	spec.Listen = "127.0.0.1:0"
	next, err := run(ctx, spec, func(address string) {
		c.address = address
		greeted <- nil
	})
	if err != nil {
		greeted <- err
		return
	}
	for spec.Listen = c.address; next != nil && ctx.Err() == nil; {
		spec.Restarts = next
		c.backAt.Store(new(time.Now().Add(restartPatience)))
		next, err = run(ctx, spec, func(string) { c.backAt.Store(new(time.Now())) })
		if err != nil && ctx.Err() == nil {
			c.backAt.Store(new(time.Time))
			fmt.Fprintf(os.Stderr, "worker %s did not start again: %v\n", spec.label(), err) // where its own log goes
		}
	}
}

// run is one process's life. An error means that it never became ready. The process
// exits when its standard input closes, which the system sees to if this one dies.
func run(ctx context.Context, spec Spec, ready func(address string)) (next worker.Restarts, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("finding this program: %w", err)
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), marker+"="+spec.label()), os.Stderr
	dieWithParent(cmd)
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if spec.Member != nil {
		cmd.Cancel, cmd.WaitDelay = stdin.Close, leaveTimeout
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }() // the heartbeats tell of an early end
	var g greeting
	messages := json.NewDecoder(stdout)
	if err := errors.Join(json.NewEncoder(stdin).Encode(spec), messages.Decode(&g)); err != nil {
		return nil, err
	} else if g.Error != "" {
		return nil, errors.New(g.Error)
	}
	ready(g.Address)
	// A driver may print lines of its own.
	for lines := bufio.NewScanner(io.MultiReader(messages.Buffered(), stdout)); lines.Scan(); {
		var f farewell
		if json.Unmarshal(lines.Bytes(), &f) == nil && len(f.Restarts) > 0 {
			return f.Restarts, nil
		}
	}
	_, _ = io.Copy(io.Discard, stdout) // after a line that was too long
	return nil, nil
}

// stop ends the worker, which has nothing to save, and waits for that.
func (c *child) stop() {
	c.cancel()
	<-c.exited
}
