package matmul

// tileFunc multiplies some blocks of one tile by some rows of activations, at
// most as many as it was made for. It writes 16 results for each row, adding to
// those already in out if resume is set. Strides are in bytes.
type tileFunc func(w, x *byte, out *float32, work *byte, blocks, rows, xStride, outStride int, resume bool)

// routines is the assembly for one type on one tier.
type routines struct {
	// interleave packs count blocks of 16 rows, or count times 16 bytes of float rows.
	interleave func(tile, rows *byte, stride, count int)
	direct     [3]tileFunc // reads packed weights, for 1, 2 and 4 rows
	// expand unpacks blocks for panel, which takes panelRows rows.
	expand          func(panel, w, work *byte, blocks int)
	panel           tileFunc
	panelRows       int
	panelBlockBytes int
	streams         int // see streamTiles
}

const (
	directRows = 4
	// Up to this many rows, unpacking again is cheaper than going through a panel.
	maxDirectBatch = 2 * directRows
	// directCols keeps a call short, since assembly cannot be preempted.
	directCols = 16384

	maxStreamBatch = 2
	turnBytes      = 1280
)

// stretch is some consecutive blocks of each row.
type stretch struct{ first, blocks int }

// tiled cuts the product into batches of activation rows, stretches and tiles.
func (p *product) tiled(from, to int) {
	whole := to - (to-from)%RowStep
	out, x := p.out, p.x
	batches := (x.Rows + batchRows - 1) / batchRows
	size := min(roundUp((x.Rows+batches-1)/batches, p.fast.panelRows), batchRows)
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
func (p *product) stretchBlocks(inPlace bool) int {
	most := panelBytes / p.fast.panelBlockBytes
	if inPlace && p.x.Rows <= maxDirectBatch {
		most = directCols / p.blockLen()
	}
	blocks := p.w.Cols / p.blockLen()
	count := (blocks + most - 1) / most
	length := (blocks + count - 1) / count
	if p.Format() == Float {
		return roundUp(length, lineBytes/4) // whole cache lines of activations
	}
	return length
}

// streamTiles serves the smallest batches, which wait for memory. One core reads
// faster from several distant places than from one, so tiles take short turns.
func (p *product) streamTiles(from, to int) {
	apart := roundUp((to-from+p.fast.streams-1)/p.fast.streams, RowStep)
	blocks, blockBytes := p.w.Cols/p.blockLen(), p.blockBytes()*RowStep
	turn, xBytes := max(1, turnBytes/blockBytes), p.PreparedBytes(p.blockLen())
	kernel, work := p.fast.direct[p.x.Rows-1], &p.scratch.buffers().work[0]
	for lead := from; lead < from+apart; lead += RowStep {
		for first := 0; first < blocks; first += turn {
			x, length := &p.x.Data[first*xBytes], min(turn, blocks-first)
			for row := lead; row < to; row += apart {
				weights := &p.w.Data[row*p.w.Stride+first*blockBytes]
				kernel(weights, x, &p.out[row], work, length, p.x.Rows, p.x.Stride, 4*p.outStride, first > 0)
			}
		}
	}
}

func (p *product) wholeTiles(from, to int) {
	if p.packed && p.x.Rows <= maxStreamBatch && p.fast.streams > 1 && to-from > RowStep {
		p.streamTiles(from, to)
		return
	}
	blocks, length := p.w.Cols/p.blockLen(), p.stretchBlocks(p.packed)
	for first := 0; first < blocks; first += length {
		s := stretch{first, min(length, blocks-first)}
		for row := from; row < to; row += RowStep {
			var weights *byte
			if p.packed {
				weights = &p.w.Data[row*p.w.Stride+first*p.blockBytes()*RowStep]
			} else {
				weights = p.stage(row, RowStep, s)
			}
			p.multiplyStretch(p.out[row:], p.outStride, weights, s)
		}
	}
}

// partialTile handles the last rows. The lanes of the rows that are missing
// compute on whatever the scratch holds, and are dropped.
func (p *product) partialTile(from, to int) {
	results := p.scratch.buffers().partial[:]
	blocks, length := p.w.Cols/p.blockLen(), p.stretchBlocks(false)
	for first := 0; first < blocks; first += length {
		s := stretch{first, min(length, blocks-first)}
		p.multiplyStretch(results, RowStep, p.stage(from, to-from, s), s)
	}
	for i := range p.x.Rows {
		copy(p.out[i*p.outStride:][from:to], results[i*RowStep:])
	}
}

// stage packs a stretch of some rows into the scratch.
func (p *product) stage(row, rows int, s stretch) *byte {
	staged := p.scratch.buffers().staged[:]
	p.interleave(staged, p.w.Data[row*p.w.Stride+s.first*p.blockBytes():], p.w.Stride, rows, s.blocks)
	return &staged[0]
}

func (p *product) multiplyStretch(out []float32, outStride int, weights *byte, s stretch) {
	buffers, fast := p.scratch.buffers(), p.fast
	x, work := p.x.Data[p.PreparedBytes(s.first*p.blockLen()):], &buffers.work[0]
	row := 0
	call := func(kernel tileFunc, weights *byte, rows int) {
		kernel(weights, &x[row*p.x.Stride], &out[row*outStride], work, s.blocks, rows, p.x.Stride, 4*outStride, s.first > 0)
		row += rows
	}
	if p.x.Rows > maxDirectBatch {
		fast.expand(&buffers.panel[0], weights, work, s.blocks)
		for p.x.Rows-row > fast.panelRows/2 {
			call(fast.panel, &buffers.panel[0], min(fast.panelRows, p.x.Rows-row))
		}
	}
	for row < p.x.Rows {
		rows := min(directRows, p.x.Rows-row)
		call(fast.direct[min(rows-1, 2)], weights, rows)
	}
}
