//go:build cuda

package cuda

import (
	"math"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices/cuda/internal/driver"
	"github.com/weft/weft/graph"
)

const (
	// The most rows of a batch that the matrix-vector kernels take when tensor cores could.
	fewColumns = 8
	// A matrix-vector kernel lets the next one start when a warp has this many pairs left to fetch.
	matvecLead = 0
)

func fixed(d graph.Dim) bool {
	_, isParam := d.Param()
	return !isParam
}

// aligned16 reports whether each row of a matrix starts at a multiple of 16 bytes.
func aligned16(n *graph.Node) bool {
	shape, strides := n.Shape(), n.Strides()
	return n.Offset()%16 == 0 && (shape[1] == 1 || strides[1]%16 == 0) && (shape[2] == 1 || strides[2]%16 == 0)
}

// streamable reports whether the fast kernels can address the operands.
func (f *product) streamable() bool {
	// These keep the kernels' 32-bit counts, and the grid, in range.
	const longestRow, mostRows, mostColumns = 1 << 24, 1 << 20, 1 << 28
	const mostExperts, mostUsed, mostChoices = 4096, 1024, 1 << 24
	w, out := f.matrix().Shape(), f.node.Shape()
	flat := f.chosen == nil && out.Rank() <= 2 && w.Rank() <= 2 && out[1].Max() <= mostColumns
	routed := f.chosen != nil && w[2] <= mostExperts && out[1] <= mostUsed && out.Max().Rows() <= mostChoices
	return (flat || routed) && fixed(w[0]) && w[0]%32 == 0 && w[0] <= longestRow && fixed(w[1]) && w[1] <= mostRows && aligned16(f.x)
}

func (f *product) experts() int64 { return f.matrix().Shape()[2].Max() }

// batch is the number of rows that the caller sent. With experts, each is several columns.
func (f *product) batch(out graph.Extents) int64 {
	if f.chosen != nil {
		return out[2]
	}
	return out[1]
}

// hasTensorKernel reports whether matmul.cu has a kernel for the matrix.
func (d *device) hasTensorKernel(w *graph.Node) bool {
	t := w.Type()
	return t.Quantized() || aligned16(w) && (t == graph.F16 || t == graph.BF16 && d.build.bf16)
}

// fastAtAnySize reports whether f never falls to the plain kernel, which fuses nothing.
func (d *device) fastAtAnySize(f *product) bool {
	return d.hasTensorKernel(f.matrix()) || f.matrix().Type() == graph.F32 && d.alwaysMatvec(f)
}

func (d *device) alwaysMatvec(f *product) bool {
	_, fits := d.matvecShape(f.matrix(), 1)
	return fits && f.batch(f.node.Shape().Max()) <= fewColumns
}

func productScratch(d *device, s *step) int64 {
	f := s.product
	if f == nil || !d.hasTensorKernel(f.matrix()) || d.alwaysMatvec(f) {
		return 0
	}
	return d.tilingOf(f, f.node.Shape().Max().Rows()).size
}

// tiling is how the tensor-core kernels divide their scratch memory, which starts with the tiles.
type tiling struct {
	tiles                                 int64
	factors, columns, places, tileExperts int64 // offsets
	size                                  int64
}

func (d *device) tilingOf(f *product, columns int64) (t tiling) {
	width := d.build.tileColumns
	if t.tiles = divideUp(columns, width); f.chosen != nil {
		t.tiles = min(f.experts(), columns) + columns/width // as in sort_by_expert: each expert may leave one part empty
	}
	t.factors = 2 * roundUp(f.x.Shape()[0].Max(), 128) * width * t.tiles
	if t.size = t.factors + 4*width*t.tiles; f.chosen != nil {
		t.columns = t.size
		t.places = t.columns + 4*width*t.tiles
		t.tileExperts = t.places + 4*columns
		t.size = t.tileExperts + 4*t.tiles
	}
	return t
}

