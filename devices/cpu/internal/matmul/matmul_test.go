package matmul

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// problem is a product to compute on one tier.
type problem struct {
	level tier.Tier
	typ   graph.Type
	w     Matrix // not packed
	x     [][]float32
	// shared takes the route of a type that has no kernel of its own.
	shared bool
}

func (p problem) kernel(packed bool) Kernel {
	if form := decodedForm(p.typ); p.shared {
		return Kernel{typ: p.typ, form: form, fast: routinesFor(p.level, form)}
	}
	return For(p.level, p.typ, packed)
}

func weightTypes() []graph.Type {
	return slices.DeleteFunc(graph.Types(), func(t graph.Type) bool { return t == graph.I32 })
}

func eachKernel(t *testing.T, test func(t *testing.T, level tier.Tier, typ graph.Type)) {
	for _, level := range tier.Supported() {
		for _, typ := range weightTypes() {
			t.Run(level.String()+"/"+typ.String(), func(t *testing.T) { test(t, level, typ) })
		}
	}
}

// newProblem rounds cols up to whole blocks.
func newProblem(level tier.Tier, typ graph.Type, cols, rows, batch int) problem {
	rng := rand.New(rand.NewPCG(uint64(cols), uint64(rows)))
	cols = roundUp(cols, int(typ.BlockLen()))
	stride := int(typ.RowBytes(int64(cols)))
	p := problem{level, typ, Matrix{make([]byte, rows*stride), cols, rows, stride}, make([][]float32, batch), false}
	quant.Random(typ, p.w.Data, rng, 1)
	for i := range p.x {
		p.x[i] = make([]float32, cols)
		for j := range cols {
			p.x[i][j] = float32(rng.NormFloat64())
		}
	}
	return p
}

func (p problem) weights(packed bool) (Kernel, Matrix) {
	k, w := p.kernel(packed), p.w
	if packed {
		w.Data = bytes.Clone(w.Data)
		k.Pack(w, 0, w.Rows, new(Scratch))
	}
	return k, w
}

func (p problem) input() Input {
	k := p.kernel(false)
	x := Input{Rows: len(p.x), Stride: k.InputStride(p.w.Cols)}
	x.Data = make([]byte, x.Rows*x.Stride)
	for i, row := range p.x {
		k.Prepare(x.Data[i*x.Stride:], row)
	}
	return x
}

func (p problem) solve(packed bool) []float32 {
	k, w := p.weights(packed)
	out := slices.Repeat([]float32{untouched}, len(p.x)*w.Rows)
	k.Multiply(out, w.Rows, w, 0, w.Rows, p.input(), new(Scratch))
	return out
}

const untouched = -12345

func (p problem) decoded(row int) []float32 {
	values := make([]float32, p.w.Cols)
	quant.Decode(p.typ, values, p.w.Data[row*p.w.Stride:])
	return values
}

// checkAgainstFloat64 allows an error relative to the root of the summed squares of the products.
func (p problem) checkAgainstFloat64(t *testing.T, tolerance float64) {
	t.Helper()
	out := p.solve(true)
	for j := range p.w.Rows {
		weights := p.decoded(j)
		for i, x := range p.x {
			var want, squares float64
			for n, w := range weights {
				term := float64(w) * float64(x[n])
				want, squares = want+term, squares+term*term
			}
			if got := float64(out[i*p.w.Rows+j]); !(math.Abs(got-want) <= tolerance*math.Sqrt(squares)) {
				t.Fatalf("%d columns: weight row %d × activation row %d = %v, want %v", p.w.Cols, j, i, got, want)
			}
		}
	}
}

func checkSame(t *testing.T, what string, got, want []float32) {
	t.Helper()
	for i := range want {
		if math.Float32bits(got[i]) != math.Float32bits(want[i]) {
			t.Fatalf("%s: element %d is %v, want %v", what, i, got[i], want[i])
		}
	}
}

func TestProductsAreCloseToFloat64(t *testing.T) {
	eachKernel(t, func(t *testing.T, level tier.Tier, typ graph.Type) {
		tolerance := 1e-4
		if For(level, typ, false).Format() != Float {
			tolerance = 0.04 // about five deviations of the error of rounding activations
		}
		for _, cols := range []int{1, 7, 8, 75, 1301} {
			newProblem(level, typ, cols, 19, 13).checkAgainstFloat64(t, tolerance)
		}
	})
}

