package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/split"
)

const (
	// ampleContext holds a coding agent's first prompt. Up to it, the cache takes
	// whatever memory the cluster has. Past it, only memory that costs nothing.
	ampleContext = 32768
	// ampleText is the same for an embedding model or a reranker, which mostly
	// stands beside a language model and seldom gets a longer text.
	ampleText = 8192
	// spareShare is the part of a device's remaining memory that the cache may take
	// past that. The rest is for the machine's other work, and for a second model.
	spareShare = 4
	// contextsCached is the most contexts that a cache holds by default. Few requests fill
	// one, and the scheduler makes the youngest wait when the pages run out.
	contextsCached = 4
)

// Planner says where a graph would go. A *cluster.Cluster is one.
type Planner interface {
	Plan(ctx context.Context, g *graph.Graph) (*split.Plan, error)
}

// smallestLimits is the least that Fit will settle for.
func (r *Runner) smallestLimits() nn.Limits {
	l := r.opts.Limits
	if r.Model.Config.Embeds() { // its cache follows from its context, whatever --kv-tokens says
		l.Context = cmp.Or(l.Context, min(r.Model.Config.LongestText(), nn.DefaultContext))
		l.CacheTokens = l.Context
	} else {
		l.Context = cmp.Or(l.Context, min(int(r.Model.Config.Context), nn.DefaultContext, cmp.Or(l.CacheTokens, nn.DefaultContext)))
		l.CacheTokens = cmp.Or(l.CacheTokens, l.Context)
	}
	return l
}

// ladder lists the limits that Fit may choose, from the smallest up. The context
// doubles until it is the model's own, and then the cache until the slots can share it.
func (r *Runner) ladder() []nn.Limits {
	given, l := r.opts.Limits, r.smallestLimits()
	steps := []nn.Limits{l}
	longest := cmp.Or(given.Context, int(r.Model.Config.Context))
	if r.Model.Config.Embeds() {
		longest, given.CacheTokens, l.Sequences = min(longest, r.Model.Config.LongestText()), 0, 1
	}
	longest = min(longest, cmp.Or(given.CacheTokens, longest))
	for l.Context < longest {
		l.Context = min(2*l.Context, longest)
		l.CacheTokens = cmp.Or(given.CacheTokens, l.Context)
		steps = append(steps, l)
	}
	for most := cmp.Or(given.CacheTokens, l.Context*min(l.Sequences, contextsCached)); l.CacheTokens < most; {
		l.CacheTokens = min(2*l.CacheTokens, most)
		steps = append(steps, l)
	}
	return steps
}

// Fit chooses the context and the size of the cache, where the options leave them
// open, and sets r.Network. If nothing fits it leaves the smallest, for Load to explain.
func (r *Runner) Fit(ctx context.Context, c Planner) error {
	if r.fitted {
		return nil
	}
	if err := r.checkDraftHeadFits(ctx, c); err != nil {
		return err
	}
	c = r.besideOthers(ctx, c)
	if err := r.checkEncoderFits(ctx, c); err != nil {
		return err
	}
	steps := r.ladder()
	if r.fitted = len(steps) == 1 && !hasExperts(r.Network.Graph); r.fitted {
		return nil
	}
	// Of the steps up to the ample one, take the highest that fits at all.
	ample := r.ampleStep(steps)
	base, err := r.climb(ctx, c, steps[:ample+1], func(*split.Plan) bool { return true })
	if base == nil && err == nil {
		err = r.page(ctx, c, steps[:ample+1])
		r.fitted = err == nil
		return err
	}
	if chosen := r.Network.Limits; base != nil && chosen.Context == steps[ample].Context && chosen.CacheTokens >= steps[ample].CacheTokens {
		_, err = r.climb(ctx, c, steps[ample+1:], func(p *split.Plan) bool { return costsNothing(p, base) })
	}
	if r.fitted = err == nil; r.fitted && len(steps) > 1 {
		r.opts.Logger.Info("chose the context", "model", r.Model.Path, "context", r.Network.Limits.Context,
			"trained_for", r.Model.Config.Context, "cache_tokens", r.Network.Limits.CacheTokens)
	}
	return err
}

