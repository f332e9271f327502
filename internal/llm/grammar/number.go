package grammar

import (
	"math/big"
	"strings"
)

const (
	// places is how many digits a bounded number may have after its point.
	places = 9
	// maxBoundedDigits is how many it may have before.
	maxBoundedDigits = 40
)

func (set ruleSet) inBounds(x *big.Rat) bool {
	for _, r := range set {
		for side, bounds := range map[int][]bound{-1: r.lower, 1: r.upper} {
			for _, b := range bounds {
				if order := x.Cmp(b.limit); order == side || order == 0 && b.exclusive {
					return false
				}
			}
		}
	}
	return true
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

// most is the greatest multiple of 1/scale that is within an upper bound, times scale.
func (b bound) most(scale *big.Int) *big.Int {
	n, remainder := new(big.Int).DivMod(new(big.Int).Mul(b.limit.Num(), scale), b.limit.Denom(), new(big.Int))
	if b.exclusive && remainder.Sign() == 0 {
		n.Sub(n, big.NewInt(1))
	}
	return n
}

func negative(n *big.Int) *big.Int { return new(big.Int).Neg(n) }

func lesser(a, b *big.Int) *big.Int {
	if a.Cmp(b) < 0 {
		return a
	}
	return b
}

// number is a number within set's bounds. One that has any is written without an exponent.
func (c *compiler) number(set ruleSet, integer bool) *Expr {
	free, fraction := anyNumber, places
	if integer {
		free, fraction = anyInteger, 0
	}
	// In units of the last place, the number is from -below to above.
	scale, reach := powerOfTen(fraction), powerOfTen(maxBoundedDigits+fraction)
	below, above, bounded := reach, reach, false
	for _, r := range set {
		for _, b := range r.upper {
			above, bounded = lesser(above, b.most(scale)), true
		}
		for _, b := range r.lower {
			below, bounded = lesser(below, bound{new(big.Rat).Neg(b.limit), b.exclusive}.most(scale)), true
		}
	}
	if !bounded {
		return free
	}
	c.spend(20)
	// A side without a bound stops at the usual number of digits, if the other side leaves room.
	usual := new(big.Int).Sub(powerOfTen(maxDigits+fraction), big.NewInt(1))
	if above == reach && negative(below).Cmp(usual) <= 0 {
		above = usual
	}
	if below == reach && negative(above).Cmp(usual) <= 0 {
		below = usual
	}
	return Choice(
		magnitudes(negative(lesser(below, big.NewInt(0))), above, fraction),
		Sequence(Text("-"), magnitudes(negative(lesser(above, big.NewInt(-1))), below, fraction)),
	)
}

// magnitudes is the numbers from lo to hi, which are in units of the last of fraction places.
func magnitudes(lo, hi *big.Int, fraction int) *Expr {
	e := Choice()
	if lo.Cmp(hi) > 0 {
		return e
	}
	padded := func(n *big.Int) string {
		return strings.Repeat("0", max(0, fraction+1-len(n.String()))) + n.String()
	}
	first, last := padded(lo), padded(hi)
	d := digitRanges{fraction, map[[2]string]*Expr{}}
	for n := len(first); n <= len(last); n++ {
		from, to := "1"+strings.Repeat("0", n-1), strings.Repeat("9", n)
		if n == len(first) {
			from = first
		}
		if n == len(last) {
			to = last
		}
		e.parts = append(e.parts, d.between(from, to))
	}
	return e
}

type digitRanges struct {
	fraction int
	done     map[[2]string]*Expr
}

// between is the last digits of a number, from lo to hi, which are of one length.
func (d digitRanges) between(lo, hi string) *Expr {
	if lo == "" {
		return empty
	}
	if e := d.done[[2]string{lo, hi}]; e != nil {
		return e
	}
	zeros, nines := strings.Repeat("0", len(lo)-1), strings.Repeat("9", len(lo)-1)
	next := Choice()
	add := func(from, to byte, lo, hi string) {
		if from <= to {
			next.parts = append(next.parts, Sequence(OneOf(digits[from-'0':to-'0'+1]), d.between(lo, hi)))
		}
	}
	if lo[0] == hi[0] {
		add(lo[0], lo[0], lo[1:], hi[1:])
	} else {
		add(lo[0], lo[0], lo[1:], nines)
		add(lo[0]+1, hi[0]-1, zeros, nines)
		add(hi[0], hi[0], zeros, hi[1:])
	}
	e := next
	if len(lo) == d.fraction {
		e = Sequence(Text("."), e)
	}
	if len(lo) <= d.fraction && lo == "0"+zeros {
		e = Optional(e)
	}
	d.done[[2]string{lo, hi}] = e
	return e
}
