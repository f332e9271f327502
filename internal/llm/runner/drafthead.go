package runner

import (
	"context"
	"slices"

	"github.com/weft/weft/split"
)

// checkDraftHeadFits gives up the model's draft head unless it has room beside an ample
// context, and leaves the plan as it would be without it.
func (r *Runner) checkDraftHeadFits(ctx context.Context, c Planner) (err error) {
	if !r.Network.Limits.DraftHead {
		return nil
	}
	steps := r.ladder()
	limits := steps[r.ampleStep(steps)]
	var plans []*split.Plan
	for _, limits.DraftHead = range []bool{true, false} {
		plan, _, err := r.planLimits(ctx, c, limits)
		if err != nil {
			return err
		}
		if plan == nil {
			break
		}
		plans = append(plans, plan)
	}
	if len(plans) == 2 && isAlike(plans[0], plans[1]) && (r.leavesRoom(plans[0]) || !r.leavesRoom(plans[1])) {
		return nil
	}
	r.opts.Logger.Info("leaving out the model's draft head, for which there is no room", "model", r.Model.Path)
	r.opts.Limits.DraftHead = false
	r.Network, err = r.Model.Build(r.smallestLimits())
	return err
}

// isAlike reports whether a plan of a larger graph has as many stages as base, on no more
// devices, and pushes no weights off an accelerator.
func isAlike(plan, base *split.Plan) bool {
	accelerated := slices.ContainsFunc(base.Parts, func(p split.Part) bool { return p.Device.Kind != "cpu" })
	return plan.Parallel == base.Parallel && len(plan.Parts) <= len(base.Parts) && plan.Depth() >= base.Depth() &&
		(!accelerated || weightsOnCPU(plan) <= weightsOnCPU(base))
}
