package runner

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/synth"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scripted is a program that counts its rows, and can be told what to predict.
type scripted struct {
	schedule.Program
	rows   int
	script []int32
}

func (s *scripted) Run(ctx context.Context, in map[string]graph.Data) ([]graph.Data, error) {
	s.rows += int(in[nn.InputTokens].Shape[0])
	outputs, err := s.Program.Run(ctx, in)
	if err == nil && len(s.script) > 0 && len(outputs[nn.OutputCandidates].Bytes) > 0 {
		copy(outputs[nn.OutputCandidates].Bytes, graph.Ints(s.script[:1]).Bytes)
		s.script = s.script[1:]
	}
	return outputs, err
}

func tiny(t *testing.T, limits nn.Limits) (*Runner, *scripted) {
	return suggesting(t, limits, modelfile.Sampling{Temperature: new(0.0)})
}

func suggesting(t *testing.T, limits nn.Limits, sampling modelfile.Sampling) (*Runner, *scripted) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "m.gguf")
	check(t, synth.Tiny("llama").WriteFile(path))
	m, err := models.Open(path, models.Options{})
	check(t, err)
	m.Sampling = sampling
	r, err := New(m, Options{Limits: limits, Queue: 1})
	check(t, err)
	device, err := cpu.New(cpu.Options{Threads: 1})
	check(t, err)
	t.Cleanup(func() { r.Close(); device.Close() })
	loaded, err := devices.Load(device, r.Network.Graph)
	check(t, err)
	program := &scripted{Program: loaded}
	check(t, r.Start(t.Context(), program))
	return r, program
}

func texts(t *testing.T, r *Runner, request Request) (pieces []string) {
	t.Helper()
	request.Prompts = []Prompt{{Tokens: []int32{40, 41, 42}}}
	g, err := r.Generate(t.Context(), request)
	check(t, err)
	defer g.Close()
	check(t, g.Each(func(e Event) error {
		for _, d := range e.Deltas {
			pieces = append(pieces, d.Text)
		}
		return nil
	}))
	return pieces
}

func TestStreamedTextIsAlwaysWholeCharacters(t *testing.T) {
	r, program := tiny(t, nn.Limits{})
	for _, b := range []byte("a雨é雨") {
		program.script = append(program.script, int32(b))
	}
	if got, want := texts(t, r, Request{MaxTokens: 8}), []string{"a", "雨", "é", "\uFFFD"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAModelsOwnRepetitionPenaltyAppliesUnlessARequestReplacesIt(t *testing.T) {
	plain, _ := tiny(t, nn.Limits{Steer: true})
	penalised, _ := suggesting(t, nn.Limits{}, modelfile.Sampling{Temperature: new(0.0), RepeatPenalty: new(2.0)})
	with := func(penalty *float64) Request {
		return Request{MaxTokens: 60, Sampling: Sampling{RepeatPenalty: penalty}}
	}
	got := texts(t, penalised, with(nil))
	if !slices.Equal(got, texts(t, plain, with(new(2.0)))) || slices.Equal(got, texts(t, plain, with(nil))) {
		t.Errorf("%q is not the penalised answer", got)
	}
	if !slices.Equal(texts(t, penalised, with(new(1.0))), texts(t, plain, with(nil))) {
		t.Error("a request cannot turn the penalty off")
	}
}

func TestACancelledGenerationEndsAndTheRunnerStillWorks(t *testing.T) {
	r, _ := tiny(t, nn.Limits{})
	want := texts(t, r, Request{MaxTokens: 9})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	blamed := true
	g, err := r.Generate(ctx, Request{Prompts: []Prompt{{Tokens: []int32{40}}}, OnEnd: func(failed bool) { blamed = failed }})
	check(t, err)
	err = g.Each(func(Event) error { return nil })
	if g.Close(); !errors.Is(err, context.Canceled) || blamed || !slices.Equal(texts(t, r, Request{MaxTokens: 9}), want) {
		t.Errorf("got the error %v; the model was blamed: %t", err, blamed)
	}
}

func TestBenchTimesExactlyTheTokensThatItReports(t *testing.T) {
	r, program := tiny(t, nn.Limits{Context: 110, Batch: 16})
	program.script = slices.Repeat([]int32{r.Tokenizer.EOS()}, 5)
	got, err := r.Bench(t.Context(), 40, 9, 64)
	if check(t, err); program.rows != 64+40+1+9 || got.Prefill.Tokens != 40 || got.Decode.Tokens != 9 {
		t.Errorf("ran %d rows and reported %+v", program.rows, got)
	}
	if _, err := r.Bench(t.Context(), 47, 0, 64); !errors.Is(err, schedule.ErrContextFull) {
		t.Errorf("got %v", err)
	}
}
