//go:build conformance

package conformance

import (
	"bufio"
	"encoding/json"
	"math"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/synth"
)

// runningGateway is `coordinator gateway` with local workers.
type runningGateway struct {
	address string
	errors  chan string // why it ended each connection that it did
}

func startGateway(t testing.TB, flags ...string) *runningGateway {
	t.Helper()
	must(t, buildCoordinator())
	args := append([]string{"gateway", "--listen", "127.0.0.1:0", "--json", "--worker-timeout", "1m"}, flags...)
	cmd := exec.CommandContext(t.Context(), filepath.Join(scratch, "coordinator"), args...)
	log, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	g := &runningGateway{errors: make(chan string, 1024)}
	ready, done := make(chan string, 1), make(chan struct{})
	go func() {
		defer close(done)
		for lines := bufio.NewScanner(log); lines.Scan(); {
			var entry struct{ Level, Msg, Address, Error string }
			switch {
			case json.Unmarshal(lines.Bytes(), &entry) != nil:
				t.Logf("gateway: %s", lines.Bytes())
			case entry.Msg == "the gateway is ready":
				ready <- entry.Address
			case entry.Level == "ERROR":
				g.errors <- entry.Error
			}
		}
	}()
	t.Cleanup(func() { <-done; _ = cmd.Wait() })
	select {
	case g.address = <-ready:
	case <-done:
		t.Fatal("the gateway did not start")
	}
	return g
}

// offload is llama.cpp's flags for putting all of a model on the gateway.
func (g *runningGateway) offload() []string { return []string{"--rpc", g.address, "-ngl", "99"} }

// llama runs one of llama.cpp's programs, and returns its output and its log.
func (g *runningGateway) llama(t *testing.T, program string, args ...string) (out, log []byte) {
	t.Helper()
	out, log, err := run(t.Context(), filepath.Join(supplied(t, "LLAMA_BIN"), program), args...)
	if len(g.errors) > 0 {
		t.Errorf("the gateway ended a connection: %s", <-g.errors)
	}
	must(t, err)
	return out, log
}

func figure(t *testing.T, pattern *regexp.Regexp, log []byte) float64 {
	t.Helper()
	match := pattern.FindSubmatch(log)
	if match == nil {
		t.Fatalf("nothing matches %s in:\n%s", pattern, log)
	}
	value, err := strconv.ParseFloat(string(match[1]), 64)
	must(t, err)
	return value
}

// comparePerplexity runs llama-perplexity by itself and through the gateway.
func (g *runningGateway) comparePerplexity(t *testing.T, args ...string) {
	t.Helper()
	measure := func(args []string) float64 {
		out, log := g.llama(t, "llama-perplexity", append(args, "--no-escape", "--no-warmup")...)
		return figure(t, finalEstimate, append(out, log...))
	}
	got, want := measure(slices.Concat(args, g.offload())), measure(args)
	percent := 100 * (got/want - 1)
	t.Logf("through the gateway %.4f, locally %.4f: %+.2f%%", got, want, percent)
	if !(math.Abs(percent) <= 0.5) {
		t.Error("they differ by more than 0.5%")
	}
}

func TestLlamaCppKeepsItsPerplexityThroughTheGateway(t *testing.T) {
	g, text := startGateway(t, "--local", "2", "--threads", "1"), englishText(t)
	for _, mix := range []string{"F16", "Q8_0", "Q4_0", "Q4_K_M"} {
		for _, flash := range []string{"on", "off"} {
			t.Run(mix+"/flash_"+flash, func(t *testing.T) {
				g.comparePerplexity(t, "-m", quantized(t, mix), "-f", text, "-c", "512", "-b", "512", "--threads", "1", "--flash-attn", flash)
			})
		}
	}
}

// divergence saves the distributions that llama.cpp's CPU gives a text's tokens, and returns
// a function that measures how far from those a run with other flags is. Random weights have
// much the same perplexity however they are computed, so that would tell little.
func (g *runningGateway) divergence(t *testing.T, spec synth.Spec, text string) func(t *testing.T, flags ...string) float64 {
	t.Helper()
	model := randomGGUF(t, spec, nil)
	logits := func(t *testing.T, flags ...string) [][]float32 {
		t.Helper()
		saved := filepath.Join(t.TempDir(), "logits")
		_, log := g.llama(t, "llama-perplexity", append([]string{
			"-m", model, "-f", text, "-c", "256", "-b", "256", "--chunks", "4", "-t", "1", "--no-warmup", "--verbose", "--kl-divergence-base", saved,
		}, flags...)...)
		if slices.Contains(flags, "--rpc") && !bothWorkersCompute.Match(log) {
			t.Error("llama.cpp did not use both workers")
		}
		_, rows := savedLogits(t, saved)
		return rows
	}
	// On small batches, ggml's flash attention sums in F16, which changes some choices of experts.
	want := logits(t, "--flash-attn", "off")
	return func(t *testing.T, flags ...string) (mean float64) {
		t.Helper()
		for i, got := range logits(t, flags...) {
			mean += klDivergence(want[i], got) / float64(len(want))
		}
		return mean
	}
}