func TestAssemblyHasTheBitsOfItsTwin(t *testing.T) {
	eachKernel(t, func(t *testing.T, level tier.Tier, typ graph.Type) {
		if level == tier.Generic || For(level, typ, false).Format() == Float {
			t.Skip("only quantised assembly must match: the float twin leaves it to the compiler whether to fuse")
		}
		p := newProblem(level, typ, 2304, 35, 31)
		clear(p.x[1][:512])
		for i := range p.x[2] {
			p.x[2][i] *= 1e-38
		}
		twin := p
		twin.level = tier.Generic
		if !bytes.Equal(p.input().Data, twin.input().Data) {
			t.Fatal("prepared activations differ")
		}
		checkSame(t, "product", p.solve(true), twin.solve(false))
	})
}

func TestADecoderAloneGivesTheResultsOfATypesOwnKernel(t *testing.T) {
	eachKernel(t, func(t *testing.T, level tier.Tier, typ graph.Type) {
		if !typ.Quantized() || layouts[typ].scaleBytes == 0 {
			t.Skip("there is only one route for this type")
		}
		for _, batch := range []int{1, 19} {
			own := newProblem(level, typ, 1301, 35, batch)
			shared := own
			if shared.shared = true; quant.HasOffset(typ) {
				shared.checkAgainstFloat64(t, 1e-4)
			} else {
				checkSame(t, "product", shared.solve(false), own.solve(true))
			}
		}
	})
}

// Activations of ±1 are exact as bytes, and with saturated weights they fill the 16-bit sums.
func TestExtremeValuesDoNotOverflow(t *testing.T) {
	eachKernel(t, func(t *testing.T, level tier.Tier, typ graph.Type) {
		if !typ.Quantized() || layouts[typ].scaleBytes == 0 {
			t.Skip("a float type has no 16-bit sums, and the types with kernels bring the shared ones their extremes")
		}
		for _, batch := range []int{2, 32} {
			p := newProblem(level, typ, 256, 16, batch)
			fields := layouts[typ]
			for at := range p.w.Data {
				if n := at % int(typ.BlockBytes()); n < fields.scaleAt || n >= fields.scaleAt+fields.scaleBytes {
					p.w.Data[at] = []byte{0x00, 0xff, 0x80, 0x7f}[at/p.w.Stride%4]
				}
			}
			for i := range p.x {
				p.x[i] = slices.Repeat([]float32{float32(1 - i%2*2)}, 256)
			}
			p.checkAgainstFloat64(t, 1e-3)
			p.shared = true
			p.checkAgainstFloat64(t, 1e-3)
		}
	})
}

func TestBitsDoNotDependOnBatchOrLayout(t *testing.T) {
	eachKernel(t, func(t *testing.T, level tier.Tier, typ graph.Type) {
		p := newProblem(level, typ, 1301, 21, batchRows+9)
		want := p.solve(true)
		for _, batch := range []int{1, 2, 3, 4, 5, 7, 8, 9, 11, 13, 16, 17, 29, 30, 31, 32} {
			few := p
			few.x = p.x[batch:][:batch]
			checkSame(t, "packed", few.solve(true), want[batch*21:][:batch*21])
			checkSame(t, "not packed", few.solve(false), want[batch*21:][:batch*21])
		}
		p.x = p.x[batchRows+8:]
		checkSame(t, "last row alone", p.solve(true), want[(batchRows+8)*21:])
	})
}

func TestRowsLongerThanOneCallAreSummedInOrder(t *testing.T) {
	eachKernel(t, func(t *testing.T, level tier.Tier, typ graph.Type) {
		p := newProblem(level, typ, directCols+300, 16, 1)
		checkSame(t, "product", p.solve(true), p.solve(false))
	})
}

func TestARangeWritesOnlyItsOwnOutputs(t *testing.T) {
	eachKernel(t, func(t *testing.T, level tier.Tier, typ graph.Type) {
		const rows, stride = 37, 41
		for _, batch := range []int{3, 31} {
			p := newProblem(level, typ, 256, rows, batch)
			whole := p.solve(true)
			k, w := p.weights(true)
			for _, r := range [][2]int{{0, 16}, {16, rows}, {32, rows}, {16, 16}} {
				got := slices.Repeat([]float32{untouched}, (batch+8)*stride)
				want := slices.Clone(got)
				for i := range batch {
					copy(want[i*stride:][r[0]:r[1]], whole[i*rows+r[0]:])
				}
				k.Multiply(got, stride, w, r[0], r[1], p.input(), new(Scratch))
				checkSame(t, "output", got, want)
			}
		}
	})
}

