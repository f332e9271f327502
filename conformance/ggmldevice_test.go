//go:build conformance

package conformance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weft/weft/internal/ggml/wire"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/rpc"
)

func serverVariable(v *wire.Version) string { return fmt.Sprint("RPC_SERVER_V", v.Major) }

func init() {
	for _, v := range wire.Versions() {
		supplies[serverVariable(v)] = fmt.Sprintf("a program that takes llama.cpp's rpc-server's --port and --threads, built on ggml %s", v.Release)
	}
}

func newRPCServer(t *testing.T, v *wire.Version) *rpcServer {
	t.Helper()
	return startRPCServer(t, supplied(t, serverVariable(v)), 1)
}

func (s *rpcServer) device() string { return "ggml:" + s.address.String() }

var workersKey = rpc.NewKey()

func workersKeyFile() string { return filepath.Join(scratch, "cluster.key") }

// offering starts a worker in this process, with the devices that --devices would name.
func offering(t *testing.T, name string, devices ...string) *worker.Worker {
	t.Helper()
	offered, err := worker.Offer(devices, 1, slog.Default())
	must(t, err)
	text, err := workersKey.MarshalText()
	must(t, err)
	must(t, os.WriteFile(workersKeyFile(), text, 0o600))
	w, err := worker.Start(t.Context(), worker.Config{
		Name: name, Listen: "127.0.0.1:0", Key: workersKey, Devices: offered, Memory: 700 << 20, Private: true, LeaseTimeout: time.Minute,
	})
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	return w
}

// across is the coordinator's flags for sharing a model's layers among workers.
func across(workers ...*worker.Worker) []string {
	flags := []string{"--spread", "--parallel", "layers", "--worker-timeout", "1m", "--key-file", workersKeyFile()}
	for _, w := range workers {
		flags = append(flags, "--join", w.Address().String())
	}
	return flags
}

// This takes the whole text, since over a few hundred tokens Q8_0 results scatter by more than the limit.
func TestTheRealModelKeepsItsPerplexityOnAnRPCServerAndACPU(t *testing.T) {
	args := []string{"perplexity", "--model", quantized(t, "Q8_0"), "--text", englishText(t), "--context", "512"}
	measure := func(t *testing.T, workers ...*worker.Worker) float64 {
		return coordinator[struct{ Perplexity float64 }](t, slices.Concat(args, across(workers...))...).Perplexity
	}
	plain := offering(t, "plain", "cpu")
	want := measure(t, plain)
	for _, v := range wire.Versions() {
		t.Run(v.String(), func(t *testing.T) {
			foreign, before := offering(t, "foreign", newRPCServer(t, v).device()), plain.Stats().Runs
			got := measure(t, foreign, plain)
			percent, weights := 100*(got/want-1), foreign.Stats().FromFiles+foreign.Stats().FromNetwork
			t.Logf("split %.4f with %d MiB on the server, on the CPU alone %.4f: %+.2f%%", got, weights>>20, want, percent)
			if foreign.Stats().Runs == 0 || plain.Stats().Runs == before {
				t.Error("one of the workers took no part")
			}
			if !(math.Abs(percent) <= 0.5) {
				t.Error("they differ by more than 0.5%")
			}
		})
	}
}

func greedy(model string, tokens int) []string {
	return []string{"run", "Tell a long story about a lighthouse.", "--raw", "--model", model, "--context", "256",
		"--temperature", "0", "--draft", "0", "--max-tokens", strconv.Itoa(tokens)}
}

// interrupted runs the coordinator, and calls fault once w has computed some tokens.
func interrupted(t *testing.T, w *worker.Worker, fault func(), args ...string) (got answer, recoveries int) {
	t.Helper()
	must(t, buildCoordinator())
	var out, log bytes.Buffer
	cmd, due := exec.CommandContext(t.Context(), filepath.Join(scratch, "coordinator"), append(args, "--json")...), w.Stats().Runs+10
	cmd.Stdout, cmd.Stderr = &out, &log
	must(t, cmd.Start())
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	for w.Stats().Runs < due && len(done) == 0 {
		time.Sleep(100 * time.Microsecond)
	}
	fault()
	if err := <-done; err != nil {
		t.Fatalf("%v:\n%s", err, &log)
	}
	var counted struct{ Recoveries int }
	must(t, json.Unmarshal(out.Bytes(), &got))
	must(t, json.Unmarshal(out.Bytes(), &counted))
	return got, counted.Recoveries
}

func TestAnAnswerSurvivesTheDeathOfAnRPCServer(t *testing.T) {
	server := newRPCServer(t, wire.V7)
	foreign, plain := offering(t, "foreign", server.device()), offering(t, "plain", "cpu")
	args := greedy(randomGGUF(t, synth.Tiny("llama"), nil), 200)
	want := coordinator[answer](t, slices.Concat(args, across(plain))...)
	check := func(what string, w *worker.Worker, fault func(), workers ...*worker.Worker) {
		got, recoveries := interrupted(t, w, fault, slices.Concat(args, across(workers...))...)
		if recoveries == 0 || !slices.Equal(got.Tokens, want.Tokens) {
			t.Errorf("%s: after %d recoveries the tokens are\n%v, and on the CPU\n%v", what, recoveries, got.Tokens, want.Tokens)
		}
	}
	restart := func() { server.kill(); server.start(t) }
	check("another worker takes over", foreign, server.kill, foreign, plain)
	server.start(t)
	check("the server comes back", foreign, restart, foreign)

	restart() // while no client is there to notice
	if got := coordinator[answer](t, slices.Concat(args, across(foreign))...); !slices.Equal(got.Tokens, want.Tokens) {
		t.Errorf("after an idle restart the tokens are\n%v, and on the CPU\n%v", got.Tokens, want.Tokens)
	}
	must(t, foreign.Close())
	mixed := offering(t, "mixed", "cpu", server.device())
	check("the worker's own CPU takes over", mixed, server.kill, mixed)
}
