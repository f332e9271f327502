package split

import (
	"github.com/weft/weft/graph"
)

// Traffic is runs of about one size that a program has had.
type Traffic struct {
	Params []int64
	// Overlap is how many were in flight together, which is at least 1.
	Overlap int
	Count   int
}

// stageCosts predicts a plan by layers on the devices as they are now, which a plan
// that was made long ago does not know.
type stageCosts struct {
	plan    *Plan
	devices []Device // by part
	// least is each part's time for the smallest run, and hops that run's time between them.
	least []float64
	hops  float64
}

func newStageCosts(plan *Plan, table []Device, ones []int64) stageCosts {
	c := stageCosts{plan: plan, least: make([]float64, len(plan.Parts))}
	for _, part := range plan.Parts {
		c.devices = append(c.devices, table[rowOf(table, part.Device.String())])
	}
	for _, s := range plan.Splits {
		for _, task := range s.Nodes {
			if task.Op() != graph.OpOutput {
				c.least[s.Part] += c.devices[s.Part].compute(loadOf(task, task.Shape().At(ones).Bytes(task.Type())), 1)
			}
		}
	}
	for _, s := range plan.Splits {
		if len(s.Needs) > 0 {
			c.hops += hop(&c.devices[plan.Splits[s.Needs[0]].Part], &c.devices[s.Part], 0)
		}
	}
	return c
}

// seconds predicts the time of all the traffic.
func (c stageCosts) seconds(traffic []Traffic) (total float64) {
	depth := float64(c.plan.Depth())
	for _, t := range traffic {
		together := float64(t.Overlap)
		arithmetic, carrying := c.work(t.Params)
		// What was in flight together goes through whole, or in a piece for each stage.
		// Every piece reads all the weights, so only runs of many rows gain by that.
		whole, slowest, all := c.hops+runOverhead, 0.0, 0.0
		for i, least := range c.least {
			whole += max(least, together*arithmetic[i]) + together*carrying[i]
			stage := max(least, together*arithmetic[i]/depth, together*carrying[i]/depth) + runOverhead
			slowest, all = max(slowest, stage), all+stage
		}
		total += min(whole, max(depth*slowest, all)) * float64(t.Count) / together
	}
	return total
}

// work is each part's time to multiply a run's matrices, and to send on its results.
func (c stageCosts) work(params []int64) (arithmetic, carrying []float64) {
	arithmetic, carrying = make([]float64, len(c.devices)), make([]float64, len(c.devices))
	for _, s := range c.plan.Splits {
		rate := c.devices[s.Part].Operations
		for _, task := range s.Nodes {
			if op := task.Op(); rate > 0 && (op == graph.OpMatMul || op == graph.OpMatMulExperts) {
				arithmetic[s.Part] += 2 * float64(task.Shape().At(params).Elements()) * float64(task.Operands()[0].Shape().At(params)[0]) / rate
			}
		}
	}
	for _, t := range c.plan.Transfers {
		for _, to := range t.To {
			if t.From == Caller || to == Caller {
				continue
			}
			from := &c.devices[t.From]
			carrying[t.From] += hop(from, &c.devices[to], t.Node.Shape().At(params).Bytes(t.Node.Type())) - hop(from, &c.devices[to], 0)
		}
	}
	return arithmetic, carrying
}
