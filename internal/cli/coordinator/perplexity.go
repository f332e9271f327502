package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/runner"
)

// perplexityContext is llama.cpp's default, so that the figures compare.
const perplexityContext = 512

func perplexity(ctx context.Context, s *cli.Perplexity, _ []string) error {
	if s.Text == "" {
		return errors.New("name a text to measure on with --text FILE")
	}
	file, err := os.Open(s.Text)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := readProse(file, s.Text)
	if err != nil {
		return err
	}
	s.Context = cmp.Or(s.Context, perplexityContext)
	opts := optionsOf(s.Cluster, s.Loading, cli.Speculation{})
	opts.Limits.Score = true
	l, err := prepare(ctx, s.Cluster, s.Model, s.Output, opts)
	if err != nil {
		return err
	}
	defer l.close()
	if err := l.load(ctx); err != nil {
		return err
	}
	result, err := l.Perplexity(ctx, text, runner.PerplexityOptions{MaxChunks: s.Chunks, OnChunk: func(p runner.Perplexity) {
		fmt.Fprintf(os.Stderr, "chunk %d of %d: %.4f\n", p.Chunks, p.TotalChunks, p.Value)
	}})
	if err != nil {
		return fmt.Errorf("%s: %w", s.Text, err)
	}
	if s.JSON {
		return cli.PrintJSON(struct {
			Perplexity    float64 `json:"perplexity"`
			StandardError float64 `json:"standard_error"`
			Chunks        int     `json:"chunks"`
			Scored        int     `json:"scored_tokens"`
		}{result.Value, result.StandardError, result.Chunks, result.Scored})
	}
	_, err = fmt.Printf("perplexity %.4f ± %.4f over %d tokens\n", result.Value, result.StandardError, result.Scored)
	return err
}