func (q *queue) multiply(s *step) {
	f := s.product
	if f == nil {
		q.multiplyPlainly(s)
		return
	}
	const mostGridRows = 65535
	out := q.extents(f.node)
	together := out[1]
	if f.chosen != nil {
		together = 1 // no two columns are known to share their matrices
	}
	shape, fits := q.device.matvecShape(f.matrix(), together)
	switch {
	case fits && f.batch(out) <= fewColumns:
		q.matvec(f, shape)
	case q.device.hasTensorKernel(f.matrix()):
		q.matmul(s)
	case fits && f.chosen != nil && out.Rows() <= mostGridRows:
		q.matvec(f, shape)
	default:
		q.multiplyPlainly(&step{node: s.node, reads: s.node.Operands()})
	}
}

func (q *queue) multiplyPlainly(s *step) {
	const side, shared = 64, 2 * 16 * 65 * 4
	args, w := q.operation(s), q.extents(s.reads[0])
	if s.op() == graph.OpMatMulExperts {
		args.depth, args.limit = w[0], w[2]
		q.overElements("experts_plain", args)
		return
	}
	e := args.extents
	args.limit, args.c.strides[2], args.c.strides[3] = w[0], e[2]/w[2], e[3]/w[3]
	tiles := divideUp(e[0], side) * divideUp(e[1], side) * e[2] * e[3]
	launch(q, kernel{basicModule, "matmul_plain"}, line(min(tiles, q.device.mostBlocks()), 256, shared), args)
}

func (q *queue) productArgs(f *product) productArgs {
	args := productArgs{
		x: q.address(f.x), xStride: f.x.Strides()[1] / 4, gain: q.address(f.gain()),
		k: int32(q.extents(f.x)[0]), columns: int32(q.extents(f.node).Rows()), gated: flag(f.gated), constant: flag(f.chosen == nil),
	}
	if f.chosen != nil {
		args.xStride, args.choices = f.x.Strides()[2]/4, choicesArgs{
			chosen: q.address(f.chosen), stride: f.chosen.Strides()[1] / 4, xStride: q.view(f.x).strides[1] / 4,
			fault: fault{q.work, int64(f.node.Index())}, used: int32(f.chosen.Shape()[0]), experts: int32(f.experts()),
		}
	}
	if f.norm != nil {
		args.normalised, args.epsilon = 1, f.norm.Attrs().Epsilon
	}
	if f.residual != nil {
		args.residual, args.residualStride = q.address(f.residual), f.residual.Strides()[1]/4
	}
	args.matrices[1].firstPair, args.matrices[2].firstPair = math.MaxInt32, math.MaxInt32
	for i, t := range f.terms {
		rows := int32(t.matrix.Shape()[1])
		strides := t.matrix.Strides()
		args.matrices[i] = matrixArgs{q.address(t.matrix), strides[1], strides[2], q.address(t.bias), q.address(t.out), rows, args.pairs}
		args.pairs += (rows + 1) / 2
		args.constant &= flag(t.matrix.Root().Op() == graph.OpWeight)
	}
	if f.gated {
		args.pairs, args.matrices[1].firstPair = args.matrices[0].rows, math.MaxInt32
	}
	return args
}

// piecePitch is the room for some values of a row, copied in aligned pieces of 16 bytes.
func piecePitch(t graph.Type, values int64) int64 {
	if t.BlockBytes()%16 == 0 {
		return t.RowBytes(values)
	}
	return roundUp(t.RowBytes(values)+15, 16)
}

// ringBytes is the size of matvec.cu's Ring.
func ringBytes(t graph.Type) int64 {
	piece := int64(1024)
	if t.Quantized() {
		if piece = t.RowBytes(1024); piece <= 704 {
			piece *= 2
		}
	}
	if piece < 960 {
		return 3 * 2 * roundUp(piece+15, 16)
	}
	return 2 * 2 * roundUp(piece+15, 16)
}

// matvecShape is how a block of matvec.cu divides its shared memory.
type matvecShape struct{ columns, warps, shared int64 }

