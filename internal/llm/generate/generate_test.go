package generate

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/arch"
	"github.com/weft/weft/internal/llm/model"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/llm/tokenizer"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a session on the CPU, through a program that counts and can be made to fail.
type rig struct {
	*Session
	t      *testing.T
	tok    *tokenizer.Tokenizer
	device devices.Device
	loaded *devices.Loaded

	runs, rows int
	loseState  func(run int) bool
	script     []int32 // if set, the best tokens of the coming predictions
}

func newRig(t *testing.T, spec synth.Spec, limits arch.Limits) *rig {
	t.Helper()
	path := filepath.Join(t.TempDir(), "m.gguf")
	check(t, spec.WriteFile(path))
	m, err := model.Open(path, model.Options{})
	check(t, err)
	t.Cleanup(func() { m.Close() })
	network, err := arch.Build(m, limits)
	check(t, err)
	device, err := cpu.New(cpu.Options{Threads: 1})
	check(t, err)
	t.Cleanup(func() { device.Close() })
	r := &rig{t: t, device: device}
	r.Session = NewSession(r, network)
	r.tok, err = m.Tokenizer()
	check(t, err)
	r.loaded, err = devices.Load(device, network.Graph)
	check(t, err)
	t.Cleanup(func() { r.loaded.Free() })
	return r
}

func tiny(t *testing.T, limits arch.Limits) *rig { return newRig(t, synth.Tiny("llama"), limits) }

func (r *rig) Run(ctx context.Context, in map[string]graph.Data) ([]graph.Data, error) {
	if r.runs++; r.loseState != nil && r.loseState(r.runs) {
		blank, err := devices.Load(r.device, r.network.Graph)
		check(r.t, err)
		r.loaded.Free()
		r.loaded = blank
		return nil, errors.Join(errors.New("a worker died"), graph.ErrStateLost)
	}
	r.rows += int(in[arch.InputTokens].Shape[0])
	outputs, err := r.loaded.Run(ctx, in)
	if err == nil && len(r.script) > 0 && len(outputs[arch.OutputCandidates].Bytes) > 0 {
		outputs[arch.OutputCandidates], r.script = graph.Ints(r.script[:1]), r.script[1:]
	}
	return outputs, err
}

func (r *rig) generate(prompt []int32, opts Options) Result {
	r.t.Helper()
	result, err := r.Generate(r.t.Context(), r.tok, prompt, opts)
	check(r.t, err)
	return result
}

func prompt(n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(i*i*17+i+40) % 500
	}
	return tokens
}

func wantTokens(t *testing.T, got, want []int32) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestGreedyOutputIsVariedAndDependsOnTheFirstToken(t *testing.T) {
	for _, name := range model.Architectures() {
		for mix, layers := range map[string]int64{"F32": 2, "Q4_K_M": 8} {
			spec := synth.Tiny(name)
			spec.Mix, spec.Layers = mix, layers
			r, other := newRig(t, spec, arch.Limits{}), prompt(12)
			other[0]++
			first, second := r.generate(prompt(12), Options{MaxTokens: 48}), r.generate(other, Options{MaxTokens: 48})
			if kinds := len(slices.Compact(slices.Sorted(slices.Values(first.Tokens)))); kinds < 20 || slices.Equal(first.Tokens, second.Tokens) {
				t.Errorf("%s %s gave %v and %v", name, mix, first.Tokens, second.Tokens)
			}
		}
	}
}

func TestLogitsAreTheSameBitsAtAnyBatchSize(t *testing.T) {
	want, err := tiny(t, arch.Limits{}).Logits(t.Context(), prompt(150))
	check(t, err)
	for _, batch := range []int{1, 7, 64} {
		got, err := tiny(t, arch.Limits{Batch: batch}).Logits(t.Context(), prompt(150))
		if check(t, err); len(got) != 512 || !slices.Equal(got, want) {
			t.Errorf("batches of %d give other logits", batch)
		}
	}
}

func TestALaterCallComputesOnlyWhatChanged(t *testing.T) {
	r, opts := tiny(t, arch.Limits{Context: 192, Batch: 16}), Options{MaxTokens: 10}
	first := r.generate(prompt(130), opts)
	for _, turn := range []struct {
		prompt   []int32
		computed int
	}{
		{slices.Concat(prompt(130), first.Tokens, prompt(5)), 6},
		{slices.Concat(prompt(50), prompt(120)), 120},
		{prompt(20), 1},
	} {
		r.rows = 0
		got := r.generate(turn.prompt, opts)
		if got.Prefill.Tokens != turn.computed || got.Decode.Tokens != 9 || r.rows != turn.computed+9 {
			t.Errorf("ran %d rows and reported %+v, want %d and 9", r.rows, got.Timings, turn.computed)
		}
		wantTokens(t, got.Tokens, tiny(t, arch.Limits{}).generate(turn.prompt, opts).Tokens)
	}
}

func TestLosingTheStateAtAnyRunChangesNoToken(t *testing.T) {
	opts := Options{MaxTokens: 8, Sampling: Sampling{Temperature: 1, TopK: 40, Seed: 5}}
	r := tiny(t, arch.Limits{Batch: 8})
	want := r.generate(prompt(20), opts)
	for lost := range r.runs {
		r.Reset()
		r.runs, r.loseState = 0, func(run int) bool { return run == lost+1 || run == lost+3 }
		var streamed strings.Builder
		opts.OnText = func(text string) error { streamed.WriteString(text); return nil }
		if wantTokens(t, r.generate(prompt(20), opts).Tokens, want.Tokens); streamed.String() != want.Text {
			t.Errorf("streamed %q, want %q", streamed.String(), want.Text)
		}
	}
}

