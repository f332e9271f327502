package graph

import (
	"errors"
	"fmt"
)

// The positions of steer's operands in [Node.Operands].
const (
	SteerLogits = iota
	SteerMasks
	SteerMaskOfRow
	SteerPlaces
	SteerChanges
)

// Steering holds the operands and the constant of [Tensor.Steer]. There may be no
// masks, and no edits.
type Steering struct {
	Masks     *Tensor // i32 [words, masks]: token t is allowed if bit t % 32 of word t / 32 is set
	MaskOfRow *Tensor // i32 [rows]: each row's mask, or −1 for none
	Places    *Tensor // i32 [2, edits]: the token and the row of each edit
	Changes   *Tensor // f32 [2, edits]: the penalty and the bias of each edit
	Start     int64   // the token of a row's first element; 32 divides it
}

// Steer changes logits x [tokens, rows] before sampling. An edit divides a positive
// logit by its penalty, multiplies any other by it, and then adds its bias. Two
// edits of one place leave the result of either. A token that its row's mask
// does not allow becomes −∞. An edit of a token or a row that x lacks is ignored,
// and a mask out of range fails the run.
func (x *Tensor) Steer(s Steering) *Tensor {
	return x.apply(OpSteer, Attrs{Start: s.Start}, s.Masks, s.MaskOfRow, s.Places, s.Changes)
}

func inferSteer(n *Node) error {
	x, masks, places := n.operands[SteerLogits], n.operands[SteerMasks], n.operands[SteerPlaces]
	tokens, words, start := x.shape[0], masks.shape[0], n.attrs.Start
	n.typ, n.shape = F32, x.shape
	switch {
	case start < 0 || start > maxDim || start%32 != 0:
		return fmt.Errorf("start is %d: it must be a multiple of 32 from 0 to %d", start, maxDim)
	case !tokens.fixed() || !words.fixed() || 32*words.Max() < start+tokens.Max():
		return fmt.Errorf("masks of %s words do not cover %s tokens from %d", words, tokens, start)
	}
	return errors.Join(
		expect("the logits", x, F32, tokens, x.shape[1]),
		expect("the masks", masks, I32, words, masks.shape[1]),
		expect("the masks of the rows", n.operands[SteerMaskOfRow], I32, x.shape[1]),
		expect("the places", places, I32, 2, places.shape[1]),
		expect("the changes", n.operands[SteerChanges], F32, 2, places.shape[1]))
}
