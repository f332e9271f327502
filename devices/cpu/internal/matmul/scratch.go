package matmul

import (
	"unsafe"

	"github.com/weft/weft/internal/format/quant"
)

const (
	lineBytes       = 64                     // a cache line, and four bytes from each row of a tile
	panelBytes      = 20 << 10               // leaves room for activations in an L1 cache of 32 KiB
	largePanelBytes = 32 << 10               // for AMX, which comes with 48 KiB
	pairApart       = panelBytes + lineBytes // from the first panel of a pair to the second
	maxPanelRows    = 8                      // by which a batch may be rounded up past batchRows
	batchRows       = 128                    // activation rows whose share of a panel stays in the L2 cache
)

// Scratch is one thread's working memory. The zero value is ready.
type Scratch struct {
	tuner  tuner
	memory [unsafe.Sizeof(buffers{}) + lineBytes]byte
	tile   []byte // a copy of the tile that is being packed

	// What decoders give, for each row of a tile.
	blocks [RowStep]quant.Block
	spans  [RowStep][wideLen / spanLen]unpackedSpan
	floats [RowStep][decodedCols]float32
}

type buffers struct {
	work    [maxStreams * 25 * lineBytes]byte // for each tile's sums and group scales
	panel   [2 * pairApart]byte
	staged  [2 * panelBytes]byte                          // a stretch of a tile, packed on the way
	partial [(batchRows + maxPanelRows) * RowStep]float32 // the results of a tile that lacks rows
}

// buffers start on a cache line.
func (s *Scratch) buffers() *buffers {
	skip := -uintptr(unsafe.Pointer(&s.memory)) % lineBytes
	return (*buffers)(unsafe.Pointer(&s.memory[skip]))
}
