package main

import "fmt"

// These are ProductStep and productRows in package vector.
const productStep, productRows = 16, 6

// bFormat is a Format of package vector.
type bFormat string

const (
	halves       bFormat = "halves"
	columnScaled bFormat = "columnScaled"
	rowScaled    bFormat = "rowScaled"
)

func (b bFormat) elementBytes() int {
	if b == halves {
		return 2
	}
	return 1
}

func (o *file) products() {
	for _, format := range []bFormat{halves, columnScaled, rowScaled} {
		for rows := 1; rows <= productRows; rows++ {
			o.define(fmt.Sprintf("%s%dARMv8", format, rows), "(p *Product)", func(f *function) { f.product(format, rows) })
		}
	}
}

// product computes a Product of package vector, in strips of columns.
type product struct {
	*function
	format bFormat
	p      gp
	a      []gp
	// These move along with the strips.
	out, b, scales gp
	ahead          []gp
	// These serve within a strip.
	row, offset, depthBytes, bStride, outStride gp
}

func (f *function) product(format bFormat, rows int) {
	k := product{function: f, format: format, p: f.argument("p"), row: f.gp(), offset: f.gp()}
	k.a = f.rowsFrom(k.field("A"), k.inBytes("AStride"), rows)
	k.out, k.b, k.scales = k.field("Out"), k.field("B"), k.field("Scales")
	k.ahead = []gp{k.field("Ahead"), k.field("Beyond")}
	k.depthBytes, k.bStride, k.outStride = k.inBytes("Depth"), k.field("BStride"), k.inBytes("OutStride")
	left := k.field("Cols")
	if rows <= 3 { // too few sums in a narrow strip to keep the multipliers busy
		f.consume(left, 2*productStep, func() { k.strip(2 * productStep) })
	}
	f.consume(left, productStep, func() { k.strip(productStep) })
}

func (k product) field(name string) gp { return k.word(fmt.Sprintf("Product_%s(%s)", name, k.p)) }

func (k product) inBytes(name string) gp {
	r := k.field(name)
	k.emit("LSL $2, %s", r)
	return r
}

func (k product) strip(cols int) {
	sums := make([][]vec, len(k.a))
	for r := range sums {
		for range cols / 4 {
			sums[r] = append(sums[r], k.filled(0))
		}
	}
	fresh, loop := k.newLabel("fresh"), k.newLabel("loop")
	k.emit("MOVBU Product_Fresh(%s), %s", k.p, scratch)
	k.emit("CBNZ %s, %s", scratch, fresh)
	k.eachSum(sums, func(sum vec, out mem) { k.emit("FMOVQ %s, F%s", out, sum) })
	k.mark(fresh)

	k.emit("MOVD %s, %s", k.b, k.row)
	k.emit("MOVD $0, %s", k.offset)
	k.mark(loop)
	k.addRow(sums, cols)
	k.emit("ADD %s, %s", k.bStride, k.row)
	k.advance(4, k.offset)
	k.emit("CMP %s, %s", k.depthBytes, k.offset)
	k.emit("BLT %s", loop)

	k.eachSum(sums, k.store)
	k.advance(4*cols, k.out)
	k.advance(cols*k.format.elementBytes(), k.b)
	if k.format == columnScaled {
		k.advance(4*cols, k.scales)
	}
}

func (k product) eachSum(sums [][]vec, visit func(sum vec, out mem)) {
	k.emit("MOVD %s, %s", k.out, k.row)
	for r, row := range sums {
		if r > 0 {
			k.emit("ADD %s, %s", k.outStride, k.row)
		}
		for i, sum := range row {
			visit(sum, k.row.at(i*vectorBytes))
		}
	}
}

// element is the F32 for the row of B in hand.
func (k product) element(of gp) vec { return k.result("FMOVS (%s)(%s), F%s", of, k.offset) }

func (k product) addRow(sums [][]vec, cols int) {
	for _, ahead := range k.ahead {
		k.prefetchLine(ahead.at(0))
	}
	k.advance(cols*k.format.elementBytes()/2, k.ahead...)
	a := once(func(r int) vec { return k.element(k.a[r]) })
	for col := 0; col < cols; col += productStep {
		b := k.widen(col)
		for r, row := range sums {
			for i, v := range b {
				k.fmlaLane(row[col/4+i], v, a(r), 0)
			}
		}
	}
}

// widen returns 16 elements of the row of B.
func (k product) widen(col int) (b []vec) {
	if k.format == halves {
		return f16.load16(k.function, k.row.at(2*col))
	}
	bytes := k.load(k.row.at(col))
	shorts := []vec{k.sxtlBytes(0, bytes), k.sxtlBytes(1, bytes)}
	var scale vec
	if k.format == rowScaled {
		scale = k.element(k.scales)
	}
	for i := range 4 {
		v := k.scvtf(k.sxtl(i%2, shorts[i/2]))
		if k.format == rowScaled {
			b = append(b, k.fmulFirst(v, scale))
		} else {
			b = append(b, k.fmul(v, k.load(k.scales.at(4*col+i*vectorBytes))))
		}
	}
	return b
}

func (o *file) prefetch() {
	o.define("prefetchARMv8", "(x []byte)", func(f *function) {
		x, left := f.base("x"), f.length("x")
		f.advance(lineBytes-1, left)
		f.consume(left, lineBytes, func() {
			f.prefetchLine(x.at(0))
			f.advance(lineBytes, x)
		})
	})
}
