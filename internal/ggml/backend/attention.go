package backend

import (
	"slices"

	"github.com/weft/weft/graph"
)

// attention is one node's tensors. Its cache is a matrix with a row for each slot:
// the keys of all heads, and then their values unless those are latent.
type attention struct {
	graph.Attrs
	out, queries, cache view
	sinks               []view // none, or one
	kvHeads             int64
}

func (a *attention) heads() head {
	return head{
		KeySize: a.queries.shape[0], ValueSize: a.out.shape[0], Cache: a.cache.typ,
		Latent: a.Latent != 0, SoftCap: a.SoftCap != 0, Sinks: a.Sinks,
	}
}

func (a *attention) group() int64 { return a.queries.shape[1] / a.kvHeads }

// split looks at rows of a cache as keys and values, each [size, slots, kv heads].
func (a *attention) split(slots view) (keys, values view) {
	byHead := func(start, size int64) view {
		v := slots.slice(0, start, size)
		v.shape[2], v.strides[2] = a.kvHeads, v.typ.RowBytes(size)
		return v
	}
	keys = byHead(0, a.queries.shape[0])
	if a.Latent != 0 {
		return keys, keys.slice(0, 0, a.Latent)
	}
	return keys, byHead(keys.shape[0]*a.kvHeads, a.out.shape[0])
}

// mostF16 is the greatest finite f16.
const mostF16 = 65504

func lowerAttention(r *run, n *graph.Node, out view, in []view) {
	p := r.pagingOf(n)
	if p == nil {
		return
	}
	a, fresh := attention{Attrs: n.Attrs(), out: out, queries: in[graph.AttentionQueries]}, []view{}
	for i, role := range n.AttentionRoles() {
		switch e := in[i].shape; role {
		case graph.AttentionKeys, graph.AttentionValues:
			fresh = append(fresh, in[i].reshaped(e[0]*e[1], e[2]))
		case graph.AttentionCache:
			a.cache, a.kvHeads = in[i].reshaped(e[0]*e[1]*e[2]/graph.PageSize, e[3]*graph.PageSize), e[2]
		case graph.AttentionSinks:
			a.sinks = in[i : i+1]
		}
	}
	var stored int64
	for _, rows := range fresh {
		// Other sequences' spans pass over these slots, and a mask hides only what is finite.
		r.scope(func() {
			finite := r.like(rows)
			r.clamp(finite, rows, -mostF16, mostF16)
			r.setRows(a.cache.slice(0, stored, rows.shape[0]), finite, r.upload(p.stored))
		})
		stored += rows.shape[0]
	}
	spans := r.spansFor(&a, p, n.AttentionOperand(graph.AttentionCache))
	for _, s := range spans {
		r.scope(func() { r.attendInPlace(&a, s) })
	}
	if spans == nil || r.dry() {
		r.attendGathered(&a, p)
	}
}

// spansFor is nil if ggml's flash attention cannot read the cache as it lies.
func (r *run) spansFor(a *attention, p *paging, cache *graph.Node) []*span {
	least := r.device.support.leastGroup(a.heads())
	if least == 0 || a.group()%least != 0 {
		return nil
	}
	keys, values := a.split(a.cache)
	aligned := r.device.isAligned(keys.place) && r.device.isAligned(values.place) && r.device.isAligned(keys.slice(1, graph.PageSize, 1).place)
	if !aligned && (a.cache.typ == graph.F16 || !r.device.support.AnyLayout) {
		return nil
	}
	if r.dry() {
		return p.worstSpans()
	}
	// The kernels that need groups of heads also need whole units.
	ragged := func(s *span) bool { return least > 1 && s.length%spanUnit != 0 }
	if spans := p.spansOf(); !slices.ContainsFunc(spans, ragged) && r.isFinite(cache) {
		return spans
	}
	return nil
}

func (r *run) attendInPlace(a *attention, s *span) {
	width, slots := a.cache.shape[0], s.length*graph.PageSize
	cache := a.cache.slice(1, s.start*graph.PageSize, slots).reshaped(width, slots)
	if s.gathered != nil {
		cache.place = r.gatherPages(a.cache, s.gathered)
	}
	keys, values := a.split(cache)
	queries := r.packed(a.queries.slice(2, s.first, s.count)).swapped(1, 2)
	r.into(a.out.slice(2, s.first, s.count), func(out view) {
		r.flashAttend(out, a.Scale, a.SoftCap, append([]view{queries, keys, values, r.upload(s.mask)}, a.sinks...))
	})
}

// gatherPages copies some of a cache's pages together, as words, so that no bit changes.
func (r *run) gatherPages(cache view, pages *table) place {
	const longestRow = 512 // Vulkan's GET_ROWS copies only half of a longer row of words
	words := cache.strides[1] * graph.PageSize / 4
	piece := min(words&-words, longestRow)
	byPiece := func(at place, count int64) view {
		return packedAt(at, graph.I32, piece, words/piece, count).swapped(1, 2)
	}
	copies, indices := r.temporary(graph.I32, words, pages.shape[0]), r.upload(pages)
	indices.shape[1], indices.strides[1] = words/piece, 0
	r.emit("GET_ROWS", byPiece(copies.place, pages.shape[0]), byPiece(cache.place, cache.shape[1]/graph.PageSize), indices)
	return copies.place
}

// flashAttend takes queries, keys and values, and maybe a mask and sinks.
func (r *run) flashAttend(out view, scale, softCap float32, in []view) {
	r.effort += 4 * in[0].shape.Elements() * in[1].shape[1]
	r.emitWith("FLASH_ATTN_EXT", params{0: float(scale), 2: float(softCap), 3: sumInF32}, out, in...)
}

// attendGathered reads only the slots that the rows see, a few at a time as f32.
func (r *run) attendGathered(a *attention, p *paging) {
	group, width := a.group(), a.cache.shape[0]
	for _, stretch := range p.stretches() {
		from, to := p.seen(stretch)
		r.inChunks(stretch.count, plainElements(a.queries, a.out, to+1-from), func(first, count int64) {
			rows := rowRange{stretch.first + first, count}
			from, to := p.seen(rows)
			if r.dry() {
				from, to = p.seen(stretch)
			}
			plain := plainAttention{
				queries: a.queries.slice(2, rows.first, count).split(1, group).swapped(2, 3),
				slots:   to + 1 - from, slotElements: 3 * width, scale: a.Scale, softCap: a.SoftCap,
				entries: func(first, count int64) (keys, values view) {
					entries := r.floats(width, count)
					r.emit("GET_ROWS", entries, a.cache, r.upload(intTable(count, 1, func(i, _ int64) int32 { return p.slot(rows.first, from+first+i, 1) })))
					return a.split(entries)
				},
				mask: func(first, count int64) view {
					return r.upload(maskTable(count, rows.count, func(i, row int64) bool {
						return from+first+i >= p.from[rows.first+row] && from+first+i <= p.to[rows.first+row]
					})).reshaped(count, 1, rows.count)
				},
			}
			for _, sinks := range a.sinks {
				plain.extras = append(plain.extras, sinks.reshaped(1, group, 1, a.kvHeads))
			}
			r.copy(a.out.slice(2, rows.first, count).split(1, group).swapped(2, 3), r.attendPlainly(plain, a.out.shape[0]).result)
		})
	}
}
