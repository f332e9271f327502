package grammar

// An Expr of membersKind is the inside of an object, or of an array of unique
// items: from min to max of its parts, and at least one, with commas between. A
// part comes once at most unless it is repeatable, and those stand last.
//
// A position holds the set of parts that have come, so only the orders that a
// model really writes ever become states.

const memberSteps = 4

// A position's n is phases times the number of members so far, plus one of these.
const (
	afterMember = iota
	beforeMember
	// Names share their opening quote, so white space before it does not multiply their threads.
	afterQuote
	phases
)

// memberSet has a bit for each part. It is a string so that it can be in a map's key.
type memberSet string

func (s memberSet) has(i int) bool { return i/8 < len(s) && s[i/8]>>(i%8)&1 != 0 }

func (s memberSet) with(from, to int) memberSet {
	bits := make([]byte, max(len(s), to/8+1))
	copy(bits, s)
	for i := from; i <= to; i++ {
		bits[i/8] |= 1 << (i % 8)
	}
	return memberSet(bits)
}

func (c *compiler) enclosedMembers(list *Expr, isObject bool) *Expr {
	list.comma, list.keyed = c.comma(), isObject && c.quotesAsJSON()
	required := 0
	for _, part := range list.parts {
		if part.required {
			required++
		}
	}
	list.min = max(list.min, required)
	if list.min > list.max {
		return nothing
	}
	mayBeEmpty, inside := list.min == 0, list
	if list.min = max(list.min, 1); list.max == 0 {
		inside = nothing
	}
	if isObject {
		return c.enclosed(openObject, inside, closeObject, mayBeEmpty)
	}
	return c.enclosed(openArray, inside, closeArray, mayBeEmpty)
}

// available returns the parts that may come next and still let the list end
// well, and how many required ones are yet to come.
func (e *Expr) available(count int, seen memberSet) (parts []int, missing int) {
	for i, part := range e.parts {
		if part.required && !seen.has(i) {
			missing++
		}
	}
	endless := e.parts[len(e.parts)-1].repeatable
	for i, part := range e.parts {
		if seen.has(i) && !part.repeatable {
			continue
		}
		if e.ordered && !endless && count+len(e.parts)-i < e.min {
			break
		}
		if part.required || count+missing < e.max {
			parts = append(parts, i)
		}
		if e.ordered && part.required {
			break
		}
	}
	return parts, missing
}

func (a *automaton) gatherMembers(f *frame) {
	e, count, phase := f.expr, f.n/phases, f.n%phases
	at := func(count, phase int, seen memberSet) *frame {
		return a.intern(position{e, count*phases + phase, seen, f.next})
	}
	parts, missing := e.available(count, f.seen)
	a.work += len(e.parts) / 32
	if phase == afterMember && count > 0 {
		if missing == 0 && count >= e.min {
			a.gather(f.next)
		}
		if len(parts) > 0 {
			a.gather(a.frame(e.comma, 0, at(count, beforeMember, f.seen)))
		}
		return
	}
	after := count + 1
	if e.max == Unbounded {
		after = min(after, e.min)
	}
	for _, i := range parts {
		part, seen := e.parts[i], f.seen
		switch quoted := e.keyed && !part.repeatable; {
		case quoted && phase != afterQuote:
			a.gather(a.frame(quote, 0, at(count, afterQuote, seen)))
			continue
		case !quoted && phase == afterQuote:
			continue
		case e.ordered:
			seen = seen.with(0, i)
		case !part.repeatable:
			seen = seen.with(i, i)
		}
		a.gather(a.frame(part, 0, at(after, afterMember, seen)))
	}
}
