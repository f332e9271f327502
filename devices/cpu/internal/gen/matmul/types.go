package main

import (
	op "github.com/mmcloughlin/avo/operand"

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
)

const (
	spanLen      = 32 // values; the unit in which activations are laid out
	stepLen      = 4  // values that one lane multiplies at once
	stepsPerSpan = spanLen / stepLen
)

// blockType describes a quantised type to the kernel skeleton. A packed block
// is its scale, its groups' scales, and its spans.
type blockType struct {
	name       string
	spans      int
	scaleBytes int // 1 for an exponent, 2 for an F16, 4 for an F16 and a shift
	groupBytes int
	// unpacked is set for the forms that decoders give, whose scale is an F32.
	unpacked bool

	bits   int    // of a value
	levels []int8 // if set, a value picks one of these
	// midpoint is what makes the bytes that a dot product takes unsigned.
	midpoint byte
	// signed values span a byte. A dot product takes them plus 128. Without one,
	// their signs move to the activations, and each step is widened on its own.
	signed bool
	// runs cuts a span into sums. narrowRuns replaces it where there is no dot product.
	runs, narrowRuns []run

	// Blocks of 256 have integer scales for groups, and may have integer minimums.
	// These functions return them as bytes, four groups to a vector.
	groupsPerSpan          int
	groupScales, groupMins func(f fields) []op.Op
	unsignedScales         bool

	// Where ggml's block differs from the packed one.
	scaleAt, groupsAt int
	hasFifthBits      bool
}

// run is some steps whose products are summed before they are scaled.
type run struct {
	steps []int
	group int // of the span
	// The sum starts from the pair of 16-bit numbers at this offset in the span of
	// activations, unless it is 0. That takes the centre off unsigned values. A
	// 16-bit sum may wrap on the way, as long as the centred result fits.
	centreAt    int
	centreShift int  // divides the pair by a power of two
	centreTimes int  // multiplies it, for 32-bit sums
	bothCentres bool // a run of a whole wide span adds the pair that follows
}

var (
	inOrder     = []int{0, 1, 2, 3, 4, 5, 6, 7}
	nibbleOrder = []int{0, 4, 1, 5, 2, 6, 3, 7} // reads each line once

	nibbleSpan   = []run{{steps: nibbleOrder}}
	nibbleHalves = []run{{steps: nibbleOrder[:4]}, {steps: nibbleOrder[4:]}}

	centredSpan = []run{{steps: inOrder, centreAt: layout.WideCentre32At, centreTimes: 4, bothCentres: true}}

	nonLinearLevels = []int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
	fp4LevelsPlus16 = []int8{16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4}
)

var blockTypes = []blockType{
	{name: "Q4_0", spans: 1, scaleBytes: 2, bits: 4, midpoint: 8,
		runs: []run{{steps: nibbleOrder, centreAt: layout.NarrowCentre8At}}},
	{name: "Q4_1", spans: 1, scaleBytes: 4, bits: 4, runs: nibbleSpan},
	{name: "Q5_0", spans: 1, scaleBytes: 2, bits: 5, midpoint: 16, hasFifthBits: true,
		runs: []run{{steps: nibbleOrder, centreAt: layout.NarrowCentre16At}}},
	{name: "Q5_1", spans: 1, scaleBytes: 4, bits: 5, hasFifthBits: true,
		runs: nibbleSpan, narrowRuns: nibbleHalves},
	{name: "Q8_0", spans: 1, scaleBytes: 2, bits: 8, midpoint: 128, signed: true,
		runs: []run{{steps: inOrder, centreAt: layout.NarrowCentre8At, centreTimes: 16}}, narrowRuns: []run{{steps: inOrder}}},
	{name: "IQ4_NL", spans: 1, scaleBytes: 2, bits: 4, midpoint: 128, levels: nonLinearLevels, signed: true,
		runs: []run{{steps: nibbleOrder, centreAt: layout.NarrowCentre8At, centreTimes: 16}}, narrowRuns: nibbleSpan},
	{name: "MXFP4", spans: 1, scaleBytes: 1, bits: 4, midpoint: 16, levels: fp4LevelsPlus16,
		runs: []run{{steps: nibbleOrder, centreAt: layout.NarrowCentre16At}}},

	{name: "Q2_K", spans: 8, scaleBytes: 4, groupBytes: 16, bits: 2,
		runs:          []run{{steps: inOrder[:4]}, {steps: inOrder[4:], group: 1}},
		groupsPerSpan: 2, groupScales: fourBitGroups(0), groupMins: fourBitGroups(1), unsignedScales: true,
		scaleAt: 80},
	{name: "Q3_K", spans: 8, scaleBytes: 2, groupBytes: 12, bits: 3, midpoint: 4,
		runs:          centredHalves(run{centreShift: 3}, 1),
		groupsPerSpan: 2, groupScales: scalesQ3K,
		scaleAt: 108, groupsAt: 96},
	{name: "Q4_K", spans: 8, scaleBytes: 4, groupBytes: 12, bits: 4, runs: nibbleSpan,
		groupsPerSpan: 1, groupScales: sixBitGroups(0), groupMins: sixBitGroups(1), unsignedScales: true,
		groupsAt: 4},
	{name: "Q5_K", spans: 8, scaleBytes: 4, groupBytes: 12, bits: 5,
		runs: nibbleSpan, narrowRuns: nibbleHalves,
		groupsPerSpan: 1, groupScales: sixBitGroups(0), groupMins: sixBitGroups(1), unsignedScales: true,
		groupsAt: 4},
	{name: "Q6_K", spans: 8, scaleBytes: 2, groupBytes: 16, bits: 6, midpoint: 32,
		runs:          centredHalves(run{}, 1),
		groupsPerSpan: 2, groupScales: byteGroups,
		scaleAt: 208, groupsAt: 192},
	{name: "IQ4_XS", spans: 8, scaleBytes: 2, groupBytes: 6, bits: 4, midpoint: 128, levels: nonLinearLevels, signed: true,
		runs: centredSpan, narrowRuns: nibbleSpan,
		groupsPerSpan: 1, groupScales: scalesIQ4XS},

	{name: "Unpacked32", unpacked: true, spans: 1, scaleBytes: 4, bits: 8, midpoint: 128, signed: true,
		runs: []run{{steps: inOrder, centreAt: layout.NarrowCentre8At, centreTimes: 16}}, narrowRuns: []run{{steps: inOrder}}},
	{name: "Unpacked256", unpacked: true, spans: 8, scaleBytes: 4, groupBytes: 16, bits: 8, midpoint: 128, signed: true,
		runs: centredHalves(run{centreTimes: 4}, 1), narrowRuns: []run{{steps: inOrder[:4]}, {steps: inOrder[4:], group: 1}},
		groupsPerSpan: 2, groupScales: byteGroups},
}

