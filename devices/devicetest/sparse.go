package devicetest

import (
	"maps"
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// entryCache is the operands that graph.Paging describes.
type entryCache struct {
	in    []array
	ratio int64
}

// ended is how many blocks have ended by a row's position.
func (c entryCache) ended(row int64) int64 { return (c.position(row) + 1) / c.ratio }

func (c entryCache) position(row int64) int64 { return c.in[graph.PagedPositions].integer(row) }

func (c entryCache) entry(row, block int64) []number {
	last := (block+1)*c.ratio - 1
	page := int64(c.in[graph.PagedPages].row(c.in[graph.PagedSequences].integer(row))[last/graph.PageSize].value)
	return c.in[graph.PagedCache].row(page*graph.EntriesPerPage(c.ratio) + last%graph.PageSize/c.ratio)
}

func storeEntries(n *graph.Node, in []array) entryCache {
	c := entryCache{in, n.Attrs().Ratio}
	for row := range in[graph.PagedKeys].extents[1] {
		if (c.position(row)+1)%c.ratio == 0 {
			store(c.entry(row, c.ended(row)-1), n.Operands()[graph.PagedCache].Type(), in[graph.PagedKeys].row(row))
		}
	}
	return c
}

// defineIndexer allows for no rounding, so its cases must have exact scores.
func defineIndexer(n *graph.Node, out array, in []array) {
	c, heads := storeEntries(n, in), in[graph.PagedQueries].extents[1]
	inParallel(out.extents[1], func(row int64) {
		scores := make([]number, c.ended(row))
		for block := range scores {
			for head := range heads {
				product, _ := dot(c.entry(row, int64(block)), in[graph.PagedQueries].row(row*heads+head))
				scores[block].value += in[graph.PagedOthers].row(row)[head].value * max(product, 0)
			}
		}
		selected := out.row(row)
		for i := range selected {
			selected[i].value = -1
		}
		selected = selected[:min(len(selected), len(scores))]
		topK(selected, scores)
		slices.SortFunc(selected, func(a, b number) int { return int(a.value - b.value) })
	})
}

// seen lists the blocks that a row of sparse_attention attends to, some perhaps several times.
func (c entryCache) seen(n *graph.Node, row int64) (blocks []int64) {
	if selected, _, _ := n.SparseOperands(); selected >= 0 {
		for _, block := range c.in[selected].row(row) {
			if block.value != -1 {
				blocks = append(blocks, int64(block.value))
			}
		}
		return blocks
	}
	for block := range c.ended(row) {
		if window := n.Attrs().Window; window == 0 || block >= c.ended(row)-window {
			blocks = append(blocks, block)
		}
	}
	return blocks
}

func defineSparseAttention(n *graph.Node, out array, in []array) {
	c, attrs, heads := storeEntries(n, in), n.Attrs(), out.extents[1]
	_, sinks, prior := n.SparseOperands()
	inParallel(out.extents.Rows(), func(i int64) {
		query, _ := activations(in[graph.PagedQueries].row(i), graph.F16)
		var scores []number
		var values [][]number
		repeats := map[int64]float64{}
		for _, block := range c.seen(n, i/heads) {
			repeats[block]++
		}
		// The repeats of an entry are one term, since their roundings all err the same way.
		for _, block := range slices.Sorted(maps.Keys(repeats)) {
			entry := c.entry(i/heads, block)
			s := score(entry, query, attrs)
			s.value += math.Log(repeats[block])
			scores, values = append(scores, s), append(values, entry[:attrs.Latent])
		}
		if sinks >= 0 {
			scores, values = append(scores, in[sinks].at[i%heads]), append(values, nil)
		}
		if prior >= 0 && !math.IsInf(in[prior].row(i)[attrs.Latent].value, -1) {
			scores, values = append(scores, in[prior].row(i)[attrs.Latent]), append(values, in[prior].row(i)[:attrs.Latent])
		}
		if average(out.row(i)[:attrs.Latent], scores, values); attrs.Partial {
			out.row(i)[attrs.Latent] = logSumExp(scores)
		}
	})
}

// defineCompress stores the gates with their bias.
func defineCompress(n *graph.Node, out array, in []array) {
	c, ratio, size, width := entryCache{in, 1}, n.Attrs().Ratio, out.extents[0], in[graph.PagedKeys].extents[0]
	for row := range out.extents[1] {
		entry := c.entry(row, c.position(row))
		for i, gate := range in[graph.PagedQueries].row(row) {
			entry[i] = add(gate, in[graph.PagedOthers].row(c.position(row) % ratio)[i])
		}
		copy(entry[width:], in[graph.PagedKeys].row(row))
	}
	for row := range out.extents[1] {
		end := c.ended(row)
		for channel := int64(0); channel < size && end%ratio == 0; channel++ {
			var gates, values []number
			for position := max(end-ratio*width/size, 0); position < end; position++ {
				at := channel
				if n.Attrs().Overlap && position >= end-ratio {
					at += size
				}
				gates, values = append(gates, c.entry(row, position)[at]), append(values, c.entry(row, position)[width+at])
			}
			softmax(gates, gates)
			for i := range values {
				values[i] = mul(values[i], gates[i])
			}
			out.row(row)[channel] = sum(values)
		}
	}
}

func defineSinkhorn(n *graph.Node, out array, in []array) {
	size, count, epsilon := out.extents[0], n.Attrs().Count, float64(n.Attrs().Epsilon)
	for row := range out.extents.Rows() {
		softmax(out.row(row), in[0].row(row))
	}
	for matrix := range slices.Chunk(out.at, int(size*size)) {
		for i := range matrix {
			matrix[i].value += epsilon
		}
		stride, step := int64(1), size // columns first
		for range 2*count - 1 {
			for line := range size {
				total := epsilon
				for i := range size {
					total += matrix[line*stride+i*step].value
				}
				for i := range size {
					matrix[line*stride+i*step].value /= total
				}
			}
			stride, step = step, stride
		}
		// Each division shrinks the errors before it, so they add up at worst.
		for i, x := range matrix {
			matrix[i] = number{x.value, x.value * (4*approximation + float64(2*count)*summing(int(size)))}.rounded(2)
		}
	}
}
