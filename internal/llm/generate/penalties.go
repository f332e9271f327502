package generate

import (
	"cmp"
)

const (
	maxBias    = 1e4
	maxPenalty = 100
	// repeatWindow is how many of the latest tokens Sampling.RepeatPenalty looks at.
	repeatWindow = 64
)

// edit changes a token's logit; see graph.Tensor.Steer.
type edit struct {
	token         int32
	penalty, bias float32
}

func (s Sampling) repeatPenalty() float32 { return float32(cmp.Or(s.RepeatPenalty, 1)) }

func (s Sampling) penalises() bool {
	return s.repeatPenalty() != 1 || s.FrequencyPenalty != 0 || s.PresencePenalty != 0
}

// edits gives the changes to the logits that follow text, which is the prompt and
// the answer so far. No token has two.
func (r *Request) edits(text []int32) []edit {
	s := r.Sampling
	if !s.penalises() && len(r.Biases) == 0 {
		return nil
	}
	var edits []edit
	index := map[int32]int{}
	of := func(token int32) *edit {
		if _, known := index[token]; !known {
			index[token], edits = len(edits), append(edits, edit{token: token, penalty: 1})
		}
		return &edits[index[token]]
	}
	if s.FrequencyPenalty != 0 || s.PresencePenalty != 0 {
		for _, token := range text[len(r.Prompt):] {
			of(token).bias -= float32(s.FrequencyPenalty)
		}
		for i := range edits {
			edits[i].bias -= float32(s.PresencePenalty)
		}
	}
	if s.repeatPenalty() != 1 {
		for _, token := range text[max(len(text)-repeatWindow, 0):] {
			of(token).penalty = s.repeatPenalty()
		}
	}
	for token, bias := range r.Biases {
		of(token).bias += bias
	}
	return edits
}