func (d *device) matvecShape(w *graph.Node, columns int64) (s matvecShape, fits bool) {
	const squaresBytes, mostColumns, fewestWarps, mostWarps = 256, 4, 4, 16
	k, ring := w.Shape()[0].Max(), ringBytes(w.Type())
	columnBytes := 4 * k
	if w.Type().Quantized() {
		columnBytes = roundUp(k/32*40, 16)
	}
	room := d.sharedLimit - squaresBytes
	if s.columns = min(columns, mostColumns, (room-fewestWarps*ring)/columnBytes); s.columns < 1 {
		return s, false
	}
	s.columns = divideUp(columns, divideUp(columns, s.columns))
	s.warps = min(mostWarps, (room-s.columns*columnBytes)/ring)
	s.shared = squaresBytes + s.columns*columnBytes + s.warps*ring
	return s, true
}

// forAnyBatch takes away the warps that a wider batch would have no room for. The
// warps divide a norm's sum among them, and its order must not depend on the batch.
func (d *device) forAnyBatch(w *graph.Node, s matvecShape) matvecShape {
	const valuesPerWarp = 256
	for columns := range int64(fewColumns) {
		other, _ := d.matvecShape(w, columns+1)
		if other.warps < s.warps && other.warps*valuesPerWarp < w.Shape()[0].Max() {
			s.warps, s.shared = other.warps, s.shared-(s.warps-other.warps)*ringBytes(w.Type())
		}
	}
	return s
}

func (q *queue) matvec(f *product, s matvecShape) {
	if f.norm != nil && f.chosen == nil {
		s = q.device.forAnyBatch(f.matrix(), s)
	}
	args := q.productArgs(f)
	args.blockColumns, args.lead = int32(s.columns), matvecLead
	name := "matvec4_"
	if s.columns == 1 && f.chosen == nil {
		name = "matvec1_"
	}
	g := line(min(q.device.multiprocessors, divideUp(int64(args.pairs), 4)), 32*s.warps, s.shared)
	g.Grid[1] = divideUp(int64(args.columns), s.columns)
	if f.chosen != nil { // the choices share the GPU, so that each block has rows enough to stream
		g.Grid[0] = min(g.Grid[0], max(1, q.device.multiprocessors/g.Grid[1]))
	}
	launch(q, kernel{matvecModule, name + f.matrix().Type().String()}, g, args)
}

func (q *queue) matmul(s *step) {
	d, f := q.device, s.product
	t, args := f.matrix().Type(), q.productArgs(f)
	columns := int64(args.columns)
	tiled, at := d.tilingOf(f, columns), func(offset int64) cu.DevicePtr { return q.scratch(s) + cu.DevicePtr(offset) }
	args.staged, args.factors = at(0), at(tiled.factors)
	if c := &args.choices; f.chosen != nil {
		c.places, c.columns, c.tileExperts = at(tiled.places), at(tiled.columns), at(tiled.tileExperts)
		launch(q, kernel{matmulModule, "sort_columns"}, line(1, 256, 4*f.experts()), args)
	}
	// An odd number of pieces spreads the rows over the banks of shared memory.
	pitch := piecePitch(t, max(128, t.BlockLen())) | 16
	args.pitch = int32(pitch)
	stage := "stage_columns_f16"
	if t == graph.BF16 {
		stage = "stage_columns_bf16"
	}
	launch(q, kernel{matmulModule, stage}, line(columns, min(256, roundUp(int64(args.k)/8, 32)), 128), args)

	geometry := func(warps int64) driver.Geometry {
		g := line(tiled.tiles, 32*warps, d.build.tileStages*d.build.tileColumns*128+warps*32*(4+pitch))
		g.Grid[1] = divideUp(int64(args.pairs), 8*warps)
		return g
	}
	g := geometry(8)
	if g.Shared > d.sharedLimit || 2*g.Grid[0]*g.Grid[1] <= d.multiprocessors {
		g = geometry(4)
	}
	launch(q, kernel{matmulModule, "matmul_" + t.String()}, g, args)
}