// klDivergence takes two rows of logits that are at most 0.
func klDivergence(want, got []float32) float64 {
	var weighted, wantTotal, gotTotal float64
	for i := range want {
		weight := math.Exp(float64(want[i]))
		weighted += weight * float64(want[i]-got[i])
		wantTotal, gotTotal = wantTotal+weight, gotTotal+math.Exp(float64(got[i]))
	}
	return weighted/wantTotal + math.Log(gotTotal/wantTotal)
}

var bothWorkersCompute = regexp.MustCompile(`(?s)RPC0\S* compute buffer size.*RPC1\S* compute buffer size`)

func TestEachArchitectureRunsThroughTheGateway(t *testing.T) {
	g, text := startGateway(t, "--local", "2", "--threads", "1"), englishText(t)
	ways := map[string]string{
		"flash_on":       "--flash-attn on",
		"flash_off":      "--flash-attn off",
		"four_sequences": "--flash-attn on -b 1024 -ub 96",
		"one_by_one":     "--flash-attn on -ub 1",
		"partly_local":   "--flash-attn off --override-tensor ffn_up=CPU",
	}
	for _, name := range synth.Decoders() {
		t.Run(name, func(t *testing.T) {
			measure := g.divergence(t, synth.Tiny(name), text)
			for way, flags := range ways {
				t.Run(way, func(t *testing.T) {
					wantDivergence(t, measure(t, append(strings.Fields(flags), g.offload()...)...), exactDivergence)
				})
			}
		})
	}
}

const exactDivergence = 1e-4

func wantDivergence(t *testing.T, got, limit float64) {
	t.Helper()
	if t.Logf("mean divergence %.2g", got); !(got < limit) {
		t.Errorf("the limit is %g", limit)
	}
}

// A model that chooses among experts or positions magnifies the cache's rounding. So
// the gateway may be twice as far from the exact result as llama.cpp is by itself.
func TestEachKindOfCacheRunsThroughTheGatewayInEightBits(t *testing.T) {
	g, text := startGateway(t, "--local", "2", "--threads", "1"), englishText(t)
	flags := strings.Fields("--flash-attn on -ctk q8_0 -ctv q8_0")
	for _, name := range strings.Fields("llama gemma3 gpt2 gpt-oss qwen3 qwen35 nemotron_h deepseek2 deepseek32 deepseek4") {
		t.Run(name, func(t *testing.T) {
			spec := synth.Tiny(name)
			if spec.HeadDim < 32 { // a block of the cache
				spec.HeadDim, spec.Width = 32, 32*spec.Heads
			}
			measure := g.divergence(t, spec, text)
			own := measure(t, flags...)
			t.Logf("llama.cpp by itself: %.2g", own)
			wantDivergence(t, measure(t, slices.Concat(flags, g.offload())...), 2*own+exactDivergence)
		})
	}
}

func TestMXFP4ExpertsRunThroughTheGateway(t *testing.T) {
	g, spec := startGateway(t, "--local", "2", "--threads", "1"), synth.Tiny("gpt-oss")
	spec.Mix = "MXFP4"
	const limit = 5e-3 // both round the activations to 8 bits, but not alike
	wantDivergence(t, g.divergence(t, spec, englishText(t))(t, g.offload()...), limit)
}

func TestBERTRunsThroughTheGateway(t *testing.T) {
	g, path := startGateway(t, "--local", "2", "--threads", "1"), randomGGUF(t, synth.Tiny("bert"), nil)
	texts := []string{"tea", "The rain, in 2 ways: thin & thick!"}
	want := llamaEmbeddings(t, path, texts)
	t.Setenv("LLAMA_ARG_RPC", g.address)
	t.Setenv("LLAMA_ARG_N_GPU_LAYERS", "99")
	for i, got := range llamaEmbeddings(t, path, texts) {
		// Exactly equal vectors would mean that llama.cpp passed the gateway over.
		if off := relativeError(got, want[i]); !(off > 0 && off < tolerance) {
			t.Errorf("text %d is off by %g standard deviations", i, off)
		}
	}
}
