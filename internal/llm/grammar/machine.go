package grammar

import (
	"slices"
	"unicode"
)

// Limits on machines. What would pass them is left to the check.
const (
	maxMachineStates = 1 << 15
	maxMachineWork   = 4_000_000 // for all of a request's; a unit stands for about 2 bytes
	maxOneMachine    = maxMachineWork / 5
)

// A machine is a deterministic automaton over characters. It holds what an Expr
// cannot say directly: several patterns at once, or the value of a number. The
// Expr that runs it counts the characters, so a length costs no states.
type machine struct {
	edges   [][]edge // by state; the first state is the start
	accepts []bool
	// shortest[n][s] is the fewest characters, of at least n, that lead from s to an end.
	shortest [][]int32
	plain    []int // the states that take any plain text, as far as the length allows
}

// notePlain is for a machine that refuses only some marks, none of which is plain. It takes
// any plain text at its start, and after a character that is in no mark.
func (m *machine) notePlain() {
	m.plain = []int{0}
	for _, e := range m.edges[0] {
		var a automaton
		if a.after(a.start(e.char), string(unicode.MaxRune)).complete {
			m.plain = append(m.plain, int(e.to))
		}
	}
}

type edge struct {
	char *Expr
	to   int32
}

// budget is the work left for one machine.
type budget int

func (b *budget) spend(work int) bool {
	*b -= budget(work)
	return *b >= 0
}

// withBudget returns what build does, which is nil if its budget ran out.
func (c *compiler) withBudget(build func(*budget) *Expr) *Expr {
	given := min(maxOneMachine, maxMachineWork-c.machineWork)
	if given <= 0 {
		return nil
	}
	left := budget(given)
	e := build(&left)
	c.machineWork += given - max(int(left), 0)
	return e
}

// explorer describes a machine by its states of type S.
type explorer[S comparable] struct {
	start   S
	classes []runeSet // of characters that every state treats alike
	step    func(from S, class int) (to S, ok bool)
	accepts func(S) bool
}

// explore returns the texts of the given length that x accepts, or nil if that takes too much work.
func (x explorer[S]) explore(length span, spell func(runeSet) *Expr, work *budget) *Expr {
	m, states, ids := &machine{}, []S{x.start}, map[S]int32{x.start: 0}
	chars := map[string]*Expr{}
	targets := make([]int32, len(x.classes))
	for i := 0; i < len(states); i++ {
		for class := range targets {
			to, ok := x.step(states[i], class)
			id, seen := ids[to]
			if !ok {
				id = -1
			} else if !seen {
				id, states = int32(len(states)), append(states, to)
				ids[to] = id
			}
			targets[class] = id
		}
		edges := x.group(targets, chars, spell, work)
		m.edges, m.accepts = append(m.edges, edges), append(m.accepts, x.accepts(states[i]))
		if len(states) > maxMachineStates || !work.spend(16+len(targets)+8*len(edges)) {
			return nil
		}
	}
	switch {
	case !m.measure(length.least, work):
		return nil
	case !m.canEnd(0, 0, length):
		return nothing
	}
	return &Expr{kind: machineKind, machine: m, min: length.least, max: length.most}
}

// group makes one edge of all the classes that lead to one state. It uses up targets.
func (x explorer[S]) group(targets []int32, chars map[string]*Expr, spell func(runeSet) *Expr, work *budget) (edges []edge) {
	key := make([]byte, len(targets))
	for _, to := range targets {
		if to < 0 || !work.spend(len(targets)/16) {
			continue
		}
		clear(key)
		for class := range targets {
			if targets[class] == to {
				key[class], targets[class] = 1, -1
			}
		}
		if chars[string(key)] == nil {
			var sets []runeSet
			for class, in := range key {
				if in == 1 {
					sets = append(sets, x.classes[class])
				}
			}
			set := union(sets)
			chars[string(key)] = spell(set)
			work.spend(200 + 64*len(set))
		}
		edges = append(edges, edge{chars[string(key)], to})
	}
	return slices.Clip(edges)
}

// measure fills in shortest up to least, and reports whether there was budget for it.
func (m *machine) measure(least int, work *budget) bool {
	sources, row, edges := make([][]int32, len(m.edges)), make([]int32, len(m.edges)), 0
	var queue []int32
	for s, out := range m.edges {
		for _, e := range out {
			sources[e.to], edges = append(sources[e.to], int32(s)), edges+1
		}
		if row[s] = Unbounded; m.accepts[s] {
			row[s], queue = 0, append(queue, int32(s))
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, s := range sources[queue[0]] {
			if row[s] == Unbounded {
				row[s], queue = row[queue[0]]+1, append(queue, s)
			}
		}
	}
	for m.shortest = [][]int32{row}; len(m.shortest) <= least; {
		if !work.spend(16 + 2*len(row) + edges) {
			return false
		}
		next := slices.Repeat([]int32{Unbounded}, len(row))
		for s, out := range m.edges {
			for _, e := range out {
				if row[e.to] < next[s] {
					next[s] = row[e.to] + 1
				}
			}
		}
		row, m.shortest = next, append(m.shortest, next)
	}
	return true
}

// canEnd reports whether a text that has reached a state in count characters can end with the given length.
func (m *machine) canEnd(state int32, count int, length span) bool {
	more := m.shortest[max(length.least-count, 0)][state]
	return more != Unbounded && int(more) <= length.most-count
}

// gatherMachine reads a position's n as a count of characters and a state.
func (a *automaton) gatherMachine(f *frame) {
	e, m := f.expr, f.expr.machine
	count, state := f.n/len(m.edges), f.n%len(m.edges)
	if m.accepts[state] && count >= e.min {
		a.gather(f.next)
	}
	if e.max-count >= maxPlainRunes && slices.Contains(m.plain, state) {
		a.found.plain = maxPlainRunes
	}
	if count++; e.max == Unbounded {
		count = min(count, e.min)
	}
	for _, edge := range m.edges[state] {
		if m.canEnd(edge.to, count, span{e.min, e.max}) {
			a.gather(a.frame(edge.char, 0, a.frame(e, count*len(m.edges)+int(edge.to), f.next)))
		}
	}
}
