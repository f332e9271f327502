// Package sample chooses the next token from a prediction.
package sample

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// Options say how to choose a token. The filters apply in the order of the
// fields, and the temperature after them, as in llama.cpp. Zero turns a filter off.
type Options struct {
	TopK        int     // keep this many of the likeliest tokens
	TopP        float64 // of those, keep the fewest that hold this share of the probability
	MinP        float64 // drop tokens less likely than this share of the best
	Temperature float64 // 0 always takes the best token
	Seed        uint64

	// The penalties come before all of that. Zero turns each off.
	RepeatPenalty    float64 // divides the positive logits of recent tokens, and multiplies the negative ones
	RepeatWindow     int     // how many tokens are recent: 0 is 64, and −1 all
	FrequencyPenalty float64 // comes off a token's logit for each time that the answer has it
	PresencePenalty  float64 // comes off once if the answer has it

	Biases     map[int32]float32 // added to logits; at most nn.MaxBiases
	Suppressed []int32           // never chosen
}

// Defaults is what the model suggests, and common settings for the rest.
func Defaults(suggested modelfile.Sampling) Options {
	o := Options{
		TopK:        max(*cmp.Or(suggested.TopK, new(40)), 0),
		TopP:        *cmp.Or(suggested.TopP, new(0.95)),
		MinP:        *cmp.Or(suggested.MinP, new(0.05)),
		Temperature: *cmp.Or(suggested.Temperature, new(0.8)),

		RepeatPenalty:    *cmp.Or(suggested.RepeatPenalty, new(0.0)),
		FrequencyPenalty: suggested.FrequencyPenalty,
		PresencePenalty:  suggested.PresencePenalty,
		Suppressed:       suggested.Suppressed,
	}
	if suggested.RepeatWindow != nil {
		if o.RepeatWindow = *suggested.RepeatWindow; o.RepeatWindow == 0 { // which turns it off in a GGUF
			o.RepeatPenalty = 0
		}
	}
	return o
}

// Check reports a setting that is out of range.
func (s Options) Check() error {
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

// NeedsAllLogits reports whether the likeliest tokens are too few to choose from.
func (s Options) NeedsAllLogits() bool {
	return s.Temperature > 0 && (s.TopK == 0 || s.TopK > nn.Candidates)
}

// ErrNotFinite is the error for logits that nothing can be chosen from.
var ErrNotFinite = errors.New("the model's logits are not finite numbers: its weights are damaged, or overflow their type")

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// Token is one token of an answer. Log-probabilities are those after any mask,
// bias and penalty, and before the temperature and the filters.
type Token struct {
	ID      int32
	LogProb float32
	Top     []Alternative // best first; as many as were asked for, if so many are allowed
}

// Alternative is a token that could have been chosen.
type Alternative struct {
	ID      int32
	LogProb float32
}

type candidate struct {
	id    int32
	logit float32
}

func bestFirst(a, b candidate) int {
	return cmp.Or(cmp.Compare(b.logit, a.logit), cmp.Compare(a.id, b.id))
}

// Sampler keeps its buffers from one token to the next.
type Sampler struct {
	Options
	kept       []candidate
	cumulative []float64
}

// Choose picks the token at a position, and lists the top likeliest.
func (s *Sampler) Choose(p nn.Prediction, position, top int) (Token, error) {
	if !finite(p.LogTotal) {
		return Token{}, ErrNotFinite
	}
	chosen := candidate{p.Candidates.At(0), p.CandidateLogits.At(0)}
	if s.Temperature > 0 {
		if s.filter(p); len(s.kept) == 0 {
			return Token{}, ErrNotFinite
		}
		target := (1 - uniform(s.Seed, position)) * s.accumulate(float64(chosen.logit), s.Temperature)
		index, _ := slices.BinarySearch(s.cumulative, target)
		chosen = s.kept[min(index, len(s.kept)-1)]
	}
	logProb := func(logit float32) float32 { return min(float32(float64(logit)-p.LogTotal), 0) }
	token := Token{ID: chosen.id, LogProb: logProb(chosen.logit)}
	for i := range min(top, p.Candidates.Len()) {
		if logit := p.CandidateLogits.At(i); finite(float64(logit)) {
			token.Top = append(token.Top, Alternative{p.Candidates.At(i), logProb(logit)})
		}
	}
	return token, nil
}

// filter keeps the tokens that pass top-k, top-p and min-p.
func (s *Sampler) filter(p nn.Prediction) {
	best, logTotal := float64(p.CandidateLogits.At(0)), p.LogTotal
	floor := max(best+math.Log(s.MinP), -math.MaxFloat32) // a masked token is below even that
	if s.TopK == 0 {
		s.keepLikely(p.Logits, floor, logTotal)
	} else {
		s.keepTopK(p)
		logTotal = best + math.Log(s.accumulate(best, 1))
	}
	s.cutToTopP(logTotal)
	s.kept = slices.DeleteFunc(s.kept, func(c candidate) bool { return float64(c.logit) < floor })
}

func (s *Sampler) usesTopP() bool { return s.TopP > 0 && s.TopP < 1 }

// keepLikely keeps the tokens that top-p and min-p might, sorted if top-p is on.
func (s *Sampler) keepLikely(logits nn.Floats, floor, logTotal float64) {
	vocab := logits.Len()
	if s.usesTopP() {
		// All the tokens below this hold less than 1 − p together, so need no sorting.
		floor = max(floor, logTotal+math.Log((1-s.TopP)/float64(2*vocab)))
	}
	s.kept = s.kept[:0]
	for id := range vocab {
		if logit := logits.At(id); float64(logit) >= floor {
			s.kept = append(s.kept, candidate{int32(id), logit})
		}
	}
	if s.usesTopP() {
		slices.SortFunc(s.kept, bestFirst)
	}
}

// keepTopK keeps the k likeliest tokens, best first.
func (s *Sampler) keepTopK(p nn.Prediction) {
	s.kept = s.kept[:0]
	if !s.NeedsAllLogits() {
		for i := range min(s.TopK, p.Candidates.Len()) {
			s.kept = append(s.kept, candidate{p.Candidates.At(i), p.CandidateLogits.At(i)})
		}
		return
	}
	logits, worst := p.Logits, float32(math.Inf(-1))
	prune := func() {
		slices.SortFunc(s.kept, bestFirst)
		s.kept = s.kept[:min(s.TopK, len(s.kept))]
	}
	for id := range logits.Len() {
		if logit := logits.At(id); logit > worst {
			if s.kept = append(s.kept, candidate{int32(id), logit}); len(s.kept)/2 == s.TopK {
				prune()
				worst = s.kept[s.TopK-1].logit
			}
		}
	}
	prune()
}

func (s *Sampler) cutToTopP(logTotal float64) {
	if s.usesTopP() {
		s.accumulate(logTotal, 1)
		last, _ := slices.BinarySearch(s.cumulative, s.TopP)
		s.kept = s.kept[:min(last+1, len(s.kept))]
	}
}

// accumulate sets the running sums of exp((logit − shift) / temperature), and returns the last.
func (s *Sampler) accumulate(shift, temperature float64) (sum float64) {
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
