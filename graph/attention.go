package graph

import (
	"errors"
	"fmt"
)

// PageSize is the number of positions in one page of an attention cache.
const PageSize = 64

// The positions of attention's operands in [Node.Operands].
const (
	AttentionQueries = iota
	AttentionKeys
	AttentionValues
	AttentionCache
	AttentionPositions
	AttentionSequences
	AttentionPages
)

// Attention holds the operands and constants of [Builder.Attention].
type Attention struct {
	Queries      *Tensor // f32 [head size, heads, rows]
	Keys, Values *Tensor // f32 [head size, kv heads, rows]; kv heads divides heads
	Cache        *Tensor // made by Builder.Cache
	Positions    *Tensor // i32 [rows]: each row's position in its sequence
	Sequences    *Tensor // i32 [rows]: each row's row of Pages
	Pages        *Tensor // i32 [pages per sequence, sequences]: pages of Cache
	Scale        float32 // multiplies the scores
	Window       int64   // if not 0, a row sees only this many latest positions
	// Bidirectional lets a row see later positions too, up to the greatest that
	// its sequence has in the run. It excludes a Window.
	Bidirectional bool
}

// Cache declares the state that [Builder.Attention] keeps keys and values in:
// [head size × PageSize, 2, kv heads, pages] of F16, or of Q8_0 if 32 divides the
// head size. The order of the values within a page is the device's own, and only
// attention can make sense of them.
func (b *Builder) Cache(name string, t Type, headSize, kvHeads, pages int64) *Tensor {
	if headSize < 1 || headSize > MaxHeadSize {
		b.fail(fmt.Errorf("cache %.*q has the head size %d: it must be from 1 to %d", MaxNameLen, name, headSize, MaxHeadSize))
	}
	return b.State(name, t, Dim(headSize*PageSize), 2, Dim(kvHeads), Dim(pages))
}

// Attention is causal attention over a paged cache, so the rows of one run may
// belong to different sequences. Position p of sequence s lives in slot
// p % PageSize of page Pages[p / PageSize, s].
//
// First every row's key and value are stored at its position: rounded to f16, or
// as ggml rounds each 32 elements of a head to a Q8_0 block.
// Then each query attends to its sequence's positions up to and including its
// own, with head h reading kv head h / (heads / kv heads). The result has the
// shape of the queries. Slots past a row's position have no effect, whatever
// they hold. A position, a sequence, or a page that is read or written, that is
// out of range fails the run.
func (b *Builder) Attention(a Attention) *Tensor {
	return b.Apply(OpAttention, Attrs{Scale: a.Scale, Window: a.Window, Bidirectional: a.Bidirectional},
		a.Queries, a.Keys, a.Values, a.Cache, a.Positions, a.Sequences, a.Pages)
}

func inferAttention(n *Node) error {
	in := n.operands
	q, cache, pages := in[AttentionQueries], in[AttentionCache], in[AttentionPages]
	size, heads, rows := q.shape[0], q.shape[1], q.shape[2]
	kvHeads := in[AttentionKeys].shape[1]
	n.typ, n.shape = F32, q.shape
	switch {
	case q.shape[3] != 1 || !size.fixed() || size > MaxHeadSize || !heads.fixed():
		return fmt.Errorf("the queries must be [head size up to %d, heads, rows], not %s", MaxHeadSize, q.shape)
	case !kvHeads.fixed() || heads%kvHeads != 0:
		return fmt.Errorf("%s kv heads do not divide %s heads", kvHeads, heads)
	case cache.op != OpState:
		return fmt.Errorf("the cache must be state, not %s", cache)
	case cache.typ != F16 && (cache.typ != Q8_0 || size.Max()%Q8_0.BlockLen() != 0):
		return fmt.Errorf("the cache is %s and the head size %s: it must be f16, or q8_0 where 32 divides the head size", cache.typ, size)
	case n.attrs.Bidirectional && n.attrs.Window != 0:
		return errors.New("bidirectional attention cannot have a window")
	case n.attrs.Window < 0 || n.attrs.Window > maxDim:
		return fmt.Errorf("window is %d: it must be from 0 to %d", n.attrs.Window, maxDim)
	}
	return errors.Join(
		expect("the keys", in[AttentionKeys], F32, size, kvHeads, rows),
		expect("the values", in[AttentionValues], F32, size, kvHeads, rows),
		expect("the cache", cache, cache.typ, size*PageSize, 2, kvHeads, cache.shape[3]),
		expect("the positions", in[AttentionPositions], I32, rows),
		expect("the sequences", in[AttentionSequences], I32, rows),
		expect("the pages", pages, I32, pages.shape[0], pages.shape[1]))
}

// MaskedAttention is attention over keys and values that the caller keeps, in
// ggml's layout. The operands are:
//
//	queries  f32 [key size, rows, heads, batch]
//	keys     f16 [key size, slots, kv heads, batch]; kv heads divides heads
//	values   f16 [value size, slots, kv heads, batch]
//	mask     f16 [slots, rows, heads or 1, batch or 1], or nil
//
// A score is scale times the dot product of a query and a key, plus the mask. The
// result [value size, heads, rows, batch] is the values weighed by the softmax of
// the scores, or zeros for a row whose mask is all −∞. A device may round the
// queries to f16. Keys and values must be finite even where they are masked.
func (b *Builder) MaskedAttention(queries, keys, values, mask *Tensor, scale float32) *Tensor {
	return b.Apply(OpMaskedAttention, Attrs{Scale: scale}, present(queries, keys, values, mask)...)
}

func inferMaskedAttention(n *Node) error {
	q, keys, values := n.operands[0].shape, n.operands[1], n.operands[2]
	slots, kvHeads, size := keys.shape[1], keys.shape[2], values.shape[0]
	n.typ, n.shape = F32, Shape{size, q[2], q[1], q[3]}
	if !q[0].fixed() || !size.fixed() || !q[2].fixed() || !kvHeads.fixed() || q[2]%kvHeads != 0 {
		return fmt.Errorf("queries %s and values %s need fixed sizes, and kv heads that divide the heads", q, values.shape)
	}
	errs := []error{
		expect("the keys", keys, F16, q[0], slots, kvHeads, q[3]),
		expect("the values", values, F16, size, slots, kvHeads, q[3]),
	}
	for _, mask := range n.operands[3:] {
		want := Shape{slots, q[1], 1, 1}
		for axis := 2; axis < MaxRank; axis++ {
			if mask.shape[axis] != 1 {
				want[axis] = q[axis]
			}
		}
		errs = append(errs, expect("the mask", mask, F16, want[:]...))
	}
	return errors.Join(errs...)
}
