package matmul

import (
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/quant"
)

// generic is the plain Go twin of every assembly kernel.
func (p *product) generic(from, to int) {
	for row := from; row < to; row++ {
		for i := range p.x.Rows {
			p.out[i*p.outStride+row] = 0
		}
		weights := p.w.Data[row*p.w.Stride:]
		if p.typ.Quantized() {
			p.addBlocks(p.out[row:], weights)
		} else {
			p.addFloats(p.out[row:], weights)
		}
	}
}

func (p *product) addFloats(out []float32, weights []byte) {
	for col := 0; col < p.w.Cols; col += len(p.scratch.floats) {
		part := p.scratch.floats[:min(len(p.scratch.floats), p.w.Cols-col)]
		quant.Decode(p.typ, part, weights[p.rowBytes(col):])
		for i := range p.x.Rows {
			sum := out[i*p.outStride]
			for n, x := range view[float32](p.x.Data[i*p.x.Stride+4*col:], len(part)) {
				sum += part[n] * x
			}
			out[i*p.outStride] = sum
		}
	}
}

func (p *product) addBlocks(out []float32, weights []byte) {
	w, split := &p.scratch.block, splitters[p.typ]
	blocks, size, isNarrow := p.w.Cols/p.blockLen(), p.blockBytes(), p.Format() == narrow
	for b := range blocks {
		split(w, weights[b*size:][:size])
		for i := range p.x.Rows {
			sum, x := &out[i*p.outStride], p.x.Data[i*p.x.Stride:]
			if isNarrow {
				*sum = w.addNarrow(*sum, &view[narrowBlock](x, blocks)[b])
			} else {
				*sum = w.addWide(*sum, &view[wideBlock](x, blocks)[b])
			}
		}
	}
}

// splitBlock is a block of weights as the integers and scales that define it.
type splitBlock struct {
	values      [wideLen]int8
	scale       float32
	hasShift    bool
	shift       float32 // an offset for each value, or the scale of mins
	groupScales [wideLen / 16]int8
	mins        [wideLen / 16]int8
}

func (w *splitBlock) addNarrow(sum float32, x *narrowBlock) float32 {
	total := dot16(w.values[:], x.values[:]) + dot16(w.values[16:], x.values[16:])
	sum = fma(float32(total), w.scale*x.scale, sum)
	if w.hasShift {
		sum = fma(w.shift, x.sum, sum)
	}
	return sum
}

func (w *splitBlock) addWide(sum float32, x *wideBlock) float32 {
	var total, mins int32
	for g, scale := range w.groupScales {
		total += int32(scale) * dot16(w.values[g*16:], x.spans[g/2].values[g%2*16:])
	}
	sum = fma(float32(total), w.scale*x.scale, sum)
	if !w.hasShift {
		return sum
	}
	for i, m := range w.mins {
		mins += int32(m) * int32(x.negatedHalfSums[i])
	}
	return fma(float32(mins), w.shift*x.scale, sum)
}

func dot16(a, b []int8) (sum int32) {
	w, x := (*[16]int8)(a), (*[16]int8)(b)
	for i := 0; i < 13; i += 4 {
		sum += int32(w[i])*int32(x[i]) + int32(w[i+1])*int32(x[i+1]) + int32(w[i+2])*int32(x[i+2]) + int32(w[i+3])*int32(x[i+3])
	}
	return sum
}

// fma is a·b + c without rounding the product.
func fma(a, b, c float32) float32 { return float32(float64(a)*float64(b) + float64(c)) }

// splitters follow the layouts that package quant spells out.
var splitters = [256]func(w *splitBlock, block []byte){
	graph.Q4_0: func(w *splitBlock, b []byte) { w.setScales(b, false); w.setNibbles(b[2:], 0, 8) },
	graph.Q4_1: func(w *splitBlock, b []byte) { w.setScales(b, true); w.setNibbles(b[4:], 0, 0) },
	graph.Q5_0: func(w *splitBlock, b []byte) { w.setScales(b, false); w.setNibbles(b[6:], le.Uint32(b[2:]), 16) },
	graph.Q5_1: func(w *splitBlock, b []byte) { w.setScales(b, true); w.setNibbles(b[8:], le.Uint32(b[4:]), 0) },
	graph.Q8_0: func(w *splitBlock, b []byte) { w.setScales(b, false); copy(w.values[:], view[int8](b[2:], spanLen)) },
	graph.Q2_K: (*splitBlock).setQ2K,
	graph.Q3_K: (*splitBlock).setQ3K,
	graph.Q4_K: func(w *splitBlock, b []byte) { w.setGroups(b, b[16:], &[spanLen]byte{}) },
	graph.Q5_K: func(w *splitBlock, b []byte) { w.setGroups(b, b[48:], (*[spanLen]byte)(b[16:])) },
	graph.Q6_K: (*splitBlock).setQ6K,

	graph.IQ4_NL: func(w *splitBlock, b []byte) { w.setScales(b, false); w.setLevels(0, b[2:], &quant.NonLinearLevels) },
	graph.IQ4_XS: (*splitBlock).setIQ4XS,
	graph.MXFP4:  (*splitBlock).setMXFP4,
}

