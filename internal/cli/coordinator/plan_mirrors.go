package coordinator

import (
	"context"
	"fmt"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/split"
)

// mirrorSummary has either On or Missing, which is why there is no mirror.
type mirrorSummary struct {
	Of      string `json:"of"`
	Bytes   int64  `json:"bytes"`
	On      string `json:"on,omitempty"`
	Missing string `json:"missing,omitempty"`
}

// planMirrors places a model's mirrors beside its image encoder, which may be nil.
func planMirrors(ctx context.Context, c *cluster.Cluster, model, encoder *split.Plan) (summaries []mirrorSummary, err error) {
	var beside []*split.Plan
	if encoder != nil {
		beside = append(beside, encoder)
	}
	sites, err := c.PlanMirrors(ctx, model, beside...)
	for _, site := range sites {
		summary := mirrorSummary{Of: site.Of.String(), Bytes: site.Bytes, Missing: site.Missing}
		if site.Missing == "" {
			summary.On = site.On.String()
		}
		summaries = append(summaries, summary)
	}
	return summaries, err
}

func printMirrors(mirrors []mirrorSummary) {
	if len(mirrors) > 0 {
		fmt.Println()
	}
	for _, m := range mirrors {
		if m.Missing == "" {
			fmt.Printf("the state on %s is mirrored on %s, in %s more\n", m.Of, m.On, cli.Size(m.Bytes))
		} else {
			fmt.Printf("the state on %s has no mirror, so its loss computes every text again: %s\n", m.Of, m.Missing)
		}
	}
}
