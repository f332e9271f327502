package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const (
	warmWorkers = 2
	warmContext = 4096
)

// warmStart times a first token on new workers that have nothing in memory and
// have run the model before.
func warmStart(ctx context.Context, r rig) ([]comparison, error) {
	file, err := os.Stat(r.model)
	if err != nil {
		return nil, err
	}
	first := comparison{Figure: "start to first token, s", Against: "llama.cpp, `rpc-server -c`", Target: 0.25}
	sent := comparison{Figure: "all loopback traffic, MB", Against: "the model's file", Target: 0.001}
	ours := func() error {
		s, err := r.startWeft(ctx)
		first.Samples = append(first.Samples, s.seconds)
		sent.Samples, sent.References = append(sent.Samples, s.traffic/1e6), append(sent.References, float64(file.Size())/1e6)
		return err
	}
	peer := func() error {
		s, err := r.startLlama(ctx)
		first.References = append(first.References, s.seconds)
		return err
	}
	if err := takeTurns(1, ours, peer); err != nil { // fills the caches
		return nil, err
	}
	first.Samples, first.References, sent.Samples, sent.References = nil, nil, nil, nil
	err = takeTurns(r.rounds, ours, peer)
	return []comparison{first, sent}, err
}

func (r rig) startWeft(ctx context.Context) (s start, err error) {
	var running servers
	defer running.stop(&err)
	seed, err := r.startWorkers(ctx, &running, warmWorkers)
	if err != nil {
		return s, err
	}
	return r.timeStart("weft", pinned(ctx, r.cores, r.coordinator(), append(r.runArgs(seed, warmContext, 1), shortPrompt)...))
}

func (r rig) startLlama(ctx context.Context) (s start, err error) {
	var running servers
	defer running.stop(&err)
	addresses := make([]string, warmWorkers)
	for i := range addresses {
		if addresses[i], err = r.peer.startServer(ctx, &running, r.cores, filepath.Join(r.scratch, "llama-"+strconv.Itoa(i))); err != nil {
			return s, err
		}
	}
	// These flags spare it all that it would otherwise try out first. The batch is weft's.
	return r.timeStart("llama.cpp", pinned(ctx, r.cores, filepath.Join(r.peer.bin, "llama-completion"),
		"-m", r.model, "--rpc", strings.Join(addresses, ","), "-ngl", "999", "-t", "1", "-c", strconv.Itoa(warmContext),
		"-fit", "off", "-fa", "off", "-ub", "256", "--no-warmup", "-n", "1", "--temp", "0", "-no-cnv", "--no-display-prompt", "-p", shortPrompt))
}

// A start is a process's time to its first output, and the bytes that crossed
// loopback in its life: both ways, with headers, and whoever sent them.
type start struct{ seconds, traffic float64 }

func (r rig) timeStart(engine string, cmd *exec.Cmd) (start, error) {
	if err := touchMemory(r.touch); err != nil {
		return start{}, err
	}
	var stdout transcript
	var stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	before, errBefore := loopbackBytes()
	began := time.Now()
	err := cmd.Run()
	after, errAfter := loopbackBytes()
	if err == nil && strings.TrimSpace(stdout.String()) == "" {
		err = errors.New("it printed no token")
	}
	if err := errors.Join(err, errBefore, errAfter); err != nil {
		return start{}, fmt.Errorf("%s: %w\n%s", cmd, err, tail(stderr.Bytes()))
	}
	s := start{stdout.since(began)[0].Sub(began).Seconds(), after - before}
	log.Printf("%s: first token after %.2f s and %.2f MB", engine, s.seconds, s.traffic/1e6)
	return s, nil
}

func loopbackBytes() (float64, error) {
	received, _, _ := strings.Cut(procField("/proc/net/dev", "lo"), " ")
	n, err := strconv.ParseFloat(received, 64)
	if err != nil {
		return 0, errors.New("/proc/net/dev has no count for lo")
	}
	return n, nil
}
