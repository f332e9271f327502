package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
)

const (
	tileRows     = 16
	quarters     = 4  // vectors across a tile, with four rows in each
	spanLen      = 32 // values; the unit in which activations are laid out
	stepsPerSpan = 8  // a step is the four values that one lane multiplies at once
	wideSpans    = 8
)

// blockType describes a quantised type. A packed block is its scale, its groups'
// scales, and its spans.
type blockType struct {
	name       string
	scaleBytes int // 1 for an exponent, 2 for an F16, 4 for an F16 and a shift
	bits       int // of a value
	midpoint   int // the value that means 0
	levels     []int8

	// Blocks of 256 have integer scales for groups. Those with a shift have minimums too.
	groups, groupBytes int
	// Each of these is four groups' bytes. A piece's word is an offset in the block.
	scales, mins   [][]layout.Piece
	scalesMidpoint byte

	// Where ggml's block differs from the packed one.
	scaleAt, groupsAt int
	hasFifthBits      bool

	// unpacked is set for the forms that decoders give, whose scale is an F32.
	unpacked bool
	// expanded is set for the form that a type has in a panel: F32 scale and shift,
	// 32-bit scales and 16-bit minimums for groups, and signed bytes for values.
	expanded bool
}

var (
	nonLinearLevels = []int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
	fp4Levels       = []int8{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}
)

var blockTypes = []blockType{
	{name: "Q4_0", scaleBytes: 2, bits: 4, midpoint: 8},
	{name: "Q4_1", scaleBytes: 4, bits: 4},
	{name: "Q5_0", scaleBytes: 2, bits: 5, midpoint: 16, hasFifthBits: true},
	{name: "Q5_1", scaleBytes: 4, bits: 5, hasFifthBits: true},
	{name: "Q8_0", scaleBytes: 2, bits: 8},
	{name: "IQ4_NL", scaleBytes: 2, bits: 4, levels: nonLinearLevels},
	{name: "MXFP4", scaleBytes: 1, bits: 4, levels: fp4Levels},

	{name: "Q2_K", scaleBytes: 4, bits: 2, groups: 16, groupBytes: 16, scaleAt: 80,
		scales: fourBitGroups(0), mins: fourBitGroups(1)},
	{name: "Q3_K", scaleBytes: 2, bits: 3, midpoint: 4, groups: 16, groupBytes: 12, scaleAt: 108, groupsAt: 96,
		scales: scalesQ3K(), scalesMidpoint: 32},
	{name: "Q4_K", scaleBytes: 4, bits: 4, groups: 8, groupBytes: 12, groupsAt: 4,
		scales: sixBitGroups(0), mins: sixBitGroups(1)},
	{name: "Q5_K", scaleBytes: 4, bits: 5, groups: 8, groupBytes: 12, groupsAt: 4,
		scales: sixBitGroups(0), mins: sixBitGroups(1)},
	{name: "Q6_K", scaleBytes: 2, bits: 6, midpoint: 32, groups: 16, groupBytes: 16, scaleAt: 208, groupsAt: 192,
		scales: [][]layout.Piece{{whole(2)}, {whole(6)}, {whole(10)}, {whole(14)}}},
	{name: "IQ4_XS", scaleBytes: 2, bits: 4, levels: nonLinearLevels, groups: 8, groupBytes: 6},

	{name: "Unpacked32", unpacked: true, scaleBytes: 4, bits: 8},
	{name: "Unpacked256", unpacked: true, scaleBytes: 4, bits: 8, groups: 16, groupBytes: 16,
		scales: [][]layout.Piece{{whole(4)}, {whole(8)}, {whole(12)}, {whole(16)}}},
}

func whole(word int) layout.Piece { return layout.Piece{Word: word, Mask: 0xff} }
func nibble(word, which int) layout.Piece {
	return layout.Piece{Word: word, Shift: -4 * which, Mask: 0x0f}
}

// fourBitGroups finds the scales (0) or minimums (1) of Q2_K.
func fourBitGroups(which int) [][]layout.Piece {
	return [][]layout.Piece{{nibble(4, which)}, {nibble(8, which)}, {nibble(12, which)}, {nibble(16, which)}}
}

// sixBitGroups finds the scales (0) or minimums (1) of Q4_K and Q5_K.
func sixBitGroups(which int) [][]layout.Piece {
	first := 4 + 4*which
	return [][]layout.Piece{{{Word: first, Mask: 0x3f}}, {nibble(12, which), {Word: first, Shift: -2, Mask: 0x30}}}
}

func scalesQ3K() (fours [][]layout.Piece) {
	for i := range 4 {
		fours = append(fours, []layout.Piece{nibble(2+i%2*4, i/2), {Word: 10, Shift: 4 - 2*i, Mask: 0x30}})
	}
	return fours
}

func (t blockType) isWide() bool { return t.groups > 0 }

// hasShift is set if a second number follows the scale: an offset, or the scale of the minimums.
func (t blockType) hasShift() bool {
	if t.expanded {
		return t.scaleBytes == 8
	}
	return t.scaleBytes == 4 && !t.unpacked
}

func (t blockType) spans() int {
	if t.isWide() {
		return wideSpans
	}
	return 1
}

func (t blockType) headerBytes() int { return t.scaleBytes + t.groupBytes }
func (t blockType) spanBytes() int   { return spanLen * t.bits / 8 }
func (t blockType) bytes() int       { return t.headerBytes() + t.spans()*t.spanBytes() }

// inPanel is the type of t's blocks once they are expanded. Several types share one.
func (t blockType) inPanel() blockType {
	e := blockType{name: "Narrow", scaleBytes: 4, bits: 8, groups: t.groups, groupBytes: 4 * t.groups, expanded: true}
	if t.isWide() {
		e.name = fmt.Sprint("Groups", t.groups)
	}
	if t.hasShift() {
		e.name, e.scaleBytes, e.groupBytes = e.name+"Shifted", 8, 6*t.groups
	}
	return e
}

// runs cuts a span's steps into those that share a scale, in an order that is
// soon done with each word.
func (t blockType) runs() [][]int {
	if t.groups == 2*wideSpans {
		return [][]int{{0, 1, 2, 3}, {4, 5, 6, 7}}
	}
	return [][]int{{0, 4, 1, 5, 2, 6, 3, 7}}
}

// stepsPerHalf is how many products with activations surely fit a sum of 16 bits.
func (t blockType) stepsPerHalf() int {
	peak := 1<<t.bits - 1
	switch {
	case t.bits == 8:
		peak = 128
	case t.levels != nil:
		peak = -int(slices.Min(t.levels))
	}
	return math.MaxInt16 / (127 * peak)
}

// pieces are the parts of a span's words that make up the values of a step.
func (t blockType) pieces(step int) []layout.Piece { return layout.Step(t.bits, step) }
