package main

import (
	"context"
	"errors"
	"path/filepath"
	"strconv"
)

// ikLlama is the second peer: ik_llama.cpp's programs in a folder.
type ikLlama struct{ bin string }

func (ikLlama) String() string { return ikName }

func (l ikLlama) measure(ctx context.Context, t trial) (best sample, err error) {
	if t.work.Depth > 0 {
		return best, errors.New("its llama-bench has no depth: leave out --ik-bin, or use the case long-context")
	}
	// Repacking its weights wins for some types and loses for others, and one process cannot try both.
	for _, repack := range []string{"0", "1"} {
		out, err := output(pinned(ctx, t.cores, filepath.Join(l.bin, "llama-bench"),
			"-m", t.model, "-o", "json", "-r", "1", "-rtr", repack, "-t", strconv.Itoa(len(t.cores)),
			"-p", strconv.Itoa(t.promptTokens()), "-n", strconv.Itoa(t.work.DecodeTokens)))
		if err != nil {
			return best, err
		}
		s, err := bestRates(out)
		if err != nil {
			return best, err
		}
		best.Prefill, best.Decode = max(best.Prefill, s.Prefill), max(best.Decode, s.Decode)
	}
	return best, nil
}
