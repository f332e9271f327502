package split

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/graph"
)

// worthwhile is how much faster a plan must be predicted to be, to be preferred
// to one that is exact, or that takes fewer devices.
const worthwhile = 1.1

// teamSizes is those that are tried, as far as there are devices.
var teamSizes = []int{2, 3, 4, 6, maxTeam}

// byTensors shares the graph among all workers.
func byTensors(g *graph.Graph, table []Device, opts Options) (*Plan, error) {
	members := candidates(g, table)
	if len(members) < 2 {
		return byLayers(g, table, opts)
	}
	a, err := analyseFor(g, members, opts)
	if err != nil {
		return nil, fmt.Errorf("this graph's tensors cannot be shared, because %w: use --parallel layers", err)
	}
	if members = a.withRoom(members); len(members) < 2 {
		return byLayers(g, table, opts)
	}
	s, err := newSharing(a, seat(members, opts.Keep), maxTeam)
	if err != nil {
		return nil, err
	}
	return s.assemble()
}

// choose plans by layers, unless sharing tensors is clearly faster or alone fits.
// A program that began by layers stays so, and so stays exact.
func choose(g *graph.Graph, table []Device, opts Options) (*Plan, error) {
	layered, err := byLayers(g, table, opts)
	if err != nil && !isShort(err) || err == nil && (layered.Seconds == 0 || opts.Keep != nil && opts.Keep.Parallel == Layers) {
		return layered, err
	}
	s := fastestSharing(g, table, opts)
	if s == nil || err == nil && (s.seconds == 0 || worthwhile*s.seconds > layered.Seconds) {
		return layered, err
	}
	shared, failure := s.assemble()
	if failure != nil || err == nil && opts.Streams > 1 && worthwhile*servingSeconds(g, table, opts, shared) > servingSeconds(g, table, opts, layered) {
		return layered, err
	}
	return shared, nil
}

// fastestSharing tries the fastest devices in teams of each size, as many teams
// as it takes to hold the graph. It returns nil if none will do.
func fastestSharing(g *graph.Graph, table []Device, opts Options) (best *sharing) {
	members := candidates(g, table)
	if len(members) < 2 {
		return nil
	}
	a, err := analyseFor(g, members, opts)
	if err != nil {
		return nil
	}
	if members = a.withRoom(members); len(members) < 2 {
		return nil
	}
	fewest := len(members)
	if !opts.Spread {
		fewest = a.fewestHolding(members)
	}
	for _, size := range teamSizes {
		size = min(size, len(members))
		count := min((fewest+size-1)/size*size, len(members))
		s, err := newSharing(a, seat(members[:count], opts.Keep), size)
		if err != nil && count < len(members) {
			s, err = newSharing(a, seat(members[:min(count+size, len(members))], opts.Keep), size)
		}
		const worthMore = 1.03
		if err == nil && (best == nil || worthMore*s.seconds < best.seconds) {
			best = s
		}
		if size == len(members) {
			break
		}
	}
	return best
}

// room is the memory that d has for weights and state.
func (a *analysis) room(d Device) int64 { return d.FreeMemory - d.Reserve - a.scratch }

// withRoom drops the members that are too full to take any share.
func (a *analysis) withRoom(members []Device) []Device {
	return slices.DeleteFunc(members, func(d Device) bool { return a.room(d) <= 0 })
}

func (a *analysis) fewestHolding(members []Device) int {
	var room int64
	for i, d := range members {
		if room += a.room(d); room >= a.resident {
			return i + 1
		}
	}
	return len(members)
}

func analyseFor(g *graph.Graph, members []Device, opts Options) (*analysis, error) {
	if len(opts.Pins) > 0 {
		return nil, errors.New("some are pinned to one place")
	}
	return analyse(g, !slices.ContainsFunc(members, func(d Device) bool { return len(d.Ops[graph.OpRound]) == 0 }))
}

// candidates lists the devices that can run all of g, the fastest first. A
// worker's CPU counts only if none of its accelerators does.
func candidates(g *graph.Graph, table []Device) []Device {
	able, checked := slices.Clone(table), map[kernel]bool{}
	for _, n := range g.Nodes() {
		if n.Op().Family() != graph.Compute {
			continue
		}
		if k := kernelOf(n); !checked[k] {
			checked[k], able = true, slices.DeleteFunc(able, func(d Device) bool { return !d.Supports(n) })
		}
	}
	accelerated := map[string]bool{}
	for _, d := range able {
		accelerated[d.Worker] = accelerated[d.Worker] || d.Kind != "cpu"
	}
	if able = slices.DeleteFunc(able, func(d Device) bool { return d.Kind == "cpu" && accelerated[d.Worker] }); len(able) == 0 {
		return nil
	}
	speeds := map[string]float64{}
	for i, speed := range steadySpeeds(able) {
		speeds[able[i].String()] = speed
	}
	slices.SortStableFunc(able, func(a, b Device) int { return cmp.Compare(speeds[b.String()], speeds[a.String()]) })
	return able
}

// seat orders members so that, if they are as many as in an earlier plan, those
// that were in it get the same shares.
func seat(members []Device, earlier *Plan) []Device {
	if earlier == nil || len(earlier.seats) != len(members) {
		return members
	}
	newcomers := slices.DeleteFunc(slices.Clone(members), func(d Device) bool { return slices.Contains(earlier.seats, d.String()) })
	seated := make([]Device, len(members))
	for rank, name := range earlier.seats {
		if i := rowOf(members, name); i >= 0 {
			seated[rank] = members[i]
		} else {
			seated[rank], newcomers = newcomers[0], newcomers[1:]
		}
	}
	return seated
}
