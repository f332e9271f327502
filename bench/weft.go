package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"strconv"
)

// weft is the engine under test: its two programs in a folder.
type weft struct{ bin, scratch string }

// newWeft builds the programs into scratch, unless bin names a folder that has them.
func newWeft(ctx context.Context, bin, scratch string) (weft, error) {
	if bin != "" {
		return weft{bin, scratch}, nil
	}
	log.Print("building coordinator and worker")
	_, err := output(exec.CommandContext(ctx, "go", "build", "-o", scratch, "github.com/weft/weft/cmd/..."))
	return weft{scratch, scratch}, err
}

func (weft) String() string { return "weft" }

func (w weft) measure(ctx context.Context, t trial) (s sample, err error) {
	var running servers
	defer running.stop(&err)

	var seed string
	for i := range t.workers {
		if seed, err = w.startWorker(ctx, &running, "bench-"+strconv.Itoa(i), seed, t.workerCores(i)); err != nil {
			return s, err
		}
	}
	out, err := output(pinned(ctx, t.cores, filepath.Join(w.bin, "coordinator"), "bench",
		"--model", t.model, "--join", seed, "--spread", "--json",
		"--prompt-tokens", strconv.Itoa(t.work.PromptTokens),
		"--max-tokens", strconv.Itoa(t.work.DecodeTokens),
		"--depth", strconv.Itoa(t.work.Depth)))
	if err != nil {
		return s, err
	}
	// A missing field must not pass as a low figure.
	if err := json.Unmarshal(out, &s); err != nil || s.Decode == 0 || s.WeightBytes == 0 || s.HeapPeak == 0 {
		return s, fmt.Errorf("coordinator bench did not print its figures:\n%s", tail(out))
	}
	s.WorkersPeak, err = running.peakMemory()
	return s, err
}

// startWorker starts a worker that joins seed, and returns an address of the cluster once it has.
func (w weft) startWorker(ctx context.Context, running *servers, name, seed string, cores []int) (string, error) {
	address, err := freeAddress(ctx)
	if err != nil {
		return "", err
	}
	args := []string{"--listen", address, "--name", name, "--threads", strconv.Itoa(len(cores)), "--cache-dir", filepath.Join(w.scratch, name)}
	if seed == "" {
		seed = address
	} else {
		args = append(args, "--join", seed)
	}
	if err := running.start(pinned(ctx, cores, filepath.Join(w.bin, "worker"), args...)); err != nil {
		return "", err
	}
	return seed, await(ctx, func() error {
		nodes, err := output(exec.CommandContext(ctx, filepath.Join(w.bin, "coordinator"), "nodes", "--join", seed, "--json"))
		if err == nil && !bytes.Contains(nodes, []byte(strconv.Quote(name))) {
			return fmt.Errorf("worker %s has not joined %s", name, seed)
		}
		return err
	})
}
