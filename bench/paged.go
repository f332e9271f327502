package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// memoryGroup is a control group below this process's own, whose memory is limited.
type memoryGroup string

func newMemoryGroup(name string, limit int64) (memoryGroup, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	var parent, setting string
	for line := range strings.Lines(string(own)) {
		if _, path, found := strings.Cut(strings.TrimSpace(line), ":memory:"); found {
			parent, setting = filepath.Join("/sys/fs/cgroup/memory", path), "memory.limit_in_bytes"
		} else if path, found := strings.CutPrefix(strings.TrimSpace(line), "0::"); found && parent == "" {
			parent, setting = filepath.Join("/sys/fs/cgroup", path), "memory.max"
		}
	}
	dir, err := os.MkdirTemp(parent, name)
	if err == nil {
		if err = os.WriteFile(filepath.Join(dir, setting), []byte(strconv.FormatInt(limit, 10)), 0o600); err != nil {
			_ = os.Remove(dir)
		}
	}
	if err != nil {
		return "", fmt.Errorf("this case must make a control group with a memory limit, below its own: %w", err)
	}
	return memoryGroup(dir), nil
}

func (g memoryGroup) remove(err *error) { *err = errors.Join(*err, os.Remove(string(g))) }

// expertsPastMemory times a mixture of experts that is half as large again as the memory that
// each engine's server may use, page cache included. weft's has one local worker.
func expertsPastMemory(ctx context.Context, r rig) (_ []comparison, err error) {
	if r.model, err = generateEvenlyRouted(r.modelDir, 8, false); err != nil {
		return nil, err
	}
	info, err := os.Stat(r.model)
	if err != nil {
		return nil, err
	}
	var groups [2]memoryGroup
	for i := range groups {
		if groups[i], err = newMemoryGroup("weft-bench-", info.Size()*2/3); err != nil {
			return nil, err
		}
		defer groups[i].remove(&err)
	}
	var running servers
	defer running.stop(&err)
	ours, err := r.serveWeft(ctx, &running, arrangement{name: "weft", parallel: "auto", context: shortContext, group: groups[0]})
	if err == nil {
		err = dropFromPageCache(r.model) // or llama.cpp would find pages that others pay for
	}
	if err != nil {
		return nil, err
	}
	// Repacking would copy the experts out of the mapped file, past the limit.
	peer, err := r.serveLlama(ctx, &running, r.peer.bin, arrangement{name: "llama.cpp", context: shortContext, group: groups[1], flags: []string{"--no-repack", "--cache-ram", "0"}})
	if err != nil {
		return nil, err
	}
	var probes []probe
	for _, e := range []endpoint{ours.endpoint, peer} {
		rng := rand.New(rand.NewPCG(3, 0))
		probes = append(probes, probe{e.name, func() (float64, error) {
			reply, err := e.ask(ctx, question{Prompt: randomPrompt(rng, 8), MaxTokens: 129})
			return reply.decodeRate(), err
		}})
	}
	if _, err := probeInTurns(1, probes...); err != nil { // to fill their memory
		return nil, err
	}
	rates, err := probeInTurns(r.rounds, probes...)
	if err != nil {
		return nil, err
	}
	return on(r.model, atLeast(1, decodeFigure, rates[0], peer.name, rates[1]), ours.predictionError(rates[0])), nil
}

// hold has a command start in the group, unless that is empty.
func (g memoryGroup) hold(cmd *exec.Cmd) *exec.Cmd {
	if g != "" {
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `echo $$ > "$0/cgroup.procs" && exec "$@"`, string(g)}, cmd.Args...)
	}
	return cmd
}
