package prompt

import (
	"unicode/utf8"

	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// reasoningBound is a budget for reasoning.
type reasoningBound struct {
	tokens int
	leave  []int32 // close the reasoning
}

// graceTokens is how far reasoning may pass its budget to finish a character or a mark.
const graceTokens = 8

// boundedReasoning is a constraint that makes the model close its reasoning when the budget is spent.
type boundedReasoning struct {
	reasoningBound
	inner     Constraint // may be nil
	parser    *reply.Parser
	tokenizer *tokenizer.Tokenizer

	tail   []byte  // the last few bytes of the text
	forced []int32 // the tokens that must come next
}

func (b *boundedReasoning) Allowed() []uint32 {
	switch {
	case len(b.forced) > 0:
		mask := make([]uint32, (b.tokenizer.Len()+31)/32)
		mask[b.forced[0]/32] = 1 << (b.forced[0] % 32)
		return mask
	case b.inner != nil:
		return b.inner.Allowed()
	}
	return nil
}

func (b *boundedReasoning) Accept(id int32) error {
	if b.inner != nil {
		if err := b.inner.Accept(id); err != nil {
			return err
		}
	}
	b.parser.Push(id)
	b.tail = append(b.tail[max(0, len(b.tail)-utf8.UTFMax):], b.tokenizer.Text(id)...)
	if len(b.forced) > 0 {
		b.forced = b.forced[1:]
		return nil
	}
	last, size := utf8.DecodeLastRune(b.tail)
	unfinished := last == utf8.RuneError && size == 1 || b.parser.InMark()
	if over := b.parser.ReasoningTokens() - b.tokens; b.parser.IsReasoning() && (over >= graceTokens || over >= 0 && !unfinished) {
		b.forced = b.leave
	}
	return nil
}
