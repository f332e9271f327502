//go:build cuda

package cuda

import "gorgonia.org/cu"

// The kernels' parameters. Each struct is laid out as its twin in kernels/,
// which explains the fields.

type fault struct {
	word cu.DevicePtr
	node int64
}

type view struct {
	data    cu.DevicePtr
	strides [4]int64
}

type operationArgs struct {
	out, a, b, c           view
	extents                [4]int64
	limit, depth           int64
	fault                  fault
	kind, fromType, toType int32
	scale, bias            float32
	halves                 int32
}

type decodingArgs struct {
	op   operationArgs
	book cu.DevicePtr
}

type selectionArgs struct {
	op                        operationArgs
	earlier, kept             cu.DevicePtr
	count, run, piece, pieces int32
}

type steeringArgs struct {
	op              operationArgs
	places, changes view
	edits, start    int64
}

type sweepArgs struct{ taps, stride, padding, dilation, length int64 }

type windowsArgs struct {
	op           operationArgs
	across, down sweepArgs
}

type maskedArgs struct {
	op    operationArgs
	mask  view
	group int64
}

type choicesArgs struct {
	chosen                       cu.DevicePtr
	stride, xStride              int64
	fault                        fault
	places, columns, tileExperts cu.DevicePtr
	used, experts                int32
	spacing                      int64
}

type matrixArgs struct {
	data                    cu.DevicePtr
	rowStride, expertStride int64
	bias, out               cu.DevicePtr
	rows, firstPair         int32
}

type encodingArgs struct {
	book                  cu.DevicePtr
	kind, bytesOf256      int32
	bookBytes, bookOffset int32
}

type productArgs struct {
	matrices                [3]matrixArgs
	choices                 choicesArgs
	encoding                encodingArgs
	x, gain, residual       cu.DevicePtr
	xStride, residualStride int64
	staged, factors         cu.DevicePtr
	k, columns, pairs       int32
	gated, normalised       int32
	epsilon                 float32
	constant, pitch         int32
	blockColumns            int32
}

type headsArgs struct {
	data                  cu.DevicePtr
	headStride, rowStride int64
}

type pagingArgs struct {
	queries, keys                              headsArgs
	cache, positions, sequences, pages         cu.DevicePtr
	pagesStride                                int64
	fault                                      fault
	size, heads, kvHeads, rows                 int32
	pageCount, pagesPerSequence, sequenceCount int32
	ratio, pageEntries, entryLength            int32
}

type attentionArgs struct {
	pagingArgs
	values, prior                          headsArgs
	out, ends, selected                    cu.DevicePtr
	selectedStride                         int64
	sinks, frequencies, partials, arrivals cu.DevicePtr
	scale, softCap                         float32
	window, bidirectional                  int32
	pairs, halves, stores, settled         int32
	entrySize, valueStart, valueSize       int32
	selectedCount, partial                 int32
	blockQueries, byRow, splits            int32
}

type indexingArgs struct {
	pagingArgs
	weights                                     headsArgs
	scores, out                                 cu.DevicePtr
	scoresStride, firstRow, count, blockQueries int32
}

type poolingArgs struct {
	pagingArgs
	bias                 headsArgs
	out                  cu.DevicePtr
	blockLength, outSize int32
}

type slotsArgs struct {
	state         cu.DevicePtr
	slotLength    int64
	loads, stores cu.DevicePtr
	fault         fault
	rows, count   int32
}

type convolutionArgs struct {
	slots          slotsArgs
	x, weights     headsArgs
	out            cu.DevicePtr
	channels, taps int32
}

type recurrenceArgs struct {
	slots                                      slotsArgs
	queries, keys, values, decay, beta         headsArgs
	out                                        cu.DevicePtr
	keySize, valueSize, heads, keyHeads, tiled int32
	parts, chunkRows                           int32
}

type kernelArgs interface {
	operationArgs | selectionArgs | steeringArgs | windowsArgs | maskedArgs | decodingArgs | productArgs |
		attentionArgs | indexingArgs | poolingArgs | convolutionArgs | recurrenceArgs
}

func flag(set bool) int32 {
	if set {
		return 1
	}
	return 0
}
