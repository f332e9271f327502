package main

import "github.com/weft/weft/devices/cpu/internal/gen/layout"

// interleaver copies a block of four rows into their quarter of a tile.
type interleaver struct {
	*function
	rows         []gp
	wide, narrow gp // the quarter's place among fields of four bytes, and of fewer
}

// interleaveLoop emits a function that runs body for each size bytes of each four rows.
func (o *file) interleaveLoop(typeName string, size, narrowBytes int, body func(interleaver)) {
	o.define("interleave"+typeName, "(tile, rows *byte, stride, count int)", func(f *function) {
		tile, rows, stride := f.argument("tile"), f.argument("rows"), f.argument("stride")
		f.repeat(f.argument("count"), func() {
			first, wide, narrow := f.copyOf(rows), f.copyOf(tile), f.copyOf(tile)
			f.repeat(f.number(quarters), func() {
				body(interleaver{f, f.rowsFrom(first, stride, 4), wide, narrow})
				f.emit("ADD %s<<2, %s", stride, first)
				f.advance(vectorBytes, wide)
				f.advance(4*narrowBytes, narrow)
			})
			f.advance(size*tileRows, tile)
			f.advance(size, rows)
		})
	})
}

func (o *file) interleavers() {
	o.interleaveLoop(f32.name, vectorBytes, 0, func(v interleaver) {
		for i, column := range v.transpose(words4, 0) {
			v.store(column, v.wide.at(i*lineBytes))
		}
	})
	for _, t := range []floatType{f16, bf16} {
		o.interleaveLoop(t.name, vectorBytes, t.bytes, func(v interleaver) {
			for i, columns := range v.transpose(halves8, 0) {
				v.storeLow(8, columns, v.narrow.at(i*lineBytes))
				v.storeLow(8, v.rotate(columns, 8), v.narrow.at(i*lineBytes+lineBytes/2))
			}
		})
	}
	for _, t := range blockTypes {
		o.interleaveLoop(t.name, t.bytes(), min(t.scaleBytes, 2), func(v interleaver) { v.block(t) })
	}
}

// transpose loads a vector from each row, and returns their lanes column by column.
func (v interleaver) transpose(s shape, offset int) (x [4]vec) {
	for i, row := range v.rows {
		x[i] = v.load(row.at(offset))
	}
	for range 2 {
		x = [4]vec{v.zip(s, 0, x[0], x[2]), v.zip(s, 1, x[0], x[2]), v.zip(s, 0, x[1], x[3]), v.zip(s, 1, x[1], x[3])}
	}
	return x
}

// wordsIn finds the rows' words at an offset, reading only from first up to end.
func (v interleaver) wordsIn(first, end int) func(at int) vec {
	pieces := map[int][4]vec{}
	return func(at int) vec {
		start := min(at-(at-first)%vectorBytes, end-vectorBytes)
		if _, found := pieces[start]; !found {
			pieces[start] = v.transpose(words4, start)
		}
		return pieces[start][(at-start)/4]
	}
}

func (v interleaver) block(t blockType) {
	narrowBytes := t.scaleBytes + t.groupBytes%4
	if t.unpacked {
		narrowBytes = 0
	}
	v.narrowFields(t.scaleAt, narrowBytes)
	if layout.Plain[t.name] != nil {
		v.recode(t)
		return
	}
	word := v.wordsIn(narrowBytes, t.bytes())
	for at := narrowBytes; at < t.bytes(); at += 4 {
		x := word(at)
		if t.hasFifthBits && at == narrowBytes {
			x = v.regroupFifthBits(x)
		}
		v.store(x, v.wide.at(at*tileRows))
	}
}

// narrowFields starts the block with a field of one byte, or fields of two.
func (v interleaver) narrowFields(from, bytes int) {
	size := min(bytes, 2)
	move := map[int]string{1: "MOVB", 2: "MOVH"}[size]
	for at := 0; at < bytes; at += size {
		for i, row := range v.rows {
			v.emit("%sU %s, %s", move, row.at(from+at), scratch)
			v.emit("%s %s, %s", move, scratch, v.narrow.at(at*tileRows+i*size))
		}
	}
}

// recode makes spans of ggml's words.
func (v interleaver) recode(t blockType) {
	word := v.wordsIn(0, t.bytes()&^3)
	for at := 0; at < t.groupBytes; at += 4 {
		v.store(word(t.groupsAt+at), v.wide.at((t.scaleBytes+at)*tileRows))
	}
	for i, pieces := range layout.Recode(t.name, t.bits) {
		packed := v.assemble(pieces, func(n int) vec { return word(4 * n) }, v.filled)
		v.store(packed, v.wide.at(t.headerBytes()*tileRows+i*lineBytes))
	}
}

// regroupFifthBits has a twin of the same name in package matmul.
func (v interleaver) regroupFifthBits(x vec) vec {
	for _, swap := range []struct {
		distance int
		mask     uint32
	}{{3, 0x0a0a0a0a}, {6, 0x00cc00cc}, {12, 0x0000f0f0}, {8, 0x0000ff00}} {
		differ := v.and(v.xor(x, v.shift(words4, x, -swap.distance)), v.words(swap.mask))
		x = v.xor(v.xor(x, differ), v.shift(words4, differ, swap.distance))
	}
	return x
}
