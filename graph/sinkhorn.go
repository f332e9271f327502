package graph

import "fmt"

// Sinkhorn brings each matrix of x, [n, n, ...], near to one whose rows and columns all sum
// to 1. It takes the softmax of each row and adds epsilon, and divides the columns by their
// sums. Then, count − 1 times, it divides the rows by their sums and the columns by theirs.
// Epsilon is added to each of those sums. n and count are at most [MaxSinkhorn].
func (x *Tensor) Sinkhorn(count int64, epsilon float32) *Tensor {
	return x.apply(OpSinkhorn, Attrs{Count: count, Epsilon: epsilon})
}

func inferSinkhorn(n *Node) error {
	n.typ, n.shape = F32, n.operands[0].shape
	switch size := n.shape[0]; {
	case !size.fixed() || size > MaxSinkhorn || n.shape[1] != size:
		return fmt.Errorf("the matrices must be square, of a fixed size up to %d, not %s", MaxSinkhorn, n.shape)
	case n.attrs.Count < 1 || n.attrs.Count > MaxSinkhorn:
		return fmt.Errorf("count is %d: it must be from 1 to %d", n.attrs.Count, MaxSinkhorn)
	case n.attrs.Epsilon < 0:
		return fmt.Errorf("epsilon is %g: it cannot be negative", n.attrs.Epsilon)
	}
	return nil
}
