package main

import "github.com/weft/weft/devices/cpu/internal/gen/layout"

// prefetchBytes is how far ahead weights are requested.
const prefetchBytes = 1024

// prefetchAhead requests the weights that lie ahead of some bytes.
func (f *function) prefetchAhead(w gp, bytes int) {
	for at := 0; at < bytes; at += lineBytes {
		f.prefetchLine(w.at(prefetchBytes + at))
	}
}

// once loads each word when it is first wanted.
func once(load func(word int) vec) func(word int) vec {
	loaded := map[int]vec{}
	return func(word int) vec {
		if loaded[word] == 0 {
			loaded[word] = load(word)
		}
		return loaded[word]
	}
}

// assemble joins pieces. Masks come from a function, as only hot ones deserve a register.
func (f *function) assemble(pieces []layout.Piece, word func(int) vec, mask func(byte) vec) vec {
	first := pieces[0]
	v, survivors := f.shift(bytes16, word(first.Word), first.Shift), byte(0xff)<<max(first.Shift, 0)>>max(-first.Shift, 0)
	if first.Mask != survivors {
		v = f.and(v, mask(first.Mask))
	}
	for _, p := range pieces[1:] {
		f.insert(v, f.shift(bytes16, word(p.Word), p.Shift), mask(p.Mask))
	}
	return v
}

// quarter is four rows of a block of weights, one in each lane.
type quarter struct {
	*function
	t     blockType
	block gp
	index int
}

// field is the rows' fields of some size, at an offset of one row's block.
func (q quarter) field(at, bytes int) mem { return q.block.at(at*tileRows + q.index*4*bytes) }

func (q quarter) header() func(at int) vec {
	return once(func(at int) vec { return q.load(q.field(at, 4)) })
}

// steps unpacks the span at an address, but for taking off the midpoint.
func (q quarter) steps(span mem) func(step int) vec {
	word := once(func(n int) vec { return q.load(span.plus(n*lineBytes + q.index*vectorBytes)) })
	return func(step int) vec {
		values := q.assemble(q.t.pieces(step), word, func(b byte) vec { return q.constant(b) })
		if q.t.levels == nil {
			return values
		}
		var table []byte
		for _, level := range q.t.levels {
			table = append(table, byte(level))
		}
		return q.lookUp(q.constant(table...), values)
	}
}

// factor is the scale (0) or the shift (1).
func (q quarter) factor(which int) vec {
	switch {
	case q.t.expanded || q.t.unpacked:
		return q.load(q.field(4*which, 4))
	case q.t.scaleBytes > 1:
		return q.fcvtl(0, q.loadLow(8, q.field(2*which, 2)))
	}
	// 2^(e−128). The second form is the greater only where that is subnormal.
	const none = 0xff
	spread := q.constant(0, none, none, none, 1, none, none, none, 2, none, none, none, 3, none, none, none)
	e, one := q.lookUp(q.loadLow(4, q.field(0, 1)), spread), q.words(1)
	return q.smax(q.shift(words4, q.sub(words4, e, one), 23), q.shift(words4, q.add(words4, e, one), 21))
}

// storeGroupScales writes a line of 32-bit numbers for each group.
func (q quarter) storeGroupScales(to mem) {
	to = to.plus(q.index * vectorBytes)
	if q.t.scales == nil {
		q.storeScalesIQ4XS(to)
		return
	}
	word := q.header()
	for i, pieces := range q.t.scales {
		four := q.assemble(pieces, word, q.filled)
		if q.t.scalesMidpoint != 0 {
			four = q.sub(bytes16, four, q.filled(q.t.scalesMidpoint))
		}
		for n := range 4 {
			q.store(q.sshr(q.shift(words4, four, 24-8*n), 24), to.plus((4*i+n)*lineBytes))
		}
	}
}

func (q quarter) storeScalesIQ4XS(to mem) {
	// Flipping the top bit of six takes 32 off, if they are then read as signed.
	high := q.sxtl(0, q.xor(q.loadLow(8, q.field(2, 2)), q.filled(0xaa)))
	low, lowBits := q.load(q.field(4, 4)), q.shift(words4, q.filled(0xff), -2)
	for g := range q.t.groups {
		scale := q.shift(words4, high, 30-2*g)
		q.insert(scale, q.shift(words4, low, 26-4*g), lowBits)
		q.store(q.sshr(scale, 26), to.plus(g*lineBytes))
	}
}

// minsAt is where an expanded block has its minimums.
func (t blockType) minsAt() int { return t.scaleBytes + 4*t.groups }

// mins returns 16-bit minimums: the four rows of one group, then those of the next.
func (q quarter) mins() (pairs []vec) {
	if q.t.expanded {
		for i := range q.t.groups / 2 {
			pairs = append(pairs, q.load(q.field(q.t.minsAt()+4*i, 4)))
		}
		return pairs
	}
	word, byGroup := q.header(), q.constant(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15)
	for _, pieces := range q.t.mins {
		four := q.lookUp(q.assemble(pieces, word, q.filled), byGroup)
		pairs = append(pairs, q.sxtlBytes(0, four), q.sxtlBytes(1, four))
	}
	return pairs
}

const expandSignature = "(panel, w, work *byte, blocks int)"

func (f *function) expandBlocks(t blockType) {
	panel, w, e := f.argument("panel"), f.argument("w"), t.inPanel()
	f.repeat(f.argument("blocks"), func() {
		f.prefetchAhead(w, t.headerBytes()*tileRows)
		for i := range quarters {
			quarter{f, t, w, i}.expandHeader(quarter{f, e, panel, i})
		}
		f.advance(t.headerBytes()*tileRows, w)
		f.advance(e.headerBytes()*tileRows, panel)
		f.repeat(f.number(t.spans()), func() {
			f.prefetchAhead(w, t.spanBytes()*tileRows)
			f.interleaved(quarters, func(i int) { quarter{f, t, w, i}.expandSpan(quarter{f, e, panel, i}) })
			f.advance(t.spanBytes()*tileRows, w)
			f.advance(e.spanBytes()*tileRows, panel)
		})
	})
}

func (q quarter) expandHeader(to quarter) {
	for which := range to.t.scaleBytes / 4 {
		q.store(q.factor(which), to.field(4*which, 4))
	}
	if q.t.isWide() {
		q.storeGroupScales(to.block.at(to.t.scaleBytes * tileRows))
	}
	if q.t.mins != nil {
		for i, pair := range q.mins() {
			q.store(pair, to.field(to.t.minsAt()+4*i, 4))
		}
	}
}

func (q quarter) expandSpan(to quarter) {
	unpack := q.steps(q.block.at(0))
	for _, run := range q.t.runs() {
		for _, step := range run {
			values := unpack(step)
			if q.t.midpoint != 0 {
				values = q.sub(bytes16, values, q.constant(byte(q.t.midpoint)))
			}
			q.store(values, to.field(4*step, 4))
		}
	}
}
