package matmul

import (
	"cmp"
	"unsafe"
)

// directFunc multiplies some blocks of some tiles by some rows of activations, at
// most as many as it was made for. It writes 16 results for each tile and row,
// adding to those already in out if resume is set. Distances are in bytes.
//
// Direct kernels take up to maxStreams tiles, in turns of a few cache lines. The tiles
// are wApart from each other, and their results outApart. On x86, each is prefetched ahead.
type directFunc func(w, x *byte, out *float32, work *byte, blocks, rows, xStride, outStride, tiles, wApart, outApart, ahead int, resume bool)

// panelFunc is like directFunc for one expanded tile. As it goes it may prefetch
// from next on, about nextBytes for every 32 columns.
type panelFunc func(w, x *byte, out *float32, work *byte, blocks, rows, xStride, outStride int, next uintptr, resume bool)

const nextBytes = 2 * lineBytes

// routines is the assembly for one type on one tier.
type routines struct {
	// interleave packs count blocks of 16 rows, or count times 16 bytes of float rows.
	interleave func(tile, rows *byte, stride, count int)
	direct     [directRows]directFunc // reads packed weights, for 1 to 4 rows
	// Up to this many rows, unpacking again is cheaper than going through a panel.
	directBatch int
	// expand unpacks blocks for panel, which takes panelRows rows.
	expand          func(panel, w, work *byte, blocks int)
	panel           panelFunc
	panelRows       int
	panelStep       int // if set, panel takes only multiples of this many rows
	panelBlockBytes int
	// pair, if set, is panel for two tiles that follow each other, and pairRows rows. It loads each
	// activation once for both, where panel is bound by its loads. It prefetches twice as much.
	pair     panelFunc
	pairRows int
}

// panelShare is how many of the rows that are left a call of panel should take.
func (r *routines) panelShare(left int) int {
	switch {
	case r.panelStep > 0:
		left -= left % r.panelStep
	case left <= r.panelRows/2:
		return 0
	}
	return min(left, r.panelRows)
}

const (
	directRows = 4
	// directCols keeps a call short, since assembly cannot be preempted.
	directCols = 16384
)

// stretch is some consecutive blocks of each row.
type stretch struct{ first, blocks int }

// tiled cuts the product into batches of activation rows, stretches and tiles.
func (p *product) tiled(from, to int) {
	whole := to - (to-from)%RowStep
	out, x := p.out, p.x
	batches := (x.Rows + batchRows - 1) / batchRows
	size := roundUp((x.Rows+batches-1)/batches, cmp.Or(p.fast.pairRows, p.fast.panelRows))
	for row := 0; row < x.Rows; row += size {
		p.out = out[row*p.outStride:]
		p.x = Input{Data: x.Data[row*x.Stride:], Rows: min(size, x.Rows-row), Stride: x.Stride}
		p.wholeTiles(from, whole)
		if whole < to {
			p.partialTile(whole, to)
		}
	}
}

func roundUp(n, step int) int { return (n + step - 1) / step * step }

// stretchBlocks is the length of stretches that cut a row evenly.
func (p *product) stretchBlocks(streaming bool) int {
	most := panelBytes / p.fast.panelBlockBytes
	if p.fast.panelStep > 0 {
		most = largePanelBytes / p.fast.panelBlockBytes
	}
	if streaming {
		most = directCols / p.blockLen()
	}
	step := int(p.typ.BlockLen()) / p.blockLen() // a decoder takes whole blocks
	if p.Format() == Float {
		step = max(step, lineBytes/4) // whole cache lines of activations
	}
	most -= most % step
	blocks := p.w.Cols / p.blockLen()
	count := (blocks + most - 1) / most
	return roundUp((blocks+count-1)/count, step)
}

func (p *product) wholeTiles(from, to int) {
	if p.packed && p.form == p.typ && p.x.Rows <= p.fast.directBatch {
		p.stream(from, to)
		return
	}
	if p.packed && p.decoder != nil && p.decoder.one != nil && p.x.Rows <= p.fast.directBatch {
		p.streamDecoding(from, to)
		return
	}
	if p.form != p.typ && p.x.Rows <= p.fast.directBatch && to-from > RowStep {
		// A small batch stays in the cache anyway, so the weights are read in their order.
		for row := from; row < to; row += RowStep {
			p.wholeTiles(row, row+RowStep)
		}
		return
	}
	blocks, length := p.w.Cols/p.blockLen(), p.stretchBlocks(false)
	for first := 0; first < blocks; first += length {
		s := stretch{first, min(length, blocks-first)}
		row := from
		for ; p.fast.pair != nil && p.x.Rows > p.fast.directBatch && row+2*RowStep <= to; row += 2 * RowStep {
			p.multiplyPair(row, s)
		}
		for ; row < to; row += RowStep {
			p.multiplyStretch(p.out[row:], p.outStride, p.tile(row, s, 0), s)
		}
	}
}