func TestStridedWeightsGiveTheSameBits(t *testing.T) {
	eachKernel(t, func(t *testing.T, level tier.Tier, typ graph.Type) {
		dense := newProblem(level, typ, 300, 35, 2)
		spaced := dense
		spaced.w.Stride += 12
		spaced.w.Data = bytes.Join(slices.Collect(slices.Chunk(dense.w.Data, dense.w.Stride)), make([]byte, 12))
		checkSame(t, "product", spaced.solve(false), dense.solve(true))
	})
}

func TestNaNReachesOnlyItsOwnRow(t *testing.T) {
	eachKernel(t, func(t *testing.T, level tier.Tier, typ graph.Type) {
		p := newProblem(level, typ, 256, 16, 3)
		p.x[1][77] = float32(math.NaN())
		for i, v := range p.solve(true) {
			if math.IsNaN(float64(v)) != (i/16 == 1) {
				t.Fatalf("element %d is %v", i, v)
			}
		}
	})
}

func TestPackedRowsDecodeAndUnpack(t *testing.T) {
	eachKernel(t, func(t *testing.T, level tier.Tier, typ graph.Type) {
		for _, cols := range []int{1, 9, 40, 601} {
			p := newProblem(level, typ, cols, 37, 0)
			k, w := p.weights(true)
			got := make([]float32, w.Cols)
			for row := range w.Rows {
				k.DecodeRow(got, w, row)
				checkSame(t, "decoded row", got, p.decoded(row))
			}
			k.Unpack(w, 16, w.Rows, new(Scratch))
			k.Unpack(w, 0, 16, new(Scratch))
			if !bytes.Equal(w.Data, p.w.Data) {
				t.Fatalf("%d columns: unpacking did not restore the weights", w.Cols)
			}
		}
	})
}

func TestMultiplyingDoesNotAllocate(t *testing.T) {
	eachKernel(t, func(t *testing.T, level tier.Tier, typ graph.Type) {
		p := newProblem(level, typ, 256, 19, 13)
		k, w := p.weights(true)
		x, out, s := p.input(), make([]float32, 19*13), new(Scratch)
		if n := testing.AllocsPerRun(2, func() {
			k.Prepare(x.Data, p.x[0])
			k.Multiply(out, 19, w, 0, 19, x, s)
		}); n != 0 {
			t.Errorf("%v allocations", n)
		}
	})
}

// AMX's panels take only whole groups of rows. This gives any tier's that rule.
func TestRowsThatAPanelCannotTakeAreMultipliedDirectly(t *testing.T) {
	eachKernel(t, func(t *testing.T, level tier.Tier, typ graph.Type) {
		p := newProblem(level, typ, 2304, 19, 37)
		k, w := p.weights(true)
		if k.fast == nil || k.fast.panel == nil || k.fast.panelStep > 0 {
			t.Skip("this kernel has no panel, or one with that rule already")
		}
		const step = 16
		own, strict := k.fast, *k.fast
		strict.directBatch, strict.panelRows, strict.panelStep = step-1, batchRows, step
		group := 1
		if step%own.panelRows == 0 { // Arm's panels cannot take a single row
			group = own.panelRows
		}
		x, out := p.input(), make([]float32, 37*19)
		strict.panel = func(w, x *byte, out *float32, work *byte, blocks, rows, xStride, outStride int, next uintptr, resume bool) {
			if rows%step != 0 {
				t.Fatalf("a panel was given %d rows", rows)
			}
			for row := 0; row < rows; row += group {
				own.panel(w, (*byte)(unsafe.Add(unsafe.Pointer(x), row*xStride)), (*float32)(unsafe.Add(unsafe.Pointer(out), row*outStride)),
					work, blocks, group, xStride, outStride, next, resume)
			}
		}
		k.fast = &strict
		k.Multiply(out, 19, w, 0, 19, x, new(Scratch))
		checkSame(t, "product", out, p.solve(true))
	})
}
