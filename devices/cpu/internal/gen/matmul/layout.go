package main

// This file is the twin of layout.go in package matmul, which explains it.

type place struct{ word, bit int }

// coding finds one bit of the four values of a step.
type coding func(step, bit int) place

func twoBits(step, bit int) place   { return place{step / 4, step%4*2 + bit} }
func fourBits(step, bit int) place  { return place{step % 4, step/4*4 + bit} }
func eightBits(step, bit int) place { return place{step, bit} }

func threeBits(step, bit int) place {
	half, n := step/4, step%4
	switch {
	case n < 2:
		return place{2 * half, 3*n + bit}
	case n == 2:
		return place{1, 3*half + bit}
	case bit < 2:
		return place{2 * half, 6 + bit}
	}
	return place{1, 6 + half}
}

func fiveBits(step, bit int) place {
	if bit == 4 {
		return place{0, step}
	}
	return place{1 + step%4, step/4*4 + bit}
}

func sixBits(step, bit int) place {
	if step%4 == 3 {
		return place{step/4*3 + bit/2, 6 + bit%2}
	}
	return place{step/4*3 + step%4, bit}
}

func plainQ2K(span, step, bit int) place { return place{4 + span/4*8 + step, span%4*2 + bit} }
func plainQ4K(span, step, bit int) place { return place{4 + span/2*8 + step, span%2*4 + bit} }

func plainQ3K(span, step, bit int) place {
	if bit == 2 {
		return place{step, span}
	}
	return place{8 + span/4*8 + step, span%4*2 + bit}
}

func plainQ5K(span, step, bit int) place {
	if bit == 4 {
		return place{4 + step, span}
	}
	return place{12 + span/2*8 + step, span%2*4 + bit}
}

func plainQ6K(span, step, bit int) place {
	if bit >= 4 {
		return place{32 + span/4*8 + step, span%4*2 + bit - 4}
	}
	return place{span/4*16 + span%2*8 + step, span%4/2*4 + bit}
}

// piece is some bits of a word: shifted left, then masked in each byte.
type piece struct {
	word, shift int
	mask        byte
}

// gather adds a bit to the pieces that make up a word.
func gather(pieces []piece, from place, toBit int) []piece {
	for i, p := range pieces {
		if p.word == from.word && p.shift == toBit-from.bit {
			pieces[i].mask |= 1 << toBit
			return pieces
		}
	}
	return append(pieces, piece{from.word, toBit - from.bit, 1 << toBit})
}
