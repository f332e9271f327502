package grammar

import (
	"cmp"
	"fmt"
)

const (
	maxModulus = 4096 // each remainder takes a state
	farDigits  = 9
)

// number is a number within set's bounds, and a multiple of its step.
func (c *compiler) number(set ruleSet, integer bool) *Expr {
	var lower, upper []bound
	var step decimal
	for _, r := range set {
		lower, upper = append(lower, r.lower...), append(upper, r.upper...)
		if r.multiple != nil && r.multiple.compare(step) > 0 {
			step = *r.multiple
		}
	}
	free := anyNumber
	if integer {
		free = anyInteger
	}
	if lower == nil && upper == nil && step.sign == 0 || !c.spend(2) {
		return free
	}
	mirrored := func(bounds []bound) (opposite []bound) {
		for _, b := range bounds {
			b.limit.sign = -b.limit.sign
			opposite = append(opposite, b)
		}
		return opposite
	}
	positive := c.magnitudes(newRange(bound{}, lower, upper, integer), step)
	negative := c.magnitudes(newRange(bound{exclusive: true}, mirrored(upper), mirrored(lower), integer), step)
	if positive == nil || negative == nil {
		return free
	}
	return Choice(positive, Sequence(minus, negative))
}

// numberRange is what is asked of a number without its sign.
type numberRange struct {
	lo, hi           bound
	bounded, integer bool // bounded says whether hi applies
	// The number times 10^places is a multiple of modulus, unless that is 0.
	modulus, places int
	longest         int // in characters
}

func newRange(zero bound, lower, upper []bound, integer bool) numberRange {
	r := numberRange{lo: zero, integer: integer, longest: maxDigits}
	for _, b := range lower {
		if !b.admits(r.lo.limit, 1) {
			r.lo = b
		}
	}
	for _, b := range upper {
		if !r.bounded || !b.admits(r.hi.limit, -1) {
			r.hi, r.bounded = b, true
		}
	}
	return r
}

// magnitudes holds the step if it can, and else only the range. It is nil if it can hold neither.
func (c *compiler) magnitudes(r numberRange, step decimal) *Expr {
	if r.bounded && r.hi.limit.sign < 0 {
		return nothing
	}
	if step.sign > 0 {
		stepped := r
		stepped.places = max(-step.scale(), 0)
		step.order += stepped.places
		stepped.modulus = step.clamped()
		// Each digit of a bound multiplies the states, and a far one is seldom what a model breaks.
		if stepped.bounded && stepped.hi.limit.order*stepped.modulus > maxModulus && stepped.hi.limit.order > farDigits {
			if stepped.bounded, stepped.hi = false, (bound{}); r.integer {
				stepped.longest = min(r.hi.limit.order, maxDigits)
			}
		}
		if stepped.modulus <= maxModulus {
			if e := c.magnitudes(stepped, decimal{}); e != nil {
				return e
			}
		}
	}
	key := fmt.Sprint(r)
	e, done := c.scalars[key]
	if !done {
		e = c.withBudget(func(work *budget) *Expr {
			return explorer[numberState]{classes: numberClasses, step: r.step, accepts: r.accepts}.explore(span{0, r.longest}, c.speller.class, work)
		})
		c.scalars[key] = e
	}
	return e
}

// The classes of a number's characters, after the ten digits.
const (
	pointClass = 10 + iota
	exponentClass
	plusClass
	minusClass
)

var numberClasses = func() (classes []runeSet) {
	for _, r := range digits {
		classes = append(classes, runeSet{r, r})
	}
	return append(classes, runeSet{'.', '.'}, runeSet{'E', 'E', 'e', 'e'}, runeSet{'+', '+'}, runeSet{'-', '-'})
}()

type numberPhase uint8

const (
	atStart numberPhase = iota
	afterZero
	inWhole
	afterPoint
	inFraction
	afterE
	inExponent
)

// numberState is as much of a number's text as decides whether it is in a range.
type numberState struct {
	phase   numberPhase
	nonzero bool
	// scientific is set if an exponent may follow.
	scientific bool
	order      int16 // as a decimal's, and clamped once it is beyond both bounds
	lo, hi     comparison

	remainder, places int32

	exponentSign, exponentDigits int8
	exponent                     int16
}

// comparison is how significant digits compare with a bound's, of which matched have been equal.
type comparison struct {
	order   int8
	matched int16
}

