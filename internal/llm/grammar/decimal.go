package grammar

import (
	"cmp"
	"math/big"
	"strconv"
	"strings"
)

// decimal is a JSON number, held exactly: sign × 0.digits × 10^order.
// Equal numbers are equal structs, and an exponent costs no memory.
type decimal struct {
	sign   int
	digits string // with no zero at either end
	order  int
}

func parseDecimal(text string) decimal {
	mantissa, exponent, _ := strings.Cut(strings.ToLower(text), "e")
	mantissa, isNegative := strings.CutPrefix(mantissa, "-")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	significant := strings.TrimLeft(whole+fraction, "0")
	if significant == "" {
		return decimal{}
	}
	shift, _ := strconv.ParseInt(exponent, 10, 30) // none gives 0, and a huge one is clamped
	d := decimal{1, strings.TrimRight(significant, "0"), len(significant) - len(fraction) + int(shift)}
	if isNegative {
		d.sign = -1
	}
	return d
}

func (d decimal) compare(e decimal) int {
	if d.sign != e.sign {
		return cmp.Compare(d.sign, e.sign)
	}
	return d.sign * cmp.Or(cmp.Compare(d.order, e.order), strings.Compare(d.digits, e.digits))
}

// scale is the power of ten of the last digit.
func (d decimal) scale() int { return d.order - len(d.digits) }

func (d decimal) isMultipleOf(step decimal) bool {
	if d.sign == 0 || d.scale() < step.scale() {
		return d.sign == 0
	}
	n, _ := new(big.Int).SetString(d.digits, 10)
	m, _ := new(big.Int).SetString(step.digits, 10)
	n.Mul(n, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(d.scale()-step.scale())), m))
	return n.Mod(n, m).Sign() == 0
}

// clamped is a whole number that is not negative, or Unbounded if it is more.
func (d decimal) clamped() int {
	if d.order > len("999999999") {
		return Unbounded
	}
	n, _ := strconv.Atoi(d.digits + strings.Repeat("0", d.scale())) // zero has no digits, and gives 0
	return n
}
