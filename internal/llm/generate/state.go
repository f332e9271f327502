package generate

import (
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/arch"
)

// sequenceState tracks what a program remembers of one sequence.
type sequenceState interface {
	// extend makes room for length positions, and sets the inputs that locate them.
	extend(length int, in inputs)
	// rewind forgets the positions from length on, and returns how many remain.
	// That is fewer than length for state that cannot be cut at any position.
	rewind(length int) int
}

// pagePool is the free pages of a program's attention caches.
type pagePool struct{ free []int32 }

func newPagePool(pages int) *pagePool {
	pool := &pagePool{free: make([]int32, pages)}
	for i := range pages {
		pool.free[i] = int32(pages - 1 - i)
	}
	return pool
}

// take cannot run out: the cache has a whole context for each sequence.
func (p *pagePool) take() int32 { return pop(&p.free) }

func (p *pagePool) release(page int32) { p.free = append(p.free, page) }

// pagedState is a sequence's keys and values, in pages from a pool.
type pagedState struct {
	pool  *pagePool
	pages []int32
}

func (s *pagedState) extend(length int, in inputs) {
	for len(s.pages) < pagesFor(length) {
		s.pages = append(s.pages, s.pool.take())
	}
	in.set(arch.InputPages, len(s.pages), func(i int) int32 { return s.pages[i] })
}

func (s *pagedState) rewind(length int) int {
	for len(s.pages) > pagesFor(length) {
		s.pool.release(pop(&s.pages))
	}
	return length
}

func pagesFor(positions int) int { return (positions + graph.PageSize - 1) / graph.PageSize }

func pop(stack *[]int32) int32 {
	last := len(*stack) - 1
	top := (*stack)[last]
	*stack = (*stack)[:last]
	return top
}
