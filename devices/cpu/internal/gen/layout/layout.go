// Package layout tells the generators where a weight's bits lie in a block. It is
// the twin of layout.go in package matmul, which explains it.
package layout

import "strings"

// TypeConstant is how package matmul spells a type. The forms that decoders give
// are its own constants.
func TypeConstant(name string) string {
	if strings.HasPrefix(name, "Unpacked") {
		return strings.ToLower(name)
	}
	return "graph." + name
}

// Place is a bit of each byte of a word.
type Place struct{ Word, Bit int }

// Coding finds one bit of the four values of a step in a packed span.
type Coding func(step, bit int) Place

// packed holds the coding for each width of a value.
var packed = map[int]Coding{2: twoBits, 3: threeBits, 4: fourBits, 5: fiveBits, 6: sixBits, 8: eightBits}

// Plain finds that bit in ggml's block, for the types whose spans share words there.
var Plain = map[string]func(span, step, bit int) Place{
	"Q2_K": plainQ2K, "Q3_K": plainQ3K, "Q4_K": plainQ4K, "Q5_K": plainQ5K, "Q6_K": plainQ6K,
}

func twoBits(step, bit int) Place   { return Place{step / 4, step%4*2 + bit} }
func fourBits(step, bit int) Place  { return Place{step % 4, step/4*4 + bit} }
func eightBits(step, bit int) Place { return Place{step, bit} }

func threeBits(step, bit int) Place {
	half, n := step/4, step%4
	switch {
	case n < 2:
		return Place{2 * half, 3*n + bit}
	case n == 2:
		return Place{1, 3*half + bit}
	case bit < 2:
		return Place{2 * half, 6 + bit}
	}
	return Place{1, 6 + half}
}

func fiveBits(step, bit int) Place {
	if bit == 4 {
		return Place{0, step}
	}
	return Place{1 + step%4, step/4*4 + bit}
}

func sixBits(step, bit int) Place {
	if step%4 == 3 {
		return Place{step/4*3 + bit/2, 6 + bit%2}
	}
	return Place{step/4*3 + step%4, bit}
}

func plainQ2K(span, step, bit int) Place { return Place{4 + span/4*8 + step, span%4*2 + bit} }
func plainQ4K(span, step, bit int) Place { return Place{4 + span/2*8 + step, span%2*4 + bit} }

func plainQ3K(span, step, bit int) Place {
	if bit == 2 {
		return Place{step, span}
	}
	return Place{8 + span/4*8 + step, span%4*2 + bit}
}

func plainQ5K(span, step, bit int) Place {
	if bit == 4 {
		return Place{4 + step, span}
	}
	return Place{12 + span/2*8 + step, span%2*4 + bit}
}

func plainQ6K(span, step, bit int) Place {
	if bit >= 4 {
		return Place{32 + span/4*8 + step, span%4*2 + bit - 4}
	}
	return Place{span/4*16 + span%2*8 + step, span%4/2*4 + bit}
}

// Piece is some bits of a word: shifted left, then masked in each byte.
type Piece struct {
	Word, Shift int
	Mask        byte
}

// Step lists the parts of a packed span's words that make up the values of a step.
func Step(bits, step int) (pieces []Piece) {
	for bit := range bits {
		pieces = gather(pieces, packed[bits](step, bit), bit)
	}
	return pieces
}

// Recode lists, for each word of a packed block's spans, the parts of ggml's
// words that make it up. The type must be in [Plain].
func Recode(typeName string, bits int) [][]Piece {
	const spans, steps = 8, 8
	words := make([][]Piece, spans*bits)
	for n := range spans * steps * bits {
		span, step, bit := n/bits/steps, n/bits%steps, n%bits
		to := packed[bits](step, bit)
		word := span*bits + to.Word
		words[word] = gather(words[word], Plain[typeName](span, step, bit), to.Bit)
	}
	return words
}

// gather adds a bit to the pieces that make up a word.
func gather(pieces []Piece, from Place, toBit int) []Piece {
	for i, p := range pieces {
		if p.Word == from.Word && p.Shift == toBit-from.Bit {
			pieces[i].Mask |= 1 << toBit
			return pieces
		}
	}
	return append(pieces, Piece{from.Word, toBit - from.Bit, 1 << toBit})
}
