package api

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/runner"
)

func (s *server) rerank(w http.ResponseWriter, r *http.Request) error {
	req, err := read(s.room, w, r, openai.ParseRerank)
	if err != nil {
		return err
	}
	l, id, err := s.acquireNamed(r.Context(), req.Model, reranking)
	if err != nil {
		return err
	}
	defer l.Release()
	pairs, err := pairsOf(req, l.Model)
	if err != nil {
		return err
	}
	// As in llama-server, a cross-encoder's score is its logit, and a decoder's the probability of yes.
	raw := *cmp.Or(req.RawScores, new(!l.Model.AnswersYesOrNo()))
	logits, err := l.Model.Rerank(r.Context(), pairs)
	if err != nil {
		if r.Context().Err() == nil {
			l.Suspect()
		}
		return err
	}
	l.Release()
	response := openai.Reranking{Object: "list", Model: id, Results: rank(req, logits, raw)}
	if req.TEI {
		return writeJSON(w, http.StatusOK, response.AsTEI())
	}
	for _, p := range pairs {
		response.Usage.PromptTokens += len(p.Tokens)
	}
	response.Usage.TotalTokens = response.Usage.PromptTokens
	return writeJSON(w, http.StatusOK, response)
}

// pairsOf returns the query with each document, as tokens that fit the network.
func pairsOf(req openai.RerankRequest, m *runner.Runner) ([]runner.Pair, error) {
	if err := checkBytes("query", len(req.Query), m.Network); err != nil {
		return nil, err
	}
	context := m.Network.Limits.Context
	if bare := len(m.EncodePair(req.Query, "").Tokens); bare >= context {
		return nil, request.Invalid("query", "has %d tokens, which leaves none for a document in the model's maximum context length of %d tokens: %s", bare, context, contextAdvice).WithCode(request.ContextCode)
	}
	pairs := make([]runner.Pair, len(req.Documents))
	for i, d := range req.Documents {
		if most := context * maxBytesPerToken; req.Truncate && len(d.Text) > most {
			d.Text = strings.ToValidUTF8(d.Text[:most], "")
		}
		if err := checkBytes(d.Param(), len(d.Text), m.Network); err != nil {
			return nil, err
		}
		if pairs[i] = m.EncodePair(req.Query, d.Text); req.Truncate {
			pairs[i] = m.CutDocument(pairs[i], req.Query)
		}
		if n := len(pairs[i].Tokens); n > context {
			return nil, request.Invalid(d.Param(), "has %d tokens with the query, and the model's maximum context length is %d tokens: shorten it, or set truncate to true", n, context).WithCode(request.ContextCode)
		}
	}
	return pairs, nil
}

// rank puts the best first. It orders by the logits, since probabilities near 1 round to the same number.
func rank(req openai.RerankRequest, logits []float32, raw bool) []openai.Rank {
	ranks := make([]openai.Rank, len(logits))
	for i, logit := range logits {
		ranks[i] = openai.Rank{Index: i, Score: logit}
	}
	slices.SortStableFunc(ranks, func(a, b openai.Rank) int { return cmp.Compare(b.Score, a.Score) })
	ranks = ranks[:min(len(ranks), cmp.Or(req.TopN, len(ranks)))]
	for i, r := range ranks {
		if !raw {
			ranks[i].Score = float32(1 / (1 + math.Exp(-float64(r.Score))))
		}
		if req.WithText {
			ranks[i].Document = &openai.RankDocument{Text: req.Documents[r.Index].Text}
		}
	}
	return ranks
}
