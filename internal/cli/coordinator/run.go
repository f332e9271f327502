package coordinator

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/generate"
	"github.com/weft/weft/internal/llm/model"
)

// answer is what `run --json` prints.
type answer struct {
	Text         string              `json:"text"`
	Tokens       []int32             `json:"tokens"`
	PromptTokens []int32             `json:"prompt_tokens"`
	Stop         generate.StopReason `json:"stop"`
	Splits       []splitSummary      `json:"splits"`
	Recoveries   int64               `json:"recoveries"`
	SentBytes    int64               `json:"sent_bytes"`
	Drafted      int                 `json:"drafted_tokens"`
	Accepted     int                 `json:"accepted_tokens"`
	rates
}

type rates struct {
	LoadSeconds float64 `json:"load_seconds"`
	Prefill     float64 `json:"prefill_tokens_per_second"`
	Decode      float64 `json:"decode_tokens_per_second"`
}

func ratesOf(load time.Duration, t generate.Timings) rates {
	return rates{LoadSeconds: load.Seconds(), Prefill: t.Prefill.PerSecond(), Decode: t.Decode.PerSecond()}
}

// runner answers prompts with one model.
type runner struct {
	*loaded
	settings *cli.Run
	sampling generate.Sampling
	talk     *conversation
	loadTime time.Duration
}

func run(ctx context.Context, s *cli.Run, args []string) (err error) {
	if s.MaxTokens < 0 {
		return fmt.Errorf("--max-tokens is %d: it cannot be negative", s.MaxTokens)
	}
	if err := samplingFor(s, model.Sampling{}).Check(); err != nil {
		return err
	}
	limits := limitsOf(s.Model)
	if limits.Picked, err = pickedFor(s.Speculation, 1); err != nil {
		return err
	}
	prompt, err := readPrompt(ctx, args)
	if err != nil {
		return err
	}
	l, err := prepare(ctx, s.Cluster, s.Model, s.Output, limits)
	if err != nil {
		return err
	}
	defer l.close()
	r := &runner{loaded: l, settings: s, sampling: samplingFor(s, l.model.Sampling)}
	// The prompt is tokenized, and may be refused, while the weights load.
	var tokens []int32
	group, loading := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer func(start time.Time) { r.loadTime = time.Since(start) }(time.Now())
		return l.load(loading)
	})
	group.Go(func() (err error) {
		if r.talk, err = newConversation(l, s); err == nil && len(args) > 0 {
			tokens, err = r.talk.ask(prompt)
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	if err := l.start(ctx, s.Speculation); err != nil {
		return err
	}
	if len(args) == 0 {
		return r.chat(ctx)
	}
	return r.answer(ctx, tokens)
}

func samplingFor(s *cli.Run, suggested model.Sampling) generate.Sampling {
	sampling := generate.DefaultSampling(suggested)
	sampling.Seed = rand.Uint64()
	override(&sampling.Temperature, s.Temperature)
	override(&sampling.TopK, s.TopK)
	override(&sampling.TopP, s.TopP)
	override(&sampling.MinP, s.MinP)
	override(&sampling.Seed, s.Seed)
	return sampling
}

func override[T int | uint64 | float64](value, setting *T) {
	if setting != nil {
		*value = *setting
	}
}

// chat answers each line of standard input.
func (r *runner) chat(ctx context.Context) error {
	interactive := isTerminal(os.Stdin)
	if interactive {
		fmt.Fprintln(os.Stderr, "Type a message. Ctrl-D ends the chat.")
	}
	lines := bufio.NewScanner(decoded(os.Stdin))
	lines.Buffer(nil, maxText)
	for {
		if interactive {
			fmt.Fprint(os.Stderr, "> ")
		}
		if more, err := scan(ctx, lines); !more {
			return err
		}
		if strings.TrimSpace(lines.Text()) == "" {
			continue
		}
		tokens, err := r.talk.ask(lines.Text())
		if err == nil {
			err = r.answer(ctx, tokens)
		}
		if interactive && errors.Is(err, generate.ErrContextFull) {
			fmt.Fprintln(os.Stderr, err)
		} else if err != nil {
			return err
		}
	}
}

// scan waits for a line or for ctx to end. Standard input cannot be interrupted,
// so in that case the read is left to end with the process.
func scan(ctx context.Context, lines *bufio.Scanner) (bool, error) {
	scanned := make(chan bool, 1)
	go func() { scanned <- lines.Scan() }()
	select {
	case more := <-scanned:
		return more, lines.Err()
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func (r *runner) answer(ctx context.Context, prompt []int32) error {
	options := generate.Options{Sampling: r.sampling, MaxTokens: r.settings.MaxTokens, Continuation: r.talk.template == nil}
	if !r.settings.JSON {
		options.OnText = streamTo(os.Stdout)
	}
	result, err := r.engine.Generate(ctx, prompt, options)
	if !r.settings.JSON && (err == nil || result.Text != "") {
		fmt.Println()
	}
	if err != nil {
		return r.advise(err)
	}
	r.talk.record(result.Text)
	if r.settings.JSON {
		stats := r.program.Stats()
		return cli.PrintJSON(answer{
			Text: result.Text, Tokens: append([]int32{}, result.Tokens...), PromptTokens: prompt, Stop: result.Stop,
			Splits: summarize(r.program.Plan()), Recoveries: stats.Recoveries, SentBytes: stats.SentBytes,
			Drafted: result.Guessed, Accepted: result.Accepted, rates: ratesOf(r.loadTime, result.Timings),
		})
	}
	if result.Stop == generate.StopContext {
		fmt.Fprintf(os.Stderr, "The context of %d tokens is full. For a longer answer, %s.\n", r.engine.Context(), r.talk.advice())
	}
	fmt.Fprintf(os.Stderr, "[prompt: %d tokens at %.1f/s; answer: %d tokens at %.1f/s]\n",
		result.Prefill.Tokens, result.Prefill.PerSecond(), len(result.Tokens), result.Decode.PerSecond())
	return nil
}

func streamTo(f *os.File) func(string) error {
	terminal := isTerminal(f)
	return func(text string) error {
		if terminal {
			text = cli.Printable(strings.ReplaceAll(text, "\r", ""))
		}
		_, err := f.WriteString(text)
		return err
	}
}
