package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// llama is the peer: llama.cpp's programs in a folder.
type llama struct{ bin string }

func (llama) String() string { return llamaName }

func (l llama) measure(ctx context.Context, t trial) (s sample, err error) {
	var running servers
	defer running.stop(&err)

	// Flash attention wins on some models and CPUs and loses on others, so both are run.
	args := []string{
		"-m", t.model, "-o", "json", "-r", "1", "-fa", "0,1",
		"-p", strconv.Itoa(t.promptTokens()), "-n", strconv.Itoa(t.work.DecodeTokens), "-d", strconv.Itoa(t.work.Depth),
	}
	if t.promptTokens() > 0 {
		args = append(args, "--no-warmup") // it would read the prompt twice, and weft has no warm-up
	}
	if t.workers == 1 {
		args = append(args, "-t", strconv.Itoa(len(t.cores)), "-ngl", "0", "-dev", "none")
	} else {
		addresses, err := l.startServers(ctx, &running, t.hosts())
		if err != nil {
			return s, err
		}
		// The client only looks up embeddings; more threads would spin on the servers' cores.
		args = append(args, "-t", "1", "-ngl", "999", "-rpc", addresses)
	}
	out, err := output(pinned(ctx, t.cores, filepath.Join(l.bin, "llama-bench"), args...))
	if err != nil {
		return s, err
	}
	return bestRates(out)
}

// startServers starts an rpc-server on each host, and lists their addresses as --rpc takes them.
func (l llama) startServers(ctx context.Context, running *servers, hosts []host) (_ string, err error) {
	addresses := make([]string, len(hosts))
	for i, h := range hosts {
		if addresses[i], err = l.startServer(ctx, running, h.cores, ""); err == nil && h.delay != nil {
			addresses[i], err = running.relay(ctx, relayStreams, addresses[i], *h.delay)
		}
		if err != nil {
			return "", err
		}
	}
	return strings.Join(addresses, ","), nil
}

// startServer starts an rpc-server, with its cache on if there is a folder for it.
func (l llama) startServer(ctx context.Context, running *servers, cores []int, cacheDir string) (string, error) {
	address, err := freeAddress(ctx)
	if err != nil {
		return "", err
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return "", err
	}
	cmd := pinned(ctx, cores, filepath.Join(l.bin, "ggml-rpc-server"), "-H", host, "-p", port, "-d", "CPU", "-t", strconv.Itoa(len(cores)))
	// By default an idle server's OpenMP threads spin on the busy one's cores,
	// which can halve the rate. The caller's own value comes later, and so wins.
	cmd.Env = append([]string{"GOMP_SPINCOUNT=3000"}, os.Environ()...)
	if cacheDir != "" {
		cmd.Args, cmd.Env = append(cmd.Args, "-c"), append(cmd.Env, "LLAMA_CACHE="+cacheDir)
	}
	if err := running.start(cmd); err != nil {
		return "", err
	}
	return address, await(ctx, func() error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// bestRates takes the fastest result for each phase from llama-bench's JSON.
func bestRates(out []byte) (sample, error) {
	var results []struct {
		Generated int     `json:"n_gen"`
		Rate      float64 `json:"avg_ts"`
	}
	if err := json.Unmarshal(out, &results); err != nil {
		return sample{}, fmt.Errorf("llama-bench's output: %w", err)
	}
	var s sample
	for _, r := range results {
		if r.Generated > 0 {
			s.Decode = max(s.Decode, r.Rate)
		} else {
			s.Prefill = max(s.Prefill, r.Rate)
		}
	}
	if s.Decode == 0 {
		return s, errors.New("llama-bench reported no decode rate")
	}
	return s, nil
}
