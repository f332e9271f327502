package backend

import (
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// slotsOf reads and checks the loads and stores that follow n's state among its operands.
func (r *run) slotsOf(n *graph.Node, state int, slots int64) (loads, stores []int32) {
	loads, stores = r.read(n.Operands()[state+1]).Ints(), r.read(n.Operands()[state+2]).Ints()
	for row, load := range loads {
		if load != graph.LoadZeros && (load != graph.LoadPrevious || row == 0) {
			r.within(n, "slot", load, slots)
		}
		if stores[row] != graph.StoreNone {
			r.within(n, "slot", stores[row], slots)
		}
	}
	return loads, stores
}

// taps says where each row of a convolution finds its inputs, in a pool that has the
// run's rows, then zeros, and then the rows that were loaded from the state.
type taps struct {
	loaded       *table // rows of the state
	inputs       *table // [rows, kernel] rows of the pool
	kept, stored *table // rows of the pool, and the rows of the state that they go to
}

type tapsKey struct {
	loads, stores *graph.Node
	kernel, slots int64
}

func (r *run) tapsOf(n *graph.Node, kernel, slots int64) *taps {
	key := tapsKey{n.Operands()[graph.ConvLoads], n.Operands()[graph.ConvStores], kernel, slots}
	if t := r.taps[key]; t != nil {
		return t
	}
	loads, stores := r.slotsOf(n, graph.ConvState, slots)
	if r.err != nil {
		return nil
	}
	rows, past := int32(len(loads)), int32(kernel-1)
	var loaded, kept, stored, recent []int32
	inputs := make([]int32, int64(rows)*kernel)
	for row := range rows {
		load, store := loads[row], stores[row]
		if r.dry() {
			load, store = row%int32(slots), row%int32(slots)
		}
		if load != graph.LoadPrevious {
			recent = slices.Repeat([]int32{rows}, int(past))
		}
		for i := int32(0); i < past && load >= 0; i++ {
			recent[i] = rows + 1 + placeIn(&loaded, load*past+i)
		}
		recent = append(recent, row)
		for i, input := range recent {
			inputs[int32(i)*rows+row] = input
		}
		recent = recent[1:]
		for i := int32(0); i < past && store != graph.StoreNone; i++ {
			if at := placeIn(&stored, store*past+i); int(at) == len(kept) {
				kept = append(kept, recent[i])
			} else {
				kept[at] = recent[i]
			}
		}
	}
	r.taps[key] = &taps{tableOf(graph.Ints(loaded)), tableOf(graph.Ints(inputs)), tableOf(graph.Ints(kept)), tableOf(graph.Ints(stored))}
	return r.taps[key]
}

// placeIn adds x to a list unless it is there, and returns its index.
func placeIn(list *[]int32, x int32) int32 {
	i := slices.Index(*list, x)
	if i < 0 {
		i, *list = len(*list), append(*list, x)
	}
	return int32(i)
}

// lowerCausalConv takes the same few nodes however many sequences the run has.
func lowerCausalConv(r *run, n *graph.Node, out view, in []view) {
	channels, rows, kernel := out.shape[0], out.shape[1], in[graph.ConvWeights].shape[0]
	state := in[graph.ConvState]
	t := r.tapsOf(n, kernel, state.shape[2])
	if t == nil {
		return
	}
	loaded := t.loaded.shape[0]
	pool := r.floats(channels, rows+1+loaded)
	r.copy(pool.rows(0, rows), in[graph.ConvInput])
	r.into(pool.rows(rows, 1), func(zeros view) { r.fill(zeros, 0) })
	r.into(pool.rows(rows+1, loaded), func(past view) { r.emit("GET_ROWS", past, state.matrix(), r.upload(t.loaded)) })

	terms := r.floats(channels, rows, kernel)
	r.emit("GET_ROWS", terms.matrix(), pool, r.upload(t.inputs))
	r.emit("MUL", terms, terms, r.copied(in[graph.ConvWeights].transposed()).reshaped(channels, 1, kernel))
	r.sumOver(out, terms)

	kept := r.floats(channels, t.kept.shape[0])
	r.emit("GET_ROWS", kept, pool, r.upload(t.kept))
	r.setRows(state.matrix(), kept, r.upload(t.stored))
}

// segment is rows of linear attention that start from one state and keep only their last.
type segment struct {
	queries, keys, values view // [size, heads, rows]
	decay, beta           view // [1, heads, rows]; beta only for the delta rule
	// state is [key size, value size, heads], as ggml has it. A step returns the state after the rows.
	state view
	out   view
}

func lowerLinearAttention(r *run, n *graph.Node, out view, in []view) {
	slots, heads, rows := in[graph.LinearState], out.shape[1], out.shape[2]
	loads, stores := r.slotsOf(n, graph.LinearState, slots.shape[3])
	kind := recurrence{Delta: len(in) > graph.LinearBeta, KeySize: slots.shape[1], ValueSize: slots.shape[0]}
	step, tiled := r.stepPlainly, true
	if slices.Contains(r.device.support.Recurrences, kind) {
		if step, tiled = r.deltaRule, true; !kind.Delta {
			step, tiled = r.scan, false
		}
	}
	queries, keys := in[graph.LinearQueries], in[graph.LinearKeys]
	if tiled != n.Attrs().Tiled {
		queries, keys = r.forEachHead(queries, heads, n.Attrs().Tiled), r.forEachHead(keys, heads, n.Attrs().Tiled)
	}
	state := r.floats(kind.KeySize, kind.ValueSize, heads)
	slot := func(i int32) view { return slots.slice(3, int64(i), 1) }
	for _, part := range runsOf(rows, func(row int64) bool {
		return r.dry() || loads[row] == graph.LoadPrevious && stores[row-1] == graph.StoreNone
	}) {
		if r.err != nil {
			return
		}
		if load := loads[part.first]; load == graph.LoadZeros {
			r.fill(state, 0)
		} else if load != graph.LoadPrevious {
			r.copy(state, slot(load).transposed())
		}
		r.scope(func() {
			of := func(v view) view { return r.packed(v.slice(2, part.first, part.count)) }
			gate := func(operand int) view { return of(in[operand].reshaped(1, heads, rows)) }
			s := segment{queries: of(queries), keys: of(keys), values: of(in[graph.LinearValues]), decay: gate(graph.LinearDecay), state: state}
			if kind.Delta {
				s.beta = gate(graph.LinearBeta)
			}
			r.into(out.slice(2, part.first, part.count), func(out view) {
				s.out = out
				after := step(s)
				if store := stores[part.end()-1]; store != graph.StoreNone {
					r.copy(slot(store), after.transposed())
				}
				if carried := part.end() < rows && loads[part.end()] == graph.LoadPrevious; carried && after != state {
					r.copy(state, after)
				}
			})
		})
	}
}

// forEachHead repeats the heads of queries or keys until each head has its own.
func (r *run) forEachHead(x view, heads int64, tiled bool) view {
	size, few, rows := x.shape[0], x.shape[1], x.shape[2]
	if few == heads {
		return x
	}
	all := r.floats(size, heads, rows)
	if tiled {
		r.emit("REPEAT", all, x)
	} else {
		r.emit("REPEAT", all.reshaped(size, heads/few, few, rows), x.reshaped(size, 1, few, rows))
	}
	return all
}

// withState is room for the one result of ggml's recurrent kernels: the rows, and then the state.
func (r *run) withState(s segment) (both, rows, state view) {
	both = r.floats(s.out.shape.Elements() + s.state.shape.Elements())
	return both, both.reshaped(s.out.shape[:]...), both.slice(0, s.out.shape.Elements(), 1).reshaped(s.state.shape[:]...)
}

// oneState is the constant by which those kernels keep only the last state.
var oneState = params{1}

func (r *run) deltaRule(s segment) view {
	both, rows, state := r.withState(s)
	width, size := s.out.shape[0]*s.out.shape[1], s.out.shape[0]
	r.effort += 8 * s.out.shape.Elements() * size
	r.emitWith("GATED_DELTA_NET", oneState, both.reshaped(width, both.shape[0]/width), s.queries, s.keys, s.values, s.decay, s.beta, s.state)
	r.scale(s.out, rows, float32(math.Sqrt(float64(size))), 0) // ggml divides by it
	return state
}

// scan uses SSM_SCAN, which takes a step dt, decays by exp(A softplus(dt)) and multiplies
// the values by softplus(dt). Above 20 that is dt itself. So a tiny A and a large dt give
// any decay, and dividing the values by dt undoes the rest.
func (r *run) scan(s segment) view {
	const large, linear, forgetting = 1 << 30, 21, -60
	heads, count := s.out.shape[1], s.out.shape[2]
	dt, values, rates, first := r.like(s.decay), r.like(s.values), r.floats(1, heads), r.floats(1)
	r.clamp(dt, s.decay, forgetting, 0)
	r.scale(dt, dt, -large, linear)
	r.emit("DIV", values, s.values, dt)
	r.fill(rates, -1.0/large)
	r.fill(first, 0)
	both, rows, state := r.withState(s)
	r.effort += 4 * s.out.shape.Elements() * s.keys.shape[0]
	r.emitWith("SSM_SCAN", oneState, both, s.state, values, dt.reshaped(heads, count), rates, s.keys, s.queries, packedAt(first.place, graph.I32, 1))
	r.copy(s.out, rows)
	return state
}

// stepPlainly serves sizes for which the back end has no kernel, at about ten nodes a row.
func (r *run) stepPlainly(s segment) view {
	size, heads := s.out.shape[0], s.out.shape[1]
	factors, terms, column := r.like(s.decay), r.like(s.state), r.floats(1, size, heads)
	r.emit("EXP", factors, s.decay)
	project := func(x view) {
		r.emit("MUL", terms, s.state, x)
		r.emit("SUM_ROWS", column, terms)
	}
	for row := range s.out.shape[2] {
		byHead := func(v view) view { return v.slice(2, row, 1).reshaped(v.shape[0], 1, v.shape[1]) }
		key, change := byHead(s.keys), s.values.slice(2, row, 1).reshaped(1, size, heads)
		r.emit("MUL", s.state, s.state, byHead(factors))
		if s.beta.shape.Elements() > 0 {
			project(key)
			r.emit("SUB", column, change, column)
			r.emit("MUL", column, column, byHead(s.beta))
			change = column
		}
		r.emit("REPEAT", terms, key)
		r.emit("MUL", terms, terms, change)
		r.emit("ADD", s.state, s.state, terms)
		project(byHead(s.queries))
		r.copy(s.out.slice(2, row, 1), column.reshaped(size, heads))
	}
	return s.state
}
