package arch

import "github.com/weft/weft/graph"

// The graph's inputs, all I32 but InputChanges.
const (
	InputTokens    = "tokens"    // [rows]
	InputPositions = "positions" // [rows]
	InputSequences = "sequences" // [rows]: each row's row of InputPages
	InputPages     = "pages"     // [pages, sequences]: see graph.Attention
	InputPicked    = "picked"    // [picked]: the rows that need a prediction; may be empty
	InputFull      = "full"      // [full]: indices into InputPicked that need every logit; may be empty
	InputTargets   = "targets"   // [1, picked]: tokens to score; only with Limits.Score

	// Only with Limits.Steer; see graph.Steering.
	InputMasks     = "masks"       // [words, masks]
	InputMaskOfRow = "mask_of_row" // [picked]
	InputPlaces    = "places"      // [2, edits]
	InputChanges   = "changes"     // [2, edits]
)

// The positions of the graph's outputs.
const (
	OutputCandidates      = iota // i32 [candidates, picked]: the likeliest tokens, best first
	OutputCandidateLogits        // f32 [candidates, picked]
	OutputLogSumExp              // f32 [1, picked]: of all the logits
	OutputLogits                 // f32 [vocabulary, full]
	OutputLogProbs               // f32 [1, picked]: of the targets; only with Limits.Score
)

// Candidates is how many of the likeliest tokens each picked row returns.
const Candidates = 64

// MaxBiases is how many tokens one request may bias.
const MaxBiases = 1024

// Edits is the most logits that a run may edit: enough for any one row.
func (l Limits) Edits() int { return max(l.Context+MaxBiases, 1<<14) }

// MaskWords is the length of a mask over a vocabulary.
func MaskWords(vocab int) int { return (vocab + 31) / 32 }

// head reduces the logits where they are, so that few bytes leave the device.
func (p *pass) head(logits *graph.Tensor) {
	logits = logits.Named("output")
	picked, most := p.picked.Shape()[0], int64(p.limits.Sequences)
	if p.limits.Steer {
		edits := p.b.Param("edits", int64(p.limits.Edits()))
		logits = logits.Steer(graph.Steering{
			Masks:     p.b.Input(InputMasks, graph.I32, graph.Dim(MaskWords(int(p.Vocab))), p.b.Param("masks", most)),
			MaskOfRow: p.b.Input(InputMaskOfRow, graph.I32, picked),
			Places:    p.b.Input(InputPlaces, graph.I32, 2, edits),
			Changes:   p.b.Input(InputChanges, graph.F32, 2, edits),
		})
	}
	candidates, total := logits.TopK(min(Candidates, p.Vocab)), logits.LogSumExp()
	p.b.Output("candidates", candidates)
	p.b.Output("candidate_logits", logits.Gather(candidates))
	p.b.Output("logsumexp", total)
	p.b.Output("logits", logits.GetRows(p.b.Input(InputFull, graph.I32, p.b.Param("full", most))))
	if p.limits.Score {
		p.b.Output("logprobs", logits.Gather(p.b.Input(InputTargets, graph.I32, 1, picked)).Sub(total))
	}
}
