package generate

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft/weft/graph"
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

// choose picks the token at a position from the outputs of one picked row.
func (s *sampler) choose(outputs []graph.Data, position int) (int32, error) {
	logTotal := float64(floatAt(outputs[arch.OutputLogSumExp], 0))
	if !finite(logTotal) {
		return 0, errNotFinite
	}
	if s.Temperature == 0 {
		return intAt(outputs[arch.OutputCandidates], 0), nil
	}
	best := float64(floatAt(outputs[arch.OutputCandidateLogits], 0))
	floor := best + math.Log(s.MinP)
	if s.TopK == 0 {
		s.keepLikely(outputs[arch.OutputLogits], floor, logTotal)
	} else {
		s.keepTopK(outputs)
		logTotal = best + math.Log(s.accumulate(best, 1))
	}
	s.cutToTopP(logTotal)
	s.kept = slices.DeleteFunc(s.kept, func(c candidate) bool { return float64(c.logit) < floor })
	if len(s.kept) == 0 {
		return 0, errNotFinite
	}
	target := (1 - uniform(s.Seed, position)) * s.accumulate(best, s.Temperature)
	chosen, _ := slices.BinarySearch(s.cumulative, target)
	return s.kept[min(chosen, len(s.kept)-1)].id, nil
}

func (s *sampler) usesTopP() bool { return s.TopP > 0 && s.TopP < 1 }

// keepLikely keeps the tokens that top-p and min-p might, sorted if top-p is on.
func (s *sampler) keepLikely(logits graph.Data, floor, logTotal float64) {
	vocab := len(logits.Bytes) / 4
	if s.usesTopP() {
		// All the tokens below this hold less than 1 − p together, so need no sorting.
		floor = max(floor, logTotal+math.Log((1-s.TopP)/float64(2*vocab)))
	}
	s.kept = s.kept[:0]
	for id := range vocab {
		if logit := floatAt(logits, id); float64(logit) >= floor {
			s.kept = append(s.kept, candidate{int32(id), logit})
		}
	}
	if s.usesTopP() {
		slices.SortFunc(s.kept, bestFirst)
	}
}

// keepTopK keeps the k likeliest tokens, best first.
func (s *sampler) keepTopK(outputs []graph.Data) {
	s.kept = s.kept[:0]
	if !s.needsAllLogits() {
		ids, logits := outputs[arch.OutputCandidates], outputs[arch.OutputCandidateLogits]
		for i := range min(s.TopK, len(ids.Bytes)/4) {
			s.kept = append(s.kept, candidate{intAt(ids, i), floatAt(logits, i)})
		}
		return
	}
	logits, worst := outputs[arch.OutputLogits], float32(math.Inf(-1))
	prune := func() {
		slices.SortFunc(s.kept, bestFirst)
		s.kept = s.kept[:min(s.TopK, len(s.kept))]
	}
	for id := range len(logits.Bytes) / 4 {
		if logit := floatAt(logits, id); logit > worst {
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
