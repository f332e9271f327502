package cpu

import (
	"math"

	"github.com/weft/weft/devices/cpu/internal/matmul"
	"github.com/weft/weft/devices/cpu/internal/vector"
	"github.com/weft/weft/graph"
)

const (
	// maskedQueries is the most queries that share a pass over keys and values.
	maskedQueries = 48
	// maskedSlots is how many keys are scored at a time.
	maskedSlots  = 256
	maskedStride = maskedSlots + cacheLine/4
	hiddenF16    = 0xfc00 // −∞
)

// maskedAttention splits its work into tiles: neighbouring queries of one kv head,
// which are numbered by row and within a row by head.
type maskedAttention struct {
	*program
	out, queries, keys, values, mask tensor

	scale       float32
	group       int // heads for each kv head
	dot         matmul.Kernel
	queryStride int // of prepared queries, in bytes
	perThread   int // bytes of the work buffer
}

// maskedTile is a tile and its thread's part of the work buffer.
type maskedTile struct {
	*maskedAttention
	s                    *scratch
	kvHead, batch        int
	first, count         int // of its queries
	prepared             []byte
	scores, sums         []float32 // by query; sums are of weighted values
	greatest, weightSums []float32
}

func compileMaskedAttention(c *compiler, n *graph.Node) kernel {
	k := &maskedAttention{
		program: c.program, out: c.tensor(n), queries: c.operand(n, 0), keys: c.operand(n, 1), values: c.operand(n, 2), mask: c.operand(n, 3),
		scale: n.Attrs().Scale, dot: matmul.For(c.device.tier, graph.F16, false),
	}
	k.group = k.queries.most(2) / k.keys.most(2)
	k.queryStride = wholeLines(k.dot.PreparedBytes(k.queries.most(0)))
	k.perThread = wholeLines(maskedQueries * (k.queryStride + 4*(maskedStride+k.values.most(0)+2)))
	c.needWork(len(c.device.scratch) * k.perThread)
	return k
}

func (k *maskedAttention) tilesOfHead() int { return ceilDiv(k.queries.n[1]*k.group, maskedQueries) }

func (k *maskedAttention) run() error {
	queries := float64(min(k.queries.n[1]*k.group, maskedQueries))
	// A causal mask hides about half.
	cost := float64(k.keys.n[1]*(k.keys.n[0]+k.values.n[0])) / 2 * (2*byteCost + productCost*queries)
	return k.spread(k, k.tilesOfHead()*k.keys.n[2]*k.keys.n[3], callCost+cost)
}

func (k *maskedAttention) Do(thread, from, to int) {
	for unit := from; unit < to; unit++ {
		t := k.tile(thread, unit)
		t.start()
		for slot := 0; slot < k.keys.n[1] && k.ctx.Err() == nil; slot += maskedSlots {
			if first, end := t.visible(slot, min(slot+maskedSlots, k.keys.n[1])); first < end {
				t.attend(first, end)
			}
		}
		t.finish()
	}
}

// tile starts with a head's late rows, which see the most.
func (k *maskedAttention) tile(thread, unit int) maskedTile {
	tiles := k.tilesOfHead()
	t := maskedTile{maskedAttention: k, s: k.device.scratch[thread], kvHead: unit / tiles % k.keys.n[2], batch: unit / tiles / k.keys.n[2]}
	t.first = (tiles - 1 - unit%tiles) * maskedQueries
	t.count = min(maskedQueries, k.queries.n[1]*k.group-t.first)
	t.prepared = k.work[thread*k.perThread:][:k.perThread]
	t.scores = as[float32](t.prepared[maskedQueries*k.queryStride:])
	t.sums = t.scores[maskedQueries*maskedStride:]
	t.greatest = t.sums[maskedQueries*k.values.n[0]:]
	t.weightSums = t.greatest[maskedQueries:]
	return t
}

// place is a query's row, head and batch.
func (t *maskedTile) place(query int) coordinates {
	return coordinates{(t.first + query) / t.group, t.kvHead*t.group + (t.first+query)%t.group, t.batch}
}

func (t *maskedTile) maskOf(query int) []uint16 {
	at := t.place(query)
	return as[uint16](t.mask.row(coordinates{at.i1, min(at.i2, t.mask.n[2]-1), min(at.i3, t.mask.n[3]-1)}))
}

func (t *maskedTile) sumsOf(query int) []float32 {
	return t.sums[query*t.values.n[0]:][:t.values.n[0]]
}

func (t *maskedTile) start() {
	for query := range t.count {
		prepared, x := t.prepared[query*t.queryStride:][:t.queryStride], t.queries.floats(t.place(query))
		if t.dot.Format() == matmul.Float {
			copy(as[float32](prepared), x)
		} else {
			t.dot.Prepare(prepared, x)
		}
		clear(t.sumsOf(query))
		t.greatest[query], t.weightSums[query] = -math.MaxFloat32, 0
	}
}

// visible trims a range of slots of the ends that every query's mask hides.
func (t *maskedTile) visible(from, to int) (first, end int) {
	if t.mask.layout == nil {
		return from, to
	}
	first, end = to, from
	for query := range t.count {
		if query > 0 && t.mask.n[2] == 1 && (t.first+query)%t.group != 0 {
			continue // it has the mask of the one before
		}
		mask, low, high := t.maskOf(query), from, to
		for low < first && mask[low] == hiddenF16 {
			low++
		}
		for high > max(end, low) && mask[high-1] == hiddenF16 {
			high--
		}
		if first = low; high > low {
			end = max(end, high)
		}
	}
	return first, end
}

// attend folds some slots into each query's running softmax.
func (t *maskedTile) attend(from, to int) {
	at, slots := coordinates{from, t.kvHead, t.batch}, to-from
	keys := matmul.Matrix{Data: t.keys.from(at), Cols: t.keys.n[0], Rows: slots, Stride: t.keys.stride[1]}
	t.dot.Multiply(t.scores, maskedStride, keys, 0, slots, matmul.Input{Data: t.prepared, Rows: t.count, Stride: t.queryStride}, t.s.matmul)
	bias := t.s.block[:slots]
	clear(bias)
	for query := range t.count {
		if t.mask.layout != nil {
			t.vector.FromF16(bias, t.maskOf(query)[from:to])
		}
		scores := t.scores[query*maskedStride:][:slots]
		t.vector.Blend(scores, scores, bias, t.scale, 1)
		if top := t.vector.Max(scores); top > t.greatest[query] {
			if t.weightSums[query] != 0 {
				shrink := float32(math.Exp(float64(t.greatest[query] - top)))
				t.vector.Normalize(t.sumsOf(query), t.sumsOf(query), 0, shrink)
				t.weightSums[query] *= shrink
			}
			t.greatest[query] = top
		}
		t.weightSums[query] += t.vector.ExpSum(scores, scores, t.greatest[query])
	}
	values := &t.values.from(at)[0]
	t.s.attention.product = vector.Product{
		Out: &t.sums[0], OutStride: t.values.n[0], A: &t.scores[0], AStride: maskedStride,
		B: values, BStride: t.values.stride[1], Ahead: values, Depth: slots, Cols: t.values.n[0],
	}
	t.vector.Multiply(&t.s.attention.product, t.count)
}

func (t *maskedTile) finish() {
	for query := range t.count {
		at := t.place(query)
		if out := t.out.floats(coordinates{at.i2, at.i1, at.i3}); t.weightSums[query] == 0 {
			clear(out)
		} else {
			t.vector.Normalize(out, t.sumsOf(query), 0, 1/t.weightSums[query])
		}
	}
}
