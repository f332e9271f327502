package backend

import (
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// turns holds, for every layer that rotates alike, a cosine and a sine for each
// element of each row, and a 1 for each row.
type turns struct{ cosines, sines, ones table }

type turnKey struct {
	positions, frequencies *graph.Node
	halves                 bool
}

func ropeNeeds(n *graph.Node) needs {
	e := n.Shape().Max()
	return needs{scratch: n.MaxBytes(), tables: 4 * e[2] * (2*e[0] + 1)}
}

// lowerRoPE is x cos + x′ sin, where x′ is x after a quarter turn. ggml's ROPE
// makes only that turn: it divides by what weft multiplies by, and so its angles
// at far positions round another way.
func lowerRoPE(r *run, n *graph.Node, out view, in []view) {
	const (
		length, mode, base, angle, gain = 1, 2, 5, 6, 8 // of ROPE's constants
		halvesMode                      = 2
	)
	rotated := 2 * in[2].shape[0]
	if rotated < out.shape[0] {
		r.copy(out, in[0])
	}
	x, out := in[0].slice(0, 0, rotated), out.slice(0, 0, rotated)
	quarter := params{length: int32(rotated), base: float(1), angle: float(math.Pi / 2), gain: float(1)}
	if n.Attrs().Halves {
		quarter[mode] = halvesMode
	}
	t, turned := r.turnsOf(n), r.temporary(graph.F32, x.shape[:]...)
	r.emitWith("ROPE", quarter, turned, x, r.upload(&t.ones))
	r.emit("MUL", turned, turned, r.upload(&t.sines))
	r.emit("MUL", out, x, r.upload(&t.cosines))
	r.emit("ADD", out, out, turned)
}

func (r *run) turnsOf(n *graph.Node) *turns {
	key := turnKey{n.Operands()[1], n.Operands()[2], n.Attrs().Halves}
	if t := r.turns[key]; t != nil {
		return t
	}
	positions, frequencies := r.read(key.positions).Ints(), r.read(key.frequencies).Floats()
	rows, pairs := len(positions), len(frequencies)
	step, partner := 2, 1
	if key.halves {
		step, partner = 1, pairs
	}
	cosines, sines := make([]float32, 2*pairs*rows), make([]float32, 2*pairs*rows)
	for row, position := range positions {
		for pair, frequency := range frequencies {
			sin, cos := math.Sincos(float64(float32(float32(position) * frequency)))
			i := 2*pairs*row + step*pair
			cosines[i], cosines[i+partner] = float32(cos), float32(cos)
			sines[i], sines[i+partner] = float32(sin), float32(sin)
		}
	}
	shape := []int64{2 * int64(pairs), 1, int64(rows)}
	r.turns[key] = &turns{
		table{graph.Floats(cosines, shape...)}, table{graph.Floats(sines, shape...)}, table{graph.Ints(slices.Repeat([]int32{1}, rows))},
	}
	return r.turns[key]
}
