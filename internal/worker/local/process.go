// Package local starts workers as child processes of the running program, which
// needs no second binary: importing this package makes any program able to be one.
package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"github.com/weft/weft/rpc"
)

// marker, in the environment, turns the program into a worker before its main.
const marker = "_WEFT_LOCAL_WORKER"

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
}

// greeting is the child's one message.
type greeting struct{ Address, Error string }

// child is a running worker.
type child struct {
	address string
	process *os.Process
	exited  chan struct{}
}

// spawn starts a worker on loopback. It exits when its standard input closes,
// which the system sees to if this process dies.
func spawn(ctx context.Context, spec Spec) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("finding this program, to start a local worker: %w", err)
	}
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), marker+"="+spec.Name), os.Stderr
	dieWithParent(cmd)
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	p := &child{exited: make(chan struct{})}
	greeted := make(chan error, 1)
	go func() {
		defer close(p.exited)
		// On Linux the child dies with the thread that started it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if err := cmd.Start(); err != nil {
			greeted <- err
			return
		}
		p.process = cmd.Process
		stop := context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })
		var g greeting
		err := errors.Join(json.NewEncoder(stdin).Encode(spec), json.NewDecoder(stdout).Decode(&g))
		if p.address = g.Address; !stop() {
			err = context.Cause(ctx)
		} else if g.Error != "" {
			err = errors.New(g.Error)
		}
		greeted <- err
		_ = cmd.Wait() // the heartbeats tell of an early end
	}()
	if err := <-greeted; err != nil {
		p.stop()
		return nil, fmt.Errorf("worker %s did not start: %w", spec.Name, err)
	}
	return p, nil
}

// stop ends the worker, which has nothing to save, and waits for that.
func (p *child) stop() {
	if p.process != nil {
		_ = p.process.Kill() // fails only if it has ended
	}
	<-p.exited
}
