package main

// The loops here do nothing useful as fast as the machine can, as yardsticks for benchmarks.

// readLimit loads a multiple of 256 bytes, as four streams.
func (o *file) readLimit() {
	o.define("readLimit", "(data *byte, size int)", func(f *function) {
		quarter := f.argument("size")
		f.emit("LSR $2, %s", quarter)
		streams := f.rowsFrom(f.argument("data"), quarter, 4)
		f.consume(quarter, lineBytes, func() {
			for _, stream := range streams {
				f32.load16(f, stream.at(0))
			}
			f.advance(lineBytes, streams...)
		})
	})
}

// multiplyLimit multiplies and adds 768 pairs of bytes a round.
func (o *file) multiplyLimit(set isa) {
	const products, chains = 768, 24
	o.define("multiplyLimit"+set.suffix, "(rounds int)", func(f *function) {
		x := f.filled(1)
		var sums [chains]vec
		for i := range sums {
			sums[i] = f.filled(0)
		}
		f.repeat(f.argument("rounds"), func() {
			for i := range products / vectorBytes {
				if set.dotProduct {
					f.sdot(sums[i%chains], x, x, 0)
					continue
				}
				for half := range 2 {
					f.smlal(half, sums[(2*i+half)%chains], x, x)
				}
			}
		})
	})
}
