package server

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// startPatience allows for a back end that compiles its kernels as it starts.
const startPatience = 2 * time.Minute

var errSlowStart = fmt.Errorf("it did not start within %s", startPatience)

// process is a run of the program, which cannot outlive this one.
type process struct {
	cmd            *exec.Cmd
	stdout, stderr tail
	// release has the system end the program, and all that it started.
	release func()
	stopped atomic.Bool
	exited  chan struct{}
}

func launch(cmd *exec.Cmd) (*process, error) {
	p := &process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.stdout, &p.stderr, time.Second
	release, err := startGuarded(cmd)
	if err != nil {
		return nil, fmt.Errorf("starting ggml's rpc-server: %w", err)
	}
	p.release = sync.OnceFunc(release)
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // ending reads the status
		p.release()
		reap(cmd.Process.Pid)
	}()
	return p, nil
}

// stop ends the process, which has nothing to save, and waits for that.
func (p *process) stop() {
	select {
	case <-p.exited:
		return
	default:
	}
	p.stopped.Store(true)
	_ = p.cmd.Process.Kill() // fails only if it has just ended
	p.release()
	<-p.exited
}

// ending tells how a process that has exited did so.
func (p *process) ending() error {
	if p.stopped.Load() {
		return fmt.Errorf("the rpc-server stopped answering%s", p.lastWords())
	}
	return fmt.Errorf("the rpc-server ended (%s)%s", p.cmd.ProcessState, p.lastWords())
}

func (p *process) lastWords() string {
	const most, longest = 6, 300
	lines := strings.FieldsFunc(p.stderr.String(), func(r rune) bool { return r == '\n' || r == '\r' })
	if len(lines) == 0 {
		return ""
	}
	lines = lines[max(len(lines)-most, 0):]
	for i, line := range lines {
		lines[i] = fmt.Sprintf("%.*s", longest, strings.TrimSpace(line))
	}
	return ", and its log ends [" + strings.Join(lines, " / ") + "]"
}

// tail keeps the end of a stream.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	const kept = 64 << 10
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.text = append(t.text, p...); len(t.text) > 2*kept {
		t.text = bytes.Clone(t.text[len(t.text)-kept:])
	}
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}
