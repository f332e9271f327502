package cpu

import "github.com/weft/weft/graph"

// compress keeps an entry for each position: its gates, with the bias added, and its values.
type compress struct {
	entries
	out, bias tensor
	blockLen  int
	span      int // how many positions are pooled
}

func compileCompress(c *compiler, n *graph.Node) kernel {
	k := &compress{entries: c.entries(n, 1), out: c.tensor(n), bias: c.operand(n, graph.PagedOthers), blockLen: int(n.Attrs().Ratio)}
	k.span = k.blockLen * k.bias.most(0) / k.out.most(0)
	return k
}

func (k *compress) run() error {
	if err := k.readRows(); err != nil {
		return err
	}
	if err := k.spread((*gateStoring)(k), 1, 0); err != nil {
		return err
	}
	return k.spread(k, len(k.position), 2*float64(k.bias.n[0]))
}

// gateStoring is a task of one unit, like keyStoring.
type gateStoring compress

func (k *gateStoring) Do(_, _, _ int) {
	for row, position := range k.position {
		entry, at := as[float32](k.entry(row, int(position))), coordinates{i1: row}
		if len(entry) == 0 {
			return
		}
		k.vector.Add(entry[:k.size/2], k.queries.floats(at), k.bias.floats(coordinates{i1: int(position) % k.blockLen}))
		copy(entry[k.size/2:], k.keys.floats(at))
	}
}

func (k *compress) Do(thread, from, to int) {
	for row := from; row < to; row++ {
		dst := k.out.floats(coordinates{i1: row})
		if clear(dst); k.ended(row)%k.blockLen == 0 {
			k.pool(k.device.scratch[thread], dst, row)
		}
	}
}

// pooled is the channels of a position that a row pools. They are nil if its page is bad.
func (k *compress) pooled(row, position int) (gates, values []float32) {
	entry, n := as[float32](k.entry(row, position)), k.out.n[0]
	if len(entry) == 0 {
		return nil, nil
	}
	start := 0
	if position >= k.ended(row)-k.blockLen {
		start = k.size/2 - n
	}
	return entry[start:][:n], entry[k.size/2+start:][:n]
}

func (k *compress) pool(s *scratch, dst []float32, row int) {
	n, end := len(dst), k.ended(row)
	peaks, sums, weights := s.results[:n], s.results[n:2*n], s.results[2*n:3*n]
	for i := range peaks {
		peaks[i], sums[i] = minusInfinity, 0
	}
	for position := max(end-k.span, 0); position < end; position++ {
		gates, _ := k.pooled(row, position)
		for i, gate := range gates {
			peaks[i] = max(peaks[i], gate)
		}
	}
	for position := max(end-k.span, 0); position < end; position++ {
		gates, values := k.pooled(row, position)
		if gates == nil {
			return
		}
		k.vector.Sub(weights, gates, peaks)
		k.vector.ExpSum(weights, weights, 0)
		k.vector.Add(sums, sums, weights)
		k.vector.Mul(weights, weights, values)
		k.vector.Add(dst, dst, weights)
	}
	k.vector.Div(dst, dst, sums)
}
