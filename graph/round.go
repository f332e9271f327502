package graph

// OpRound is the operation of [Tensor.Round].
const OpRound Op = "round"

func init() { opTable[OpRound] = kernel(1, inferRound).noGradient("its result is indices") }

// Round is the I32 nearest to each element, and the even one of two. NaN gives 0.
// With [Tensor.Copy] to F32, it lets a graph compute indices below 2²⁴ exactly.
func (x *Tensor) Round() *Tensor { return x.apply(OpRound, Attrs{}) }

func inferRound(n *Node) error {
	n.typ, n.shape = I32, n.operands[0].shape
	return nil
}
