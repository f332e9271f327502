package tokenizer

import (
	"slices"
	"unicode/utf8"
)

// symbol is a piece of a word, in a linked list indexed by the piece's first byte.
type symbol struct {
	previous int // -1 for the first
	end      int // 0 once merged into the one before
}

// candidate is a pair of neighbours that together are word[start:end].
type candidate struct {
	cost       float32
	start, end int
}

// mergedPieces appends the tokens of word that start before limit, and returns where the last one ends.
func (e *encoder) mergedPieces(word []byte, limit int) (done int) {
	e.merge(word)
	for ; done < limit; done = e.symbols[done].end {
		e.piece(word[done:e.symbols[done].end])
	}
	return done
}

// merge joins word's characters, the cheapest pair first and the leftmost among
// equals, and leaves the pieces in e.symbols. It takes O(n log n) time.
func (e *encoder) merge(word []byte) {
	e.symbols = slices.Grow(e.symbols[:0], len(word))[:len(word)]
	e.queue = slices.Grow(e.queue, len(word))
	for start, previous := 0, -1; start < len(word); {
		_, size := utf8.DecodeRune(word[start:])
		e.symbols[start] = symbol{previous, start + size}
		e.offer(word, previous)
		previous, start = start, start+size
	}
	for len(e.queue) > 0 {
		c := e.queue.pop()
		left := &e.symbols[c.start]
		if left.end == 0 || left.end >= c.end || e.symbols[left.end].end != c.end {
			continue // one of the two has been merged since
		}
		e.symbols[left.end].end = 0
		left.end = c.end
		if c.end < len(word) {
			e.symbols[c.end].previous = c.start
		}
		e.offer(word, left.previous)
		e.offer(word, c.start)
	}
}

// offer queues the symbol at start and its successor, if they can be merged.
func (e *encoder) offer(word []byte, start int) {
	if start < 0 || e.symbols[start].end == len(word) {
		return
	}
	middle := e.symbols[start].end
	end := e.symbols[middle].end
	if e.scheme.algorithm == mergeByScore {
		if id := e.textToken(word[start:end]); id != None {
			e.queue.push(candidate{-e.score(id), start, end})
		}
		return
	}
	e.pairKey = append(append(append(e.pairKey[:0], word[start:middle]...), ' '), word[middle:end]...)
	if rank := e.ranks.findBytes(e.pairKey); rank != None {
		e.queue.push(candidate{float32(rank), start, end})
	}
}

func (t *Tokenizer) score(id int32) float32 {
	if t.vocab.Scores == nil {
		return 0
	}
	return t.vocab.Scores[id]
}

// mergeQueue is a binary heap; container/heap would allocate for every candidate.
type mergeQueue []candidate

func (c candidate) before(d candidate) bool {
	return c.cost < d.cost || c.cost == d.cost && c.start < d.start
}

func (q *mergeQueue) push(c candidate) {
	h := append(*q, c)
	for i := len(h) - 1; i > 0 && h[i].before(h[(i-1)/2]); i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
	*q = h
}

func (q *mergeQueue) pop() candidate {
	h := *q
	top := h[0]
	h[0], h = h[len(h)-1], h[:len(h)-1]
	for i, child := 0, 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1].before(h[child]) {
			child++
		}
		if !h[child].before(h[i]) {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	*q = h
	return top
}
