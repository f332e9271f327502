package schedule

import (
	"math"
	"slices"
	"testing"

	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/sample"
)

func TestGreedyTokensAndLogProbsFollowTheSteeredLogits(t *testing.T) {
	d, plain := tiny(t, nn.Limits{Steer: true}).harness(1), tiny(t, nn.Limits{}).engine(Options{})
	request := Request{
		Prompt: prompt(70), MaxTokens: 30, IgnoreEnd: true, TopLogProbs: 2,
		Sampling: sample.Options{RepeatPenalty: 1.2, FrequencyPenalty: 0.7, PresencePenalty: 0.3, Biases: map[int32]float32{7: 9, 9: 8}},
	}
	s, text := d.answer(request), prompt(70)
	for _, token := range d.tokens[s] {
		logits := logitsAfter(t, plain, text)
		for i := range logits {
			id := int32(i)
			if slices.Contains(text[len(text)-64:], id) {
				logits[i] = min(logits[i]/1.2, logits[i]*1.2)
			}
			times := len(slices.DeleteFunc(slices.Clone(text[70:]), func(other int32) bool { return other != id }))
			logits[i] += request.Sampling.Biases[id] - 0.7*float32(times) - 0.3*float32(min(times, 1))
		}
		best := slices.Index(logits, slices.Max(logits))
		var total float64
		for _, logit := range logits {
			total += math.Exp(float64(logit))
		}
		want := float64(logits[best]) - math.Log(total)
		if token.ID != int32(best) || !(math.Abs(float64(token.LogProb)-want) <= 1e-4) || len(token.Top) != 2 || token.Top[0] != (sample.Alternative{ID: token.ID, LogProb: token.LogProb}) {
			t.Fatalf("got %+v, want %d at %g", token, best, want)
		}
		text = append(text, token.ID)
	}
	if ids := d.ids(s); len(ids) != 30 || !slices.Contains(ids[slices.Index(ids, 7)+1:], 7) {
		t.Errorf("%v does not repeat a token, so no penalty was tested", ids)
	}
}

type onlyToken int32

func (o onlyToken) Allowed() []uint32 { return []uint32{1 << o} }
func (onlyToken) Accept(int32) error  { return nil }

func TestAMaskedTokenIsNeitherSampledNorListed(t *testing.T) {
	d := tiny(t, nn.Limits{Steer: true}).harness(1)
	for _, topK := range []int{0, 40, 100} {
		s := d.answer(Request{Prompt: prompt(3), MaxTokens: 5, TopLogProbs: 3, Constraint: onlyToken(9), Sampling: sample.Options{Temperature: 100, TopK: topK}})
		if wantTokens(t, d.ids(s), []int32{9, 9, 9, 9, 9}); len(d.tokens[s][0].Top) != 1 {
			t.Errorf("listed %v", d.tokens[s][0].Top)
		}
	}
}
