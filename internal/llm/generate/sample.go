package generate

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft/weft/internal/llm/arch"
	"github.com/weft/weft/internal/llm/model"
)

// Sampling says how to choose a token. The filters apply in the order of the
// fields, and the temperature after them, as in llama.cpp. Zero turns a filter off.
type Sampling struct {
	TopK        int     // keep this many of the likeliest tokens
	TopP        float64 // of those, keep the fewest that hold this share of the probability
	MinP        float64 // drop tokens less likely than this share of the best
	Temperature float64 // 0 always takes the best token
	Seed        uint64

	// The penalties come before all of that. Zero turns each off.
	RepeatPenalty    float64 // divides the positive logits of recent tokens, and multiplies the negative ones
	FrequencyPenalty float64 // comes off a token's logit for each time that the answer has it
	PresencePenalty  float64 // comes off once if the answer has it
}

// DefaultSampling is what the model suggests, and common settings for the rest.
func DefaultSampling(suggested model.Sampling) Sampling {
	return Sampling{
		TopK:        max(*cmp.Or(suggested.TopK, new(40)), 0),
		TopP:        *cmp.Or(suggested.TopP, new(0.95)),
		MinP:        *cmp.Or(suggested.MinP, new(0.05)),
		Temperature: *cmp.Or(suggested.Temperature, new(0.8)),
	}
}

// Check reports a setting that is out of range.
func (s Sampling) Check() error {
	within := func(x, most float64) bool { return x >= 0 && x <= most }
	switch {
	case s.TopK < 0:
		return fmt.Errorf("top-k is %d, and must be 0 (off) or more", s.TopK)
	case !within(s.TopP, 1):
		return fmt.Errorf("top-p is %g, and must be from 0 to 1", s.TopP)
	case !within(s.MinP, 1):
		return fmt.Errorf("min-p is %g, and must be from 0 to 1", s.MinP)
	case !within(s.Temperature, math.MaxFloat64):
		return fmt.Errorf("the temperature is %g, and must be 0 (greedy) or more", s.Temperature)
	case s.RepeatPenalty != 0 && !(s.RepeatPenalty >= 1.0/maxPenalty && s.RepeatPenalty <= maxPenalty):
		return fmt.Errorf("the repeat penalty is %g, and must be from %g to %d", s.RepeatPenalty, 1.0/maxPenalty, maxPenalty)
	case !within(math.Abs(s.FrequencyPenalty), maxPenalty) || !within(math.Abs(s.PresencePenalty), maxPenalty):
		return fmt.Errorf("the frequency and presence penalties are %g and %g, and must be from −%d to %[3]d", s.FrequencyPenalty, s.PresencePenalty, maxPenalty)
	}
	return nil
}

func (s Sampling) needsAllLogits() bool {
	return s.Temperature > 0 && (s.TopK == 0 || s.TopK > arch.Candidates)
}

var errNotFinite = errors.New("the model's logits are not finite numbers: its weights are damaged, or overflow their type")

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

type candidate struct {
	id    int32
	logit float32
}

func bestFirst(a, b candidate) int {
	return cmp.Or(cmp.Compare(b.logit, a.logit), cmp.Compare(a.id, b.id))
}

// sampler keeps its buffers from one token to the next.
type sampler struct {
	Sampling
	kept       []candidate
	cumulative []float64
}

