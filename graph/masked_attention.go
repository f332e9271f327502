package graph

import (
	"errors"
	"fmt"
)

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
