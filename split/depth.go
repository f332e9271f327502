package split

import "slices"

// Depth is how many runs the plan can compute at once, each at another stage.
// Devices that take turns within a run are one stage, and stages that must share
// a host's cores count only as far as the cores go round.
func (p *Plan) Depth() int {
	last := make([]int, len(p.Parts))
	for i, s := range p.Splits {
		last[s.Part] = i
	}
	// A part takes its runs in order, so a stage ends only where all its parts have.
	var stages [][]Device
	reach, seen := -1, make([]bool, len(p.Parts))
	for i, s := range p.Splits {
		if i > reach {
			stages = append(stages, nil)
		}
		if reach = max(reach, last[s.Part]); !seen[s.Part] {
			seen[s.Part] = true
			stages[len(stages)-1] = append(stages[len(stages)-1], p.Parts[s.Part].Device)
		}
	}
	var busy []Device
	depth := 0
	for _, stage := range stages {
		if together := slices.Concat(busy, stage); depth == 0 || uncrowded(stage, together) {
			busy, depth = together, depth+1
		}
	}
	return depth
}

func uncrowded(stage, busy []Device) bool {
	for _, d := range stage {
		if coreShare(d, busy) < 1 {
			return false
		}
	}
	return true
}
