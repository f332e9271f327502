package backend

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// turns holds the angles of a run, for every layer that rotates alike. ggml's ROPE
// multiplies powers of a base, which round otherwise than weft's frequencies, so
// the host finds the angles. Every row is then said to be at position 1.
type turns struct {
	// One row has the position and then a divisor for each pair, which gives its angle.
	single *table
	// Several have a cosine and a sine for each element, and a position for each row.
	cosines, sines, ones *table
}

type turnKey struct {
	positions, frequencies *graph.Node
	halves                 bool
}

// lowerRoPE is one node for one row. For more it is x cos + x′ sin, where x′ is x after a quarter turn.
func lowerRoPE(r *run, n *graph.Node, out view, in []view) {
	const (
		length, mode, base, angle, gain = 1, 2, 5, 6, 8 // of ROPE's constants
		halvesMode                      = 2
	)
	pairs, t := in[2].shape[0], r.turnsOf(n)
	constants := params{length: int32(2 * pairs), base: float(1), angle: float(1), gain: float(1)}
	if n.Attrs().Halves {
		constants[mode] = halvesMode
	}
	x := in[0]
	if out.shape[0]%2 == 1 || t.single == nil { // ROPE copies the rest of a head only in pairs
		if 2*pairs < out.shape[0] {
			r.copy(out, x)
		}
		x, out = x.slice(0, 0, 2*pairs), out.slice(0, 0, 2*pairs)
	}
	if t.single != nil {
		both := r.upload(t.single)
		r.emitWith("ROPE", constants, out, x, both.reshaped(1), packedAt(both.plus(r.device.alignment), graph.F32, pairs))
		return
	}
	turned := r.like(x)
	constants[angle] = float(math.Pi / 2)
	r.emitWith("ROPE", constants, turned, x, r.upload(t.ones))
	r.emit("MUL", turned, turned, r.upload(t.sines))
	r.emit("MUL", out, x, r.upload(t.cosines))
	r.emit("ADD", out, out, turned)
}

func (r *run) turnsOf(n *graph.Node) *turns {
	key := turnKey{n.Operands()[1], n.Operands()[2], n.Attrs().Halves}
	if r.turns[key] != nil {
		return r.turns[key]
	}
	positions, frequencies := r.read(key.positions).Ints(), r.read(key.frequencies).Floats()
	if len(positions) == 1 {
		r.turns[key] = &turns{single: divisors(positions[0], frequencies, r.device.alignment)}
	} else {
		r.turns[key] = key.several(positions, frequencies)
	}
	return r.turns[key]
}

func angleOf(position int32, frequency float32) float64 {
	return float64(float32(float32(position) * frequency))
}

func divisors(position int32, frequencies []float32, alignment int64) *table {
	const negligible = 1e-30
	words := make([]int32, alignment/4)
	words[0] = 1
	for _, frequency := range frequencies {
		words = append(words, float(float32(1/cmp.Or(math.Remainder(angleOf(position, frequency), 2*math.Pi), negligible))))
	}
	return tableOf(graph.Ints(words))
}

func (k turnKey) several(positions []int32, frequencies []float32) *turns {
	rows, pairs := len(positions), len(frequencies)
	step, partner := 2, 1
	if k.halves {
		step, partner = 1, pairs
	}
	cosines, sines := make([]float32, 2*pairs*rows), make([]float32, 2*pairs*rows)
	for row, position := range positions {
		for pair, frequency := range frequencies {
			sin, cos := math.Sincos(angleOf(position, frequency))
			i := 2*pairs*row + step*pair
			cosines[i], cosines[i+partner] = float32(cos), float32(cos)
			sines[i], sines[i+partner] = float32(sin), float32(sin)
		}
	}
	shape := []int64{2 * int64(pairs), 1, int64(rows)}
	return &turns{
		cosines: tableOf(graph.Floats(cosines, shape...)), sines: tableOf(graph.Floats(sines, shape...)),
		ones: tableOf(graph.Ints(slices.Repeat([]int32{1}, rows))),
	}
}