func TestEndlessLossOfStateIsAnError(t *testing.T) {
	r := tiny(t, arch.Limits{Batch: 8})
	r.loseState = func(run int) bool { return run%2 == 0 }
	if _, err := r.Logits(t.Context(), prompt(20)); !errors.Is(err, graph.ErrStateLost) {
		t.Errorf("got %v", err)
	}
}

func TestGenerationSaysWhyItStopped(t *testing.T) {
	r := tiny(t, arch.Limits{Context: 20})
	want := func(got Result, stop StopReason, tokens int) {
		t.Helper()
		if got.Stop != stop || len(got.Tokens) != tokens {
			t.Errorf("stopped for %q after %d tokens, want %q after %d", got.Stop, len(got.Tokens), stop, tokens)
		}
	}
	want(r.generate(prompt(5), Options{MaxTokens: 3}), StopMaxTokens, 3)
	want(r.generate(prompt(5), Options{}), StopContext, 16)
	want(r.generate(prompt(20), Options{}), StopContext, 1)
	r.script = []int32{'a', 'b', r.tok.EOS()}
	want(r.generate(prompt(5), Options{}), StopEnd, 2)
}

func TestStreamedTextIsAlwaysWholeCharacters(t *testing.T) {
	r := tiny(t, arch.Limits{})
	for _, b := range []byte("a雨é雨") {
		r.script = append(r.script, int32(b))
	}
	var pieces []string
	got := r.generate(prompt(3), Options{MaxTokens: 8, OnText: func(text string) error {
		pieces = append(pieces, text)
		return nil
	}})
	if want := []string{"a", "雨", "é", "\uFFFD"}; !slices.Equal(pieces, want) || got.Text != strings.Join(want, "") {
		t.Errorf("got the pieces %q and the text %q", pieces, got.Text)
	}
}

func TestACancelledSessionKeepsItsTextAndStillWorks(t *testing.T) {
	r := tiny(t, arch.Limits{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	partial, err := r.Generate(ctx, r.tok, prompt(9), Options{OnText: func(string) error { cancel(); return nil }})
	if !errors.Is(err, context.Canceled) || partial.Text == "" {
		t.Errorf("got %q and the error %v", partial.Text, err)
	}
	opts := Options{MaxTokens: 9}
	wantTokens(t, r.generate(prompt(9), opts).Tokens, tiny(t, arch.Limits{}).generate(prompt(9), opts).Tokens)
}

func TestBadRequestsAreRefusedBeforeAnyRun(t *testing.T) {
	r := tiny(t, arch.Limits{Context: 20})
	for cause, request := range map[string]struct {
		prompt []int32
		opts   Options
	}{
		"21 tokens and the context holds 20": {prompt: prompt(21)},
		"no tokens":                          {},
		"token 512 is outside":               {prompt: []int32{512}},
		"max-tokens":                         {prompt(1), Options{MaxTokens: -1}},
		"temperature":                        {prompt(1), Options{Sampling: Sampling{Temperature: math.NaN()}}},
		"top-k":                              {prompt(1), Options{Sampling: Sampling{TopK: -1}}},
		"top-p":                              {prompt(1), Options{Sampling: Sampling{TopP: 1.5}}},
		"min-p":                              {prompt(1), Options{Sampling: Sampling{MinP: -1}}},
	} {
		if _, err := r.Generate(t.Context(), r.tok, request.prompt, request.opts); err == nil || !strings.Contains(err.Error(), cause) || r.runs > 0 {
			t.Errorf("got the error %v after %d runs, want one that says %q", err, r.runs, cause)
		}
	}
}

func TestPerplexityScoresTheSecondHalfOfEachChunk(t *testing.T) {
	const size = 16
	r, text := tiny(t, arch.Limits{Context: size, Batch: 5, Score: true}), strings.Repeat("why is the sky blue? ", 4)
	tokens := r.tok.Encode(text, tokenizer.Options{AddSpecial: true})
	chunks := len(tokens) / size
	var surprise float64
	for chunk := range slices.Chunk(tokens[:chunks*size], size) {
		chunk[0] = r.tok.BOS()
		for next := size/2 + 1; next < size; next++ {
			logits, err := r.Logits(t.Context(), chunk[:next])
			check(t, err)
			surprise += logSumExp(logits) - float64(logits[chunk[next]])
		}
	}
	r.runs, r.loseState = 0, func(run int) bool { return run == 3 }
	got, err := r.Perplexity(t.Context(), r.tok, text, PerplexityOptions{})
	check(t, err)
	want := math.Exp(surprise / float64(chunks*7))
	if chunks < 2 || got.Chunks != chunks || got.Scored != chunks*7 || !(math.Abs(got.Value/want-1) < 1e-4) {
		t.Errorf("got %+v, want %g over %d chunks", got, want, chunks)
	}
	if _, err := r.Perplexity(t.Context(), r.tok, "hi", PerplexityOptions{}); err == nil {
		t.Error("a text shorter than a chunk was accepted")
	}
}

func TestBenchRunsExactlyTheTokensThatItReports(t *testing.T) {
	r := tiny(t, arch.Limits{Context: 100, Batch: 16})
	r.script = []int32{r.tok.EOS(), r.tok.EOS()}
	for _, rows := range []int{60 + 40 + 9, 40 + 9} { // the second time, the depth is there already
		r.rows = 0
		got, err := r.Bench(t.Context(), 40, 9, 60)
		if check(t, err); r.rows != rows || got.Prefill.Tokens != 40 || got.Decode.Tokens != 9 {
			t.Errorf("ran %d rows and reported %+v, want %d rows", r.rows, got, rows)
		}
	}
	if _, err := r.Bench(t.Context(), 41, 0, 60); !errors.Is(err, ErrContextFull) {
		t.Errorf("got %v", err)
	}
}
