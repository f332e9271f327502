package coordinator

import (
	"context"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/runner"
)

func optionsOf(cs cli.Cluster, s cli.Loading, speculation cli.Speculation) runner.Options {
	opts := runner.Options{Limits: nn.Limits{Context: s.Context, Batch: s.Batch, Drafts: speculation.Draft}, MoreMemory: moreMemory(cs)}
	if s.KVType != nil {
		opts.Limits.CacheType = *s.KVType
	}
	if speculation.DraftModel != "" {
		opts.DraftModel = func(ctx context.Context) (*models.Model, error) {
			return openModel(ctx, cli.Model{Source: cli.Source{Model: speculation.DraftModel}}, nil)
		}
	}
	return opts
}

// session is a command's connection to a cluster, and its one model.
type session struct {
	*connection
	*runner.Runner
}

// prepare joins the cluster, opens the model and chooses its context. It loads no weights.
func prepare(ctx context.Context, cs cli.Cluster, ms cli.Model, out cli.Output, opts runner.Options) (*session, error) {
	return modelFiles{Model: ms}.prepare(ctx, cs, out, opts)
}

func (s modelFiles) prepare(ctx context.Context, cs cli.Cluster, out cli.Output, opts runner.Options) (*session, error) {
	opts.Images = s.vision != nil
	c, err := joinFor(ctx, cs, out.Logger(false), opts.Limits.Sequences)
	if err != nil {
		return nil, err
	}
	l := &session{connection: c}
	m, err := s.open(ctx, c)
	if err == nil {
		l.Runner, err = runner.New(m, opts)
	}
	if err == nil {
		err = l.Fit(ctx, c)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// load puts a model that predicts tokens on the workers.
func (s *session) load(ctx context.Context) error {
	defer s.bars.retire()
	if err := s.Network.CheckPredicts(); err != nil {
		return err
	}
	return s.Load(ctx, s.Cluster)
}

func (s *session) close() {
	if s.Runner != nil {
		s.Close() // the model, and not the cluster
	}
	s.connection.close()
}
