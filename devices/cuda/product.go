//go:build cuda

package cuda

import (
	"math"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices/cuda/internal/driver"
	"github.com/weft/weft/graph"
)

// fewColumns is the most rows of a batch that the matrix-vector kernels take when tensor cores could.
const fewColumns = 8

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
	flat := !f.routed() && out[1].Max() <= mostColumns
	routed := f.routed() && fixed(w[2]) && w[2] <= mostExperts && out.Max().Rows() <= mostChoices &&
		(f.chosen != nil && out[1] <= mostUsed || f.chosen == nil && out.Rank() == 3 && fixed(out[2]))
	return (flat || routed) && fixed(w[0]) && w[0]%32 == 0 && w[0] <= longestRow && fixed(w[1]) && w[1] <= mostRows && aligned16(f.x)
}

// routed reports whether columns differ in their matrices: by their choices of
// experts, or by their place in a stack, such as a matrix for each head.
func (f *product) routed() bool { return f.chosen != nil || f.node.Shape().Rank() > 2 }

func (f *product) experts() int64 { return f.matrix().Shape()[2].Max() }

// batch is the number of rows that the caller sent. With experts, each is several columns.
// In a stack, it is the columns of each matrix.
func (f *product) batch(out graph.Extents) int64 {
	if f.chosen != nil {
		return out[2]
	}
	return out.Rows() / f.experts()
}

// hasTensorKernel reports whether there is a tensor-core kernel for the matrix.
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

func (d *device) productModules(s *step) []string {
	modules := []string{productKernel(matvecModule, "", s.product.matrix().Type()).module}
	if productScratch(d, s) > 0 { // any type's columns are staged by this module
		return append(modules, matmulModule)
	}
	return modules
}

// tiling is how the tensor-core kernels divide their scratch memory, which starts with the tiles.
type tiling struct {
	tiles                                 int64
	factors, columns, places, tileExperts int64 // offsets
	size                                  int64
}

