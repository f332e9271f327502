package backend

import (
	"bytes"
	"slices"

	"github.com/weft/weft/graph"
)

const (
	// spanUnit is the pages that a span grows by: GPUs' kernels want 256 slots, and the
	// graph of one decoding step then serves for many.
	spanUnit = 256 / graph.PageSize
	// Pages that lie more thinly than one in so many are copied together. Passing over the
	// others would cost more.
	sparsest = 8
	// launchCost is what one more node costs, in pages that a row attends to.
	launchCost = 32
	// maxMaskBytes bounds one span's mask.
	maxMaskBytes = 32 << 20
)

// span is the slots that some rows attend over in one node. ggml has no page table, so
// it is a run of the cache's pages, in which a mask hides all but each row's own.
type span struct {
	rowRange
	start, length int64   // in pages
	pages         []int32 // that any row sees, in ascending order
	gathered      *table  // if not nil, the pages to copy together, which then stand for the cache
	mask          *table  // f16 [slots, rows]
}

func (s *span) extent() int64 { return int64(s.pages[len(s.pages)-1]-s.pages[0]) + 1 }

func (s *span) sparse() bool { return s.extent() > sparsest*roundUp(int64(len(s.pages)), spanUnit) }

func (s *span) cost() int64 {
	if s.sparse() {
		return (s.count+1)*int64(len(s.pages)) + 2*launchCost
	}
	return s.count*s.extent() + launchCost
}

func newSpan(rows rowRange, pages []int32) *span {
	slices.Sort(pages)
	return &span{rowRange: rows, pages: slices.Compact(pages)}
}

// spansOf gives each sequence a span, or neighbours one between them where that costs less.
func (p *paging) spansOf() []*span {
	if p.spans != nil {
		return p.spans
	}
	var merged []*span
	for _, rows := range p.stretches() {
		var pages []int32
		for from, to := p.seen(rows); from <= to; from = roundUp(from+1, graph.PageSize) {
			pages = append(pages, p.page(rows.first, from))
		}
		s := newSpan(rows, pages)
		if n := len(merged); n > 0 {
			last := merged[n-1]
			if both := newSpan(rowRange{last.first, last.count + s.count}, slices.Concat(last.pages, s.pages)); both.cost() <= last.cost()+s.cost() {
				merged, s = merged[:n-1], both
			}
		}
		merged = append(merged, s)
	}
	if p.run.err != nil {
		return nil
	}
	for _, s := range merged {
		s.fit(p.cachePages)
		step := maskRows(s.length)
		for first := s.first; first < s.end(); first += step {
			part := *s
			part.rowRange = rowRange{first, min(step, s.end()-first)}
			part.mask = newTable(graph.F16, func() []byte { return p.maskOf(&part) }, part.length*graph.PageSize, part.count)
			p.spans = append(p.spans, &part)
		}
	}
	return p.spans
}

func maskRows(pages int64) int64 { return max(maxMaskBytes/(2*pages*graph.PageSize), 1) }

// fit sets the span's place and length in a cache of so many pages.
func (s *span) fit(cachePages int64) {
	if s.sparse() {
		s.length = roundUp(int64(len(s.pages)), spanUnit)
		s.gathered = tableOf(graph.Ints(slices.Concat(s.pages, slices.Repeat(s.pages[:1], int(s.length)-len(s.pages)))))
		return
	}
	s.length = min(roundUp(s.extent(), spanUnit), cachePages)
	s.start = min(int64(s.pages[0]), cachePages-s.length)
}

// offset is where a page lies in the span, in slots.
func (s *span) offset(page int32) int64 {
	if s.gathered == nil {
		return (int64(page) - s.start) * graph.PageSize
	}
	i, _ := slices.BinarySearch(s.pages, page)
	return int64(i) * graph.PageSize
}

func (p *paging) maskOf(s *span) []byte {
	hidden := []byte{0x00, 0xfc} // −∞ as f16
	slots := s.length * graph.PageSize
	mask := bytes.Repeat(hidden, int(slots*s.count))
	for i := range s.count {
		row := s.first + i
		for from := p.from[row]; from <= p.to[row]; {
			end := min(roundUp(from+1, graph.PageSize), p.to[row]+1)
			clear(mask[2*(i*slots+s.offset(p.page(row, from))+from%graph.PageSize):][:2*(end-from)])
			from = end
		}
	}
	return mask
}

// worstSpans stands for spansOf in a dry run: the longest span, and the longest that is copied.
func (p *paging) worstSpans() []*span {
	if p.spans != nil {
		return p.spans
	}
	masks := 2 * graph.PageSize * roundUp(p.cachePages, spanUnit) * p.rows()
	p.run.mayUpload(masks+2*p.rows()*p.run.device.alignment, min(masks, max(maxMaskBytes, masks/p.rows())))
	add := func(pages int64, gathered *table) {
		rows := rowRange{count: p.rows()}
		s := &span{rowRange: rows, length: pages, gathered: gathered, mask: newTable(graph.F16, nil, pages*graph.PageSize, rows.count)}
		p.run.uploaded[s.mask] = place{} // counted above
		p.spans = append(p.spans, s)
	}
	add(p.cachePages, nil)
	if pages := p.cachePages / sparsest / spanUnit * spanUnit; pages > 0 {
		add(p.cachePages/spanUnit*spanUnit, nil)
		add(pages, newTable(graph.I32, nil, pages))
	}
	return p.spans
}
