package coordinator

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/schedule"
)

// answer is what `run --json` prints.
type answer struct {
	Text         string              `json:"text"`
	Reasoning    string              `json:"reasoning,omitempty"`
	Tokens       []int32             `json:"tokens"`
	PromptTokens []int32             `json:"prompt_tokens"`
	Stop         schedule.StopReason `json:"stop"`
	Splits       []splitSummary      `json:"splits"`
	Recoveries   int64               `json:"recoveries"`
	SentBytes    int64               `json:"sent_bytes"`
	Context      int                 `json:"context"`
	Drafted      int                 `json:"drafted_tokens"`
	Accepted     int                 `json:"accepted_tokens"`
	rates
}

type rates struct {
	LoadSeconds float64 `json:"load_seconds"`
	Prefill     float64 `json:"prefill_tokens_per_second"`
	Decode      float64 `json:"decode_tokens_per_second"`
}

func ratesOf(load time.Duration, t schedule.Timings) rates {
	return rates{LoadSeconds: load.Seconds(), Prefill: t.Prefill.PerSecond(), Decode: t.Decode.PerSecond()}
}

// completion is an answer as far as it came.
type completion struct {
	Text, Reasoning strings.Builder
	Tokens          []int32 // a server tells only their number
	generated       int
	schedule.Result
	shown *display
}

func (c *completion) addText(deltas []reply.Delta) error {
	for _, d := range deltas {
		if d.Kind == reply.Reasoning {
			c.Reasoning.WriteString(d.Text)
		} else {
			c.Text.WriteString(d.Text)
		}
		if err := c.shown.add(d); err != nil {
			return err
		}
	}
	return nil
}

func (r *terminal) generateOwn(ctx context.Context, q question, c *completion) error {
	g, err := r.own.Generate(ctx, runner.Request{
		Prompts: []runner.Prompt{q.Prompt}, Sampling: samplingOf(r.settings), MaxTokens: r.settings.MaxTokens,
	})
	if err != nil {
		return r.own.Advise(err)
	}
	defer g.Close()
	return r.own.Advise(g.Each(func(e runner.Event) error {
		for _, token := range e.Tokens {
			c.Tokens = append(c.Tokens, token.ID)
		}
		c.Result, c.generated = e.Result, len(c.Tokens)
		return c.addText(e.Deltas)
	}))
}

func (r *terminal) answer(ctx context.Context, q question) error {
	result := &completion{shown: newDisplay(r.settings.JSON)}
	err := r.generate(ctx, q, result)
	result.shown.end(err != nil)
	// What the user saw of a stopped answer stays in the chat, since the next message may speak of it.
	if err == nil || result.Text.Len() > 0 && !r.settings.JSON {
		r.talk.record(result.Text.String(), result.Reasoning.String())
	}
	if err != nil {
		return err
	}
	if r.settings.JSON {
		program := r.own.Program()
		stats := program.Stats()
		return cli.PrintJSON(answer{
			Text: result.Text.String(), Reasoning: result.Reasoning.String(),
			Tokens: append([]int32{}, result.Tokens...), PromptTokens: q.Tokens, Stop: result.Stop,
			Splits: summarize(program.Plan()), Recoveries: stats.Recoveries, SentBytes: stats.SentBytes,
			Context: r.talk.context, Drafted: result.Drafted, Accepted: result.Accepted, rates: ratesOf(r.loadTime, result.Timings),
		})
	}
	if result.Stop == schedule.StopContext {
		fmt.Fprintf(os.Stderr, "The context of %d tokens is full. For a longer answer, %s.\n", r.talk.context, r.talk.advice())
	}
	fmt.Fprintf(os.Stderr, "[prompt: %d tokens at %.1f/s; answer: %d tokens at %.1f/s; context: %d]\n",
		result.Prefill.Tokens, result.Prefill.PerSecond(), result.generated, result.Decode.PerSecond(), r.talk.context)
	return nil
}
