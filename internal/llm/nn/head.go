package nn

import (
	"encoding/binary"
	"math"

	"github.com/weft/weft/graph"
)

// The positions of the outputs of a network that predicts.
const (
	OutputCandidates      = iota // i32 [candidates, picked]: the likeliest tokens, best first
	OutputCandidateLogits        // f32 [candidates, picked]
	OutputLogSumExp              // f32 [1, picked]: of all the logits
	OutputLogits                 // f32 [vocabulary, full]
	OutputLogProbs               // f32 [1, picked]: of the targets; only with Limits.Score
)

// OutputVectors is the one output of a network that embeds: f32 [dimensions, picked].
const OutputVectors = 0

// Candidates is how many of the likeliest tokens each picked row returns.
const Candidates = 64

// MaxBiases is how many tokens one request may bias.
const MaxBiases = 1024

// Edits is the most logits that a run may edit. That is enough for any one row,
// with as many tokens again as it may bias for those that a model suppresses.
func (l Limits) Edits() int { return max(l.Context+2*MaxBiases, 1<<14) }

func maskWords(vocab int) int { return (vocab + 31) / 32 }

// head reduces the logits where they are, so that few bytes leave the device. It returns them as steered.
func (p *pass) head(logits *graph.Tensor) *graph.Tensor {
	b, picked, most := p.Builder, p.picked.Shape()[0], int64(p.Limits.Sequences)
	logits = logits.Named("output")
	if p.Limits.Steer {
		edits := b.Param("edits", int64(p.Limits.Edits()))
		logits = logits.Steer(graph.Steering{
			Masks:     b.Input(inputMasks, graph.I32, graph.Dim(maskWords(int(p.Vocab))), b.Param("masks", most)),
			MaskOfRow: b.Input(inputMaskOfRow, graph.I32, picked),
			Places:    b.Input(inputPlaces, graph.I32, 2, edits),
			Changes:   b.Input(inputChanges, graph.F32, 2, edits),
		})
	}
	candidates, total := logits.TopK(min(Candidates, p.Vocab)), logits.LogSumExp()
	b.Output("candidates", candidates)
	b.Output("candidate_logits", logits.Gather(candidates))
	b.Output("logsumexp", total)
	b.Output("logits", logits.GetRows(b.Input(inputFull, graph.I32, b.Param("full", most))))
	if p.Limits.Score {
		b.Output("logprobs", logits.Gather(b.Input(inputTargets, graph.I32, 1, picked)).Sub(total))
	}
	return logits
}

// Prediction is one picked row's share of a run's outputs.
type Prediction struct {
	Candidates      Ints
	CandidateLogits Floats
	LogTotal        float64
	Logits          Floats // empty unless they were asked for
}

// PredictionOf takes a picked row's outputs.
func PredictionOf(outputs []graph.Data, at Picked) Prediction {
	p := Prediction{
		Candidates:      Ints(Row(outputs[OutputCandidates], at.Index)),
		CandidateLogits: Row(outputs[OutputCandidateLogits], at.Index),
		LogTotal:        float64(Row(outputs[OutputLogSumExp], at.Index).At(0)),
	}
	if at.full >= 0 {
		p.Logits = Row(outputs[OutputLogits], at.full)
	}
	return p
}

// Row is a row of an output.
func Row(output graph.Data, i int) Floats {
	size := 4 * int(output.Shape[0])
	return output.Bytes[i*size:][:size]
}

// Ints reads an output in place.
type Ints []byte

// Len is the number of elements.
func (v Ints) Len() int { return len(v) / 4 }

// At is element i.
func (v Ints) At(i int) int32 { return int32(binary.LittleEndian.Uint32(v[4*i:])) }

// Floats reads an output in place, since a vocabulary of logits is dear to convert.
type Floats []byte

// Len is the number of elements.
func (v Floats) Len() int { return len(v) / 4 }

// At is element i.
func (v Floats) At(i int) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(v[4*i:])) }

// Values is a copy of all the elements.
func (v Floats) Values() []float32 {
	return graph.Data{Type: graph.F32, Shape: []int64{int64(v.Len())}, Bytes: v}.Floats()
}
