package runner

import (
	"context"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

// secondShare is the part of the first server's memory on a device that a further
// server of the model may add by default.
const secondShare = 4

// secondServer plans for a model whose weights another coordinator has loaded.
type secondServer struct {
	Planner
	smallest *graph.Graph // which is taken whatever it adds
	encoder  *split.Plan  // may be nil
}

// besideOthers returns c, or if another coordinator has the model's weights loaded,
// a planner for which a context does not fit unless it adds little to that one's memory.
func (r *Runner) besideOthers(ctx context.Context, c Planner) Planner {
	if len(r.ladder()) == 1 && !r.readsImages() {
		return c
	}
	// An error here comes again when Fit plans.
	if plan, err := c.Plan(ctx, r.Network.Graph); err != nil || !plan.SharesWeights() {
		return c
	}
	r.opts.Logger.Info("sharing the weights that another server has loaded", "model", r.Model.Path)
	s := secondServer{Planner: c, smallest: r.Network.Graph}
	if r.readsImages() {
		s.encoder, _ = c.Plan(ctx, r.encoder.Network.Graph)
	}
	return s
}

func (s secondServer) Plan(ctx context.Context, g *graph.Graph) (*split.Plan, error) {
	plan, err := s.Planner.Plan(ctx, g)
	if err != nil {
		return nil, err
	}
	if s.encoder != nil {
		plan.CreditShared(s.encoder)
	}
	var others int64
	for _, part := range plan.Parts {
		others += part.OtherBytes
	}
	if g == s.smallest || others == 0 && plan.SharesWeights() { // the other server has died, and its lease will end
		return plan, nil
	}
	for _, part := range plan.Parts {
		if part.Bytes()-part.SharedBytes > part.OtherBytes/secondShare {
			return nil, &split.FitError{Need: part.Bytes(), Devices: []split.Device{part.Device}}
		}
	}
	return plan, nil
}
