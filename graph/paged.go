package graph

import "fmt"

// PagedWeight declares a stack of experts, [k, n, experts], of which a device keeps only so
// many in memory, and reads the others from a disk when they are chosen.
// Only [Builder.MatMulExperts] may read it, with the same results.
func (b *Builder) PagedWeight(name string, source Source, t Type, kept int64, dims ...Dim) *Tensor {
	w := b.add(OpWeight, name, Attrs{Type: t, Shape: dims, Count: kept}, nil)
	if w.node != nil {
		w.node.source = source
	}
	return w
}

// Paged reports whether n was declared by [Builder.PagedWeight]. Attrs.Count is then the experts that are kept.
func (n *Node) Paged() bool { return n.op == OpWeight && n.attrs.Count != 0 }

// HeldBytes is the memory that a weight or state takes on its device.
func (n *Node) HeldBytes() int64 {
	if n.Paged() {
		return n.MaxBytes() / int64(n.shape[2]) * n.attrs.Count
	}
	return n.MaxBytes()
}

// checkPagedWeights checks a node that has its shape.
func checkPagedWeights(n *Node) error {
	if n.Paged() && (n.attrs.Count < 1 || n.attrs.Count > int64(n.shape[2]) || n.shape[3] != 1) {
		return fmt.Errorf("%d experts cannot be kept of a stack of %s", n.attrs.Count, n.shape)
	}
	for i, operand := range n.operands {
		if operand.Paged() && (i > 0 || n.op != OpMatMulExperts) {
			return fmt.Errorf("%s is paged, so only matmul_experts can read it", operand)
		}
	}
	return nil
}
