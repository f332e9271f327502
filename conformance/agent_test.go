//go:build conformance

package conformance

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/api/keys"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/worker"
)

const (
	agentKey      = "a-key-for-tests"
	agentModel    = "scripted"
	agentPatience = 2 * time.Minute
	// isolatedVariable marks the copy of the test program that runs in the namespace.
	isolatedVariable = "CONFORMANCE_ISOLATED"
)

// isolated runs a top-level test again in a network namespace of its own, which has only
// loopback. It reports true there, and false in the first copy, which must then return.
func isolated(t *testing.T) bool {
	t.Helper()
	if os.Getenv(isolatedVariable) == "" {
		cmd := exec.CommandContext(t.Context(), "unshare", "--map-root-user", "--net", os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), isolatedVariable+"=1"), t.Output(), t.Output()
		must(t, cmd.Run())
		return false
	}
	links, err := net.Interfaces()
	must(t, err)
	for _, link := range links {
		if link.Flags&net.FlagUp != 0 {
			t.Fatalf("%s is up, so this is no new network namespace: unset %s", link.Name, isolatedVariable)
		}
	}
	_, _, err = run(t.Context(), "ip", "link", "set", "lo", "up")
	must(t, err)
	return true
}

// agentRig is a server with a scripted model, and a place for a coding agent to run.
type agentRig struct {
	*script
	t          *testing.T
	url        string
	home, work string // both start empty
}

// newAgentRig serves a tiny model with that many tokens of context, which answers each prompt as reply says.
func newAgentRig(t *testing.T, contextTokens int, reply func(prompt string) string) *agentRig {
	t.Helper()
	spec, path := synth.Tiny("llama"), filepath.Join(t.TempDir(), "model.gguf")
	// This vocabulary has every word of up to three letters, which keeps a prompt short.
	spec.Layers, spec.Vocab, spec.Context, spec.Template = 1, 20_000, int64(contextTokens), synth.ToolTemplate
	must(t, spec.WriteFile(path))
	open := func(context.Context) (*models.Model, error) { return models.Open(path, models.Options{}) }
	r := &agentRig{script: newScript(t, open, reply), t: t, home: t.TempDir(), work: t.TempDir()}

	device := func() (devices.Device, error) {
		d, err := cpu.New(cpu.Options{Threads: 1})
		return scriptedDevice{d, r.script}, err
	}
	w, err := worker.Start(context.Background(), worker.Config{Name: "w", Listen: "127.0.0.1:0", Private: true, Devices: []worker.Opener{device}, LeaseTimeout: agentPatience})
	must(t, err)
	t.Cleanup(func() { _ = w.Close() })
	c, err := cluster.Join(t.Context(), cluster.Config{Join: []string{w.Address().String()}, Timeout: agentPatience})
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })

	ring, err := keys.Bare(agentKey, func(string) error { return nil })
	must(t, err)
	cfg := api.Config{Cluster: c, Models: []api.Model{{ID: agentModel, Open: open}}, Keys: ring, Logger: slog.New(slog.DiscardHandler)}
	cfg.Loading.Limits.Context, cfg.Loading.Limits.Sequences = contextTokens, 4
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r.url = "http://" + listener.Addr().String()
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := api.Serve(t.Context(), listener, cfg); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(serving.Wait)
	return r
}

// runAgent runs a program in r.work, and returns what it printed. It gets none of
// this process's variables but PATH, so no credential or setting of the machine's user.
func (r *agentRig) runAgent(variables []string, program string, args ...string) string {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), agentPatience)
	defer cancel()
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + r.home, "TMPDIR=" + r.t.TempDir()}, variables...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = r.work, &out, r.t.Output(), time.Second
	if err := cmd.Run(); err != nil {
		r.t.Fatalf("%s: %v\n%s", cmd, err, &out)
	}
	return out.String()
}

// checkCached fails unless 90% of each of the prompts came from the cache.
func (r *agentRig) checkCached(turns []turn) {
	r.t.Helper()
	if len(turns) == 0 {
		r.t.Error("there is no later turn")
	}
	for _, turn := range turns {
		share := float64(turn.cached) / float64(turn.tokens)
		if r.t.Logf("%d of %d tokens were cached (%.1f%%)", turn.cached, turn.tokens, 100*share); share < 0.9 {
			r.t.Error("that is less than 90%")
		}
	}
}
