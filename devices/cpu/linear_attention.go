package cpu

import (
	"math"

	"github.com/weft/weft/devices/cpu/internal/vector"
	"github.com/weft/weft/graph"
)

const (
	// bandFloats is the most of a head's state that a long stretch works on at a time,
	// so that it stays in the L1 cache. Columns of the state do not affect each other.
	bandFloats = 4096
	// leastDecay is taken for −∞, since subnormal products are many times slower.
	leastDecay = -60
)

// noState is one row of a state of zeros.
var noState [graph.MaxHeadSize]float32

// linearAttention has a unit of work for each head of each stretch. Between rows, a
// state lies in the slot that it was stored to, or else in its thread's spare memory.
type linearAttention struct {
	*program
	slots
	out, queries, keys, values, state, decay, beta tensor

	keySize, valueSize, heads, keyHeads int
	tiled                               bool
	band                                int // columns
	spareBytes                          int // for each thread, after the indices in the work buffer
}

func compileLinearAttention(c *compiler, n *graph.Node) kernel {
	k := &linearAttention{
		program: c.program, out: c.tensor(n), tiled: n.Attrs().Tiled,
		queries: c.operand(n, graph.LinearQueries), keys: c.operand(n, graph.LinearKeys), values: c.operand(n, graph.LinearValues),
		state: c.operand(n, graph.LinearState), decay: c.operand(n, graph.LinearDecay), beta: c.operand(n, graph.LinearBeta),
	}
	k.slots = c.slots(n, graph.LinearLoads, k.state.most(3))
	k.keySize, k.keyHeads, k.valueSize, k.heads = k.keys.most(0), k.keys.most(1), k.out.most(0), k.out.most(1)
	k.band = max(bandFloats/k.keySize/vector.DeltaStep, 1) * vector.DeltaStep
	k.spareBytes = wholeLines(4 * k.keySize * k.valueSize)
	c.needWork(k.indexBytes + len(c.device.scratch)*k.spareBytes)
	return k
}

func (k *linearAttention) run() error {
	if err := k.readSlots(k.work); err != nil {
		return err
	}
	rows := float64(len(k.loads)) / float64(k.stretchCount())
	return k.spread(k, k.stretchCount()*k.heads, float64(k.keySize*k.valueSize)*(8*byteCost+4*productCost*rows)+callCost*rows)
}

func (k *linearAttention) Do(thread, from, to int) {
	for unit := from; unit < to && k.ctx.Err() == nil; unit++ {
		start, end := k.stretch(unit / k.heads)
		band := k.band
		if end-start == 1 { // the state comes from main memory, which is read fastest in order
			band = k.valueSize
		}
		for column := 0; column < k.valueSize; column += band {
			k.scan(thread, unit%k.heads, start, end, column, min(band, k.valueSize-column))
		}
	}
}

func (k *linearAttention) stateOf(slot int32, head, column int) *float32 {
	return &k.state.floats(coordinates{0, head, int(slot)})[column]
}

// scan takes some columns of one head through the rows of a stretch.
func (k *linearAttention) scan(thread, head, start, end, column, cols int) {
	keyHead := head / (k.heads / k.keyHeads)
	if k.tiled {
		keyHead = head % k.keyHeads
	}
	d, spare := &k.device.scratch[thread].delta, &as[float32](k.work[k.indexBytes+thread*k.spareBytes:])[0]
	*d = vector.Delta{To: &noState[0], Depth: k.keySize, Cols: cols, Corrects: k.beta.layout != nil}
	if load := k.loads[start]; load != graph.LoadZeros {
		d.To, d.ToStride = k.stateOf(load, head, column), k.valueSize
	}
	for row := start; row < end; row++ {
		d.From, d.FromStride, d.To, d.ToStride = d.To, d.ToStride, spare, cols
		if store := k.stores[row]; store != graph.StoreNone {
			d.To, d.ToStride = k.stateOf(store, head, column), k.valueSize
		}
		keyAt, at := coordinates{i1: keyHead, i2: row}, coordinates{i1: head, i2: row}
		d.Query, d.Key = &k.queries.floats(keyAt)[0], &k.keys.floats(keyAt)[0]
		d.Value, d.Out = &k.values.floats(at)[column], &k.out.floats(at)[column]
		if d.Decay = k.decay.floats(coordinates{i1: row})[head]; d.Decay < leastDecay {
			d.Decay = 0
		} else {
			d.Decay = float32(math.Exp(float64(d.Decay)))
		}
		if d.Corrects {
			d.Beta = k.beta.floats(coordinates{i1: row})[head]
		}
		k.vector.Update(d)
	}
}
