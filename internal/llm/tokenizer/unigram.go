package tokenizer

import (
	"slices"
	"unicode/utf8"
)

// latticeLimits are what Unigram's search needs to know of the whole vocabulary.
type latticeLimits struct {
	longestToken int     // in bytes
	unknownScore float64 // of a character that is no token
}

func latticeLimitsOf(v *Vocab) latticeLimits {
	const unknownPenalty = 10 // SentencePiece's
	longest, lowest := utf8.UTFMax, float32(0)
	for id, token := range v.Tokens {
		if v.Kinds[id] == Normal {
			longest, lowest = max(longest, len(token)), min(lowest, v.Scores[id])
		}
	}
	return latticeLimits{min(longest, overlap), float64(lowest) - unknownPenalty}
}

// latticeNode is the best way found to cut a word up to some byte.
type latticeNode struct {
	score      float64
	reached    bool
	start, end int // of the piece that ends here, and of the one that starts here
}

// likeliestPieces cuts word so that the scores of its pieces have the highest sum.
// It appends those that start before limit, and returns where the last one ends.
func (e *encoder) likeliestPieces(word []byte, limit int) (done int) {
	e.nodes = slices.Grow(e.nodes[:0], len(word)+1)[:len(word)+1]
	clear(e.nodes)
	for start := 0; start < len(word); {
		_, size := utf8.DecodeRune(word[start:])
		e.offerPieces(word, start, size)
		start += size
	}
	for end := len(word); end > 0; end = e.nodes[end].start {
		e.nodes[e.nodes[end].start].end = end
	}
	for ; done < limit; done = e.nodes[done].end {
		e.piece(word[done:e.nodes[done].end])
	}
	return done
}

// offerPieces extends the best way to start by each token that begins there, with a character of the given size.
func (e *encoder) offerPieces(word []byte, start, size int) {
	for end := start + size; end <= min(len(word), start+e.lattice.longestToken); {
		id, score := e.textToken(word[start:end]), e.lattice.unknownScore
		known := id != None && e.vocab.Kinds[id] != Unused
		if known {
			score = float64(e.vocab.Scores[id])
		}
		score += e.nodes[start].score
		if node := &e.nodes[end]; (known || end == start+size) && (!node.reached || score > node.score) {
			*node = latticeNode{score: score, reached: true, start: start}
		}
		_, next := utf8.DecodeRune(word[end:])
		end += max(next, 1)
	}
}
