package runner

import (
	"slices"
	"testing"

	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/user"
)

func TestAnImageIsEncodedOnceForEachUser(t *testing.T) {
	r := seeing(t, tinyVision(t, models.TinyEncoders()[0]), nn.Limits{Context: 512})
	check(t, r.LoadHere(t.Context()))
	encoder := &counted{Program: r.encoder.program}
	r.encoder.program = encoder
	var runs []int
	for i, name := range []string{"alice", "bob", "bob"} {
		ctx := user.With(t.Context(), user.ID{Name: name})
		p, err := r.Prepare(ctx, about("abc"[i:], noise(t, 1, 50, 20)))
		check(t, err)
		_, err = r.PromptLogits(ctx, p)
		check(t, err)
		runs, encoder.runs = append(runs, encoder.runs), 0
	}
	if runs[0] == 0 || !slices.Equal(runs[1:], []int{runs[0], 0}) {
		t.Errorf("the encoder ran %v times", runs)
	}
}

func TestAMeterCountsAPromptOnceForAllOfItsChoices(t *testing.T) {
	r, _ := tiny(t, nn.Limits{})
	ctx, meter := WithMeter(t.Context())
	for _, choices := range []int{2, 1} {
		g, err := r.Generate(ctx, Request{Prompts: []Prompt{{Tokens: []int32{40, 41, 42}}}, Choices: choices, MaxTokens: 5, IgnoreEnd: true})
		check(t, err)
		check(t, g.Each(func(Event) error { return nil }))
		g.Close()
	}
	_, err := r.Logits(ctx, []int32{50})
	check(t, err)
	if got, want := [3]int64{meter.Prompt.Load(), meter.Cached.Load(), meter.Generated.Load()}, [3]int64{7, 2, 15}; got != want {
		t.Errorf("it counted %v prompt, cached and generated tokens, want %v", got, want)
	}
}
