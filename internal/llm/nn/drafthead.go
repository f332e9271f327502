package nn

import (
	"fmt"

	"github.com/weft/weft/graph"
)

// A draft head is a model's layer for multi-token prediction. From a row's hidden state and
// the token after it, it predicts the token after that. It runs in the same pass as the model,
// so for a picked row it must take the likeliest token for the one that will be chosen.
// Its cache may so differ from one that knew the text, which can spoil a draft and nothing else.

// The inputs of a network with Limits.DraftHead.
const (
	inputNext    = "next"    // [rows]: the token after each row's, unless the row is picked
	InputDrafted = "drafted" // [drafted]: the picked rows that need a draft token; may be empty
)

// OutputDrafts is i32 [1, drafted]; only with Limits.DraftHead, which excludes Limits.Score.
const OutputDrafts = OutputLogProbs

// Block is one layer of a model.
type Block func(l Scope, x *graph.Tensor) *graph.Tensor

// Stack applies every layer, the norm output_norm and [Scope.Output], for a family
// whose draft head is one more such layer.
func (s Scope) Stack(block Block) *graph.Tensor {
	x := s.Embed()
	for l := range s.Blocks() {
		x = block(l, x)
	}
	hidden := s.RMSNorm("output_norm", x)
	s.draftHead = func(logits *graph.Tensor) { s.draft(block, hidden, logits) }
	return s.Output(hidden)
}

func (s Scope) draft(block Block, hidden, logits *graph.Tensor) {
	b, picked := s.Builder, s.picked.Shape()[0]
	l := Scope{s.pass, int(s.Layers), fmt.Sprintf("blk.%d.", s.Layers)}
	likeliest := s.embedding().GetRows(logits.Argmax().Reshape(picked))
	next := s.embedding().GetRows(s.input(inputNext, s.Tokens.Shape()[0])).SetRows(likeliest, s.picked)
	x := l.Linear("nextn.eh_proj", l.RMSNorm("nextn.enorm", next).Concat(l.RMSNorm("nextn.hnorm", hidden), 0), s.Width)
	s.picked = s.input(InputDrafted, b.Param("drafted", picked.Max()))
	x = l.RMSNorm("nextn.shared_head_norm", block(l, x))
	b.Output("drafts", s.Output(x).Argmax())
}

// SetNext gives the token that follows the rows that were added last.
func (b *Batch) SetNext(token int32) { b.next[len(b.next)-1] = token }

// Draft asks for the draft token of a picked row, and returns its place in OutputDrafts.
func (b *Batch) Draft(at Picked) int {
	b.drafted = append(b.drafted, b.picked[at.Index])
	return len(b.drafted) - 1
}
