package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/weft/weft/rpc"
)

// weft is the engine under test: its two programs in a folder.
type weft struct{ bin, scratch string }

// newWeft builds the programs into scratch, unless bin names a folder that has them.
func newWeft(ctx context.Context, bin, scratch string) (weft, error) {
	// With a key of their own, the workers stay out of any cluster that this user has saved.
	keyFile := filepath.Join(scratch, "cluster.key")
	key, _ := rpc.NewKey().MarshalText() // never fails
	if err := errors.Join(os.WriteFile(keyFile, key, 0o600), os.Setenv("WEFT_KEY_FILE", keyFile)); err != nil {
		return weft{}, err
	}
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

	seed, err := w.startCluster(ctx, &running, t.hosts()...)
	if err != nil {
		return s, err
	}
	out, err := output(pinned(ctx, t.cores, w.coordinator(), "bench",
		"--model", t.model, "--join", seed, "--spread", "--parallel", "layers", "--cache-dir", w.memoDir(), "--json",
		"--prompt-tokens", strconv.Itoa(t.promptTokens()),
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

func (w weft) coordinator() string { return filepath.Join(w.bin, "coordinator") }

// memoDir is where the coordinator remembers hashes.
func (w weft) memoDir() string { return filepath.Join(w.scratch, "coordinator") }

// A host stands for a machine that has one worker, or one rpc-server.
type host struct {
	cores []int
	// delay, if set, puts it behind a relay that holds all its traffic for so long each way.
	delay      *time.Duration
	flags, env []string // a worker's
}

func workerName(i int) string { return "bench-" + strconv.Itoa(i) }

// startCluster starts a worker on each host, and returns the address of one.
func (w weft) startCluster(ctx context.Context, running *servers, hosts ...host) (seed string, err error) {
	for i, h := range hosts {
		if seed, err = w.startWorker(ctx, running, workerName(i), seed, h); err != nil {
			return "", err
		}
	}
	return seed, nil
}

// startWorker starts a worker that joins seed, and returns an address of the cluster once it has.
func (w weft) startWorker(ctx context.Context, running *servers, name, seed string, h host) (string, error) {
	address, err := freeAddress(ctx)
	if err != nil {
		return "", err
	}
	args := append([]string{"--listen", address, "--name", name, "--threads", strconv.Itoa(len(h.cores)), "--cache-dir", filepath.Join(w.scratch, name)}, h.flags...)
	if h.delay != nil {
		if address, err = running.relay(ctx, relayPackets, address, *h.delay); err != nil {
			return "", err
		}
		args = append(args, "--advertise", address)
	}
	if seed == "" {
		seed = address
	} else {
		args = append(args, "--join", seed)
	}
	cmd := pinned(ctx, h.cores, filepath.Join(w.bin, "worker"), args...)
	cmd.Env = append(os.Environ(), h.env...)
	if err := running.start(cmd); err != nil {
		return "", err
	}
	return seed, await(ctx, func() error {
		nodes, err := output(exec.CommandContext(ctx, w.coordinator(), "nodes", "--join", seed, "--json"))
		if err == nil && !bytes.Contains(nodes, []byte(strconv.Quote(name))) {
			return fmt.Errorf("worker %s has not joined %s", name, seed)
		}
		return err
	})
}
