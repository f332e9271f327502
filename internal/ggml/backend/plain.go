package backend

import (
	"github.com/weft/weft/graph"
)

// plainAttention is attention by products and a softmax, which every back end has for any head size.
type plainAttention struct {
	queries        view // [size, a, b, sets]; each set has keys and values of its own
	slots          int64
	scale, softCap float32
	// entries gives the keys and values of some slots, as f32 [size, slots, sets].
	entries      func(first, count int64) (keys, values view)
	slotElements int64 // the scratch that one slot's entries take, with their copies
	// mask, if not nil, gives what to add to the scores of some slots.
	mask func(first, count int64) view
	// extras are further scores, each [1, a, b, sets] or less, whose values are zeros.
	extras []view
}

// attended has the scores and the weights of the slots, and then of the extras.
type attended struct{ result, scores, weights view }

// plainElements is the scratch for one row of queries [size, heads, rows].
func plainElements(queries, out view, slots int64) int64 {
	return queries.shape[1] * (4*(slots+2) + queries.shape[0] + 4*out.shape[0])
}

func (r *run) attendPlainly(a plainAttention, valueSize int64) attended {
	e := a.queries.shape
	shaped := func(length int64) view { return r.floats(length, e[1], e[2], e[3]) }
	bySet := func(v view) view { return v.reshaped(v.shape[0], e[1]*e[2], e[3]) }
	columns, each := a.slots+int64(len(a.extras)), a.slotElements+2*e.Rows()
	queries, result := r.packed(a.queries), shaped(valueSize)
	if r.fill(result, 0); columns == 0 {
		return attended{result: result}
	}
	scores, weights := shaped(columns), shaped(columns)
	r.inChunks(a.slots, each, func(first, count int64) {
		keys, _ := a.entries(first, count)
		part := shaped(count)
		r.multiply(bySet(part), r.packed(keys), bySet(queries))
		if a.softCap == 0 {
			r.scale(part, part, a.scale, 0)
		} else {
			r.scale(part, part, a.scale/a.softCap, 0)
			r.emit("TANH", part, part)
			r.scale(part, part, a.softCap, 0)
		}
		if a.mask != nil {
			r.emit("ADD", part, part, a.mask(first, count))
		}
		r.copy(scores.slice(0, first, count), part)
	})
	for i, extra := range a.extras {
		column := shaped(1)
		r.emit("REPEAT", column, extra)
		r.clamp(column, column, -huge, huge) // so that a row with nothing else has weights
		r.copy(scores.slice(0, a.slots+int64(i), 1), column)
	}
	r.softmax(weights, scores)
	part := shaped(valueSize)
	r.inChunks(a.slots, each, func(first, count int64) {
		_, values := a.entries(first, count)
		r.multiply(bySet(part), r.copied(values.transposed()), bySet(r.packed(weights.slice(0, first, count))))
		r.emit("ADD", result, result, part)
	})
	return attended{result, scores, weights}
}

func intTable(columns, rows int64, at func(column, row int64) int32) *table {
	return newTable(graph.I32, func() []byte {
		values := make([]int32, columns*rows)
		for i := range columns * rows {
			values[i] = at(i%columns, i/columns)
		}
		return graph.Ints(values).Bytes
	}, columns*rows)
}

// maskTable has 0 for what is seen, and else −∞.
func maskTable(columns, rows int64, seen func(column, row int64) bool) *table {
	t := intTable(columns, rows, func(column, row int64) int32 {
		if seen(column, row) {
			return 0
		}
		return float(-infinity)
	})
	t.typ = graph.F32
	return t
}

// flashRows is the fewest rows for which ggml's CPU back end sums values in f32.
const flashRows = 64

func lowerMaskedAttention(r *run, n *graph.Node, out view, in []view) {
	queries, keys, values := in[0], in[1], in[2]
	heads, slots, kvHeads := queries.shape[2], keys.shape[1], keys.shape[2]
	kernel := r.device.support.leastGroup(head{KeySize: keys.shape[0], ValueSize: values.shape[0], Cache: graph.F16}) == 1
	if kernel && queries.shape[1] >= flashRows && (len(in) == 3 || in[3].shape[2] == 1) {
		if r.flashAttend(out, n.Attrs().Scale, 0, in); !r.dry() {
			return
		}
	}
	for item := range queries.shape[3] {
		r.inChunks(queries.shape[1], plainElements(queries.swapped(1, 2), out, slots), func(row, rows int64) {
			floor := r.floats(1) // gives zeros to a row that sees nothing
			r.fill(floor, -huge)
			plain := plainAttention{
				queries: queries.slice(3, item, 1).slice(1, row, rows).split(2, heads/kvHeads), extras: []view{floor},
				slots: slots, slotElements: 2*kvHeads*(keys.shape[0]+values.shape[0]) + heads*rows, scale: n.Attrs().Scale,
				entries: func(first, count int64) (view, view) {
					return r.widened(keys.slice(3, item, 1).slice(1, first, count)), r.widened(values.slice(3, item, 1).slice(1, first, count))
				},
			}
			for _, mask := range in[3:] {
				plain.mask = func(first, count int64) view {
					part := r.widened(mask.slice(3, item%mask.shape[3], 1).slice(1, row, rows).slice(0, first, count))
					return part.split(2, min(part.shape[2], heads/kvHeads))
				}
			}
			result := r.attendPlainly(plain, out.shape[0]).result
			r.copy(out.slice(3, item, 1).slice(2, row, rows), result.reshaped(out.shape[0], rows, heads).swapped(1, 2))
		})
	}
}
