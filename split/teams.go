package split

import (
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// maxTeam is the most devices that share one tensor. Each sends its term of a sum
// to all the others, so beyond this many, teams take the layers in turn.
const maxTeam = 8

// team is a run of ranks, which are indices into a sharing's members.
type team struct{ first, size int }

func (t team) has(rank int) bool { return rank >= t.first && rank < t.first+t.size }

// sharing is one way to give out the fragments of a graph.
type sharing struct {
	*analysis
	members []Device
	teams   []team
	working []Device // the members, with their rates while their team computes

	fractions []float64 // by rank: its share of all the weights
	stage     []int     // by node: its team
	bounds    map[division][]int64
	fragments [][]*fragment // by node
	seconds   float64
}

// newSharing gives the graph to members, in teams of at most teamSize, by their speed
// and as far as their memory allows. Each must have some room.
func newSharing(a *analysis, members []Device, teamSize int) (*sharing, error) {
	s := formTeams(a, members, teamSize)
	speeds, limits := steadySpeeds(members), make([]float64, len(members))
	for rank, d := range members {
		limits[rank] = float64(a.room(d)) / float64(a.resident)
	}
	// Shares are rounded, and some weights are held by all, so a device may end up
	// with more than it was meant to.
	const attempts, leastRelief = 16, 0.97
	for range attempts {
		if s.fractions = apportion(speeds, limits); s.fractions == nil {
			break
		}
		s.demand()
		fits := true
		for rank, held := range s.held() {
			if room := a.room(members[rank]); held > room {
				limits[rank], fits = s.fractions[rank]*min(float64(room)/float64(held), leastRelief), false
			}
		}
		if fits {
			s.seconds = s.predict()
			return s, nil
		}
	}
	return nil, &FitError{Need: a.resident + int64(len(members))*(a.scratch+members[0].Reserve), Devices: members}
}

// formTeams returns a sharing that lacks only its fractions.
func formTeams(a *analysis, members []Device, teamSize int) *sharing {
	s := &sharing{analysis: a, members: members}
	for left, first := (len(members)+teamSize-1)/teamSize, 0; left > 0; left-- {
		t := team{first, (len(members) - first + left - 1) / left}
		s.teams, first = append(s.teams, t), first+t.size
		for _, d := range members[t.first:first] {
			s.working = append(s.working, contended(d, members[t.first:first]))
		}
	}
	return s
}

// steadySpeeds rounds speeds to steps, so that noise seldom moves a share and
// makes it miss its cache.
func steadySpeeds(members []Device) []float64 {
	const stepsPerDoubling = 4
	speeds := evenOutMakes(members)
	best := slices.Max(speeds)
	for i, speed := range speeds {
		if speeds[i] = 1; speed > 0 {
			speeds[i] = math.Exp2(math.Trunc(stepsPerDoubling*math.Log2(speed/best)) / stepsPerDoubling)
		}
	}
	return speeds
}

// apportion divides 1 in proportion to speeds, but within limits. It returns nil
// if those add up to less.
func apportion(speeds, limits []float64) []float64 {
	fractions, full := make([]float64, len(speeds)), make([]bool, len(speeds))
	for settled := false; !settled; {
		left, speed := 1.0, 0.0
		for i := range speeds {
			if full[i] {
				left -= limits[i]
			} else {
				speed += speeds[i]
			}
		}
		if speed == 0 {
			return nil
		}
		settled = true
		for i := range speeds {
			if fractions[i] = left * speeds[i] / speed; full[i] || fractions[i] > limits[i] {
				settled = settled && full[i]
				fractions[i], full[i] = limits[i], true
			}
		}
	}
	return fractions
}

// assignTeams gives each team a run of nodes. A run ends at a sum, whose terms
// then go straight to the next team.
func (s *sharing) assignTeams() {
	s.stage = make([]int, s.graph.Len())
	counted := make([]bool, s.graph.Len())
	var done, atLastSum float64
	current, due := 0, s.fractionOf(s.teams[0])
	for i, n := range s.graph.Nodes() {
		s.stage[i] = current
		for _, operand := range n.Operands() {
			if operand.Resident() && !counted[operand.Index()] {
				counted[operand.Index()] = true
				done += float64(operand.MaxBytes()) / float64(s.resident)
			}
		}
		if f := s.forms[i]; f.kind != summed || f.length == 0 {
			continue
		}
		for current+1 < len(s.teams) && done+(done-atLastSum)/2 >= due {
			current++
			due += s.fractionOf(s.teams[current])
		}
		atLastSum = done
	}
}

func (s *sharing) fractionOf(t team) (total float64) {
	for _, fraction := range s.fractions[t.first:][:t.size] {
		total += fraction
	}
	return total
}

func (s *sharing) teamOf(n *graph.Node) team { return s.teams[s.stage[n.Index()]] }

// speaker is the rank that answers the caller.
func (s *sharing) speaker() int {
	t := s.teamOf(s.graph.Node(-1))
	fractions := s.fractions[t.first:][:t.size]
	return t.first + slices.Index(fractions, slices.Max(fractions))
}

// division is a length to divide among a team. Equal ones have equal bounds.
type division struct {
	team                 team
	length, grain, group int64
}

// shareOf is the span that a rank takes of the axis by which n is shared. It may
// be empty.
func (s *sharing) shareOf(n *graph.Node, rank int) span {
	f, t := s.forms[n.Index()], s.teamOf(n)
	if !t.has(rank) {
		return all
	}
	if f.axis == 0 {
		f = f.aligned(rowGrain)
	}
	key := division{t, f.length, f.grain, f.group}
	if s.bounds[key] == nil {
		s.bounds[key] = key.bounds(s.fractions[t.first:][:t.size])
	}
	return span{f.axis, s.bounds[key][rank-t.first], s.bounds[key][rank-t.first+1]}
}

// bounds divides by whole groups, unless that leaves one share far too long.
func (d division) bounds(fractions []float64) []int64 {
	const tolerated = 1.15
	coarse, coarseTime := deal(d.length, d.group, fractions)
	if fine, fineTime := deal(d.length, d.grain, fractions); coarseTime > tolerated*fineTime {
		return fine
	}
	return coarse
}

// deal divides a length in steps, so that the longest share, for its fraction, is
// as short as can be. It returns the shares' bounds and that measure.
func deal(length, step int64, fractions []float64) (bounds []int64, longest float64) {
	steps := (length + step - 1) / step
	var total float64
	for _, fraction := range fractions {
		total += fraction
	}
	counts, left := make([]int64, len(fractions)), steps
	for i, fraction := range fractions {
		if total > 0 {
			counts[i] = min(int64(float64(steps)*fraction/total), left)
		}
		left -= counts[i]
	}
	for ; left > 0; left-- {
		best := 0
		for i, fraction := range fractions {
			if float64(counts[i]+1)*fractions[best] < float64(counts[best]+1)*fraction {
				best = i
			}
		}
		counts[best]++
	}
	bounds = make([]int64, len(fractions)+1)
	for i, count := range counts {
		if bounds[i+1] = min(bounds[i]+count*step, length); count > 0 {
			longest = max(longest, float64(bounds[i+1]-bounds[i])/fractions[i])
		}
	}
	return bounds, longest
}
