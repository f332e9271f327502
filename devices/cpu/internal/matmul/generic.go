package matmul

import (
	"github.com/weft/weft/internal/format/quant"
)

// generic is the plain Go twin of every assembly kernel.
func (p *product) generic(from, to int) {
	for row := from; row < to; row++ {
		for i := range p.x.Rows {
			p.out[i*p.outStride+row] = 0
		}
		weights := p.w.Data[row*p.w.Stride:]
		if p.Format() == Float {
			p.addFloats(p.out[row:], weights)
		} else {
			p.addBlocks(p.out[row:], weights)
		}
	}
}

func (p *product) addFloats(out []float32, weights []byte) {
	for col := 0; col < p.w.Cols; col += decodedCols {
		part := p.scratch.floats[0][:min(decodedCols, p.w.Cols-col)]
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
	w, unpack, hasOffset := &p.scratch.blocks[0], quant.Unpacker(p.typ), quant.HasOffset(p.typ)
	length, size := int(p.typ.BlockLen()), int(p.typ.BlockBytes())
	for b := range p.w.Cols / length {
		unpack(w, weights[b*size:][:size])
		for i := range p.x.Rows {
			sum, x := &out[i*p.outStride], p.x.Data[i*p.x.Stride:]
			if length == wideLen {
				*sum = addWide(*sum, w, hasOffset, &view[wideBlock](x, b+1)[b])
			} else {
				spans := length / spanLen
				*sum = addNarrow(*sum, w, hasOffset, view[narrowBlock](x, (b+1)*spans)[b*spans:])
			}
		}
	}
}

func addNarrow(sum float32, w *quant.Block, hasOffset bool, spans []narrowBlock) float32 {
	for n := range spans {
		values, x := w.Values[n*spanLen:], &spans[n]
		total := dot16(values, x.values[:]) + dot16(values[16:], x.values[16:])
		sum = fma(float32(total), w.Scale*x.scale, sum)
		if hasOffset {
			sum = fma(w.Offset, x.sum, sum)
		}
	}
	return sum
}

func addWide(sum float32, w *quant.Block, hasOffset bool, x *wideBlock) float32 {
	var total, mins int32
	for g, scale := range w.Groups {
		total += int32(scale) * dot16(w.Values[g*16:], x.spans[g/2].values[g%2*16:])
	}
	sum = fma(float32(total), w.Scale*x.scale, sum)
	if !hasOffset {
		return sum
	}
	for i, m := range w.Mins {
		mins += int32(m) * int32(x.negatedHalfSums[i])
	}
	return fma(float32(mins), w.Offset*x.scale, sum)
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