// choose picks the token at a position, and lists the top likeliest.
func (s *sampler) choose(p prediction, position, top int) (Token, error) {
	if !finite(p.logTotal) {
		return Token{}, errNotFinite
	}
	chosen := candidate{p.candidates.at(0), p.candidateLogits.at(0)}
	if s.Temperature > 0 {
		if s.filter(p); len(s.kept) == 0 {
			return Token{}, errNotFinite
		}
		target := (1 - uniform(s.Seed, position)) * s.accumulate(float64(chosen.logit), s.Temperature)
		index, _ := slices.BinarySearch(s.cumulative, target)
		chosen = s.kept[min(index, len(s.kept)-1)]
	}
	logProb := func(logit float32) float32 { return min(float32(float64(logit)-p.logTotal), 0) }
	token := Token{ID: chosen.id, LogProb: logProb(chosen.logit)}
	for i := range min(top, p.candidates.len()) {
		if logit := p.candidateLogits.at(i); finite(float64(logit)) {
			token.Top = append(token.Top, Alternative{p.candidates.at(i), logProb(logit)})
		}
	}
	return token, nil
}

// filter keeps the tokens that pass top-k, top-p and min-p.
func (s *sampler) filter(p prediction) {
	best, logTotal := float64(p.candidateLogits.at(0)), p.logTotal
	floor := max(best+math.Log(s.MinP), -math.MaxFloat32) // a masked token is below even that
	if s.TopK == 0 {
		s.keepLikely(p.logits, floor, logTotal)
	} else {
		s.keepTopK(p)
		logTotal = best + math.Log(s.accumulate(best, 1))
	}
	s.cutToTopP(logTotal)
	s.kept = slices.DeleteFunc(s.kept, func(c candidate) bool { return float64(c.logit) < floor })
}

func (s *sampler) usesTopP() bool { return s.TopP > 0 && s.TopP < 1 }

// keepLikely keeps the tokens that top-p and min-p might, sorted if top-p is on.
func (s *sampler) keepLikely(logits floats, floor, logTotal float64) {
	vocab := logits.len()
	if s.usesTopP() {
		// All the tokens below this hold less than 1 − p together, so need no sorting.
		floor = max(floor, logTotal+math.Log((1-s.TopP)/float64(2*vocab)))
	}
	s.kept = s.kept[:0]
	for id := range vocab {
		if logit := logits.at(id); float64(logit) >= floor {
			s.kept = append(s.kept, candidate{int32(id), logit})
		}
	}
	if s.usesTopP() {
		slices.SortFunc(s.kept, bestFirst)
	}
}

// keepTopK keeps the k likeliest tokens, best first.
func (s *sampler) keepTopK(p prediction) {
	s.kept = s.kept[:0]
	if !s.needsAllLogits() {
		for i := range min(s.TopK, p.candidates.len()) {
			s.kept = append(s.kept, candidate{p.candidates.at(i), p.candidateLogits.at(i)})
		}
		return
	}
	logits, worst := p.logits, float32(math.Inf(-1))
	prune := func() {
		slices.SortFunc(s.kept, bestFirst)
		s.kept = s.kept[:min(s.TopK, len(s.kept))]
	}
	for id := range logits.len() {
		if logit := logits.at(id); logit > worst {
			if s.kept = append(s.kept, candidate{int32(id), logit}); len(s.kept)/2 == s.TopK {
				prune()
				worst = s.kept[s.TopK-1].logit
			}
		}
	}
	prune()
}

func (s *sampler) cutToTopP(logTotal float64) {
	if s.usesTopP() {
		s.accumulate(logTotal, 1)
		last, _ := slices.BinarySearch(s.cumulative, s.TopP)
		s.kept = s.kept[:min(last+1, len(s.kept))]
	}
}

// accumulate sets the running sums of exp((logit − shift) / temperature), and returns the last.
func (s *sampler) accumulate(shift, temperature float64) (sum float64) {
	s.cumulative = s.cumulative[:0]
	for _, c := range s.kept {
		sum += math.Exp((float64(c.logit) - shift) / temperature)
		s.cumulative = append(s.cumulative, sum)
	}
	return sum
}

// uniform is in [0, 1), and depends on nothing else, so a replay draws the same.
func uniform(seed uint64, position int) float64 {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	binary.LittleEndian.PutUint64(key[8:], uint64(position))
	return rand.New(rand.NewChaCha8(key)).Float64()
}
