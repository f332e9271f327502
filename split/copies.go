package split

import (
	"slices"

	"github.com/weft/weft/graph"
)

// slowestCopy is the least share of the first copy's speed at which a device is worth
// its memory. Requests are routed by speed, so a slower one would hardly get any.
const slowestCopy = 1.0 / 8

// Copy plans g once more, to compute at the same time as the plans in copies. The plan
// gives the same bits as they do, and shares no device and no core with them. It is nil
// if there is none, or if the options say where g goes.
func Copy(g *graph.Graph, table []Device, opts Options, copies []*Plan) *Plan {
	if opts.Spread || len(pinsFor(g, opts.Pins)) > 0 {
		return nil
	}
	first, free := copies[0], freeBeside(table, copies)
	if len(free) == 0 {
		return nil
	}
	var plan *Plan
	var err error
	if first.Parallel == Layers {
		plan, err = byLayers(g, free, Options{})
	} else if members := candidates(g, free); len(members) >= len(first.seats) {
		plan, err = first.Layout(g).byTensors(g, members[:len(first.seats)], Options{})
	}
	if err != nil || plan == nil || !SameBits(first, plan) {
		return nil
	}
	plan.table, plan.opts = slices.Clone(table), first.opts
	return plan
}

// Copies lists first and all the copies that could follow it. beside is nil, or the plan
// of another graph from first.Beside.
func Copies(g *graph.Graph, first, beside *Plan) []*Plan {
	table := first.table
	if beside != nil {
		table = beside.tableLeft()
	}
	return copiesOver(g, table, first.opts, first, len(table))
}

func copiesOver(g *graph.Graph, table []Device, opts Options, first *Plan, most int) []*Plan {
	copies := []*Plan{first}
	for len(copies) < most {
		next := Copy(g, table, opts, copies)
		if next == nil {
			break
		}
		copies = append(copies, next)
	}
	return copies
}

// freeBeside lists the devices that could take a part of another copy.
func freeBeside(table []Device, copies []*Plan) []Device {
	busy := devicesOf(copies...)
	return slices.DeleteFunc(slices.Clone(table), func(d Device) bool {
		used := slices.ContainsFunc(busy, func(other Device) bool { return other.String() == d.String() })
		alike := slices.ContainsFunc(copies[0].Parts, func(p Part) bool {
			return p.Device.arithmetic() == d.arithmetic() && (d.Bandwidth == 0 || sameMake(d, p.Device) || d.Bandwidth >= slowestCopy*p.Device.Bandwidth)
		})
		return used || !alike || coreShare(d, append(slices.Clip(busy), d)) < coreShare(d, []Device{d})
	})
}

func devicesOf(plans ...*Plan) (all []Device) {
	for _, plan := range plans {
		for _, part := range plan.Parts {
			all = append(all, part.Device)
		}
	}
	return all
}

// Speeds gives how much each of some copies gets done in the same time, with the fastest
// at 1. It goes by classes of speed, so that copies on like machines count as equal.
func Speeds(copies []*Plan) []float64 {
	table := devicesOf(copies...)
	rows := make([]int, len(table))
	for i := range rows {
		rows[i] = i
		for _, other := range table {
			if sameMake(table[i], other) { // one that was busy while it measured itself would be starved for good
				table[i].Bandwidth = max(table[i].Bandwidth, other.Bandwidth)
			}
		}
	}
	_, byRow := gradeDevices(table, rows)
	speeds := make([]float64, len(copies))
	for i, plan := range copies {
		speeds[i], byRow = slices.Min(byRow[:len(plan.Parts)])*float64(plan.Depth()), byRow[len(plan.Parts):]
	}
	best := slices.Max(speeds)
	for i := range speeds {
		speeds[i] /= best
	}
	return speeds
}
