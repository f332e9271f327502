package main

import op "github.com/mmcloughlin/avo/operand"

const (
	spanLen      = 32 // values; the unit in which activations are laid out
	stepLen      = 4  // values that one lane multiplies at once
	stepsPerSpan = spanLen / stepLen
	mostStreams  = 4
)

// blockType describes a quantised type to the kernel skeleton. Offsets are
// those in ggml's block, whose layouts package quant spells out.
type blockType struct {
	name          string
	length, bytes int // of a block
	// A part is the spans after which the layout of the values repeats. The
	// kernels unroll one part.
	spansPerPart int
	masks        []byte // worth a register each

	// values returns the unsigned bytes of one step of a part.
	values func(f fields, step, plane int) op.Op
	// hasFifthBits is set if values uses fiveBits, for which packing has work to do.
	hasFifthBits bool
	// runs cuts a span into sums. narrowRuns replaces it where 16-bit sums would overflow.
	runs, narrowRuns []run

	scaleAt  int  // of the F16 scale
	hasShift bool // a second F16 follows it: an offset, or the scale of groupMins
	// Blocks of 256 have integer scales for groups, and may have integer minimums.
	// These functions return them as bytes, four groups to a vector.
	groupsPerSpan          int
	groupScales, groupMins func(f fields) []op.Op
}

// run is a series of steps whose products are summed before they are scaled.
type run struct {
	first, steps int
	plane        int // passed to values
	// The sum starts from the pair of 16-bit numbers at this offset in the span of
	// activations, unless it is 0. That takes the centre off unsigned values. A
	// 16-bit sum may wrap on the way, as long as the centred result fits.
	centreAt    int
	centreTimes int // multiplies the pair, for 32-bit sums
	times       int // multiplies a 16-bit sum
}

func wholeSpan(centreAt int) []run { return []run{{steps: stepsPerSpan, centreAt: centreAt}} }

var halfSpans = []run{{steps: 4}, {first: 4, steps: 4}}

var blockTypes = []blockType{
	{name: "Q4_0", length: 32, bytes: 18, spansPerPart: 1, masks: []byte{0x0f},
		values: fourBits(2), runs: wholeSpan(narrowCentre8At)},
	{name: "Q4_1", length: 32, bytes: 20, spansPerPart: 1, masks: []byte{0x0f}, hasShift: true,
		values: fourBits(4), runs: wholeSpan(0)},
	{name: "Q5_0", length: 32, bytes: 22, spansPerPart: 1, masks: []byte{0x0f, 0x10},
		values: fiveBits(2), hasFifthBits: true, runs: wholeSpan(narrowCentre16At)},
	{name: "Q5_1", length: 32, bytes: 24, spansPerPart: 1, masks: []byte{0x0f, 0x10}, hasShift: true,
		values: fiveBits(4), hasFifthBits: true, runs: wholeSpan(0), narrowRuns: halfSpans},
	{name: "Q8_0", length: 32, bytes: 34, spansPerPart: 1, masks: []byte{0x0f, 0x08},
		values: eightBits,
		runs:   []run{{steps: stepsPerSpan, plane: wholeBytes, centreAt: narrowCentre8At, centreTimes: 16}},
		narrowRuns: []run{
			{steps: stepsPerSpan, plane: lowNibbles},
			{steps: stepsPerSpan, plane: highNibbles, centreAt: narrowCentre8At, times: 16},
		}},
	{name: "Q4_K", length: 256, bytes: 144, spansPerPart: 2, masks: []byte{0x0f}, hasShift: true,
		values: valuesQ4K, runs: wholeSpan(0),
		groupsPerSpan: 1, groupScales: sixBitGroups(0), groupMins: sixBitGroups(1)},
	{name: "Q5_K", length: 256, bytes: 176, spansPerPart: 2, masks: []byte{0x0f, 0x10}, hasShift: true,
		values: valuesQ5K, runs: wholeSpan(0), narrowRuns: halfSpans,
		groupsPerSpan: 1, groupScales: sixBitGroups(0), groupMins: sixBitGroups(1)},
	{name: "Q6_K", length: 256, bytes: 210, spansPerPart: 4, masks: []byte{0x0f, 0x30}, scaleAt: 208,
		values:        valuesQ6K,
		runs:          []run{{steps: 4, centreAt: wideCentre32At}, {first: 4, steps: 4, centreAt: wideCentre32At + 4}},
		groupsPerSpan: 2, groupScales: scalesQ6K},
}

func (t blockType) spans() int { return t.length / spanLen }

// streams is how many tiles are best read in turn. Turns are whole blocks, so
// long blocks gain less, and those that are not read in order gain nothing.
func (t blockType) streams() int {
	switch {
	case t.scaleAt > 0:
		return 1
	case t.spans() > 1:
		return 2
	}
	return mostStreams
}

func (t blockType) runsOn(set isa) []run {
	if t.narrowRuns != nil && !set.dotProduct {
		return t.narrowRuns
	}
	return t.runs
}

func fourBits(at int) func(fields, int, int) op.Op {
	return func(f fields, step, _ int) op.Op { return f.nibble(f.at(at+step%4*4), step/4) }
}

// Packing moves the fifth bits so that those of a step are one bit of each byte.
func fiveBits(at int) func(fields, int, int) op.Op {
	return func(f fields, step, _ int) op.Op {
		return f.or(fourBits(at+4)(f, step, 0), f.bits(f.at(at), 4-step, 0x10))
	}
}

// The planes of Q8_0. Two products of whole bytes overflow 16 bits, so without a
// dot product instruction each nibble is multiplied on its own.
const (
	wholeBytes = iota
	lowNibbles
	highNibbles
)

func eightBits(f fields, step, plane int) op.Op {
	signed := f.at(2 + step*4)
	switch plane {
	case lowNibbles:
		return f.nibble(signed, 0)
	case highNibbles:
		return f.xor(f.nibble(signed, 1), 0x08)
	}
	return f.xor(signed, 0x80)
}

func valuesQ4K(f fields, step, _ int) op.Op {
	return f.nibble(f.inPart(16+step%8*4, 32), step/8)
}

func valuesQ5K(f fields, step, _ int) op.Op {
	top := f.do(f.VPSRLW, f.firstGroup(), f.load(f.at(16+step%8*4)))
	top = f.bits(top, 4-step/8, 0x10)
	return f.or(top, f.nibble(f.inPart(48+step%8*4, 32), step/8))
}

func valuesQ6K(f fields, step, _ int) op.Op {
	span, at := step/8, step%8*4
	low := f.nibble(f.inPart(span%2*32+at, 64), span/2)
	return f.or(low, f.bits(f.inPart(128+at, 32), 4-2*span, 0x30))
}

// sixBitGroups unpacks the scales (0) or minimums (1) of Q4_K and Q5_K.
func sixBitGroups(which int) func(fields) []op.Op {
	return func(f fields) []op.Op {
		first := f.load(f.at(4 + 4*which))
		return []op.Op{f.and(first, 0x3f), f.or(f.nibble(f.at(12), which), f.bits(first, -2, 0x30))}
	}
}

func scalesQ6K(f fields) []op.Op { return []op.Op{f.at(192), f.at(196), f.at(200), f.at(204)} }
