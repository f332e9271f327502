package split

import (
	"errors"
	"slices"
)

// A worker advertises a unified memory as shares that do not overlap, with most of it
// on the accelerator. The accelerator's share is the CPU's to use as well, so a graph
// that needs more on the CPU is planned again with other shares.

// pool is the rows that share one memory.
type pool struct {
	cpu          int
	accelerators []int
	free         int64 // of all
}

func poolsOf(table []Device) (pools []pool) {
	for row, cpu := range table {
		if cpu.Kind != "cpu" || slices.ContainsFunc(pools, func(p pool) bool { return table[p.cpu].Worker == cpu.Worker }) {
			continue
		}
		p := pool{cpu: row, free: cpu.FreeMemory}
		for other, d := range table {
			if d.Unified && d.Kind != "cpu" && d.Worker == cpu.Worker {
				p.accelerators, p.free = append(p.accelerators, other), p.free+d.FreeMemory
			}
		}
		if len(p.accelerators) > 0 {
			pools = append(pools, p)
		}
	}
	return pools
}

// lend returns table with each accelerator's share cut to what keep says, and the rest given to its CPU.
func lend(table []Device, pools []pool, keep func(p pool, row int) int64) []Device {
	lent := slices.Clone(table)
	for _, p := range pools {
		for _, row := range p.accelerators {
			lent[row].FreeMemory = min(keep(p, row), table[row].FreeMemory)
			lent[p.cpu].FreeMemory += table[row].FreeMemory - lent[row].FreeMemory
		}
	}
	return lent
}

// withLending calls plan with the shares as advertised, and with others if memory is short.
func withLending(table []Device, plan func([]Device) (*Plan, error)) (*Plan, error) {
	p, err := plan(table)
	short, isShort := errors.AsType[*FitError](err)
	pools := poolsOf(table)
	if !isShort || len(pools) == 0 {
		return p, err
	}
	// A trial in which each CPU has its whole pool shows the proportions that the graph needs.
	doubled := slices.Clone(table)
	for _, pool := range pools {
		doubled[pool.cpu].FreeMemory = pool.free
	}
	trial, failure := plan(doubled)
	if failure == nil {
		if p, failure := plan(lend(table, pools, trial.proportions(table))); failure == nil {
			return p, nil
		}
	}
	p, failure = plan(lend(table, pools, func(pool, int) int64 { return 0 }))
	if closer, isShort := errors.AsType[*FitError](failure); failure == nil || isShort && closer.Free() > short.Free() {
		return p, failure
	}
	return nil, err
}

// proportions divides each pool as p uses it.
func (p *Plan) proportions(table []Device) func(pool, int) int64 {
	bytes := map[string]float64{}
	for _, part := range p.Parts {
		bytes[part.Device.String()] = float64(part.Bytes())
	}
	return func(pool pool, row int) int64 {
		total := bytes[table[pool.cpu].String()]
		for _, other := range pool.accelerators {
			total += bytes[table[other].String()]
		}
		if total == 0 {
			return pool.free
		}
		return int64(float64(pool.free) * bytes[table[row].String()] / total)
	}
}
