package runner

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// Pair is a query and a document as a reranker's one input.
type Pair struct {
	Tokens []int32
	types  tokenizer.TokenTypes
}

const (
	querySlot    = "{query}"
	documentSlot = "{document}"
)

var slots = regexp.MustCompile(`\{(query|document)\}`)

// pairPrompt is the question that a decoder answers with yes or no.
type pairPrompt struct {
	parts []string // its own text, and the two slots
	// startsControl has the bytes with which a control token's spelling can start.
	startsControl [256]bool
}

// readPairPrompt leaves r.pairPrompt nil unless the model is asked in words.
func (r *Runner) readPairPrompt(ctx context.Context) (err error) {
	text := r.Model.Embedder.PairPrompt
	switch e := r.Model.Embedder; {
	case !r.Network.Reranks || text == "" && !e.PairInChat:
		return nil
	case e.PairInChat && r.Template == nil:
		err = r.NoTemplate
	case e.PairInChat:
		text, err = r.Template.RenderPair(ctx, e.Prompt, querySlot, documentSlot)
	}
	if err == nil && (strings.Count(text, querySlot) != 1 || strings.Count(text, documentSlot) != 1) {
		err = errors.New("it must have one place for a query and one for a document")
	}
	if err != nil {
		return fmt.Errorf("the reranking prompt of %s: %w: download or convert the model again", r.Model.Path, err)
	}
	p, done := new(pairPrompt), 0
	for _, at := range slots.FindAllStringIndex(text, -1) {
		p.parts, done = append(p.parts, text[done:at[0]], text[at[0]:at[1]]), at[1]
	}
	p.parts = append(p.parts, text[done:])
	for _, control := range r.Tokenizer.Controls() {
		if control != "" {
			p.startsControl[control[0]] = true
		}
	}
	r.pairPrompt = p
	return nil
}

// fill returns the prompt, and the offsets at which the user's text must not be taken for a control token.
func (p *pairPrompt) fill(query, document string) (prompt string, guarded []int) {
	parts, offset := slices.Clone(p.parts), 0
	for i, part := range parts {
		if part == querySlot || part == documentSlot {
			if parts[i] = query; part == documentSlot {
				parts[i] = document
			}
			for j := range len(parts[i]) {
				if j == 0 || p.startsControl[parts[i][j]] {
					guarded = append(guarded, offset+j)
				}
			}
		}
		offset += len(parts[i])
	}
	return strings.Join(parts, ""), guarded
}

// AnswersYesOrNo reports whether a reranker's logit is that of answering yes to a prompt.
func (r *Runner) AnswersYesOrNo() bool { return r.pairPrompt != nil }

// EncodePair returns a reranker's input. Control tokens' spellings in the texts stay text.
func (r *Runner) EncodePair(query, document string) (p Pair) {
	query, document = r.Fold(query), r.Fold(document)
	if r.pairPrompt != nil {
		return Pair{Tokens: r.Tokenizer.EncodeGuarded(r.pairPrompt.fill(query, document))}
	}
	p.Tokens, p.types = r.Tokenizer.EncodePair(query, document)
	return p
}

// Fold puts a text in lower case if the model's sentence-transformers settings say to.
func (r *Runner) Fold(text string) string {
	if !r.Model.Embedder.Lowercase {
		return text
	}
	return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307")) // Unicode's full mapping, which Python has
}

// CutDocument drops the end of a pair's document so that the pair fits the context. It
// returns the pair as it is if the query leaves no room.
func (r *Runner) CutDocument(p Pair, query string) Pair {
	context := r.Network.Limits.Context
	if len(p.Tokens) <= context {
		return p
	}
	// What follows the document is the same in a pair that has none.
	bare, tail := r.EncodePair(query, "").Tokens, 0
	if len(bare) >= context {
		return p
	}
	for tail < len(bare) && bare[len(bare)-1-tail] == p.Tokens[len(p.Tokens)-1-tail] {
		tail++
	}
	p.Tokens = slices.Concat(p.Tokens[:context-tail], p.Tokens[len(p.Tokens)-tail:]) // the tail has the document's type
	return p
}

// Rerank returns each pair's logit: the higher, the better its document answers its
// query. A pair's logit does not depend on the others.
func (r *Runner) Rerank(ctx context.Context, pairs []Pair) ([]float32, error) {
	if !r.Network.Reranks {
		return nil, errors.New("this model gives no scores: choose a reranker")
	}
	requests := make([]schedule.Request, len(pairs))
	for i, p := range pairs {
		requests[i] = schedule.Request{Task: schedule.Embed, Prompt: p.Tokens, TokenTypes: p.types.First(len(p.Tokens))}
	}
	results, err := r.compute(ctx, requests...)
	if err != nil {
		return nil, err
	}
	logits := make([]float32, len(results))
	for i, result := range results {
		if logits[i] = result.Values[0]; len(result.Values) > 1 {
			logits[i] -= result.Values[1] // that of no
		}
	}
	return logits, nil
}