func (w *splitBlock) setScales(halves []byte, hasShift bool) {
	w.scale, w.hasShift = quant.F16ToF32(le.Uint16(halves)), hasShift
	if hasShift {
		w.shift = quant.F16ToF32(le.Uint16(halves[2:]))
	}
}

func (w *splitBlock) setNibbles(nibbles []byte, fifthBits uint32, midpoint int8) {
	for i, b := range nibbles[:16] {
		w.values[i] = int8(b&15|byte(fifthBits&1)<<4) - midpoint
		w.values[i+16] = int8(b>>4|byte(fifthBits>>12&16)) - midpoint
		fifthBits >>= 1
	}
}

func (w *splitBlock) setGroups(block, nibbles []byte, fifthBits *[spanLen]byte) {
	w.setScales(block, true)
	six := block[4:16]
	for g := range wideLen / spanLen {
		scale, minimum := six[g]&63, six[g+4]&63
		if g >= 4 {
			scale, minimum = six[g+4]&15|six[g-4]>>6<<4, six[g+4]>>4|six[g]>>6<<4
		}
		w.groupScales[2*g], w.groupScales[2*g+1] = int8(scale), int8(scale)
		w.mins[2*g], w.mins[2*g+1] = int8(minimum), int8(minimum)
		for i, b := range nibbles[g/2*spanLen:][:spanLen] {
			w.values[g*spanLen+i] = int8(b>>(g&1*4)&15 | fifthBits[i]>>g&1<<4)
		}
	}
}

func (w *splitBlock) setQ6K(block []byte) {
	w.setScales(block[208:], false)
	copy(w.groupScales[:], view[int8](block[192:], 16))
	for span := range wideLen / spanLen {
		part, run := span/4, span&3
		high := block[128+part*spanLen:][:spanLen]
		for i, low := range block[part*64+run&1*spanLen:][:spanLen] {
			w.values[span*spanLen+i] = int8(low>>(run&2*2)&15|high[i]>>(run*2)&3<<4) - 32
		}
	}
}

func (w *splitBlock) setQ2K(block []byte) {
	w.setScales(block[80:], true)
	for g, pair := range block[:16] {
		w.groupScales[g], w.mins[g] = int8(pair&15), int8(pair>>4)
	}
	for i := range w.values {
		w.values[i] = int8(quant.TwoBits(block[16:], i))
	}
}

func (w *splitBlock) setQ3K(block []byte) {
	w.setScales(block[108:], false)
	for g := range w.groupScales {
		w.groupScales[g] = quant.GroupScaleQ3K(block, g)
	}
	for i := range w.values {
		w.values[i] = int8(quant.TwoBits(block[32:], i)|block[i%spanLen]>>(i/spanLen)&1<<2) - 4
	}
}

func (w *splitBlock) setIQ4XS(block []byte) {
	w.setScales(block, false)
	for span := range wideLen / spanLen {
		scale := quant.GroupScaleIQ4XS(block, span)
		w.groupScales[2*span], w.groupScales[2*span+1] = scale, scale
		w.setLevels(span, block[8+16*span:], &quant.NonLinearLevels)
	}
}

func (w *splitBlock) setMXFP4(block []byte) {
	w.scale, w.hasShift = quant.ScaleMXFP4(block[0]), false
	w.setLevels(0, block[1:], &quant.FP4Levels)
}

func (w *splitBlock) setLevels(span int, nibbles []byte, levels *[16]int8) {
	for i, b := range nibbles[:16] {
		w.values[span*spanLen+i], w.values[span*spanLen+i+16] = levels[b&15], levels[b>>4]
	}
}
