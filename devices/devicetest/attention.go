package devicetest

import (
	"math"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// paging is an attention node, with its operands by their roles.
type paging struct {
	node *graph.Node
	in   [graph.AttentionLast + 1]array
}

func newPaging(n *graph.Node, operands []array) *paging {
	p := &paging{node: n}
	for i, role := range n.AttentionRoles() {
		p.in[role] = operands[i]
	}
	return p
}

func (p *paging) position(row int64) int64 { return p.in[graph.AttentionPositions].integer(row) }

func (p *paging) locate(row, position int64) (page, slot int64) {
	pages := p.in[graph.AttentionPages].row(p.in[graph.AttentionSequences].integer(row))
	return int64(pages[position/graph.PageSize].value), position % graph.PageSize
}

// entry is the key and the value of one kv head, at a position of a row's sequence.
func (p *paging) entry(row, position, head int64) (key, value []number) {
	cache, keySize := p.in[graph.AttentionCache], p.in[graph.AttentionQueries].extents[0]
	size := cache.extents[0] * cache.extents[1] / graph.PageSize
	page, slot := p.locate(row, position)
	both := cache.at[((page*cache.extents[2]+head)*graph.PageSize+slot)*size:][:size]
	if latent := p.node.Attrs().Latent; latent > 0 {
		return both, both[:latent]
	}
	return both[:keySize], both[keySize:]
}

// end is the greatest position that a row's sequence has in the run.
func (p *paging) end(row int64) (last int64) {
	sequences := p.in[graph.AttentionSequences]
	for other := range sequences.extents[0] {
		if sequences.integer(other) == sequences.integer(row) {
			last = max(last, p.position(other))
		}
	}
	return last
}

// seen is the first and the last position that a row attends to.
func (p *paging) seen(row int64) (first, last int64) {
	attrs, own := p.node.Attrs(), p.position(row)
	reach := int64(math.MaxInt32)
	if attrs.Window > 0 {
		reach = attrs.Window - 1
	}
	switch first = max(own-reach, 0); {
	case attrs.Last:
		return first, p.in[graph.AttentionLast].integer(row)
	case attrs.Bidirectional:
		return first, min(p.end(row), own+reach)
	}
	return first, own
}

// store rounds a key or a value for a cache. A device may widen a Q8_0 block to
// f16, and round the other way what lies half-way between two steps.
func store(out []number, t graph.Type, row []number) {
	if t != graph.Q8_0 {
		convert(out, t, row, graph.F32)
		return
	}
	values, blocks := make([]float32, len(row)), make([]byte, t.RowBytes(int64(len(row))))
	for i, x := range row {
		values[i] = float32(x.value)
	}
	_ = quant.Encode(t, blocks, values) // the shape rule has made them whole blocks
	for i, rounded := range decode(t, blocks) {
		step := peak(row[i/32*32:][:32]) / 127
		rounded.slack = 2*unitF16*math.Abs(rounded.value) + row[i].slack
		if _, part := math.Modf(math.Abs(row[i].value) / step); row[i].slack > 0 || math.Abs(part-0.5) < 1e-4 {
			rounded.slack += step
		}
		out[i] = rounded
	}
}

func defineAttention(n *graph.Node, out array, operands []array) {
	p, attrs := newPaging(n, operands), n.Attrs()
	heads, kvHeads, cacheType := out.extents[1], p.in[graph.AttentionCache].extents[2], n.AttentionOperand(graph.AttentionCache).Type()
	for i := range p.in[graph.AttentionKeys].extents.Rows() {
		key, value := p.entry(i/kvHeads, p.position(i/kvHeads), i%kvHeads)
		if store(key, cacheType, p.in[graph.AttentionKeys].row(i)); attrs.Latent == 0 {
			store(value, cacheType, p.in[graph.AttentionValues].row(i))
		}
	}
	rounding := graph.F16
	if attrs.Latent > 0 {
		rounding = cacheType
	}
	inParallel(out.extents.Rows(), func(i int64) {
		row, head := i/heads, i%heads
		first, last := p.seen(row)
		query, _ := activations(p.in[graph.AttentionQueries].row(i), rounding)
		var scores []number
		var values [][]number
		for position := first; position <= last; position++ {
			key, value := p.entry(row, position, head/(heads/kvHeads))
			scores, values = append(scores, score(key, query, attrs)), append(values, value)
		}
		if attrs.Sinks {
			scores, values = append(scores, p.in[graph.AttentionSinks].at[head]), append(values, nil)
		}
		average(out.row(i), scores, values)
	})
}

func score(key, query []number, attrs graph.Attrs) number {
	product, variance := dot(key, query)
	s := number{product * float64(attrs.Scale), math.Sqrt(variance) * math.Abs(float64(attrs.Scale))}
	if limit := float64(attrs.SoftCap); limit != 0 {
		return number{limit * math.Tanh(s.value/limit), s.slack + limit*approximation}
	}
	return s
}

// average weighs values by the softmax of scores, which may be rounded to f16.
func average(out, scores []number, values [][]number) {
	total, shared := logSumExp(scores).value, 0.0
	for j, score := range scores {
		p := math.Exp(score.value - total)
		doubt := p*(score.slack+spread*unitF16) + unitF32
		shared += square(doubt)
		for i, v := range values[j] {
			out[i].value += p * v.value
			out[i].slack += square(doubt*math.Abs(v.value) + p*v.slack)
		}
	}
	for i, x := range out {
		out[i].slack = math.Sqrt(x.slack) + math.Sqrt(shared)*math.Abs(x.value) + approximation
	}
}