// tile returns a stretch of a whole tile, in the form that the routines read. If it must be
// packed or decoded, that is to the given half of the scratch.
func (p *product) tile(row int, s stretch, half int) *byte {
	if !p.packed {
		return p.stage(row, RowStep, s, half)
	}
	weights := &p.w.Data[row*p.w.Stride+s.first*p.storedBytes()*RowStep]
	if p.decoder == nil {
		return weights
	}
	staged, ahead := &p.scratch.buffers().staged[half*panelBytes], 2*RowStep*p.w.Stride
	if p.x.Rows <= p.fast.directBatch {
		ahead = sequential.ahead(1, 1)
	}
	p.decoder.decode(staged, weights, bookOf(p.typ), s.blocks, ahead)
	return staged
}

// partialTile handles the last rows. The lanes of the rows that are missing
// compute on whatever the scratch holds, and are dropped.
func (p *product) partialTile(from, to int) {
	results := p.scratch.buffers().partial[:]
	blocks, length := p.w.Cols/p.blockLen(), p.stretchBlocks(false)
	for first := 0; first < blocks; first += length {
		s := stretch{first, min(length, blocks-first)}
		p.multiplyStretch(results, RowStep, p.stage(from, to-from, s, 0), s)
	}
	for i := range p.x.Rows {
		copy(p.out[i*p.outStride:][from:to], results[i*RowStep:])
	}
}

// stage packs a stretch of some rows into one half of the scratch.
func (p *product) stage(row, rows int, s stretch, half int) *byte {
	staged := p.scratch.buffers().staged[half*panelBytes:]
	weights := p.w.Data[row*p.w.Stride+p.rowBytes(s.first*p.blockLen()):]
	if p.form == p.typ {
		p.interleave(staged, weights, p.w.Stride, rows, s.blocks)
	} else {
		p.decode(staged, weights, rows, s.blocks*p.blockLen())
	}
	return &staged[0]
}

// multiplyStretch multiplies one tile by every row of activations.
func (p *product) multiplyStretch(out []float32, outStride int, weights *byte, s stretch) {
	row := 0
	if p.x.Rows > p.fast.directBatch {
		buffers, fast, x := p.scratch.buffers(), p.fast, p.activations(s)
		panel, work := &buffers.panel[0], &buffers.work[0]
		fast.expand(panel, weights, work, s.blocks)
		// While it computes, the kernel fetches the same stretch of the next tile.
		next := uintptr(unsafe.Pointer(weights)) + uintptr(RowStep*p.w.Stride)
		end, step := next+uintptr(s.blocks*p.blockBytes()*RowStep), uintptr(s.blocks*p.blockLen()/spanLen*nextBytes)
		for rows := fast.panelShare(p.x.Rows); rows > 0; rows = fast.panelShare(p.x.Rows - row) {
			fast.panel(panel, &x[row*p.x.Stride], &out[row*outStride], work, s.blocks, rows, p.x.Stride, 4*outStride, next, s.first > 0)
			row += rows
			if next+step < end {
				next += step
			}
		}
	}
	p.multiplyDirectly(scattered, out, outStride, row, weights, s, 1, 0)
}

// multiplyPair is multiplyStretch for the two tiles from row on.
func (p *product) multiplyPair(row int, s stretch) {
	buffers, fast, x := p.scratch.buffers(), p.fast, p.activations(s)
	pair := fast.pair
	if p.decoder != nil && p.decoder.pair != nil {
		pair = p.decoder.pair
	}
	var weights [2]*byte
	for i := range weights {
		weights[i] = p.tile(row+i*RowStep, s, i)
		fast.expand(&buffers.panel[i*pairApart], weights[i], &buffers.work[0], s.blocks)
	}
	// The calls take turns at fetching the same stretch of the next two tiles.
	tile, size := RowStep*p.w.Stride, p.rowBytes(s.blocks*p.blockLen())*RowStep
	next := uintptr(unsafe.Pointer(&p.w.Data[row*p.w.Stride])) + uintptr(2*tile+p.rowBytes(s.first*p.blockLen())*RowStep)
	step, done := 2*s.blocks*p.blockLen()/spanLen*nextBytes, 0
	for call := 0; p.x.Rows-done > fast.pairRows/2; call++ {
		rows, ahead := min(p.x.Rows-done, fast.pairRows), call%2*tile+max(min(call/2*step, size-step), 0)
		pair(&buffers.panel[0], &x[done*p.x.Stride], &p.out[done*p.outStride+row], &buffers.work[0], s.blocks, rows, p.x.Stride, 4*p.outStride, next+uintptr(ahead), s.first > 0)
		done += rows
	}
	for i, w := range weights {
		p.multiplyDirectly(scattered, p.out[row+i*RowStep:], p.outStride, done, w, s, 1, 0)
	}
}

// multiplyDirectly multiplies tiles whose first rows are apart by the activations from row on.
func (p *product) multiplyDirectly(how pattern, out []float32, outStride, row int, weights *byte, s stretch, tiles, apart int) {
	x, work := p.activations(s), &p.scratch.buffers().work[0]
	for row < p.x.Rows {
		rows := min(directRows, p.x.Rows-row)
		p.fast.direct[rows-1](weights, &x[row*p.x.Stride], &out[row*outStride], work,
			s.blocks, rows, p.x.Stride, 4*outStride, tiles, apart*p.w.Stride, 4*apart, how.ahead(tiles, rows), s.first > 0)
		row += rows
	}
}

func (p *product) activations(s stretch) []byte {
	return p.x.Data[p.PreparedBytes(s.first*p.blockLen()):]
}
