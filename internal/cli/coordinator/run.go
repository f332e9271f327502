package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/picture"
	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/sample"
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

// terminal answers prompts with one model.
type terminal struct {
	*session
	settings *cli.Run
	talk     *conversation
	loadTime time.Duration
}

func run(ctx context.Context, s *cli.Run, args []string) (err error) {
	if s.MaxTokens < 0 {
		return fmt.Errorf("--max-tokens is %d: it cannot be negative", s.MaxTokens)
	}
	if err := samplingOf(s).Over(sample.Options{}).Check(); err != nil {
		return err
	}
	opts := optionsOf(s.Cluster, s.Loading, s.Speculation)
	opts.Queue = 1 // for a prompt, while the answer before it is being cancelled
	prompt, err := readPrompt(ctx, args)
	if err != nil {
		return err
	}
	images, err := readImages(s.Image)
	if err != nil {
		return err
	}
	files := modelFiles{Model: s.Model}
	if len(images) > 0 {
		files.vision = &s.Vision
	}
	l, err := files.prepare(ctx, s.Cluster, s.Output, opts)
	if err != nil {
		return err
	}
	defer l.close()
	r := &terminal{session: l, settings: s}
	first, err := r.start(ctx, images, prompt, len(args) > 0)
	if err != nil {
		return err
	}
	if len(args) == 0 {
		return r.chat(ctx)
	}
	return r.answer(ctx, first)
}

// start loads the model, and meanwhile makes the prompt, if there is one, and may refuse it.
func (r *terminal) start(ctx context.Context, images []prompt.Image, text string, asks bool) (first runner.Prompt, err error) {
	if err := r.checkImages(images); err != nil {
		return first, err
	}
	group, loading := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer func(start time.Time) { r.loadTime = time.Since(start) }(time.Now())
		return r.load(loading)
	})
	ask := func(ctx context.Context) (err error) {
		if r.talk, err = newConversation(r.session, r.settings, images); err == nil && asks {
			first, err = r.talk.ask(ctx, text)
		}
		return err
	}
	if len(images) == 0 {
		group.Go(func() error { return ask(loading) })
	}
	// Only loading tells whether the encoder has its place.
	if err = cmp.Or(group.Wait(), r.checkImages(images)); err == nil && len(images) > 0 {
		err = ask(ctx)
	}
	return first, err
}

func (r *terminal) checkImages(images []prompt.Image) error {
	if len(images) > 0 && r.NoImages != nil {
		return fmt.Errorf("--image: %s cannot read images: %w", r.Model.Path, r.NoImages)
	}
	return nil
}

func readImages(paths []string) (images []prompt.Image, err error) {
	for _, path := range paths {
		file, err := readImage(path)
		if err != nil {
			return nil, fmt.Errorf("--image %s: %w", path, err)
		}
		images = append(images, prompt.Image{File: file})
	}
	return images, nil
}

// maxImageBytes holds the largest BMP file that is within the limit on pixels.
const maxImageBytes = 256 << 20

func readImage(path string) ([]byte, error) {
	if strings.Contains(path, "://") && !exists(path) {
		return nil, errors.New("weft fetches no URL: download the image, and give its file")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer f.Close()
	file, err := io.ReadAll(io.LimitReader(f, maxImageBytes+1))
	if err == nil && len(file) > maxImageBytes {
		err = fmt.Errorf("it is over the limit of %d MiB: scale it down", maxImageBytes>>20)
	}
	if err == nil {
		_, err = picture.Open(file)
	}
	return file, err
}

func samplingOf(s *cli.Run) runner.Sampling {
	return runner.Sampling{Temperature: s.Temperature, TopK: s.TopK, TopP: s.TopP, MinP: s.MinP, Seed: s.Seed}
}

// completion is an answer as far as it came.
type completion struct {
	Text, Reasoning strings.Builder
	Tokens          []int32
	schedule.Result
}

func (c *completion) add(e runner.Event, shown *display) error {
	c.Result = e.Result
	for _, token := range e.Tokens {
		c.Tokens = append(c.Tokens, token.ID)
	}
	for _, d := range e.Deltas {
		if d.Kind == reply.Reasoning {
			c.Reasoning.WriteString(d.Text)
		} else {
			c.Text.WriteString(d.Text)
		}
		if err := shown.add(d); err != nil {
			return err
		}
	}
	return nil
}

func (r *terminal) generate(ctx context.Context, prompt runner.Prompt, receive func(runner.Event) error) error {
	g, err := r.Generate(ctx, runner.Request{
		Prompts: []runner.Prompt{prompt}, Sampling: samplingOf(r.settings), MaxTokens: r.settings.MaxTokens,
	})
	if err != nil {
		return err
	}
	defer g.Close()
	return g.Each(receive)
}

func (r *terminal) answer(ctx context.Context, prompt runner.Prompt) error {
	result, shown := new(completion), newDisplay(r.settings.JSON)
	err := r.generate(ctx, prompt, func(e runner.Event) error { return result.add(e, shown) })
	shown.end(err != nil)
	// What the user saw of a stopped answer stays in the chat, since the next message may speak of it.
	if err == nil || result.Text.Len() > 0 && !r.settings.JSON {
		r.talk.record(result.Text.String(), result.Reasoning.String())
	}
	if err != nil {
		return r.Advise(err)
	}
	if r.settings.JSON {
		stats := r.Program().Stats()
		return cli.PrintJSON(answer{
			Text: result.Text.String(), Reasoning: result.Reasoning.String(),
			Tokens: append([]int32{}, result.Tokens...), PromptTokens: prompt.Tokens, Stop: result.Stop,
			Splits: summarize(r.Program().Plan()), Recoveries: stats.Recoveries, SentBytes: stats.SentBytes,
			Context: r.Network.Limits.Context, Drafted: result.Drafted, Accepted: result.Accepted, rates: ratesOf(r.loadTime, result.Timings),
		})
	}
	if result.Stop == schedule.StopContext {
		fmt.Fprintf(os.Stderr, "The context of %d tokens is full. For a longer answer, %s.\n", r.Network.Limits.Context, r.talk.advice())
	}
	fmt.Fprintf(os.Stderr, "[prompt: %d tokens at %.1f/s; answer: %d tokens at %.1f/s; context: %d]\n",
		result.Prefill.Tokens, result.Prefill.PerSecond(), len(result.Tokens), result.Decode.PerSecond(), r.Network.Limits.Context)
	return nil
}
