package runner

import (
	"context"
	"errors"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/split"
)

const (
	// At least a quarter of the experts stay in memory. With fewer, nearly all time goes to the disk.
	leastExpertsKept = 25
	// pagedStateShare is the part of a paged model's memory that a longer context may take from its experts.
	pagedStateShare = 10
)

// page leaves some of a model's experts on the workers' disks, if it has any, and that is
// what it takes to load it. If it does not fit even so, Load explains.
func (r *Runner) page(ctx context.Context, c Planner, steps []nn.Limits) error {
	if !hasExperts(r.Network.Graph) {
		return nil
	}
	_, err := c.Plan(ctx, r.Network.Graph)
	short, isShort := errors.AsType[*split.FitError](err)
	if !isShort { // it may fit beside another server, whose weights it shares
		return err
	}
	least := steps[0]
	least.ExpertsKept = leastExpertsKept
	plan, network, err := r.tryLimits(ctx, c, least)
	if network == nil || err != nil {
		return err
	}
	if r.opts.Crowded != nil && r.opts.Crowded() {
		// Other models make way first, and this one may then fit whole.
		short.Need = weightBytes(network) + stateBytes(network)
		return r.Advise(short)
	}
	if plan == nil {
		return err
	}
	for _, limits := range steps[1:] {
		limits.ExpertsKept = leastExpertsKept
		if plan, longer, _ := r.tryLimits(ctx, c, limits); plan != nil && stateBytes(longer) <= short.Free()/pagedStateShare {
			network = longer
		}
	}
	for tooMany := 100; network.Limits.ExpertsKept+1 < tooMany; {
		limits := network.Limits
		limits.ExpertsKept = (limits.ExpertsKept + tooMany) / 2
		plan, more, err := r.tryLimits(ctx, c, limits)
		switch {
		case err != nil:
			return err
		case plan == nil || slices.ContainsFunc(plan.Parts, isBrimming):
			tooMany = limits.ExpertsKept
		default:
			network = more
		}
	}
	r.Network = network
	r.opts.Logger.Warn("the model is larger than the workers' memory, so some of its experts will be read from their disks: a further worker would make it faster",
		"model", r.Model.Path, "percent_in_memory", network.Limits.ExpertsKept, "context", network.Limits.Context)
	return nil
}

// isBrimming allows for a machine's free memory to change between planning and loading.
func isBrimming(p split.Part) bool {
	return p.Device.FreeMemory < p.Device.Memory && p.Device.FreeMemory-p.Bytes() < p.Device.FreeMemory/100
}

func hasExperts(g *graph.Graph) bool {
	return slices.ContainsFunc(g.Nodes(), func(n *graph.Node) bool { return n.Op() == graph.OpMatMulExperts })
}

// LeastWeightBytes is the memory that a model's weights take with no draft head, and as many experts on disk as may be.
func LeastWeightBytes(m *models.Model) (int64, error) {
	network, err := m.Build(nn.Limits{Context: 1, ExpertsKept: leastExpertsKept})
	if err != nil {
		return 0, err
	}
	return weightBytes(network), nil
}

func weightBytes(network *nn.Network) (total int64) {
	for _, n := range network.Graph.Nodes() {
		if n.Op() == graph.OpWeight {
			total += n.HeldBytes()
		}
	}
	return total
}
