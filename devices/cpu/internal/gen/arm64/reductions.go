package main

import "math"

// reduction is a way to combine numbers.
type reduction struct {
	identity float32
	combine  func(f *function, total, term vec)
}

var (
	summing = reduction{0, (*function).faddTo}
	// Arm's own maximum would not skip a signalling NaN.
	maximum = reduction{float32(math.Inf(-1)), func(f *function, best, x vec) { f.insert(best, x, f.fcmgt(x, best)) }}
)

// reduce returns the combination of some terms. With one chain, a term's lane is
// its index modulo 4, so identities at the end of x do not change the result.
func (f *function) reduce(r reduction, chains int, slices []gp, term func(cursor) vec) {
	totals := make([]vec, chains)
	for i := range totals {
		totals[i] = f.clone(f.float(r.identity))
	}
	lane := f.clone(f.words(math.MaxUint32, 0, 0, 0))
	f.sweep(f.length("x"), slices, 4, 1, func(c cursor) {
		v := term(c)
		if c.bytes < vectorBytes {
			v = f.broadcast(v, 0)
			f.into("VBIF", bytes16, v, f.float(r.identity), lane)
			f.emit("VEXT $12, V%s.B16, V%[1]s.B16, V%[1]s.B16", lane)
		}
		r.combine(f, totals[c.slot%chains], v)
	})
	combine := func(a, b vec) vec { r.combine(f, a, b); return a }
	all := fold(totals, combine)
	combine(all, f.rotate(all, 8))
	f.emit("FMOVS F%s, %s", combine(all, f.rotate(all, 4)), f.slot("ret"))
}

func (o *file) reductions() {
	plain := func(r reduction) func(*function) {
		return func(f *function) {
			x := f.base("x")
			f.reduce(r, 4, []gp{x}, func(c cursor) vec { return c.read(x) })
		}
	}
	o.define("sumARMv8", "(x []float32) float32", plain(summing))
	o.define("greatestARMv8", "(x []float32) float32", plain(maximum))
	o.define("sumSquaresARMv8", "(x []float32, centre float32) float32", func(f *function) {
		x, centre := f.base("x"), f.scalar("centre")
		f.reduce(summing, 4, []gp{x}, func(c cursor) vec {
			d := f.fsub(c.read(x), centre)
			return f.fmul(d, d)
		})
	})
	o.define("expSumARMv8", "(dst, x []float32, shift float32) float32", func(f *function) {
		dst, x, shift := f.base("dst"), f.base("x"), f.scalar("shift")
		f.reduce(summing, 1, []gp{dst, x}, func(c cursor) vec {
			e := f.exp(f.fsub(c.read(x), shift))
			c.write(e, dst)
			return e
		})
	})
	o.define("firstAboveARMv8", "(x []float32, bar float32) int", (*function).firstAbove)
}

// firstAbove skips runs that hold nothing above the bar, then looks one by one.
func (f *function) firstAbove() {
	x, left, index, bar := f.base("x"), f.length("x"), f.number(0), f.scalar("bar")
	scan := func(count int, above func() vec) {
		found, next := f.newLabel("found"), f.newLabel("next")
		f.consume(left, count, func() {
			f.emit("FMOVS F%s, %s", above(), scratch)
			f.emit("CBNZ %s, %s", scratch, found)
			f.advance(4*count, x)
			f.advance(count, index)
		})
		f.emit("B %s", next)
		f.mark(found)
		f.advance(count, left)
		f.mark(next)
	}
	scan(spanLen, func() vec {
		above := f.loadSpan(x.at(0))
		for i, v := range above {
			above[i] = f.fcmgt(v, bar)
		}
		return f.umaxv(fold(above, f.or))
	})
	scan(1, func() vec { return f.fcmgt(f.loadLow(4, x.at(0)), bar) })
	f.emit("MOVD %s, %s", index, f.slot("ret"))
}
