package generate

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/arch"
	"github.com/weft/weft/internal/llm/synth"
)

func TestGreedyOutputIsVariedAndDependsOnTheFirstToken(t *testing.T) {
	for _, name := range synth.Decoders() {
		for mix, layers := range map[string]int64{"F32": 2, "Q4_K_M": 8} {
			spec := synth.Tiny(name)
			spec.Mix, spec.Layers = mix, layers
			e, other := newRig(t, spec, arch.Limits{}).engine(EngineOptions{}), prompt(12)
			other[0]++
			first, second := generate(t, e, prompt(12), Options{MaxTokens: 48}), generate(t, e, other, Options{MaxTokens: 48})
			if kinds := len(slices.Compact(slices.Sorted(slices.Values(first.Tokens)))); kinds < 20 || slices.Equal(first.Tokens, second.Tokens) {
				t.Errorf("%s %s gave %v and %v", name, mix, first.Tokens, second.Tokens)
			}
		}
	}
}

func TestALaterCallComputesOnlyWhatChanged(t *testing.T) {
	r, opts := tiny(t, arch.Limits{Context: 192, Batch: 16}), Options{MaxTokens: 10}
	e := r.engine(EngineOptions{})
	first := generate(t, e, prompt(130), opts)
	for _, turn := range []struct {
		prompt   []int32
		computed int
	}{
		{slices.Concat(prompt(130), first.Tokens, prompt(5)), 6},
		{slices.Concat(prompt(70), prompt(100)), 170 - 64}, // the second page has a third after it
		{slices.Concat(prompt(70), prompt(90)), 1},
	} {
		r.rows = 0
		got := generate(t, e, turn.prompt, opts)
		if got.Prefill.Tokens != turn.computed || got.Decode.Tokens != 9 || r.rows != turn.computed+9 {
			t.Errorf("ran %d rows and reported %+v, want %d and 9", r.rows, got.Timings, turn.computed)
		}
		wantTokens(t, got.Tokens, generate(t, tiny(t, arch.Limits{}).engine(EngineOptions{}), turn.prompt, opts).Tokens)
	}
}

func TestLosingTheStateAtAnyRunChangesNoToken(t *testing.T) {
	opts := Options{MaxTokens: 8, Sampling: Sampling{Temperature: 1, TopK: 40, Seed: 5}}
	r := tiny(t, arch.Limits{Batch: 8})
	want := generate(t, r.engine(EngineOptions{}), prompt(20), opts)
	for lost := range r.runs {
		r.runs, r.before = 0, r.losingAt(lost+1, lost+3)
		var streamed strings.Builder
		opts.OnText = func(text string) error { streamed.WriteString(text); return nil }
		if wantTokens(t, generate(t, r.engine(EngineOptions{}), prompt(20), opts).Tokens, want.Tokens); streamed.String() != want.Text {
			t.Errorf("streamed %q, want %q", streamed.String(), want.Text)
		}
	}
}

func TestGenerationSaysWhyItStopped(t *testing.T) {
	r := tiny(t, arch.Limits{Context: 20})
	e := r.engine(EngineOptions{})
	want := func(got Answer, stop StopReason, tokens int) {
		t.Helper()
		if got.Stop != stop || len(got.Tokens) != tokens {
			t.Errorf("stopped for %q after %d tokens, want %q after %d", got.Stop, len(got.Tokens), stop, tokens)
		}
	}
	want(generate(t, e, prompt(5), Options{MaxTokens: 3}), StopMaxTokens, 3)
	want(generate(t, e, prompt(5), Options{}), StopContext, 16)
	want(generate(t, e, prompt(20), Options{}), StopContext, 1)
	r.script = []int32{'a', 'b', r.tok.EOS()}
	want(generate(t, e, prompt(5), Options{}), StopEnd, 2)
}

func TestStreamedTextIsAlwaysWholeCharacters(t *testing.T) {
	r := tiny(t, arch.Limits{})
	for _, b := range []byte("a雨é雨") {
		r.script = append(r.script, int32(b))
	}
	var pieces []string
	got := generate(t, r.engine(EngineOptions{}), prompt(3), Options{MaxTokens: 8, OnText: func(text string) error {
		pieces = append(pieces, text)
		return nil
	}})
	if want := []string{"a", "雨", "é", "\uFFFD"}; !slices.Equal(pieces, want) || got.Text != strings.Join(want, "") {
		t.Errorf("got the pieces %q and the text %q", pieces, got.Text)
	}
}