func (d *device) tilingOf(f *product, columns int64) (t tiling) {
	width := d.build.tileColumns
	if t.tiles = divideUp(columns, width); f.routed() {
		t.tiles = min(f.experts(), columns) + columns/width // as in sort_by_expert: each expert may leave one part empty
	}
	t.factors = 2 * roundUp(f.x.Shape()[0].Max(), 128) * width * t.tiles
	if t.size = t.factors + 4*width*t.tiles; f.routed() {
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
	if f.routed() {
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
		q.decodeElements("experts_plain", args)
		return
	}
	e := args.extents
	args.limit, args.c.strides[2], args.c.strides[3] = w[0], e[2]/w[2], e[3]/w[3]
	tiles := divideUp(e[0], side) * divideUp(e[1], side) * e[2] * e[3]
	launch(q, kernel{basicModule, "matmul_plain"}, line(min(tiles, q.device.mostBlocks()), 256, shared), q.decoding(args))
}

func (q *queue) choicesArgs(f *product) choicesArgs {
	out := q.extents(f.node)
	c := choicesArgs{
		stride: f.batch(out), xStride: q.view(f.x).strides[1] / 4,
		fault: fault{q.work, int64(f.node.Index())}, used: int32(out[1]), experts: int32(f.experts()),
		spacing: f.node.Shape()[1].Max(), // a result's strides are those of its greatest extents
	}
	if f.chosen != nil {
		c.chosen, c.stride = q.address(f.chosen), f.chosen.Strides()[1]/4
	}
	return c
}

func (q *queue) productArgs(f *product) productArgs {
	args := productArgs{
		x: q.address(f.x), xStride: f.x.Strides()[1] / 4, gain: q.address(f.gain()),
		k: int32(q.extents(f.x)[0]), columns: int32(q.extents(f.node).Rows()), gated: flag(f.gated), constant: flag(!f.routed()),
	}
	if f.routed() {
		args.xStride, args.choices = q.view(f.x).strides[2]/4, q.choicesArgs(f)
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

// chunkPitch is the room for a chunk of one of matmul.cuh's Rows, copied in aligned pieces of 16 bytes.
func chunkPitch(t graph.Type) int64 {
	size := t.RowBytes(max(128, t.BlockLen()))
	if decoded(t) {
		size = t.RowBytes(256)
	}
	if t.BlockBytes()%16 != 0 {
		size = roundUp(size+15, 16)
	}
	return size | 16 // an odd number of pieces spreads the rows over the banks of shared memory
}

// matmulShared is the shared memory of a block of matmul.cuh.
func (d *device) matmulShared(t graph.Type, warps int64) int64 {
	const pairState = 32 // for four threads
	return d.build.tileStages*d.build.tileColumns*128 + warps*32*(pairState/4+chunkPitch(t)) + bookBytes(t)
}

// ringOf gives the sizes of matvec.cuh's Ring.
func ringOf(t graph.Type) (pitch, bytes int64) {
	piece, stages := int64(1024), int64(2)
	if t.Quantized() {
		if piece = t.RowBytes(1024); piece <= 704 {
			piece *= 2
		}
	}
	if piece < 960 || decoded(t) {
		stages = 3
	}
	pitch = roundUp(piece+15, 16)
	return pitch, stages * 2 * pitch
}

// matvecShape is how a block of matvec.cuh divides its shared memory.
type matvecShape struct{ columns, warps, shared int64 }

func (d *device) matvecShape(w *graph.Node, columns int64) (s matvecShape, fits bool) {
	const squaresBytes, mostColumns, fewestWarps, mostWarps = 256, 4, 4, 16
	k, fixedBytes := w.Shape()[0].Max(), squaresBytes+bookBytes(w.Type())
	_, ring := ringOf(w.Type())
	columnBytes := 4 * k
	if w.Type().Quantized() && w.Type() != graph.F8_E4M3 {
		columnBytes = roundUp(k/32*40, 16)
	}
	room := d.sharedLimit - fixedBytes
	if s.columns = min(columns, mostColumns, (room-fewestWarps*ring)/columnBytes); s.columns < 1 {
		return s, false
	}
	s.columns = divideUp(columns, divideUp(columns, s.columns))
	s.warps = min(mostWarps, (room-s.columns*columnBytes)/ring)
	s.shared = fixedBytes + s.columns*columnBytes + s.warps*ring
	return s, true
}

// forAnyBatch takes away the warps that a wider batch would have no room for. The
// warps divide a norm's sum among them, and its order must not depend on the batch.
func (d *device) forAnyBatch(w *graph.Node, s matvecShape) matvecShape {
	const valuesPerWarp = 256
	_, ring := ringOf(w.Type())
	for columns := range int64(fewColumns) {
		other, _ := d.matvecShape(w, columns+1)
		if other.warps < s.warps && other.warps*valuesPerWarp < w.Shape()[0].Max() {
			s.warps, s.shared = other.warps, s.shared-(s.warps-other.warps)*ring
		}
	}
	return s
}

func (q *queue) matvec(f *product, s matvecShape) {
	if f.norm != nil && !f.routed() {
		s = q.device.forAnyBatch(f.matrix(), s)
	}
	t, args := f.matrix().Type(), q.productArgs(f)
	pitch, _ := ringOf(t)
	args.blockColumns, args.pitch, args.encoding = int32(s.columns), int32(pitch), q.encoding(t, s.shared)
	k := productKernel(matvecModule, "matvec4_", t)
	if s.columns == 1 && !f.routed() && k.module == matvecModule {
		k = productKernel(matvecModule, "matvec1_", t)
	}
	g := line(min(q.device.multiprocessors, divideUp(int64(args.pairs), 4)), 32*s.warps, s.shared)
	g.Grid[1] = divideUp(int64(args.columns), s.columns)
	if f.routed() { // the choices share the GPU, so that each block has rows enough to stream
		g.Grid[0] = min(g.Grid[0], max(1, q.device.multiprocessors/g.Grid[1]))
	}
	launch(q, k, g, args)
}

func (q *queue) matmul(s *step) {
	d, f := q.device, s.product
	t, args := f.matrix().Type(), q.productArgs(f)
	columns := int64(args.columns)
	tiled, at := d.tilingOf(f, columns), func(offset int64) cu.DevicePtr { return q.scratch(s) + cu.DevicePtr(offset) }
	args.staged, args.factors = at(0), at(tiled.factors)
	if c := &args.choices; f.routed() {
		c.places, c.columns, c.tileExperts = at(tiled.places), at(tiled.columns), at(tiled.tileExperts)
		launch(q, kernel{matmulModule, "sort_columns"}, line(1, 256, 4*f.experts()), args)
	}
	args.pitch = int32(chunkPitch(t))
	stage := "stage_columns_f16"
	if t == graph.BF16 {
		stage = "stage_columns_bf16"
	}
	launch(q, kernel{matmulModule, stage}, line(columns, min(256, roundUp(int64(args.k)/8, 32)), 128), args)

	geometry := func(warps int64) driver.Geometry {
		g := line(tiled.tiles, 32*warps, d.matmulShared(t, warps))
		g.Grid[1] = divideUp(int64(args.pairs), 8*warps)
		return g
	}
	g := geometry(8)
	if g.Shared > d.sharedLimit || 2*g.Grid[0]*g.Grid[1] <= d.multiprocessors {
		g = geometry(4)
	}
	args.encoding = q.encoding(t, g.Shared)
	launch(q, productKernel(matmulModule, "matmul_", t), g, args)
}
