package backend

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// entryCache is a cache with an entry for each block of ratio positions.
type entryCache struct {
	*pageTable
	entries view // a matrix
	ratio   int64
}

// entryCache is nil after an error.
func (r *run) entryCache(n *graph.Node, in []view, ratio int64) *entryCache {
	cache, operands := in[graph.PagedCache], n.Operands()
	if t := r.pageTable(n, operands[graph.PagedPositions], operands[graph.PagedSequences], operands[graph.PagedPages], cache.shape[2]); t != nil {
		return &entryCache{t, cache.matrix(), ratio}
	}
	return nil
}

// ended is how many blocks have ended by a row's position.
func (c *entryCache) ended(row int64) int64 { return (int64(c.positions[row]) + 1) / c.ratio }

// enders lists the rows that end a block of ratio positions.
func (t *pageTable) enders(ratio int64) (rows []int32) {
	for row, position := range t.positions {
		if (int64(position)+1)%ratio == 0 || t.run.dry() {
			rows = append(rows, int32(row))
		}
	}
	return rows
}

// store keeps the key of each row that ends a block.
func (c *entryCache) store(keys view) {
	r, rows := c.run, c.enders(c.ratio)
	r.scope(func() {
		fresh := r.floats(keys.shape[0], int64(len(rows)))
		r.emit("GET_ROWS", fresh, keys, r.upload(tableOf(graph.Ints(rows))))
		r.setRows(c.entries, fresh, r.upload(intTable(int64(len(rows)), 1, func(i, _ int64) int32 {
			return c.slot(int64(rows[i]), c.ended(int64(rows[i]))-1, c.ratio)
		})))
	})
}

// load gives some blocks of each of some rows, as f32 [size, count, rows].
func (c *entryCache) load(count, rows int64, at func(i, row int64) (ofRow, block int64)) view {
	r := c.run
	loaded := r.floats(c.entries.shape[0], count, rows)
	r.emit("GET_ROWS", loaded.matrix(), c.entries, r.upload(intTable(count, rows, func(i, row int64) int32 {
		ofRow, block := at(i, row)
		return c.slot(ofRow, block, c.ratio)
	})))
	return loaded
}

// lowerIndexer scores on the server and selects on the host, which must know the
// selection to find its slots.
func lowerIndexer(r *run, n *graph.Node, out view, in []view) {
	c := r.entryCache(n, in, n.Attrs().Ratio)
	if c == nil {
		return
	}
	c.store(in[graph.PagedKeys])
	count, size, heads := out.shape[0], in[graph.PagedQueries].shape[0], in[graph.PagedQueries].shape[1]
	selected := slices.Repeat([]int32{-1}, int(out.shape.Elements()))
	for _, stretch := range c.stretches() {
		var blocks int64
		for row := stretch.first; row < stretch.end(); row++ {
			blocks = max(blocks, c.ended(row))
		}
		r.inChunks(stretch.count, blocks+heads*(size+4), func(first, rows int64) {
			first += stretch.first
			scores := make([]float32, blocks*rows)
			if blocks > count { // else every block is selected
				scores = c.score(rowRange{first, rows}, blocks, in[graph.PagedQueries], in[graph.PagedOthers])
			}
			for row := int64(0); row < rows && !r.dry(); row++ {
				copy(selected[(first+row)*count:], greatest(scores[row*blocks:][:c.ended(first+row)], count))
			}
		})
	}
	r.result(n, out, graph.Ints(selected).Bytes)
}

// score returns [blocks, rows] for rows of one sequence.
func (c *entryCache) score(rows rowRange, blocks int64, queries, weights view) []float32 {
	r, size, heads := c.run, queries.shape[0], queries.shape[1]
	queries = r.packed(queries.slice(2, rows.first, rows.count)).matrix()
	weights = r.packed(weights.slice(1, rows.first, rows.count)).reshaped(heads * rows.count)
	scores := r.floats(blocks, rows.count)
	r.inChunks(blocks, size+(heads+1)*rows.count, func(first, count int64) {
		keys := c.load(count, 1, func(i, _ int64) (int64, int64) { return rows.first, first + i })
		products, sums := r.floats(heads*rows.count, count), r.floats(1, rows.count, count)
		r.multiply(products, queries, keys)
		r.emit("RELU", products, products)
		r.emit("MUL", products, products, weights)
		r.emit("SUM_ROWS", sums, products.reshaped(heads, rows.count, count))
		r.copy(scores.slice(0, first, count), sums.reshaped(rows.count, count).transposed())
	})
	if r.dry() {
		return nil
	}
	r.send()
	return graph.Data{Type: graph.F32, Bytes: r.download(scores)}.Floats()
}

// greatest is the indices of the greatest scores, in ascending order.
func greatest(scores []float32, count int64) []int32 {
	order := make([]int32, len(scores))
	for i, score := range scores {
		if order[i] = int32(i); math.IsNaN(float64(score)) {
			scores[i] = -infinity
		}
	}
	if int64(len(order)) > count {
		slices.SortFunc(order, func(a, b int32) int { return cmp.Or(cmp.Compare(scores[b], scores[a]), cmp.Compare(a, b)) })
		order = order[:count]
		slices.Sort(order)
	}
	return order
}