func TestACancelledCallKeepsItsTextAndTheEngineStillWorks(t *testing.T) {
	r := tiny(t, arch.Limits{})
	e := r.engine(EngineOptions{Queue: 1})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.before = func(run int) error {
		if run == 5 {
			<-ctx.Done()
		}
		return nil
	}
	partial, err := e.Generate(ctx, prompt(9), Options{OnText: func(string) error { cancel(); return nil }})
	if !errors.Is(err, context.Canceled) || partial.Text == "" {
		t.Errorf("got %q and the error %v", partial.Text, err)
	}
	opts := Options{MaxTokens: 9}
	wantTokens(t, generate(t, e, prompt(9), opts).Tokens, generate(t, tiny(t, arch.Limits{}).engine(EngineOptions{}), prompt(9), opts).Tokens)
}

func TestAFullQueueRefusesUntilAClientLeavesAndCloseEndsTheRest(t *testing.T) {
	r, stalled := tiny(t, arch.Limits{}), make(chan struct{})
	r.before = func(int) error { <-stalled; return nil }
	e, request := r.engine(EngineOptions{Queue: 1}), Request{Prompt: prompt(3), IgnoreEnd: true}
	ctx, hangUp := context.WithCancel(t.Context())
	_, err := e.Submit(ctx, request)
	check(t, err)
	second, err := e.Submit(t.Context(), request)
	check(t, err)
	if _, err = e.Submit(t.Context(), request); !errors.Is(err, ErrBusy) {
		t.Errorf("a third request got %v", err)
	}
	for hangUp(); errors.Is(err, ErrBusy); {
		_, err = e.Submit(t.Context(), request)
	}
	check(t, err)
	e.stop(ErrClosed)
	close(stalled)
	_, more := second.Next()
	if _, err := second.Result(); more || !errors.Is(err, ErrClosed) {
		t.Errorf("the engine closed with %v", err)
	}
}

func TestAStoppedRequestHasLeftWhenStopReturns(t *testing.T) {
	r, stalled := tiny(t, arch.Limits{}), make(chan struct{})
	r.before = func(int) error { <-stalled; return nil }
	e, request := r.engine(EngineOptions{}), Request{Prompt: prompt(3), IgnoreEnd: true}
	defer close(stalled)
	var stream *Stream
	for range 100 {
		var err error
		stream, err = e.Submit(t.Context(), request)
		check(t, err)
		stream.Stop()
		stream.Stop()
	}
	if _, err := stream.Wait(); !errors.Is(err, context.Canceled) || e.Stats().Running != 0 || e.Stats().Waiting != 0 {
		t.Errorf("got the error %v, and %+v", err, e.Stats())
	}
}

func TestBadRequestsAreRefusedBeforeAnyRun(t *testing.T) {
	r := tiny(t, arch.Limits{Context: 20, Steer: true})
	e := r.engine(EngineOptions{})
	for cause, request := range map[string]Request{
		"21 tokens and the context holds 20": {Prompt: prompt(21)},
		"no tokens":                          {},
		"token 512 is outside":               {Prompt: []int32{512}},
		"max-tokens":                         {MaxTokens: -1},
		"log-probabilities":                  {TopLogProbs: 65},
		"token 512 has the bias":             {Biases: map[int32]float32{512: 1}},
		"the bias NaN":                       {Biases: map[int32]float32{1: float32(math.NaN())}},
		"temperature":                        {Sampling: Sampling{Temperature: math.NaN()}},
		"top-k":                              {Sampling: Sampling{TopK: -1}},
		"top-p":                              {Sampling: Sampling{TopP: 1.5}},
		"min-p":                              {Sampling: Sampling{MinP: -1}},
		"repeat penalty":                     {Sampling: Sampling{RepeatPenalty: -1}},
		"presence penalties":                 {Sampling: Sampling{PresencePenalty: math.Inf(-1)}},
	} {
		if _, err := e.Submit(t.Context(), request); err == nil || !strings.Contains(err.Error(), cause) || r.runs > 0 {
			t.Errorf("got the error %v after %d runs, want one that says %q", err, r.runs, cause)
		}
	}
}

func TestBenchTimesExactlyTheTokensThatItReports(t *testing.T) {
	r := tiny(t, arch.Limits{Context: 110, Batch: 16})
	e := r.engine(EngineOptions{})
	r.script = slices.Repeat([]int32{r.tok.EOS()}, 5)
	got, err := e.Bench(t.Context(), 40, 9, 64)
	if check(t, err); r.rows != 64+40+1+9 || got.Prefill.Tokens != 40 || got.Decode.Tokens != 9 {
		t.Errorf("ran %d rows and reported %+v", r.rows, got)
	}
	if _, err := e.Bench(t.Context(), 47, 0, 64); !errors.Is(err, ErrContextFull) {
		t.Errorf("got %v", err)
	}
}
