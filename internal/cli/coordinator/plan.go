package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph/graphfile"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/library"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/split"
)

// defaultDrafts is the default of --draft, whose rows, and any draft head, take some memory.
const defaultDrafts = 7

// modelPlanner plans models from their headers.
type modelPlanner struct {
	*connection
	settings *cli.Plan
	files    modelFiles
	opts     runner.Options
}

func plan(ctx context.Context, s *cli.Plan, args []string) error {
	switch {
	case s.Graph != "" && len(args) > 0:
		return errors.New("both a model and --graph are given: plan one at a time")
	case s.Graph != "":
		return planGraph(ctx, s)
	case len(args) > 0:
		s.Model.Model = args[0]
	}
	if s.Model.Model == "" {
		return errors.New("say what to plan: a model such as owner/repo, --model M or --graph FILE")
	}
	p := &modelPlanner{settings: s, files: modelFiles{Model: s.Model}, opts: optionsOf(s.Cluster, s.Loading, cli.Speculation{Draft: defaultDrafts})}
	if !s.NoImages {
		p.files.vision, p.opts.Images = &s.Vision, true
	}
	if s.Slots < 0 || s.Slots > maxSlots {
		return fmt.Errorf("--slots is %d, and must be from 1 to %d", s.Slots, maxSlots)
	} else if s.Slots > 0 {
		p.opts.Limits.Sequences, p.opts.Limits.Steer = s.Slots, true
	}
	options, err := p.files.options()
	if err != nil {
		return err
	}
	if p.connection, err = joinFor(ctx, s.Cluster, s.Logger(false), p.opts.Limits.Sequences); err != nil {
		return err
	}
	defer p.close()
	spec, finish := p.files.spec(p.connection)
	defer finish()
	if spec.Options = options; len(args) > 0 && !s.DOT {
		return p.planTypes(ctx, spec)
	}
	return spec.ReadHeaders(ctx, func(m library.Model) error {
		return p.predict(ctx, p.files, m, func(r *runner.Runner, plan *split.Plan, summary planSummary) error {
			return explainPlan(ctx, s, p.Cluster, r, plan, summary)
		})
	})
}

// predict chooses a model's context, and calls use with its plan while the model is open.
func (p *modelPlanner) predict(ctx context.Context, files modelFiles, found library.Model, use func(*runner.Runner, *split.Plan, planSummary) error) error {
	m, err := files.openFound(found)
	if err != nil {
		return err
	}
	r, err := runner.New(m, p.opts)
	if err != nil {
		return err
	}
	defer r.Close()
	if err := r.ReadTokenizer(); err != nil {
		return err
	}
	if err := r.Fit(ctx, p.Cluster); err != nil {
		return err
	}
	plan, err := p.Predict(ctx, r.Network.Graph)
	if err != nil {
		return r.Advise(err)
	}
	summary := summarizePlan(plan)
	summary.Context, summary.Rate, summary.DraftHead = r.Network.Limits.Context, predictedRate(plan), r.Network.Limits.DraftHead
	if summary.DraftHead {
		if summary.Rate, err = rateWithoutHead(ctx, p.Cluster, r); err != nil {
			return err
		}
	}
	if plan.Seconds > 0 {
		summary.DiskShare = plan.DiskSeconds / plan.Seconds
	}
	return use(r, plan, summary)
}

// explainPlan prints a model's plan with those of its image encoder, copies and mirrors.
func explainPlan(ctx context.Context, s *cli.Plan, c *cluster.Cluster, r *runner.Runner, p *split.Plan, summary planSummary) error {
	encoder, err := r.PlanEncoder(p)
	if s.Slots > 0 {
		for _, another := range split.Copies(r.Network.Graph, p, encoder)[1:] {
			summary.Copies = append(summary.Copies, summarizePlan(another))
		}
	}
	if why := cmp.Or(err, r.NoImages); why == nil {
		summary.Encoder = new(summarizePlan(encoder))
	} else if !s.NoImages && !errors.Is(why, models.ErrNoEncoder) {
		summary.NoImages = why.Error()
	}
	if !r.Network.Embeds() {
		if summary.Mirrors, err = planMirrors(ctx, c, p, encoder); err != nil {
			return err
		}
	}
	return printPlan(s, p, r.Network.Graph, summary)
}

// rateWithoutHead is that of steps with no drafts, since the head is asked only where it makes an answer faster.
func rateWithoutHead(ctx context.Context, c *cluster.Cluster, r *runner.Runner) (float64, error) {
	limits := r.Network.Limits
	limits.DraftHead = false
	network, err := r.Model.Build(limits)
	if err != nil {
		return 0, err
	}
	p, err := c.Predict(ctx, network.Graph)
	if err != nil {
		return 0, err
	}
	return predictedRate(p), nil
}

func planGraph(ctx context.Context, s *cli.Plan) error {
	g, files, err := graphfile.Load(s.Graph)
	if err != nil {
		return err
	}
	defer files.Close()
	c, err := join(ctx, s.Cluster, s.Output)
	if err != nil {
		return err
	}
	defer c.close()
	p, err := c.Plan(ctx, g)
	if err != nil {
		return c.graphFailure(s.Graph, err)
	}
	return printPlan(s, p, g, summarizePlan(p))
}
