package cpu

import (
	"math"
	"unsafe"

	"github.com/weft/weft/devices/cpu/internal/vector"
	"github.com/weft/weft/graph"
)

// fewestChunkHeads is how many heads make it worth gathering a row's entries once more.
const fewestChunkHeads = 6

// sparseAttention takes some heads of one row at a time, since each row has entries of its
// own. It sums their values in the result, a chunk at a time, with a running softmax.
type sparseAttention struct {
	entries
	out                    tensor
	selected, sinks, prior tensor // the zero tensor if absent
	scale                  float32
	window, valueSize      int

	tileHeads int // in the run in progress; the result does not depend on it
}

func compileSparseAttention(c *compiler, n *graph.Node) kernel {
	optional := func(i int) tensor {
		if i < 0 {
			return tensor{}
		}
		return c.operand(n, i)
	}
	attrs := n.Attrs()
	selected, sinks, prior := n.SparseOperands()
	return &sparseAttention{
		entries: c.entries(n, attrs.Ratio), out: c.tensor(n), selected: optional(selected), sinks: optional(sinks), prior: optional(prior),
		scale: attrs.Scale, window: int(attrs.Window), valueSize: int(attrs.Latent),
	}
}

func (k *sparseAttention) run() error {
	if err := k.storeKeys(); err != nil {
		return err
	}
	rows, heads, seen := len(k.position), k.out.n[1], 0
	for row := range rows {
		from, to := k.candidates(row)
		seen += min(to-from, k.ended(row))
	}
	tiles := max(ceilDiv(heads, chunkHeads), min(ceilDiv(len(k.device.scratch), rows), ceilDiv(heads, fewestChunkHeads)))
	k.tileHeads = ceilDiv(heads, tiles)
	cost := float64((seen/rows+1)*(k.size+k.valueSize)) * (2*byteCost + productCost*float64(k.tileHeads))
	return k.spread(k, rows*ceilDiv(heads, k.tileHeads), cost)
}

// candidates is the blocks that a row sees, or else the places in its selection.
func (k *sparseAttention) candidates(row int) (from, to int) {
	switch to = k.ended(row); {
	case k.selected.layout != nil:
		return 0, k.selected.n[0]
	case k.window > 0:
		return max(to-k.window, 0), to
	}
	return 0, to
}

func (k *sparseAttention) Do(thread, from, to int) {
	tiles := ceilDiv(k.out.n[1], k.tileHeads)
	for unit := from; unit < to; unit++ {
		head := unit % tiles * k.tileHeads
		t := sparseTile{k, k.device.scratch[thread], unit / tiles, head, min(k.tileHeads, k.out.n[1]-head)}
		if t.start(); !t.attend() {
			return
		}
		t.finish()
	}
}

type sparseTile struct {
	*sparseAttention
	s                *scratch
	row, head, heads int
}

func (t sparseTile) at(i int) coordinates { return coordinates{i1: t.head + i, i2: t.row} }

// start begins each softmax with the prior and the sink.
func (t sparseTile) start() {
	s := &t.s.entry
	for i := range t.heads {
		total := t.out.floats(t.at(i))[:t.valueSize]
		s.peaks[i], s.sums[i] = -math.MaxFloat32, 0
		if clear(total); t.prior.layout != nil {
			if prior := t.prior.floats(t.at(i)); prior[t.valueSize] != minusInfinity {
				copy(total, prior)
				s.peaks[i], s.sums[i] = prior[t.valueSize], 1
			}
		}
		if t.sinks.layout != nil {
			sink := t.sinks.floats(first)[t.head+i]
			peak := max(s.peaks[i], sink)
			keep := float32(math.Exp(float64(s.peaks[i] - peak)))
			t.vector.Normalize(total, total, 0, keep)
			s.peaks[i], s.sums[i] = peak, s.sums[i]*keep+float32(math.Exp(float64(sink-peak)))
		}
	}
}

// attend reports false if an index is bad or the run is cancelled.
func (t sparseTile) attend() bool {
	var selected []int32
	if t.selected.layout != nil {
		selected = t.selected.ints(coordinates{i1: t.row})
	}
	from, to := t.candidates(t.row)
	count, ended := 0, t.ended(t.row)
	for i := from; i < to; i++ {
		block := int32(i)
		if selected != nil {
			if block = selected[i]; block == -1 {
				continue
			}
		}
		if !t.inRange("selected entry", block, ended) || !t.gather(t.s, count, t.row, int(block)) {
			return false
		}
		if count++; count == chunkLen {
			if t.addChunk(count); t.ctx.Err() != nil {
				return false
			}
			count = 0
		}
	}
	if count > 0 {
		t.addChunk(count)
	}
	return true
}

func (t sparseTile) addChunk(count int) {
	s := &t.s.entry
	t.score(t.s, count, t.row, t.head, t.heads)
	t.vector.Normalize(s.scores[:t.heads*chunkLen], s.scores[:], 0, t.scale)
	for i := range t.heads {
		scores := s.scores[i*chunkLen:][:count]
		if peak := t.vector.Max(scores); peak > s.peaks[i] {
			keep, total := float32(math.Exp(float64(s.peaks[i]-peak))), t.out.floats(t.at(i))[:t.valueSize]
			t.vector.Normalize(total, total, 0, keep)
			s.peaks[i], s.sums[i] = peak, s.sums[i]*keep
		}
		s.sums[i] += t.vector.ExpSum(scores, scores, s.peaks[i])
	}
	p, values := &t.s.attention.product, (*byte)(unsafe.Pointer(&s.entries[0]))
	*p = vector.Product{
		Out: &t.out.floats(t.at(0))[0], OutStride: t.out.stride[1] / 4, A: &s.scores[0], AStride: chunkLen,
		B: values, BStride: 2 * t.size, Ahead: values, Beyond: values,
		Depth: count, Cols: t.valueSize,
	}
	t.vector.Multiply(p, t.heads)
}

func (t sparseTile) finish() {
	s := &t.s.entry
	for i, sum := range s.sums[:t.heads] {
		total := t.out.floats(t.at(i))
		if sum != 0 {
			t.vector.Normalize(total[:t.valueSize], total, 0, 1/sum)
		}
		if len(total) > t.valueSize {
			total[t.valueSize] = s.peaks[i] + float32(math.Log(float64(sum)))
		}
	}
}
