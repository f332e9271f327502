//go:build cuda

package cuda

import (
	"math"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices/cuda/internal/driver"
	"github.com/weft/weft/graph"
)

const (
	// The most columns that the matrix-vector kernels take when tensor cores could.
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
	return n.Offset()%16 == 0 && (n.Shape()[1] == 1 || n.Strides()[1]%16 == 0)
}

// streamable reports whether the fast kernels can address a matmul node's operands.
func streamable(n *graph.Node) bool {
	// These keep the kernels' 32-bit counts, and the grid, in range.
	const longestRow, mostRows, mostColumns = 1 << 24, 1 << 20, 1 << 28
	w, x := n.Operands()[0], n.Operands()[1]
	k, rows := w.Shape()[0], w.Shape()[1]
	return n.Shape().Rank() <= 2 && w.Shape().Rank() <= 2 && fixed(k) && k%32 == 0 && k <= longestRow &&
		fixed(rows) && rows <= mostRows && x.Shape()[1].Max() <= mostColumns && aligned16(x)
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
	return fits && f.x.Shape()[1].Max() <= fewColumns
}

func productScratch(d *device, s *step) int64 {
	f := s.product
	if f == nil || !d.hasTensorKernel(f.matrix()) || d.alwaysMatvec(f) {
		return 0
	}
	e := f.x.Shape().Max()
	return d.stagedBytes(e) + 4*e[1]
}

func (d *device) stagedBytes(x graph.Extents) int64 {
	return 2 * roundUp(x[0], 128) * roundUp(x[1], d.build.tileColumns)
}

func (q *queue) multiply(s *step) {
	f := s.product
	if f == nil {
		q.multiplyPlainly(s)
		return
	}
	columns := q.extents(f.x)[1]
	shape, fits := q.device.matvecShape(f.matrix(), columns)
	switch {
	case fits && columns <= fewColumns:
		q.matvec(f, shape)
	case q.device.hasTensorKernel(f.matrix()):
		q.matmul(s)
	default:
		q.multiplyPlainly(&step{node: s.node, reads: s.node.Operands()})
	}
}

func (q *queue) multiplyPlainly(s *step) {
	const side, shared = 64, 2 * 16 * 65 * 4
	args, w := q.operation(s), q.extents(s.reads[0])
	e := args.extents
	args.limit, args.c.strides[2], args.c.strides[3] = w[0], e[2]/w[2], e[3]/w[3]
	tiles := divideUp(e[0], side) * divideUp(e[1], side) * e[2] * e[3]
	launch(q, kernel{basicModule, "matmul_plain"}, line(min(tiles, q.device.mostBlocks()), 256, shared), args)
}

func (q *queue) productArgs(f *product) productArgs {
	x := q.extents(f.x)
	args := productArgs{
		x: q.address(f.x), xStride: f.x.Strides()[1] / 4, gain: q.address(f.gain()),
		k: int32(x[0]), columns: int32(x[1]), gated: flag(f.gated), constant: 1,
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
		args.matrices[i] = matrixArgs{q.address(t.matrix), t.matrix.Strides()[1], q.address(t.bias), q.address(t.out), rows, args.pairs}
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

func (q *queue) matvec(f *product, s matvecShape) {
	args := q.productArgs(f)
	args.blockColumns, args.lead = int32(s.columns), matvecLead
	name := "matvec4_"
	if s.columns == 1 {
		name = "matvec1_"
	}
	g := line(min(q.device.multiprocessors, divideUp(int64(args.pairs), 4)), 32*s.warps, s.shared)
	g.Grid[1] = divideUp(int64(args.columns), s.columns)
	launch(q, kernel{matvecModule, name + f.matrix().Type().String()}, g, args)
}

func (q *queue) matmul(s *step) {
	d, f := q.device, s.product
	t, x, args := f.matrix().Type(), q.extents(f.x), q.productArgs(f)
	args.staged = q.scratch(s)
	args.factors = args.staged + cu.DevicePtr(d.stagedBytes(x))
	// An odd number of pieces spreads the rows over the banks of shared memory.
	pitch := piecePitch(t, max(128, t.BlockLen())) | 16
	args.pitch = int32(pitch)
	stage := "stage_columns_f16"
	if t == graph.BF16 {
		stage = "stage_columns_bf16"
	}
	launch(q, kernel{matmulModule, stage}, line(x[1], min(256, roundUp(x[0]/8, 32)), 128), args)

	geometry := func(warps int64) driver.Geometry {
		g := line(divideUp(x[1], d.build.tileColumns), 32*warps, d.build.tileStages*d.build.tileColumns*128+warps*32*(4+pitch))
		g.Grid[1] = divideUp(int64(args.pairs), 8*warps)
		return g
	}
	g := geometry(8)
	if g.Shared > d.sharedLimit || 2*g.Grid[0]*g.Grid[1] <= d.multiprocessors {
		g = geometry(4)
	}
	launch(q, kernel{matmulModule, "matmul_" + t.String()}, g, args)
}
