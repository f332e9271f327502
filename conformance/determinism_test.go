//go:build conformance

package conformance

import (
	"slices"
	"strconv"
	"testing"
)

func TestGreedyTokensAreTheSameOnAnyWorkersAndThreads(t *testing.T) {
	const tokens = 64
	for _, mix := range []string{"Q4_K_M", "Q4_0"} {
		t.Run(mix, func(t *testing.T) {
			var first answer
			for i, c := range []struct{ workers, threads int }{{1, 1}, {1, 2}, {1, 5}, {2, 2}, {3, 3}, {8, 1}} {
				got := coordinator[answer](t, "run", "Tell a long story about a lighthouse.", "--model", quantized(t, mix),
					"--temperature", "0", "--max-tokens", strconv.Itoa(tokens),
					"--parallel", "layers", "--local", strconv.Itoa(c.workers), "--threads", strconv.Itoa(c.threads))
				used := map[string]bool{}
				for _, split := range got.Splits {
					used[split.Worker] = true
				}
				if len(used) != c.workers || len(got.Tokens) != tokens {
					t.Errorf("%+v: %d workers made %d tokens, want %d", c, len(used), len(got.Tokens), tokens)
				}
				if i == 0 {
					first = got
				} else if !slices.Equal(got.Tokens, first.Tokens) {
					t.Errorf("%+v:\n%q\non one thread of one worker:\n%q", c, got.Text, first.Text)
				}
			}
		})
	}
}
