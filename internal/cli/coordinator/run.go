package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/sample"
)

// terminal answers prompts with one model.
type terminal struct {
	settings *cli.Run
	talk     *conversation
	// generate answers with the command's own copy of the model, or with a server's.
	generate func(context.Context, question, *completion) error

	own      *session // nil if the copy is a server's
	loadTime time.Duration
}

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "run [PROMPT]", Args: cobra.ArbitraryArgs,
		Short: "Answer a prompt, or chat if there is none",
		Long: "Answer a prompt, or chat if there is none. Piped text is added to the prompt, and the prompt - is that text alone.\n" +
			"If a server of this user's has the model loaded, it answers, unless a flag says where or how to load.\n" +
			"The default model is " + cli.DefaultModel + ".",
		Example: "  coordinator run \"Why is the sky blue?\"\n  coordinator run --invite",
	}
	return cli.Command(cmd, func(ctx context.Context, s *cli.Run, args []string) error {
		return run(ctx, s, args, needsOwnCopy(s, cmd.Flags()))
	})
}

func run(ctx context.Context, s *cli.Run, args []string, ownCopy bool) (err error) {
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
	if !ownCopy {
		if served := findServed(ctx, s, files); served != nil {
			return runServed(ctx, served, images, prompt, len(args) > 0)
		}
	}
	l, err := files.prepare(ctx, s.Cluster, s.Output, opts)
	if err != nil {
		return err
	}
	defer l.close()
	r := &terminal{own: l, settings: s}
	r.generate = r.generateOwn
	first, err := r.start(ctx, images, prompt, len(args) > 0)
	if err != nil {
		return err
	}
	if len(args) == 0 {
		return r.chat(ctx)
	}
	return r.answer(ctx, first)
}

func runServed(ctx context.Context, m *servedModel, images []prompt.Image, text string, asks bool) error {
	defer m.text.Close()
	talk, err := newConversation(m.text, m.settings, images)
	if err != nil {
		return err
	}
	say("Using the copy that the server at " + m.server.URL + " has loaded.")
	r := &terminal{settings: m.settings, talk: talk, generate: m.generate}
	if !asks {
		return r.chat(ctx)
	}
	q, err := talk.ask(ctx, text)
	if err != nil {
		return err
	}
	return r.answer(ctx, q)
}

// start loads the model, and meanwhile makes the prompt, if there is one, and may refuse it.
func (r *terminal) start(ctx context.Context, images []prompt.Image, text string, asks bool) (first question, err error) {
	if err := r.checkImages(images); err != nil {
		return first, err
	}
	group, loading := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer func(start time.Time) { r.loadTime = time.Since(start) }(time.Now())
		return r.own.load(loading)
	})
	ask := func(ctx context.Context) (err error) {
		if r.talk, err = newConversation(r.own.Runner, r.settings, images); err == nil && asks {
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
	if len(images) > 0 && r.own.NoImages != nil {
		return fmt.Errorf("--image: %s cannot read images: %w", r.own.Model.Path, r.own.NoImages)
	}
	return nil
}

func samplingOf(s *cli.Run) runner.Sampling {
	return runner.Sampling{Temperature: s.Temperature, TopK: s.TopK, TopP: s.TopP, MinP: s.MinP, Seed: s.Seed}
}