// centredHalves is a run like r for each 16 values of a wide span.
func centredHalves(r run, secondGroup int) []run {
	first, second := r, r
	first.steps, first.centreAt = inOrder[:4], layout.WideCentre32At
	second.steps, second.centreAt, second.group = inOrder[4:], layout.WideCentre32At+4, secondGroup
	return []run{first, second}
}

// hasShift is set if a second F16 follows the scale: an offset, or the scale of groupMins.
func (t blockType) hasShift() bool { return t.scaleBytes == 4 && !t.unpacked }

func (t blockType) headerBytes() int { return t.scaleBytes + t.groupBytes }
func (t blockType) spanBytes() int   { return spanLen * t.bits / 8 }
func (t blockType) bytes() int       { return t.headerBytes() + t.spans*t.spanBytes() }

// minPairs is the number of vectors that hold a block's minimums, two to each.
func (t blockType) minPairs() int {
	if t.groupMins == nil {
		return 0
	}
	return t.spans * t.groupsPerSpan / 2
}

func (t blockType) runsOn(set isa) []run {
	if t.narrowRuns != nil && !set.dotProduct {
		return t.narrowRuns
	}
	return t.runs
}

// pieces are the parts of a span's words that make up the values of a step.
func (t blockType) pieces(step int) []layout.Piece { return layout.Step(t.bits, step) }

// hasWholeValues is set if no value is in several pieces.
func (t blockType) hasWholeValues() bool { return 8%t.bits == 0 }

// directBatch is the most rows for which unpacking again is cheaper than going
// through a panel. Only the figures for AVX2 were measured.
func (t blockType) directBatch(set isa) int {
	switch {
	case set.dotProduct:
		return 8
	case t.hasWholeValues() && t.levels == nil:
		return 28
	}
	return 10
}

// fourBitGroups unpacks the scales (0) or minimums (1) of Q2_K.
func fourBitGroups(which int) func(fields) []op.Op {
	return func(f fields) (fours []op.Op) {
		for at := 4; at < 20; at += 4 {
			fours = append(fours, f.nibble(f.at(at), which))
		}
		return fours
	}
}

func scalesQ3K(f fields) (fours []op.Op) {
	high := f.load(f.at(10))
	for i := range 4 {
		fours = append(fours, f.less32(f.or(f.nibble(f.at(2+i%2*4), i/2), f.field(high, 4-2*i, 0x30))))
	}
	return fours
}

// sixBitGroups unpacks the scales (0) or minimums (1) of Q4_K and Q5_K.
func sixBitGroups(which int) func(fields) []op.Op {
	return func(f fields) []op.Op {
		first := f.load(f.at(4 + 4*which))
		return []op.Op{f.and(first, 0x3f), f.or(f.nibble(f.at(12), which), f.field(first, -2, 0x30))}
	}
}

// byteGroups finds scales that are a byte each.
func byteGroups(f fields) (fours []op.Op) {
	for at := f.scaleBytes; at < f.headerBytes(); at += 4 {
		fours = append(fours, f.at(at))
	}
	return fours
}

func scalesIQ4XS(f fields) (fours []op.Op) {
	low, high := f.load(f.at(4)), f.do(f.VPMOVZXWD, f.narrowAt(2, 2))
	for half := range byte(2) {
		nibbles := f.pick(low, 2*half, zeroByte, 2*half+1, zeroByte)
		nibbles = f.and(f.or(nibbles, f.do(f.VPSLLW, op.U8(4), nibbles)), 0x0f)
		// Each shift by six takes the next two bits to the same place in the next byte.
		pairs := f.pick(high, half, zeroByte, zeroByte, zeroByte)
		pairs = f.or(pairs, f.do(f.VPSLLD, op.U8(6), pairs))
		pairs = f.or(pairs, f.do(f.VPSLLD, op.U8(12), pairs))
		fours = append(fours, f.less32(f.or(nibbles, f.field(pairs, 4, 0x30))))
	}
	return fours
}

func (f fields) less32(x op.Op) op.Op { return f.do(f.VPSUBB, f.constant(32), x) }
