package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// pinned returns a command that is held to the given cores.
func pinned(ctx context.Context, cores []int, program string, args ...string) *exec.Cmd {
	list := make([]string, len(cores))
	for i, core := range cores {
		list[i] = strconv.Itoa(core)
	}
	return exec.CommandContext(ctx, "taskset", append([]string{"-c", strings.Join(list, ","), program}, args...)...)
}

// output runs cmd, and puts the end of what it complained of into the error.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", cmd, err, tail(stderr.Bytes()))
	}
	return out, nil
}

func tail(log []byte) []byte { return bytes.TrimSpace(log[max(0, len(log)-2000):]) }

// servers are the background processes of one run.
type servers struct {
	cmds []*exec.Cmd
	logs []*bytes.Buffer

	relays    sync.WaitGroup
	endRelays []context.CancelFunc
}

func (s *servers) start(cmd *exec.Cmd) error {
	log := new(bytes.Buffer)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmds, s.logs = append(s.cmds, cmd), append(s.logs, log)
	return nil
}

// stop ends the servers, and adds their logs to *failure if there is one.
func (s *servers) stop(failure *error) {
	for i, cmd := range s.cmds {
		_ = cmd.Process.Kill() // it may have ended already
		_ = cmd.Wait()         // reports the kill
		if *failure != nil {
			*failure = errors.Join(*failure, fmt.Errorf("%s:\n%s", cmd, tail(s.logs[i].Bytes())))
		}
	}
	for _, end := range s.endRelays {
		end()
	}
	s.relays.Wait()
}

// peakMemory sums the servers' peak resident sizes, mapped files included.
func (s *servers) peakMemory() (int64, error) { return memoryOf("VmHWM", s.cmds...) }

// memoryOf sums a field of the processes' status, in bytes.
func memoryOf(field string, cmds ...*exec.Cmd) (int64, error) {
	var total int64
	for _, cmd := range cmds {
		text := procField(filepath.Join("/proc", strconv.Itoa(cmd.Process.Pid), "status"), field)
		kib, err := strconv.ParseInt(strings.TrimSuffix(text, " kB"), 10, 64)
		if err != nil {
			return 0, fmt.Errorf("no memory figure for %s: it has ended", cmd)
		}
		total += kib << 10
	}
	return total, nil
}

func cpuName() string { return procField("/proc/cpuinfo", "model name") }

// procField returns the value of a "key: value" line, or "".
func procField(path, key string) string {
	text, _ := os.ReadFile(path) // an unreadable file has no fields
	for line := range strings.Lines(string(text)) {
		if k, v, _ := strings.Cut(line, ":"); strings.TrimSpace(k) == key {
			return strings.TrimSpace(v)
		}
	}
	return ""
}

// freeAddress returns a loopback address that is free for both TCP and UDP.
func freeAddress(ctx context.Context) (string, error) {
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer l.Close()
	packets, err := new(net.ListenConfig).ListenPacket(ctx, "udp", l.Addr().String())
	if errors.Is(err, syscall.EADDRINUSE) {
		return freeAddress(ctx) // another, since this one is still held
	} else if err != nil {
		return "", err
	}
	return l.Addr().String(), packets.Close()
}

// await calls ready until it succeeds, and returns its last error after a while.
func await(ctx context.Context, ready func() error) error {
	deadline := time.After(3 * time.Minute) // a GPU's driver may have kernels to compile
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-deadline:
			return err
		case <-time.After(50 * time.Millisecond):
		}
	}
}
