package matmul

import (
	"unsafe"

	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/devices/cpu/internal/vector"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// The forms in which decoders hand integers to the shared kernels. They have rows
// in the tables of routines, under values that no type has.
const (
	unpacked32  graph.Type = 253 // an unpackedSpan
	unpacked256 graph.Type = 254 // a quant.Block up to its Offset
)

type unpackedSpan struct {
	scale  float32
	values [spanLen]int8
}

var formSizes = func() (sizes [256]struct{ values, bytes int }) {
	for _, t := range graph.Types() {
		sizes[t].values, sizes[t].bytes = int(t.BlockLen()), int(t.BlockBytes())
	}
	sizes[unpacked32].values, sizes[unpacked32].bytes = spanLen, int(unsafe.Sizeof(unpackedSpan{}))
	sizes[unpacked256].values, sizes[unpacked256].bytes = wideLen, int(unsafe.Offsetof(quant.Block{}.Offset))
	return sizes
}()

// decodedForm is the form in which t reaches a shared kernel. Those for integers
// have no offsets, so a type with offsets is decoded to floats.
func decodedForm(t graph.Type) graph.Type {
	switch {
	case quant.Unpacker(t) == nil || quant.HasOffset(t):
		return graph.F32
	case t.BlockLen() == wideLen:
		return unpacked256
	}
	return unpacked32
}

// decodedCols is how many floats of a row are decoded at once.
const decodedCols = wideLen

var prefetch = vector.For(tier.Best()).Prefetch

// decode fills a packed tile, in the kernel's form, with some columns of up to 16 rows.
func (p *product) decode(tile, weights []byte, rows, cols int) {
	// Short pieces of 16 rows are too scattered for the hardware to see the next tile coming.
	size := p.rowBytes(cols)
	for at := RowStep * p.w.Stride; at < 2*RowStep*p.w.Stride && at+size <= len(weights); at += p.w.Stride {
		prefetch(weights[at:][:size])
	}
	for col := 0; col < cols; col += wideLen {
		n := min(wideLen, cols-col)
		blocks := n / p.blockLen()
		dst, src := tile[:blocks*p.blockBytes()*RowStep], weights[p.rowBytes(col):]
		switch p.form {
		case unpacked256:
			p.unpackBlock(dst, src, rows)
		case unpacked32:
			p.unpackSpans(dst, src, rows, blocks)
		default:
			p.decodeFloats(dst, src, rows, n)
		}
		tile = tile[len(dst):]
	}
}

func (p *product) unpackBlock(tile, weights []byte, rows int) {
	blocks, unpack, size := &p.scratch.blocks, quant.Unpacker(p.typ), int(p.typ.BlockBytes())
	for row := range blocks[:rows] {
		unpack(&blocks[row], weights[row*p.w.Stride:][:size])
	}
	p.fast.interleave(&tile[0], (*byte)(unsafe.Pointer(blocks)), int(unsafe.Sizeof(blocks[0])), 1)
}

func (p *product) unpackSpans(tile, weights []byte, rows, count int) {
	blocks, spans, unpack := &p.scratch.blocks, &p.scratch.spans, quant.Unpacker(p.typ)
	each, size := int(p.typ.BlockLen())/spanLen, int(p.typ.BlockBytes())
	for first := 0; first < count; first, weights = first+each, weights[size:] {
		// Copying a block just after it is written would wait for the stores.
		for row := range blocks[:rows] {
			unpack(&blocks[row], weights[row*p.w.Stride:][:size])
		}
		for row := range blocks[:rows] {
			for n := range each {
				span := &spans[row][first+n]
				span.scale, span.values = blocks[row].Scale, [spanLen]int8(blocks[row].Values[n*spanLen:])
			}
		}
	}
	p.fast.interleave(&tile[0], (*byte)(unsafe.Pointer(spans)), int(unsafe.Sizeof(spans[0])), count)
}

func (p *product) decodeFloats(tile, weights []byte, rows, cols int) {
	floats := &p.scratch.floats
	for row := range floats[:rows] {
		quant.Decode(p.typ, floats[row][:cols], weights[row*p.w.Stride:])
	}
	p.fast.interleave(&tile[0], (*byte)(unsafe.Pointer(floats)), int(unsafe.Sizeof(floats[0])), cols/4)
}