// seenBlocks lists the blocks that each row of sparse_attention attends to.
func (c *entryCache) seenBlocks(n *graph.Node) [][]int32 {
	r, seen := c.run, make([][]int32, c.rows())
	if operand, _, _ := n.SparseOperands(); operand >= 0 {
		selected := r.read(n.Operands()[operand]).Ints()
		if r.dry() { // an indexer has then selected nothing, but the worst case is a full selection
			clear(selected)
		}
		for row, count := 0, len(selected)/len(seen); row < len(seen); row++ {
			seen[row] = slices.DeleteFunc(selected[row*count:][:count], func(block int32) bool {
				return block == -1 || !r.within(n, "block", block, c.ended(int64(row)))
			})
		}
		return seen
	}
	all := make([]int32, c.context()/c.ratio)
	for i := range all {
		all[i] = int32(i)
	}
	for row := range c.rows() {
		seen[row] = all[:c.ended(row)]
		if window := n.Attrs().Window; window > 0 {
			seen[row] = seen[row][max(c.ended(row)-window, 0):]
		}
	}
	return seen
}

func lowerSparseAttention(r *run, n *graph.Node, out view, in []view) {
	c := r.entryCache(n, in, n.Attrs().Ratio)
	if c == nil {
		return
	}
	c.store(in[graph.PagedKeys])
	seen := c.seenBlocks(n)
	// A row that sees nothing has no entry to pad its list with, so such rows go apart.
	for _, part := range runsOf(c.rows(), func(row int64) bool { return r.dry() || (len(seen[row]) == 0) == (len(seen[row-1]) == 0) }) {
		slots := int64(len(slices.MaxFunc(seen[part.first:part.end()], func(a, b []int32) int { return len(a) - len(b) })))
		r.inChunks(part.count, plainElements(in[graph.PagedQueries], out, slots), func(first, count int64) {
			c.attend(n, rowRange{part.first + first, count}, seen, slots, out, in)
		})
	}
}

func (c *entryCache) attend(n *graph.Node, rows rowRange, seen [][]int32, slots int64, out view, in []view) {
	r, attrs, heads := c.run, n.Attrs(), out.shape[1]
	ofRows := func(v view) view { return v.slice(2, rows.first, rows.count).swapped(2, 3) }
	a := plainAttention{
		queries: ofRows(in[graph.PagedQueries]), slots: slots, slotElements: 3 * c.entries.shape[0] * rows.count, scale: attrs.Scale,
		entries: func(first, count int64) (keys, values view) {
			keys = c.load(count, rows.count, func(i, row int64) (int64, int64) {
				blocks := seen[rows.first+row]
				return rows.first + row, int64(blocks[min(first+i, int64(len(blocks))-1)])
			})
			return keys, keys.slice(0, 0, attrs.Latent)
		},
		mask: func(first, count int64) view {
			mask := maskTable(count, rows.count, func(i, row int64) bool { return first+i < int64(len(seen[rows.first+row])) })
			return r.upload(mask).reshaped(count, 1, 1, rows.count)
		},
	}
	_, sinks, prior := n.SparseOperands()
	if prior >= 0 {
		a.extras = append(a.extras, r.copied(ofRows(in[prior]).slice(0, attrs.Latent, 1)))
	}
	if sinks >= 0 {
		a.extras = append(a.extras, in[sinks].reshaped(1, heads))
	}
	got := r.attendPlainly(a, attrs.Latent)
	if prior >= 0 {
		earlier := r.copied(ofRows(in[prior]).slice(0, 0, attrs.Latent))
		r.emit("MUL", earlier, earlier, r.copied(got.weights.slice(0, slots, 1)))
		r.emit("ADD", got.result, got.result, earlier)
	}
	r.copy(ofRows(out).slice(0, 0, attrs.Latent), got.result)
	if attrs.Partial {
		total := r.floats(1, heads, 1, rows.count)
		if slots == 0 && len(a.extras) == 0 {
			r.fill(total, -infinity)
		} else {
			r.logSumExp(total, got.scores)
		}
		r.copy(ofRows(out).slice(0, attrs.Latent, 1), total)
	}
}

func lowerCompress(r *run, n *graph.Node, out view, in []view) {
	c := r.entryCache(n, in, 1)
	if c == nil {
		return
	}
	ratio, size, width := n.Attrs().Ratio, out.shape[0], in[graph.PagedKeys].shape[0]
	gates, written := r.like(in[graph.PagedQueries]), c.written()
	r.emit("GET_ROWS", gates, in[graph.PagedOthers], r.upload(intTable(c.rows(), 1, func(row, _ int64) int32 { return c.positions[row] % int32(ratio) })))
	r.emit("ADD", gates, gates, in[graph.PagedQueries])
	r.setRows(c.entries.slice(0, 0, width), gates, r.upload(written))
	r.setRows(c.entries.slice(0, width, width), in[graph.PagedKeys], r.upload(written))

	r.fill(out, 0)
	enders, pooled := c.enders(ratio), ratio*width/size
	r.inChunks(int64(len(enders)), pooled*(2*width+2*size+1)+size, func(first, count int64) {
		rows := enders[first:][:count]
		position := func(i, row int64) int64 { return c.ended(int64(rows[row])) - pooled + i }
		entries := c.load(pooled, count, func(i, row int64) (int64, int64) { return int64(rows[row]), max(position(i, row), 0) })
		byChannel := func(start int64) view {
			all := r.floats(pooled, size, count)
			for block := range pooled / ratio {
				r.copy(all.slice(0, block*ratio, ratio), entries.slice(1, block*ratio, ratio).slice(0, start+block*size, size).transposed())
			}
			return all
		}
		weights, sums := byChannel(0), r.floats(1, size, count)
		r.emit("ADD", weights, weights, r.upload(maskTable(pooled, count, func(i, row int64) bool { return position(i, row) >= 0 })).reshaped(pooled, 1, count))
		r.softmax(weights, weights)
		r.emit("MUL", weights, weights, byChannel(width))
		r.emit("SUM_ROWS", sums, weights)
		r.setRows(out, sums.reshaped(size, count), r.upload(tableOf(graph.Ints(rows))))
	})
}