func (c comparison) next(digit int, limit decimal) comparison {
	if c.order != 0 || limit.sign == 0 {
		return c
	}
	want := 0
	if int(c.matched) < len(limit.digits) {
		want = int(limit.digits[c.matched] - '0')
		c.matched++
	}
	if digit != want {
		return comparison{order: int8(cmp.Compare(digit, want))}
	}
	return c
}

// ended is c when no more digits come.
func (c comparison) ended(limit decimal) comparison {
	if c.order == 0 && int(c.matched) < len(limit.digits) {
		return comparison{order: -1}
	}
	return c
}

func (r numberRange) step(s numberState, class int) (numberState, bool) {
	ok := false
	switch {
	case class < pointClass && s.phase >= afterE:
		reach := max(r.lo.limit.order, -r.lo.limit.order, r.hi.limit.order, -r.hi.limit.order) + 2
		s.exponent, s.exponentSign = int16(min(int(s.exponent)*10+class, reach)), cmp.Or(s.exponentSign, 1)
		s.phase, s.exponentDigits = inExponent, s.exponentDigits+1
		ok = s.exponentDigits <= maxExponentDigits
	case class < pointClass && s.phase != afterZero:
		return r.digit(s, class)
	case class == pointClass:
		ok = !r.integer && (s.phase == afterZero || s.phase == inWhole)
		s.phase = afterPoint
	case class == exponentClass:
		ok = s.scientific && (s.phase == inWhole || s.phase == inFraction)
		s.phase, s.lo, s.hi = afterE, s.lo.ended(r.lo.limit), s.hi.ended(r.hi.limit)
	case class >= plusClass:
		ok = s.phase == afterE && s.exponentSign == 0
		if s.exponentSign = 1; class == minusClass {
			s.exponentSign = -1
		}
	}
	return s, ok
}

func (r numberRange) digit(s numberState, digit int) (numberState, bool) {
	lo, hi := r.lo.limit, r.hi.limit
	switch {
	case s.phase == atStart && digit == 0:
		s.phase = afterZero
	case s.phase <= inWhole:
		// An exponent never opens a first digit that is too large without it, or
		// a model that meant 8 of a range up to 1 would be led on to 8e-5.
		s.scientific = s.phase == atStart && !r.integer && r.modulus == 0 &&
			(!r.bounded || decimal{1, digits[digit : digit+1], 1}.compare(hi) <= 0)
		s.phase, s.order = inWhole, int16(min(int(s.order)+1, max(lo.order, hi.order, 1)+1))
		if s.order > maxDigits || r.bounded && int(s.order) > hi.order {
			return s, false
		}
	case !s.nonzero && digit == 0:
		s.phase, s.order = inFraction, int16(max(int(s.order)-1, min(lo.order, hi.order, 0)-1, -maxDigits))
	default:
		s.phase = inFraction
	}
	if s.nonzero = s.nonzero || digit != 0; s.nonzero {
		s.lo, s.hi = s.lo.next(digit, lo), s.hi.next(digit, hi)
	}
	return r.divide(s, digit)
}

func (r numberRange) divide(s numberState, digit int) (numberState, bool) {
	if r.modulus == 0 {
		return s, true
	}
	if s.phase == inFraction {
		if int(s.places) == r.places {
			return s, digit == 0
		}
		s.places++
	}
	s.remainder = int32((int(s.remainder)*10 + digit) % r.modulus)
	return s, true
}

func (r numberRange) accepts(s numberState) bool {
	if s.phase == atStart || s.phase == afterPoint || s.phase == afterE {
		return false
	}
	for ; s.remainder != 0; s.places++ {
		if int(s.places) == r.places {
			return false
		}
		s.remainder = s.remainder * 10 % int32(r.modulus)
	}
	return s.within(r.lo, s.lo, 1) && (!r.bounded || s.within(r.hi, s.hi, -1))
}

func (s numberState) within(b bound, c comparison, side int) bool {
	order := 1
	switch {
	case !s.nonzero:
		order = -b.limit.sign
	case b.limit.sign != 0:
		order = cmp.Or(
			cmp.Compare(int(s.order)+int(s.exponentSign)*int(s.exponent), b.limit.order),
			int(c.ended(b.limit).order),
		)
	}
	return order == side || order == 0 && !b.exclusive
}
