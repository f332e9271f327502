package served

import (
	"fmt"
	"slices"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

// Layout is where a model sits.
type Layout struct {
	Parts []Part `json:"parts"`
	Links []Link `json:"links"`
}

// Part is what one device holds.
type Part struct {
	Worker string `json:"worker"`
	Device string `json:"device"`
	// Layers has the first and the last of each run of layers that have weights here.
	Layers       [][2]int `json:"layers"`
	WeightBytes  int64    `json:"weight_bytes"`
	StateBytes   int64    `json:"state_bytes"`
	ScratchBytes int64    `json:"scratch_bytes"`
}

// Link is what one worker sends to another in a step of one token. The empty name is the coordinator's.
type Link struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Bytes int64  `json:"bytes_per_token"`
	// Relayed is set if it goes through the coordinator, because the one cannot reach the other.
	Relayed bool `json:"relayed"`
}

// Layout follows the plan in use, so it changes when a worker is lost.
func (m *Model) Layout() Layout {
	plan := m.program.Plan()
	layout := Layout{Links: linksOf(plan)}
	relayed := m.program.Relays()
	for i, l := range layout.Links {
		layout.Links[i].Relayed = slices.Contains(relayed, cluster.Relay{From: l.From, To: l.To})
	}
	for _, p := range plan.Parts {
		layout.Parts = append(layout.Parts, Part{
			Worker: p.Device.Worker, Device: p.Device.Name, Layers: layersIn(p.Graph),
			WeightBytes: p.WeightBytes, StateBytes: p.StateBytes, ScratchBytes: p.ScratchBytes,
		})
	}
	return layout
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

func linksOf(plan *split.Plan) (links []Link) {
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
			link := Link{From: worker(t.From), To: worker(to)}
			if link.From == link.To {
				continue
			}
			at := slices.IndexFunc(links, func(l Link) bool { return l.From == link.From && l.To == link.To })
			if at < 0 {
				at, links = len(links), append(links, link)
			}
			links[at].Bytes += t.Node.Shape().At(params).Bytes(t.Node.Type())
		}
	}
	return links
}
