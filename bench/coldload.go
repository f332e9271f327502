package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
)

// coldLoad compares filling one worker, whose cache is on and empty, with moving
// as many bytes over QUIC and dropping them.
func coldLoad(ctx context.Context, r rig) ([]comparison, error) {
	file, err := os.Stat(r.model)
	if err != nil {
		return nil, err
	}
	unknown := comparison{Figure: "MB/s, hashes unknown", Against: "bare quic-go", Target: 0.9, AtLeast: true}
	known := unknown
	known.Figure = "MB/s, hashes remembered"
	ours := func() error {
		if err := os.RemoveAll(r.memoDir()); err != nil {
			return err
		}
		for _, c := range []*comparison{&unknown, &known} {
			rate, err := r.loadRate(ctx)
			if err != nil {
				return err
			}
			log.Printf("weft: %.0f %s", rate/1e6, c.Figure)
			c.Samples = append(c.Samples, rate/1e6)
		}
		return nil
	}
	bare := func() error {
		if err := touchMemory(r.touch); err != nil {
			return err
		}
		rate, err := bareRate(ctx, r.cores, file.Size())
		log.Printf("bare quic-go: %.0f MB/s", rate/1e6)
		unknown.References = append(unknown.References, rate/1e6)
		return err
	}
	err = takeTurns(r.rounds, ours, bare)
	known.References = unknown.References
	return []comparison{unknown, known}, err
}

// loadRate is the bytes a second from the start of planning until the model is ready to run.
func (r rig) loadRate(ctx context.Context) (rate float64, err error) {
	if err := os.RemoveAll(filepath.Join(r.scratch, workerName(0))); err != nil {
		return 0, err
	}
	var running servers
	defer running.stop(&err)
	seed, err := r.startWorkers(ctx, &running, 1)
	if err != nil {
		return 0, err
	}
	// The reference reads no disk, so the file is brought into the page cache first.
	if _, err := output(exec.CommandContext(ctx, "cksum", r.model)); err != nil {
		return 0, err
	}
	if err := touchMemory(r.touch); err != nil {
		return 0, err
	}
	out, err := output(pinned(ctx, r.cores, r.coordinator(), append(r.runArgs(seed, warmContext, 1), "--json", shortPrompt)...))
	if err != nil {
		return 0, err
	}
	var s sample
	if err := json.Unmarshal(out, &s); err != nil || s.SentBytes == 0 || s.LoadSeconds == 0 {
		return 0, fmt.Errorf("coordinator run did not report a load:\n%s", tail(out))
	}
	return float64(s.SentBytes) / s.LoadSeconds, nil
}
