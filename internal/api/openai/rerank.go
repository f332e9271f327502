package openai

import (
	"github.com/weft/weft/internal/api/request"
)

// RerankRequest is a request to /v1/rerank, in Jina's form or in that of Text Embeddings Inference.
type RerankRequest struct {
	Model     string
	Query     string
	Documents []request.Input
	TopN      int   // 0 is all
	TEI       bool  // the documents came as texts, and the response is a bare list
	WithText  bool  // each result is to have its document
	Truncate  bool  // a document that is too long is to be cut
	RawScores *bool // whether scores are logits; nil leaves it to the model
}

// maxPairBytes gives a request, whose query is computed with each document, the limit of a body.
const maxPairBytes = 8 << 20

const useTruncate = "leave it out, and set truncate to cut documents to the model's context"

var lackedInRerank = []request.Lacked{
	{Name: "truncate_prompt_tokens", Neutral: noLimit, Advice: useTruncate},
	{Name: "max_tokens_per_doc", Neutral: off, Advice: useTruncate},
	{Name: "max_tokens_per_query", Neutral: off, Advice: cutYourself},
	{Name: "max_chunks_per_doc", Neutral: `[0, 1]`, Advice: "leave it out, and send each chunk as a document"},
	{Name: "rank_fields", Neutral: `[[], ["text"]]`, Advice: "leave it out, and send each document as one text"},
	{Name: "truncation_direction", Neutral: `["right", "Right"]`, Advice: "leave it out, since truncate cuts a document's end"},
	{Name: "instruction", Neutral: empty, Advice: "leave it out, since the model's own instruction is used"},
	{Name: "chat_template_kwargs", Neutral: empty, Advice: leaveOut},
}

// ParseRerank checks all that can be checked without the model. Its error is a *request.Error.
func ParseRerank(body []byte) (RerankRequest, error) {
	return request.Parse(body, func(o request.Object) RerankRequest {
		o.Refuse(lackedInRerank)
		r := RerankRequest{
			Model: request.ReadModel(o), Query: o.Get("query").Required().Text(), TopN: request.Or(o.Either("top_n", "top_k").Limit(0), 0),
			TEI:      o.Get("texts").Given(),
			WithText: o.Either("return_documents", "return_text").Flag(), Truncate: o.Either("truncate", "truncation").Flag(),
		}
		if f := o.Get("raw_scores"); f.Given() {
			r.RawScores = new(f.Flag())
		} else if f := o.Get("use_activation"); f.Given() {
			r.RawScores = new(!f.Flag())
		}
		key := "documents"
		if r.TEI && !o.Get(key).Given() {
			key = "texts"
		}
		index, bytes := -1, 0
		r.Documents = request.List(o.Get(key).Required(), 1, request.MaxInputs, func(f request.Field) request.Input {
			if f.IsObject() {
				f = f.Object().Get("text").Required()
			}
			index, bytes = index+1, bytes+len(r.Query)+len(f.Str)
			return request.TextAt(key, index, f.Text())
		})
		if bytes > maxPairBytes {
			o.Get(key).Fail("has %d bytes when the query is counted with each, and the limit is %d MiB: send them in several requests", bytes, maxPairBytes>>20)
		}
		return r
	})
}

// Reranking is the response in Jina's form.
type Reranking struct {
	Object  string `json:"object"`
	Model   string `json:"model"`
	Results []Rank `json:"results"`
	Usage   struct {
		PromptTokens int `json:"prompt_tokens"`
		TotalTokens  int `json:"total_tokens"`
	} `json:"usage"`
}

// Rank is one document's score.
type Rank struct {
	Index    int           `json:"index"`
	Score    float32       `json:"relevance_score"`
	Document *RankDocument `json:"document,omitempty"`
}

// RankDocument is a document as it was sent.
type RankDocument struct {
	Text string `json:"text"`
}

// TEIRank is a Rank in the form of Text Embeddings Inference.
type TEIRank struct {
	Index int     `json:"index"`
	Score float32 `json:"score"`
	*RankDocument
}

// AsTEI returns the response in the form of Text Embeddings Inference.
func (r Reranking) AsTEI() []TEIRank {
	ranks := make([]TEIRank, len(r.Results))
	for i, rank := range r.Results {
		ranks[i] = TEIRank{rank.Index, rank.Score, rank.Document}
	}
	return ranks
}
