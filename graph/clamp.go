package graph

// OpClamp is defined by [Tensor.Clamp].
const OpClamp Op = "clamp"

func init() { opTable[OpClamp] = kernel(2, inferClamp).noGradient("build the bounds from relu") }

// Clamp is max(min(x, bounds[1]), bounds[0]). A bound may be infinite.
func (x *Tensor) Clamp(bounds *Tensor) *Tensor { return x.apply(OpClamp, Attrs{}, bounds) }

func inferClamp(n *Node) error {
	n.typ, n.shape = F32, n.operands[0].shape
	return expect("the bounds", n.operands[1], F32, 2)
}
