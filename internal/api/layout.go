package api

import (
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/split"
)

// layout is where a model sits.
type layout struct {
	Parts []part `json:"parts"`
	Links []link `json:"links"`
	// Mirrors may be on workers that have no part.
	Mirrors []cluster.MirrorShare `json:"mirrors,omitempty"`
}

// part is what one device holds.
type part struct {
	Worker string `json:"worker"`
	Device string `json:"device"`
	Copy   int    `json:"copy"` // an index into its model's copies
	// Layers has the first and the last of each run of layers that have weights here.
	Layers       [][2]int `json:"layers"`
	WeightBytes  int64    `json:"weight_bytes"`
	StateBytes   int64    `json:"state_bytes"`
	ScratchBytes int64    `json:"scratch_bytes"`
	// Lost is set if the worker has been lost since, even if it is back.
	Lost bool `json:"lost"`
}

// link is what one worker sends to another in a step of one token. The empty name is the coordinator's.
type link struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Bytes int64  `json:"bytes_per_token"`
	// Relayed is set if it goes through the coordinator, because the one cannot reach the other.
	Relayed bool `json:"relayed"`
}

// layoutOfCopies puts the layouts of a model's copies together.
func layoutOfCopies(copies []runner.Copy) layout {
	all := layout{Links: []link{}}
	for i, c := range copies {
		own := layoutOf(c.Program)
		for _, p := range own.Parts {
			p.Copy = i
			all.Parts = append(all.Parts, p)
		}
		all.Links, all.Mirrors = append(all.Links, own.Links...), append(all.Mirrors, own.Mirrors...)
	}
	return all
}

// bytesOf is the memory that a model holds on the workers, with all its copies and mirrors.
func bytesOf(model *runner.Runner) int64 {
	total, copies := model.Bytes(), model.Copies()
	for _, c := range copies[1:] {
		for _, p := range c.Program.Plan().Parts {
			total += p.Bytes()
		}
	}
	for _, c := range copies {
		for _, share := range c.Program.MirrorShares() {
			total += share.Bytes
		}
	}
	return total
}

// layoutOf follows the plan in use. One that has ended has no links, but the
// workers that are left keep their parts for the next.
func layoutOf(program *cluster.Program) layout {
	plan, relayed := program.Plan(), program.Relays()
	ended, lost := program.Interrupted()
	all := layout{Links: []link{}, Mirrors: program.MirrorShares()}
	for _, p := range plan.Parts {
		all.Parts = append(all.Parts, part{
			Worker: p.Device.Worker, Device: p.Device.Name, Layers: layersIn(p.Graph), Lost: slices.Contains(lost, p.Device.Worker),
			WeightBytes: p.WeightBytes, StateBytes: p.StateBytes, ScratchBytes: p.ScratchBytes,
		})
	}
	if !ended {
		for _, l := range linksOf(plan) {
			l.Relayed = slices.Contains(relayed, cluster.Relay{From: l.From, To: l.To})
			all.Links = append(all.Links, l)
		}
	}
	return all
}

// trimScratch makes the parts on a device add up to no more than its worker says is
// taken. A plan has only a bound for scratch memory, and a device often needs less.
func trimScratch(models []modelStatus, worker string, d cluster.Device) {
	var here []*part
	left, planned := d.Memory-d.FreeMemory, int64(0)
	for _, m := range models {
		for _, share := range m.Mirrors {
			if share.Worker == worker && share.Device == d.Name {
				left -= share.Bytes
			}
		}
		for _, parts := range [][]part{m.Parts, m.EncoderParts} {
			for i, p := range parts {
				if p.Worker == worker && p.Device == d.Name && !p.Lost {
					here = append(here, &parts[i])
					left -= p.WeightBytes + p.StateBytes
					planned += p.ScratchBytes
				}
			}
		}
	}
	if left = max(left, 0); planned > left {
		for _, p := range here {
			p.ScratchBytes = int64(math.Round(float64(p.ScratchBytes) * float64(left) / float64(planned)))
		}
	}
}

func layersIn(g *graph.Graph) [][2]int {
	var layers []int
	for _, n := range g.Nodes() {
		if n.Op() != graph.OpWeight {
			continue
		}
		var layer int
		if _, err := fmt.Sscanf(n.Name(), "blk.%d.", &layer); err == nil {
			layers = append(layers, layer)
		}
	}
	slices.Sort(layers)
	runs := [][2]int{}
	for _, layer := range slices.Compact(layers) {
		if last := len(runs) - 1; last >= 0 && runs[last][1] == layer-1 {
			runs[last][1] = layer
		} else {
			runs = append(runs, [2]int{layer, layer})
		}
	}
	return runs
}

func linksOf(plan *split.Plan) (links []link) {
	worker := func(part int) string {
		if part == split.Caller {
			return ""
		}
		return plan.Parts[part].Device.Worker
	}
	var params []int64
	for _, p := range plan.Parts[0].Graph.Params() {
		switch p.Name {
		case "full", "masks", "edits": // a plain step has none of these
			params = append(params, 0)
		default:
			params = append(params, 1)
		}
	}
	for _, t := range plan.Transfers {
		for _, to := range t.To {
			next := link{From: worker(t.From), To: worker(to)}
			if next.From == next.To {
				continue
			}
			at := slices.IndexFunc(links, func(l link) bool { return l.From == next.From && l.To == next.To })
			if at < 0 {
				at, links = len(links), append(links, next)
			}
			links[at].Bytes += t.Node.Shape().At(params).Bytes(t.Node.Type())
		}
	}
	return links
}