// ampleStep is the highest step of a ladder that is no more than ample, or else the first.
func (r *Runner) ampleStep(steps []nn.Limits) (ample int) {
	tokens := ampleContext
	if r.Model.Config.Embeds() {
		tokens = ampleText
	}
	for ample+1 < len(steps) && steps[ample+1].CacheTokens <= max(tokens, steps[0].CacheTokens) {
		ample++
	}
	return ample
}

// climb sets r.Network to the highest of the steps whose plan is acceptable, and returns that plan, if any.
func (r *Runner) climb(ctx context.Context, c Planner, steps []nn.Limits, acceptable func(*split.Plan) bool) (*split.Plan, error) {
	for _, limits := range slices.Backward(steps) {
		plan, network, err := r.tryLimits(ctx, c, limits)
		if err != nil {
			return nil, err
		}
		if plan != nil && acceptable(plan) {
			r.Network = network
			return plan, nil
		}
	}
	return nil, nil
}

// tryLimits gives no plan if the network does not fit beside the image encoder.
func (r *Runner) tryLimits(ctx context.Context, c Planner, limits nn.Limits) (*split.Plan, *nn.Network, error) {
	plan, network, err := r.planLimits(ctx, c, limits)
	if err == nil && plan != nil && !r.leavesRoom(plan) {
		plan = nil
	}
	return plan, network, err
}

// planLimits builds and plans a network. It gives no plan if the network does not fit.
func (r *Runner) planLimits(ctx context.Context, c Planner, limits nn.Limits) (*split.Plan, *nn.Network, error) {
	network, err := r.Model.Build(limits)
	if err != nil {
		return nil, nil, nil //nolint:nilerr // a cache so large is past the limits of a graph
	}
	plan, err := c.Plan(ctx, network.Graph)
	if _, short := errors.AsType[*split.FitError](err); short {
		return nil, network, nil
	}
	return plan, network, err
}

// costsNothing reports whether a plan with a larger cache uses no other device than
// base, moves no weights to a slower kind, and leaves most of the spare memory.
func costsNothing(plan, base *split.Plan) bool {
	var spare, growth int64
	for _, part := range base.Parts {
		spare, growth = spare+part.Device.FreeMemory-part.Bytes(), growth-part.Bytes()
	}
	for _, part := range plan.Parts {
		i := slices.IndexFunc(base.Parts, func(p split.Part) bool { return p.Device.String() == part.Device.String() })
		if i < 0 || part.StateBytes-base.Parts[i].StateBytes > (part.Device.FreeMemory-base.Parts[i].Bytes())/spareShare {
			return false
		}
		growth += part.Bytes()
	}
	return plan.Parallel == base.Parallel && weightsOnCPU(plan) <= weightsOnCPU(base) && growth <= spare/spareShare
}

func weightsOnCPU(p *split.Plan) (bytes int64) {
	for _, part := range p.Parts {
		if part.Device.Kind == "cpu" {
			bytes += part.WeightBytes
		}
	}
	return bytes
}

// SmallerWeights is the advice for a model whose weights do not fit.
const SmallerWeights = "choose a smaller quantisation (--quantize makes one of an unquantised model)"

// Advise adds what to do to an error that says that the model does not fit.
func (r *Runner) Advise(err error) error {
	short, ok := errors.AsType[*split.FitError](err)
	if !ok {
		return err
	}
	advice, limits := SmallerWeights, r.Network.Limits
	flag, setting, least := "--context", &limits.Context, graph.PageSize
	if !r.Network.Embeds() && limits.Pages() > cache.PagesFor(limits.Context) {
		flag, setting, least = "--kv-tokens", &limits.CacheTokens, limits.Context
	}
	for have := *setting; *setting/2 >= least && short.Need > short.Free(); {
		if *setting /= 2; flag == "--context" {
			limits.CacheTokens = limits.Context
		}
		if smaller, err := r.Model.Build(limits); err == nil && short.Need-stateBytes(r.Network)+stateBytes(smaller) <= short.Free() {
			advice = fmt.Sprintf("lower %s from %d to %d", flag, have, *setting)
			break
		}
	}
	return fmt.Errorf("the model %s does not fit: %w: %s, or %s", r.Model.Path, err, cmp.Or(r.opts.MoreMemory, "add a worker"), advice)
}

func stateBytes(network *nn.Network) (total int64) {
	for _, n := range network.Graph.Nodes() {
		if n.Op() == graph.OpState {
			total += n.MaxBytes()
		}
	}
	return total
}
