//go:build integration && linux

package integration

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// hangAfter only turns a hang into a failure. Nothing is timed by it.
const hangAfter = 60 * time.Second

var processCount atomic.Int64

// process is a program on a host. The lines of its standard error are its events.
type process struct {
	host   *host
	id     string
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout transcript
	stderr transcript
	exited chan struct{}
	err    error // once exited
	seen   int   // lines that await has passed
}

// transcript is output that can be read while it is written.
type transcript struct {
	mu    sync.Mutex
	lines []string
	rest  []byte
	grown chan struct{}
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.rest = append(s.rest, p...); ; {
		line, rest, whole := bytes.Cut(s.rest, []byte("\n"))
		if !whole {
			break
		}
		s.lines, s.rest = append(s.lines, string(line)), rest
	}
	select {
	case s.grown <- struct{}{}:
	default:
	}
	return len(p), nil
}

func (s *transcript) snapshot() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clip(s.lines)
}

func (s *transcript) contains(text string) bool {
	return slices.ContainsFunc(s.snapshot(), func(line string) bool { return strings.Contains(line, text) })
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(append(slices.Clip(s.lines), string(s.rest)), "\n")
}

func startProcess(h *host, env, args []string) *process {
	t := h.lab.t
	p := &process{host: h, id: strconv.FormatInt(processCount.Add(1), 10), exited: make(chan struct{})}
	p.stderr.grown = make(chan struct{}, 1)
	p.cmd = h.lab.driver.command(h, p.id, env, args)
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	var err error
	p.stdin, err = p.cmd.StdinPipe()
	must(t, err)
	must(t, p.cmd.Start())
	go func() {
		p.err = p.cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		if p.running() {
			_ = h.lab.driver.signal(p, syscall.SIGKILL) // it may just have ended
			_ = p.cmd.Process.Kill()
		}
		<-p.exited
		if crash := p.matching(`^(panic|fatal error):`); len(crash) > 0 {
			t.Errorf("a program on %s crashed: %s", h.name, crash[0])
		}
		if dir := h.lab.logDir; dir != "" {
			must(t, os.WriteFile(filepath.Join(dir, h.name+"-"+p.id+".log"), []byte(p.stderr.String()), 0o644))
		} else if t.Failed() {
			t.Logf("%s: %s\n%s", h.name, strings.Join(args, " "), abridged(p.stderr.snapshot()))
		}
	})
	return p
}

// abridged keeps the last of each stretch of lines that have one message.
func abridged(lines []string) string {
	routine := regexp.MustCompile(`level=DEBUG msg="[^"]*"`)
	var kept []string
	for i, line := range lines {
		if message := routine.FindString(line); message == "" || i+1 == len(lines) || !strings.Contains(lines[i+1], message) {
			kept = append(kept, line)
		}
	}
	return strings.Join(kept, "\n")
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) signal(sig syscall.Signal) {
	p.host.lab.t.Helper()
	if err := p.host.lab.driver.signal(p, sig); err != nil {
		p.host.lab.t.Fatalf("sending %q to a program on %s: %v", sig, p.host.name, err)
	}
}

// kill is kill -9, and returns when the program's port is free.
func (p *process) kill() {
	p.host.lab.t.Helper()
	p.signal(syscall.SIGKILL)
	_ = p.wait()
}

// end is kill for a program that may have ended already.
func (p *process) end() {
	p.host.lab.t.Helper()
	_ = p.host.lab.driver.signal(p, syscall.SIGKILL)
	_ = p.wait()
}

// await returns the next event that matches a pattern, or fails the test.
func (p *process) await(pattern string) string {
	p.host.lab.t.Helper()
	line, found := p.next(pattern)
	if !found {
		p.host.lab.t.Fatalf("a program on %s ended (%v) without saying %q", p.host.name, p.err, pattern)
	}
	return line
}

// next is await for an event that need not come before the program ends.
func (p *process) next(pattern string) (line string, found bool) {
	p.host.lab.t.Helper()
	wanted, hang := regexp.MustCompile(pattern), time.After(hangAfter)
	for {
		running := p.running()
		for _, line := range p.stderr.snapshot()[p.seen:] {
			if p.seen++; wanted.MatchString(line) {
				return line, true
			}
		}
		if !running {
			return "", false
		}
		select {
		case <-p.stderr.grown:
		case <-p.exited:
		case <-hang:
			p.hung("say " + pattern)
		}
	}
}

// skip makes await pass over the events so far.
func (p *process) skip() { p.seen = len(p.stderr.snapshot()) }

// wait returns how the program ended.
func (p *process) wait() error {
	p.host.lab.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(hangAfter):
		p.hung("end")
	}
	return p.err
}

// hung fails the test, with the program's goroutines in its log.
func (p *process) hung(expected string) {
	p.host.lab.t.Helper()
	p.signal(syscall.SIGQUIT)
	select {
	case <-p.exited:
	case <-time.After(time.Second):
	}
	p.host.lab.t.Fatalf("a program on %s did not %s in %s", p.host.name, expected, hangAfter)
}

// output waits for the program to succeed, and returns its standard output.
func (p *process) output() string {
	p.host.lab.t.Helper()
	if err := p.wait(); err != nil {
		p.host.lab.t.Fatalf("a program on %s failed: %v", p.host.name, err)
	}
	return p.stdout.String()
}

// matching returns all the events so far that match a pattern.
func (p *process) matching(pattern string) []string {
	wanted := regexp.MustCompile(pattern)
	return slices.DeleteFunc(slices.Clone(p.stderr.snapshot()), func(line string) bool { return !wanted.MatchString(line) })
}

// field returns the value of a key in a logged event.
func field(line, key string) string {
	match := regexp.MustCompile(`\b` + key + `=(?:"([^"]*)"|(\S*))`).FindStringSubmatch(line)
	if match == nil {
		return ""
	}
	return match[1] + match[2]
}
