package sample

import (
	"cmp"
	"fmt"
	"math"

	"github.com/weft/weft/internal/llm/nn"
)

const (
	maxBias    = 1e4
	maxPenalty = 100
	// suppression is a bias that no other can make up for.
	suppression = -1e9
	// repeatWindow is llama.cpp's default for Options.RepeatWindow.
	repeatWindow = 64
)

func (s Options) repeatPenalty() float32 { return float32(cmp.Or(s.RepeatPenalty, 1)) }

// Steers reports whether the options change logits, which needs a network with nn.Limits.Steer.
func (s Options) Steers() bool {
	return s.repeatPenalty() != 1 || s.FrequencyPenalty != 0 || s.PresencePenalty != 0 || len(s.Biases)+len(s.Suppressed) > 0
}

// CheckTokens reports a bias that is out of range, or for a token outside the vocabulary.
func (s Options) CheckTokens(vocab int) error {
	if len(s.Biases) > nn.MaxBiases {
		return fmt.Errorf("%d tokens are biased, and the limit is %d", len(s.Biases), nn.MaxBiases)
	}
	for id, bias := range s.Biases {
		if id < 0 || int(id) >= vocab || !(math.Abs(float64(bias)) <= maxBias) {
			return fmt.Errorf("token %d has the bias %g: tokens go from 0 to %d, and biases from −%g to %[4]g", id, bias, vocab-1, maxBias)
		}
	}
	for _, id := range s.Suppressed {
		if id < 0 || int(id) >= vocab {
			return fmt.Errorf("the model suppresses the token %d, which is outside its vocabulary of %d: download or convert it again", id, vocab)
		}
	}
	return nil
}

// Edits gives the changes to the logits that follow text, of which the first so many
// tokens are the prompt. No token has two.
func (s Options) Edits(text []int32, prompt int) []nn.Edit {
	if !s.Steers() {
		return nil
	}
	var edits []nn.Edit
	index := map[int32]int{}
	of := func(token int32) *nn.Edit {
		if _, known := index[token]; !known {
			index[token], edits = len(edits), append(edits, nn.Edit{Token: token, Penalty: 1})
		}
		return &edits[index[token]]
	}
	if s.FrequencyPenalty != 0 || s.PresencePenalty != 0 {
		for _, token := range text[prompt:] {
			of(token).Bias -= float32(s.FrequencyPenalty)
		}
		for i := range edits {
			edits[i].Bias -= float32(s.PresencePenalty)
		}
	}
	if s.repeatPenalty() != 1 {
		if s.RepeatWindow >= 0 {
			text = text[max(len(text)-cmp.Or(s.RepeatWindow, repeatWindow), 0):]
		}
		for _, token := range text {
			of(token).Penalty = s.repeatPenalty()
		}
	}
	for token, bias := range s.Biases {
		of(token).Bias += bias
	}
	for _, token := range s.Suppressed {
		of(token).Bias = suppression
	}
	return edits
}
